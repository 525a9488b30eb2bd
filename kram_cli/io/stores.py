"""From an address to its sources: a PostgreSQL table, a file, or the shards among some files."""

import hashlib
import os
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import PurePosixPath
from typing import Any

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io.choice import candidates
from kram_cli.io.files import location
from kram_cli.io.files.listing import File, is_hidden, list_files
from kram_cli.io.files.source import UNKNOWN, FileSource, Format, by_extension, by_signature
from kram_cli.io.interfaces import Source

_NOTES = (".json", ".txt")  # Notes have these extensions as often as data does.
_UNREAD_DATA = (".orc", ".avro", ".pkl", ".pickle", ".pt", ".safetensors", ".zip", ".gz", ".zst")
_NEVER_SHARDS = re.compile(r".*[._](kram|kram\.json|crc|md5|sha256)|_\w*metadata|cache-\w+\.arrow")
"""Models, records of erasure, checksums, Parquet's summaries and Hugging Face's cached results."""


def is_table(address: str) -> bool:
    return address.startswith(("postgresql://", "postgres://"))


def _postgres(address: str) -> Any:
    return import_module("kram_cli.io.postgres.tables") if is_table(address) else None


def safe_name(address: str) -> str:
    """Return the address as it may be printed or stored: without a password or a signature."""
    return (_postgres(address) or location).safe_name(address)


def stem(address: str) -> str:
    """Return `emb` for `data/emb.parquet`, `s3://bucket/emb/` or `emb/*.npy`."""
    if postgres := _postgres(address):
        return re.sub(r"\W+", "_", postgres.Address(address).path[-1])
    parts = [part for part in re.split(r"[/\\]", safe_name(address)) if part.strip(".")]
    names = [part for part in parts if not re.search(r"[*?\[]", part)] or ["model"]
    return re.sub(r"(?<=.)\.[^.]*$", "", names[-1].removesuffix(".gz"))


def sha256_of(read: Sequence[Source]) -> str:
    """Return a file's SHA-256, or for shards that of the lines that `sha256sum` prints for them."""
    if not read[0].relative:
        return read[0].sha256()
    lines = "".join(f"{each.sha256()}  {each.relative}\n" for each in read)
    return hashlib.sha256(os.fsencode(lines)).hexdigest()


def sources(address: str) -> list[Source]:
    return sources_and_others(address)[0]


def sources_and_others(
    address: str, besides: Sequence[Source] = ()
) -> tuple[list[Source], list[File]]:
    """Return the shards, and the other files among them. `besides` are neither."""
    if postgres := _postgres(address):
        return [postgres.PostgresSource(address)], []
    files = list_files(address)
    if not files[0].relative:
        return [FileSource(files[0])], []
    label_files = {each.place.path for each in besides if isinstance(each, FileSource)}
    files = [file for file in files if file.place.path not in label_files] or files
    files = [file for file in files if not _NEVER_SHARDS.fullmatch(file.base)]
    visible = [file for file in files if not is_hidden(file.base)] or files
    formats = {file: found for file in visible if (found := _shard_format(file))}
    ranks = {file: (file.base.endswith(_NOTES), found.rank) for file, found in formats.items()}
    if not ranks:
        raise KramError(f"{safe_name(address)} has no shards: each file {UNKNOWN}")
    best = min(ranks.values())
    shards = [file for file in formats if ranks[file] == best]
    examples = {formats[file]: file.relative for file in shards}
    if len(examples) > 1:
        raise KramError(
            f"{safe_name(address)} mixes formats, such as {listed(sorted(examples.values()))}. "
            "Name one set with a subfolder or a quoted glob, and give labels with --labels."
        )
    if not formats[shards[0]].signature:  # For an empty partition, Spark writes no text at all.
        shards = [file for file in shards if file.size] or shards
    return list(map(FileSource, shards)), [file for file in files if ranks.get(file) != best]


def _shard_format(file: File) -> Format | None:
    """Hive and Athena give Parquet no extension, and pandas' manual adds the codec to it."""
    if re.fullmatch(r"[^.]*|.*\.parquet\.(gzip|gz|snappy|zstd|zst|lz4|brotli)", file.base):
        return by_signature(file.head) if file.head.startswith(b"PAR1") else None
    return by_extension(file.base)


def could_be_shard(file: File) -> bool:
    """Return whether a file looks like data, as part-3.parquet.bak does and a bare zip does not."""
    suffixes = [each for each in PurePosixPath(file.base).suffixes if each not in _NOTES]
    is_data = any(map(by_extension, suffixes)) or by_signature(file.head.removeprefix(b"PK"))
    return bool(is_data) and not _NEVER_SHARDS.fullmatch(file.base)


def is_missed_shard(file: File, sample: Source, width: int) -> bool:
    """Return whether a file holds such vectors, or is unreadable data that is named like them."""
    paths = (file.relative, sample.relative)
    is_named_alike = len({re.sub(r".*/|\d+|\..*", "", path) for path in paths}) == 1
    is_data = could_be_shard(file) or file.base.endswith(_UNREAD_DATA)
    if not (file.size and (is_data or is_named_alike or file.base.endswith(_NOTES))):
        return False
    try:
        with FileSource(file).open() as table:
            return any(each.width == width for each in candidates(table))
    except KramError:
        return is_data and is_named_alike
