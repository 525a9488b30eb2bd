"""What a user of each format expects to get back."""

import base64
import datetime as dt
import json
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.io import load_dataset
from kram_cli.io.formats import array_columns


@pytest.fixture(scope="module")
def eraser(people):
    return kram_cli.fit(people.x, {"metadata.gender": people.gender}, method="leace", holdout=0)


@pytest.fixture
def apply(kram, eraser, small_batches):
    eraser.save("m.kram")
    return lambda path, to, *flags, code=0: kram(
        "apply", "m.kram", path, "-o", to, *flags, code=code
    )


@pytest.fixture
def erased(eraser, people):
    return pytest.approx(eraser.transform(people.x), abs=1e-5)


def replies(people):
    """As OpenAI's batch service answers, with a vector store's metadata beside it."""
    return [
        {
            "id": str(name),
            "metadata": {"gender": str(gender), "page": row, "note": "x"} if row else None,
            "body": {"data": [{"embedding": vector.tolist(), "index": 0}], "model": "v2"},
        }
        for row, (name, gender, vector) in enumerate(
            zip(people.id, people.gender, people.x, strict=True)
        )
    ]


def save(path, rows):
    if path.endswith(".jsonl"):
        Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        pq.write_table(pa.Table.from_pylist(rows), path)


def load(path):
    if path.endswith(".jsonl"):
        return [json.loads(line) for line in Path(path).read_text().splitlines()]
    table = pq.read_table(path) if path.endswith("parquet") else pa.ipc.open_file(path).read_all()
    return table.to_pylist()


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow", "out.jsonl"])
@pytest.mark.parametrize("given", ["in.parquet", "in.jsonl"])
def test_fields_are_erased_and_dropped_in_place(apply, people, erased, given, output):
    save(given, expected := replies(people))
    result = apply(given, output, "--drop", "metadata.n*", "--json").json
    assert sorted(result["dropped_columns"]) == ["metadata.gender", "metadata.note"]
    assert result["warnings"] == []
    written = load(output)
    assert np.array([row["body"]["data"][0].pop("embedding") for row in written]) == erased
    for row in expected:
        del row["body"]["data"][0]["embedding"]
        row["metadata"] = row["metadata"] and {"page": row["metadata"]["page"]}
    assert written == expected
    assert "holds the vectors" in apply(given, "no.parquet", "--drop", "body", code=2).err


@pytest.mark.parametrize("output", ["out.csv", "out.npz", "out.h5", "out.npy"])
def test_structs_become_columns_where_there_are_none(apply, people, erased, output):
    save("in.parquet", replies(people)[1:] + replies(people)[:1])
    run = apply("in.parquet", output, "--keep-concepts")
    assert np.roll(load_dataset(output).vectors, 1, 0) == erased
    if output == "out.npy":
        assert "leaves out 'id', 'metadata' and 'body'" in run.err
    else:
        assert "'metadata.gender' is a concept" in run.err
        assert load_dataset(output, id_column="metadata.page").ids[:2].tolist() == ["1", "2"]


def test_json_lines_keep_their_own_text(apply, people, eraser):
    vector = base64.b64encode(people.x[0].tobytes()).decode()
    start = '{"n": 1.50, "at": "2024-01-31", "big": 12345678901234567891, "s": "\\u00e9}"'
    lines = [f'{start}, "v": "{vector}", "metadata": {{"gender": "f", "a": [ ]}}}}'] * 20
    lines += ["", '{"v": null}', f'{{"metadata":{{"gender":"m"}},"v":"{vector}","late":1e3}}']
    Path("in/day=7").mkdir(parents=True), Path("in/day=7/0.jsonl").write_text("\r\n".join(lines))
    apply("in", "out", "--on-bad-rows", "drop"), apply("in", "one.jsonl", "--on-bad-rows", "drop")
    written = Path("out/day=7/0.jsonl").read_text().splitlines()
    new = json.loads(written[0])["v"]
    assert np.frombuffer(base64.b64decode(new), "<f4") == pytest.approx(
        eraser.transform(people.x[:1])[0], abs=1e-5
    )
    assert written[:20] == [f'{start}, "v": "{new}", "metadata": {{"a": [ ]}}}}'] * 20
    assert written[20:] == [f'{{"metadata":{{}},"v":"{new}","late":1e3}}']
    assert load("one.jsonl") == [json.loads(line) | {"day": 7} for line in written]


