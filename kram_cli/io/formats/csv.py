"""CSV and TSV in UTF-8. Every cell is read as text, so the id 007 stays 007."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from kram_cli.core.errors import KramError
from kram_cli.io import vectors
from kram_cli.io.files.listing import File, once_per_file
from kram_cli.io.formats import text
from kram_cli.io.formats.base import OutputSpec
from kram_cli.io.formats.csv_layout import Layout, quoting_fault, sniff
from kram_cli.io.formats.file import FileFormat
from kram_cli.io.interfaces import Hints, Table
from kram_cli.io.writing import cells

HEADER = b"kram.header"
"""Field metadata: the header's cell as it was written, where the name differs from it."""
_RECENT: deque[csv.ParseOptions] = deque(maxlen=64)
"""Arrow lets go of its options on a thread of its own. Were it the last to hold their Python
callback, and the interpreter were exiting, the process would abort."""


@dataclass(frozen=True)
class Csv(FileFormat):
    name = "csv"
    extensions = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".tab", ".dat")
    rank = 2
    has_types = False
    has_wide_vectors = True
    field_notes = (HEADER,)

    layout: Layout = field(default_factory=Layout)
    suffix: str = ""

    def open(self, file: File, hints: Hints, stack: ExitStack) -> Table:
        layout, filled, rows = (_scan_labels if hints.labels else _scan_vectors)(file)

        def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
            for block in _blocks(file, layout):
                block = block if hints.keep_blank_rows else _without_blank_rows(block)
                yield from (block.slice(start, size) for start in range(0, len(block), size))

        fields = []
        for name, cell in zip(layout.names, layout.header or layout.names, strict=True):
            notes = {vectors.UNTYPED: layout.delimiter} | ({HEADER: cell} if cell != name else {})
            fields.append(pa.field(name, pa.string(), metadata=notes))
        own = Csv(layout, _suffix(file.place.base))
        count = rows if hints.keep_blank_rows else filled
        return Table(own, pa.schema(fields), lambda column: count, read)

    def vector_field(
        self, old: pa.Field, layout: vectors.Layout, keep: bool
    ) -> tuple[vectors.Layout, pa.Field]:
        stays = layout is vectors.BRACED_TEXT or (layout is vectors.BASE64 and keep)
        return layout if stays else vectors.TEXT, old.with_type(pa.string())

    def adapt(self, spec: OutputSpec, drops: Callable[[str], bool]) -> OutputSpec:
        layout, suffix = self.layout, _suffix(spec.name)
        if {*spec.in_path} & {*spec.carried}:  # more columns need their names
            layout = replace(layout, header=())
        # A bare matrix keeps its own delimiter, as its readers expect.
        if layout.header is not None or suffix != self.suffix:
            delimiter = {".tsv": "\t", ".csv": ","}.get(suffix, layout.delimiter)
            quoted = layout.quoted or delimiter != layout.delimiter
            layout = replace(layout, delimiter=delimiter, quoted=quoted)
        return replace(spec, format=Csv(layout))

    def changes_on_writing(self, column: pa.Array, output: pa.Field, name: str) -> Iterator[str]:
        return text.changed_durations(column)

    def write(self, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
        delimiter, headed = self.layout.delimiter, self.layout.header is not None
        names = [(f.metadata or {}).get(HEADER, f.name.encode()).decode() for f in spec.schema]
        with text.create_text(path, spec.name) as file:

            def put(columns: list[pa.Array]) -> None:
                if self.layout.quoted and (
                    headed or any(_has_marks(c, delimiter) for c in columns)
                ):
                    options = csv.WriteOptions(include_header=False, delimiter=delimiter)
                    csv.write_csv(pa.record_batch(columns, names), file, options)
                else:
                    texts = [cells.as_text(column).fill_null("") for column in columns]
                    text.write_lines(file, cells.joined(*texts, between=delimiter))

            if headed:
                put([pa.array([name]) for name in names])
            for batch in batches:
                put([_written(batch[name], name) for name in batch.schema.names])


def _suffix(name: str) -> str:
    return name.lower().removesuffix(".gz")[-4:]


@once_per_file
def _scan_labels(file: File) -> tuple[Layout, int, int]:
    return _scan(file, sniff(file, labels=True))


@once_per_file
def _scan_vectors(file: File) -> tuple[Layout, int, int]:
    return _scan(file, sniff(file, labels=False))


def _scan(file: File, layout: Layout) -> tuple[Layout, int, int]:
    """The layout that fits the whole file, and the rows without the blank ones and with them.

    Doubtful quote marks are characters, if every line of the file is then a whole row.
    """
    if not layout.quoted:
        return _counted(file, layout)
    if fault := quoting_fault(file, layout):
        with suppress(KramError):
            return _counted(file, replace(layout, quoted=False))
        if "end of data" in fault:
            raise KramError(f"{file} has a quote mark that never closes. Remove it, or close it.")
    try:
        return _counted(file, layout)
    except KramError:
        with suppress(KramError):
            return _counted(file, replace(layout, quoted=False))
        raise


def _counted(file: File, layout: Layout) -> tuple[Layout, int, int]:
    filled = rows = 0
    for block in _blocks(file, layout):
        _check_no_row_in_a_cell(file, layout, block)
        filled, rows = filled + len(_without_blank_rows(block)), rows + len(block)
    return layout, filled, rows


def _check_no_row_in_a_cell(file: File, layout: Layout, block: pa.RecordBatch) -> None:
    """A stray quote mark takes in the lines of coordinates that follow it."""
    run = min(block.num_columns // 2, 32)
    row = rf"\n(\S.*)?(\d\.\d+(e-\d+)?[{layout.delimiter}]-?\d*){{{run}}}"
    if run < 4:
        return
    for column in block.columns:
        if b"\n" in bytes(column.buffers()[2] or b""):
            for cell in column.filter(pc.match_substring_regex(column, row)):
                raise KramError(
                    f"{file}: the quote mark before {cell.as_py()[:40]!r} does not close on its "
                    "line, so the rows after it would be one cell. Remove it, or quote the cell."
                )


def _blocks(file: File, layout: Layout) -> Iterator[pa.RecordBatch]:
    delimiter, names, problems = layout.delimiter, layout.names, []

    def on_uneven(row: csv.InvalidRow) -> str:
        comment = row.text.startswith("#") and (row.actual_columns == 1 or delimiter == " ")
        if comment or not row.text.strip(f" \t{delimiter}"):
            return "skip"
        problems.append(
            f"{file}: the line {row.text[:60]!r} has {row.actual_columns} cells and the "
            f"{'header' if layout.header else 'first row'} has {row.expected_columns}. Correct or "
            f"remove it, or quote cells with {delimiter!r}."
        )
        return "error"

    parsing = csv.ParseOptions(
        delimiter=delimiter,
        quote_char='"' if layout.quoted else False,
        escape_char=layout.escape or False,
        newlines_in_values=layout.quoted,
        ignore_empty_lines=len(names) > 1,
        invalid_row_handler=on_uneven,
    )
    _RECENT.append(parsing)
    # As for PostgreSQL's COPY, a bare empty cell is null and "" is text.
    converting = csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    for part, skipped in _parts(file, layout):
        reading = csv.ReadOptions(
            use_threads=False, block_size=text.BLOCK, skip_rows=skipped, column_names=names
        )
        try:
            yield from csv.open_csv(part, reading, parsing, converting)
        except pa.ArrowInvalid as error:
            if problems or "UTF8" in str(error):
                raise KramError(problems[0]) if problems else text.not_utf8(file) from error
            if "Empty CSV" not in str(error):
                raise


def _parts(file: File, layout: Layout) -> Iterator[tuple[pa.NativeFile, int]]:
    """What Arrow is to parse, with the lines to skip. It cannot take a run of spaces as one."""
    if layout.delimiter != " ":
        with file.stream() as whole:
            yield whole, layout.skipped
        return
    for index, lines in enumerate(text.line_blocks(file)):
        rows = (" ".join(line.split()) + "\n" for line in lines[0 if index else layout.skipped :])
        yield pa.BufferReader("".join(rows).encode()), 0


def _without_blank_rows(block: pa.RecordBatch) -> pa.RecordBatch:
    blank = (pc.equal(pc.utf8_trim_whitespace(c), "").fill_null(True) for c in block.columns)
    first = next(blank)
    return block.filter(pc.invert(reduce(pc.and_, blank, first))) if first.true_count else block


def _has_marks(column: pa.Array, delimiter: str) -> bool:
    if not vectors.is_text(column.type):
        return False
    empty = column.null_count and delimiter == " "
    return empty or pc.match_substring_regex(column, f'["\r\n{delimiter}]|^$').true_count > 0


def _written(column: pa.Array, name: str) -> pa.Array:
    """Numbers, which go unquoted, or text."""
    with cells.converting(name):
        column = cells.plain(column)
        kind = column.type
        if vectors.is_list(kind):
            items = cells.as_text(_written(column.flatten(), name)).fill_null("null")
            column = cells.joined("[", cells.items_joined(column, items, ","), "]")
        elif pa.types.is_float16(kind):
            return column.cast(pa.float32())
        elif vectors.is_number(kind) or (
            pa.types.is_primitive(kind) and not pa.types.is_interval(kind)
        ):
            return column
        return column.cast(pa.string())
