"""Signs that an input does not hold what it seems to, so that it would look cleaner than it is."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kram_cli.core.wording import listed
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.data.labels import FEW_VALUES

INSIST = "If the rows do go together as they stand, add --by-position."

_CODE = re.compile(r"-[1-9]|-?(9+[6-9]|7{2,}|8{2,})|-6{2,}|255|32767|-32768|65535|-?214748364[78]")
"""These are what surveys and instruments write for no answer."""
_ENOUGH_ROWS = 20  # to find a class that is plain to see


class Facts(NamedTuple):
    """What the checks need to know of how the rows were given."""

    order_confirmed: bool
    """Ids, or the user, say that the original's rows are in the same order."""
    shuffled: str | None = None
    """The name of a table of labels whose own row numbers are out of order."""
    floats: bool = False
    """The vectors are stored as floats."""


def find(data: Dataset, facts: Facts) -> tuple[list[str], list[str]]:
    """Return the doubts, and the warnings that the user's own choices have made harmless."""
    doubts: list[str] = []
    warnings: list[str] = []
    for concept in data.concepts:
        (warnings if concept.stated else doubts).extend(_no_answer_codes(concept))
    for task in data.tasks:
        warnings += _no_answer_codes(task)
    (warnings if facts.floats else doubts).extend(_packed_bits(data.vectors, facts.floats))
    raw = data.vectors if data.original is None else data.original
    if data.original is not None and not facts.order_confirmed and _unrelated(data.vectors, raw):
        doubts.append(
            "Rows that are alike in the original are not alike in the vectors, so the two are "
            f"probably in another order. Put them in one order, or match them by id. {INSIST}"
        )
    labelled = [each for each in (*data.concepts, *data.tasks) if each.labelled.any()]
    matters = labelled or data.texts is not None
    if facts.shuffled and matters and not any(_follows(raw, each) for each in labelled):
        doubts.append(
            f"The rows of {facts.shuffled} are numbered in another order than they stand in. "
            f"Sort them by their index or id. {INSIST}"
        )
    if zero := len(raw) - np.count_nonzero(raw.any(1)):
        warnings.append(
            f"{zero:,} of {len(raw):,} rows are all-zero vectors, as a failed encoding leaves. If "
            "it failed more for some people, they give that away. Encode them again or remove them."
        )
    return doubts, warnings


def _no_answer_codes(concept: Concept) -> Iterator[str]:
    """Name frequent values that stand apart from the other numbers, as -99 does among ages."""
    if concept.categorical:
        return
    for name, column in zip(concept.levels, concept.values.T, strict=True):
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        kept = np.arange(len(values))
        for _ in range(4):  # Each end is tried twice, as a code at one hides the gap at the other.
            ends = (n for n in (3, 2, 1) if _stand_apart(values[kept], counts[kept], n))
            kept = kept[next(ends, 0) :][::-1]
        if codes := [f"{code:.17g}" for code in np.delete(values, kept)]:
            share = 1 - counts[kept].sum() / counts.sum()
            flags = " ".join(f"--missing {code}" for code in codes)
            insist = (
                "" if concept.stated else f"; if it is a value, write {concept.name}:{concept.kind}"
            )
            yield (
                f"{name!r} is {' or '.join(codes)} in {share:.1%} of rows, apart from its other "
                f"values. A code for no answer hides leakage: if it is one, add {flags}{insist}."
            )
            return


def _stand_apart(values: np.ndarray, counts: np.ndarray, n: int) -> bool:
    """Whether the first n of some sorted distinct values are codes for no answer."""
    rest = values[n:]
    frequent = max(5, 0.01 * counts.sum())
    if len(rest) < 5 or counts[:n].sum() < frequent:
        return False
    gap = abs(rest[0] - values[n - 1])
    known = np.array([bool(_CODE.fullmatch(f"{value:.17g}")) for value in values[:n]])
    if gap > abs(rest[-1] - rest[0]):
        return bool(
            known.all() or (len(rest) > FEW_VALUES and all(known | (counts[:n] >= frequent)))
        )
    if not known.all():
        return False
    if (values[:n] < 0).all() and rest.min() >= 0:
        return bool(gap > 1 or counts[:n].max() > 2 * counts[n])
    step = max(np.median(np.abs(np.diff(rest[:6]))), 0.2)  # -1 beside -0.8 is the end of a scale.
    return bool(gap > 3 * step and counts[:n].sum() > counts[n] / 4)