@pytest.mark.parametrize(
    ("name", "top", "first", "mark"),
    [
        ("glove.txt", [], "w{}", " "),
        ("word2vec.txt", ["60 12"], "w{}", " "),
        ("fast.vec", ["60 12"], '"{}', " "),
        ("bare.txt", [], "", " "),
        ("bare.csv", [], "", ","),
        ("ids.tsv", [], "w{}", "\t"),
        ("quotes.tsv", ["\t".join(["", *(f"d{i}" for i in range(12))])], '"{}', "\t"),
    ],
)
def test_text_comes_back_in_its_own_form(apply, people, erased, name, top, first, mark):
    starts = [[first.format(row)] * bool(first) for row in range(60)]
    lines = (mark.join([*start, *map(str, x)]) for start, x in zip(starts, people.x, strict=True))
    Path(name).write_text("\n".join([*top, *lines]) + "\n")
    apply(name, f"out-{name}")
    written = Path(f"out-{name}").read_text().splitlines()
    rows = [line.split(mark) for line in written[len(top) :]]
    assert written[: len(top)] == top and [row[:-12] for row in rows] == starts
    assert np.array([row[-12:] for row in rows], "f4") == erased


def test_a_hugging_face_folder_keeps_what_loads_it(apply, people):
    Path("in/train").mkdir(parents=True)
    with pa.ipc.new_stream("in/train/data-0.arrow", people.table().schema) as writer:
        writer.write_table(people.table())
    state = {"_data_files": [{"filename": "data-0.arrow"}], "_fingerprint": "old"}
    about = {"train/state": state, "train/dataset_info": {"license": "x", "features": {"age": {}}}}
    for name, content in (about | {"dataset_dict": {"splits": ["train"]}}).items():
        Path(f"in/{name}.json").write_text(json.dumps(content))
    apply("in", "out"), apply("in", "out", "--drop", "age", "--force")
    written = {p.stem: json.loads(p.read_text()) for p in Path("out").rglob("*.json")}
    assert written["dataset_info"] == {"license": "x"} and written["dataset_dict"]["splits"]
    assert written["state"]["_data_files"] and written["state"]["_fingerprint"] != "old"
    assert "age" not in pa.ipc.open_stream("out/train/data-0.arrow").schema.names


def shards(people, first, second):
    Path("in").mkdir()
    for name, cells in enumerate([first, second]):
        table = pa.table({"embedding": list(people.x[:2]), "c": cells})
        pq.write_table(table, f"in/{name}.parquet")


def coded(*words):
    return pa.array(words).dictionary_encode()


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([1, 2], pa.int8()), pa.array([2**40, None])),
        (pa.nulls(2), pa.array(["007", "b"])),
        (pa.array([0.5, 1], pa.float32()), pa.array([0.1, 2])),
        (coded("a", "b"), coded("c", "a")),
        (coded("a", "b"), pa.array(["c", "a"], pa.large_string())),
        (pa.ListArray.from_arrays([0, 1, 2], coded("a", "b")),
         pa.ListArray.from_arrays([0, 0, 2], coded("c", "a"))),
    ],
)  # fmt: skip
def test_one_file_holds_every_shards_cells(apply, people, first, second, output):
    shards(people, first, second)
    apply("in", output)
    assert [row["c"] for row in load(output)] == first.to_pylist() + second.to_pylist()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1, 2], ["007", "8"]),
        (["a", "b"], [1, 2]),
        ([0.5, 1], [2**53 + 1, 1]),
        ([True, False], [2, 3]),
        ([dt.datetime(2024, 1, 1)] * 2, [dt.datetime(2024, 1, 1, tzinfo=dt.timezone.utc)] * 2),
    ],
)
def test_one_file_is_refused_where_it_would_change_a_cell(apply, people, first, second):
    shards(people, first, second)
    assert "--drop c" in apply("in", "out.parquet", code=2).err
    apply("in", "out.parquet", "--drop", "c"), apply("in", "out")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.1", "1.10"], False), (["1", "1.0"], False), (["12e3", "4"], False),
        (["-0", "0"], False), (["9" * 17, "0.5"], False), (["9" * 17, "1"], True),
        (["1.0", "1e-05"], True),
    ],
)  # fmt: skip
def test_csv_cells_become_numbers_only_if_they_spell_back(apply, people, cells, numbers):
    rows = (f'{cell},"{people.x[0].tolist()}"\n' for cell in cells)
    Path("in.csv").write_text("c,v\n" + "".join(rows))
    apply("in.csv", "out.parquet")
    written = [row["c"] for row in load("out.parquet")]
    assert list(map(str, written)) == cells and isinstance(written[0], str) != numbers


def test_numpy_dates_and_bytes_come_back(apply, people):
    columns = {
        "day": np.array(["2024-01-31", "NaT"], "M8[D]"),
        "md5": np.array([b"\xe9a", b"\xff"]),
    }
    np.savez("in.npz", embedding=people.x[:2], **columns)
    apply("in.npz", "out.npz")
    for name, cells in columns.items():
        assert np.load("out.npz")[name].tolist() == cells.tolist()
    assert "'md5', bytes that are not UTF-8" in apply("in.npz", "out.parquet").err


