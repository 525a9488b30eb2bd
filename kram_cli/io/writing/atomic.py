"""Files that appear whole or not at all, and are as private as what they replace."""

import os
import re
import secrets
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from kram_cli.core.errors import KramError
from kram_cli.io.files.location import Location, failing_to

PARTIAL = re.compile(r"(?s)\.(.+)\.[0-9a-f]{8}\.partial")
"""The hidden name of a file that is still being written. The group is its final name."""
LARGEST_S3_COPY = 5 * 10**9
LARGEST_S3_UPLOAD = 10_000 * (10 << 20)
"""S3 takes 10,000 parts, and Arrow sends parts of 10 MiB."""


def check_parent(target: Location) -> None:
    """Refuse a place where no file can be made."""
    if target.is_web:
        raise KramError(
            f"Cannot write {target}: kram only reads http and https. Write to a file or to a store "
            "such as s3://, and upload it from there."
        )
    folder = target.parent
    if not (target.store or folder.is_folder()):
        raise KramError(f"Cannot write {target}: the folder {folder} does not exist. Create it.")
    if not (target.store or os.access(folder.path, os.W_OK)):
        raise KramError(f"Cannot write {target}: no permission to write in its folder.")


def check_size(target: Location, size: int) -> None:
    """Refuse a file of at least this many bytes, if it could not be uploaded."""
    if target.store.startswith("s3:") and size > LARGEST_S3_UPLOAD:
        raise KramError(
            f"{target} would be over {LARGEST_S3_UPLOAD >> 30} GiB, which is the most that kram "
            "uploads as one object. Write a folder of shards, or a local file."
        )


@contextmanager
def locked(path: str) -> Iterator[bool]:
    """Hold a local lock, which cannot outlive its holder. Yield False if another process has it."""
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=0))
            stack.callback(_remove, path)
            free = True
        except (OSError, NotImplementedError) as error:  # the file system may have no locks
            free = not isinstance(error, Timeout)
        yield free


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)


def _remove_abandoned(target: Location) -> None:
    """Delete the partial files of this name whose writers were killed."""
    with suppress(OSError):  # a folder may allow writing and not listing
        for name in os.listdir(target.parent.path):
            if (partial := PARTIAL.fullmatch(name)) and partial[1] == target.base:
                with locked(f"{(target.parent / name).path}.lock") as abandoned:
                    if abandoned:
                        os.remove((target.parent / name).path)


@contextmanager
def staged(
    target: Location,
    confirm: Callable[[], None] = lambda: None,
    lock: bool = False,
    mode: int = 0o666,
) -> Iterator[str]:
    """Yield a local path to write, which becomes `target` unless the block or `confirm` raises.

    Args:
        lock: Mark the partial file as in use, and delete those that killed runs have left.
        mode: The most that the file's permissions may allow.
    """
    check_parent(target)
    hidden = target.parent / f".{target.base}.{secrets.token_hex(4)}.partial"
    local = Path(tempfile.gettempdir(), hidden.base) if target.store else Path(hidden.path)
    with failing_to("write", target), ExitStack() as stack:
        if lock and not target.store:
            _remove_abandoned(target)
            stack.enter_context(locked(f"{local}.lock"))
        stack.callback(local.unlink, missing_ok=True)
        private = target.store or os.path.isfile(target.path)  # until it is given the old mode
        local.touch(0o600 if private else mode, exist_ok=False)
        yield str(local)
        with local.open("rb+") as file:
            os.fsync(file.fileno())
        confirm()
        if not target.store:
            copy_permissions(target, hidden, mode)
            os.replace(local, target.path)
        elif target.is_object_store:  # an object does not exist until its upload ends
            _upload(local.as_posix(), None, target)
        else:
            _upload(local.as_posix(), None, hidden)
            move(hidden, target)


def move(source: Location, target: Location) -> None:
    """Put a file in another's place, within one store."""
    with failing_to("write", target):
        if not target.store:
            os.replace(source.path, target.path)
        elif target.store.startswith("s3:") and source.info().size > LARGEST_S3_COPY:
            _upload(source.path, source.fs.fs, target)
            source.delete()
        else:
            target.fs.mv(source.path, target.path)


def _upload(path: str, system: Any, target: Location) -> None:
    """Copy a file from one of Arrow's file systems, or from the local disk if that is None."""
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow import fs

    if not isinstance(target.fs, ArrowFSWrapper):
        target.fs.put_file(path, target.path)
        return
    store = target.fs.fs
    if isinstance(store, fs.S3FileSystem):
        # By default Arrow queues the parts in memory for as long as the server is behind.
        rebuild, (options,) = store.__reduce__()
        store = rebuild(options | {"background_writes": False})
    # It is one native call, since a stream that Python abandons is completed when it is collected.
    fs.copy_files(path, target.path, system or fs.LocalFileSystem(), store)


def copy_permissions(old: Location, new: Location, most: int = 0o7777) -> None:
    """Give a local file the mode, and as far as allowed the owners, of the one it will replace."""
    if old.store or not os.path.isfile(old.path):
        return
    before = os.stat(old.path)
    mode = stat.S_IMODE(before.st_mode) & most
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new.path, -1, before.st_gid)
            os.chown(new.path, before.st_uid, -1)
        if os.stat(new.path).st_gid != before.st_gid:
            mode &= ~stat.S_IRWXG  # they were another group's rights
    with suppress(OSError):  # some file systems have no modes
        os.chmod(new.path, mode)


def write_to(target: Location, data: bytes, mode: int = 0o666) -> None:
    with staged(target, mode=mode) as local:
        Path(local).write_bytes(data)
