"""An alignment, for the terminal: one sentence and one table, and the rest under --verbose."""

from collections.abc import Iterator

from rich.console import RenderableType

from kram_cli.measure.neighbours import Alignment
from kram_cli.measure.search import SearchResult
from kram_cli.measure.verdict import Interval
from kram_cli.report.search import retrieval_grid, search_grid
from kram_cli.report.terminal import Grid, figure, headline, plain, span, table

_CLASSES_SHOWN = 6


def alignment_views(result: Alignment, verbose: bool) -> Iterator[RenderableType]:
    """Yield what `kram align` prints."""
    first = result.scores[0]
    answer = f"A row keeps {first.score * first.k:,.1f} of its {first.k:,} nearest neighbours."
    if result.search:
        answer = (
            f"A search still finds {result.search.raw_queries.recall:.0%} of its top ten results."
        )
    yield headline(result.verdict, answer) if result.verdict else plain(answer)
    yield from (plain(sentence) for _, sentence in result.floors)
    grids = [_summary_grid(result)]
    if verbose:
        grids += [scores_grid(result), _changed_grid(result)]
        grids += [search_grid(result.search)] if result.search else []
        grids += [retrieval_grid(result.retrieval)] if result.retrieval else []
    for grid in grids:
        yield from ("", table(*grid))


def scores_grid(result: Alignment) -> Grid:
    """Return A_k at each k, beside its value for unrelated vectors."""
    rows = [
        (f"{s.k:,}", figure(s.score), span(s.interval), f"{s.chance:.2g}") for s in result.scores
    ]
    return Grid(("k", "A_k", "95% interval", "chance"), rows, labels=0)


def _summary_grid(result: Alignment) -> Grid:
    rows = list(_search_rows(result.search)) if result.search else []
    for score in result.scores:
        title = f"Nearest {score.k:,} neighbours kept (A_{score.k})"
        rows.append(_share(title, score.score, score.interval))
    if (found := result.retrieval) and found.before:
        title = f"The nearest row is a match (was {found.before.hit:.0%})"
        rows.append(_share(title, found.hit, found.hit_interval))
    sample = f", {result.queries:,} sampled" if result.sampled else ""
    return Grid((f"{result.rows:,} rows{sample}", "after", "95% interval"), rows)


def _search_rows(search: SearchResult) -> Iterator[tuple[str, str, str]]:
    raw = search.raw_queries
    yield _share("Top ten results still found", raw.recall, raw.recall_interval)
    classes = [
        (recall, f"  among {concept} {value}")
        for concept, recalls in raw.by_class.items()
        for value, recall in recalls.items()
    ]
    if len(classes) <= _CLASSES_SHOWN:
        yield from (_share(title, recall) for recall, title in sorted(classes))
    elif worst := raw.worst_class:
        yield _share(f"  worst class: {worst.concept} {worst.value}", worst.recall)
    if erased := search.erased_queries:
        yield _share("  with erased queries", erased.recall, erased.recall_interval)
    yield _share("Found in the top hundred, for a reranker", raw.recall_in_100)
    yield _share("First result still in the top ten", raw.best_hit)
    for title, found in (("raw", raw), ("erased", erased)):
        if found and found.ndcg is not None:
            was = figure(search.before.ndcg)
            yield f"nDCG@10 with {title} queries (was {was})", figure(found.ndcg), ""


def _share(title: str, value: float, interval: Interval | None = None) -> tuple[str, str, str]:
    return title, f"{value:.0%}", f"{interval[0]:.0%} to {interval[1]:.0%}" if interval else ""


def _changed_grid(result: Alignment) -> Grid:
    k = result.scores[0].k
    rows = [
        (f"row {r.row:,}" if r.id is None else r.id, f"{r.score * k:,.0f} of {k:,}")
        for r in result.most_changed
    ]
    return Grid(("most changed", "neighbours kept"), rows)
