"""Small summaries of a table's columns, from which two tables' row orders can be compared.

A summary has a fixed size, whatever the rows. Values are hashed in a form that does not depend on
how they were typed, so 7, 7.0 and '007' are one value here.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.errors import KramError
from kram_cli.io import vectors
from kram_cli.io.listing import File
from kram_cli.io.names import leaf, natural
from kram_cli.io.readers import open_table
from kram_cli.io.readers.table import Hints, Table
from kram_cli.io.source import BATCH_BYTES, FILE_NAME, file_stem
from kram_cli.io.storage import Outage
from kram_cli.io.values import as_text
from kram_cli.rowhash import scramble

_KEPT = 2048
"""Values and rows in a summary, which puts an estimated share within about 0.02."""
_FAMILY = 32
"""More columns than this, whose names differ only in a number, are coordinates."""
_LONGEST = 256
"""Characters of a cell that are compared."""
_DECIMAL = r"-?\d*\.\d+(?:e[+-]?\d{1,2})?|-?\d+e[+-]\d{1,2}"
_DAY = r"\d{4}-\d\d-\d\d"
_YES_NO = pa.array(["true", "false", "yes", "no", "y", "n", "t", "f"], pa.large_string())
_FORMS = {
    "without its folders and extension": r"^.*[/\\]|\.[a-z][a-z0-9]{1,6}$",
    "by its number": r"^\D+",
}
"""What one file may have put around an id and another not: images/17.jpg, request-17."""


class Sketch:
    """One column, in one form. Rows are added in order."""

    def __init__(self, column: str, rows: int, form: str = "") -> None:
        self.column, self.form = column, form
        self.name = re.sub(r"[\W_]", "", leaf(column).rpartition(".")[2]).casefold()
        self.values: np.ndarray = np.empty(0, np.uint64)
        """The lowest hashes. Two columns that share values keep the same ones."""
        self.counts: np.ndarray = np.empty(0, np.int64)
        self.first_rows: np.ndarray = np.empty(0, np.int64)
        self.content = self.sequence = 0
        """Checksums of all the values: in any order, and in this one."""
        self._stride = 1 + rows // _KEPT
        self.spots = np.zeros(len(range(0, rows, self._stride)), np.uint64)
        """The hashes of evenly spaced rows; 0 where there is no value."""
        self.words = False
        """It has values that are neither numbers nor yes and no, and so say what they are."""
        self.whole = self.ascending = True
        self.filled, self.least, self.greatest = 0, np.inf, -np.inf

    @property
    def distinct_share(self) -> float:
        return len(self.values) / max(int(self.counts.sum()), 1)

    @property
    def ceiling(self) -> np.uint64:
        """The hash up to which it has every value."""
        return self.values[-1] if len(self.values) == _KEPT else np.uint64(2**64 - 1)

    def add(self, cells: pa.Array, start: int) -> None:
        """`cells` are numbers, or text from `_plain`."""
        hashes, numbers = self._hash(cells)
        offset = -start % self._stride
        spots = hashes[offset :: self._stride]
        self.spots[(start + offset) // self._stride :][: len(spots)] = spots
        rows = np.flatnonzero(hashes)
        hashes, numbers, rows = hashes[rows], numbers[rows], start + rows
        if self.words and self.ascending and not self.filled:
            texts = cells.drop_null()[:_KEPT].cast(pa.large_string()).to_pylist()
            self.ascending = texts in (sorted(texts), sorted(texts, key=natural))
        elif not self.words:
            self.ascending &= bool((np.diff(numbers, prepend=self.greatest) >= 0).all())
            self.least = np.fmin.reduce(numbers, initial=self.least)
            self.greatest = np.fmax.reduce(numbers, initial=self.greatest)
        self.filled += len(rows)
        self.content = (self.content + int(hashes.sum())) % 2**64
        placed = scramble(hashes ^ scramble(rows.astype(np.uint64)))
        self.sequence = (self.sequence + int(placed.sum())) % 2**64
        hashes, rows = hashes[hashes <= self.ceiling], rows[hashes <= self.ceiling]
        values, first, inverse = np.unique(np.r_[self.values, hashes], True, True)
        counts = np.bincount(inverse, np.r_[self.counts, np.ones(len(rows))])
        self.values, self.counts = values[:_KEPT], counts[:_KEPT].astype(np.int64)
        self.first_rows = np.r_[self.first_rows, rows][first[:_KEPT]]

    def _hash(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's hash, 0 for none, and its number, NaN for none."""
        if pa.types.is_integer(cells.type):
            words = cells.fill_null(0).to_numpy().astype(np.int64)
            numbers = np.where(vectors.mask(cells.is_valid()), words, np.nan)
            return _mix(words) * ~np.isnan(numbers), numbers
        if pa.types.is_floating(cells.type):
            numbers = cells.to_numpy(zero_copy_only=False).astype(np.float64)
            numbers[np.isinf(numbers)] = np.nan
            whole = (numbers == np.round(numbers)) & (np.abs(numbers) < 2**63)
            self.whole &= bool((whole | np.isnan(numbers)).all())
            with np.errstate(over="ignore"):  # as float32, which a trip through text keeps
                bits = numbers.astype(np.float32).view(np.int32).astype(np.int64) << 32
            words = np.where(whole, np.where(whole, numbers, 0).astype(np.int64), bits)
            return _mix(words) * ~np.isnan(numbers), numbers
        if self.form:
            cells = pc.replace_substring_regex(cells, _FORMS[self.form], "")
        hashes, numbers = np.zeros(len(cells), np.uint64), np.full(len(cells), np.nan)
        left = vectors.mask(pc.not_equal(cells, ""))
        # Up to 18 digits fit an int64; longer ids are hashed as text, as `_plain` gives them.
        for pattern, kind in (r"-?\d{1,18}", pa.int64()), (_DECIMAL, pa.float64()):
            rows = left & vectors.mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))
            hashes[rows], numbers[rows] = self._hash(cells.filter(rows).cast(kind))
            left = left & ~rows
        texts = cells.filter(left)
        self.words |= pc.is_in(texts, _YES_NO).false_count > 0
        codes = texts.dictionary_encode()
        distinct = np.fromiter(map(hash, codes.dictionary.to_numpy(zero_copy_only=False)), np.int64)
        hashes[left] = _mix(distinct)[codes.indices.to_numpy()]
        return hashes, numbers


