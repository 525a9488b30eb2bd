"""`kram align`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from kram_cli.commands import options as shared
from kram_cli.errors import GATE_CODES, KramError

if TYPE_CHECKING:
    from kram_cli.io.pairing import Pairing
    from kram_cli.measure.neighbours import VectorSpace
    from kram_cli.measure.retrieval import Retrieval
    from kram_cli.report.terminal import Terminal


def align(
    before: Annotated[str, Argument(metavar="BEFORE", help="The original vectors.")],
    after: Annotated[
        str, Argument(metavar="AFTER", help="The same rows, at any width and in any format.")
    ],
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
    match: shared.Match = None,
    concepts: Annotated[
        list[str] | None,
        Option("--concept", metavar="COLUMN", help="With --match, list each class. Repeatable."),
    ] = None,
    embedding: shared.Embedding = None,
    id_column: shared.Id = None,
    by_position: shared.ByPosition = False,
    as_json: shared.Json = False,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Measure how many of each row's nearest neighbours survive.

    Example: kram align emb.parquet clean.parquet -k 10 -k 100
    """
    from kram_cli.runtime import set_threads

    if concepts and not match:
        raise KramError("--concept lists retrieval by class, which needs --match COLUMN.")
    set_threads(threads)
    from kram_cli.measure import faiss_client

    faiss_client.start()
    from kram_cli.measure.neighbours import align_sides
    from kram_cli.report.alignment import alignment_views
    from kram_cli.report.terminal import Terminal

    terminal = Terminal(as_json=as_json, quiet=quiet)
    pairs = _paired(before, after, embedding, id_column, by_position, terminal)
    sides = _sides(pairs)
    found = _retrieval(pairs, sides, match, concepts or [], queries, seed) if match else None
    with terminal.progress() as progress:
        how: dict = {"metric": metric, "queries": queries, "seed": seed, "progress": progress}
        result = replace(align_sides(*sides, ks or ["10"], **how), retrieval=found)
    if pairs.ids is not None:
        named = tuple(
            replace(row, id=pairs.ids[row.row].as_py() or "") for row in result.most_changed
        )
        result = replace(result, most_changed=named)
    if result.sampled:
        terminal.note(
            f"Sampled {result.queries:,} of {result.rows:,} rows as queries with seed {seed}; "
            "each is searched exactly among all rows. --queries takes more."
        )
    verdict = None if min_score is None else result.verdict(min_score)
    gate = {} if verdict is None else {"min_score": min_score, "verdict": verdict}
    terminal.result(result.to_dict() | gate, *alignment_views(result, min_score))
    raise Exit(GATE_CODES[verdict or "pass"])


def _paired(
    before: str,
    after: str,
    embedding: str | None,
    id_column: str | None,
    by_position: bool,
    terminal: "Terminal",
) -> "Pairing":
    from kram_cli.io.pairing import open_pair, pair_inputs

    sources = open_pair(before, after, embedding)
    for each in sources:
        terminal.tell([f"{each.name}: {each.embedding!r}, of width {each.width:,}."], each.warnings)
    pairs = pair_inputs(*sources, id_column, by_position)
    terminal.tell((), [each.message for each in pairs.warnings])
    if id_column:
        terminal.note(f"Matched {pairs.matched:,} rows by id.")
    if any(each.rows > pairs.matched for each in sources):
        lost = " and ".join(f"{each.rows - pairs.matched:,} of {each.name}" for each in sources)
        terminal.warn(f"Rows without a partner are left out: {lost}.")
    return pairs


def _sides(pairs: "Pairing") -> "tuple[VectorSpace, VectorSpace]":
    from kram_cli.measure.neighbours import VectorSpace

    ours, theirs = pairs.pair_numbers()
    return VectorSpace(pairs.first.batches, ours), VectorSpace(pairs.second.batches, theirs)


def _retrieval(
    pairs: "Pairing",
    sides: "tuple[VectorSpace, VectorSpace]",
    match: str,
    concepts: list[str],
    queries: int | None,
    seed: int,
) -> "Retrieval":
    from kram_cli.io.labels import Columns
    from kram_cli.io.values import as_codes
    from kram_cli.measure.retrieval import retrieval

    (before, after), columns = sides, Columns(pairs.first, (), ())
    columns.add_input(pairs.second, pairs.partners)
    key, specs, paired = columns.key(match), [*map(columns.resolve, concepts)], before.pairs >= 0
    values = columns.read([key, *(column for spec in specs for column in spec.columns)])
    classes = [spec.build([values[c][paired] for c in spec.columns]) for spec in specs]
    matches = as_codes(values[key][paired])
    return retrieval(after, matches, classes, before=before, queries=queries, seed=seed)
