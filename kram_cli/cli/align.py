"""`kram align`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from typer import Argument, Exit

import kram_cli
from kram_cli.cli import options as shared
from kram_cli.cli.options import SEARCH, option
from kram_cli.core.errors import GATE_CODES
from kram_cli.core.runtime import Progress

_CONCEPT = "A column of classes, each of which gets its own recall. Repeatable."
_K = "How many neighbours to compare: a count, or 50%. Repeatable. Default: 10."
_QUERIES = "How many rows' neighbours to compare. Default: all up to 10,000, then 2,000."
_MIN_SCORE = "Exit 3 if a row keeps under this share of its neighbours on average."


@shared.grouped
def align(
    before: Annotated[str, Argument(metavar="BEFORE", help="The original vectors.")],
    after: Annotated[
        str, Argument(metavar="AFTER", help="The same rows, at any width and in any format.")
    ],
    *,
    concepts: Annotated[list[str] | None, option("COLUMN", _CONCEPT, "--concept")] = None,
    id_column: shared.Id = None,
    labels: shared.Labels = None,
    ks: Annotated[list[str] | None, option("N", _K, "-k")] = None,
    metric: Annotated[str, option("NAME", "l2 or cosine, for the neighbours.")] = "l2",
    queries: Annotated[int | None, option("N", _QUERIES, min=1)] = None,
    min_score: Annotated[float | None, option("X", _MIN_SCORE, min=0, max=1)] = None,
    min_recall: shared.MinRecall = None,
    searches: shared.QueryOptions,
    model: Annotated[
        str | None, option("MODEL", "Also search with erased queries.", "--model", panel=SEARCH)
    ] = None,
    match: shared.Match = None,
    embedding: shared.Embedding = None,
    missing: shared.Missing = None,
    by_position: shared.ByPosition = False,
    seed: shared.Seed = 0,
    run: shared.PrintOptions,
) -> None:
    """Measure how many of a search's results, and of each row's nearest neighbours, survive.

    Example: kram align emb.parquet clean.parquet --concept gender
    """
    terminal = run.start()
    from kram_cli.api.aligning import align_spaces
    from kram_cli.measure.space import VectorSpace
    from kram_cli.report.alignment import alignment_views

    source = shared.InputOptions(
        before, concepts or [], embedding, labels, id_column, by_position, missing, match=match
    )
    loader = source.loader(seed, original=after)
    rows, pair_numbers = loader.paired()
    with terminal.progress() as progress:
        readers = (partial(_batches, each, progress) for each in loader.inputs)
        first, second = map(VectorSpace, readers, pair_numbers)
        result = align_spaces(
            first,
            second,
            rows,
            ks=ks or ["10"],
            metric=metric,
            count=queries,
            searches=searches.load(source.own_id, first.width),
            model=kram_cli.load(model) if model else None,
            floors=(min_score, min_recall),
            seed=seed,
        )
    for each in loader.inputs:
        each.check_unchanged()
    result = replace(result, warnings=rows.blocking_warnings)
    terminal.tell(rows.notes if run.verbose else (), result.warnings)
    terminal.result(result.to_dict(), *alignment_views(result, run.verbose))
    raise Exit(GATE_CODES[result.verdict or "pass"])


def _batches(given: Any, progress: Progress) -> Iterator[Any]:
    """Yield an input's vectors, and show how far each pass over them has come."""
    done = 0
    for batch in given.batches():
        done += len(batch)
        progress(f"Searching {given.name}", done / given.rows)
        yield batch
