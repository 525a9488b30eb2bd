"""Files that appear whole or not at all, and are as private as what they replace."""

import os
import secrets
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kram_cli.core.errors import KramError
from kram_cli.io.files.location import Entry, Location, failing_to, locate
from kram_cli.io.files.source import FileSource
from kram_cli.io.interfaces import Source
from kram_cli.io.stores import sources

PARTIAL = ".partial"
"""How the hidden name of a file ends while it is being written."""


def check_target(target: Location, inputs: Sequence[Source], wanted: Entry) -> None:
    """Refuse a place where a file or a folder cannot be made, or that holds an input."""
    if target.is_web:
        raise KramError(f"Cannot write {target}: kram only reads http. Write a file and upload it.")
    if not (target.store or target.parent.is_folder()):
        raise KramError(f"Cannot write {target}: the folder {target.parent} does not exist.")
    if not (target.store or os.access(target.parent.path, os.W_OK)):
        raise KramError(f"Cannot write {target}: no permission to write in its folder.")
    kind = target.info().kind
    if kind not in (wanted, Entry.NOTHING, Entry.BROKEN_LINK):
        raise KramError(f"{target} is {kind.value}, and the output is {wanted.value}. Rename one.")
    if any(isinstance(each, FileSource) and target.holds(each.place) for each in inputs):
        relation = "is an input" if wanted is Entry.FILE else "holds the input"
        raise KramError(f"{target} {relation}, which is never overwritten. Choose another name.")


def check_absent(target: Location, force: bool) -> None:
    if not force and target.info().kind is not Entry.NOTHING:
        raise KramError(f"{target} exists. Choose another name, or replace it with --force.")


def check_output(path: str, *, force: bool, inputs: Sequence[str] = ()) -> None:
    """Refuse, before any work is done, a model or a report that must not be written."""
    target = locate(path)
    read = [source for each in inputs for source in sources(each)] if target.exists() else []
    check_target(target, read, Entry.FILE)
    check_absent(target, force)


def write_bytes(
    path: str, data: bytes, *, force: bool = True, private_as: Sequence[str] = ()
) -> None:
    """Write a small file. It is private, unless everybody can read the inputs in `private_as`."""
    check_output(path, force=force)
    is_public = all(_is_public(source) for each in private_as for source in sources(each))
    with staged(locate(path), mode=0o666 if is_public else 0o600) as local:
        local.write_bytes(data)


def _is_public(source: Source) -> bool:
    if not isinstance(source, FileSource) or source.place.store:
        return False
    file = Path(source.place.path).resolve()
    is_reachable = all(folder.stat().st_mode & stat.S_IXOTH for folder in file.parents)
    return is_reachable and bool(file.stat().st_mode & stat.S_IROTH)


@contextmanager
def staged(
    target: Location, confirm: Callable[[], None] = lambda: None, mode: int = 0o666
) -> Iterator[Path]:
    """Yield a local path to write, which becomes `target` unless the block or `confirm` raises.

    `mode` is the most that the file allows.
    """
    folder = Path(tempfile.gettempdir() if target.store else target.parent.path)
    local = folder / f".{target.base}.{secrets.token_hex(4)}{PARTIAL}"
    with failing_to("write", target), ExitStack() as stack:
        stack.callback(local.unlink, missing_ok=True)
        is_private = target.store or os.path.isfile(target.path)  # until it gets the old mode
        local.touch(0o600 if is_private else mode, exist_ok=False)
        created = stack.enter_context(local.open("rb+"))
        yield local
        if os.fstat(created.fileno()).st_nlink == 0:
            raise OSError("another run is writing it")  # and has deleted this partial file
        os.fsync(created.fileno())
        created.close()
        confirm()
        if target.store:
            _upload(local, target)
        else:
            copy_permissions(Path(target.path), local, mode)
            local.replace(target.path)


def _upload(local: Path, target: Location) -> None:
    from pyarrow import fs

    path = target.path if target.is_object_store else f"{target.parent.path}/{local.name}"
    store = getattr(target.fs, "fs", None)
    if isinstance(store, fs.S3FileSystem):
        # By default Arrow queues the parts in memory for as long as the server is behind.
        rebuild, (options,) = store.__reduce__()
        store = rebuild(options | {"background_writes": False})
    if isinstance(store, fs.FileSystem):
        # It is one native call, since a stream that Python abandons is completed and kept.
        fs.copy_files(local.as_posix(), path, fs.LocalFileSystem(), store)
    else:
        target.fs.put_file(str(local), path)
    if not target.is_object_store:
        target.fs.mv(path, target.path)


def copy_permissions(old: Path, new: Path, most: int = 0o777) -> None:
    """Give a file the mode, and as far as allowed the owners, of the one that it will replace."""
    if not old.is_file():
        return
    before = old.stat()
    with suppress(OSError, AttributeError):  # Windows has no chown
        os.chown(new, -1, before.st_gid)
        os.chown(new, before.st_uid, -1)
    if new.stat().st_gid != before.st_gid:
        most &= ~stat.S_IRWXG  # they were another group's rights
    with suppress(OSError):  # some file systems have no modes
        new.chmod(before.st_mode & most)
