"""One property, for every reader and writer.

Rows in equal rows out, and a kept cell comes back as it was, or the run refuses and names the
column. Files are written and read back by other code than kram's.
"""

import csv
import datetime as dt
import json
import tempfile
from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kram_cli

ROWS, NAME = 9, "the_cell"
X = np.random.default_rng(0).normal(size=(60, 6)).astype("f4")
AWKWARD = ["007", "1.10", "1.1", "1", "1.0", "-0", "1e5", "", " a ", "NA", "nan", "null", "true"]
AWKWARD += ['"', 'a"b', "a,b", "a\tb", "a\nb", "a\r\nb", "#", "\\", "é名", "2024-01-31", "9" * 19]

texts = st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8"), max_size=5)
integers = st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 3) | st.just(2**53 + 1)
KINDS = {
    "text": (pa.string(), texts),
    "numerals": (pa.string(), st.sampled_from(AWKWARD[:8])),
    "integer": (pa.int64(), integers),
    "float": (pa.float64(), st.floats()),
    "boolean": (pa.bool_(), st.booleans()),
    "list": (pa.list_(pa.int64()), st.lists(st.none() | integers, min_size=1, max_size=2)),
    "struct": (
        pa.struct({"a": pa.string(), "b": pa.int64()}),
        st.fixed_dictionaries({"a": texts, "b": integers}),
    ),
    "unsigned": (pa.uint64(), st.integers(0, 2**64 - 1)),
    "bytes": (pa.binary(), st.binary(max_size=4)),
    "category": (pa.dictionary(pa.int8(), pa.string()), texts),
    "time": (pa.timestamp("us"), st.datetimes()),
    "date": (pa.date32(), st.dates()),
    "duration": (pa.duration("us"), st.timedeltas(dt.timedelta(0), dt.timedelta(99))),
    "decimal": (pa.decimal128(30, 2), st.decimals(-(10**25), 10**25, places=2)),
    "uuid": (pa.uuid(), st.uuids().map(lambda each: each.bytes)),
    "map": (pa.map_(pa.string(), pa.int64()), st.dictionaries(texts, integers, max_size=2)),
}
JSON_KINDS = list(KINDS)[:8]
ARRAY_KINDS = ["text", "integer", "float", "boolean", "unsigned", "bytes"]


def table(column):
    return pa.table({NAME: column, "embedding": list(X[:ROWS])})


def save_arrow(path, column):
    with pa.ipc.new_file(path, table(column).schema) as writer:
        writer.write_table(table(column), 4)


def save_csv(path, column):
    with open(path, "w", newline="", encoding="utf-8") as file:
        rows = zip(column.to_pylist(), *X[:ROWS].T, strict=True)
        writer = csv.writer(file, delimiter="\t" if path.endswith("tsv") else ",")
        writer.writerows([[NAME, *(f"d{i}" for i in range(6))], *rows])


def save_jsonl(path, column):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in table(column).to_pylist()))


def save_words(path, column):
    rows = zip(column.to_pylist(), X[:ROWS], strict=True)
    lines = [f"{ROWS} 6", *(" ".join([word, *map(str, row)]) for word, row in rows)]
    Path(path).write_bytes("\n".join(lines).encode())


def array(column):
    return np.array(column.to_pylist(), "u8" if column.type == pa.uint64() else None)


def save_records(path, column):
    np.save(path, np.rec.fromarrays([array(column), X[:ROWS]], dtype=_fields(array(column))))


def _fields(cells):
    return [(NAME, cells.dtype), ("embedding", "f4", 6)]


def save_hdf5(path, column):
    with h5py.File(path, "w") as file:
        cells = array(column)
        file[NAME] = cells.astype("O") if cells.dtype.kind == "U" else cells
        file["embedding"] = X[:ROWS]


SAVERS = {
    "parquet": (lambda path, c: pq.write_table(table(c), path, row_group_size=4), list(KINDS)),
    "arrow": (save_arrow, list(KINDS)),
    "jsonl": (save_jsonl, JSON_KINDS),
    "csv": (save_csv, ["text", "numerals"]),
    "tsv": (save_csv, ["text"]),
    "vec": (save_words, ["text"]),
    "npz": (lambda path, c: np.savez(path, **{NAME: array(c)}, embedding=X[:ROWS]), ARRAY_KINDS),
    "npy": (save_records, ARRAY_KINDS),
    "h5": (save_hdf5, ARRAY_KINDS),
}
OUTPUTS = ["parquet", "arrow", "jsonl", "csv", "tsv", "npz", "h5"]


