"""What would tell a row's class although its vector does not."""

from collections.abc import Iterator

import numpy as np

from kram_cli.splits import factorize


def order_warnings(
    name: str,
    classes: np.ndarray,
    strata: np.ndarray,
    ids: np.ndarray | None,
    groups: np.ndarray | None,
) -> Iterator[str]:
    """`classes` is -1 for a row without a label. What a row's stratum tells is in the bound."""
    if groups is not None:  # a person's rows stand together, which tells nothing more
        first = np.unique(groups, return_index=True)[1]
        classes = np.where(np.isin(np.arange(len(classes)), first), classes, -1)
    if _follows_order(classes, strata, np.arange(len(classes))):
        yield (
            f"The order of the rows tells {name!r}, and the output keeps that order. The proof "
            "does not cover it: shuffle the rows before swapping."
        )
    if ids is None:
        return
    texts = ids.tolist()
    spellings = ((len(text), text) for text in texts), texts, (text[::-1] for text in texts)
    orders = (sorted(range(len(ids)), key=list(keys).__getitem__) for keys in spellings)
    if any(_follows_order(classes, strata, np.array(order)) for order in orders):
        yield (
            f"The ids tell {name!r}, and are copied to the output. The proof does not cover them: "
            "replace them with random ones before swapping."
        )


def _follows_order(classes: np.ndarray, strata: np.ndarray, order: np.ndarray) -> bool:
    """Whether a stratum's rows share a class with the next more or less often than by chance."""
    if not len(order := order[classes[order] >= 0]):
        return False
    order = order[strata[order].argsort(kind="stable")]
    strata, classes = strata[order], classes[order]
    cells = factorize(strata * (classes.max() + 1) + classes)
    chance = ((np.bincount(cells)[cells] - 1) / (np.bincount(strata)[strata] - 1).clip(1)).mean()
    same = (cells[1:] == cells[:-1])[strata[1:] == strata[:-1]]
    noise = np.sqrt(chance * (1 - chance) / max(len(same), 1))
    return len(same) > 0 and abs(same.mean() - chance) > max(4.5 * noise, 0.002)
