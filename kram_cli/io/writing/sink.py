"""`Sink`, a place to write rows, and one file as a `Sink`."""

import json
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.location import Entry, Location, locate
from kram_cli.io.files.source import FileSource, sidecar
from kram_cli.io.interfaces import Source
from kram_cli.io.stores import sources
from kram_cli.io.writing import atomic
from kram_cli.io.writing.formats import OutputFormat
from kram_cli.io.writing.rows import Rows


class Sink(ABC):
    """One table to write. It can be sent to another process."""

    name: str

    @abstractmethod
    def write(self, rows: Rows, confirm: Callable[[], None]) -> None:
        """Commit all of the rows if `confirm` does not raise, and otherwise leave nothing."""

    @abstractmethod
    def exists(self) -> bool: ...


@dataclass
class FileSink(Sink):
    place: Location
    format: OutputFormat
    force: bool = False

    def __post_init__(self) -> None:
        self.name = self.place.name

    def exists(self) -> bool:
        return self.place.exists()

    def write(self, rows: Rows, confirm: Callable[[], None]) -> None:
        def last_check() -> None:
            confirm()
            if not self.force and self.place.exists():
                raise KramError(
                    f"{self.name} appeared while this run was writing it. Choose another name, "
                    "or replace it with --force."
                )

        with atomic.staged(self.place, last_check, lock=True) as path:
            self.fill(path, rows)
        if not self.format.holds_record:
            record = {"erased_by": json.loads(rows.record())}
            atomic.write_to(sidecar(self.place), json.dumps(record).encode())

    def fill(self, path: str, rows: Rows) -> None:
        """Write the rows to a local path, and stop as soon as it is too large to upload."""

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in rows.batches:
                yield batch
                atomic.check_size(self.place, os.path.getsize(path))

        self.format.write(path, replace(rows, batches=batches()))


def check_file(target: Location, inputs: Sequence[Source], force: bool) -> None:
    """Refuse, before any work is done, a file that could not or must not be written."""
    atomic.check_parent(target)
    kind = target.info().kind
    if kind in (Entry.FOLDER, Entry.SPECIAL):
        raise KramError(f"{target} is {kind.value}. Name a file to write.")
    if kind is Entry.FILE:
        check_not_input(target, inputs, "is an input")
    if kind is not Entry.NOTHING and not force:
        raise KramError(f"{target} exists. Choose another name, or replace it with --force.")


def check_output(path: str, *, force: bool, inputs: Sequence[str] = ()) -> None:
    """Refuse, before any work is done, a model or a report that must not be written."""
    target = locate(path)
    read = [source for each in inputs for source in sources(each)] if target.exists() else []
    check_file(target, read, force)


def check_not_input(target: Location, inputs: Sequence[Source], relation: str) -> None:
    for source in inputs:
        if isinstance(source, FileSource) and target.holds(source.place):
            raise KramError(
                f"{target} {relation}, which is never overwritten. Choose another name."
            )


def write_bytes(
    path: str, data: bytes, *, force: bool = True, private_as: Sequence[str] = ()
) -> None:
    """Write a small file whole, to a path or a URL.

    Args:
        force: Replace a file that is there. Otherwise it is refused and kept.
        private_as: The addresses of inputs. Whoever cannot read one of them cannot read this file.
    """
    target = locate(path)
    check_file(target, (), force)
    atomic.write_to(target, data, _mode_within(private_as, target))


def _mode_within(addresses: Sequence[str], target: Location) -> int:
    """Return the widest permissions that give nobody more than every input gives them."""
    if target.store or not hasattr(os, "getegid"):
        return 0o666
    folder = os.stat(target.parent.path)
    own_groups = {folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()}
    if target.exists():
        own_groups.add(os.stat(target.path).st_gid)
    mode = 0o666
    for source in (each for address in addresses for each in sources(address)):
        if not isinstance(source, FileSource) or source.place.store:
            return 0o600  # who may read a table or a URL is not known here
        file = Path(source.place.path).resolve()
        # A file is read through the folders above it, which must let the reader pass.
        needs = [(file, stat.S_IROTH), *((above, stat.S_IXOTH) for above in file.parents)]
        for place, right in needs:
            found = place.stat()
            if not found.st_mode & right:
                mode &= ~stat.S_IRWXO
            group_right = right << 3 if own_groups == {found.st_gid} else right
            if not found.st_mode & group_right:
                mode &= ~stat.S_IRWXG
    return mode
