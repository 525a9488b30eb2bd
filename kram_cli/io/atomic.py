"""Outputs that appear whole or not at all, and are as private as what they replace."""

from __future__ import annotations

import os
import re
import secrets
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs as arrow_fs

from kram_cli.errors import KramError
from kram_cli.io.listing import list_files
from kram_cli.io.storage import Entry, Location, failing_to, locate

PARTIAL = re.compile(r"(?s)\.(.+)\.[0-9a-f]{8}\.partial")
"""The hidden name of a file that is still being written; the group is its final name."""

_LARGEST_COPY = 5 * 10**9
"""Bytes that S3 copies in one request."""


def check_output(path: str, *, force: bool, inputs: Sequence[str] = ()) -> None:
    """Refuse, before any work is done, a file that could not or must not be written."""
    target = locate(path)
    check_parent(target)
    kind = target.info().kind
    if kind in (Entry.FOLDER, Entry.SPECIAL):
        raise KramError(f"{target} is {kind.value}. Name a file to write.")
    if kind is Entry.FILE and any(
        target.holds(file.place) for given in inputs for file in list_files(given)
    ):
        raise KramError(f"{target} is an input, which is never overwritten. Choose another name.")
    if kind is not Entry.NOTHING and not force:
        raise KramError(f"{target} exists. Choose another name, or replace it with --force.")


def check_parent(target: Location) -> None:
    if target.is_web:
        raise KramError(
            f"Cannot write {target}: kram only reads http and https. Write to a file or to a store "
            "such as s3://, and upload it from there."
        )
    if target.store:
        return  # an object store has no folders to make
    folder = target.parent
    if not folder.is_folder():
        raise KramError(f"Cannot write {target}: the folder {folder} does not exist. Create it.")
    if not os.access(folder.path, os.W_OK):
        raise KramError(f"Cannot write {target}: no permission to write in its folder.")


@contextmanager
def staged(target: Location, check: Callable[[], None] = lambda: None) -> Iterator[str]:
    """A local path to write, which becomes `target` if neither the block nor `check` raises."""
    check_parent(target)
    hidden = target.parent / f".{target.base}.{secrets.token_hex(4)}.partial"
    local = Path(tempfile.gettempdir(), hidden.base) if target.store else Path(hidden.path)
    with failing_to("write", target):
        try:
            private = target.store or os.path.isfile(target.path)  # until `move` sets the mode
            local.touch(0o600 if private else 0o666, exist_ok=False)
            yield str(local)
            if not target.store:
                with local.open("rb+") as file:
                    os.fsync(file.fileno())
            check()
            if target.store:
                _upload(local, target if target.is_object_store else hidden)
            if not target.is_object_store:
                move(hidden, target)
        finally:
            local.unlink(missing_ok=True)


def move(source: Location, target: Location) -> None:
    """Put a file in another's place, within one store."""
    with failing_to("write", target):
        if not target.store:
            copy_permissions(target, source)
            os.replace(source.path, target.path)
        elif target.is_object_store and source.info().size > _LARGEST_COPY:
            arrow_fs.copy_files(source.path, target.path, source.fs, target.fs)
            source.delete()
        else:
            target.fs.move(source.path, target.path)


def copy_permissions(old: Location, new: Location) -> None:
    """Give a local file the mode, and as far as allowed the owners, of the one it will replace."""
    if old.store or not os.path.isfile(old.path):
        return
    before = os.stat(old.path)
    mode = stat.S_IMODE(before.st_mode)
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new.path, -1, before.st_gid)
            os.chown(new.path, before.st_uid, -1)
        if os.stat(new.path).st_gid != before.st_gid:
            mode &= ~stat.S_IRWXG  # they were another group's rights
    with suppress(OSError):  # some file systems have no modes
        os.chmod(new.path, mode)


def _upload(local: Path, target: Location) -> None:
    # One native call: a stream that Python abandons halfway is completed when it is collected.
    arrow_fs.copy_files(local.as_posix(), target.path, arrow_fs.LocalFileSystem(), target.fs)


def write_bytes(path: str, data: bytes, *, force: bool = True) -> None:
    """Without `force`, a file that appeared since `check_output` is refused and kept."""
    check_output(path, force=force)
    write_to(locate(path), data)


def write_to(target: Location, data: bytes) -> None:
    with staged(target) as local:
        Path(local).write_bytes(data)
