"""A seeded sample of rows that is fair to each concept."""

import numpy as np


def draws(rows: int, seed: int, together: np.ndarray | None, most: int) -> np.ndarray:
    """Return a uniform number for each row.

    Rows with one code from 0 get nearly the same number, in parts of at most `most` rows.
    """
    rng = np.random.default_rng(seed)
    own = rng.random(rows)
    if together is None:
        return own
    order = together.argsort(kind="stable")
    earlier = np.empty(rows, np.int64)
    earlier[order] = np.arange(rows) - together[order].searchsorted(together[order])
    cluster = np.unique(together * rows + earlier // most, return_inverse=True)[1]
    return np.where(together < 0, own, rng.random(rows)[cluster] + own / 2**30)


def sample(labelled: np.ndarray, draws: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending indexes of `size` rows, and whether each is in each concept's sample.

    `labelled` is (rows, concepts). Each concept gets its labelled rows with the lowest draws, in
    equal numbers as far as it has them, and rows with no label fill any room that is left. A row
    that was chosen for another concept's sake is not in this one's sample.
    """
    order = draws.argsort(kind="stable")
    known = labelled[order]
    ranks = np.where(known, known.cumsum(0) - 1, len(order) + np.arange(len(order))[:, None])
    by_rank = ranks.min(1, initial=2 * len(order)).argsort(kind="stable")
    chosen = by_rank[:size][order[by_rank[:size]].argsort()]
    first_left_out = ranks[by_rank[size:]].min(0, initial=len(order))
    return order[chosen], known[chosen] & (ranks[chosen] < first_left_out)
