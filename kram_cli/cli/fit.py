"""`kram fit`."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from kram_cli.cli import options as shared
from kram_cli.cli.options import InputOptions, RunOptions, grouped, one_of
from kram_cli.core.criteria import parse_limits
from kram_cli.erasers.methods import DEFAULT_METHOD, KERNELS, METHODS


@dataclass(eq=False, repr=False)
class MethodSettings:
    """Each method takes some of these: see `erasers.methods`."""

    strength: Annotated[
        float | None, Option(metavar="0..1", help="From gentle to all it can. Default: 0.5.")
    ] = None
    cells: Annotated[
        int | None, Option(metavar="K", help="Output values of the certified method.")
    ] = None
    kernel: Annotated[str | None, one_of("--kernel", KERNELS, "How labels are compared")] = None
    bandwidth: Annotated[
        float | None,
        Option(metavar="X", help="The kernel's width, in standard deviations of the concept."),
    ] = None
    lambda_: Annotated[
        float | None,
        Option("--lambda", metavar="X", help="Weight of the paper's volume constraint."),
    ] = None
    epsilon: Annotated[
        float | None, Option(metavar="X", help="The coding rate's distortion (not squared).")
    ] = None
    epochs: Annotated[int | None, Option(metavar="N", help="Passes over the rows.")] = None
    batch_size: Annotated[int | None, Option(metavar="N", help="Rows in a step.")] = None
    layers: Annotated[int | None, Option(metavar="N", help="Layers of the network.")] = None
    lr: Annotated[float | None, Option(metavar="X", help="The learning rate.")] = None
    rank: Annotated[int | None, Option(metavar="N", help="Directions for rlace or kce.")] = None
    bins: Annotated[
        int | None, Option(metavar="N", help="Classes cut from numbers, where a method needs them.")
    ] = None


@grouped
def fit(
    source: InputOptions,
    *,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="MODEL", help="Default: INPUT's name with .kram, here."),
    ] = None,
    method: Annotated[str, one_of("--method", METHODS, "How to erase")] = DEFAULT_METHOD,
    max_leakage: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]X", help="Keep the most that leaks under X, or exit 3. Repeatable."),
    ] = None,
    min_recall: shared.MinRecall = None,
    attacker_labels: shared.AttackerLabels = None,
    pooled: shared.Pooled = False,
    preserve: shared.Preserve = None,
    holdout: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Rows kept for the closing check: 0.2, 0.5 under a limit."),
    ] = None,
    settings: MethodSettings,
    run: RunOptions,
) -> None:
    """Learn an eraser from labelled embeddings, and save it.

    Example: kram fit emb.parquet --concept age --kernel rbf
    """
    from kram_cli.api.fitting.fit_options import FitOptions

    options = FitOptions.of(
        method, vars(settings), holdout=holdout, max_leakage=parse_limits(max_leakage),
        attacker_labels=attacker_labels, pooled=pooled, preserving=bool(preserve),
        matching=bool(source.match), min_recall=min_recall,
    )  # fmt: skip
    terminal = run.start(None, [])
    from kram_cli.io import check_output, safe_name, stem, write_bytes

    output = output or f"{stem(source.path)}.kram"
    check_output(output, force=run.force, inputs=source.files)
    data = source.load(run.seed, tasks=preserve, whole_groups=pooled)
    terminal.tell(data.notes, data.warnings)

    from kram_cli.api.fitting.fitting import fit_eraser
    from kram_cli.report.fitting import fit_views

    with terminal.progress() as progress:
        eraser, warnings = fit_eraser(
            data, options, seed=run.seed, device=run.device, progress=progress
        )
    write_bytes(output, eraser.to_bytes(), force=run.force)
    terminal.tell((), warnings)
    name = safe_name(output)
    terminal.result({"output": name, **eraser.info}, *fit_views(eraser.info, name))
