"""Raw against erased queries in an erased index, and an index that two models share.

    python benchmarks/queries.py DATA [NAME...]

Models are fitted on a set's first half, and 1,000 rows of the second half search its other rows.
Where the set has a `match` column, a row's matches are its relevant results.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sets

from kram_cli.core.criteria import Criteria
from kram_cli.data.dataset import Dataset
from kram_cli.measure.judging import judge
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.search import Figures, Queries, Search
from kram_cli.measure.space import VectorSpace


def search_of(rows: Dataset) -> Search:
    ids, qrels = np.arange(len(rows)).astype(str), None
    if rows.matches is not None:
        qrels = {
            name: {other: 1 for other in ids[rows.matches == match] if other != name}
            for name, match in zip(ids[:1000], rows.matches, strict=False)
        }
    raw = VectorSpace.of(rows.vectors)
    return Search(raw, Queries(qrels=qrels), ids=ids, concepts=rows.concepts)


def cells(found: Figures) -> list[str]:
    figures = found.recall, found.best_hit, found.ndcg, found.skew, found.over_threshold
    return ["" if value is None else f"{value:.2f}" for value in figures]


def rows_of(data_set: sets.DataSet) -> Iterator[list[str]]:
    train, fresh = (data_set.load(half, matched=True) for half in ("fit", "fresh"))
    search, x = search_of(fresh), fresh.vectors
    yield ["untouched", "raw", *cells(search.untouched), ""]

    def leakage(z: np.ndarray) -> str:
        found = judge(z, fresh, fresh.concepts[0], Criteria(), JudgeOptions(effort="quick"))
        return f"{found.leakage:.2f}"

    unmatched = replace(train, matches=None)
    default = sets.trainer(unmatched, "kram")
    erasers = {f"strength {each}": default.at(each) for each in (0.5, 1)}
    if train.matches is not None:
        erasers["`--match`"] = sets.trainer(train, "kram").at(0.5)
    for name, eraser in erasers.items():
        found = search.of(VectorSpace.of(z := eraser.transform(x)), eraser.transform)
        yield [name, "raw", *cells(found.raw_queries), leakage(z)]
        yield [name, "erased", *cells(found.erased_queries), ""]

    held = unmatched.held_out(0.5, 0)
    old, new = (sets.trainer(unmatched.take(rows), "kram").at(0.5) for rows in (held, ~held))
    z, later = old.transform(x), fresh.held_out(0.5, 0)
    for name in ("one model of half the rows", "two such models"):
        yield [name, "raw", *cells(search.of(VectorSpace.of(z)).raw_queries), leakage(z)]
        z[later] = new.transform(x[later])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_arguments(parser)
    rows = [[each.name, *row] for each in sets.chosen(parser.parse_args()) for row in rows_of(each)]
    figures = ["recall", "best hit", "nDCG@10", "skew", "over the old median", "leakage"]
    print(sets.markdown(["set", "index", "queries", *figures], rows))


if __name__ == "__main__":
    main()
