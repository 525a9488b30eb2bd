import json
import os
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.core.runtime import thread_count
from kram_cli.io import provenance, sources, write_bytes

ROWS = 600
EXTENSIONS = ["parquet", "arrow", "arrows", "npy", "npz", "h5", "csv", "jsonl.gz"]
RANDOM = np.random.default_rng(0)
GENDER = np.array(["female", "male"])[RANDOM.integers(0, 2, ROWS)]
X = (RANDOM.normal(size=(ROWS, 8)) + 2 * (GENDER == "male")[:, None]).astype("f4")


@pytest.fixture(scope="module")
def eraser():
    return kram_cli.fit(X, {"gender": GENDER}, method="leace", holdout=0)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch, eraser):
    monkeypatch.chdir(tmp_path)
    eraser.save("m.kram")
    save("x.parquet")


@pytest.fixture
def apply(kram):
    def run(*flags, path="x.parquet", to="out.parquet", code=0):
        return kram("apply", "m.kram", path, "-o", to, *flags, code=code)

    return run


def save(path, x=X, metadata=None, **more):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows = len(x)
    columns = {"id": np.arange(rows), "embedding": list(x), "gender": GENDER[:rows], **more}
    pq.write_table(pa.table(columns, metadata=metadata), path)


def vectors(path):
    return np.stack(pq.read_table(path)["embedding"].to_numpy())


def test_rows_are_erased_and_the_concept_column_dropped(apply, eraser):
    run = apply("--json")
    np.testing.assert_array_equal(vectors("out.parquet"), eraser.transform(X))
    table = pq.read_table("out.parquet")
    assert table.column_names == ["id", "embedding"] and table["id"].to_pylist() == [*range(ROWS)]
    assert json.loads(table.schema.metadata[b"kram"])[0]["model"] == eraser.fingerprint
    assert run.json == {
        "output": "out.parquet",
        "rows": ROWS,
        "training_rows": ROWS,
        "bad_rows": 0,
        "zero_rows": 0,
        "shards": 1,
        "resumed_shards": 0,
        "kept_columns": ["id"],
        "dropped_columns": ["gender"],
        "model": eraser.fingerprint,
        "warnings": [],
    }
    assert "Left out 'gender'" in run.err and apply("--force", "--quiet").err == ""


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_the_bytes_do_not_depend_on_the_run_or_its_threads(apply, extension):
    for threads in (3, 1, thread_count()):  # the last restores the default
        apply("--force", "--threads", threads, to=f"{threads}.{extension}")
        assert pa.cpu_count() == threads
    assert Path(f"1.{extension}").read_bytes() == Path(f"3.{extension}").read_bytes()


def test_a_networks_result_does_not_depend_on_threads_or_on_a_rows_company(kram):
    """BLAS rounds differently for other shapes, and `transform` alone takes any."""
    model = Path(__file__).parents[1] / "fixtures/format-2/default.kram"
    x = np.random.default_rng(1).normal(size=(1100, kram_cli.load(model).width)).astype("f4")
    Path("in").mkdir(), np.save("x.npy", x)
    for name, rows in enumerate(np.split(x, [1, 4, 700])):
        np.save(f"in/{name}.npy", rows)
    usual = thread_count()
    kram("apply", model, "in", "-o", "out", "--threads", usual + 2, "--allow-drift")
    kram("apply", model, "x.npy", "-o", "whole.npy", "--threads", usual, "--allow-drift")
    shards = [np.load(f"out/{name}.npy") for name in range(4)]
    np.testing.assert_array_equal(np.concatenate(shards), np.load("whole.npy"))


