"""What embedding services, vector stores and word-vector tools export, and damaged copies of it."""

import base64
import datetime
import gzip
import hashlib
import json
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from kram_cli.core.errors import KramError
from kram_cli.io import load_dataset, open_input
from kram_cli.io.files import listing


def lines(name, rows):
    data = "".join(f"{row}\n" for row in rows).encode()
    Path(name).write_bytes(gzip.compress(data) if name.lower().endswith(".gz") else data)
    return name


def joined(rows, mark, spelling="{}"):
    return [mark.join(map(spelling.format, row)) for row in rows]


def cells(path, name):
    with open_input(path).sample.open() as table:
        return [cell for batch in table.read([name], 7) for cell in batch[name].to_pylist()]


def encoded(x, dtype="<f4"):
    return [base64.b64encode(row.astype(dtype).tobytes()).decode() for row in x]


def with_ids(p, mark):
    return [f"w{i}{mark}{row}" for i, row in enumerate(joined(p.x, mark))]


def replies(vectors):
    return [
        json.dumps(
            {
                "custom_id": f"r{i}",
                "response": {"body": {"data": [{"index": 0, "embedding": vector}]}},
            }
        )
        for i, vector in enumerate(vectors)
    ]


def saved_dataset(name, p):
    Path(name).mkdir()
    for file, rows in {"data-0": slice(30), "data-1": slice(30, 60), "cache-0a": slice(9)}.items():
        with pa.ipc.new_stream(f"{name}/{file}.arrow", p.table().schema) as writer:
            writer.write_table(p.table()[rows], 8)
    lines(f"{name}/state.json", ["{}"])


