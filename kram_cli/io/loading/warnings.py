"""Signs that an input does not hold what it seems to, so that it would look cleaner than it is."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kram_cli.core.limits import MAX_CLASSES
from kram_cli.core.wording import listed
from kram_cli.data.concepts import FEW_INTEGERS, Concept
from kram_cli.io import vectors
from kram_cli.io.choice import misnamed
from kram_cli.io.inputs import Input
from kram_cli.io.values import MAYBE_MISSING, has_label

_CODE = re.compile(r"-[1-9]|-?(9+[6-9]|7{2,}|8{2,})|-6{2,}|255|32767|-32768|65535|-?214748364[78]")
"""What surveys and instruments write for no answer."""
_ROWS = 4096
"""Rows that are enough to tell what kind of numbers a column has."""
_ENOUGH = 20
"""Rows with which a class that is plain to see is found."""


class InputWarning(NamedTuple):
    message: str
    blocks_pass: bool = False


def about_concept(concept: Concept, stated: bool) -> Iterator[InputWarning]:
    """Labels that are probably not labels. `stated` is whether the user gave the kind."""
    if concept.categorical:
        yield from map(InputWarning, _odd_classes(concept))
        return
    for name, values in zip(concept.levels, concept.values.T, strict=True):
        values = values[~np.isnan(values)][: 50 * _ROWS]
        if codes := _codes(values):
            flags = " ".join(f"--missing {code:.17g}" for code in codes)
            insist = "" if stated else f"; if it is a value, write {concept.name}:{concept.kind}"
            yield InputWarning(
                f"{name!r} is {' or '.join(f'{code:.17g}' for code in codes)} in "
                f"{np.isin(values, codes).mean():.1%} of rows, apart from its other values. A code "
                f"for no answer hides leakage: if it is one, add {flags}{insist}.",
                blocks_pass=not stated,
            )
            return


def _codes(values: np.ndarray) -> list[float]:
    """Up to three values at each end that stand apart, and look like codes or are common."""
    distinct, counts = np.unique(values, return_counts=True)
    found: list[float] = []
    for _ in range(2):  # a code at one end hides the gap at the other
        for step in (1, -1):
            ends, sizes = distinct[::step], counts[::step]
            cut = next((n for n in (3, 2, 1) if _stand_apart(ends, sizes, n)), 0)
            found += ends[:cut].tolist()
            distinct, counts = ends[cut:][::step], sizes[cut:][::step]
    return sorted(found)


def _stand_apart(values: np.ndarray, counts: np.ndarray, n: int) -> bool:
    """Whether the first n of some sorted distinct values are codes."""
    rest = values[n:]
    if len(rest) < 5:
        return False
    gap, span = abs(rest[0] - values[n - 1]), abs(rest[-1] - rest[0])
    coded = [bool(_CODE.fullmatch(f"{value:.17g}")) for value in values[:n]]
    common = counts[:n] >= max(5, 0.01 * counts.sum())
    if gap > span and (coded | common).all() and (all(coded) or len(rest) > FEW_INTEGERS):
        return True
    if not all(coded) or counts[:n].sum() < max(3, 0.005 * counts.sum()):
        return False
    negative = (values[:n] < 0).all() and rest.min() >= 0
    if negative and (values[n - 1] < -1 or rest[0] > 0 or counts[n - 1] > 2 * counts[n]):
        return bool(gap > 1 or counts[:n].max() > 2 * counts[n])
    step = max(np.median(np.abs(np.diff(rest[:6]))), 0.2)  # -1 beside -0.8 is the end of a scale
    return bool(gap > 3 * step and counts[:n].sum() > counts[n] / 4)


def _odd_classes(concept: Concept) -> Iterator[str]:
    numbers = [int(level) for level in concept.levels if re.fullmatch(r"-?[0-9]{1,18}", level)]
    plain = [abs(n) for n in numbers if not _CODE.fullmatch(str(n))]
    codes = {str(n) for n in numbers if plain and abs(n) > max(plain) + 4}
    spellings: dict[str, list[str]] = {}
    for level in concept.levels:
        spellings.setdefault(level.casefold().rstrip("."), []).append(level)
        if level.casefold() in MAYBE_MISSING | {"unknown", "missing"} | codes:
            yield (
                f"{level!r} is taken as a class of {concept.name!r}. "
                f"If it means no label, add --missing {level!r}."
            )
    if twins := next((group for group in spellings.values() if len(group) > 1), None):
        yield f"{concept.name!r} has separate classes {listed(twins)}. If they are one, merge them."


def sampled_away(
    name: str, whole: Sequence[np.ndarray], sample: Sequence[np.ndarray], combined: bool
) -> Iterator[InputWarning]:
    """Classes and flags under half the average size, of which a sample kept few rows and not most.

    `whole` and `sample` hold the labels of each of a concept's columns.
    """

    def counts(columns: Sequence[np.ndarray]) -> Iterator[Counter]:
        known = np.all([has_label(each) for each in columns], axis=0)
        lines = [line for each in columns for line in np.atleast_2d(each[known].T)]
        for group in [lines] if combined else [[line] for line in lines]:
            numbers = (
                not combined
                and group[0].dtype != object
                and len(np.unique(group[0])) > FEW_INTEGERS
            )
            yield Counter() if numbers else Counter(zip(*(x.tolist() for x in group), strict=True))

    lost, every = [], list(counts(whole))
    for index, (before, kept) in enumerate(zip(every, counts(sample), strict=True)):
        if len(before) > MAX_CLASSES:
            continue
        for each, rows in before.items():
            if 2 * rows * len(before) < before.total() and kept[each] < min(_ENOUGH, rows / 2):
                level = "+".join(f"{v:g}" if isinstance(v, float) else v for v in each)
                lost.append(
                    (rows, kept[each], f"{level} in coordinate {index}" if every[1:] else level)
                )
    if not lost:
        return
    sizes, left, names = zip(*sorted(lost, reverse=True), strict=True)
    rarest, offered = min((n for n in sizes if n >= _ENOUGH), default=1), len(whole[0])
    needed = min(offered, max(2 * len(sample[0]), 2 * _ENOUGH * offered // rarest))
    yield InputWarning(
        f"The sample has too few rows to judge {listed(names, most=4)} of {name!r}: it keeps "
        f"{left[0]:,} of the {sizes[0]:,} with {names[0]!r}. Raise --max-rows to {needed:,}, or "
        "leave such classes out with --missing.",
        blocks_pass=sizes[0] >= _ENOUGH,
    )


def zero_vectors(x: np.ndarray) -> Iterator[InputWarning]:
    if zero := len(x) - np.count_nonzero(x.any(1)):
        yield InputWarning(
            f"{zero:,} of {len(x):,} rows are all-zero vectors, as a failed encoding leaves. If it "
            "failed more for some people, they give that away. Encode them again or remove them."
        )


def packed_bits(x: np.ndarray, given: Input) -> Iterator[InputWarning]:
    """Read as numbers, seven bits of each byte are all but hidden from a probe."""
    x = x[:: 1 + x.size // (64 * _ROWS)]
    element = vectors.element_type(given.schema.field(given.choice.columns[0]).type)
    if (x != np.round(x)).any():
        return
    low, high = float(x.min()), float(x.max())
    if pa.types.is_integer(element) and np.median(np.abs(x)) > 2**24:
        packed = True  # in 32 or 64 bits, of which a float32 has already lost some
    else:
        bits = next((b for b in (8, 16) if low >= -(2 ** (b - 1)) and high < 2**b), 0)
        packed = bool(bits) and high - low >= 2 ** (bits - 1) and _bits_alike(x, bits)
    if packed:
        floats = pa.types.is_floating(element)
        yield InputWarning(
            f"{given.embedding!r} looks like packed bits or other codes, which hide most of what "
            "they hold when they are read as numbers. Unpack them with "
            "np.unpackbits(x.view('uint8'), axis=1)"
            f"{'' if floats else '; if they are quantities, save them as floats'}.",
            blocks_pass=not floats,
        )


def _bits_alike(x: np.ndarray, bits: int) -> bool:
    """In a quantity the top two bits go together, as few values are extreme, and the last two not.

    Packed bits have no such order, however often each is set.
    """
    codes = x.astype(np.int64)

    def differ(bit: int) -> np.ndarray:
        return (((codes >> bit) ^ (codes >> (bit - 1))) & 1).mean(0)

    top, bottom = differ(bits - 1), differ(1)
    noise = 2.5 * np.hypot(top.std(), bottom.std()) / np.sqrt(x.shape[1])
    # Packed bits less 128, as some services give them, have the top bit the other way round.
    tops = [top.mean(), 1 - top.mean()] if x.min() < 0 else [top.mean()]
    return any(abs(each - bottom.mean()) <= 0.2 * bottom.mean() + noise for each in tops)


def left_out_columns(given: Input, x: np.ndarray, used: set[str]) -> Iterator[InputWarning]:
    """Number columns beside one column per coordinate, which may be coordinates too."""
    held, names = given.choice.columns, given.schema.names
    if len(held) == 1:
        return
    others = [name for name in names if name not in used and name not in set(held)]
    others = [name for name in others if vectors.layout_of([given.schema.field(name)] * 2)]
    with given.sample.open() as table:
        heads = table.head([name for name in others if name not in table.in_path], _ROWS)
    sizes = {}
    for name, cells in heads.items():
        values = vectors.WIDE.decode([cells], 1).values.astype(np.float64)
        if np.isfinite(values).all() and (values != np.round(values)).any():
            sizes[name] = np.sqrt(np.square(values).mean())
    scales = np.sqrt(np.square(x[:_ROWS], dtype=np.float64).mean(0))
    alike = {name for name, size in sizes.items() if scales.min() / 3 < size < scales.max() * 5}
    beside = set(held)
    for order in (names, names[::-1]):  # a run of such columns that touches the coordinates
        for earlier, name in pairwise(order):
            if name in alike and earlier in beside:
                beside.add(name)
    namesakes, named = misnamed(given.choice, given.schema), given.choice.named
    likely = [] if named else [name for name in others if name in beside or name in namesakes]
    if likely:
        yield InputWarning(
            f"The vectors are {given.embedding!r}, without the numbers in {listed(likely)} beside "
            f"them. State which columns are the vectors: --embedding "
            f"{','.join([*likely[:3], given.embedding])!r}, or --embedding {given.embedding!r}.",
            blocks_pass=True,
        )
    elif rest := [name for name in others if name in namesakes or (name in sizes and not named)]:
        yield InputWarning(
            f"The vectors are {given.embedding!r}, without the numbers in {listed(rest)}."
        )


def unrelated(x: np.ndarray, original: np.ndarray) -> bool:
    """Whether rows that are alike in one matrix are no more alike than others in the second."""
    rows = slice(None, None, 1 + len(x) // 500)
    grams = []
    for matrix in (x[rows], original[rows]):
        centred = matrix - matrix.mean(0, dtype=np.float64)
        centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-30
        grams.append((centred @ centred.T)[np.triu_indices(len(matrix), 1)])
    if len(x) < 100 or not (grams[0].std() and grams[1].std()):
        return False
    # In a random order the correlation of the cosines is about 1 / sqrt(pairs) in size.
    return bool(np.corrcoef(*grams)[0, 1] * np.sqrt(len(grams[0])) < 6)