def load(path, name):
    """Return the vectors, and the cells of a column."""
    ending = path.rpartition(".")[2]
    if ending in ("parquet", "arrow"):
        whole = pq.read_table(path) if ending == "parquet" else pa.ipc.open_file(path).read_all()
        columns = whole.to_pydict()
    elif ending == "npz":
        columns = {key: cells.tolist() for key, cells in np.load(path).items()}
    elif ending == "h5":
        with h5py.File(path) as file:
            columns = {
                key: (node.asstr() if node.dtype.hasobject else node)[:].tolist()
                for key, node in file.items()
            }
    else:
        with open(path, newline="", encoding="utf-8") as file:
            rows = text_rows(file, ending)
        columns = {key: [row[key] for row in rows] for key in rows[0]}
    wide = [columns.pop(f"d{i}") for i in range(6) if "embedding" not in columns]
    rows = np.transpose(wide) if wide else columns.pop("embedding")
    vectors = np.array([json.loads(row) if isinstance(row, str) else row for row in rows], "f4")
    return vectors, columns[name]


def text_rows(file, ending):
    if ending == "jsonl":
        return [json.loads(line, parse_float=Decimal) for line in file]
    return list(csv.DictReader(file, delimiter="\t" if ending == "tsv" else ","))


def same(before, after):
    """Equal; or where only one side is text, the other's exact spelling."""
    if isinstance(after, dict):
        return before.keys() == after.keys() and all(same(before[k], after[k]) for k in after)
    if isinstance(before, (list, tuple)):
        return len(before) == len(after) and all(map(same, before, after))
    if isinstance(after, Decimal) and not isinstance(before, Decimal):
        after = float(after)
    if before is None or after is None:
        return before in (None, "") and after in (None, "")
    if isinstance(before, str):
        return before == (after.decode() if isinstance(after, bytes) else str(after))
    if isinstance(after, str):
        parse = {bool: json.loads, bytes: str.encode, dt.date: dt.date.fromisoformat}
        parse[dt.datetime] = dt.datetime.fromisoformat
        after = parse.get(type(before), type(before))(after)
    return before == after or (before != before and after != after)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    eraser = kram_cli.fit(X, {"age": X[:, 0]}, method="leace", holdout=0)
    eraser.save(path := tmp_path_factory.mktemp("model") / "m.kram")
    return path, eraser.transform(X[:ROWS])


def storable(cell, source):
    """Without what the input's own format cannot hold."""
    if isinstance(cell, bytes):
        return cell.rstrip(b"\0")
    if source == "vec":
        return "".join(filter(str.isprintable, cell)).replace(" ", "") or "a"
    return cell.replace("\0", "") if isinstance(cell, str) else cell


@st.composite
def columns(draw, source):
    kind, cells = KINDS[draw(st.sampled_from(SAVERS[source][1]))]
    if source == "jsonl" and kind == pa.float64():  # NaN is no JSON, and is read as null
        cells = st.floats(allow_nan=False, allow_infinity=False)
    if source in ("parquet", "arrow", "jsonl") and draw(st.booleans()):
        cells |= st.none()
    elif source not in ("parquet", "arrow", "jsonl"):
        cells = cells.map(lambda cell: storable(cell, source))
    return pa.array(draw(st.lists(cells, min_size=ROWS, max_size=ROWS)), kind)


@pytest.mark.parametrize("source", SAVERS)
@settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_rows_and_cells_come_back(source, data, model, kram, small_batches):
    column, name = data.draw(columns(source)), "word" if source == "vec" else NAME
    output = data.draw(st.sampled_from(OUTPUTS))
    folder = tempfile.mkdtemp(dir=".")
    given, written = f"{folder}/in.{source}", f"{folder}/out.{output}"
    SAVERS[source][0](given, column)
    run = kram("apply", model[0], given, "-o", written, "--keep", name, "--json", code=None)
    if run.code:
        assert run.code == 2 and f"column '{name}'" in run.err, run.err
        assert output not in ("parquet", "arrow") and not Path(written).exists()
        return
    vectors, cells = load(written, name)
    np.testing.assert_allclose(vectors, model[1], atol=1e-5)
    assert run.json["rows"] == ROWS
    before = column.to_pylist()
    if column.type == pa.binary() and source not in ("parquet", "arrow"):  # arrays' bytes are text
        before = [cell.decode(errors="backslashreplace") for cell in before]
    assert all(same(*pair) for pair in zip(before, cells, strict=True))