HEADER = " ".join(f"d{i}" for i in range(12))
FORMS = {
    "glove.txt": lambda n, p: lines(n, with_ids(p, " ")),
    "fasttext.vec.gz": lambda n, p: lines(n, ["60 12", *(f"{r} " for r in with_ids(p, " "))]),
    "node2vec.txt": lambda n, p: lines(n, ["60 12", *(r[1:] for r in with_ids(p, " "))]),
    "bare.tsv": lambda n, p: lines(n, joined(p.x, "\t")),
    "BARE.CSV.GZ": lambda n, p: lines(n, joined(p.x, ",")),
    "ids.csv": lambda n, p: lines(n, with_ids(p, ",")),
    "numbered.csv": lambda n, p: pd.DataFrame(p.x).to_csv(n, header=False),
    "lists.csv": lambda n, p: pd.Series(p.x.tolist()).to_csv(n, header=False),
    "lists.txt": lambda n, p: lines(n, p.x.tolist()),
    "savetxt.txt": lambda n, p: np.savetxt(n, p.x),
    "comment.txt": lambda n, p: np.savetxt(n, p.x, "%10.5f", header="my vectors"),
    "named.txt": lambda n, p: np.savetxt(n, p.x, header=HEADER),
    "named.csv": lambda n, p: np.savetxt(n, p.x, delimiter=",", header=HEADER.replace(" ", ",")),
    "file.feather": lambda n, p: feather.write_feather(p.table(), n, chunksize=25),
    "saved": saved_dataset,
    "rows.jsonl": lambda n, p: lines(n, map(json.dumps, p.table().to_pylist())),
    "bigquery.json.gz": lambda n, p: lines(n, ["", *map(json.dumps, p.table().to_pylist()), " "]),
    "batch.jsonl": lambda n, p: lines(n, replies(p.x.tolist())),
    "base64.jsonl": lambda n, p: lines(n, replies(encoded(p.x))),
    "base64.csv": lambda n, p: lines(n, ["v", *encoded(p.x)]),
    "struct.parquet": lambda n, p: pq.write_table(pa.table({"s": p.table().to_struct_array()}), n),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_export_gives_the_same_vectors(name, people, small_batches):
    FORMS[name](name, people)
    data = load_dataset(name)
    np.testing.assert_array_equal(data.vectors, people.x, strict=True)
    assert data.warnings == ()
    sent_to_a_worker = pickle.loads(pickle.dumps(open_input(name)))
    np.testing.assert_array_equal(np.concatenate(list(sent_to_a_worker.batches())), people.x)


@pytest.mark.parametrize("names", [range(12), range(2001, 2013), np.arange(12) / 2 + 400])
def test_numbers_that_name_columns_are_a_header(names, people):
    lines("x.csv", joined([names, *people.x], ","))
    np.testing.assert_array_equal(load_dataset("x.csv", embedding="*").vectors, people.x)


def test_whole_numbers_without_a_header_are_all_rows(people):
    x = (people.x * 32).astype(int)
    x[:, 0] = np.arange(60) * 7 % 60  # Only numbers that count up stand out as row numbers.
    lines("numbered.csv", joined(np.c_[:60, x], ","))
    assert load_dataset("numbered.csv").vectors.tolist() == x.tolist()
    assert load_dataset(lines("x.csv", joined(x, ","))).vectors.tolist() == x.tolist()


def test_words_may_be_anything_and_their_count_must_be_right():
    words = ["the", ",", '"', ". . .", "1.5", "a\xa0b", "\r", "#", "of"]
    rows = [f"{word} 0.5 {i} -1e-2" for i, word in enumerate(words)]
    assert cells(lines("w.txt", rows), "word") == words
    for extra, cause in [("cut 0.5", "has 1 numbers"), ("w 0.1 0.2 0.3 0.4", "has 4 numbers")]:
        with pytest.raises(KramError, match=cause):
            load_dataset(lines("w.txt", [*rows, extra]))
    with pytest.raises(KramError, match="has 9 words, and its first line says 10"):
        load_dataset(lines("w.vec", ["10 3", *rows]))


def test_labels_in_aligned_columns_under_a_count(people):
    np.save("x.npy", people.x)
    male = np.where(people.gender == "male", 1, -1)
    lines("l.txt", [60, "male smiling", *(f"{i}.jpg {m:2} {-m:2}" for i, m in enumerate(male))])
    (found,) = load_dataset("x.npy", labels=["l.txt"], concepts=["male"]).concepts
    assert [int(found.levels[code]) for code in found.values] == male.tolist()


@pytest.mark.parametrize("mark", ["\t", ","])
@pytest.mark.parametrize("odd", [{3: '"', 9: '"'}, {55: '"', 58: '"'}])
def test_a_stray_quote_is_a_character(mark, odd, people):
    words = [odd.get(i, f"w{i}") for i in range(60)]
    rows = [["word", *HEADER.split()], *([w, *row] for w, row in zip(words, people.x, strict=True))]
    assert cells(lines("x.csv", joined(rows, mark)), "word") == words


def test_proper_quotes_in_a_tsv_are_quotes(people):
    for words in (['say "hi"', "b"] * 30, ["a\tb", "c\nd", '"'] * 20):
        pd.DataFrame(people.x).assign(word=words).to_csv("x.tsv", sep="\t", index=False)
        assert cells("x.tsv", "word") == words


def test_json_lines_are_typed_by_the_whole_file(monkeypatch):
    monkeypatch.setattr(listing, "BLOCK", 1)
    rows = [
        {"v": [1, 2], "id": 7, "n": 1, "day": "2024-01-01", "m": {"a": None}},
        {"v": [0.5, 2], "id": 2**64 - 1, "n": 1.5, "day": "soon", "m": {"a": "x", "b": True}},
    ]
    lines("x.jsonl", map(json.dumps, rows))
    for name in ("id", "n", "day"):
        assert cells("x.jsonl", name) == [row[name] for row in rows]
    assert cells("x.jsonl", "m.b") == [None, True]


def test_a_128_bit_id_in_json_is_never_rounded():
    lines("x.jsonl", [json.dumps({"v": [1, 2], "id": 2**100 + 1})])
    try:
        assert cells("x.jsonl", "id") == [2**100 + 1]
    except KramError as error:  # newer versions of Arrow's parser stop at it
        assert "64 bits" in str(error)


@pytest.mark.parametrize("block", [1, 10_000])
@pytest.mark.parametrize("amounts", [[2**53 + 1, 0.5, None], [0.5, 3, -(2**60) - 1]])
def test_a_long_whole_number_beside_fractions_is_not_rounded(amounts, block, monkeypatch):
    monkeypatch.setattr(listing, "BLOCK", block)
    lines("x.jsonl", (json.dumps({"v": [1, 2], "n": n, "m": {"n": n}}) for n in amounts))
    assert cells("x.jsonl", "n") == cells("x.jsonl", "m.n") == amounts


def test_keys_of_a_json_column_are_columns(people):
    pairs = zip(people.gender, people.age.tolist(), strict=True)
    objects = [json.dumps({"sex": sex, "years": age, "tags": [1]}) for sex, age in pairs]
    pq.write_table(people.table(meta=[None, "{}", *objects[2:]]), "x.parquet")
    sex, years = load_dataset("x.parquet", concepts=["meta.sex", "meta.years"]).concepts
    assert sex.values.tolist() == [-1, -1, *[0] * 28, *[1] * 30]
    assert years.values[2:, 0].tolist() == people.age[2:].tolist()
    with pytest.raises(KramError, match=r"Did you mean 'meta\.sex'"):
        load_dataset("x.parquet", concepts=["sex"])


def test_nan_in_json_is_no_value():
    rows = [{"v": [1, 2], "s": 'a "NaN"', "n": 1.5}, {"v": [1, 2], "s": np.nan, "n": np.nan}]
    lines("x.jsonl", map(json.dumps, rows))
    assert cells("x.jsonl", "s") == ['a "NaN"', None] and cells("x.jsonl", "n") == [1.5, None]


def test_a_bad_cell_does_not_make_the_first_row_a_header(people):
    lines("x.csv", joined([["n/a", *people.x[0, 1:]], *people.x[1:]], ","))
    with pytest.raises(KramError, match=r"row 0 .* non-finite"):
        load_dataset("x.csv", embedding="*")


def test_fields_of_a_struct_go_by_their_path(people):
    inner = [{"gender": str(g), "copy": [0.5] * 12} for g in people.gender]
    table = people.table(meta=[None, *inner[1:]]).drop_columns("gender")
    pq.write_table(table, "x.parquet")
    data = load_dataset("x.parquet", concepts=["meta.gender"])
    assert data.embedding == "embedding" and data.concepts[0].values[[0, 1, 59]].tolist() == [
        -1,
        0,
        1,
    ]
    with pytest.raises(KramError, match=r"Did you mean 'meta\.gender'"):
        load_dataset("x.parquet", concepts=["gender"])
    pq.write_table(table.append_column("meta.gender", table["age"]), "x.parquet")
    assert cells("x.parquet", "meta.gender") == people.age.tolist()


@pytest.mark.parametrize("dtype", ["<f8", "<f2", ">f4", "i1", "hash"])
def test_base64_of_another_type_is_not_taken_for_float32(dtype):
    x = np.random.default_rng(0).standard_normal((60, 32))
    hashes = [hashlib.sha256(row.tobytes()).hexdigest() for row in x]
    texts = hashes if dtype == "hash" else encoded(x * (40 if dtype == "i1" else 1), dtype)
    pq.write_table(pa.table({"v": texts}), "x.parquet")
    for embedding in (None, "v"):
        with pytest.raises(KramError, match="little-endian float32 in base64"):
            load_dataset("x.parquet", embedding=embedding)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.json", b'[\n{"v": [1, 2]}\n]', "not JSON Lines.*jq"),
        ("x.json", b'{"data": [{"embedding": [0.5]}, {"embedding": [0.5]}]}', r"jq -c '\.data"),
        ("x.jsonl", b'{"v": [1, 2]}\n{"v": [1,', "truncated.* row 1 "),
        (
            "x.jsonl",
            b'{"v": [1, 2], "a": 1}\n{"v": [1, 2], "a": "b"}',
            "/a.* from number to string",
        ),
        (
            "x.jsonl",
            b'{"d": [{"v": [0.5, 1], "i": 0}]}\n{"d": [{"v": [0.5, 1]}, {}]}',
            "list of several",
        ),
        ("x.jsonl", b'{"v": [1, 2]}\n{"v": [1, 2],}', "row 1 .* cannot be read"),
        ("x.arrow", b"ARROW1" + bytes(99), "damaged"),
        ("x.feather", b"FEA1" + bytes(99), "no format that kram reads"),
        ("x.index", b"IxF2" + bytes(99), "no format that kram reads"),
        ("x.safetensors", bytes(99), "no format that kram reads"),
        ("x.npy.gz", gzip.compress(b"\x93NUMPY"), "Unpack it"),
        ("x.csv.gz", gzip.compress(b"a,b\n1,2\n" * 99)[:-9], "truncated"),
        ("in/0.orc", b"ORC\n", "has no shards: each file is in no format"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_what_is_not_read_is_named(name, content, cause):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    with pytest.raises(KramError, match=cause):
        load_dataset(name.split("/")[0])


def test_a_workbook_is_named():
    with zipfile.ZipFile("l.xlsx", "w") as file:
        file.writestr("xl/workbook.xml", "")
    with pytest.raises(KramError, match="spreadsheet"):
        load_dataset("l.xlsx")


def test_int96_timestamps_keep_their_dates_and_are_never_rounded(people):
    def write(**columns):
        options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
        pq.write_table(people.table(**columns), "x.parquet", **options)

    far = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), None] * 20
    fine = pa.array(range(60), pa.timestamp("ns"))
    write(t=far, inner=[{"t": [each]} for each in far])
    assert cells("x.parquet", "t") == far and cells("x.parquet", "inner.t") == [[t] for t in far]
    write(far=far, t=fine)
    with pytest.raises(KramError, match="'t' has nanoseconds"):
        cells("x.parquet", "t")


