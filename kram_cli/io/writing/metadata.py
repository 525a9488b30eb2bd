"""A file's metadata, edited to describe the output."""

import hashlib
import json
import posixpath
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from kram_cli.io.files.listing import File

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
HUGGING_FACE = b"huggingface"


def carried_over(
    schema: pa.Schema, kept: Collection[str], intact: Collection[str]
) -> dict[bytes, bytes]:
    """The input's metadata, less what pandas, Hugging Face and Spark say of changed columns."""
    metadata = dict(schema.metadata or {})

    def pandas(about: dict) -> None:
        about["columns"] = [c for c in about["columns"] if c.get("field_name", c["name"]) in intact]
        about["index_columns"] = [
            index for index in about["index_columns"] if isinstance(index, dict) or index in kept
        ]

    def hugging_face(about: dict) -> None:
        features = about["info"]["features"]
        about["info"]["features"] = {name: features[name] for name in features if name in intact}
        about.pop("fingerprint", None)  # the key to its cache of the old rows

    def spark(about: dict) -> None:
        about["fields"] = [field for field in about["fields"] if field["name"] in kept]

    for key, edit in ((b"pandas", pandas), (HUGGING_FACE, hugging_face), (SPARK_SCHEMA, spark)):
        with suppress(KeyError, TypeError, ValueError):  # unknown forms are left out
            about = json.loads(metadata.pop(key))
            edit(about)
            if key != SPARK_SCHEMA or len(intact) == len(kept):  # Spark trusts it over the file
                metadata[key] = json.dumps(about).encode()
    return metadata


def hugging_face_files(
    shards: Sequence[File], run: str, drops: Callable[[str], bool]
) -> dict[str, bytes]:
    """What `load_from_disk` needs beside the Arrow shards that `save_to_disk` wrote, by path.

    `run` is any text that tells this output from every other.
    """
    files: dict[str, Any] = {}
    arrow = (file for file in shards if file.relative.endswith(".arrow"))
    for relative, folder in {posixpath.dirname(f.relative): f.place.parent for f in arrow}.items():
        state = (folder / "state.json").read_json()
        info = (folder / "dataset_info.json").read_json()
        if "_data_files" not in state:
            continue
        state["_fingerprint"] = hashlib.sha256(f"{relative} {run}".encode()).hexdigest()[:16]
        if shown := state.get("_format_columns"):
            state["_format_columns"] = [name for name in shown if not drops(name)]
        info.pop("features", None)  # they are then taken from the shards
        files[posixpath.join(relative, "state.json")] = state
        files[posixpath.join(relative, "dataset_info.json")] = info
        if relative and (splits := (folder.parent / "dataset_dict.json").read_json()):
            files[posixpath.join(posixpath.dirname(relative), "dataset_dict.json")] = splits
    return {name: json.dumps(content, indent=2).encode() for name, content in files.items()}