@pytest.mark.parametrize(
    ("flags", "written"),
    [
        ([], ["id", "embedding"]),
        (["--id", "a_1"], ["embedding", "a_1"]),
        (["--keep", "a_*", "--keep", "SEX"], ["id", "embedding", "a_1", "a_2", "sex"]),
        (["--keep", "g*"], ["id", "embedding"]),
        (["--keep", "gender"], ["id", "embedding", "gender"]),
        (["--keep", "*"], ["id", "embedding", "a_1", "a_2", "sex", "user.page", "text.page"]),
    ],
)
def test_only_the_id_and_named_columns_are_written(apply, flags, written):
    user = [{"Gender": "f", "page": 1}] * ROWS
    text = [json.dumps(each) for each in user]
    save("x.parquet", a_1=range(ROWS), a_2=range(ROWS), sex=GENDER, user=user, text=text)
    result = apply(*flags, "--json").json
    assert pq.read_schema("out.parquet").names == written
    assert bool(result["warnings"]) == ("gender" in written)
    assert ("sex" in result["dropped_columns"]) != ("sex" in written)


def test_raw_vectors_inside_a_struct_are_never_kept(apply):
    body = [{"data": [{"embedding": row.tolist()}], "model": "v2"} for row in X]
    pq.write_table(pa.table({"body": body}), "x.parquet")
    assert "before erasure" in apply("--keep", "body", code=2).err
    assert apply("--keep", "*", "--json").json["kept_columns"] == ["body.model"]