def test_what_arrays_cannot_hold_is_named(apply, people, monkeypatch):
    monkeypatch.setattr(array_columns, "_HARMLESS_PADDING_BYTES", 1000)
    more = {"long": ["x" * 999] + [""] * 59, "a": people.id, "a/b": people.id}
    pq.write_table(people.table(**more), "in.parquet")
    assert "'long': NumPy pads" in apply("in.parquet", "out.npz", code=2).err
    assert "'a': in HDF5 its name clashes with 'a/b'" in apply("in.parquet", "out.h5", code=2).err


def test_a_virtual_datasets_source_is_never_overwritten(apply, people):
    with h5py.File("part.h5", "w") as file:
        file["e"] = people.x
    layout = h5py.VirtualLayout(people.x.shape, "f4")
    layout[:] = h5py.VirtualSource("part.h5", "e", people.x.shape)
    with h5py.File("in.h5", "w") as file:
        file.create_virtual_dataset("embedding", layout)
    assert "takes some of its rows from" in apply("in.h5", "part.h5", "--force", code=2).err


def test_anndata_07_keeps_the_categories_of_its_genes(apply, people):
    with h5py.File("in.h5ad", "w") as file:
        file["obsm/X_emb"] = people.x
        for frame in ("obs", "var"):
            file[f"{frame}/_index"], file[f"{frame}/kind"] = people.id.astype("O"), people.age % 2
            file[f"{frame}/__categories/kind"] = ["even", "odd"]
            file[f"{frame}/kind"].attrs["categories"] = file[f"{frame}/__categories/kind"].ref
            file[frame].attrs.update({"_index": "_index", "encoding-type": "dataframe"})
    apply("in.h5ad", "out.h5ad")
    with h5py.File("out.h5ad") as file:
        for names in (file["obs/kind/categories"], file[file["var/kind"].attrs["categories"]]):
            assert names.asstr()[:].tolist() == ["even", "odd"]


@pytest.mark.slow
def test_polars_text_survives_dropped_rows_and_is_written_once(apply, people):
    texts = [f"{row:03}" * 400 for row in range(60)]
    rows = np.where(np.isin(np.arange(60), [0, 8, 9, 59])[:, None], np.nan, people.x)
    frame = pl.DataFrame({"embedding": rows, "text": texts, "tags": [[text] for text in texts]})
    frame.write_ipc("in.arrow")
    apply("in.arrow", "out.arrow", "--on-bad-rows", "drop")
    kept = frame.drop("embedding").filter(~np.isnan(rows[:, 0]))
    assert pl.read_ipc("out.arrow").drop("embedding").equals(kept)
    assert Path("out.arrow").stat().st_size < 2 * Path("in.arrow").stat().st_size


@pytest.mark.parametrize("cells", [["1.50", "2.25"], ["1.000e-01", "2.500e+00"], ["1E-07", "2"]])
def test_csv_numbers_in_any_one_style_stay_numbers(apply, people, cells):
    Path("in.csv").write_text("c,v\n" + "".join(f'{c},"{people.x[0].tolist()}"\n' for c in cells))
    apply("in.csv", "out.parquet")
    assert [row["c"] for row in load("out.parquet")] == list(map(float, cells))


@pytest.mark.parametrize("richer", ["in/0.jsonl", "in/2.jsonl"])
def test_keys_that_only_some_merged_lines_have_are_dropped_or_named(apply, people, richer):
    Path("in").mkdir()
    row = {"embedding": people.x[1].tolist()}
    save("in/1.jsonl", [row])
    save(richer, [row | {"metadata": {"gender": "male"}, "a": 1, "raw": row["embedding"]}])
    run = apply("in", "out.jsonl", "--drop", "a", "--embedding", "embedding")
    assert "'raw' also holds vectors" in run.err
    (line,) = (each for each in load("out.jsonl") if "raw" in each)
    assert line.keys() == {"embedding", "metadata", "raw"} and line["metadata"] == {}


def test_a_stray_quote_among_proper_ones_swallows_no_rows(apply, people):
    lines = [[*people.x[i], note] for i, note in enumerate(['"a,b"', '"open', "x", 'close"'])]
    rows = [[*(f"d{j}" for j in range(12)), "note"], *lines]
    Path("in.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    assert "quote mark before 'open" in apply("in.csv", "out.csv", code=2).err


def test_a_shard_under_an_unknown_name_is_named(apply, people):
    Path("in").mkdir()
    for name in "in/0.parquet", "in/1.snappy":
        pq.write_table(people.table(), name)
    assert "1.snappy" in apply("in", "out.parquet").err


def test_a_pile_at_the_end_of_a_scale_is_no_code(people):
    mood = np.resize([-1, -0.8, -0.75, -0.7, -0.69, -0.65, -0.6, 0, 0.5, 1], 60)
    pq.write_table(people.table(mood=mood), "x.parquet")
    assert not load_dataset("x.parquet", concepts=["mood"]).blocking_warnings
