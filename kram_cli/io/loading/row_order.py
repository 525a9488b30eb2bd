"""Whether tables that are paired by position have their rows in one order.

Shuffled labels hide any concept, so an audit of them would pass. Ids of one name in two orders are
proof, and are refused. Any other sign is a doubt.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.data.doubts import INSIST, Facts, is_shuffled_index
from kram_cli.data.labels import as_text
from kram_cli.io import vectors
from kram_cli.io.inputs import Input
from kram_cli.io.tables import FILE_NAME, LabelTable

_ID = re.compile(r"(?:.*[\W_])?(?i:id|uid|uuid|guid|key)|.*[a-z]I[dD]")
_INDEX = re.compile(r"column[01]|unnamed0|indexlevel0|index|idx|row(id|num|number|names?|index)?")
_RANK = re.compile("rank|order$|position|place|priority|seq")
"""Such a column holds the row numbers in another order by its nature."""
_SEVERAL = 8
"""With this many distinct values, two columns do not have the same counts of each by chance."""
_COORDINATES = 32
"""More columns than this, whose names differ only in a number, are no keys."""
_SPELLINGS = {
    r"^(true|yes)$": "1",
    r"^(false|no)$": "0",
    r"^\S*[/\\]|\.[a-z][a-z0-9]{1,6}$": "",  # images/17.jpg
    r"[t ]00:00:00|(\.0+)?(z|[+-]00:00)?$": "",  # midnight, UTC and 17.0
    r"^([a-z]+[-_ ]\b)?0*": "",  # request-17 and 0017
    r"(\d)t(\d\d:)": r"\1 \2",
}


class Key:
    """A column's values, whatever their type, letter case and decorations."""

    def __init__(self, column: str, hashes: np.ndarray) -> None:
        self.column = column
        self.hashes = hashes
        self.values, self.counts = np.unique(hashes[hashes != 0], return_counts=True)
        self.is_text = bool(hashes.min(initial=0) < 0)
        self.ascending = bool((np.diff(hashes) >= 0).all())
        name = re.sub(r".*[/.]|[\W_]", "", column).casefold()
        self.name = "index" if _INDEX.fullmatch(name) else name
        self.is_id = bool(_ID.fullmatch(column))
        fewest = 1 if self.is_id else _SEVERAL
        self.distinct = len(self.values) >= max(self.counts.sum() / 2, fewest)


def check_order(tables: Sequence[LabelTable], by_position: bool) -> tuple[list[str], Facts]:
    """Compare every two tables' columns, unless the user insists on pairing them by position.

    Return the doubts, and what the checks of the vectors need to know of the order.
    """
    unordered = [table.name for table in tables if not table.sources[0].ordered]
    if unordered and len(tables) > 1:
        raise KramError(
            f"{unordered[0]} is a database table, whose rows have no order, so it cannot be paired "
            "with another input by position. Match the rows with --id COLUMN."
        )
    if by_position or len(tables) == 1:
        return [], Facts(order_confirmed=True)
    keys = [list(_keys(table)) for table in tables]
    doubts: list[str] = []
    confirmed = []
    for i, j in combinations(range(len(tables)), 2):
        pairs = list(product(keys[i], keys[j]))
        agreeing = [
            a for a, b in pairs if a.distinct and _agreement(a, b) > 0.99 and not _moved(a, b)
        ]
        if any(key.name != "index" for key in agreeing):
            confirmed.append((i, j))
        # Ids in ascending order prove nothing: they may have been numbered after a shuffle.
        if all(key.ascending for key in agreeing):
            doubts += _conflict(pairs, tables[i].name, tables[j].name)
    shuffled = None
    for i in sorted(set(range(len(tables))).difference(*confirmed)):
        table = tables[i]
        numbered = (key for key in keys[i] if key.name == "index" or key.is_id)
        if any(is_shuffled_index(key.hashes - 1) for key in numbered):
            shuffled = table.name
        if isinstance(table, Input) and (table.named_rows or 2 < len(table.sources) == table.rows):
            doubts.append(
                f"{table.name} has a file or a dataset for each id, so its rows have no order "
                "that another table could follow. Match them with --id. If that table follows "
                "the natural order of their names, add --by-position."
            )
    return doubts, Facts((0, len(tables) - 1) in confirmed, shuffled)


