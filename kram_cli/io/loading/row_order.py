"""Whether tables that are paired by position have their rows in one order.

Shuffled labels hide any concept, so an audit of them would pass. A key of one name in two orders
is proof, and is refused. Any other sign withholds a pass.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.io.loading.labels import FILE_NAME, LabelTable
from kram_cli.io.loading.warnings import InputWarning
from kram_cli.io.names import leaf
from kram_cli.io.writing import cells

INSIST = "If the rows do go together as they stand, add --by-position."
_ID = re.compile(r"(?:.*[\W_])?(?i:id|uid|uuid|guid|key)|.*[a-z]I[dD]")
_INDEX = re.compile(r"column1|unnamed0|indexlevel0|index|idx|row(id|num|number|names?|index)?")
_SEVERAL = 8
"""With this many distinct values, two columns do not have the same counts of each by chance."""
_COORDINATES = 32
"""More columns than this, whose names differ only in a number, are no keys."""
_DECORATIONS = (
    r"^\S*[/\\]|\.[a-z][a-z0-9]{1,6}$",  # images/17.jpg
    r"[t ]00:00:00|(\.0+)?(z|[+-]00:00)?$",  # midnight, UTC and 17.0
    r"^([a-z]+[-_ ]\b)?0*",  # request-17 and 0017
)


class Key(NamedTuple):
    """A column's values, whatever their type, letter case and decorations."""

    column: str
    hashes: np.ndarray
    """(rows,) int64; 0 where there is no value."""
    values: np.ndarray
    counts: np.ndarray
    is_text: bool
    ascending: bool

    @property
    def name(self) -> str:
        name = re.sub(r"[\W_]", "", leaf(self.column).rpartition(".")[2]).casefold()
        return "index" if _INDEX.fullmatch(name) else name

    @property
    def distinct(self) -> bool:
        return len(self.values) >= max(
            self.counts.sum() / 2, 1 if _ID.fullmatch(self.column) else _SEVERAL
        )


def check_order(
    tables: Sequence[LabelTable], unordered: Sequence[str]
) -> tuple[list[InputWarning], bool]:
    """Warnings, and whether a key confirms the first table's order.

    `unordered` names the tables whose rows stand in the order of their names.
    """
    keys = {table.name: list(_keys(table)) for table in tables} if len(tables) > 1 else {}
    warnings, confirmed = [], set()
    for ours, theirs in combinations(keys, 2):
        pairs = list(product(keys[ours], keys[theirs]))
        agreeing = [(a, b) for a, b in pairs if _agreement(a, b) > 0.99 and not _moved(a, b)]
        if any(a.distinct and a.name != "index" for a, _ in agreeing):
            confirmed |= {ours, theirs}
        # Ids in ascending order prove nothing: they may have been numbered after a shuffle.
        if any(a.distinct and not a.ascending for a, _ in agreeing):
            continue
        # A column that agrees with one is not the twin of another, as `id` is not of `parent_id`.
        taken = {
            id(key)
            for pair in agreeing
            for key in pair
            if key.is_text or pair[0].name == pair[1].name
        }
        conflicts = [(a, b) for a, b in pairs if not {id(a), id(b)} & taken and _moved(a, b)]
        if conflicts:
            a, b = max(conflicts, key=lambda pair: (pair[0].distinct, pair[0].name == pair[1].name))
            warnings.append(_other_order(a, b, ours, theirs))
        elif differ := [
            a
            for a, b in pairs
            if a.name == b.name and _ID.fullmatch(a.column) and _agreement(a, b) < 0.99
        ]:
            message = f"{theirs} was matched by position, but its {differ[0].column!r} differs from"
            warnings.append(InputWarning(f"{message} that of {ours}. Check that they go together."))
    for name in keys.keys() - confirmed:
        for key in (key for key in keys[name] if key.name == "index" and _is_permutation(key)):
            message = f"{name} numbers its rows in {key.column!r}, in another order than they stand"
            warnings.append(InputWarning(f"{message} in. Sort it by that column. {INSIST}", True))
        if name in unordered:
            message = f"{name} has a file or dataset for each id, and rows were matched to them in"
            warnings.append(InputWarning(f"{message} the natural order of their names. Use --id."))
    return warnings, tables[0].name in confirmed


