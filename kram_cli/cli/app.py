"""The `kram` command."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

import typer

from kram_cli import __version__
from kram_cli.cli import align, apply, audit, compare, demo, export, fit, inspect
from kram_cli.core.errors import KramError

app = typer.Typer(
    name="kram",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # styled help and usage errors take twice as long to appear
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kram {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Remove a concept from embeddings, and measure what is left.

    Example: kram fit emb.parquet --concept age
    """


def _reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except KramError as error:
            _exit_with(str(error), error.exit_code)
        except MemoryError:
            _exit_with(
                "Out of memory. Use fewer rows or fewer workers, or a machine with more memory.", 1
            )

    return run


def _exit_with(message: str, code: int) -> None:
    from kram_cli.report.terminal import Terminal

    Terminal().error(message)
    raise typer.Exit(code)


for _command in (
    fit.fit,
    apply.apply,
    audit.audit,
    align.align,
    compare.compare,
    inspect.inspect,
    export.export,
    demo.demo,
):
    app.command()(_reporting_errors(_command))


def main() -> None:
    app(prog_name="kram", windows_expand_args=False)  # or a quoted glob becomes many arguments
