"""Which rows a model trained on, kept as a Bloom filter so that the model holds no row or id."""

import numpy as np

from kram_cli.core.rowhash import row_hashes, scramble, word_stream

_BITS_PER_ROW = 15
_PROBES = 10  # with 15 bits a row, fewer than 1 in 1,000 other rows is taken for a training row


def _positions(x: np.ndarray, bits: int) -> np.ndarray:
    return scramble(row_hashes(x)[:, None] ^ word_stream(1, _PROBES)) % np.uint64(bits)


def remember(x: np.ndarray) -> np.ndarray:
    """The filter of the rows of `x`, as packed uint8."""
    bits = np.zeros(8 * (len(x) * _BITS_PER_ROW // 8 + 64), bool)
    bits[_positions(x, len(bits))] = True
    return np.packbits(bits)


def recall(packed: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(n,) True for every row of `x` that was remembered, and for very few others."""
    bits = np.unpackbits(packed).astype(bool)
    return bits[_positions(x, len(bits))].all(1)
