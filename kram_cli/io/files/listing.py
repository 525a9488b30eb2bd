"""The files that a path, a folder or a glob stands for."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, wraps
from typing import Any, TypeVar

import pyarrow as pa

from kram_cli.core.errors import KramError, TransientError
from kram_cli.core.wording import listed
from kram_cli.io.files.location import Entry, Info, Location, locate
from kram_cli.io.names import natural

T = TypeVar("T")

RUN_RECORD = "_kram.json"
"""The file that `apply` writes first into a folder."""
MARKER = "_SUCCESS"
"""The file that it writes last, under the name that Spark and Hadoop jobs wait for."""
BLOCK = 2 << 20
"""The characters of text that are read at a time."""
_TABLE_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}


@dataclass(frozen=True)
class File:
    place: Location
    relative: str
    """Its path under the folder or the glob's fixed start. It is empty for a file named alone."""
    size: int
    version: str = ""

    def __str__(self) -> str:
        return self.place.name

    @cached_property
    def head(self) -> bytes:
        return self.place.read(2056)  # HDF5's signature may end this far in.

    def line_blocks(self, newline: str = "\n") -> Iterator[list[str]]:
        """Yield lines of UTF-8 with their endings. With `newline=""`, a lone CR ends one too."""
        stream = self.place.open()
        if self.head.startswith(b"\x1f\x8b"):
            stream = pa.CompressedInputStream(stream, "gzip")
        with io.TextIOWrapper(stream, "utf-8-sig", newline=newline) as text:
            while lines := text.readlines(BLOCK):
                yield lines


def once_per_file(scan: Callable[..., T]) -> Callable[..., T]:
    """Keep what a pass over a file found on that `File`, so that a worker is sent it too."""

    @wraps(scan)
    def remembered(file: File, *arguments: Any) -> T:
        key = f"{scan.__module__}.{scan.__name__}{arguments}"
        if key not in vars(file):
            vars(file)[key] = scan(file, *arguments)
        return vars(file)[key]

    return remembered


def list_files(address: str) -> list[File]:
    """Return every visible file at an address, once each, in natural order."""
    given = root = locate(address)
    info = given.info()
    if info.kind not in (Entry.FOLDER, Entry.NOTHING):
        return [_file(given, "", info)]
    if given.is_web:
        raise KramError(f"{given} does not exist (the server answered 404 or 410). Check it.")
    patterns: list[str] = []
    while re.search(r"[*?[]", root.path) and not root.exists():
        patterns.insert(0, root.base)
        root = root.parent
    if not root.is_folder():
        raise KramError(f"{given} does not exist. Check the path.")
    enclosing = root
    with suppress(TransientError):  # The user may be allowed to read the data and nothing above.
        while enclosing.base == "data" or "=" in enclosing.base:
            enclosing = enclosing.parent
            _refuse_lakehouse_table(enclosing, enclosing.children())
    files = set(_walk(root, "", patterns, ()))
    if patterns and not files:
        raise KramError(f"No file matches {given}. Check the pattern.")
    if not files:
        raise KramError(f"The folder {root} is empty: it holds no data file.")
    ordered = sorted(files, key=lambda file: [natural(part) for part in file.relative.split("/")])
    return ordered if root.store else _without_aliases(root, ordered)


def is_hidden(name: str) -> bool:
    """Return whether Spark, Hive and kram pass over a file or folder of this name."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _file(place: Location, relative: str, info: Info) -> File:
    if info.kind is not Entry.FILE:
        fix = "Restore its file, or remove it." if info.is_link else "Save its content to a file."
        raise KramError(f"{place} is {info.kind.value}. {fix}")
    return File(place, relative, info.size, info.version)


def _walk(
    folder: Location, prefix: str, patterns: Sequence[str], above: tuple[Location, ...]
) -> Iterator[File]:
    """Yield the matching files. fsspec's glob would miss those behind a link to a folder."""
    children = folder.children()
    _refuse_lakehouse_table(folder, children)
    if RUN_RECORD in children and MARKER not in children:
        raise KramError(
            f"{folder} is the output of a `kram apply` that has not finished: it has no {MARKER}. "
            "Wait for that run, or finish it with --resume."
        )
    pattern, *rest = patterns or ["*"]
    if pattern == "**":
        yield from _walk(folder, prefix, rest, above)
    above = (*above, folder)
    for name, info in children.items():
        if (is_hidden(name) and name != pattern) or not fnmatchcase(name, pattern):
            continue
        child = folder / name
        if info.kind is Entry.FOLDER:
            is_loop = info.is_link and any(map(child.holds, above))
            if not is_loop:
                deeper = patterns if pattern == "**" else rest
                yield from _walk(child, f"{prefix}{name}/", deeper, above)
        elif info.kind is Entry.NOTHING:  # It was deleted since it was listed.
            continue
        elif not rest or (info.kind is Entry.BROKEN_LINK and pattern != "**"):
            yield _file(child, prefix + name, info)


def _without_aliases(root: Location, files: list[File]) -> list[File]:
    """Leave out links, such as latest -> day=2, to files that are listed under their own names."""
    by_target = defaultdict(list)
    for file in files:
        by_target[os.path.realpath(file.place.path)].append(file)
    top = os.path.realpath(root.path)
    aliases = set()
    for target, group in by_target.items():
        links = [f for f in group if os.path.normpath(os.path.join(top, f.relative)) != target]
        if len(links) < len(group):
            aliases.update(links)
        elif len(links) > 1 and links[0].size:
            raise KramError(
                f"{listed(links, most=4)} are links to one file, whose rows would be read more "
                "than once. Remove all but one, or pick the files with a quoted glob."
            )
    return [file for file in files if file not in aliases]


def _refuse_lakehouse_table(folder: Location, children: dict[str, Info]) -> None:
    kind = next((kind for log, kind in _TABLE_LOGS.items() if log in children), None)
    metadata = (folder / "metadata").children() if "metadata" in children else {}
    if any(".metadata.json" in name for name in metadata):
        kind = "an Iceberg"
    if kind:
        raise KramError(
            f"{folder.name or '.'} is {kind} table. Its files include replaced and deleted rows, "
            "which only its log tells apart. Export the current snapshot to plain parquet."
        )
