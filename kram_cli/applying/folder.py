"""An output folder: a record first, then whole shards, and the completion marker last.

A run that replaces an earlier output does all that in a hidden folder inside it, and moves its
shards into place only once they are all whole.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from kram_cli.errors import KramError
from kram_cli.io import provenance
from kram_cli.io.atomic import PARTIAL, check_parent, copy_permissions, move, write_to
from kram_cli.io.listing import MARKER, RUN_RECORD, File, is_hidden
from kram_cli.io.names import listed
from kram_cli.io.readers import extension, format_of, open_table
from kram_cli.io.readers.table import Hints
from kram_cli.io.storage import Entry, Info, Location, Outage, failing_to, read_json

STAGING = ".kram-new"

_EDGE = 1 << 16
_CHANGES = {"model": "the model", "settings": "an option or kram's version", "inputs": "the input"}
_NOTES = re.compile(
    r"(?i)(^|/)(readme|license|notice|version|makefile|dockerfile|(md5|sha256)sums)$"
    r"|\.(md|rst|txt|log|html|pdf|docx|png|jpg|svg|json|ya?ml|toml|ini|cfg|sh|py|ipynb|sql|dvc"
    r"|md5|sha256|kram|onnx)$"
)
"""What people keep beside shards. Any other visible file would be read as one by some tool."""


def signature(file: File) -> list[Any]:
    """What tells that a file has changed, short of reading all of it."""
    with failing_to("read", file.place), file.place.open() as stream:
        edges = stream.read(_EDGE)
        stream.seek(max(0, stream.size() - _EDGE))
        edges += stream.read(_EDGE)
    return [file.size, file.modified, hashlib.sha256(edges).hexdigest()[:16]]


@dataclass(frozen=True)
class Claim:
    """A run's right to write in a folder, which lasts while the record there is its own.

    It stops what no lock does: a second run on a store, and workers that outlive their run.
    """

    folder: Location
    digest: str

    def is_held(self) -> bool:
        place, start = self.folder / RUN_RECORD, f'{{"digest": "{self.digest}"'.encode()
        if not place.exists():
            return False
        with failing_to("read", place), place.open() as stream:
            return bool(stream.read(len(start)) == start)

    def check(self) -> None:
        if not self.is_held():
            raise Outage(
                f"{self.folder} no longer has this run's {RUN_RECORD}. Either another run is "
                "writing there, or a worker does not share this machine's storage and needs a "
                "network folder or a URL."
            )

    def confirm(self, written: Location) -> None:
        """A file that landed after another run took over may have replaced one of that run's."""
        if not self.is_held():
            for place in (written, self.folder / MARKER):
                with suppress(Outage):
                    place.delete()
            self.check()


