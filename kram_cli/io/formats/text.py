"""What the text formats share: UTF-8, in blocks of whole lines."""

import io
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.files.location import create
from kram_cli.io.writing.cells import TEXT, innermost, joined

BLOCK = 2 << 20


def line_blocks(file: File, newline: str | None = None) -> Iterator[list[str]]:
    with io.TextIOWrapper(file.stream(), "utf-8-sig", newline=newline) as text:
        try:
            while lines := text.readlines(BLOCK):
                yield lines
        except UnicodeDecodeError as error:
            raise not_utf8(file) from error


def not_utf8(file: File) -> KramError:
    return KramError(f"{file} is not UTF-8 text. Save it with that encoding ('CSV UTF-8').")


def create_text(path: str, name: str) -> pa.NativeFile:
    """A file to write, compressed if the name that it will have ends with .gz."""
    file = create(path)
    return pa.CompressedOutputStream(file, "gzip") if name.endswith(".gz") else file


def write_lines(file: pa.NativeFile, lines: pa.Array) -> None:
    if len(lines):
        whole = pa.LargeListArray.from_arrays([0, len(lines)], joined(lines, "\n"))
        file.write(pc.binary_join(whole, pa.scalar("", TEXT))[0].as_buffer())


def changed_durations(column: pa.Array) -> Iterator[str]:
    for values in innermost(column):
        if pa.types.is_duration(values.type):
            yield f"{values.type} values become counts of that unit; parquet keeps them"
