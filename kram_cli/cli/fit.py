"""`kram fit`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from typer import Context

from kram_cli.cli import options as shared
from kram_cli.cli.options import BASELINES, InputOptions, RunOptions, grouped, one_of, option
from kram_cli.core.criteria import Criteria, parse_limits
from kram_cli.core.errors import KramError
from kram_cli.erasers.methods import DEFAULT_METHOD, KERNELS, METHODS

if TYPE_CHECKING:
    from kram_cli.data.dataset import Dataset

_STRENGTH = "How much to erase. Higher removes more, and costs search more. Default: chosen."
_LIMIT = "Write a model only if its leakage is shown to be under X. Repeatable."
_HOLDOUT = "The share of rows kept to check the model. Default: 0.2, or 0.5 under a limit."


@dataclass(eq=False, repr=False)
class MethodSettings:
    """Each method takes some of these, as `erasers.methods` lists."""

    strength: Annotated[float | None, option("0..2", _STRENGTH)] = None
    cells: Annotated[int | None, option("K", "How many vectors --method certified gives.")] = None
    kernel: Annotated[str | None, one_of("--kernel", KERNELS, "How numbers are compared")] = None
    bandwidth: Annotated[
        float | None, option("X", "The kernel's width, in standard deviations.", panel=BASELINES)
    ] = None
    lambda_: Annotated[
        float | None, option("X", "The weight of the volume term.", "--lambda", panel=BASELINES)
    ] = None
    epsilon: Annotated[
        float | None, option("X", "The coding rate's distortion, not squared.", panel=BASELINES)
    ] = None
    epochs: Annotated[int | None, option("N", "Passes over the rows.", panel=BASELINES)] = None
    batch_size: Annotated[int | None, option("N", "Rows in a step.", panel=BASELINES)] = None
    layers: Annotated[int | None, option("N", "Layers of the network.", panel=BASELINES)] = None
    lr: Annotated[float | None, option("X", "The learning rate.", panel=BASELINES)] = None
    rank: Annotated[int | None, option("N", "Directions for rlace or kce.", panel=BASELINES)] = None
    bins: Annotated[
        int | None, option("N", "Classes to cut a number into, if needed.", panel=BASELINES)
    ] = None


@grouped
def fit(
    context: Context,
    source: InputOptions,
    *,
    output: Annotated[
        str | None, option("MODEL", "Default: INPUT's name with .kram, here.", "--output", "-o")
    ] = None,
    examples: Annotated[
        str | None, option("INPUT", "A few labelled vectors, if INPUT has no labels.")
    ] = None,
    max_leakage: Annotated[list[str] | None, option("[NAME=]X", _LIMIT)] = None,
    preserve: shared.Preserve = None,
    method: Annotated[str, one_of("--method", METHODS, "How to erase")] = DEFAULT_METHOD,
    holdout: Annotated[float | None, option("FRACTION", _HOLDOUT)] = None,
    min_recall: shared.MinRecall = None,
    attacker_labels: shared.AttackerLabels = None,
    pooled: shared.Pooled = False,
    settings: MethodSettings,
    run: RunOptions,
) -> None:
    """Learn to erase a concept from embeddings, and save the model.

    It takes the gentlest strength at which new rows are expected to pass an audit.

    Example: kram fit emb.parquet --concept age
    """
    from kram_cli.api.fitting.options import FitOptions

    options = FitOptions.of(
        method,
        vars(settings),
        Criteria.of(parse_limits(max_leakage), attacker_labels, pooled),
        holdout=holdout,
        min_recall=min_recall,
        seed=run.seed,
        device=run.device,
    )
    terminal = run.start()
    from kram_cli.io import check_output, safe_name, stem, write_bytes

    output = output or f"{stem(source.path)}.kram"
    inputs = [*source.files, *filter(None, [examples])]
    check_output(output, force=run.force, inputs=inputs)
    known = _load_examples(examples, source, run.seed) if examples else None
    like = known.concepts if known else ()
    rows = source.load(run.seed, tasks=preserve, whole_groups=pooled, like=like)
    for data in filter(None, [known, rows]):
        terminal.tell(data.notes, [w for w in data.warnings if w not in data.blocking_warnings])

    from kram_cli.api.fitting.fitting import fit_eraser
    from kram_cli.report.fitting import FitReport

    with terminal.progress() as progress:
        eraser, warnings = fit_eraser(rows, options, known, progress)
    write_bytes(output, eraser.to_bytes(), force=run.force, private_as=inputs)
    terminal.tell((), warnings)

    def at_strength(strength: float) -> list[str]:
        return shared.command_words(context, strength=f"{strength:g}", max_leakage=None, force=True)

    name = safe_name(output)
    erased = f"{stem(source.path)}.clean.parquet"
    apply = ["kram", "apply", name, safe_name(source.path), "-o", erased]
    if source.embedding:
        apply += ["--embedding", source.embedding]
    report = FitReport(eraser.info, name, at_strength, apply)
    terminal.result({"output": name, **eraser.info}, *report.views(run.verbose))


def _load_examples(path: str, source: InputOptions, seed: int) -> "Dataset":
    """The examples hold their own labels. `--embedding a=b` names the vectors in each file."""
    ours, _, theirs = (source.embedding or "").partition("=")
    source.embedding = ours or None
    examples = InputOptions(path, source.concepts, missing=source.missing, max_rows=source.max_rows)
    try:
        return replace(examples, embedding=theirs or source.embedding).load(seed)
    except KramError:
        if theirs or not ours:
            raise
        return examples.load(seed)  # Their one set of vectors has another name than INPUT's.
