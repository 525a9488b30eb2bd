"""One table, saved in every way that kram reads: each must give the same rows."""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import duckdb
import h5py
import hdf5plugin
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kram_cli.io import load_dataset, open_input

FORMS = {}


def form(name, **options):
    """Register a writer of the file `name`, and the options that reading it takes."""

    def register(write):
        FORMS[name] = (write, options)
        return write

    return register


BY_POSITION = {"labels": ["labels.csv"]}
BY_ID = {"labels": ["shuffled.csv"], "id_column": "id"}


def wide(people, prefix="emb_"):
    names = sorted(range(12), key=str)
    return pd.DataFrame(people.columns | {f"{prefix}{i}": people.x[:, i] for i in names})


def spark_vectors(x):
    kind = pa.struct(
        {
            "type": pa.int8(),
            "size": pa.int32(),
            "indices": pa.list_(pa.int32()),
            "values": pa.list_(pa.float64()),
        }
    )
    rows = [
        {"type": 1, "values": row}
        if row.all()
        else {"type": 0, "size": len(row), "indices": row.nonzero()[0], "values": row[row != 0]}
        for row in x.astype("f8")
    ]
    return pa.array(rows, kind)


COLUMNS = {
    "list": lambda x: pa.array(list(x)),
    "large": lambda x: pa.array(x.tolist(), pa.large_list(pa.float64())),
    "half": lambda x: pa.FixedSizeListArray.from_arrays(x.astype("f2").ravel(), 12),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray,
    "tensor_1_d": lambda x: pa.FixedShapeTensorArray.from_numpy_ndarray(x.reshape(-1, 1, 12)),
    "nested": lambda x: pa.array(x[:, None].tolist()),
    "decimal": lambda x: pa.array([[Decimal(v) for v in row] for row in x.tolist()]),
    "bigquery": lambda x: pa.array([{"list": [{"element": v} for v in r]} for r in x.tolist()]),
    "spark": spark_vectors,
    "json": lambda x: pa.array(map(json.dumps, x.tolist())),
    "postgres": lambda x: pa.array("{" + ",".join(map(str, row)) + "}" for row in x),
    "numpy_str": lambda x: pa.array(map(str, x)),
    "numpy_repr": lambda x: pa.array(map(repr, x)),
    "numpy_scalars": lambda x: pa.array(str(list(row)) for row in x),
    "spaces": lambda x: pa.array(" ".join(map(str, row)) for row in x),
}
for kind, make in COLUMNS.items():
    form(f"{kind}.parquet")(
        lambda path, p, make=make: pq.write_table(p.table(make(p.x)), path, row_group_size=25)
    )

form("wide.parquet")(lambda path, p: wide(p).to_parquet(path))
form("digits.parquet")(lambda path, p: wide(p, "").to_parquet(path))
form("glob.parquet", embedding="v*")(lambda path, p: wide(p, "v").to_parquet(path))
form("index.parquet")(lambda path, p: wide(p).set_index(["id", "gender"]).to_parquet(path))
form("wide.csv")(lambda path, p: wide(p).to_csv(path))
form("commas.csv")(lambda path, p: wide(p).to_csv(path, sep=";", decimal=",", index=False))
form("text.tsv.gz")(
    lambda path, p: p.table(COLUMNS["postgres"](p.x)).to_pandas().to_csv(path, sep="\t")
)
form("table.h5")(lambda path, p: wide(p).to_hdf(path, key="df", format="table", data_columns=True))
form("fixed.h5", **BY_POSITION)(lambda path, p: pd.DataFrame(p.x).to_hdf(path, key="df"))
form("plain.npy", **BY_POSITION)(lambda path, p: np.save(path, p.x))
form("fortran.npy", **BY_POSITION)(lambda path, p: np.save(path, np.asfortranarray(p.x, ">f8")))
form("n_1_d.npy", **BY_POSITION)(lambda path, p: np.save(path, np.asfortranarray(p.x[:, None])))
form("bfloat16.npy", **BY_POSITION)(lambda path, p: np.save(path, p.x.astype(ml_dtypes.bfloat16)))
form("bundle.npz")(lambda path, p: np.savez(path, vectors=p.x, seed=1, **p.columns))
form("packed.npz")(
    lambda path, p: np.savez_compressed(path, x=np.asfortranarray(p.x), junk=[{}], **p.columns)
)


