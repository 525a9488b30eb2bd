"""Whether the shards that were read are the whole input, and the very bytes that were hashed."""

import gzip
import hashlib
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from kram_cli.core.errors import KramError
from kram_cli.io import open_input


@pytest.fixture(autouse=True)
def folder(in_tmp_path, people):
    Path("in").mkdir()
    pq.write_table(people.table(), "in/p0.parquet")


def parquet_bytes():
    return Path("in/p0.parquet").read_bytes()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("p0.parquet.bak", lambda path, p: path.write_bytes(parquet_bytes())),
        ("copy of it.old", lambda path, p: path.write_bytes(parquet_bytes())),
        ("p1.parquet.part", lambda path, p: path.write_bytes(parquet_bytes()[:99])),
        ("p1.parquet.gz", lambda path, p: path.write_bytes(gzip.compress(parquet_bytes()))),
        (".p0.parquet.old", lambda path, p: path.write_bytes(parquet_bytes())),
        ("_p1.parquet", lambda path, p: path.write_bytes(parquet_bytes())),
        ("p1.pkl", lambda path, p: pd.DataFrame(p.x).to_pickle(path)),
        ("more.csv", lambda path, p: pd.DataFrame(p.x).to_csv(path)),
        ("more.txt", lambda path, p: np.savetxt(path, p.x)),
        ("p1", lambda path, p: np.savetxt(path, p.x)),
    ],
)
def test_rows_in_a_file_that_is_not_read_are_a_doubt(name, write, people):
    write(Path("in", name), people)
    (doubt,) = open_input("in").doubts
    assert f"in/{name}" in doubt
    assert open_input("in/p*.parquet").doubts == ()


def test_notes_and_labels_beside_the_shards_are_no_doubt(people):
    pd.DataFrame(people.columns).assign(q1=1, q2=2).to_csv("in/labels.csv")
    pq.write_table(people.table(), "in/p1.parquet.gzip")
    pq.read_metadata("in/p0.parquet").write_metadata_file("in/_metadata")
    notes = ("README.md", "_SUCCESS", "LICENSE", "p0.parquet.crc", "p.json", "p.log", "p.kram")
    for name in (*notes, "notes.txt", "._p0.parquet", "index.faiss", "other.csv"):
        Path("in", name).write_text('{\n"some, words":\n[1, 2, 3, 4]}')
    given = open_input("in")
    assert given.rows == 120 and given.doubts == ()


@pytest.mark.parametrize("address", ["in", "in/*.parquet"])
def test_a_shard_that_comes_late_is_refused(address, people):
    given = open_input(address)
    Path("in/README.md").write_text("This is no shard.")
    given.check_unchanged()
    pq.write_table(people.table(), "in/p1.parquet")
    with pytest.raises(KramError, match=r"p1\.parquet' came late"):
        given.check_unchanged()


def test_no_digest_is_given_of_a_file_that_was_replaced():
    content = parquet_bytes()
    given = open_input("in/p0.parquet")
    assert given.sha256() == hashlib.sha256(content).hexdigest()
    before = os.stat("in/p0.parquet")
    while os.stat("in/p0.parquet").st_ctime_ns == before.st_ctime_ns:  # The clock is coarse.
        Path("in/p0.parquet").write_bytes(content[::-1])
        os.utime("in/p0.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(KramError, match="changed while it was being read"):
        given.sha256()
