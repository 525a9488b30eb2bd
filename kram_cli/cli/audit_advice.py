"""The commands that `kram audit` suggests, each of which runs as printed."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Context

from kram_cli.cli.options import InputOptions, command_words
from kram_cli.core.errors import KramError

if TYPE_CHECKING:
    from kram_cli.io.loading.labels import NoColumn
    from kram_cli.io.loading.loader import Loader
    from kram_cli.report.audit.result import Audit


def erase(source: InputOptions, audit: Audit, context: Context) -> list[str]:
    """Return the `kram fit` for the raw rows, or nothing if it is not known where they are."""
    from kram_cli.io import safe_name, stem

    rows, original = audit.rows, context.params["original"]
    if not audit.concepts or (rows.provenance and not original):
        return []
    raw = replace(source, path=original or source.path)
    words = ["kram", "fit", *map(safe_name, raw.words())]
    limits = context.params["max_leakage"]
    if not limits and rows.original is not None:
        limits = [f"{each.name}={each.limit:g}" for each in audit.concepts]
    words += [word for limit in limits or () for word in ("--max-leakage", limit)]
    if audit.criteria.pooled:
        words.append("--pooled")
    if Path(f"{stem(raw.path)}.kram").exists():
        names = (f"{stem(raw.path)}-{number}.kram" for number in count(2))
        words += ["-o", next(name for name in names if not Path(name).exists())]
    return words


def sample_more(audit: Audit, context: Context) -> list[str]:
    """Return the same audit with a larger sample, or nothing if every labelled row was used."""
    rows, sampled = audit.rows, context.params["max_rows"]
    usable = max(rows.labelled_rows.values(), default=rows.total_rows) - rows.skipped_rows
    if usable <= sampled:
        return []
    force = bool(context.params["report"])
    return command_words(context, max_rows=min(usable, 4 * sampled), force=force)


def mended(error: NoColumn, loader: Loader, context: Context) -> KramError:
    """Explain a column that `kram apply` left out, with the command that reads it again."""
    from kram_cli.io.names import find

    if not loader.provenance or loader.pairs:
        by_default = not context.params["concepts"] and (
            loader.provenance or context.params["model"]
        )
        why = " With no --concept, those that were erased are audited." if by_default else ""
        return KramError(error.message + why)
    cause = f"{loader.input.name} has no column {error.column!r}, since kram apply left it out."
    id_column = context.params["id_column"] or find(
        "id", loader.input.schema.names, loader.input.name
    )
    folders = {Path(), Path(loader.input.address).parent}
    suffix = Path(loader.input.address).suffix
    nearby = {file.resolve(): str(file) for each in folders for file in each.glob(f"*{suffix}")}
    found = [f for f in nearby.values() if _could_be_original(f, loader, error.column, id_column)]
    if len(found) != 1:
        if not any(error.column in name for each in loader.provenance for name in each["concepts"]):
            return error
        return KramError(f"{cause} Add --original with the file that apply read, or --labels FILE.")
    command = command_words(context, original=found[0], id_column=id_column)
    return KramError(f"{cause} If {found[0]} is the file that it read, run:", command)


def _could_be_original(path: str, loader: Loader, column: str, id_column: str | None) -> bool:
    """Whether a file has the column, and the same vectors' column and ids as the erased input."""
    from kram_cli.io.loading.tables import LabelTable

    with suppress(KramError):
        table = LabelTable.at(path)
        if table.find(column) and table.find(loader.input.embedding):
            erased = LabelTable.of(loader.input)
            if id_column:
                return table.ids(id_column).equals(erased.ids(id_column))
            return table.rows == erased.rows
    return False
