"""What erasure did to search results."""

from collections.abc import Iterator

from kram_cli.api.auditing.section import Section, Subject
from kram_cli.core.errors import KramError
from kram_cli.measure.search import DEPTH, Search
from kram_cli.measure.space import VectorSpace
from kram_cli.report.search import search_grid, search_sentences


def check(subject: Subject) -> Iterator[Section]:
    rows, eraser, queries = subject.rows, subject.eraser, subject.queries
    if rows.original is None or rows.original.shape != rows.vectors.shape or len(rows) <= DEPTH:
        if queries and (queries.vectors is not None or queries.qrels is not None):
            raise KramError("--query-file and --qrels need --model, or --original at this width.")
        return
    raw = VectorSpace.of(rows.original)
    search = Search(raw, queries, ids=rows.ids, concepts=rows.concepts, seed=subject.seed)
    found = search.of(VectorSpace.of(rows.vectors), eraser.transform if eraser else None)
    sentences = list(search_sentences(found))
    yield Section("Search", {"search": found}, summary=sentences, tables=[search_grid(found)])
