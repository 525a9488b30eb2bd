from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import pytrec_eval

import kram_cli

RNG = np.random.default_rng(0)
X, QUERIES = RNG.standard_normal((400, 8), "f4"), RNG.standard_normal((60, 8), "f4")
Z = X + RNG.standard_normal(X.shape, "f4") / 2
IDS, NAMES = [f"d{row}" for row in range(400)], [f"q{row}" for row in range(60)]


def cosines(queries, rows):
    queries, rows = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (queries, rows))
    return queries @ rows.T


def top(queries, rows):
    return np.argsort(-cosines(queries, rows))[:, :10]


def test_the_figures_equal_a_search_by_brute_force():
    classes = np.where(X[:, 0] > 0.5, "a", "b")
    found = kram_cli.align(X, Z, query_file=QUERIES, concepts=classes).search.raw_queries
    before, after = top(QUERIES, X), top(QUERIES, Z)
    kept = np.array([np.isin(a, b) for a, b in zip(before, after, strict=True)])
    assert (found.recall, found.best_hit) == pytest.approx((kept.mean(), kept[:, 0].mean()))
    hundred = np.argsort(-cosines(QUERIES, Z))[:, :100]
    reranked = [np.isin(a, b) for a, b in zip(before, hundred, strict=True)]
    assert found.recall < found.recall_in_100 == pytest.approx(np.mean(reranked))
    by_class = {name: kept[classes[before] == name].mean() for name in "ab"}
    assert found.by_class["concept"] == pytest.approx(by_class)
    assert found.worst_class.value == min(by_class, key=by_class.get)
    old, new = (cosines(QUERIES, rows).max(1) for rows in (X, Z))
    assert found.top_score == pytest.approx(np.median(new), abs=1e-5)
    assert found.over_threshold == (new >= np.median(old)).mean()
    ratios = [(classes[after] == name).mean(1) / (classes == name).mean() for name in "ab"]
    assert found.skew == pytest.approx(np.log(np.max(ratios, 0)).mean())


def test_a_row_is_not_its_own_result():
    found = kram_cli.align(X, RNG.standard_normal(X.shape)).search
    assert (
        found.queries == 400 and found.before.top_score < 0.99 and found.raw_queries.recall < 0.06
    )


@pytest.mark.parametrize("layout", ["{} 0 {} {}", "{}\t{}\t{}"])
def test_ndcg_equals_trec_evals_with_graded_and_missing_judgments(
    kram, tmp_path, monkeypatch, layout
):
    monkeypatch.chdir(tmp_path)
    qrels = {
        name: {IDS[row]: int(RNG.integers(-1, 4)) for row in rows[::2]} | {"absent": 2}
        for name, rows in zip(NAMES[:50], top(QUERIES, X), strict=False)
    }
    qrels |= {"q50": {"d1": 0}, "another": {"d1": 1}}
    lines = [layout.format(q, d, grade) for q in qrels for d, grade in qrels[q].items()]
    Path("qrels").write_text("\n".join(["query-id\tcorpus-id\tscore"] * ("\t" in layout) + lines))
    for name, rows, ids in (("x", X, IDS), ("z", Z[::-1], IDS[::-1]), ("q", QUERIES, NAMES)):
        pq.write_table(pa.table({"v": list(rows), "id": ids}), f"{name}.parquet")
    command = "align", "x.parquet", "z.parquet", "--query-file", "q.parquet", "--qrels", "qrels"
    found = kram(*command, "--id", "id", "--json").json["search"]
    wanted = []
    for rows in (X, Z):
        scores = cosines(QUERIES, rows).tolist()
        run = {q: dict(zip(IDS, row, strict=True)) for q, row in zip(NAMES, scores, strict=True)}
        each = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10"}).evaluate(run).values()
        wanted.append(np.mean([query["ndcg_cut_10"] for query in each]))
    assert [found[key]["ndcg"] for key in ("before", "raw_queries")] == pytest.approx(wanted)
    low, high = found["raw_queries"]["ndcg_change"]
    assert low < wanted[1] - wanted[0] < high < 0
    assert "Add --id" in kram(*command, "--by-position", code=2).err
    recall = found["raw_queries"]["recall"]
    for floor, code in ((recall - 0.001, 0), (recall + 0.001, 3)):
        kram(*command, "--id", "id", "--min-recall", floor, code=code)


def test_a_model_adds_erased_queries():
    eraser = kram_cli.fit(X, X[:, 0], method="leace", holdout=0)
    z = eraser.transform(X)
    found = kram_cli.align(X, z, query_file=QUERIES, model=eraser).search.erased_queries
    pairs = zip(top(QUERIES, X), top(eraser.transform(QUERIES), z), strict=True)
    assert found.recall == pytest.approx(np.mean([np.isin(*pair) for pair in pairs]))
    with pytest.raises(kram_cli.KramError, match="one width"):
        kram_cli.align(X, X[:, :4], min_recall=0.5)
