import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kram_cli.measure import neighbours

X = np.random.default_rng(0).standard_normal((300, 8), "f4")
Z = X[:, :6].copy()
IDS = np.array([f"[u{i:03}]" for i in range(300)])


def write(name, x, column="embedding", **columns):
    pq.write_table(pa.table({column: list(x), **columns}), name)
    return name


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    write("x.parquet", X, id=IDS)
    np.save("z.npy", Z)


def test_sides_may_differ_in_width_and_format(kram):
    with h5py.File("z.h5", "w") as file:
        file["vectors"] = Z
    expected = neighbours.align(X, Z, [10, "50%"], metric="cosine").to_dict()
    for after in ("z.npy", "z.h5"):
        run = kram("align", "x.parquet", after, "-k", 10, "-k", "50%", "--metric=cosine", "--json")
        assert run.json == expected
    assert list(expected["alignment"][0]) == ["k", "score", "interval", "chance"]
    assert (expected["rows"], expected["metric"]) == (300, "cosine")


def test_ids_pair_rows_in_any_order_and_the_rest_are_counted(kram):
    order = np.random.default_rng(1).permutation(np.arange(50, 300))
    write("z.parquet", [*Z[order], Z[0]], key=[*IDS[order], "a stranger"])
    run = kram("align", "x.parquet", "z.parquet", "--id", "id=key", "--json")
    expected = neighbours.align(X[50:], Z[50:])
    assert run.json["alignment"] == expected.to_dict()["alignment"]
    row = expected.most_changed[0].row + 50
    assert (run.json["most_changed"][0]["row"], run.json["most_changed"][0]["id"]) == (
        row,
        IDS[row],
    )
    assert "50 rows with no original" in run.err and "1 row with no original" in run.err
    kram("align", "x.parquet", "z.parquet", "--id", "id=key", "--min-score", 0.1, code=4)


def test_shuffled_duplicates_still_score_one(kram):
    x, order = np.repeat(X[:75], 4, 0), np.random.default_rng(1).permutation(300)
    sides = write("a.parquet", x, id=IDS), write("b.parquet", x[order], id=IDS[order])
    assert kram("align", *sides, "--id", "id", "--json").json["alignment"][0]["score"] > 0.995


def test_the_table_gives_chance_and_the_changed_rows_as_text(kram):
    out = kram("align", "x.parquet", write("z.parquet", Z, id=IDS), "--id", "id", "-v").out
    result = neighbours.align(X, Z)
    assert f"{result.scores[0].score:.3f}" in out and "0.033" in out
    assert IDS[result.most_changed[0].row] in out


def test_min_score_sets_the_exit_code(kram):
    def gate(score, code, *more):
        return kram("align", "x.parquet", "z.npy", "--min-score", score, "--json", *more, code=code)

    assert gate(0.3, 0).json["verdict"] == "pass"
    assert gate(0.9, 3).json["verdict"] == "fail"
    sample = gate(neighbours.align(X, Z, queries=20).scores[0].score, 4, "--queries", 20)
    assert sample.json["queries"] == 20


def test_embedding_names_a_column_on_one_side_or_on_each(kram):
    write("both.parquet", X, "raw", clean=list(Z))
    expected = neighbours.align(X, Z).to_dict()
    assert kram("align", "both.parquet", "z.npy", "--embedding", "raw", "--json").json == expected
    run = kram("align", "both.parquet", "both.parquet", "--embedding", "raw=clean", "--json")
    assert run.json == expected
    assert "typo" in kram("align", "x.parquet", "z.npy", "--embedding", "typo", code=2).err


@pytest.mark.parametrize(
    ("rows", "ids", "options", "cause"),
    [
        (Z[:200], IDS[:200], [], "match them with --id"),
        (Z, np.char.upper(IDS), ["--id", "id"], "match no id in z.parquet"),
        (Z, IDS[np.arange(300) // 2], ["--id", "id"], "ids repeat in z.parquet"),
        (np.where(Z > 3, np.nan, Z), IDS, [], "NaN"),
        (Z, IDS, ["-k", 300], "smaller k"),
    ],
)
def test_bad_input_is_refused(kram, rows, ids, options, cause):
    run = kram("align", "x.parquet", write("z.parquet", rows, id=ids), *options, code=2)
    assert cause in run.err and not run.out


def test_the_screen_is_short_and_has_each_classs_recall(kram):
    side = np.where(X[:, 0] > 0, "right", "left")
    np.save("noisy.npy", X + np.random.default_rng(1).standard_normal(X.shape, "f4") / 2)
    command = "align", write("sides.parquet", X, side=side), "noisy.npy", "--concept", "side"
    run, raw = kram(*command), kram(*command, "--json").json["search"]["raw_queries"]
    lines = run.out.splitlines()
    assert not run.err and len(lines) <= 20
    assert lines[0] == f"A search still finds {raw['recall']:.0%} of its top ten results."
    for value, recall in raw["by_class"]["side"].items():
        assert any(value in line and f"{recall:.0%}" in line for line in lines)
