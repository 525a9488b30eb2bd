"""`kram compare`."""

import shlex
from dataclasses import replace
from typing import Annotated

from typer import Exit

from kram_cli.cli import options as shared
from kram_cli.cli.options import InputOptions, RunOptions, grouped, one_of, option
from kram_cli.core.criteria import Criteria, parse_limits
from kram_cli.core.errors import ExitCode
from kram_cli.erasers.methods import DEFAULT_METHOD, METHODS, resolve_settings


@grouped
def compare(
    source: InputOptions,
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
    for name in methods or ():
        resolve_settings(name, {})  # An unknown name is refused before any file is read.
    criteria = Criteria.of(parse_limits(max_leakage), attacker_labels)
    has_limits = criteria.stated or min_recall is not None
    terminal = run.start()
    from kram_cli.io import check_output, safe_name, write_bytes

    if report:
        check_output(report, force=run.force, inputs=[*source.files, *queries.files])
    preserved = list(dict.fromkeys(preserve or ()))
    data = source.load(run.seed, tasks=[*preserved, *filter(None, [task])])
    terminal.tell(data.notes, data.warnings)

    from kram_cli.api.comparing import Comparer
    from kram_cli.report.comparison import comparison_page, comparison_views

    comparer = Comparer(
        rows=replace(data, tasks=data.tasks[: len(preserved)]),
        criteria=criteria,
        min_recall=min_recall,
        task=data.tasks[-1] if task else next((t for t in data.tasks if t.kind != "vector"), None),
        queries=queries.load(source.own_id, data.vectors.shape[1]),
        seed=run.seed,
        device=run.device,
    )
    usual = (DEFAULT_METHOD, "certified") if has_limits else METHODS
    with terminal.progress() as progress:
        found = comparer.compare(list(dict.fromkeys(methods or usual)), seeds, progress)

    for result in found["results"]:
        method = METHODS.get(result["method"])
        supports = method.supports if method else ()
        options: list[tuple[str, object]] = [("--max-leakage", each) for each in max_leakage or ()]
        if method and result["method"] != DEFAULT_METHOD:
            options.append(("--method", result["method"]))
        if not criteria.stated:  # Under a limit, `fit` finds the gentlest setting for itself.
            options += [("--strength", result["strength"]), ("--cells", result["cells"])]
        if method and not queries.query_file:
            options.append(("--min-recall", min_recall))
        if "match" in supports or not source.group:
            options.append(("--match" if "match" in supports else "--group", source.match))
        if "preserve" in supports:
            options += [("--preserve", column) for column in preserved]
        options += [("--attacker-labels", attacker_labels), ("--seed", run.seed)]
        words = ["kram", "fit" if method else "audit", *map(safe_name, source.words())]
        words += [str(word) for flag, value in options if value for word in (flag, value)]
        result["command"] = shlex.join(words)
        if result["error"]:
            terminal.warn(f"{result['method']} failed: {result['error']}")
    if report:
        write_bytes(report, comparison_page(found).encode(), force=run.force)
        terminal.note(f"Wrote {safe_name(report)}.")
    terminal.result(found, *comparison_views(found, run.verbose))
    if has_limits and not found["recommended"]:
        raise Exit(ExitCode.GATE_FAILED)