def test_a_pandas_table_keeps_its_gaps_times_and_flags(people):
    others = {
        "city": pd.Series(["Oslo", None, "Lima"] * 20, dtype=object),
        "day": pd.date_range("2024-01-01", periods=60),
        "flag": people.age > 40,
    }
    pd.DataFrame(people.x).add_prefix("d").assign(**others).to_hdf("x.h5", key="df", format="t")
    for name, values in others.items():
        assert cells("x.h5", f"df/{name}") == values.tolist()


def test_flags_that_pytables_stores_as_bit_fields_are_read(people, small_batches):
    import tables

    flags = people.age > 40
    pd.DataFrame(people.x).add_prefix("d").assign(flag=flags).to_hdf("fixed.h5", key="df")
    assert cells("fixed.h5", "df/flag") == flags.tolist()
    with tables.open_file("plain.h5", "w") as file:
        file.create_array("/", "x", people.x)
        file.create_array("/", "flag", flags)
        file.create_table("/", "people", np.rec.fromarrays([people.age, flags], names="age,flag"))
    assert cells("plain.h5", "flag") == cells("plain.h5", "people/flag") == flags.tolist()


@pytest.mark.parametrize("version", ["0.6", "0.7"])
def test_older_anndata_has_classes(version, people):
    codes, names = (np.arange(60) % 13 - 1).astype("i1"), [f"lab{i:02}" for i in range(12)]
    with h5py.File("x.h5ad", "w") as file:
        file["X"], file["uns/pca/a"], file["uns/pca/b"] = people.x, np.ones(12), np.ones(12)
        if version == "0.6":
            file["obs"], file["uns/site_categories"] = codes.view([("site", "i1")]), names
        else:
            file["obs/site"], file["obs/__categories/site"] = codes, names
            file["obs"].attrs["encoding-type"] = "dataframe"
            file["obs/site"].attrs["categories"] = file["obs/__categories/site"].ref
    (site,) = load_dataset("x.h5ad", concepts=["site"]).concepts
    assert site.levels == tuple(names) and site.values.tolist() == codes.tolist()


