"""The files that a path, a folder or a glob stands for."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import pyarrow as pa

from kram_cli.core.errors import KramError, TransientError
from kram_cli.io.files.location import Entry, Info, Location, locate
from kram_cli.io.names import natural

RUN_RECORD = "_kram.json"  # `apply` writes this first into a folder.
MARKER = "_SUCCESS"  # It writes this last, under the name that Spark and Hadoop jobs wait for.
BLOCK = 2 << 20


@dataclass(frozen=True)
class File:
    place: Location
    relative: str  # A shard has this path under the folder, or under the glob's fixed start.
    size: int
    version: str = ""
    _scans: dict[Any, Any] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return self.place.name

    @property
    def base(self) -> str:
        return self.place.base.lower()

    @cached_property
    def head(self) -> bytes:
        return self.place.read(2056)  # HDF5's signature may end this far in.

    @property
    def is_gzipped(self) -> bool:
        return self.head.startswith(b"\x1f\x8b")

    def once(self, scan: Callable[..., Any], *arguments: Any) -> Any:
        """Keep what a pass over the file finds, so that a worker is sent it too."""
        if (scan, arguments) not in self._scans:
            self._scans[scan, arguments] = scan(self, *arguments)
        return self._scans[scan, arguments]

    def line_blocks(self, newline: str = "\n") -> Iterator[list[str]]:
        """Yield lines of UTF-8 with their endings. With `newline=""`, a lone CR ends one too."""
        stream = pa.input_stream(self.place.open(), "gzip" if self.is_gzipped else None)
        with io.TextIOWrapper(stream, "utf-8-sig", newline=newline) as text:
            while lines := text.readlines(BLOCK):
                yield lines


def list_files(address: str) -> list[File]:
    """Return the files at an address, but for those in hidden folders, in natural order."""
    given = root = locate(address)
    if (info := given.info()).kind not in (Entry.FOLDER, Entry.NOTHING):
        return [_file(given, "", info)]
    patterns: list[str] = []
    while re.search(r"[*?[]", root.path) and not root.exists():
        patterns.insert(0, root.base)
        root = root.parent
    if given.is_web or not root.is_folder():
        status = " (the server answered 404 or 410)" if given.is_web else ""
        raise KramError(f"{given} does not exist{status}. Check the path.")
    enclosing = root
    with suppress(TransientError):  # The user may be allowed to read the data and nothing above.
        while enclosing.base == "data" or "=" in enclosing.base:
            enclosing = enclosing.parent
            _children(enclosing)
    files = set(_walk(root, "", patterns, []))
    if not root.store:  # A link such as latest -> day=2 gives a second name to files that have one.
        top = os.path.realpath(root.path)
        own_names = {file: os.path.normpath(os.path.join(top, file.relative)) for file in files}
        taken = set(own_names.values())
        for file, name in own_names.items():
            if name != (target := os.path.realpath(name)) and target in taken:
                files.remove(file)
    if not files:
        raise KramError(f"No file matches {given}, or it is empty. Check the path.")
    return sorted(files, key=lambda file: list(map(natural, file.relative.split("/"))))


def is_hidden(name: str) -> bool:
    """Return whether Spark, Hive and kram pass over a file or folder of this name."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _file(place: Location, relative: str, info: Info) -> File:
    if info.kind is not Entry.FILE:
        raise KramError(f"{place} is {info.kind.value}. Put a file in its place, or remove it.")
    return File(place, relative, info.size, info.version)


def _walk(folder: Location, prefix: str, globs: list[str], above: list[Location]) -> Iterator[File]:
    """Yield the matching files. fsspec's glob would miss those behind a link to a folder."""
    glob, *rest = globs or ["*"]
    if glob == "**":
        yield from _walk(folder, prefix, rest, above)
    above = [*above, folder]
    for name, info in _children(folder).items():
        is_passed_over = is_hidden(name) and name != glob and info.kind is not Entry.FILE
        if is_passed_over or not fnmatchcase(name, glob):
            continue
        child = folder / name
        if info.kind is Entry.FOLDER:
            if not (info.is_link and any(map(child.holds, above))):  # That would be a loop.
                deeper = globs if glob == "**" else rest
                yield from _walk(child, f"{prefix}{name}/", deeper, above)
        elif not rest or (info.kind is Entry.BROKEN_LINK and glob != "**"):
            yield _file(child, prefix + name, info)


def _children(folder: Location) -> dict[str, Info]:
    """List a folder, unless its files are known not to be the rows of a table."""
    children = folder.children()
    metadata = (folder / "metadata").children() if "metadata" in children else {}
    if {"_delta_log", ".hoodie"} & set(children) or any(".metadata.json" in n for n in metadata):
        raise KramError(
            f"{folder.name or '.'} is a Delta Lake, Hudi or Iceberg table, whose files include "
            "replaced and deleted rows. Export the current snapshot to plain parquet."
        )
    if RUN_RECORD in children and MARKER not in children:
        raise KramError(
            f"{folder} is the output of a `kram apply` that has not finished: it has no {MARKER}. "
            "Wait for that run, or finish it with --resume."
        )
    return {name: info for name, info in children.items() if info.kind is not Entry.NOTHING}
