"""The files that a path, a folder or a glob stands for."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, wraps
from typing import TypeVar

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io.files.location import Entry, Info, Location, locate
from kram_cli.io.names import natural

T = TypeVar("T")

RUN_RECORD = "_kram.json"
"""Written first into a folder that `apply` fills."""
MARKER = "_SUCCESS"
"""Written last, under the name that Spark and Hadoop jobs wait for."""

_TABLE_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
_GLOB = re.compile(r"[*?[]")


@dataclass(frozen=True)
class File:
    place: Location
    relative: str
    """Its path under the folder or the glob's fixed start; empty for a file named directly."""
    size: int
    version: str = ""

    def __str__(self) -> str:
        return self.place.name

    @cached_property
    def head(self) -> bytes:
        return self.place.read(2056)

    def stream(self) -> pa.NativeFile:
        """The content from its start, unpacked if it is compressed."""
        file = self.place.open()
        return pa.CompressedInputStream(file, "gzip") if self.head[:2] == b"\x1f\x8b" else file


def once_per_file(scan: Callable[[File], T]) -> Callable[[File], T]:
    """Keep what a pass over a file found on that listing of it, which a worker is sent too."""
    key = f"{scan.__module__}.{scan.__name__}"

    @wraps(scan)
    def remembered(file: File) -> T:
        if key not in vars(file):
            vars(file)[key] = scan(file)
        return vars(file)[key]

    return remembered


def list_files(path: str) -> list[File]:
    """Every visible file at a path, once each, in natural order."""
    given = root = locate(path)
    if (info := root.info()).kind not in (Entry.FOLDER, Entry.NOTHING):
        return [_file(root, "", info)]
    patterns: list[str] = []
    while _GLOB.search(root.path) and not root.exists():
        root, patterns = root.parent, [root.base, *patterns]
    if not root.is_folder():
        status = " (the server answered 404 or 410)" if root.is_web else ""
        raise KramError(f"{given} does not exist{status}. Check the path.")
    _check_enclosing_table(root)
    files = set(_walk(root, "", patterns, ()))
    if not files:
        raise KramError(
            f"No file matches {given}. Check the pattern."
            if patterns
            else f"The folder {root} is empty: it holds no data file."
        )
    ordered = sorted(files, key=lambda file: [natural(part) for part in file.relative.split("/")])
    return ordered if root.store else _once_each(root, ordered)


def is_hidden(name: str) -> bool:
    """Whether Spark, Hive and kram pass over a file or folder of this name."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _file(place: Location, relative: str, info: Info) -> File:
    if info.kind is not Entry.FILE:
        fix = "Restore its file, or remove it." if info.is_link else "Save its content to a file."
        raise KramError(f"{place} is {info.kind.value}. {fix}")
    return File(place, relative, place.info().size if place.is_web else info.size, info.version)


def _walk(
    folder: Location, prefix: str, patterns: Sequence[str], above: tuple[Location, ...]
) -> Iterator[File]:
    children = folder.children()
    _check_folder(folder, children)
    if patterns and patterns[0] == "**":
        yield from _walk(folder, prefix, patterns[1:], above)
    pattern, *rest = patterns or ["*"]
    above = (*above, folder)
    for name, info in children.items():
        if (is_hidden(name) and name != pattern) or not fnmatchcase(name, pattern):
            continue
        child = folder / name
        if info.kind is Entry.FOLDER:
            if not (info.is_link and any(map(child.holds, above))):  # a loop
                deeper = patterns if pattern == "**" else rest
                yield from _walk(child, f"{prefix}{name}/", deeper, above)
        elif info.kind is Entry.NOTHING:  # deleted since it was listed
            continue
        elif not rest or (info.kind is Entry.BROKEN_LINK and pattern != "**"):
            yield _file(child, prefix + name, info)


def _once_each(root: Location, files: list[File]) -> list[File]:
    """Without links, such as latest -> day=2, to files that are listed under their own names."""
    names: dict[str, list[File]] = {}
    for file in files:
        names.setdefault(os.path.realpath(file.place.path), []).append(file)
    top, aliases = os.path.realpath(root.path), set()
    for real, group in names.items():
        links = [f for f in group if os.path.normpath(os.path.join(top, f.relative)) != real]
        if len(links) < len(group):
            aliases.update(links)
        elif len(links) > 1 and links[0].size:
            raise KramError(
                f"{listed(links, most=4)} are links to one file, whose rows would be read more "
                "than once. Remove all but one, or pick the files with a quoted glob."
            )
    return [file for file in files if file not in aliases]


def _check_enclosing_table(folder: Location) -> None:
    """A table's data folder and its partitions hold stale files, just as its root does."""
    while folder.base == "data" or "=" in folder.base:
        folder = folder.parent
        try:
            children = folder.children()
        except KramError:  # the user may read the data and nothing above it
            return
        _check_table(folder, children)


def _check_folder(folder: Location, children: dict[str, Info]) -> None:
    _check_table(folder, children)
    if RUN_RECORD in children and MARKER not in children:
        raise KramError(
            f"{folder} is the output of a `kram apply` that has not finished: it has no {MARKER}. "
            "Wait for that run, or finish it with --resume."
        )


def _check_table(folder: Location, children: dict[str, Info]) -> None:
    folders = {name for name, info in children.items() if info.kind is Entry.FOLDER}
    kind = next((kind for log, kind in _TABLE_LOGS.items() if log in folders), None)
    if "metadata" in folders and any(
        ".metadata.json" in name for name in (folder / "metadata").children()
    ):
        kind = "an Iceberg"
    if kind:
        raise KramError(
            f"{folder.name or '.'} is {kind} table. Its files include replaced and deleted rows, "
            "which only its log tells apart. Export the current snapshot to plain parquet."
        )
