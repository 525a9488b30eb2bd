"""An output folder: a record first, then whole shards, and the completion marker last.

A run that replaces an earlier output does all that in a hidden folder inside it, and moves its
shards into place only once they are all whole.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from kram_cli.core.errors import KramError, TransientError
from kram_cli.core.wording import listed
from kram_cli.io import provenance
from kram_cli.io.files.listing import MARKER, RUN_RECORD, File, is_hidden
from kram_cli.io.files.location import Entry, Info, Location, failing_to
from kram_cli.io.files.source import FileSource, could_be_shard
from kram_cli.io.formats.base import PROVENANCE, OutputSpec
from kram_cli.io.writing import atomic
from kram_cli.io.writing.metadata import hugging_face_files
from kram_cli.io.writing.sink import FileSink, check_not_input, write_file

STAGING, _LOCK = ".kram-new", ".kram.lock"
_CHANGES = {"model": "the model", "settings": "an option or kram's version", "inputs": "the input"}


@dataclass(frozen=True)
class Owner:
    """A run may write in a folder while the record there is its own.

    That stops what no lock does: a second run on an object store, and workers that outlive a run.
    """

    folder: Location
    digest: str

    def is_current(self) -> bool:
        place, start = self.folder / RUN_RECORD, f'{{"digest": "{self.digest}"'.encode()
        return place.exists() and place.read(len(start)) == start

    def check(self, written: Location | None = None) -> None:
        """A file `written` after another run took over may have replaced one of that run's."""
        if self.is_current():
            return
        if written:
            for place in (written, self.folder / MARKER):
                with suppress(TransientError):
                    place.delete()
        raise TransientError(
            f"{self.folder} no longer has this run's {RUN_RECORD}. Either another run is writing "
            "there, or a worker does not share this machine's storage and needs a network folder "
            "or a URL."
        )


@dataclass
class ShardSink(FileSink):
    owner: Owner | None = None

    def write(
        self, batches: Iterator[pa.RecordBatch], spec: OutputSpec, confirm: Callable[[], None]
    ) -> None:
        assert self.owner
        self.owner.check()
        with atomic.staged(self.place, self.owner.check) as path:
            write_file(path, batches, spec)
        self.owner.check(self.place)