def _conflict(pairs: list[tuple[Key, Key]], ours: str, theirs: str) -> Iterator[str]:
    """Yield a doubt if two columns hold the same values in other rows, or two ids differ."""
    if moved := [(a, b) for a, b in pairs if _moved(a, b)]:
        a, b = max(moved, key=lambda pair: (pair[0].distinct, pair[0].name == pair[1].name))
        proof = a.distinct and a.name == b.name
        key = a.column if a.column.casefold() == b.column.casefold() else f"{a.column}={b.column}"
        message = (
            f"{theirs} {'is' if proof else 'may be'} in another order than {ours}: its "
            f"{b.column!r} has the values of the other's {a.column!r} in other rows, as row "
            f"{(a.hashes != b.hashes).argmax():,} shows. If those are ids, match the rows with "
            f"--id {shlex.quote(key)}. {INSIST}"
        )
        if proof:
            raise KramError(message)
        yield message
    for a, b in pairs:
        renumbered = a.ascending and (np.abs(a.hashes - b.hashes) <= 1).all()
        if a.is_id and a.name == b.name and _agreement(a, b) < 0.99 and not renumbered:
            yield f"{theirs} and {ours} differ in {a.column!r}, as other rows would. {INSIST}"


def _agreement(a: Key, b: Key) -> float:
    both = (a.hashes != 0) & (b.hashes != 0)
    return float((a.hashes == b.hashes)[both].mean()) if both.any() else 0.0


def _moved(a: Key, b: Key) -> bool:
    """Whether two columns hold the same values in different rows."""
    if a.distinct != b.distinct or (a.ascending and b.ascending and not a.is_text):
        return False  # The second case is row numbers from 0 and from 1.
    same_name = a.name == b.name
    shared, ours, theirs = np.intersect1d(a.values, b.values, return_indices=True)
    sizes = (a.counts.sum(), b.counts.sum())
    overlap = np.minimum(a.counts[ours], b.counts[theirs]).sum()
    if a.distinct:
        if not same_name and not a.is_text and _RANK.search(b.name if a.ascending else a.name):
            return False
        enough = min(sizes) / 2 if same_name else max(sizes) * (0.5 if a.is_text else 0.9)
        rows = np.isin(a.hashes, shared) & (b.hashes != 0)
        return bool(overlap >= enough and (a.hashes != b.hashes)[rows].any())
    # Ten folds and ten balanced classes have the same counts by design, and so have the two sides
    # of a pair, such as `source_language` and `target_language`.
    balanced = not np.ptp(a.counts)
    many = len(shared) >= (2 * _SEVERAL if balanced else _SEVERAL)
    words = [set(re.split(r"[\W_]+", key.column.casefold())) for key in (a, b)]
    two_sides = min(map(len, words)) > 1 and (words[0] & words[1]) - {"id", "name", "code", "key"}
    telling = same_name or (not two_sides and (many or (a.is_text and not balanced)))
    return bool(telling and overlap == max(sizes) and _agreement(a, b) < 0.9)


def _keys(table: LabelTable) -> Iterator[Key]:
    """Yield a key for each column of single values that varies, and for the names of shards."""
    families = Counter(re.sub(r"\d+", "", name) for name in table.schema.names)
    names = [
        each.name
        for each in table.schema
        if families[re.sub(r"\d+", "", each.name)] <= _COORDINATES
        and not pa.types.is_nested(getattr(each.type, "storage_type", each.type))
    ]
    hashes: dict[str, np.ndarray] = {}
    for group in [names, *([name] for name in names)]:
        if not hashes.keys() >= set(group):
            with suppress(KramError, pa.ArrowException):  # An unused column need not be readable.
                batches = [[*map(_hashes, batch.columns)] for batch in table.read(group)]
                hashes |= zip(group, np.hstack(batches), strict=True)
    if len(table.sources) > 1 and not table.find(FILE_NAME):
        hashes[FILE_NAME] = _hashes(table.ids(FILE_NAME))
    keys = (Key(name, each) for name, each in hashes.items())
    yield from (key for key in keys if len(key.values) > 1)


def _hashes(column: pa.Array) -> np.ndarray:
    """Return a whole number plus 1, a negative hash for other text, and 0 for no value."""
    if re.search("extension|dictionary|binary", str(column.type)):  # Arrow cannot cast these.
        column = pa.array(as_text(column))
    coded = column.cast(pa.large_string()).dictionary_encode()
    text = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(coded.dictionary, 0, 256)))
    filled = ~vectors.mask(pc.match_substring_regex(text, "^(nan)?$"))
    for pattern, replacement in _SPELLINGS.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    whole = vectors.mask(pc.match_substring_regex(text, "^[0-9]{0,18}$"))
    hashes = -1 - np.array([*map(hash, text.to_pylist())], np.int64) % 2**62
    hashes[whole] = 1 + pc.utf8_lpad(text.filter(whole), 1, "0").cast(pa.int64()).to_numpy()
    return np.append(hashes * filled, 0)[coded.indices.fill_null(-1).to_numpy()]
