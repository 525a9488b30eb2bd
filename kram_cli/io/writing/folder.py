"""An output folder: a record first, then whole shards, and the completion marker last.

A run that replaces an earlier output does all that in a hidden folder inside it, and moves its
shards into place only once they are all whole.
"""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from kram_cli.core.errors import KramError, TransientError
from kram_cli.core.wording import listed
from kram_cli.io import provenance
from kram_cli.io.files.listing import MARKER, RUN_RECORD, File, is_hidden
from kram_cli.io.files.location import Entry, Info, Location, failing_to
from kram_cli.io.files.source import FileSource
from kram_cli.io.stores import could_be_shard
from kram_cli.io.writing import atomic
from kram_cli.io.writing.formats import OutputFormat, format_of
from kram_cli.io.writing.rows import Rows
from kram_cli.io.writing.sink import FileSink

_STAGING = ".kram-new"
_LOCK = ".kram.lock"
_CHANGES = {"model": "the model", "settings": "an option or kram's version", "inputs": "the input"}


@dataclass(frozen=True)
class Owner:
    """A run may write in a folder while the record there is its own.

    That stops what no lock does: a second run on an object store, and workers that outlive a run.
    """

    folder: Location
    digest: str

    def is_current(self) -> bool:
        place = self.folder / RUN_RECORD
        start = f'{{"digest": "{self.digest}"'.encode()
        return place.exists() and place.read(len(start)) == start

    def check(self, written: Location | None = None) -> None:
        """A file `written` after another run took over may have replaced one of that run's."""
        if self.is_current():
            return
        for place in (written, self.folder / MARKER) if written else ():
            with suppress(TransientError):
                place.delete()
        raise TransientError(
            f"{self.folder} no longer has this run's {RUN_RECORD}. Either another run is writing "
            "there, or a worker does not share this machine's storage and needs a network folder "
            "or a URL."
        )


@dataclass
class ShardSink(FileSink):
    owner: Owner = field(kw_only=True)

    def write(self, rows: Rows, confirm: Callable[[], None]) -> None:
        """The folder confirms the input once, when all of its shards are written."""
        self.owner.check()
        with atomic.staged(self.place, self.owner.check) as path:
            self.fill(path, rows)
        self.owner.check(self.place)


