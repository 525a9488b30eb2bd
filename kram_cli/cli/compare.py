"""`kram compare`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from typer import Exit

from kram_cli.cli import options as shared
from kram_cli.cli.options import InputOptions, RunOptions, grouped, one_of, option
from kram_cli.core.criteria import Criteria, parse_limits
from kram_cli.core.errors import ExitCode
from kram_cli.erasers.methods import DEFAULT_METHOD, METHODS, check_method

if TYPE_CHECKING:
    from kram_cli.measure.comparison import Entry

_METHODS_UNDER_LIMITS = (DEFAULT_METHOD, "certified")


@dataclass(eq=False, repr=False)
class _FewerRows(InputOptions):
    max_rows: shared.MaxRows = 20_000


@grouped
def compare(
    source: _FewerRows,
    *,
    methods: Annotated[list[str] | None, one_of("--method", METHODS, "Repeatable")] = None,
    max_leakage: Annotated[
        list[str] | None, option("[NAME=]X", "Name the best setting that passes X, or exit 3.")
    ] = None,
    min_recall: shared.MinRecall = None,
    queries: shared.QueryOptions,
    task: Annotated[str | None, option("COLUMN", "Score this task and its fairness.")] = None,
    preserve: shared.Preserve = None,
    attacker_labels: shared.AttackerLabels = None,
    seeds: Annotated[int, option("N", "Fit N times and show the spreads.", min=1, max=100)] = 1,
    report: shared.Report = None,
    run: RunOptions,
) -> None:
    """Score every method on your data, and name the best one within your limits.

    Example: kram compare emb.parquet --concept dialect --max-leakage 0.1 --min-recall 0.2
    """
    for method in methods or ():
        check_method(method)
    criteria = Criteria.of(parse_limits(max_leakage), attacker_labels)
    has_limits = criteria.stated or min_recall is not None
    terminal = run.start(report, [*source.files, *queries.files])
    preserved = list(dict.fromkeys(preserve or ()))
    data = source.load(run.seed, tasks=[*preserved, *filter(None, [task])])
    terminal.tell(data.notes, data.warnings)

    from kram_cli.api.comparing import Comparer
    from kram_cli.io import safe_name, write_bytes
    from kram_cli.measure.comparison import ORIGINAL, recommended
    from kram_cli.report.comparison import comparison_data, comparison_page, comparison_views

    comparer = Comparer(
        rows=replace(data, tasks=data.tasks[: len(preserved)]).with_records(always_together=True),
        methods=list(dict.fromkeys(methods or (_METHODS_UNDER_LIMITS if has_limits else METHODS))),
        criteria=criteria,
        min_recall=min_recall,
        task=data.tasks[-1] if task else next((t for t in data.tasks if t.kind != "vector"), None),
        queries=queries.load(source.own_id, data.vectors.shape[1]),
        seeds=seeds,
        seed=run.seed,
        device=run.device,
    )
    with terminal.progress() as progress:
        result = comparer.compare(progress)

    def command(entry: "Entry") -> list[str]:
        """Return the command that makes this setting's model, and checks it against the limits."""
        is_fit = entry.method != ORIGINAL
        supports = METHODS[entry.method].supports if is_fit else ()
        options: list[tuple[str, object]] = [("--max-leakage", each) for each in max_leakage or ()]
        if is_fit and entry.method != DEFAULT_METHOD:
            options.append(("--method", entry.method))
        if not criteria.stated:  # Under a limit, `fit` finds the gentlest setting for itself.
            options += [("--strength", entry.strength), ("--cells", entry.cells)]
        if is_fit and not queries.query_file:
            options.append(("--min-recall", min_recall))
        if "match" in supports or not source.group:
            options.append(("--match" if "match" in supports else "--group", source.match))
        if "preserve" in supports:
            options += [("--preserve", column) for column in preserved]
        options += [("--attacker-labels", attacker_labels), ("--seed", run.seed)]
        words = [str(word) for pair in options if pair[1] for word in pair]
        return ["kram", "fit" if is_fit else "audit", *map(safe_name, source.words()), *words]

    terminal.tell((), [f"{e.name} failed: {e.error}" for e in result.entries if e.error])
    if report:
        write_bytes(report, comparison_page(result, command).encode(), force=run.force)
        terminal.note(f"Wrote {safe_name(report)}.")
    views = comparison_views(result, command, run.verbose)
    terminal.result(comparison_data(result, command), *views)
    if has_limits and not recommended(result.entries, min_recall):
        raise Exit(ExitCode.GATE_FAILED)