def _other_order(a: Key, b: Key, ours: str, theirs: str) -> InputWarning:
    row, proof = int((a.hashes != b.hashes).argmax()), a.distinct and a.name == b.name
    key = a.column if a.column.casefold() == b.column.casefold() else f"{a.column}={b.column}"
    message = (
        f"{theirs} {'is' if proof else 'may be'} in another order than {ours}: its {b.column!r} "
        f"has the values of the other's {a.column!r} in other rows, as row {row:,} shows. If those "
        f"are ids, match the rows with --id {shlex.quote(key)}. {INSIST}"
    )
    if proof:
        raise KramError(message)
    return InputWarning(message, blocks_pass=True)


def _agreement(a: Key, b: Key) -> float:
    both = (a.hashes != 0) & (b.hashes != 0)
    return float((a.hashes == b.hashes)[both].mean()) if both.any() else 0.0


def _moved(a: Key, b: Key) -> bool:
    """Whether two columns hold the same values in different rows."""
    if a.distinct != b.distinct or (a.ascending and b.ascending and not a.is_text):
        return False  # the second is row numbers from 0 and from 1
    shared, ours, theirs = np.intersect1d(a.values, b.values, True, True)
    sizes = (a.counts.sum(), b.counts.sum())
    overlap = np.minimum(a.counts[ours], b.counts[theirs]).sum()
    if a.distinct:
        enough = min(sizes) / 2 if a.name == b.name else max(sizes) * (0.5 if a.is_text else 0.9)
        rows = np.isin(a.hashes, shared) & (b.hashes != 0)
        return bool(overlap >= enough and (a.hashes != b.hashes)[rows].any())
    # Ten folds and ten balanced classes have the same counts by design.
    telling = (
        a.is_text or a.name == b.name or len(shared) >= _SEVERAL * (1 + (not np.ptp(a.counts)))
    )
    return bool(telling and overlap == max(sizes) and _agreement(a, b) < 0.9)


def _is_permutation(key: Key) -> bool:
    """Whether it is the numbers from 0 or 1, out of order."""
    in_sequence = key.values[-1] - key.values[0] + 1 == len(key.hashes) >= _SEVERAL
    return bool(in_sequence and key.distinct and key.values[0] <= 2 and not key.ascending)


def _keys(table: LabelTable) -> Iterator[Key]:
    families = Counter(re.sub(r"\d+", "", name) for name in table.schema.names)
    names = [
        each.name
        for each in table.schema
        if families[re.sub(r"\d+", "", each.name)] <= _COORDINATES
        and not pa.types.is_nested(getattr(each.type, "storage_type", each.type))
    ]
    parts: dict[str, list[np.ndarray]] = {}
    for group in [names, *([name] for name in names)]:
        if group and not parts.keys() >= {*group}:
            with suppress(KramError):  # a column that nobody asked for need not be readable
                batches = [[*map(_hashes, batch.columns)] for batch in table.batches(group)]
                parts |= dict(zip(group, map(list, zip(*batches, strict=True)), strict=False))
    if len(table.sources) > 1 and not table.find(FILE_NAME):
        parts[FILE_NAME] = [_hashes(table.ids(FILE_NAME))]
    for name, chunks in parts.items():
        hashes = np.concatenate(chunks)
        values, counts = np.unique(hashes[hashes != 0], return_counts=True)
        is_text = bool(values.min(initial=0) < 0)
        if len(values) > 1:
            yield Key(name, hashes, values, counts, is_text, bool((np.diff(hashes) >= 0).all()))


def _hashes(column: pa.Array) -> np.ndarray:
    """A whole number is itself plus 1, as are true and false. Text has a negative hash."""
    column = cells.plain(column)
    if "binary" in str(column.type):
        column = pa.array([x and x[:256].decode("latin-1") for x in column.to_pylist()], cells.TEXT)
    text = pc.utf8_lower(
        pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(cells.as_text(column), 0, 256))
    )
    filled = pc.not_equal(text, "").fill_null(False).to_numpy(zero_copy_only=False)
    text = pc.replace_substring_regex(text.fill_null(""), r"^(true|yes)$", "1")
    for pattern in (r"^(false|no)$", *_DECORATIONS):
        text = pc.replace_substring_regex(text, pattern, "")
    coded = pc.replace_substring_regex(text, r"(\d)t(\d\d:)", r"\1 \2").dictionary_encode()
    words = coded.dictionary.to_pylist()
    hashes = [
        1 + int(w or 0) if re.fullmatch("[0-9]{0,18}", w) else -1 - hash(w) % 2**62 for w in words
    ]
    return np.array(hashes, np.int64)[coded.indices.to_numpy()] * filled