def _mix(words: np.ndarray) -> np.ndarray:
    return scramble(words.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)) | np.uint64(1)


def _plain(cells: pa.Array) -> pa.Array:
    """Numbers as they are, and anything else as short lower-case text."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_floating(cells.type):
        return cells
    if pa.types.is_integer(cells.type):
        sizes = np.abs(cells.fill_null(0).to_numpy().astype(np.float64))
        return cells if sizes.max(initial=0) < 9e17 else cells.cast(pa.large_string())
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp(cells.type.unit)).cast(pa.timestamp("s"), safe=False)
    if not (vectors.is_text(cells.type) or pa.types.is_timestamp(cells.type)):
        cells = pa.array(as_text(cells), pa.large_string())
    text = pc.utf8_slice_codeunits(cells.cast(pa.large_string()), 0, _LONGEST)
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    if pc.match_substring_regex(text[:256], f"^{_DAY}").true_count:  # times, to the second
        time = rf"^({_DAY})(?:[t ]00:00:00|[t ](\d\d:\d\d:\d\d))?(?:\.\d+)?(?:z|[+-]00:?00)?$"
        return pc.replace_substring_regex(text, time, r"\1 \2")
    return text


class _Column:
    """A column's sketches. Small batches are gathered first, as each addition has a fixed cost."""

    def __init__(self, name: str, rows: int) -> None:
        self._name, self._rows = name, rows
        self._sketches: list[Sketch] = []
        self._pending: list[pa.Array] = []
        self._start = self._end = self._bytes = 0

    def add(self, cells: pa.Array, start: int) -> None:
        if self._pending and (start != self._end or cells.type != self._pending[0].type):
            self.sketches()
        if not self._pending:
            self._start, self._bytes = start, 0
        self._pending.append(pa.concat_arrays([cells]))  # a copy, so that its batch can be freed
        self._end, self._bytes = start + len(cells), self._bytes + cells.nbytes
        if self._bytes > 1 << 18:
            self.sketches()

    def sketches(self) -> list[Sketch]:
        if self._pending:
            cells, self._pending = _plain(pa.concat_arrays(self._pending)), []
            if not self._sketches:
                self._sketches = [Sketch(self._name, self._rows, form) for form in _forms(cells)]
            for sketch in self._sketches:
                sketch.add(cells, self._start)
        return self._sketches


def _forms(cells: pa.Array) -> Iterator[str]:
    yield ""
    if vectors.is_text(cells.type):
        shapes = (r"^\S*[/\\]\S+$|\.[a-z][a-z0-9]{1,6}$", r"^[^\d.-]\D*\d+$")
        for form, shape in zip(_FORMS, shapes, strict=True):
            fits = pc.match_substring_regex(cells[:256], shape)
            if fits.true_count > 9 * fits.false_count:
                yield form


def sketch_columns(
    files: Sequence[File],
    shard_rows: Sequence[int],
    hints: Callable[[File], Hints],
    names: Collection[str],
) -> list[Sketch]:
    """Sketches of those of some columns that hold one value a row, and of the shards' names."""
    rows, starts = sum(shard_rows), np.cumsum([0, *shard_rows]).tolist()
    families = Counter(re.sub(r"\d+", "", name) for name in names)
    columns = {n: _Column(n, rows) for n in names if families[re.sub(r"\d+", "", n)] <= _FAMILY}
    paths = [_Column(FILE_NAME, rows), _Column("folder", rows)] if len(files) > 1 else []
    for file, start, size in zip(files, starts, shard_rows, strict=False):
        for column, text in zip(paths, (file_stem(file), file.place.parent.base), strict=False):
            for row in range(0, size, 1 << 16):
                column.add(pa.repeat(text, min(size - row, 1 << 16)), start + row)
        if columns and size:
            with open_table(file, hints(file)) as table:
                for row, batch in _batches(table, columns, size):
                    for name, cells in zip(batch.schema.names, batch.columns, strict=True):
                        if _may_be_key(cells):
                            columns[name].add(cells, start + row)
    found = (sketch for column in (*columns.values(), *paths) for sketch in column.sketches())
    return [sketch for sketch in found if len(sketch.values) > 1]


def _batches(
    table: Table, names: Collection[str], rows: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each batch of the columns that have one value for each of `rows`, with its first row."""
    plain = [
        field.name
        for field in table.schema
        if field.name in names
        and not pa.types.is_nested(getattr(field.type, "storage_type", field.type))
        and not pa.types.is_null(field.type)
        and (table.tabular or table.length(field.name) == rows)
    ]
    for group in [plain] if table.tabular and plain else [[name] for name in plain]:
        start = 0
        try:
            size = int(BATCH_BYTES / max(table.row_bytes(group), 192)) or 1
            for batch in table.read(group, size):
                yield start, batch
                start += len(batch)
        except KramError as error:  # an array that nobody asked for need not be readable
            if table.tabular or isinstance(error, Outage):
                raise


def _may_be_key(cells: pa.Array) -> bool:
    """Not pictures or sound."""
    return "binary" not in str(cells.type) or cells.nbytes < _LONGEST * len(cells)
