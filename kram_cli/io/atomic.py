"""Outputs that appear whole or not at all."""

from __future__ import annotations

import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pyarrow import fs as arrow_fs

from kram_cli.errors import KramError
from kram_cli.io.listing import list_files
from kram_cli.io.storage import Location, failing_to, locate

PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
"""The hidden name of a file that is still being written; the group is its final name."""


def check_output(path: str, *, force: bool, inputs: Sequence[str] = ()) -> None:
    """Refuse, before any work is done, a file that could not or must not be written."""
    target = locate(path)
    if target.is_folder():
        raise KramError(f"{target} is a folder. Name a file to write.")
    if not target.exists():
        check_parent(target)
        return
    if not target.info().is_file:
        raise KramError(f"{target} is a device or a pipe. Name a file to write.")
    if any(target.holds(file.place) for given in inputs for file in list_files(given)):
        raise KramError(f"{target} is an input, which is never overwritten. Choose another name.")
    if not force:
        raise KramError(f"{target} exists. Choose another name, or replace it with --force.")
    check_parent(target)


def check_parent(target: Location) -> None:
    if target.store:
        return  # an object store has no folders to make
    folder = target.parent
    if not folder.is_folder():
        raise KramError(f"Cannot write {target}: the folder {folder} does not exist. Create it.")
    if not os.access(folder.path, os.W_OK):
        raise KramError(f"Cannot write {target}: no permission to write in its folder.")


@contextmanager
def staged(target: Location) -> Iterator[str]:
    """A local path to write, which becomes `target` only if the block ends without a fault."""
    hidden = target.parent / f".{target.base}.{secrets.token_hex(4)}.partial"
    local = Path(tempfile.gettempdir(), hidden.base) if target.store else Path(hidden.path)
    with failing_to("write", target):
        try:
            yield str(local)
            if not target.store:
                with local.open("rb+") as file:
                    os.fsync(file.fileno())
                os.replace(local, target.path)
            elif target.is_object_store:
                _upload(local, target)
            else:
                _upload(local, hidden)
                target.fs.move(hidden.path, target.path)
        finally:
            local.unlink(missing_ok=True)


def _upload(local: Path, target: Location) -> None:
    # One native call: a stream that Python abandons halfway is completed when it is collected.
    arrow_fs.copy_files(
        local.as_posix(),
        target.path,
        source_filesystem=arrow_fs.LocalFileSystem(),
        destination_filesystem=target.fs,
    )


def write_bytes(path: str, data: bytes) -> None:
    write_to(locate(path), data)


def write_to(target: Location, data: bytes) -> None:
    with staged(target) as local:
        Path(local).write_bytes(data)