class OutputFolder:
    """Within `opened`, call `whole_shards` and `start`, write to each `sink`, and `finish`."""

    def __init__(self, root: Location, shards: dict[str, FileSource], force: bool, resume: bool):
        """`shards` has the input of each output, by its path within the folder."""
        self.root = root
        self.name = root.name
        self.shards = shards
        self._force = force
        self._resume = resume
        self._numbers = {name: str(index) for index, name in enumerate(shards)}
        self._staging = root / _STAGING
        self._is_staged = False
        self._is_resuming = False
        self._may_undo = False

    def sink(self, name: str) -> ShardSink:
        return ShardSink(self._place(name), _format(name), owner=self._owner)

    @property
    def _owner(self) -> Owner:
        return Owner(self._staging if self._is_staged else self.root, self._digest)

    def _place(self, name: str) -> Location:
        """A staged shard has a bare number, so that no glob over the old output finds it."""
        final = self.root / name
        if not self._is_staged:
            return final
        return replace(final, path=(self._staging / self._numbers[name]).path)

    @contextmanager
    def opened(self, model: str, settings: dict[str, Any]) -> Iterator[None]:
        """Take the folder for one run. Only a run with the same arguments can resume it."""
        # Only digests are stored, as the input's folders may be named after a column left out.
        inputs = {name: _digest([s.relative, s.fingerprint()]) for name, s in self.shards.items()}
        self._record: dict[str, Any] = {"model": model, "settings": settings, "inputs": inputs}
        self._record["shards"] = list(self.shards)
        self._digest = _digest(self._record)
        made = [] if self.root.exists() else [self.root]
        self._make_folders([self.root])
        lock = nullcontext(True) if self.root.store else atomic.locked((self.root / _LOCK).path)
        try:
            with lock as free:
                if not free:
                    raise KramError(f"Another run is writing {self.root}. Wait for it to end.")
                self._decide()
                try:
                    yield
                except BaseException as error:
                    with suppress(KramError):
                        self._clean_up(error)
                    raise
        finally:
            _remove_empty(made)

    def whole_shards(self) -> dict[str, int]:
        """Return the rows in each shard that an earlier start of this run left, and that opens."""
        rows = {}
        for name, info in self._written().items() if self._is_resuming else ():
            source = FileSource(File(self._place(name), "", info.size))
            with suppress(KramError), source.open() as table:
                models = [record["model"] for record in provenance.inside(table.schema)]
                if self._record["model"] in models or not _format(name).holds_record:
                    rows[name] = table.length(table.schema.names[0])
        return rows

    def start(self, done: Collection[str]) -> None:
        """Make ready for the shards that are not `done`."""
        if self._is_staged and not done:
            self._remove_staging()
        if len(done) < len(self.shards):
            self._may_undo = not done
            if not self._is_staged:
                self._delete([MARKER])
            for name in self._written().keys() - done:
                self._place(name).delete()
            self._make_folders({self._place(name).parent for name in self.shards})
            self._write_record(self._owner.folder)
        self._remove_partial_files()

    def finish(self, erased_by: list[provenance.Record]) -> None:
        """Put the shards in place, add the provenance of them all, and write the marker."""
        self._owner.check()
        self._check_complete()
        if self._is_staged:
            self._replace_old_output()
        self._remove_staging()
        self._remove_partial_files()
        entries = self._check_contents(self._record)
        self._check_complete()
        if MARKER not in entries:
            self._owner.check()
            self._write_record(self.root, erased_by=erased_by)
            atomic.write_to(self.root / MARKER, b"")
            self._owner.check(self.root / MARKER)

    def _decide(self) -> None:
        """Refuse, or choose between going on, starting afresh and replacing."""
        old = (self.root / RUN_RECORD).read_json()
        in_place = self._resume and Owner(self.root, self._digest).is_current()
        in_staging = self._resume and Owner(self._staging, self._digest).is_current()
        self._is_resuming = in_place or in_staging
        present = [
            name
            for name, info in self._entries().items()
            if info.kind is not Entry.FOLDER and not _is_partial(name)
        ]
        if self._resume and old and not (self._is_resuming or self._force):
            changed = [what for key, what in _CHANGES.items() if old.get(key) != self._record[key]]
            raise KramError(
                f"Cannot resume {self.root}: {' and '.join(changed) or 'its record'} changed since "
                "it was begun. Start again with --force."
            )
        if present and not (self._is_resuming or self._force):
            finish = "finish it with --resume, " if old and MARKER not in present else ""
            raise KramError(
                f"{self.root} exists and is not empty. Choose another name, {finish}or replace it "
                "with --force."
            )
        self._check_contents(old)
        if not in_place:
            self._is_staged = in_staging or not self._own_files(old).isdisjoint(present)

    def _own_files(self, old: dict[str, Any]) -> set[str]:
        """Return the files that an earlier run wrote, and those that this one will."""
        earlier = [old.get("shards"), old.get("companions")]  # version 0.4 wrote companions
        lists = [self._record["shards"], *(each for each in earlier if isinstance(each, list))]
        return {str(name) for names in lists for name in names}

    def _check_contents(self, old: dict[str, Any]) -> dict[str, Info]:
        """Refuse whatever would pass for an erased shard, and return the folder's entries."""
        entries = self._entries()
        own = self._own_files(old)
        suffixes = {PurePosixPath(name).suffix for name in self.shards}
        for name, info in entries.items():
            path = PurePosixPath(name)
            if info.kind is not Entry.FILE:
                in_the_way = info.is_link or name in self.shards
            elif name in own or is_hidden(path.name):
                in_the_way = info.is_link and name in own
            else:
                file = File(self.root / name, "", 0)
                in_the_way = path.suffix in suffixes or could_be_shard(file)
            if in_the_way:
                raise KramError(
                    f"{self.root} holds {'the link ' if info.is_link else ''}{name!r}, which kram "
                    "did not write and will not delete, and which would pass for a part of the "
                    "output. Remove it, or choose another folder."
                )
        return entries

    def _check_complete(self) -> None:
        if absent := self.shards.keys() - self._written().keys():
            raise TransientError(
                f"{self.root} lacks {listed(sorted(absent), most=4)}, though it was written. "
                "Check that nothing else changes that folder."
            )

    def _replace_old_output(self) -> None:
        """No old shard is left by the time the record is the new one, or a resume would keep it."""
        old = (self.root / RUN_RECORD).read_json()
        stale = sorted(self._own_files(old) & self._check_contents(old).keys())
        staged = {name: self._place(name) for name in self.shards}
        for name in stale:
            atomic.check_parent(self.root / name)
            if name in staged:
                atomic.copy_permissions(self.root / name, staged[name])
        self._may_undo = False
        checksums = [str(path.with_name(f".{path.name}.crc")) for path in map(PurePosixPath, stale)]
        self._delete([MARKER, *stale, *checksums])  # Hadoop would check the new against the old
        self._write_record(self.root)
        self._is_staged = False
        self._make_folders({self._place(name).parent for name in staged})
        for name, source in staged.items():
            self._owner.check()
            atomic.move(source, self._place(name))
            self._owner.check(self._place(name))
        self._remove_empty_above(stale)

    def _clean_up(self, error: BaseException) -> None:
        """After a failure, keep only what a resume can use. Bad input would never finish."""
        if not self._owner.is_current():
            return
        self._remove_partial_files()
        is_transient = isinstance(error, TransientError)
        is_bad_input = isinstance(error, KramError) and not is_transient
        if self._may_undo and (is_bad_input or not self._written()):
            self._remove_staging()
            self._delete([] if self._is_staged else [*self.shards, RUN_RECORD])
            self._remove_empty_above(self.shards)
        elif is_transient:
            error.args = (f"{error} Then add --resume to finish {self.root}.",)

    def _entries(self, prefix: str = "") -> dict[str, Info]:
        """Return all that is in the folder, but for the staged files and what lies beyond links."""
        entries = {}
        for name, info in (self.root / prefix if prefix else self.root).children().items():
            path = f"{prefix}/{name}" if prefix else name
            if path not in (_STAGING, _LOCK) and info.kind is not Entry.NOTHING:
                entries[path] = info
                if info.kind is Entry.FOLDER and not info.is_link:
                    entries |= self._entries(path)
        return entries

    def _written(self) -> dict[str, Info]:
        """Return the shards that are at their place."""
        found = self._staging.children() if self._is_staged else self._entries()
        keys = self._numbers if self._is_staged else {name: name for name in self.shards}
        return {name: found[key] for name, key in keys.items() if key in found}

    def _write_record(self, folder: Location, **more: Any) -> None:
        record = {"digest": self._digest} | self._record | more  # `Owner` reads only the start
        atomic.write_to(folder / RUN_RECORD, json.dumps(record).encode())

    def _delete(self, names: Iterable[str]) -> None:
        entries = self._entries()
        for name in names:
            if name in entries:
                (self.root / name).delete()

    def _remove_partial_files(self) -> None:
        staged = [f"{_STAGING}/{name}" for name in self._staging.children()]
        for name in filter(_is_partial, [*self._entries(), *staged]):
            with suppress(TransientError):  # its writer may have just deleted it
                (self.root / name).delete()

    def _remove_staging(self) -> None:
        if self._staging.info().is_link:
            self._staging.delete()
        for name in self._staging.children():
            (self._staging / name).delete()
        _remove_empty([self._staging])

    def _make_folders(self, folders: Iterable[Location]) -> None:
        for folder in () if self.root.is_object_store else folders:
            with failing_to("write", folder):
                if folder.store:
                    folder.fs.makedirs(folder.path, exist_ok=True)
                else:  # staged shards must be no more readable than those they will replace
                    mode = 0o700 if folder.base == _STAGING else 0o777
                    os.makedirs(folder.path, mode, exist_ok=True)

    def _remove_empty_above(self, names: Iterable[str]) -> None:
        above = (folder for name in names for folder in PurePosixPath(name).parents[:-1])
        _remove_empty(self.root / str(folder) for folder in above)


def _format(name: str) -> OutputFormat:
    found = format_of(name)
    assert found is not None
    return found


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _is_partial(name: str) -> bool:
    return bool(atomic.PARTIAL.fullmatch(PurePosixPath(name).name))


def _remove_empty(folders: Iterable[Location]) -> None:
    """Remove those of some folders that are empty, or become so."""
    for folder in sorted(set(folders), key=lambda each: each.path, reverse=True):
        with suppress(OSError, TransientError):
            if folder.is_folder() and not folder.children():
                (folder.fs.rmdir if folder.store else os.rmdir)(folder.path)