class OutputFolder:
    """Within `opened`: `whole_shards`, `start`, write each shard to its `place`, and `finish`."""

    def __init__(self, root: Location, record: dict[str, Any], companions: dict[str, bytes]):
        """The record has `shards`, the paths to be written, and the keys of `_CHANGES`."""
        self.root, self._companions = root, companions
        record = record | {"companions": list(companions)}
        self._digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
        self._record: dict[str, Any] = record | {"digest": self._digest}
        self._shards = {name: str(index) for index, name in enumerate(record["shards"])}
        self._staging = root / STAGING
        self._staged = self._resuming = self._may_take_back = False
        self._made: list[str] = []

    @property
    def claim(self) -> Claim:
        return Claim(self._staging if self._staged else self.root, self._digest)

    def place(self, name: str) -> Location:
        """A staged shard has a bare number, so that no glob over the old output finds it."""
        final = self.root / name
        return final.kept_at(self._staging / self._shards[name]) if self._staged else final

    @contextmanager
    def opened(self, *, resume: bool, force: bool) -> Iterator[None]:
        check_parent(self.root)
        if (kind := self.root.info().kind) not in (Entry.NOTHING, Entry.FOLDER):
            raise KramError(
                f"{self.root} is {kind.value}, and shards need a folder. Choose another name."
            )
        self._make_folders([self.root])
        with _locked(self.root):
            self._decide(resume, force)
            try:
                yield
            except BaseException as error:
                kept = True
                with suppress(KramError):
                    kept = self._clean_up(error)
                if kept and isinstance(error, Outage):
                    raise Outage(f"{error} Then add --resume to finish {self.root}.") from error
                raise

    def whole_shards(self) -> dict[str, int]:
        """The rows in each shard that an earlier start of this very run left, and that opens."""
        rows = {}
        for name, info in self._written().items() if self._resuming else ():
            file = File(self.place(name), "", info.size, None)
            with suppress(KramError), open_table(file, Hints()) as table:
                own = provenance.inside(table.schema) == self._record["erased_by"]
                if own or provenance.needs_sidecar(format_of(file)):
                    rows[name] = table.length(table.schema.names[0])
        return rows

    def start(self, done: Collection[str]) -> None:
        """Make ready for the shards that are not `done`."""
        if self._staged and not done:
            self._remove_staging()
        if len(done) < len(self._shards):
            self._may_take_back = not done
            if not self._staged:
                self._delete([MARKER])
            for name in self._written().keys() - done:
                self.place(name).delete()
            self._make_folders({self.place(name).parent for name in self._shards})
            self._write_record(self.claim.folder)
        self._sweep()

    def finish(self) -> None:
        self.claim.check()
        self._check_complete()
        if self._staged:
            self._replace_old_output()
        self._remove_staging()
        self._sweep()
        entries = self._check_contents(self._record)
        self._check_complete()
        if MARKER not in entries:
            for name, content in self._companions.items():
                write_to(self.root / name, content)
            self.claim.check()
            write_to(self.root / MARKER, b"")
            self.claim.confirm(self.root / MARKER)

    def _decide(self, resume: bool, force: bool) -> None:
        """Refuse, or choose between going on, starting afresh and replacing."""
        entries, old = self._entries(), read_json(self.root / RUN_RECORD)
        in_place, in_staging = (
            Claim(at, self._digest).is_held() for at in (self.root, self._staging)
        )
        self._resuming = resume and (in_place or in_staging)
        present = [
            name
            for name, info in entries.items()
            if info.kind is not Entry.FOLDER and not PARTIAL.fullmatch(PurePosixPath(name).name)
        ]
        if resume and old and not (self._resuming or force):
            changed = [what for key, what in _CHANGES.items() if old.get(key) != self._record[key]]
            raise KramError(
                f"Cannot resume {self.root}: {' and '.join(changed) or 'its record'} changed since "
                f"it was begun{self._changed_inputs(old)}. Start again with --force."
            )
        if present and not (self._resuming or force):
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
        entries, ours = self._entries(), self._replaced(old)
        suffixes = {PurePosixPath(name).suffix for name in self._shards} - {""}
        links, foreign = [], []
        for name, info in entries.items():
            path = PurePosixPath(name)
            if any(map(is_hidden, path.parts)):
                harmless = bool(_NOTES.search(name)) or not extension(name)
            else:
                harmless = bool(_NOTES.search(name)) and path.suffix not in suffixes
            if harmless and name not in self._shards:
                continue
            if info.is_link:
                links.append(name)
            elif (name in self._shards) if info.kind is Entry.FOLDER else (name not in ours):
                foreign.append(name)
        if links:
            raise KramError(
                f"{self.root} holds the links {listed(links, most=4)}, through which files "
                "elsewhere would be replaced or pass for erased shards. Remove them, or choose "
                "another folder."
            )
        if foreign:
            raise KramError(
                f"{self.root} holds {listed(foreign, most=4)}, which kram did not write and will "
                "not delete, and which would pass for erased shards. Choose another folder."
            )
        return entries

    def _check_complete(self) -> None:
        if absent := self._shards.keys() - self._written().keys():
            raise Outage(
                f"{self.root} lacks {listed(sorted(absent), most=4)}, though it was written. "
                "Check that nothing else changes that folder."
            )

    def _replace_old_output(self) -> None:
        """No old shard is left by the time the record is the new one, or a resume would keep it."""
        old = read_json(self.root / RUN_RECORD)
        entries = self._check_contents(old)
        stale = sorted(self._replaced(old) & entries.keys())
        for name in stale:
            check_parent(self.root / name)
            if name in self._shards:
                copy_permissions(self.root / name, self.place(name))
        self._may_take_back = False
        checksums = [str(p.with_name(f".{p.name}.crc")) for p in map(PurePosixPath, stale)]
        self._delete([MARKER, *stale, *checksums])  # Hadoop would check the new against the old
        self._write_record(self.root)
        self._move_in()
        # An emptied gender=female/ would stay behind.
        _prune(self.root / str(up) for name in stale for up in PurePosixPath(name).parents[:-1])

    def _move_in(self) -> None:
        self._staged = True
        sources = {name: self.place(name) for name in self._written()}
        self._staged = False
        self._make_folders({self.place(name).parent for name in sources})
        for name, source in sources.items():
            self.claim.check()
            move(source, self.place(name))
            self.claim.confirm(self.place(name))

    def _clean_up(self, error: BaseException) -> bool:
        """Keep what a resume can use, and say whether there is any. Bad input never finishes."""
        hopeless = isinstance(error, KramError) and not isinstance(error, Outage)
        held = self.claim.is_held()
        if held:
            self._sweep()
        if not self._may_take_back or not held or (self._written() and not hopeless):
            return held
        if self._staged:
            self._remove_staging()
        else:
            self._delete([*self._shards, RUN_RECORD])
        _prune(Location("", path, self.root.store) for path in self._made)
        return False

    def _entries(self, prefix: str = "") -> dict[str, Info]:
        """All that is in the folder, but for the staged files and what lies beyond links."""
        entries = {}
        for name, info in (self.root / prefix if prefix else self.root).children().items():
            path = f"{prefix}/{name}" if prefix else name
            if path != STAGING:
                entries[path] = info
                if info.kind is Entry.FOLDER and not info.is_link:
                    entries |= self._entries(path)
        return entries

    def _written(self) -> dict[str, Info]:
        """The shards that are at their `place`."""
        found = self._staging.children() if self._staged else self._entries()
        keys = {name: number if self._staged else name for name, number in self._shards.items()}
        return {name: found[key] for name, key in keys.items() if key in found}

    def _write_record(self, folder: Location) -> None:
        record = {"digest": self._digest} | dict(
            sorted(self._record.items())
        )  # as `Claim` reads it
        write_to(folder / RUN_RECORD, json.dumps(record).encode())

    def _changed_inputs(self, old: dict[str, Any]) -> str:
        before, now = old.get("inputs", {}), self._record["inputs"]
        names = sorted(name for name in {*before, *now} if before.get(name) != now.get(name))
        return f" ({listed(names, most=4)})" if names else ""

    def _delete(self, names: Iterable[str]) -> None:
        entries = self._entries()
        for name in filter(entries.__contains__, names):
            (self.root / name).delete()

    def _sweep(self) -> None:
        """Delete the unfinished files that killed processes left."""
        staged = (f"{STAGING}/{name}" for name in self._staging.children())
        for name in (*self._entries(), *staged):
            if PARTIAL.fullmatch(PurePosixPath(name).name):
                with suppress(Outage):  # its writer may have just deleted it
                    (self.root / name).delete()

    def _remove_staging(self) -> None:
        info = self._staging.info()
        if info.is_link:
            self._staging.delete()
        elif info.kind is Entry.FOLDER:
            for name in self._staging.children():
                (self._staging / name).delete()
            _prune([self._staging])

    def _make_folders(self, folders: Iterable[Location]) -> None:
        for folder in () if self.root.is_object_store else folders:
            if folder.exists():
                continue
            with failing_to("write", folder):
                if folder.store:
                    folder.fs.create_dir(folder.path)
                else:
                    self._make_folders([folder.parent])
                    with suppress(FileExistsError):
                        os.mkdir(folder.path, self._mode(folder))
            self._made.append(folder.path)

    def _mode(self, folder: Location) -> int:
        """The staged shards are no more readable than any that they will replace."""
        if folder.path != self._staging.path:
            return 0o777
        modes = [os.lstat((self.root / name).path).st_mode for name in self._entries()]
        return 0o700 | sum(x for x in (0o070, 0o007) if all(mode & x & 0o044 for mode in modes))


def _prune(folders: Iterable[Location]) -> None:
    """Remove those of some folders that are empty, or become so."""
    for folder in sorted(set(folders), key=lambda each: each.path, reverse=True):
        with suppress(OSError, Outage):
            if not folder.store:
                os.rmdir(folder.path)
            elif folder.is_folder() and not folder.children():
                folder.fs.delete_dir(folder.path)


@contextmanager
def _locked(folder: Location) -> Iterator[None]:
    """Keep other runs out, where the system can. The lock cannot outlive the process."""
    if sys.platform == "win32" or folder.store:
        yield
        return
    import fcntl

    with failing_to("open", folder):
        descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        with suppress(OSError):  # a file system without locks
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise KramError(
                    f"Another run is writing {folder}. Wait for it, or choose another folder."
                ) from None
        yield
    finally:
        os.close(descriptor)
