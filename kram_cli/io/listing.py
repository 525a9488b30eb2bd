"""The files that a path, a folder or a glob stands for."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import unquote

from pyarrow.fs import FileInfo, FileType

from kram_cli.errors import KramError
from kram_cli.io.names import natural
from kram_cli.io.storage import Location, failing_to, locate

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
    """Every visible file at a path, in natural order."""
    root = locate(path)
    info = root.info()
    if info.is_file:
        return [File(root, "", info.size, info.mtime_ns)]
    if info.type == FileType.Unknown:
        raise KramError(f"{root} is a pipe or a device. Save its content to a file.")
    patterns: list[str] = []
    while _GLOB.search(root.path) and not root.exists():
        root, patterns = root.parent, [root.base, *patterns]
    if not root.is_folder():
        raise KramError(f"{locate(path)} does not exist. Check the path.")
    _check_enclosing_table(root)
    files = set(_walk(root, "", patterns))
    if not files:
        raise KramError(
            f"No file matches {locate(path)}. Check the pattern."
            if patterns
            else f"The folder {root} is empty: it holds no data file."
        )
    return sorted(files, key=lambda file: [natural(part) for part in file.relative.split("/")])


def input_name(files: Sequence[File]) -> str:
    """What to call some files in a message: the only one, or their folder."""
    return files[0].place.name.removesuffix(files[0].relative).rstrip("/") or "."


def _walk(folder: Location, prefix: str, patterns: Sequence[str]) -> Iterator[File]:
    children = folder.children()
    _check_folder(folder, children)
    if patterns and patterns[0] == "**":
        yield from _walk(folder, prefix, patterns[1:])
    pattern, *rest = patterns or ["*"]
    for child in children:
        name = child.base_name
        hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
        if (hidden and name != pattern) or not fnmatchcase(name, pattern):
            continue
        if child.type == FileType.Directory:
            yield from _walk(
                folder / name, f"{prefix}{name}/", patterns if pattern == "**" else rest
            )
        elif not rest:
            yield File(folder / name, prefix + name, child.size, child.mtime_ns)


def _check_enclosing_table(folder: Location) -> None:
    """A table's data folder and its partitions hold stale files, just as its root does."""
    while folder.base == "data" or "=" in folder.base:
        folder = folder.parent
        try:
            children = folder.children()
        except KramError:  # the user may read the data and nothing above it
            return
        _check_table(folder, children)


def _check_folder(folder: Location, children: list[FileInfo]) -> None:
    _check_table(folder, children)
    names = {child.base_name for child in children}
    if RUN_RECORD in names and MARKER not in names:
        raise KramError(
            f"{folder} is the output of a `kram apply` that has not finished: it has no {MARKER}. "
            "Wait for that run, or finish it with --resume."
        )


def _check_table(folder: Location, children: list[FileInfo]) -> None:
    folders = {child.base_name for child in children if child.type == FileType.Directory}
    kind = next((kind for log, kind in _TABLE_LOGS.items() if log in folders), None)
    if "metadata" in folders and any(
        ".metadata.json" in child.base_name for child in (folder / "metadata").children()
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
    return hashlib.sha256(lines.encode()).hexdigest()


def _digest(place: Location) -> str:
    digest = hashlib.sha256()
    with failing_to("read", place), place.open() as file:
        while block := file.read(8 << 20):
            digest.update(block)
    return digest.hexdigest()