@form("blocks.h5")
def _(path, p):
    frame = wide(p).astype({"gender": "category"}).set_index("id")
    frame.to_hdf(path, key="a/df", format="table", complib="blosc", complevel=5)


@form("polars.parquet")
def _(path, p):
    frame = pl.DataFrame(p.columns | {"embedding": p.x})
    frame.cast({"gender": pl.Categorical, "age": pl.UInt8}).write_parquet(path)


@form("hive")
def _(path, p):
    rows = duckdb.from_arrow(p.table())
    rows = rows.select("id, age::DECIMAL(38, 0) AS age, gender, embedding::FLOAT[12] AS embedding")
    rows.to_parquet(path, partition_by=["gender"])


@form("lookalikes.parquet")
def _(path, p):
    more = {"input_ids": [[5] * 20] * 60, "box": [[0.5] * 4] * 60, "q1": p.age, "q2": p.age}
    pq.write_table(p.table(**more), path)


@form("two.parquet", embedding="Embedding ")
def _(path, p):
    pq.write_table(p.table(other=list(-p.x)), path)


@form("class_label.parquet")
def _(path, p):
    features = {"gender": {"_type": "ClassLabel", "names": ["male", "female"]}}
    table = p.table().set_column(2, "gender", pa.array((p.gender == "female").astype(int)))
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), path)


@form("job.parquet")
def _(path, p):
    Path(path, "_temporary").mkdir(parents=True)
    pq.write_table(p.table(), f"{path}/_temporary/part-0.parquet")
    pq.write_table(pa.table({"embedding": []}), f"{path}/part-0.parquet")
    for part in range(12):
        pq.write_table(p.table().slice(5 * part, 5), f"{path}/part-{part + 1}.parquet")
    for name in ("_SUCCESS", ".part-0.parquet.crc", "README.md"):
        Path(path, name).write_text("not data")


@form("athena")
def _(path, p):
    Path(path).mkdir()
    pq.write_table(p.table(), f"{path}/000000_0")


@form("shards/x_*.npy", labels=["shards/age_*.npy", "gender"])
def _(path, p):
    Path("shards").mkdir(), Path("gender").mkdir()
    for part, rows in enumerate(np.split(np.arange(60), 12)):
        np.save(f"shards/x_{part}.npy", p.x[rows])
        np.save(f"shards/age_{part}.npy", p.age[rows, None])
        np.save(f"gender/part-{part}.npy", p.gender[rows].astype("S"))


def records(p):
    fields = [("id", "S8"), ("age", ">i2"), ("gender", "S6"), ("embedding", "f4", 12)]
    return np.array(list(zip(p.id, p.age, p.gender, p.x, strict=True)), fields)


form("records.npy", **BY_ID)(lambda path, p: np.save(path, records(p)[["id", "embedding"]]))


@form("compound.h5")
def _(path, p):
    with h5py.File(path, "w") as file:
        file["people"] = records(p)


@form("nested.hdf5")
def _(path, p):
    with h5py.File(path, "w") as file:
        file.create_dataset("model/a/vectors", data=p.x, chunks=(16, 5), **hdf5plugin.Zstd())
        file["numbers/age"], file["numbers/height"] = p.age.astype("f8"), p.age / 40
        gender = h5py.enum_dtype({"male": 0, "female": 1}, "i1")
        file.create_dataset("gender", data=(p.gender == "female").astype("i1"), dtype=gender)
        file["version"], file["gone"] = "1.0", h5py.SoftLink("/nowhere")


@form("splits.h5", embedding="test")
def _(path, p):
    with h5py.File(path, "w") as file:
        for split, order in (("train", -1), ("test", 1)):
            file[f"{split}/x"], file[f"{split}/age"] = p.x[::order], p.age[::order]
            file[f"{split}/gender"] = p.gender[::order].astype("S")


