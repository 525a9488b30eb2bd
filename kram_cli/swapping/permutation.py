"""The secret random permutation of the labels, and the bounds that follow from it.

docs/release.md has the proof. A stratum is a set of rows that trade only among themselves.
"""

import hashlib
import secrets

import numpy as np

from kram_cli.errors import KramError

_SHORTEST_KEY = 16


def checked_key(key: bytes | str | None) -> bytes:
    if key is None:
        return secrets.token_bytes(32)
    key = key.encode() if isinstance(key, str) else key
    if not isinstance(key, bytes) or len(key) < _SHORTEST_KEY:
        raise KramError(
            f"The key must be at least {_SHORTEST_KEY} bytes of text or binary, or it could be "
            "guessed. Make one with: openssl rand -hex 32"
        )
    return key


def permuted(classes: np.ndarray, strata: np.ndarray, alone: float, key: bytes) -> np.ndarray:
    """(n,) the class assigned to each row's vector. A random share `alone` keeps its own.

    The order comes from SHAKE-256, so that rows of known class tell nothing of the others' order.
    """
    stream = hashlib.shake_256(hashlib.sha256(key).digest() + classes.astype("<i8").tobytes())
    order = np.lexsort((np.frombuffer(stream.digest(8 * len(classes)), "<u8"), strata))
    sizes = np.bincount(strata)
    rank = np.arange(len(order)) - (sizes.cumsum() - sizes)[strata[order]]
    # Of n - 1, since a row may also draw its own place in the permutation.
    shuffled = order[rank >= np.floor(alone * (sizes - 1))[strata[order]]]
    assigned = classes.copy()
    assigned[shuffled[np.lexsort((shuffled, strata[shuffled]))]] = classes[shuffled]
    return assigned


def class_bound(classes: np.ndarray, strata: np.ndarray, alone: float) -> float:
    """The expected leakage to an attacker who knows each vector's own class and stratum.

    Its holder has that class with probability `alone`, and otherwise a class of the stratum's.
    """
    counts = np.bincount(classes)
    _, cells, sizes = np.unique(strata * len(counts) + classes, False, True, True)
    drawn = (1 - alone) * sizes[cells] / np.bincount(strata)[strata] / counts[classes]
    likeliest = np.zeros(strata.max() + 1)
    np.maximum.at(likeliest, strata, drawn)
    recalls = np.maximum(drawn + alone / counts[classes], likeliest[strata]).sum()
    return round(float((recalls - 1) / (np.count_nonzero(counts) - 1)), 9) + 0.0


def number_bound(values: np.ndarray, bins: np.ndarray, strata: np.ndarray, alone: float) -> float:
    """The same for the R^2 of the worst of some columns. All variance within bins may be read."""
    centres = means_by(bins, values)[bins]
    readable = alone * centres + (1 - alone) * means_by(strata, centres)[strata]
    deviation = readable.std(0) + (values - centres).std(0)
    return round(float(min((deviation / values.std(0).clip(1e-300)).max(), 1) ** 2), 9)


def means_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(codes, k) the mean of (n, k) values for each code."""
    sums = np.stack([np.bincount(codes, column) for column in values.T], 1)
    return sums / np.bincount(codes).clip(1)[:, None]