@pytest.mark.parametrize("fault", ["", "file", "dataset", "short", "gap"])
def test_a_virtual_dataset_is_read_only_if_it_is_all_there(fault, people):
    Path("in").mkdir()
    layout = h5py.VirtualLayout((60 + (fault == "gap"), 12), "f4")
    for start in (0, 30):
        layout[start : start + 30] = h5py.VirtualSource(f"{start}.h5", "e", (30, 12))
        with h5py.File(f"in/{start}.h5", "w") as file:
            file["x" if fault == "dataset" else "e"] = people.x[start:][: 30 - (fault == "short")]
    with h5py.File("in/all.h5", "w") as file:
        file.create_virtual_dataset("embedding", layout)
    if fault == "file":
        Path("in/30.h5").unlink()
    if fault:
        with pytest.raises(KramError, match=r"incomplete.*virtual"):
            load_dataset("in/all.h5")
        return
    np.testing.assert_array_equal(load_dataset("in/all.h5").vectors, people.x)
    source = open_input("in/all.h5")
    with source.sample.open() as table:
        assert [Path(path).name for path in table.linked] == ["0.h5", "30.h5"]


def test_a_virtual_dataset_that_grows_with_its_source_is_read(people):
    with h5py.File("part.h5", "w") as file:
        file.create_dataset("e", data=people.x, maxshape=(None, 12))
    layout = h5py.VirtualLayout((60, 12), "f4", maxshape=(None, 12))
    source = h5py.VirtualSource("part.h5", "e", (60, 12), maxshape=(None, 12))
    layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("embedding", layout)
    np.testing.assert_array_equal(load_dataset("all.h5").vectors, people.x)