@pytest.mark.parametrize(
    ("column", "to"),
    [
        ([1, None], "out.npz"),
        (["a", "b\0"], "out.h5"),
        (["a", "b" * 5000], "out.npz"),
        ([[1], [2, 3]], "out.csv"),
        ([1.0, np.nan], "out.jsonl"),
        ([1, 2], "out.npy"),
    ],
)
def test_a_column_that_would_change_is_refused_by_name(apply, column, to):
    save("x.parquet", cell=column * (ROWS // 2))
    assert "'cell'" in apply("--keep", "cell", to=to, code=2).err
    assert sorted(os.listdir()) == ["m.kram", "x.parquet"]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_no_metadata_of_the_input_is_written(apply, extension):
    note = {"note": "secret"}
    inner = pa.struct([pa.field("page", pa.int64(), metadata=note)])
    table = pq.read_table("x.parquet").append_column(
        pa.field("cell", inner, metadata=note), pa.array([{"page": 1}] * ROWS, inner)
    )
    pq.write_table(table.replace_schema_metadata(note), "x.parquet")
    apply(*["--keep", "cell"] * extension.startswith("arrow"), to=f"out.{extension}")
    assert not any(b"secret" in path.read_bytes() for path in Path().glob("out.*"))


def test_text_of_rows_that_were_dropped_is_not_left_in_an_arrow_file(apply):
    texts = [f"the long text of row number {row}." for row in range(ROWS)]
    columns = {"embedding": [None, *X[1:].tolist()], "text": texts, "kind": texts}
    pl.DataFrame(columns).cast({"kind": pl.Categorical}).write_ipc("x.arrow")
    apply("--keep", "*", "--on-bad-rows", "drop", path="x.arrow", to="out.arrow")
    assert pl.read_ipc("out.arrow")["kind"].to_list() == texts[1:]
    assert texts[0].encode() not in Path("out.arrow").read_bytes()


@pytest.mark.parametrize("to", [*(f"out.{each}" for each in EXTENSIONS), "out"])
def test_the_record_counts_the_rows_and_those_that_were_fitted_on(apply, eraser, to):
    new = X + np.float32(0.01)
    save("in/0.parquet", X[:100]), save("in/1.parquet", new)
    apply(path="in", to=to)
    (record,) = provenance.history(sources(to))
    assert record["rows"] == 100 + ROWS
    assert record["training_rows"] == 100 + eraser.trained_on(new).sum() < 110
    assert record["concept_details"] == [
        {"name": "gender", "kind": "categorical", "columns": ["gender"]}
    ]


def test_integers_become_floats(apply, eraser):
    quantised = np.round(X).astype("i1")
    save("x.parquet", quantised)
    apply()
    np.testing.assert_array_equal(vectors("out.parquet"), eraser.transform(quantised), strict=True)


def test_zero_rows_stay_zero_and_others_get_unit_length(apply):
    save("x.parquet", X * (np.arange(ROWS) > 2)[:, None])
    assert apply("--normalize", "--json").json["zero_rows"] == 3
    lengths = np.linalg.norm(vectors("out.parquet"), axis=1)
    np.testing.assert_allclose(lengths, np.arange(ROWS) > 2, rtol=1e-6)


def test_dtype_sets_the_type_and_never_overflows(apply, eraser):
    apply("--dtype", "float16", to="out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), eraser.transform(X).astype("f2"), strict=True)
    save("x.parquet", X * 1e5)
    assert "too large for float16" in apply("--dtype", "float16", "--allow-drift", code=2).err


def test_npy_says_what_it_has_no_room_for(apply):
    assert "Left out 'id'" in apply(to="out.npy").err
    assert json.loads(Path("out.npy.kram.json").read_text())["erased_by"][0]["method"] == "leace"


def test_csv_cells_stay_text_and_coordinates_keep_their_columns(apply, eraser):
    frame = pd.DataFrame(X[:2]).add_prefix("d").assign(ID=["007", "1.10"])
    frame.to_csv("x.csv", index=False)
    apply(path="x.csv"), apply(path="x.csv", to="out.csv")
    assert pq.read_table("out.parquet")["ID"].to_pylist() == ["007", "1.10"]
    written = pd.read_csv("out.csv", dtype={"ID": str})
    assert list(written) == list(frame) and list(written.pop("ID")) == ["007", "1.10"]
    np.testing.assert_allclose(written, eraser.transform(X[:2]), atol=1e-6)


def test_bad_rows_fail_or_are_dropped(apply, eraser):
    rows = [*X[:3], None, X[4, :5], X[5] * np.nan, *X[6:]]
    save("x.parquet", rows)
    assert "row 3 (counting from 0)" in apply(code=2).err
    assert sorted(os.listdir()) == ["m.kram", "x.parquet"]
    run = apply("--on-bad-rows", "drop", "--json")
    kept = [0, 1, 2, *range(6, ROWS)]
    assert run.json["bad_rows"] == 3 and "Dropped 3 bad rows" in run.err
    assert pq.read_table("out.parquet")["id"].to_pylist() == kept
    np.testing.assert_array_equal(vectors("out.parquet"), eraser.transform(X[kept]))


def test_a_failure_leaves_the_old_output(apply):
    apply()
    before = Path("out.parquet").read_bytes()
    save("x.parquet", X * np.nan)
    assert "no row is usable" in apply("--force", "--on-bad-rows", "drop", code=2).err
    assert Path("out.parquet").read_bytes() == before


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_no_rows_in_gives_no_rows_out(apply, extension):
    pq.write_table(pq.read_table("x.parquet").slice(0, 0), "x.parquet")
    assert apply("--json", to=f"out.{extension}").json["rows"] == 0
    assert extension != "npy" or np.load("out.npy").shape == (0, 8)


@pytest.mark.parametrize(
    ("path", "to", "message"),
    [
        ("x.parquet", "x.parquet", "is an input"),
        ("x.parquet", "out.txt", "Cannot tell what format"),
        ("x.parquet", "no/out.npy", "does not exist"),
        ("narrow.parquet", "out.npy", "width 6"),
        ("m.kram", "out.npy", "is a kram model"),
        ("in", "in/out", "inside the input"),
        ("in", "in/out.npy", "inside the input"),
        ("in", "in", "inside the input"),
        ("in/*.parquet", "in", "holds the input"),
        ("in", ".", "holds the input"),
        ("in", "m.kram", "is a file"),
    ],
)
def test_refusals_change_nothing(apply, path, to, message):
    save("narrow.parquet", X[:, :6]), save("in/0.parquet")
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    assert message in apply("--force", path=path, to=to, code=2).err
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


def test_a_virtual_datasets_source_is_never_overwritten(apply):
    with h5py.File("part.h5", "w") as file:
        file["e"] = X
    layout = h5py.VirtualLayout(X.shape, "f4")
    layout[:] = h5py.VirtualSource("part.h5", "e", X.shape)
    with h5py.File("in.h5", "w") as file:
        file.create_virtual_dataset("embedding", layout)
    before = Path("part.h5").read_bytes()
    apply("--force", path="in.h5", to="part.h5", code=2)
    assert Path("part.h5").read_bytes() == before


def test_a_folder_name_is_a_column_and_is_written_only_if_kept(apply):
    for name in ("day=1/sex=f", "day=1/sex=m"):
        save(f"in/{name}/0.parquet")
    apply("--keep", "day", path="in", to="out")
    names = sorted(path.as_posix() for path in Path("out").rglob("*.parquet"))
    assert names == ["out/day=1/part-00000.parquet", "out/day=1/part-00001.parquet"]
    assert "sex" not in Path("out/_kram.json").read_text()
    assert set(pq.read_table("out")["day"].to_pylist()) == {1}


def test_shards_that_are_divided_by_the_concept_are_refused_unless_it_is_kept(apply):
    for level in ("female", "male"):
        Path(f"in/gender={level}").mkdir(parents=True)
        np.save(f"in/gender={level}/0.npy", X[level == GENDER])
    for output in ("out", "out.parquet"):
        assert "--keep gender" in apply("--keep", "*", path="in", to=output, code=2).err
        assert not Path(output).exists()
    assert "gives the concept away" in apply("--keep", "gender", path="in").err
    assert pq.read_schema("out.parquet").names == ["embedding", "gender"]


def test_a_shard_that_would_not_be_read_stops_the_run(apply):
    save("in/0.parquet"), save("in/1.parquet.bak")
    assert "1.parquet.bak" in apply(path="in", code=2).err


@pytest.mark.parametrize("extension", ["parquet", "npy"])
def test_rows_are_not_erased_twice(apply, extension):
    apply(to=f"once.{extension}")
    assert (
        "records that it is already erased"
        in apply(path=f"once.{extension}", to="2.h5", code=2).err
    )
    apply("--allow-drift", path=f"once.{extension}", to="2.h5")
    assert len(json.loads(h5py.File("2.h5").attrs["kram"])) == 2


def test_a_model_that_was_fitted_on_erased_rows_may_erase_them_further(apply):
    apply()
    kram_cli.fit(vectors("out.parquet"), {"gender": GENDER}, method="random", holdout=0).save(
        "m.kram"
    )
    apply(path="out.parquet", to="2.parquet")


@pytest.mark.parametrize("shard_rows", [[1] * 60, [ROWS] * 2], ids=["tiny", "late"])
def test_another_encoders_rows_are_refused(apply, shard_rows):
    Path("in").mkdir()
    foreign = X * np.resize([1, -1], 8).astype("f4")
    for index, rows in enumerate(shard_rows):
        np.save(f"in/{index}.npy", X if rows == ROWS and not index else foreign[index:][:rows])
    assert "another encoder" in apply(path="in", to="out", code=2).err
    assert not Path("out").exists()
    apply("--allow-drift", path="in", to="out")


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        (pa.array([1], pa.int8()), pa.array([2**40]), [1, 2**40]),
        (pa.array([None]), pa.array(["a"]).dictionary_encode(), [None, "a"]),
        (pa.array([2**53 + 1]), pa.array([0.5]), None),
        (pa.array([7]), pa.array(["007"]), None),
    ],
)
def test_shards_merge_unless_a_cell_would_change(apply, first, second, merged):
    save("in/0.parquet", X[:1], cell=first), save("in/1.parquet", X[:1].astype("f8"), cell=second)
    run = apply("--keep", "cell", path="in", code=0 if merged else 2)
    if merged:
        assert pq.read_table("out.parquet")["cell"].to_pylist() == merged
        assert vectors("out.parquet").dtype == "f8"
    else:
        assert "column 'cell'" in run.err


@pytest.mark.parametrize(("mode", "folder_mode"), [(0o600, 0o755), (0o644, 0o700)])
def test_a_file_can_be_as_private_as_its_inputs(mode, folder_mode):
    save("in/0.parquet"), os.chmod("in/0.parquet", mode), os.chmod("in", folder_mode)
    for _ in ("new", "replaced"):
        write_bytes("private", b"", private_as=["x.parquet", "in"])
        assert os.stat("private").st_mode & 0o777 == 0o600
        os.chmod("private", 0o666)
