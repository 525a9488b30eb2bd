"""`kram compare`."""

import shlex
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from kram_cli.cli import options as shared
from kram_cli.cli.options import InputOptions, MaxRows, Report, RunOptions, grouped, one_of
from kram_cli.core.criteria import BOUND_LIMIT, Criteria, parse_limits
from kram_cli.core.errors import ExitCode
from kram_cli.erasers.methods import METHODS, check_method

if TYPE_CHECKING:
    from kram_cli.api.comparing import Entry

_ALL = tuple(METHODS)
_UNDER_LIMITS = ("kram", "certified")


@dataclass(eq=False, repr=False)
class _FewerRows(InputOptions):
    max_rows: MaxRows = 20_000


@grouped
def compare(
    source: _FewerRows,
    *,
    methods: Annotated[list[str] | None, one_of("--method", _ALL, "Repeatable")] = None,
    max_leakage: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]X", help="Name the best setting under X, or exit 3. Repeatable."),
    ] = None,
    min_recall: shared.MinRecall = None,
    queries: shared.QueryOptions,
    task: Annotated[
        str | None, Option(metavar="COLUMN", help="Score this task and its fairness.")
    ] = None,
    preserve: shared.Preserve = None,
    attacker_labels: shared.AttackerLabels = None,
    seeds: Annotated[
        int, Option(min=1, max=100, metavar="N", help="Fit N times and show the spreads.")
    ] = 1,
    report: Report = None,
    run: RunOptions,
) -> None:
    """Score every method on your data, and name the best one within your limits.

    Example: kram compare emb.parquet --concept dialect --max-leakage 0.1 --min-recall 0.5
    """
    for method in methods or ():
        check_method(method)
    criteria = Criteria.of(parse_limits(max_leakage), attacker_labels, default=BOUND_LIMIT)
    usual = _UNDER_LIMITS if criteria.stated or min_recall is not None else _ALL
    terminal = run.start(report, [*source.files, *queries.files])
    kept = list(dict.fromkeys(preserve or ()))
    data = source.load(run.seed, tasks=[*kept, *filter(None, [task])])
    terminal.tell(data.notes, data.warnings)

    from kram_cli.api.comparing import Comparer
    from kram_cli.io import safe_name, write_bytes
    from kram_cli.report import comparison as shown

    comparer = Comparer(
        replace(data, tasks=data.tasks[: len(kept)]).with_records(),
        list(dict.fromkeys(methods or usual)),
        criteria,
        min_recall,
        data.tasks[-1] if task else next((t for t in data.tasks if t.kind != "vector"), None),
        queries.load(source.own_id, data.vectors.shape[1]),
        seeds,
        run.seed,
        run.device,
    )
    with terminal.progress() as progress:
        result = comparer.compare(progress)
    terminal.tell((), [f"{e.method} failed: {e.error}" for e in result.entries if e.error])
    limits = [word for limit in max_leakage or () for word in ("--max-leakage", limit)]
    if limits and attacker_labels:
        limits += ["--attacker-labels", str(attacker_labels)]
    classes = [name for name, each in zip(kept, data.tasks, strict=False) if each.categorical]
    command = partial(_command, source=source, limits=limits, preserve=kept, classes=classes)
    if report:
        write_bytes(report, shown.comparison_page(result, command).encode(), force=run.force)
        terminal.note(f"Wrote {safe_name(report)}.")
    terminal.result(
        shown.comparison_data(result, command), *shown.comparison_views(result, command)
    )
    if result.has_limits and not result.recommended:
        raise Exit(ExitCode.GATE_FAILED)


def _command(
    entry: "Entry", source: InputOptions, limits: list[str], preserve: list[str], classes: list[str]
) -> str:
    """The line that does what `compare` did. `classes` are the columns that swap can preserve."""
    from kram_cli.io import safe_name

    words = list(source.words())
    if entry.method == "original":
        name, words = "audit", [*words, *limits]
    else:
        name, supports = "fit", METHODS[entry.method].supports
        if source.match and ("match" in supports or not source.group):
            words += ["--match" if "match" in supports else "--group", source.match]
        preserve = preserve if "preserve" in supports else []
        if entry.strength:
            words += ["--strength", f"{entry.strength:g}"]
        else:
            words += ["--method", entry.method]
        if entry.cells:
            words += limits or ["--cells", str(entry.cells)]
    if name != "audit":
        words += [word for column in preserve for word in ("--preserve", column)]
    return shlex.join(["kram", name, *map(safe_name, words)])