def test_external_storage_that_is_short_is_not_zeros(people):
    Path("x.raw").write_bytes(people.x.tobytes())
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", (61, 12), "f4", external="x.raw")
    with pytest.raises(KramError, match="external file that is missing or short"):
        load_dataset("x.h5")


@pytest.mark.parametrize("extension", ["jsonl", "json"])
def test_an_empty_shard_of_lines_is_passed_over(extension, people):
    Path("in").mkdir()
    lines(f"in/0.{extension}", []), lines("in/1.jsonl", replies(people.x.tolist()))
    source = open_input("in")
    assert source.rows == 60 and source.doubts == ()


@pytest.mark.parametrize("row", [3, 55])
@pytest.mark.parametrize(
    "odd", [{0: '"Hi" she said'}, {0: '"open'}, {0: '"open', 3: '5"'}, {0: '"one', 3: '"two'}]
)
def test_quote_marks_in_a_last_column_join_no_rows(odd, row, people):
    words = [odd.get(i - row, f"w{i}") for i in range(60)]
    rows = [[*x[:3], word] for x, word in zip(people.x, words, strict=True)]
    assert cells(lines("x.csv", joined([["d0", "d1", "d2", "word"], *rows], ",")), "word") == words


@pytest.mark.parametrize("mark", "|;\t")
@pytest.mark.parametrize("word", ["a;b|c", "one\n\n#two, three"])
def test_the_commas_of_an_unquoted_vector_are_no_delimiter(mark, word, people):
    frame = pd.DataFrame({"word": word, "embedding": [str(x.tolist()) for x in people.x]})
    Path("x.csv").write_text("Exported today\n" + frame.to_csv(sep=mark, index=False))
    assert np.array_equal(load_dataset("x.csv").vectors, people.x)
    assert cells("x.csv", "word") == [word] * 60
