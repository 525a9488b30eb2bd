import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import kram_cli


@pytest.fixture(scope="module")
def texts():
    """Match sets of one to fifteen rows, in no order, among rows with no match value."""
    rng = np.random.default_rng(0)
    sets = rng.permutation(np.repeat(np.arange(60), rng.integers(1, 16, 60)))
    x = rng.standard_normal((60, 6))[sets] + 0.5 * rng.standard_normal((len(sets), 6))
    return x, np.where(rng.random(len(sets)) < 0.2, np.nan, sets)


def test_hit_and_ndcg_agree_with_brute_force_and_scikit_learn(texts):
    x, match = texts
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    similar, relevant = unit @ unit.T - 9 * np.eye(len(x)), match == match[:, None]
    np.fill_diagonal(relevant, False)
    asks, side = relevant.any(1), x[:, 0] > 0
    found = kram_cli.align(x[:, :2], x, match=match, concepts={"side": side}).retrieval
    assert found.queries == asks.sum()
    assert found.hit == pytest.approx(relevant[np.arange(len(x)), similar.argmax(1)][asks].mean())
    assert found.ndcg == pytest.approx(ndcg_score(relevant[asks], similar[asks], k=10))
    assert found.before.interval[1] < found.interval[0] < found.ndcg < found.interval[1]
    rows = asks & side
    assert found.classes[1]["ndcg"] == pytest.approx(
        ndcg_score(relevant[rows], similar[rows], k=10)
    )


def test_a_column_without_matches_is_refused(texts):
    with pytest.raises(kram_cli.KramError, match="No two of these rows"):
        kram_cli.align(texts[0], texts[0], match=np.arange(len(texts[0])))
