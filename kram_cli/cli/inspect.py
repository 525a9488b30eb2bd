"""`kram inspect`."""

from typing import Annotated

from typer import Argument

from kram_cli.cli import options


def inspect(
    path: Annotated[
        str, Argument(metavar="INPUT", help="Embeddings, a label file, or a .kram model.")
    ],
    embedding: options.Embedding = None,
    missing: options.Missing = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    threads: options.Threads = None,
    quiet: options.Quiet = False,
) -> None:
    """Show what a file or a model holds.

    For a file: its columns, what kram would choose, and its bad, zero and duplicate rows.

    Example: kram inspect vendor.h5
    """
    from kram_cli.core.runtime import set_threads

    set_threads(threads)
    from kram_cli.api.fitting.public import load
    from kram_cli.io.files.source import is_model
    from kram_cli.io.loading.survey import survey
    from kram_cli.report.inspection import model_views, survey_views
    from kram_cli.report.terminal import Terminal

    terminal = Terminal(as_json=as_json, quiet=quiet)
    if is_model(path):
        eraser = load(path)
        info = {"model": eraser.fingerprint, **eraser.info}
        terminal.result(info, *model_views(info))
        return
    with terminal.progress() as progress:
        found = survey(path, embedding, missing or (), progress)
    for warning in found["warnings"]:  # It is no fault in a file of labels to have no vectors.
        (terminal.warn if found["vectors"] else terminal.note)(warning)
    terminal.result(found, *survey_views(found, verbose))
