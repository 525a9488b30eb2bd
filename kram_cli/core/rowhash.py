"""Hashes of rows' float32 values, and a Bloom filter of them, which holds no row or id.

Saved models depend on every constant here, through their noise and their record of training rows.
"""

import numpy as np

_STEP = 0x9E3779B97F4A7C15
_BLOCK_VALUES = 1 << 16
_BITS_PER_ROW = 15
_PROBES = 10  # with 15 bits a row, fewer than 1 in 1,000 other rows is taken for a training row


def scramble(words: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finaliser, in which each output bit depends on every input bit."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def word_stream(seed: int, count: int) -> np.ndarray:
    """Return (count,) pseudo-random uint64, the same with every version of numpy."""
    start = scramble(np.array([seed], np.uint64))
    return scramble(start + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(_STEP))


def row_hashes(x: np.ndarray) -> np.ndarray:
    """Return (n,) uint64, equal for rows whose float32 values are equal."""
    weights = word_stream(0, x.shape[1]) | np.uint64(1)
    hashes = np.empty(len(x), np.uint64)
    step = max(1, _BLOCK_VALUES // max(1, x.shape[1]))
    for start in range(0, len(x), step):
        block = np.asarray(x[start : start + step], np.float32) + np.float32(0)  # -0.0 is 0.0
        bits = block.view(np.uint32)
        bits ^= bits >> np.uint32(16)  # short floats end in zeros, which would waste low bits
        hashes[start : start + step] = bits.astype(np.uint64) @ weights
    return scramble(hashes)


def _positions(x: np.ndarray, bits: int) -> np.ndarray:
    return scramble(row_hashes(x)[:, None] ^ word_stream(1, _PROBES)) % np.uint64(bits)


def remember(x: np.ndarray) -> np.ndarray:
    """Return the filter of the rows of `x`, as packed uint8."""
    bits = np.zeros(8 * (len(x) * _BITS_PER_ROW // 8 + 64), bool)
    bits[_positions(x, len(bits))] = True
    return np.packbits(bits)


def recall(packed: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return True for every row of `x` that was remembered, and for very few others."""
    bits = np.unpackbits(packed).astype(bool)
    return bits[_positions(x, len(bits))].all(1)


def beyond_chance(recalled: int, rows: int) -> bool:
    """Tell whether more of the rows were recalled than the filter's false matches can explain."""
    expected = rows / 1000
    return recalled > expected + 4 * expected**0.5 + 2
