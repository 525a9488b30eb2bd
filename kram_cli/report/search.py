"""What searches find before and after, as tables, for `audit` and `align`."""

from kram_cli.measure.search import Retrieval, SearchResult
from kram_cli.report.terminal import Grid, figure, span

_CLASSES_SHOWN = 20
_ROWS = {
    "recall": "recall: old results still found",
    "recall_in_100": "old results in the top hundred",
    "best_hit": "best hit: old first result found",
    "ndcg": "nDCG@10",
    "skew": "skew towards one class",
    "top_score": "median cosine of the first result",
    "over_threshold": "queries that reach the old median",
}


def search_grid(result: SearchResult) -> Grid:
    """Return every figure, with a column for each kind of query."""
    given = {"before": result.before, "raw": result.raw_queries, "erased": result.erased_queries}
    sides = {title: side for title, side in given.items() if side}
    rows = [
        (title, *(figure(getattr(side, key)) for side in sides.values()))
        for key, title in _ROWS.items()
        if getattr(result.before, key) is not None
    ]
    if result.raw_queries.ndcg_change:
        changes = (span(side.ndcg_change) if side.ndcg_change else "" for side in sides.values())
        rows.append(("change in nDCG@10 (95% interval)", *changes))
    for concept, recalls in result.raw_queries.by_class.items():
        for value in sorted(recalls, key=recalls.__getitem__)[:_CLASSES_SHOWN]:
            cells = [figure(side.by_class[concept][value]) for side in sides.values()]
            rows.append((f"recall of {concept} {value}", *cells))
    headers = [title if title == "before" else f"{title} queries" for title in sides]
    return Grid((f"{result.queries:,} searches", *headers), rows)


def retrieval_grid(found: Retrieval) -> Grid:
    """Return the overall figures and those of the worst classes."""
    sides = [found.before, found] if found.before else [found]
    rows = [
        ("first is a match", *(figure(side.hit) for side in sides), span(found.hit_interval)),
        ("nDCG@10", *(figure(side.ndcg) for side in sides), span(found.interval)),
    ]
    classes = zip(*(side.classes for side in sides), strict=True)
    for each in sorted(classes, key=lambda each: each[-1]["ndcg"])[:_CLASSES_SHOWN]:
        title = f"  {each[0]['concept']} {each[0]['value']}"
        rows.append((title, *(figure(side["ndcg"]) for side in each), span(each[-1]["interval"])))
    titles = ("before", "after") if found.before else ("score",)
    return Grid((f"{found.queries:,} queries", *titles, "95% interval"), rows)
