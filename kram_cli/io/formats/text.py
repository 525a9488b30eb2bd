"""What the text formats share: lines of UTF-8, which may be compressed."""

import io
from collections.abc import Iterator

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File

BLOCK = 2 << 20
"""The characters that are read and parsed at a time."""


def line_blocks(file: File, newline: str = "\n") -> Iterator[list[str]]:
    """Yield whole lines with their endings. With `newline=""`, a lone CR ends a line too."""
    stream = file.place.open()
    if file.is_gzipped:
        stream = pa.CompressedInputStream(stream, "gzip")
    with io.TextIOWrapper(stream, "utf-8-sig", newline=newline) as text:
        try:
            while lines := text.readlines(BLOCK):
                yield lines
        except UnicodeDecodeError:
            raise KramError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
