"""NumPy's .npz: a zip of .npy files."""

from __future__ import annotations

import shutil
import tempfile
from contextlib import ExitStack
from typing import IO
from zipfile import ZipFile

from kram_cli.errors import KramError
from kram_cli.io.listing import File
from kram_cli.io.readers.arrays import table_of
from kram_cli.io.readers.npy import array_block, read_header
from kram_cli.io.readers.table import Hints, Table


def open_file(file: File, hints: Hints, stack: ExitStack) -> Table:
    archive = stack.enter_context(ZipFile(stack.enter_context(file.place.open())))
    if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
        raise KramError(f"{file} is a SciPy sparse matrix. Save matrix.toarray() with np.save.")
    blocks, unread = [], {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        if name == member.filename:
            unread[name] = "is not an array."
            continue
        stream: IO[bytes] = stack.enter_context(archive.open(member))
        header = read_header(stream)
        if header.obstacle:
            unread[name] = header.obstacle
            continue
        if header.fortran:  # its rows need seeks, and a zip member seeks by reading from its start
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            stream.seek(0)
            shutil.copyfileobj(stream, copy)
            stream = copy
        blocks.append(array_block(file, name, header, stream, member.file_size))
    return table_of(blocks, unread, archive.comment)
