"""The `kram` command."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from kram_cli import __version__
from kram_cli.cli import align, apply, audit, compare, demo, export, fit, inspect
from kram_cli.cli.options import EVERYDAY, PANELS, RUNNING
from kram_cli.core.errors import ExitCode, KramError

_OUT_OF_GPU_MEMORY = "OutOfMemoryError|CUDA error: out of memory|STATUS_ALLOC_FAILED"
"""torch's allocator has an error of its own. CUDA and cuBLAS report theirs only in words."""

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


class _PanelledCommand(TyperCommand):
    """Lists its options under their headings, which Typer does only in its slower, styled help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        panels: dict[str, list[tuple[str, str]]] = {name: [] for name in ("Arguments", *PANELS)}
        for parameter in self.get_params(ctx):
            panel = getattr(parameter, "rich_help_panel", None) or EVERYDAY
            if parameter.param_type_name == "argument":
                panel = "Arguments"
            elif parameter.name == "help":
                panel = RUNNING
            if record := parameter.get_help_record(ctx):
                panels[panel].append(record)
        for heading, records in panels.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Turn the errors that a user can mend into a message and an exit code."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except KramError as error:
            _exit_with(error.message, error.exit_code, error.command)
        except MemoryError:
            _exit_with("Out of memory. Use fewer rows or workers, or a machine with more memory.")
        except RuntimeError as error:
            if not re.search(_OUT_OF_GPU_MEMORY, repr(error)):
                raise
            _exit_with("The GPU ran out of memory. Use --device cpu, or fewer rows.")

    return run


def _exit_with(message: str, code: int = ExitCode.FAULT, command: Sequence[str] = ()) -> None:
    from kram_cli.report.terminal import Terminal

    Terminal().error(message, command)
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
    app.command(cls=_PanelledCommand)(_reporting_errors(_command))


def main() -> None:
    app(prog_name="kram", windows_expand_args=False)  # or a quoted glob becomes many arguments