def sampled_away(whole: Concept, sample: Concept) -> Iterator[str]:
    """Name the small classes and rare flags of which a sample kept too few rows to judge them."""
    lost = []
    lines = (np.atleast_2d(each.values[each.labelled].T) for each in (whole, sample))
    for coordinate, (before, after) in enumerate(zip(*lines, strict=True)):
        values, sizes = np.unique(before, return_counts=True)
        if not whole.categorical and len(values) > FEW_VALUES:
            continue
        kept = np.bincount(values.searchsorted(after), minlength=len(values))
        small = (sizes >= _ENOUGH_ROWS) & (sizes < sizes.mean() / 2)
        for index in np.flatnonzero(small & (kept < np.minimum(_ENOUGH_ROWS, sizes / 2))):
            flag = f"{whole.levels[coordinate]} = {values[index]:g}"
            name = whole.levels[values[index]] if whole.categorical else flag
            lost.append((sizes[index], kept[index], name))
    if lost:
        sizes, kept, names = zip(*sorted(lost, reverse=True), strict=True)
        needed = min(len(whole), max(2 * len(sample), 2 * _ENOUGH_ROWS * len(whole) // sizes[-1]))
        yield (
            f"The sample has too few rows to judge {listed(names, most=4)} of {whole.name!r}: it "
            f"keeps {kept[0]:,} of the {sizes[0]:,} with {names[0]!r}. Raise --max-rows to "
            f"{needed:,}, or leave such classes out with --missing."
        )


def _packed_bits(x: np.ndarray, floats: bool) -> Iterator[str]:
    """Name whole numbers that hold packed bits, of which a probe sees hardly one in eight."""
    x = x[:: 1 + x.size // 2**18]
    if (x != np.round(x)).any():
        return
    bits = next((b for b in (8, 16) if x.min() >= -(2 ** (b - 1)) and x.max() < 2**b), 0)
    words = not floats and np.median(np.abs(x)) > 2**24  # These are 32 or 64 bits each.
    if words or (bits and np.ptp(x) >= 2 ** (bits - 1) and _bits_alike(x, bits)):
        yield (
            "The vectors look like packed bits or other codes, which hide most of what they hold "
            "when they are read as numbers. Unpack them with np.unpackbits(x.view('uint8'), "
            f"axis=1){'' if floats else '; if they are quantities, save them as floats'}."
        )


def _bits_alike(x: np.ndarray, bits: int) -> bool:
    """Whether the top two bits differ as often as the last two. In a quantity they do not."""
    codes = x.astype(np.int64)
    changes = codes ^ (codes >> 1)
    top = ((changes >> (bits - 2)) & 1).mean(0)
    bottom = (changes & 1).mean(0)
    noise = 2.5 * np.hypot(top.std(), bottom.std()) / np.sqrt(x.shape[1])
    # Packed bits less 128, as some services give them, have the top bit the other way round.
    tops = [top.mean(), 1 - top.mean()] if x.min() < 0 else [top.mean()]
    return any(abs(each - bottom.mean()) <= 0.2 * bottom.mean() + noise for each in tops)


def _unrelated(x: np.ndarray, original: np.ndarray) -> bool:
    """Whether rows that are alike in the original are no more alike than others in `x`."""
    if len(x) < 100:
        return False
    cosines = []
    for matrix in (x, original):
        rows = matrix[:: 1 + len(x) // 500]
        centred = rows - rows.mean(0, dtype=np.float64)
        centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-30
        cosines.append((centred @ centred.T)[np.triu_indices(len(rows), 1)])
    # In a random order the correlation of the cosines is about 1 / sqrt(pairs) in size.
    varied = cosines[0].std() and cosines[1].std()
    return bool(varied and np.corrcoef(*cosines)[0, 1] * np.sqrt(len(cosines[0])) < 6)


def is_shuffled_index(numbers: np.ndarray) -> bool:
    """Whether these are all of the row numbers from 0 or 1, out of order."""
    ordered = np.sort(numbers)
    complete = len(numbers) >= 8 and ordered[0] in (0, 1) and (np.diff(ordered) == 1).all()
    return bool(complete and (numbers != ordered).any())


def _follows(x: np.ndarray, concept: Concept) -> bool:
    """Whether labels covary with the vectors far more than labels in another order would."""
    rows = np.flatnonzero(concept.labelled)[:: 1 + x.size // 2**23]
    values = concept.values[rows]
    target = values == np.bincount(values).argmax() if concept.categorical else values[:, 0]
    columns = np.column_stack([target, x[rows]]).astype(np.float64)
    columns = (columns - columns.mean(0)) / (columns.std(0) + 1e-30)
    correlations = columns[:, 0] @ columns[:, 1:] / len(rows)
    return bool(np.square(correlations).mean() * len(rows) > 4 + 16 / x.shape[1])
