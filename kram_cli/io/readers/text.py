"""What the text formats share: UTF-8, in blocks of whole lines."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager

from kram_cli.errors import KramError
from kram_cli.io.listing import File

BLOCK = 2 << 20


@contextmanager
def open_text(file: File, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    with io.TextIOWrapper(file.place.stream(), "utf-8-sig", newline=newline) as text:
        try:
            yield text
        except UnicodeDecodeError as error:
            raise not_utf8(file) from error


def line_blocks(file: File, newline: str | None = None) -> Iterator[list[str]]:
    with open_text(file, newline) as text:
        while lines := text.readlines(BLOCK):
            yield lines


def not_utf8(file: File) -> KramError:
    return KramError(f"{file} is not UTF-8 text. Save it with that encoding ('CSV UTF-8').")
