"""An output folder: a record first, then whole shards, and the completion marker last.

A run that replaces an earlier output does all that in a hidden folder inside it, and moves its
shards into place only once they are all whole.
"""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from kram_cli.core.errors import KramError, TransientError
from kram_cli.io import provenance
from kram_cli.io.files.listing import MARKER, RUN_RECORD, File, is_hidden
from kram_cli.io.files.location import Entry, Location, failing_to
from kram_cli.io.files.source import FileSource
from kram_cli.io.stores import could_be_shard
from kram_cli.io.writing import atomic
from kram_cli.io.writing.sink import FileSink, format_of

_STAGING = ".kram-new"
_LOCK = ".kram.lock"
_CHANGES = {"model": "the model", "settings": "an option or kram's version", "inputs": "the input"}


def shard_names(shards: Sequence[FileSource], kept: set[str]) -> list[str]:
    """Return each shard's path in the output. A format that is only read becomes Parquet.

    A folder such as `day=1` is a column, so it appears only if that column is kept. Shards are
    numbered where they would otherwise share a path, or where their own names hold a column.
    """
    paths = []
    for shard in shards:
        own = PurePosixPath(shard.relative)
        folders = [p for p in own.parent.parts if "=" not in p or unquote(p.split("=")[0]) in kept]
        name = own.name if format_of(own.name) else f"{own.stem}.parquet"
        paths.append(PurePosixPath(*folders, name))
    if len(set(paths)) < len(paths) or any("=" in path.name for path in paths):
        for index, path in enumerate(paths):
            extension = "".join(path.suffixes[-2:]) if path.suffix == ".gz" else path.suffix
            paths[index] = path.with_name(f"part-{index:05}{extension}")
    return [str(path) for path in paths]


def check_owner(folder: Location, digest: str) -> None:
    """Stop what no lock does: a second run on a store, and a worker that outlives its run."""
    record = folder / RUN_RECORD
    if not (record.exists() and digest.encode() in record.read(100)):
        raise TransientError(
            f"{folder} no longer has this run's {RUN_RECORD}. Either another run is writing "
            "there, or a worker does not share this machine's storage."
        )


