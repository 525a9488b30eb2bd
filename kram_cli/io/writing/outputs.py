"""From the address of an output to the table, file or folder that is written there."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

from kram_cli.core.errors import KramError
from kram_cli.io.files.location import Entry, Location, locate
from kram_cli.io.files.source import FileSource
from kram_cli.io.inputs import Input
from kram_cli.io.writing import atomic
from kram_cli.io.writing.columns import Columns, is_concept
from kram_cli.io.writing.folder import OutputFolder
from kram_cli.io.writing.formats import NPY, format_of
from kram_cli.io.writing.sink import FileSink, Sink, check_file, check_not_input

_TABLE_SCHEMES = ("postgresql://", "postgres://")


def holds_only_vectors(address: str, given: Input) -> bool:
    """Return whether the output is a .npy file, or a folder of them."""
    if address.startswith(_TABLE_SCHEMES):
        return False
    target = locate(address)
    return format_of(given.sample.name if _is_folder(target, given) else target.base) is NPY


def open_output(
    address: str,
    given: Input,
    columns: Columns,
    concept_columns: Sequence[str],
    *,
    force: bool,
    resume: bool,
) -> Sink | OutputFolder:
    """Return the output, or refuse, before any work is done, one that must not be written."""
    if address.startswith(_TABLE_SCHEMES):
        from kram_cli.io.postgres.writing import PostgresSink

        return PostgresSink(address, given.sources, columns, force)
    target = locate(address)
    shards = [source for source in given.sources if isinstance(source, FileSource)]
    if given.sample.relative and locate(given.address).holds(target):
        raise KramError(f"{target} is inside the input {given.name}. Write it somewhere else.")
    if target.exists():
        _check_not_linked(target, shards)

    if _is_folder(target, given):
        check_not_input(target, shards, "holds the input")
        atomic.check_parent(target)
        if (kind := target.info().kind) not in (Entry.NOTHING, Entry.FOLDER):
            raise KramError(f"{target} is {kind.value}, and shards need a folder.")
        names = _shard_names(shards, columns.kept, concept_columns)
        return OutputFolder(target, dict(zip(names, shards, strict=True)), force, resume)

    output_format = format_of(target.base)
    if not output_format or target.name.endswith("/"):
        raise KramError(
            f"Cannot tell what format to write {target} in. End its name with .parquet, .arrow, "
            ".jsonl, .csv, .tsv, .npy, .npz or .h5."
        )
    check_file(target, shards, force)
    if target.store and not target.base.endswith(".gz"):
        number = columns.schema.field(columns.vector_column).type.value_type
        atomic.check_size(target, given.rows * given.width * number.byte_width)
    return FileSink(target, output_format, force)


def _is_folder(target: Location, given: Input) -> bool:
    """Shards are written to a folder, unless the output is named as a file is."""
    if not given.sample.relative:
        return False
    if not format_of(target.base) or target.name.endswith("/") or target.is_folder():
        return True
    source = locate(given.address)  # Spark names its folders like files, as in x.parquet
    return source.is_folder() and format_of(source.base) is format_of(target.base)


def _check_not_linked(target: Location, shards: Sequence[FileSource]) -> None:
    for source in shards:
        with source.open() as table:
            if any(target.holds(locate(path)) for path in table.linked):
                raise KramError(
                    f"The input takes some of its rows from {target}, which is never overwritten. "
                    "Choose another name."
                )


def _shard_names(
    shards: Sequence[FileSource], kept: Sequence[str], concept_columns: Sequence[str]
) -> list[str]:
    """Return each shard's path in the output.

    A folder such as `day=1` is a column, so it appears only if that column is kept. Shards are
    numbered where they would otherwise share a name, or where their own name holds a column.
    """
    paths = []
    for shard in shards:
        parts = []
        for part in shard.relative.split("/"):
            column = unquote(part.partition("=")[0]) if "=" in part else None
            if column is None or column in kept:
                parts.append(part)
            elif is_concept(column, concept_columns):
                raise KramError(
                    f"The input is divided by {column!r}, as in {shard.relative}, so the shard "
                    "that a row is in would give the concept away. Write one file instead."
                )
        own = PurePosixPath(shard.relative)
        name = own.name if format_of(own.name) else own.with_suffix(".parquet").name
        paths.append(PurePosixPath(*parts[: None if "=" in name else -1], name))
    if len(set(paths)) == len(paths) and not any("=" in path.name for path in paths):
        return [str(path) for path in paths]
    numbered = []
    for index, path in enumerate(paths):
        extension = "".join(path.suffixes[-2:]) if path.suffix == ".gz" else path.suffix
        numbered.append(str(path.with_name(f"part-{index:05}{extension}")))
    return numbered
