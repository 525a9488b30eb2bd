"""`kram compare`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

from typer import Option

from kram_cli.commands import options as shared
from kram_cli.commands.options import InputOptions, MaxRows, Report, RunOptions, grouped, one_of
from kram_cli.erasers.methods import METHODS, check_method


@dataclass(frozen=True)
class _FewerRows(InputOptions):
    max_rows: MaxRows = 20_000


@grouped
def compare(
    source: _FewerRows,
    *,
    methods: Annotated[list[str] | None, one_of("--method", METHODS, "Default: all of")] = None,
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
    """Fit and score every method on one split of your data.

    Example: kram compare emb.parquet --concept age --task topic
    """
    for method in methods or ():
        check_method(method)
    terminal = run.start(report, source.files)
    kept = list(dict.fromkeys(preserve or ()))
    data = source.load(run.seed, tasks=[*kept, *filter(None, [task])])
    terminal.tell(data.notes, data.warnings)

    from kram_cli.io import safe_name, write_bytes
    from kram_cli.report import comparison as shown
    from kram_cli.workflows import comparison

    scored = data.tasks[-1] if task else next((t for t in data.tasks if t.kind != "vector"), None)
    with terminal.progress() as progress:
        result = comparison.compare(
            replace(data, tasks=data.tasks[: len(kept)]),
            list(dict.fromkeys(methods or METHODS)), task=scored, attacker_labels=attacker_labels,
            seeds=seeds, seed=run.seed, device=run.device, progress=progress,
        )  # fmt: skip
    terminal.tell((), [f"{e.method} failed: {e.error}" for e in result.entries if e.error])
    words = {name: [*map(safe_name, _words(source, kept, name))] for name in METHODS}
    if report:
        write_bytes(
            report, shown.comparison_page(result, words, run.seed).encode(), force=run.force
        )
        terminal.note(f"Wrote {safe_name(report)}.")
    terminal.result(shown.comparison_data(result, words), *shown.comparison_views(result, words))


def _words(source: InputOptions, preserve: list[str], method: str) -> Iterator[str]:
    """The arguments with which `fit` gives a method what `compare` gave it."""
    supports = METHODS[method].supports
    yield from source.words()
    if source.match and ("match" in supports or not source.group):
        yield from ("--match" if "match" in supports else "--group", source.match)
    for column in preserve if "preserve" in supports else ():
        yield from ("--preserve", column)
