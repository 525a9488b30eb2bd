"""`kram inspect`."""

from typing import Annotated

from typer import Argument

import kram_cli
from kram_cli.cli import options


@options.grouped
def inspect(
    path: Annotated[
        str, Argument(metavar="INPUT", help="Embeddings, a label file, or a .kram model.")
    ],
    embedding: options.Embedding = None,
    missing: options.Missing = None,
    *,
    run: options.PrintOptions,
) -> None:
    """Show what a file or a model holds.

    For a file: its columns, what kram would choose, and its bad, zero and duplicate rows.

    Example: kram inspect vendor.h5
    """
    terminal = run.start()
    from kram_cli.io.files.source import is_model
    from kram_cli.io.loading.survey import survey
    from kram_cli.report.inspection import model_views, survey_views

    if is_model(path):
        eraser = kram_cli.load(path)
        info = {"model": eraser.fingerprint, **eraser.info}
        terminal.result(info, *model_views(info))
        return
    with terminal.progress() as progress:
        found = survey(path, embedding, missing or (), progress)
    for warning in found["warnings"]:  # It is no fault in a file of labels to have no vectors.
        (terminal.warn if found["vectors"] else terminal.note)(warning)
    terminal.result(found, *survey_views(found, run.verbose))
