"""`kram fit`."""

import re
from typing import Annotated

from typer import Option

from kram_cli.commands import options as shared
from kram_cli.erasers.methods import KERNELS, METHODS


def fit(
    path: shared.Input,
    concepts: shared.Concepts,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="MODEL", help="Default: INPUT's name with .kram, here."),
    ] = None,
    method: Annotated[
        str,
        Option(
            "--method",
            metavar="NAME",
            help=f"One of {', '.join(METHODS)}.",
            autocompletion=lambda: list(METHODS),
        ),
    ] = "kram",
    strength: Annotated[
        float | None,
        Option("--strength", metavar="0..1", help="From gentle to all it can. Default: 0.5."),
    ] = None,
    max_leakage: Annotated[
        float | None,
        Option(
            "--max-leakage",
            metavar="X",
            help="Take the gentlest strength that leaks under X; if none does, exit 3.",
        ),
    ] = None,
    preserve: Annotated[
        list[str] | None,
        Option("--preserve", metavar="COLUMN", help="A task to keep learnable. Repeatable."),
    ] = None,
    kernel: Annotated[
        str | None,
        Option(
            "--kernel",
            metavar="NAME",
            help=f"How labels are compared: {', '.join(KERNELS)}.",
            autocompletion=lambda: list(KERNELS),
        ),
    ] = None,
    bandwidth: Annotated[
        float | None,
        Option(
            "--bandwidth",
            metavar="X",
            help="The kernel's width, in standard deviations of the concept. Default: from data.",
        ),
    ] = None,
    holdout: Annotated[
        float | None,
        Option(
            "--holdout",
            metavar="FRACTION",
            help="Rows kept for the closing check; 0 skips it. Default: 0.2, or 0.5 under a gate.",
        ),
    ] = None,
    lambda_: Annotated[
        float | None,
        Option("--lambda", metavar="X", help="Weight of the paper's volume constraint."),
    ] = None,
    epsilon: Annotated[
        float | None,
        Option("--epsilon", metavar="X", help="The coding rate's distortion (not squared)."),
    ] = None,
    epochs: Annotated[
        int | None, Option("--epochs", metavar="N", help="Passes over the rows.")
    ] = None,
    batch_size: Annotated[
        int | None, Option("--batch-size", metavar="N", help="Rows in a step.")
    ] = None,
    layers: Annotated[
        int | None, Option("--layers", metavar="N", help="Layers of the network.")
    ] = None,
    lr: Annotated[float | None, Option("--lr", metavar="X", help="The learning rate.")] = None,
    rank: Annotated[
        int | None, Option("--rank", metavar="N", help="Directions for rlace or kce.")
    ] = None,
    bins: Annotated[
        int | None,
        Option("--bins", metavar="N", help="Classes cut from numbers, for methods that need them."),
    ] = None,
    embedding: shared.Embedding = None,
    labels: shared.Labels = None,
    id_column: shared.Id = None,
    missing: shared.Missing = None,
    group: shared.Group = None,
    max_rows: shared.MaxRows = 50_000,
    as_json: shared.Json = False,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    device: shared.Device = "auto",
    quiet: shared.Quiet = False,
    force: shared.Force = False,
) -> None:
    """Learn an eraser from labelled embeddings, and save it.

    Example: kram fit emb.parquet --concept age --kernel rbf
    """
    from kram_cli.runtime import set_threads
    from kram_cli.workflows.fit_options import FitOptions

    given = {
        "strength": strength, "kernel": kernel, "bandwidth": bandwidth, "lambda_": lambda_,
        "epsilon": epsilon, "epochs": epochs, "batch_size": batch_size, "layers": layers,
        "lr": lr, "rank": rank, "bins": bins,
    }  # fmt: skip
    plan = FitOptions.of(
        method, given, holdout=holdout, max_leakage=max_leakage, preserving=bool(preserve)
    )
    set_threads(threads)
    from kram_cli import io
    from kram_cli.report.terminal import Terminal

    terminal = Terminal(as_json=as_json, quiet=quiet)
    output = output or model_name(path)
    io.check_output(output, force=force, inputs=[path, *(labels or ())])
    data = io.load_dataset(
        path,
        embedding=embedding,
        labels=labels or (),
        id_column=id_column,
        missing=missing or (),
        concepts=concepts,
        tasks=preserve or (),
        group=group,
        max_rows=max_rows,
        seed=seed,
    )
    terminal.tell(data.notes, data.warnings)

    from kram_cli.report.fitting import fit_views
    from kram_cli.workflows.fitting import fit_eraser
    from kram_cli.workflows.labelled_rows import LabelledRows

    sample = LabelledRows(data.vectors, data.concepts, data.tasks, data.groups)
    with terminal.progress() as progress:
        eraser, warnings = fit_eraser(sample, plan, seed=seed, device=device, progress=progress)
    eraser.save(output)
    terminal.tell((), warnings)
    terminal.result({"output": output, **eraser.info}, *fit_views(eraser.info, output))


def model_name(path: str) -> str:
    """`emb.kram` for `data/emb.parquet`, `s3://bucket/emb/` or `emb/*.npy`."""
    parts = [part for part in re.split(r"[/\\]", path) if part.strip(".")]
    names = [part for part in parts if not re.search(r"[*?\[]", part)] or ["model"]
    stem = re.sub(r"(?<=.)\.[^.]*$", "", names[-1].removesuffix(".gz"))
    return f"{stem}.kram"
