"""From a path or a URL to its sources: which files of a folder are shards, and which are not."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io.choice import candidates
from kram_cli.io.files.foreign import UNKNOWN
from kram_cli.io.files.listing import File, list_files
from kram_cli.io.files.source import FileSource
from kram_cli.io.formats import PARQUET, Format, by_extension, by_signature
from kram_cli.io.interfaces import Source
from kram_cli.io.urls import safe_name

_NOTES = (".json", ".txt")
"""Extensions that notes have as often as data does."""
_UNREAD_DATA = (".orc", ".avro", ".pkl", ".pickle", ".pt", ".safetensors", ".zip", ".gz", ".zst")
_NEVER_SHARDS = re.compile(r".*\.(kram|kram\.json|crc|md5|sha256)|cache-[0-9a-f]+(_\w+)?\.arrow")
"""Models, records of erasure, checksums, and Hugging Face's cached results of `map`."""
_MAYBE_PARQUET = re.compile(r"(?i)[^.]*|.*\.parquet\.(gzip|gz|snappy|zstd|zst|lz4|brotli)")
"""Hive and Athena give their shards no extension, and pandas' manual adds the codec to it."""


def sources(address: str, besides: Sequence[Source]) -> tuple[list[Source], list[File]]:
    """Return the shards, and the other files among them."""
    files = list_files(address)
    if not files[0].relative:
        return [FileSource(files[0])], []
    label_files = {each.place.path for each in besides if isinstance(each, FileSource)}
    files = [file for file in files if file.place.path not in label_files] or files
    formats = {file: found for file in files if (found := _shard_format(file))}
    ranks = {file: (_is_note(file), found.rank) for file, found in formats.items()}
    if not ranks:
        raise KramError(f"{safe_name(address)} has no shards: {files[0]} {UNKNOWN}")
    best = min(ranks.values())
    shards = [file for file in formats if ranks[file] == best]
    examples = {formats[file]: file.relative for file in reversed(shards)}
    if len(examples) > 1:
        raise KramError(
            f"{safe_name(address)} mixes formats, such as {listed(sorted(examples.values()))}. "
            "Name one set with a subfolder or a quoted glob, and give labels with --labels."
        )
    if not formats[shards[0]].signature:  # For an empty partition, Spark writes no text at all.
        shards = [file for file in shards if file.size] or shards
    return list(map(FileSource, shards)), [file for file in files if ranks.get(file) != best]


def missed_shards(others: Sequence[File], shards: Sequence[Source], width: int) -> tuple[str, ...]:
    """Return a sentence on the other files that hold such vectors, if there are any.

    A file that cannot be read counts too, if it is data and is named like the shards.
    """
    patterns = {_name_pattern(each.relative) for each in shards}

    def is_missed(file: File) -> bool:
        is_named_alike = _name_pattern(file.relative) in patterns
        is_data = could_be_shard(file) or file.relative.lower().endswith(_UNREAD_DATA)
        is_suspect = is_data or is_named_alike or _is_note(file)
        if not (is_suspect and file.size) or _NEVER_SHARDS.fullmatch(file.place.base):
            return False
        try:
            with FileSource(file).open() as table:
                return any(each.width == width for each in candidates(table))
        except KramError:
            return is_data and is_named_alike

    missed = list(filter(is_missed, others))
    sentence = (
        f"Beside the shards, {listed(missed, most=4)} may hold more rows and would not be read. "
        "Move or convert such files, or pick the shards with a quoted glob."
    )
    return (sentence,) if missed else ()


def could_be_shard(file: File) -> bool:
    """Return whether a file looks like data, as part-3.parquet.bak does and README.md does not."""
    if _NEVER_SHARDS.fullmatch(file.place.base):
        return False
    suffixes = PurePosixPath(file.place.base.lower()).suffixes
    if any(by_extension(each) and each not in _NOTES for each in suffixes):
        return True
    return bool(by_signature(file.head)) and not file.head.startswith(b"PK")


def _shard_format(file: File) -> Format | None:
    if _MAYBE_PARQUET.fullmatch(file.place.base):
        return PARQUET if by_signature(file.head) == PARQUET else None
    return None if _NEVER_SHARDS.fullmatch(file.place.base) else by_extension(file.place.base)


def _is_note(file: File) -> bool:
    return file.place.base.lower().endswith(_NOTES)


def _name_pattern(path: str) -> str:
    """Return what the names of one job's shards have in common: `part-` for `a/part-3.npy`."""
    return re.sub(r"\d+|\..*", "", PurePosixPath(path).name)


def stem(address: str) -> str:
    """Return `emb` for `data/emb.parquet`, `s3://bucket/emb/` or `emb/*.npy`."""
    parts = [part for part in re.split(r"[/\\]", safe_name(address)) if part.strip(".")]
    names = [part for part in parts if not re.search(r"[*?\[]", part)] or ["model"]
    return re.sub(r"(?<=.)\.[^.]*$", "", names[-1].removesuffix(".gz"))
