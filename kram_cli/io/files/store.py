"""The store of files: from a path or a URL to sources, and to a file or a folder to write."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import list_files
from kram_cli.io.files.location import Location, locate
from kram_cli.io.files.source import AMBIGUOUS, FileSource, by_extension, choose_shards
from kram_cli.io.interfaces import Source
from kram_cli.io.urls import safe_name
from kram_cli.io.writing.folder import OutputFolder
from kram_cli.io.writing.sink import FileSink

__all__ = ["safe_name", "sink", "sources", "stem"]


def sources(address: str, besides: Sequence[Source]) -> tuple[list[Source], list[str]]:
    """The shards, and the names of files beside them that may hold data and are not read."""
    files = list_files(address)
    if not files[0].relative:
        return [FileSource(files[0])], []
    others = {each.place.path for each in besides if isinstance(each, FileSource)}
    folder = files[0].place.name.removesuffix(files[0].relative).rstrip("/") or "."
    shards, skipped = choose_shards(
        [f for f in files if f.place.path not in others] or files, folder
    )
    return [*map(FileSource, shards)], [*map(str, skipped)]


def sink(
    address: str, input_address: str, inputs: Sequence[Source], force: bool, resume: bool
) -> FileSink | OutputFolder:
    """A folder for sharded input, unless the name has a format's extension."""
    target, first = locate(address), inputs[0]
    chosen, ending = by_extension(target.base), _ending(target.base)
    shards = [each for each in inputs if isinstance(each, FileSource)]
    if ending in AMBIGUOUS:
        chosen = shards[0].format if shards and ending == _ending(first.name) else None
    if target.exists():
        _check_not_linked(target, shards)
    if first.relative:
        given = locate(input_address)
        if given.is_folder() and given.holds(target):
            raise KramError(f"{target} is inside the input {given}. Write it somewhere else.")
        like_input = given.is_folder() and ending == _ending(given.base)  # as Spark's x.parquet
        if not chosen or like_input or target.name.endswith("/") or target.is_folder():
            return OutputFolder(target, shards, force, resume)
    if not chosen or target.name.endswith("/") or ending == ".mat":
        raise KramError(
            f"Cannot tell what format to write {target} in. End its name with .parquet, .arrow, "
            ".jsonl, .npy, .npz, .h5, .h5ad, .csv, .tsv or .vec."
        )
    return FileSink(target, chosen, force)


def _check_not_linked(target: Location, shards: Sequence[FileSource]) -> None:
    for source in shards:
        with source.open() as table:
            if any(target.holds(locate(path)) for path in table.linked):
                raise KramError(
                    f"The input takes some of its rows from {target}, which is never overwritten. "
                    "Choose another name."
                )


def _ending(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def stem(address: str) -> str:
    """`emb` for `data/emb.parquet`, `s3://bucket/emb/` or `emb/*.npy`."""
    parts = [part for part in re.split(r"[/\\]", safe_name(address)) if part.strip(".")]
    names = [part for part in parts if not re.search(r"[*?\[]", part)] or ["model"]
    return re.sub(r"(?<=.)\.[^.]*$", "", names[-1].removesuffix(".gz"))
