"""An output folder: a record first, then whole shards, and the completion marker last."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from kram_cli.errors import KramError
from kram_cli.io.atomic import PARTIAL, check_parent, write_to
from kram_cli.io.listing import MARKER, RUN_RECORD, File
from kram_cli.io.names import listed
from kram_cli.io.readers import extension, open_table
from kram_cli.io.readers.table import Hints
from kram_cli.io.storage import Location, Outage, failing_to

_EDGE = 1 << 16
_CHANGES = {"model": "the model", "settings": "an option or kram's version", "inputs": "the input"}


def signature(file: File) -> list[Any]:
    """What tells that a file has changed, short of reading all of it."""
    with failing_to("read", file.place), file.place.open() as stream:
        edges = stream.read(_EDGE)
        stream.seek(max(0, stream.size() - _EDGE))
        edges += stream.read(_EDGE)
    return [file.size, file.modified, hashlib.sha256(edges).hexdigest()[:16]]


@dataclass(frozen=True)
class OutputFolder:
    root: Location
    record: dict[str, Any]
    """Has `shards`, the paths to be written, and the keys of `_CHANGES`."""

    def begin(self, *, resume: bool, force: bool) -> dict[str, int]:
        """Make the folder ready. Returns the rows in each shard that need not be written again."""
        if self.root.exists() and not self.root.is_folder():
            raise KramError(
                f"{self.root} is a file, and shards need a folder. Choose another name."
            )
        check_parent(self.root)
        files, old = self._files(), self._old_record()
        changed = [what for key, what in _CHANGES.items() if old.get(key) != self.record[key]]
        resuming = resume and not changed
        if resume and old and changed and not force:
            raise KramError(
                f"Cannot resume {self.root}: {' and '.join(changed)} changed since it was begun"
                f"{self._changed_inputs(old)}. Start again with --force."
            )
        present = [name for name in files if not PARTIAL.fullmatch(files[name].place.base)]
        if present and not (resuming or force):
            finish = "finish it with --resume, " if old and MARKER not in files else ""
            raise KramError(
                f"{self.root} exists and is not empty. Choose another name, {finish}or replace it "
                "with --force."
            )
        ours = {*old.get("shards", ()), *self.record["shards"]}
        if foreign := [name for name in present if extension(name) and name not in ours]:
            raise KramError(
                f"{self.root} holds {listed(foreign, most=4)}, which kram did not write and will "
                "not delete, and which would pass for erased shards. Choose another folder."
            )
        done = self._whole(files) if resuming else {}
        if len(done) < len(self.record["shards"]):
            self._delete([MARKER, *sorted(ours - set(done))], files)
            self._make_folders()
            write_to(self.root / RUN_RECORD, json.dumps(self.record, sort_keys=True).encode())
        self.sweep()
        return done

    def finish(self) -> None:
        self.sweep()
        files = self._files()
        if absent := [name for name in self.record["shards"] if name not in files]:
            raise Outage(
                f"{self.root} lacks {listed(absent, most=4)}, though it was written. Workers must "
                "share this machine's storage: use a network folder or a URL."
            )
        write_to(self.root / MARKER, b"")

    def abandon(self) -> None:
        """Take back everything that this run wrote."""
        self.sweep()
        self._delete([*self.record["shards"], RUN_RECORD], self._files())

    def sweep(self) -> None:
        """Delete the unfinished files that killed processes left."""
        for file in self._files().values():
            if PARTIAL.fullmatch(file.place.base):
                with suppress(Outage):  # its writer may have just deleted it
                    file.place.delete()

    def _files(self) -> dict[str, File]:
        found = (info for info in self.root.children(recursive=True) if info.is_file)
        named = ((info.path.removeprefix(f"{self.root.path}/"), info) for info in found)
        return {name: File(self.root / name, "", info.size, None) for name, info in named}

    def _old_record(self) -> dict[str, Any]:
        with suppress(Outage, ValueError, TypeError), (self.root / RUN_RECORD).open() as stream:
            return dict(json.loads(stream.read()))
        return {}

    def _changed_inputs(self, old: dict[str, Any]) -> str:
        before, now = old.get("inputs", {}), self.record["inputs"]
        names = sorted(name for name in {*before, *now} if before.get(name) != now.get(name))
        return f" ({listed(names, most=4)})" if names else ""

    def _whole(self, files: dict[str, File]) -> dict[str, int]:
        """The rows in each shard that is there and opens."""
        rows = {}
        for name in files.keys() & set(self.record["shards"]):
            with suppress(KramError), open_table(files[name], Hints()) as table:
                rows[name] = table.length(table.schema.names[0])
        return rows

    def _delete(self, names: Sequence[str], files: dict[str, File]) -> None:
        for name in filter(files.__contains__, names):
            files[name].place.delete()
        # An emptied gender=female/ would stay behind. rmdir leaves any that is not empty.
        inside = (name for name in names if name in files or name in self.record["shards"])
        folders = {folder for name in inside for folder in PurePosixPath(name).parents}
        for folder in () if self.root.store else sorted(folders, reverse=True):
            with suppress(OSError):
                Path(self.root.path, folder).rmdir()

    def _make_folders(self) -> None:
        if not self.root.is_object_store:
            with failing_to("write", self.root):
                for path in {(self.root / name).parent.path for name in self.record["shards"]}:
                    self.root.fs.create_dir(path)
