"""Files that appear whole or not at all, and are as private as what they replace."""

import os
import re
import secrets
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kram_cli.core.errors import KramError
from kram_cli.io.files.location import Location, failing_to

PARTIAL = re.compile(r"(?s)\.(.+)\.[0-9a-f]{8}\.partial")
"""The hidden name of a file that is still being written; the group is its final name."""
LARGEST_S3_COPY = 5 * 10**9


def check_parent(target: Location) -> None:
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


@contextmanager
def locked(path: str) -> Iterator[bool]:
    """Whether no other process holds this local lock, which cannot outlive its holder."""
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=0))
            stack.callback(_remove_lock, path)
            free = True
        except (OSError, NotImplementedError) as error:  # the file system may have no locks
            free = not isinstance(error, Timeout)
        yield free


def _remove_lock(path: str) -> None:
    with suppress(OSError):
        os.remove(path)


def remove_abandoned(target: Location) -> None:
    """Delete the partial files of this name whose writers were killed."""
    with suppress(OSError):  # a folder may allow writing and not listing
        for name in os.listdir(target.parent.path):
            if (partial := PARTIAL.fullmatch(name)) and partial[1] == target.base:
                with locked(f"{(target.parent / name).path}.lock") as abandoned:
                    if abandoned:
                        os.remove((target.parent / name).path)


@contextmanager
def staged(
    target: Location, confirm: Callable[[], None] = lambda: None, lock: bool = False
) -> Iterator[str]:
    """A local path to write, which becomes `target` if neither the block nor `confirm` raises."""
    check_parent(target)
    hidden = target.parent / f".{target.base}.{secrets.token_hex(4)}.partial"
    local = Path(tempfile.gettempdir(), hidden.base) if target.store else Path(hidden.path)
    with failing_to("write", target), ExitStack() as stack:
        if lock and not target.store:
            remove_abandoned(target)
            stack.enter_context(locked(f"{local}.lock"))
        stack.callback(local.unlink, missing_ok=True)
        private = target.store or os.path.isfile(target.path)  # until `move` sets the mode
        local.touch(0o600 if private else 0o666, exist_ok=False)
        yield str(local)
        with local.open("rb+") as file:
            os.fsync(file.fileno())
        confirm()
        if target.store:
            _upload(local.as_posix(), None, target if target.is_object_store else hidden)
        if not target.is_object_store:
            move(hidden, target)


def move(source: Location, target: Location) -> None:
    """Put a file in another's place, within one store."""
    with failing_to("write", target):
        if not target.store:
            copy_permissions(target, source)
            os.replace(source.path, target.path)
        elif target.store.startswith("s3:") and source.info().size > LARGEST_S3_COPY:
            _upload(source.path, source.fs, target)
            source.delete()
        else:
            target.fs.mv(source.path, target.path)


def _upload(path: str, system: object, target: Location) -> None:
    """From a file system, or from the local one."""
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow import fs

    if not isinstance(target.fs, ArrowFSWrapper):
        target.fs.put_file(path, target.path)
        return
    # One native call: a stream that Python abandons halfway is completed when it is collected.
    fs.copy_files(path, target.path, getattr(system, "fs", fs.LocalFileSystem()), target.fs.fs)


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


def write_to(target: Location, data: bytes) -> None:
    with staged(target) as local:
        Path(local).write_bytes(data)
