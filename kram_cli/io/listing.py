"""The files that a path, a folder or a glob stands for."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from urllib.parse import unquote

from kram_cli.errors import KramError
from kram_cli.io.names import listed, natural
from kram_cli.io.storage import Entry, Info, Location, failing_to, locate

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
    modified: int | None

    def __str__(self) -> str:
        return self.place.name

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive folder names such as topic=sport hold."""
        pairs = (folder.partition("=") for folder in self.relative.split("/")[:-1])
        return {
            unquote(key): None
            if value in ("__HIVE_DEFAULT_PARTITION__", "NULL")
            else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }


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


def check_unchanged(files: Sequence[File]) -> None:
    """Refuse files that are no longer as they were listed.

    Each is looked up as it was then: a listing and a HEAD reply may give one time differently.
    """
    children = cache(Location.children)
    for file in files:
        place = file.place
        now = children(place.parent).get(place.base) if file.relative else place.info()
        if now is None or (now.size, now.modified) != (file.size, file.modified):
            raise KramError(f"{file} changed while it was being read. Run again.")


def input_name(files: Sequence[File]) -> str:
    """What to call some files in a message: the only one, or their folder."""
    return files[0].place.name.removesuffix(files[0].relative).rstrip("/") or "."


def is_hidden(name: str) -> bool:
    """Whether Spark, Hive and kram pass over a file or folder of this name."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _file(place: Location, relative: str, info: Info) -> File:
    if info.kind is not Entry.FILE:
        fix = "Restore its file, or remove it." if info.is_link else "Save its content to a file."
        raise KramError(f"{place} is {info.kind.value}. {fix}")
    return File(place, relative, info.size, info.modified)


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


def sha256_of(path: str) -> str:
    """A file's SHA-256; for a folder or a glob, that of its files' `sha256sum` lines."""
    files = list_files(path)
    if not files[0].relative:
        return _digest(files[0].place)
    lines = "".join(f"{_digest(file.place)}  {file.relative}\n" for file in files)
    return hashlib.sha256(os.fsencode(lines)).hexdigest()


def _digest(place: Location) -> str:
    digest = hashlib.sha256()
    with failing_to("read", place), place.open() as file:
        while block := file.read(8 << 20):
            digest.update(block)
    return digest.hexdigest()
