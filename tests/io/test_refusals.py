"""Input that cannot be trusted is refused, with its cause."""

import io
import pickle
import re
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kram_cli.core.errors import KramError
from kram_cli.io import load_dataset, vectors


def refused(path, cause, **options):
    with pytest.raises(KramError, match=re.escape(cause)) as caught:
        load_dataset(path, **options)
    assert path.split("/")[0] in str(caught.value)


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npy_header(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue() + bytes(64)


@pytest.mark.parametrize("row", [0, 41])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "has no vector (null"),
        ([], "has length 0 where 12"),
        ([1.0] * 11, "has length 11 where 12"),
        ([1.0] * 11 + [None], "has a non-finite value"),
        ([1.0] * 11 + [np.inf], "has a non-finite value"),
        ([1.0] * 11 + [1e300], "has a non-finite value"),
    ],
)
def test_a_bad_row_is_named(people, row, value, cause):
    rows = people.x.tolist()
    rows[row] = value
    pq.write_table(people.table(pa.array(rows)), "x.parquet", row_group_size=10)
    refused("x.parquet", f"row {row} (counting from 0) of 'embedding' {cause}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1. 2. ... 5. 6.]", "shortened with '...'"),
        ("[1,2,3,x,5,6]", "not a number"),
        ("[1,2,3,,5,6]", "length 5"),
        ("[[1,2,3],[4,5,6]]", "several vectors"),
        (" ", "no vector"),
    ],
)
def test_bad_text_vectors(text, cause):
    pq.write_table(pa.table({"v": ["[1,2,3,4,5,6]"] * 3 + [text]}), "x.parquet")
    refused("x.parquet", cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"indices": [6]}, "indices do not fit"),
        ({"indices": [-1]}, "indices do not fit"),
        ({"indices": [0, 1]}, "indices do not fit"),
        ({"size": 2**31 - 1}, "length over"),
    ],
)
def test_bad_sparse_vectors(change, cause):
    good = {"type": 0, "size": 6, "indices": [2], "values": [1.0]}
    pq.write_table(pa.table({"v": [good, good | change, good]}), "x.parquet")
    refused("x.parquet", cause)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.h5", b"", "empty (0 bytes)"),
        ("x.h5", b"\x89HDF\r\n\x1a\n" + bytes(30), "damaged, truncated"),
        ("x.parquet", b"PAR1" + bytes(99), "damaged, truncated"),
        ("x.npy", b"PAR1" + bytes(99), "holds parquet data"),
        ("x.npy", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("x.npy", pickle.dumps([1]), "pickle"),
        ("x.npy", npy_bytes(np.array([{}])), "object array"),
        ("x.npy", npy_bytes(np.ones((9, 9)))[:-1], "truncated"),
        ("x.npy", npy_bytes(np.ones((9, 9))) * 2, "several arrays"),
        ("x.npy", npy_bytes(np.ones((0, 9))), "no rows"),
        ("x.npy", npy_bytes(np.ones(9)), "no vectors"),
        ("x.npy", npy_bytes(np.ones((9, 9), complex)), "complex128"),
        ("x.npy", npy_bytes(np.ones((9, 3, 9))), "Pool or flatten"),
        ("x.npy", npy_bytes(np.ones((1, 16_385), "i1")), "limit is 16,384"),
        ("x.npy", npy_header((10**15, 384)), "only 64 follow"),
        ("x.npy", npy_header((10**9, 384)), "only 64 follow"),
        ("x.npy", npy_header((2, 10**12)), "only 64 follow"),
        ("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "header cannot be parsed"),
        ("x.npz", b"PK\x03\x04" + bytes(99), "damaged"),
        ("x.mat", b"MATLAB 5.0 MAT-file", "-v7.3"),
        ("x.csv", "id,v\né,1\n".encode("cp1252"), "not UTF-8"),
        ("x.csv", "id,v\n".encode("utf-16"), "must be UTF-8"),
        ("x.csv", b'id,v\n1,"[1,2]"\n2,"[1,2]"\n3,[1,2]\n', "has 3 cells and the header has 2"),
        ("x.csv", b"v,v\n1,2\n", "'v' is the name of more than one column"),
        ("x.csv", b"id,v\n", "no rows"),
        ("x.csv", b"d0,d1,d2,d2\n1,2,3,4\n", "'d2' is the name of more than one column"),
        ("x.bin", b"12\0\0", "is in no format that kram reads"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_bad_file_is_refused_without_allocating(name, content, cause):
    Path(name).write_bytes(content)
    tracemalloc.start()
    try:
        refused(name, cause)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((10**14, 384), "too large"), ((10**9, 384), "never written"), ((99, 10**6), "the limit is")],
)
def test_an_hdf5_dataset_that_claims_more_than_it_has(shape, cause):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", shape, "f4", chunks=(8, 384))[:8, :384] = 1
    refused("x.h5", cause)


def test_pickled_parts_of_a_file_are_never_loaded(people):
    pd.DataFrame(people.columns).astype({"id": object}).to_hdf("x.h5", key="df")
    refused("x.h5", "pandas HDFStore")
    np.savez("x.npz", x=people.x, gender=people.gender.astype(object))
    refused("x.npz", "'gender' is an object array", concepts=["gender"])


@pytest.mark.parametrize("suffix", ["", "/data", "/data/*.parquet", "/**/*.parquet"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_lakehouse_tables_are_refused_by_name(people, log, kind, suffix):
    Path("lake/data").mkdir(parents=True), Path("lake", log).parent.mkdir()
    Path("lake", log).touch()
    pq.write_table(people.table(), "lake/data/0.parquet")
    refused(f"lake{suffix}", kind)


def test_a_parquet_page_that_fails_its_checksum(people):
    pq.write_table(
        people.table(),
        "x.parquet",
        write_page_checksum=True,
        use_dictionary=False,
        compression=None,
    )
    content = bytearray(Path("x.parquet").read_bytes())
    content[content.index(people.x[5].tobytes()) + 3] ^= 0x80
    Path("x.parquet").write_bytes(content)
    refused("x.parquet", "checksum")


def test_shards_must_agree(people):
    Path("in").mkdir()
    refused("in", "is empty")
    np.save("in/0.npy", people.x), np.save("in/1.npy", people.x[:, :8])
    refused("in", "Shards must agree")
    pq.write_table(people.table(), "in/2.parquet")
    refused("in", "mixes formats")
    pq.write_table(people.table().drop_columns("age"), "in/3.parquet")
    refused("in/*.parquet", "3.parquet has no column 'age'", concepts=["age"])
    for width in (6, 7):
        pd.DataFrame(people.x[:, :width]).to_csv(f"in/{width}.csv", index=False)
    refused("in/*.csv", "7.csv: '[0-9]*' is not vectors of length 6")
    refused("in/*.h5", "No file matches")
    refused("out", "does not exist")


def test_a_choice_of_vectors_is_the_users(people):
    pq.write_table(people.table(small=list(people.x[:, :6].astype("i1"))), "x.parquet")
    refused("x.parquet", "could be 'embedding' or 'small'. Choose with --embedding")
    refused("x.parquet", "Did you mean 'embedding'?", embedding="embeding")
    refused("x.parquet", "not one vector per row", embedding="age")
    assert load_dataset("x.parquet", concepts=["small"]).embedding == "embedding"


def test_arrays_that_do_not_go_together(people):
    with h5py.File("x.h5", "w") as file:
        file["train/x"], file["train/age"], file["test/x"] = people.x, people.age, people.x
        file["short"] = people.age[1:]
    for concept in ("age", "short"):
        refused("x.h5", "does not go with 'test/x'", embedding="test/x", concepts=[concept])


fuzz = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.mark.filterwarnings("ignore")  # NumPy has its own views on odd headers
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.csv", "x.parquet", "x.jsonl", "x.feather"])
@pytest.mark.slow
def test_fuzz_damaged_files_are_read_or_refused(people, name):
    rows = np.zeros(12, [("age", "i2"), ("v", "f4", 6)])
    rows["age"], rows["v"] = np.arange(12), people.x[:12, :6]
    np.save("x.npy", rows), np.savez_compressed("x.npz", age=rows["age"], v=rows["v"])
    frame = pd.DataFrame({"age": rows["age"], "v": rows["v"].tolist()})
    frame.to_csv("x.csv"), frame.to_parquet("x.parquet"), frame.to_feather("x.feather")
    frame.to_json("x.jsonl", orient="records", lines=True)
    original, random, refusals = Path(name).read_bytes(), np.random.default_rng(0), 0
    for _ in range(250):
        content = bytearray(original)
        for place in random.integers(0, len(content), random.integers(1, 4)):
            content[place] = random.choice([random.integers(256), *b"09,'\"(-\n"])
        Path(name).write_bytes(content)
        try:
            data = load_dataset(name, concepts=["age"])
        except KramError:
            refusals += 1
        else:
            assert np.isfinite(data.vectors).all() and len(data.vectors) == len(data.concepts[0])
    assert 0 < refusals < 250


@fuzz
@given(st.lists(st.none() | st.text('[]{}(), .-+e012nai\n"é', max_size=12), min_size=1))
def test_fuzz_text_vectors_keep_to_their_rows(texts):
    ragged = vectors.TEXT.decode([pa.array([*texts, "[7, 8]"])], 2)
    matrix, faults = vectors.to_matrix(ragged, 2)
    assert matrix.shape == (len(texts) + 1, 2) and matrix[-1].tolist() == [7, 8]
    assert not any(rows[-1] for rows, _ in faults)