@form("vlen.h5", **BY_POSITION)
def _(path, p):
    with h5py.File(path, "w") as file:
        rows = file.create_dataset("rows", 60, h5py.vlen_dtype("f4"))
        for index, row in enumerate(p.x):
            rows[index] = row


@form("per_id.h5", **BY_ID)
def _(path, p):
    with h5py.File(path, "w") as file:
        for key, row in zip(p.id, p.x, strict=True):
            file[f"proteins/{key}"] = row[None].astype("f2")


@form("cells.h5ad", embedding="X_emb")
def _(path, p):
    with h5py.File(path, "w") as file:
        file["X"], file["obsm/X_emb"], file["var/age"] = np.ones((60, 60)), p.x, np.arange(60)
        file["obs/_index"], file["var/_index"] = p.id.astype("O"), p.id.astype("O")
        file["obs/age/values"], file["obs/age/mask"] = p.age, np.zeros(60, bool)
        file["obs/gender/codes"] = (p.gender == "female").astype("i1")
        file["obs/gender/categories"] = ["male", "female"]
        file["obs"].attrs.update({"_index": "_index", "column-order": ["age", "gender"]})
        kinds = {"/": "anndata", "obs/age": "nullable-integer", "obs/gender": "categorical"}
        for name, kind in kinds.items():
            file[name].attrs["encoding-type"] = kind


@form("v73.mat")
def _(path, p):
    with h5py.File(path, "w", userblock_size=512) as file:

        def variable(name, array, kind):
            file[name] = array.T
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
            return file[name].ref

        variable("E", p.x.astype("f8"), "double")
        variable("age", p.age[None].astype("f8"), "double")
        texts = [np.array([list(map(ord, each))], "u2") for each in p.gender]
        cells = [[variable(f"#refs#/{i}", text, "char")] for i, text in enumerate(texts)]
        variable("gender", np.array(cells, h5py.ref_dtype), "cell")
        variable("other", np.array([[file["E"].ref]], h5py.ref_dtype), "cell")


def write(name, people):
    labels = pd.DataFrame(people.columns)
    labels.to_csv("labels.csv", index=False)
    labels.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    writer, options = FORMS[name]
    writer(name, people)
    return options


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_dataset(name, people, small_batches):
    data = load_dataset(name, concepts=["age", "gender"], **write(name, people))
    age, gender = data.concepts
    np.testing.assert_array_equal(data.vectors, people.x, strict=True)
    assert data.vectors.flags.c_contiguous and data.vectors.flags.writeable
    assert age.kind == "continuous" and age.values[:, 0].tolist() == people.age.tolist()
    assert [gender.levels[code] for code in gender.values] == people.gender.tolist()
    assert data.total_rows == 60 and data.warnings == ()


@pytest.mark.parametrize("name", [None, "user"])
def test_a_pandas_range_index_is_a_column(name, people, small_batches):
    frame = people.table().to_pandas().set_axis(pd.RangeIndex(100, 220, 2, name=name))
    frame.to_parquet("x.parquet")
    assert len(pq.read_schema("x.parquet")) == 4
    ids = load_dataset("x.parquet", id_column=name or "__index_level_0__").ids
    assert ids.tolist() == [str(each) for each in frame.index]


def test_field_names_outside_latin_1_are_read(people):
    rows = np.zeros(60, [("名前", "U5"), ("embedding", "f4", 12)])
    rows["名前"], rows["embedding"] = people.id, people.x
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save("x.npy", rows)
    assert load_dataset("x.npy", id_column="名前").ids.tolist() == people.id.tolist()


def test_globs_descend_and_a_real_name_is_not_a_glob(people):
    Path("a[1]/b/c").mkdir(parents=True)
    np.save("a[1]/b/c/x.npy", people.x)
    shutil.copy("a[1]/b/c/x.npy", "a[1]/y.npy")
    rows = {pattern: open_input(f"a[1]{pattern}").rows for pattern in ("", "/*.npy", "/**/*.npy")}
    assert rows == {"": 120, "/*.npy": 60, "/**/*.npy": 120}
