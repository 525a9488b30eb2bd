"""The user's queries, their relevance judgments, and lists of words."""

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_QUERIES
from kram_cli.data.labels import as_text
from kram_cli.io.files.location import read_bytes
from kram_cli.io.inputs import open_input
from kram_cli.io.stores import safe_name


def read_lines(path: str) -> list[str]:
    """Return the lines of a text file that are not blank."""
    try:
        lines = read_bytes(path).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise KramError(f"{safe_name(path)} is not UTF-8 text. Save it as that.") from error
    return [line.strip() for line in lines if line.strip()]


def read_queries(
    path: str, id_column: str | None, width: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the vectors, and their ids if a column is named."""
    given = open_input(path, width=width)
    if not 0 < given.rows <= MAX_QUERIES:
        raise KramError(f"{given.name} has {given.rows:,} queries. Give 1 to {MAX_QUERIES:,}.")
    ids = as_text(given.ids(id_column), null="") if id_column else None
    return given.gather(np.arange(given.rows)), ids


def read_qrels(path: str) -> dict[str, dict[str, float]]:
    """Read TREC's `query 0 row grade`, or BEIR's `query row grade` with tabs and a header."""
    qrels: dict[str, dict[str, float]] = {}
    for index, line in enumerate(read_lines(path)):
        cells = line.split("\t") if line.count("\t") in (2, 3) else line.split()
        if len(cells) in (3, 4) and cells[-1].lstrip("-").replace(".", "", 1).isdecimal():
            qrels.setdefault(cells[0], {})[cells[-2]] = float(cells[-1])
        elif index:
            raise KramError(
                f"{safe_name(path)} has the line {line[:60]!r}. Each line needs a query's id, a "
                "row's id and a grade, set apart by tabs or spaces."
            )
    return qrels
