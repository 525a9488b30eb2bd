"""`kram align`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from kram_cli.api.fitting.public import load
from kram_cli.cli import options as shared
from kram_cli.core.errors import GATE_CODES

if TYPE_CHECKING:
    import numpy as np

    from kram_cli.data.concepts import Concept
    from kram_cli.io.loading.joining import Join
    from kram_cli.report.terminal import Terminal


@shared.grouped
def align(
    before: Annotated[str, Argument(metavar="BEFORE", help="The original vectors.")],
    after: Annotated[
        str, Argument(metavar="AFTER", help="The same rows, at any width and in any format.")
    ],
    *,
    ks: Annotated[
        list[str] | None,
        Option("-k", metavar="N", help="Neighbours: a count, or 50%. Repeatable. Default: 10."),
    ] = None,
    metric: Annotated[str, Option(metavar="NAME", help="l2 or cosine.")] = "l2",
    queries: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Rows to compare. Default: all up to 10,000, then 2,000."),
    ] = None,
    min_score: Annotated[
        float | None, Option(min=0, max=1, metavar="X", help="Exit 3 if any A_k is under this.")
    ] = None,
    min_recall: shared.MinRecall = None,
    searches: shared.QueryOptions,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Also search with erased queries.")
    ] = None,
    match: shared.Match = None,
    concepts: Annotated[
        list[str] | None,
        Option(
            "--concept", metavar="COLUMN", help="A class column, for skew and --match. Repeatable."
        ),
    ] = None,
    embedding: shared.Embedding = None,
    id_column: shared.Id = None,
    by_position: shared.ByPosition = False,
    as_json: shared.Json = False,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Measure how many of each row's nearest neighbours, and of a search's results, survive.

    Example: kram align emb.parquet clean.parquet -k 10 -k 100
    """
    from kram_cli.core.runtime import set_threads

    set_threads(threads)
    from kram_cli.io.values import as_text
    from kram_cli.measure.alignment import align_and_search
    from kram_cli.measure.space import VectorSpace
    from kram_cli.report.alignment import alignment_views
    from kram_cli.report.terminal import Terminal

    terminal = Terminal(as_json=as_json, quiet=quiet)
    pairs = _paired(before, after, embedding, id_column, by_position, terminal)
    ours, theirs = pairs.pair_numbers()
    matches, classes = _columns(pairs, match, concepts or [])
    ids = as_text(pairs.ids, "")[ours >= 0] if searches.qrels and pairs.ids is not None else None
    with terminal.progress() as progress:
        result = align_and_search(
            VectorSpace(pairs.first.batches, ours),
            VectorSpace(pairs.second.batches, theirs),
            ks or ["10"],
            searches.load(id_column and id_column.partition("=")[0], pairs.first.width),
            erase=load(model).transform if model else None,
            ids=ids, matches=matches, concepts=classes, metric=metric, count=queries, seed=seed,
            progress=progress,
        )  # fmt: skip
    if pairs.ids is not None:
        named = (replace(row, id=pairs.ids[row.row].as_py() or "") for row in result.most_changed)
        result = replace(result, most_changed=tuple(named))
    if result.sampled:
        terminal.note(
            f"Sampled {result.queries:,} of {result.rows:,} rows as queries with seed {seed}; "
            "each is searched exactly among all rows. --queries takes more."
        )
    verdicts = result.verdicts(min_score, min_recall)
    verdict = max(verdicts.values(), key=["pass", "inconclusive", "fail"].index, default="pass")
    gate = (
        {"min_score": min_score, "min_recall": min_recall, "verdict": verdict} if verdicts else {}
    )
    terminal.result(result.to_dict() | gate, *alignment_views(result, verdicts))
    raise Exit(GATE_CODES[verdict])


def _paired(
    before: str,
    after: str,
    embedding: str | None,
    id_column: str | None,
    by_position: bool,
    terminal: "Terminal",
) -> "Join":
    from kram_cli.io.loading.joining import join_inputs, open_pair

    sources = open_pair(before, after, embedding)
    for each in sources:
        terminal.tell([f"{each.name}: {each.embedding!r}, of width {each.width:,}."], each.warnings)
    pairs = join_inputs(*sources, id_column, by_position)
    terminal.tell((), [each.message for each in pairs.warnings])
    if id_column:
        terminal.note(f"Matched {pairs.matched:,} rows by id.")
    if any(each.rows > pairs.matched for each in sources):
        lost = " and ".join(f"{each.rows - pairs.matched:,} of {each.name}" for each in sources)
        terminal.warn(f"Rows without a partner are left out: {lost}.")
    return pairs


def _columns(
    pairs: "Join", match: str | None, concepts: list[str]
) -> "tuple[np.ndarray | None, list[Concept]]":
    """For the paired rows, from either input."""
    from kram_cli.io.loading.labels import Columns
    from kram_cli.io.values import as_codes

    columns, paired = Columns(pairs.first, (), ()), pairs.partners >= 0
    columns.add_input(pairs.second, pairs.partners)
    keys, specs = [columns.key(match)] if match else [], [*map(columns.resolve, concepts)]
    values = columns.read([*keys, *(column for spec in specs for column in spec.columns)])
    classes = [spec.build([values[c][paired] for c in spec.columns]) for spec in specs]
    return as_codes(values[keys[0]][paired]) if keys else None, classes