class OutputFolder:
    """Within `opened`: `whole_shards`, `start`, write to each shard's `sink`, and `finish`."""

    format = None

    def __init__(self, root: Location, inputs: Sequence[FileSource], force: bool, resume: bool):
        self.root, self.name, self._force, self._resume = root, root.name, force, resume
        self.shards = {re.sub(r"(?i)\.mat$", ".h5", each.relative): each for each in inputs}
        if len(self.shards) < len(inputs):
            raise KramError("The input has a .mat and a .h5 shard of one name. Rename one.")
        self._numbers = {name: str(index) for index, name in enumerate(self.shards)}
        self._staging, self._digest = root / STAGING, ""
        self._staged = self._resuming = self._may_undo = False

    def check(self, inputs: Sequence[Any]) -> None:
        check_not_input(self.root, inputs, "holds the input")
        atomic.check_parent(self.root)
        if (kind := self.root.info().kind) not in (Entry.NOTHING, Entry.FOLDER):
            raise KramError(f"{self.root} is {kind.value}, and shards need a folder.")

    def earlier_provenance(self) -> str:
        return json.dumps((self.root / RUN_RECORD).read_json())

    def sink(self, name: str) -> ShardSink:
        return ShardSink(self._place(name), None, owner=self._owner)

    @property
    def _owner(self) -> Owner:
        return Owner(self._staging if self._staged else self.root, self._digest)

    def _place(self, name: str) -> Location:
        """A staged shard has a bare number, so that no glob over the old output finds it."""
        final = self.root / name
        if not self._staged:
            return final
        return replace(final, path=(self._staging / self._numbers[name]).path)

    @contextmanager
    def opened(self, record: dict[str, Any], drops: Callable[[str], bool]) -> Iterator[None]:
        """The record has `erased_by`, `model` and `settings`."""
        inputs = {each.relative: each.fingerprint() for each in self.shards.values()}
        record = record | {"inputs": inputs, "shards": list(self.shards)}
        files = [each.file for each in self.shards.values()]
        self._companions = hugging_face_files(files, json.dumps(record), drops)
        self._record: dict[str, Any] = record | {"companions": list(self._companions)}
        self._digest = hashlib.sha256(json.dumps(self._record, sort_keys=True).encode()).hexdigest()
        made = [] if self.root.exists() else [self.root]
        self._make_folders([self.root])
        lock = nullcontext(True) if self.root.store else atomic.locked((self.root / _LOCK).path)
        try:
            with lock as free:
                if not free:
                    raise KramError(f"Another run is writing {self.root}. Wait for it to end.")
                self._decide()
                with self._cleaning_up():
                    yield
        finally:
            _prune(made)

    def whole_shards(self) -> dict[str, int]:
        """The rows in each shard that an earlier start of this very run left, and that opens."""
        if not self._resuming:
            return {}
        rows = {}
        for name, info in self._written().items():
            source = FileSource(File(self._place(name), "", info.size), self.shards[name].format)
            with suppress(KramError), source.open() as table:
                own = provenance.parse(table.schema.metadata.get(PROVENANCE, ""))
                if own == self._record["erased_by"] or not source.format.holds_provenance:
                    rows[name] = table.length(table.schema.names[0])
        return rows

    def start(self, done: Collection[str]) -> None:
        """Make ready for the shards that are not `done`."""
        if self._staged and not done:
            self._remove_staging()
        if len(done) < len(self.shards):
            self._may_undo = not done
            if not self._staged:
                self._delete([MARKER])
            for name in self._written().keys() - done:
                self._place(name).delete()
            self._make_folders({self._place(name).parent for name in self.shards})
            self._write_record(self._owner.folder)
        self._remove_partial_files()

    def finish(self) -> None:
        self._owner.check()
        self._check_complete()
        if self._staged:
            self._replace_old_output()
        self._remove_staging()
        self._remove_partial_files()
        entries = self._check_contents(self._record)
        self._check_complete()
        if MARKER not in entries:
            for name, content in self._companions.items():
                atomic.write_to(self.root / name, content)
            self._owner.check()
            atomic.write_to(self.root / MARKER, b"")
            self._owner.check(self.root / MARKER)

    def _decide(self) -> None:
        """Refuse, or choose between going on, starting afresh and replacing."""
        entries, old = self._entries(), (self.root / RUN_RECORD).read_json()
        in_place = Owner(self.root, self._digest).is_current()
        in_staging = Owner(self._staging, self._digest).is_current()
        self._resuming = self._resume and (in_place or in_staging)
        files = [name for name, info in entries.items() if info.kind is not Entry.FOLDER]
        present = [name for name in files if not atomic.PARTIAL.fullmatch(PurePosixPath(name).name)]
        if self._resume and old and not (self._resuming or self._force):
            changed = [what for key, what in _CHANGES.items() if old.get(key) != self._record[key]]
            before, now = old.get("inputs", {}), self._record["inputs"]
            names = sorted(name for name in {*before, *now} if before.get(name) != now.get(name))
            raise KramError(
                f"Cannot resume {self.root}: {' and '.join(changed) or 'its record'} changed since "
                f"it was begun{f' ({listed(names, most=4)})' if names else ''}. Start again with "
                "--force."
            )
        if present and not (self._resuming or self._force):
            finish = "finish it with --resume, " if old and MARKER not in entries else ""
            raise KramError(
                f"{self.root} exists and is not empty. Choose another name, {finish}or replace it "
                "with --force."
            )
        self._check_contents(old)
        if not (self._resuming and in_place):
            self._staged = self._resuming or not self._replaced(old).isdisjoint(present)
        elif in_staging and MARKER not in entries:  # it was stopped while it moved its shards in
            self._move_in()

    def _replaced(self, old: dict[str, Any]) -> set[str]:
        """The files that an earlier run wrote, and those that this one will."""
        lists = [each.get(key) for each in (old, self._record) for key in ("shards", "companions")]
        return {str(name) for names in lists if isinstance(names, list) for name in names}

    def _check_contents(self, old: dict[str, Any]) -> dict[str, Info]:
        """Refuse what would pass for an erased shard. Any other file may stay."""
        entries, ours = self._entries(), self._replaced(old)
        suffixes = {PurePosixPath(name).suffix for name in self.shards} - {""}
        for name, info in entries.items():
            path = PurePosixPath(name)
            if info.kind is not Entry.FILE:
                in_the_way = info.is_link or name in self.shards
            elif name in ours or is_hidden(path.name):
                in_the_way = info.is_link and name in ours
            else:
                in_the_way = path.suffix in suffixes or could_be_shard(
                    File(self.root / name, "", 0)
                )
            if in_the_way and info.is_link:
                raise KramError(
                    f"{self.root} holds the links {name!r}, through which files elsewhere would be "
                    "replaced or pass for erased shards. Remove them, or choose another folder."
                )
            if in_the_way:
                raise KramError(
                    f"{self.root} holds {name!r}, which kram did not write and will not delete, "
                    "and which would pass for an erased shard. Choose another folder."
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
        stale = sorted(self._replaced(old) & self._check_contents(old).keys())
        for name in stale:
            atomic.check_parent(self.root / name)
            if name in self.shards:
                atomic.copy_permissions(self.root / name, self._place(name))
        self._may_undo = False
        checksums = [str(p.with_name(f".{p.name}.crc")) for p in map(PurePosixPath, stale)]
        self._delete([MARKER, *stale, *checksums])  # Hadoop would check the new against the old
        self._write_record(self.root)
        self._move_in()
        self._prune_above(stale)  # an emptied gender=female/ would stay behind

    def _move_in(self) -> None:
        self._staged = True
        sources = {name: self._place(name) for name in self._written()}
        self._staged = False
        self._make_folders({self._place(name).parent for name in sources})
        for name, source in sources.items():
            self._owner.check()
            atomic.move(source, self._place(name))
            self._owner.check(self._place(name))

    @contextmanager
    def _cleaning_up(self) -> Iterator[None]:
        """After a failure, keep only what a resume can use. Bad input never finishes."""
        try:
            yield
        except BaseException as error:
            bad_input = isinstance(error, KramError) and not isinstance(error, TransientError)
            with suppress(KramError):
                if resumable := self._owner.is_current():
                    self._remove_partial_files()
                    if self._may_undo and (bad_input or not self._written()):
                        resumable = False
                        self._remove_staging()
                        self._delete([] if self._staged else [*self.shards, RUN_RECORD])
                        self._prune_above(self.shards)
                if resumable and isinstance(error, TransientError):
                    error.args = (f"{error} Then add --resume to finish {self.root}.",)
            raise

    def _entries(self, prefix: str = "") -> dict[str, Info]:
        """All that is in the folder, but for the staged files and what lies beyond links."""
        entries = {}
        for name, info in (self.root / prefix if prefix else self.root).children().items():
            path = f"{prefix}/{name}" if prefix else name
            if path not in (STAGING, _LOCK) and info.kind is not Entry.NOTHING:
                entries[path] = info
                if info.kind is Entry.FOLDER and not info.is_link:
                    entries |= self._entries(path)
        return entries

    def _written(self) -> dict[str, Info]:
        """The shards that are at their place."""
        found = self._staging.children() if self._staged else self._entries()
        keys = {name: number if self._staged else name for name, number in self._numbers.items()}
        return {name: found[key] for name, key in keys.items() if key in found}

    def _write_record(self, folder: Location) -> None:
        record = {"digest": self._digest} | self._record  # the digest first, as `Owner` reads it
        atomic.write_to(folder / RUN_RECORD, json.dumps(record).encode())

    def _delete(self, names: Iterable[str]) -> None:
        for name in filter(self._entries().__contains__, names):
            (self.root / name).delete()

    def _remove_partial_files(self) -> None:
        staged = (f"{STAGING}/{name}" for name in self._staging.children())
        for name in (*self._entries(), *staged):
            if atomic.PARTIAL.fullmatch(PurePosixPath(name).name):
                with suppress(TransientError):  # its writer may have just deleted it
                    (self.root / name).delete()

    def _remove_staging(self) -> None:
        if self._staging.info().is_link:
            self._staging.delete()
        for name in self._staging.children():
            (self._staging / name).delete()
        _prune([self._staging])

    def _make_folders(self, folders: Iterable[Location]) -> None:
        if self.root.is_object_store:
            return
        for folder in folders:
            with failing_to("write", folder):
                if folder.store:
                    folder.fs.makedirs(folder.path, exist_ok=True)
                else:  # staged shards must be no more readable than those they will replace
                    os.makedirs(folder.path, 0o700 if folder.base == STAGING else 0o777, True)

    def _prune_above(self, names: Iterable[str]) -> None:
        _prune(self.root / str(up) for name in names for up in PurePosixPath(name).parents[:-1])


def _prune(folders: Iterable[Location]) -> None:
    """Remove those of some folders that are empty, or become so."""
    for folder in sorted(set(folders), key=lambda each: each.path, reverse=True):
        with suppress(OSError, TransientError):
            if folder.is_folder() and not folder.children():
                (folder.fs.rmdir if folder.store else os.rmdir)(folder.path)