class OutputFolder:
    """Within `opened`, call `start`, write to each shard's `sink`, and call `finish`."""

    def __init__(self, root: Location, shards: dict[str, FileSource], record: dict[str, Any]):
        """`record` has the `model` and the `settings`, which must be the same to resume."""
        # Only a digest is stored, as the input's folders may be named after a column left out.
        inputs = _digest([(s.relative, s.size, s.file.version) for s in shards.values()])
        self._record = record | {"inputs": inputs, "shards": list(shards)}
        self._numbers = {name: index for index, name in enumerate(shards)}
        self._is_resuming = False
        self.digest = _digest(self._record)
        self.root = root
        self.work = root
        """Where the shards are being written."""

    def sink(self, name: str) -> FileSink:
        """A staged shard has a bare number, so that no glob over the old output finds it."""
        place = self.root / name
        if self.work != self.root:
            place = replace(place, path=f"{self.work.path}/{self._numbers[name]}")
        return FileSink(place, is_shard=True)

    @contextmanager
    def opened(self, force: bool, resume: bool) -> Iterator[None]:
        """Take the folder for one run. After a failure, keep only what a resume can use."""
        from filelock import FileLock, Timeout

        with failing_to("write", self.root), ExitStack() as stack:
            if not self.root.store:
                if not self.root.exists():
                    Path(self.root.path).mkdir(exist_ok=True)
                    stack.callback(_remove_empty, [Path(self.root.path)])
                lock = Path(self.root.path, _LOCK)
                try:
                    stack.enter_context(FileLock(lock, timeout=0))
                except Timeout:
                    raise KramError(f"Another run is writing {self.root}. Wait for it.") from None
                except (OSError, NotImplementedError):
                    pass  # the file system has no locks, which leaves `check_owner`
                stack.callback(lock.unlink, missing_ok=True)
            self._decide(force, resume)
            try:
                yield
            except BaseException as error:
                with suppress(KramError):
                    self._clean_up(error)
                if isinstance(error, TransientError):
                    raise TransientError(f"{error} Then add --resume to finish.") from error
                raise

    def _decide(self, force: bool, resume: bool) -> None:
        """Refuse, or choose between going on, starting afresh and replacing."""
        old = (self.root / RUN_RECORD).read_json()
        staging = self.root / _STAGING
        for folder in (staging, self.root) if resume else ():
            if (folder / RUN_RECORD).read_json().get("digest") == self.digest:
                self._is_resuming = True
                self.work = folder
        present = [name for name in _files(self.root) if not name.endswith(atomic.PARTIAL)]
        if present and not (self._is_resuming or force):
            changed = [what for key, what in _CHANGES.items() if old.get(key) != self._record[key]]
            why = f"cannot be resumed, as {' and '.join(changed)} changed since it was begun"
            finish = "finish it with --resume, " if not (changed or MARKER in present) else ""
            raise KramError(
                f"{self.root} {why if resume and old else 'exists and is not empty'}. Choose "
                f"another name, {finish}or replace it with --force."
            )
        if self._own_files(old) and not self._is_resuming:
            if self.root.store:
                raise KramError(f"A store cannot replace {self.root} whole. Write a new folder.")
            self.work = staging
            shutil.rmtree(staging.path, ignore_errors=True)
            Path(staging.path).mkdir(0o700)  # no more readable than what it will replace

    def _own_files(self, old: dict[str, Any]) -> list[str]:
        """Return the shards that are there. Refuse anything else that would pass for one."""
        own = {*self._numbers, *old.get("shards", ()), *old.get("companions", ())}
        suffixes = {PurePosixPath(name).suffix for name in self._numbers}
        files = _files(self.root)
        for name, is_link in files.items():
            path = PurePosixPath(name)
            is_foreign = not (is_link or name in own or is_hidden(path.name))
            file = File(self.root / name, "", 0)
            if is_link or (is_foreign and (path.suffix in suffixes or could_be_shard(file))):
                raise KramError(
                    f"{self.root} holds {'the link ' if is_link else ''}{name!r}, which kram did "
                    "not write and will not delete, and which would pass for a part of the "
                    "output. Remove it, or choose another folder."
                )
        return [name for name in files if name in own]

    def whole_shards(self) -> dict[str, int]:
        """Return the rows in each shard that an earlier start of this run left, and that opens."""
        rows = {}
        for name in self._numbers if self._is_resuming else ():
            sink = self.sink(name)
            source = FileSource(File(sink.place, "", sink.place.info().size))
            with suppress(KramError), source.open() as table:
                models = [record["model"] for record in provenance.inside(table.schema)]
                if self._record["model"] in models or not sink.format.holds_record:
                    rows[name] = table.length(table.schema.names[0])
        return rows

    def start(self, missing: Sequence[str]) -> None:
        """Make ready to write the shards that are missing."""
        if missing and (self.work / MARKER).exists():
            (self.work / MARKER).delete()
        for folder in {self.sink(name).place.parent for name in missing}:
            if not folder.store:
                Path(folder.path).mkdir(parents=True, exist_ok=True)
            elif not folder.is_object_store:
                folder.fs.makedirs(folder.path, exist_ok=True)
        if not self._is_resuming:
            self._write_record()

    def finish(self, erased_by: list[provenance.Record]) -> None:
        """Put the shards in place, add the provenance of them all, and write the marker."""
        check_owner(self.work, self.digest)
        if self.work != self.root:
            self._replace_old_output()
        if not self.root.store:
            shutil.rmtree((self.root / _STAGING).path, ignore_errors=True)
        self._remove_partial_files()
        if absent := self._numbers.keys() - self._own_files({}):
            raise TransientError(f"{self.root / min(absent)} was written, and has been removed.")
        self._write_record(erased_by=erased_by)
        with atomic.staged(self.root / MARKER, lambda: check_owner(self.root, self.digest)):
            pass

    def _replace_old_output(self) -> None:
        """No old shard is left by the time the record is the new one, or a resume would keep it."""
        root = Path(self.root.path)
        old = [root / name for name in self._own_files((self.root / RUN_RECORD).read_json())]
        moves = {Path(self.sink(name).place.path): root / name for name in self._numbers}
        for new, final in moves.items():
            atomic.copy_permissions(final, new)
        self.work = self.root
        self._is_resuming = True  # there is no way back from here
        checksums = [path.with_name(f".{path.name}.crc") for path in old]  # Hadoop's
        for path in (root / MARKER, *old, *checksums):
            path.unlink(missing_ok=True)
        self._write_record()
        for new, final in moves.items():
            final.parent.mkdir(parents=True, exist_ok=True)
            new.replace(final)
        _remove_empty(above for path in old for above in path.parents if root in above.parents)

    def _clean_up(self, error: BaseException) -> None:
        check_owner(self.work, self.digest)
        self._remove_partial_files()
        is_bad_input = isinstance(error, KramError) and not isinstance(error, TransientError)
        if is_bad_input and not self._is_resuming:
            for name in [*_files(self.work).keys() & {*self._numbers}, RUN_RECORD]:
                (self.work / name).delete()
            if not self.root.store:
                root = Path(self.root.path)
                shutil.rmtree(root / _STAGING, ignore_errors=True)
                _remove_empty(root / up for name in self._numbers for up in Path(name).parents[:-1])

    def _remove_partial_files(self) -> None:
        for name in _files(self.work):
            if name.endswith(atomic.PARTIAL) and is_hidden(PurePosixPath(name).name):
                (self.work / name).delete()

    def _write_record(self, **more: Any) -> None:
        with atomic.staged(self.work / RUN_RECORD) as path:  # `check_owner` reads only its start
            path.write_text(json.dumps({"digest": self.digest} | self._record | more))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _files(folder: Location) -> dict[str, bool]:
    """Return the path of each file and link under a folder, and whether it is a link."""
    files: dict[str, bool] = {}
    for name, info in folder.children().items():
        if info.kind is Entry.FOLDER and not info.is_link and name != _STAGING:
            files |= {f"{name}/{path}": link for path, link in _files(folder / name).items()}
        elif info.is_link or name not in (_STAGING, _LOCK):
            files[name] = info.is_link
    return files


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(set(folders), reverse=True):
        with suppress(OSError):
            folder.rmdir()
