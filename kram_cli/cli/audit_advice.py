"""The commands that `kram audit` suggests, each of which runs as printed."""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from typer import Context

from kram_cli.cli.options import InputOptions, command_words
from kram_cli.core.errors import KramError
from kram_cli.io import safe_name, stem
from kram_cli.io.loading.labels import NoColumn
from kram_cli.io.loading.loader import Loader
from kram_cli.io.tables import LabelTable
from kram_cli.report.audit.result import Audit


def next_command(source: InputOptions, audit: Audit, context: Context) -> list[str]:
    """Return a fit for a concept that fails, or a larger sample for an undecided audit."""
    rows, given = audit.rows, context.params
    usable = max(rows.labelled_rows.values(), default=rows.total_rows) - rows.skipped_rows
    if audit.verdict == "inconclusive" and usable > source.max_rows and not rows.blocking_warnings:
        larger = min(usable, 4 * source.max_rows)
        return command_words(context, max_rows=larger, force=bool(given["report"]))
    raw_rows_are_known = given["original"] or not rows.provenance
    if not (raw_rows_are_known and any(each.verdict == "fail" for each in audit.concepts)):
        return []
    raw = replace(source, path=given["original"] or source.path)
    words = ["kram", "fit", *map(safe_name, raw.words())]
    if audit.criteria.stated or rows.original is not None:
        for each in audit.concepts:
            words += ["--max-leakage", f"{each.name}={each.limit:g}"]
    if audit.criteria.pooled:
        words.append("--pooled")
    if Path(f"{stem(raw.path)}.kram").exists():
        names = (f"{stem(raw.path)}-{number}.kram" for number in count(2))
        words += ["-o", next(name for name in names if not Path(name).exists())]
    return words


def explained(error: NoColumn, loader: Loader, context: Context) -> KramError:
    """Explain a column that `kram apply` left out, with the command that reads it again."""
    if not loader.provenance or loader.pairs:
        return error
    erased, place = loader.input, Path(loader.input.address)
    id_column = context.params["id_column"] or erased.find("id")
    nearby = [*place.parent.glob(f"*{place.suffix}"), *Path().glob(f"*{place.suffix}")]
    paths = {file.resolve(): str(file) for file in nearby}.values()
    found = [path for path in paths if _could_be_original(path, erased, error.column, id_column)]
    cause = f"{erased.name} has no column {error.column!r}, and kram apply leaves columns out."
    if len(found) != 1:
        return KramError(f"{cause} Add --original with the file that it read, or --labels FILE.")
    command = command_words(context, original=found[0], id_column=id_column)
    return KramError(f"{cause} If it read {found[0]}, audit against that original:", command)


def _could_be_original(path: str, erased: LabelTable, column: str, id_column: str | None) -> bool:
    """Whether a file has the column, and the same column of vectors and ids as the erased one."""
    with suppress(KramError):
        table = LabelTable.at(path)
        if table.find(column) and table.find(erased.anchor) and table.rows == erased.rows:
            return not id_column or table.ids(id_column).equals(erased.ids(id_column))
    return False
