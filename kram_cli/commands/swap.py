"""`kram swap`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kram_cli.commands import options as shared
from kram_cli.commands.options import InputOptions, QueryOptions, RunOptions, grouped
from kram_cli.criteria import Criteria, parse_limits
from kram_cli.errors import KramError
from kram_cli.limits import MAX_SWAP_BYTES

if TYPE_CHECKING:
    from kram_cli.applying.run import Plan
    from kram_cli.io.inputs import Input


@dataclass(eq=False, repr=False)
class _Input(InputOptions):
    max_rows: Annotated[
        int, Option(min=20, metavar="N", help="Labelled rows to predict from and to measure on.")
    ] = 20_000


@grouped
def swap(
    source: _Input,
    *,
    output: shared.Output,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy this column too, outside the proof. Repeatable."),
    ] = None,
    preserve: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Swap only among rows with one value of it. Repeatable."),
    ] = None,
    tasks: Annotated[
        list[str] | None,
        Option("--task", metavar="COLUMN", help="Prefer partners with its value. Repeatable."),
    ] = None,
    max_leakage: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]X", help="Leave more rows alone, up to a bound of X. Repeatable."),
    ] = None,
    attacker_labels: shared.AttackerLabels = None,
    key_file: Annotated[
        str | None, Option(metavar="FILE", help="The secret. Default: from the operating system.")
    ] = None,
    queries: QueryOptions,
    writing: shared.WriteOptions,
    run: RunOptions,
) -> None:
    """Release a whole file with no leak, by trading vectors between near rows of unlike class.

    Example: kram swap people.parquet --concept gender --id id -o release.parquet
    """
    criteria = Criteria.of(parse_limits(max_leakage), attacker_labels, default=0)
    if source.match:
        raise KramError("swap has no use for --match. Name rows that go together with --group.")
    terminal = run.start(None, [])
    import numpy as np

    from kram_cli import io
    from kram_cli.applying.executors import Executor
    from kram_cli.applying.reordering import Reorder
    from kram_cli.measure import faiss_client
    from kram_cli.measure.space import VectorSpace
    from kram_cli.report.swapping import swap_views
    from kram_cli.swapping.permutation import checked_key
    from kram_cli.workflows.swapping import Swapper

    faiss_client.start()
    key = checked_key(io.read_bytes(key_file) if key_file else None)
    executor = Executor(writing.workers, writing.scheduler, terminal.warn)
    loader = source.loader(run.seed, tasks=tasks, by=preserve)
    plan = _plan(loader.input, output, source.concepts, run.force, writing.resume)
    rows, given = loader.labels(), plan.input
    terminal.tell(rows.notes, rows.warnings)

    preserved = (column for each in rows.by for column in each.columns)
    copied = [loader.own_column(name) for name in (source.own_id, *preserved) if name]
    kept = [given.require(name) for name in keep or ()]
    transforms = {name: Reorder(part) for name, part in plan.parts.items()}
    plan.prepare(
        dict(transforms),
        concepts=[concept.described() for concept in rows.concepts],
        only=(*filter(None, copied), *kept),
        dtype=writing.dtype and writing.dtype.value,
    )
    others = [*(source.labels or ()), *filter(None, [key_file]), *queries.files]
    plan.check([each for name in others for each in io.sources(name)])
    plan.warnings += [f"The proof does not cover {name!r}, which --keep copies." for name in kept]
    if any(record["method"] == "swap" for record in plan.replaced):
        plan.warnings.append(
            f"{plan.output.name} is an earlier swap. Two swaps of the same rows show which vector "
            "is a row's own, so if that one was released, do not release this one."
        )
    terminal.tell((), plan.warnings)

    with terminal.progress() as progress:
        swapper = Swapper(
            rows,
            VectorSpace(given.batches, np.arange(given.rows)),
            [(each.input.rows, each.load) for each in transforms.values()],
            criteria,
            key,
            lambda jobs: executor.run(jobs, plan.counter(progress, "Matching")),
            source.max_rows,
            run.seed,
            run.device,
        )
        result, sources = swapper.swap(queries.load(source.own_id, given.width))
        start = 0
        for each in transforms.values():
            each.sources = sources[start : start + each.input.rows] - start
            start += each.input.rows
        options = {"preserve": preserve, "max_leakage": max_leakage}
        written = plan.run(executor, progress, options)
    terminal.tell((), [*result.warnings, *written.warnings])
    result = replace(result, warnings=(*rows.warnings, *plan.warnings, *result.warnings))
    terminal.result(written.to_json() | result.to_dict(), *swap_views(result, written.summary()))


def _plan(given: "Input", output: str, concepts: list[str], force: bool, resume: bool) -> "Plan":
    from kram_cli.applying.run import Plan

    record = {"model": "swap", "method": "swap", "concepts": [*(concepts or ())]}
    plan = Plan(given, output, record, force=force, resume=resume)
    for part in plan.parts.values():
        if (size := 4 * part.rows * part.width) > MAX_SWAP_BYTES:
            raise KramError(
                f"{part.name} has {size / 2**30:,.1f} GiB of vectors, and swap holds at most "
                f"{MAX_SWAP_BYTES >> 30} GiB at once. Cut it into shards, and write a folder."
            )
    return plan
