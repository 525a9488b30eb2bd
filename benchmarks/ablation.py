"""What each step and loss term of the default method earns, found by leaving it out.

    python benchmarks/ablation.py DATA [NAME...]

A name is a set in DATA, a set's name followed by `+match`, or a kind in generated.py. Of a set only
the first half is read. Three fifths of it are fitted on, and the rest is probed. Every variant gets
the strength at which it keeps as much as the whole method keeps at --strength, so the leakages can
be compared directly.
"""

import argparse
import sys
from collections.abc import Iterator

import generated
import numpy as np
import sets
from scipy.optimize import brentq

from kram_cli.core.criteria import Criteria
from kram_cli.data.concepts import make_concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.kram import method
from kram_cli.measure.judging import judge
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.search import Search, retrieval
from kram_cli.measure.space import VectorSpace

MATCH_PARTS = ("regress_on_matches", "weigh_directions", "match")
NETWORK_PARTS = ("train_network", "repeat_after_network", "rate", "marginal", "stay")


def ablate(rows: Dataset, options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Yield each part that is left out, with the leakage and what is kept without it."""
    if len(rows) > options.rows:
        rows = rows.take(rows.held_out(options.rows / len(rows), 0))
    is_held = rows.held_out(0.4, 0)
    train, held = rows.take(~is_held), rows.take(is_held)
    search = Search(VectorSpace.of(held.vectors), count=500)

    def kept(z: np.ndarray) -> float:
        if held.matches is not None:
            return retrieval(VectorSpace.of(z), held.matches, (), queries=500).ndcg
        return search.of(VectorSpace.of(z)).raw_queries.recall

    def figures(z: np.ndarray, is_table: bool) -> str:
        probing = JudgeOptions(effort="full" if is_table else "quick")  # A table needs the trees.
        return (
            f"{judge(z, held, held.concepts[0], Criteria(), probing).leakage:.3f} / {kept(z):.2f}"
        )

    whole = sets.trainer(train, "kram").at(options.strength)
    z = whole.transform(held.vectors)
    wanted = kept(z)
    is_table = whole.info["training"]["network_trained"] and held.matches is None
    yield "nothing", figures(z, is_table)

    steps = [step.__name__ for step in method.STEPS]
    parts = [name for name in steps if name not in (*MATCH_PARTS, *NETWORK_PARTS)]
    if held.matches is not None:
        parts = list(MATCH_PARTS)
    elif is_table:
        parts += NETWORK_PARTS
    for part in parts:
        trainer = sets.trainer(train, "kram", without=(part,))
        if trainer.at(1).info["stages"] == whole.info["stages"] and part in steps:
            continue  # The step does nothing on these rows.

        def erased(strength: float, trainer=trainer) -> np.ndarray:
            return trainer.at(strength).transform(held.vectors)

        strength = 0.2
        if kept(erased(strength)) > wanted:
            strength = brentq(
                lambda at, erased=erased: kept(erased(at)) - wanted, 0.2, 2, xtol=0.01
            )
        yield part, figures(erased(strength), is_table)
    if not whole.info["training"]["network_trained"] and options.network:
        eraser = sets.trainer(train, "kram", epochs=200 * 256 // len(train)).at(1)
        yield "nothing, and the network added", figures(eraser.transform(held.vectors), False)


def inputs(options: argparse.Namespace) -> Iterator[tuple[str, Dataset]]:
    matched = [name.removesuffix("+match") for name in options.names if name.endswith("+match")]
    for each in sets.chosen(options):
        yield each.name, each.load("fit")
    for each in (
        sets.chosen(argparse.Namespace(folder=options.folder, names=matched)) if matched else ()
    ):
        yield f"{each.name}+match", each.load("fit", matched=True)
    for name, make in generated.KINDS.items():
        if name in options.names:
            x, labels = make(np.random.default_rng(0))
            yield name, Dataset(np.float32(x), (make_concept(name, labels),))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_arguments(parser)
    parser.add_argument("--rows", type=int, default=12_500, help="the most to take from each set")
    parser.add_argument("--strength", type=float, default=1)
    parser.add_argument("--network", action="store_true", help="also add the network to embeddings")
    options = parser.parse_args()
    columns: dict[str, dict[str, str]] = {}
    for name, rows in inputs(options):
        for part, cell in ablate(rows, options):
            print(name, part, cell, file=sys.stderr, flush=True)
            columns.setdefault(name, {})[part] = cell
    parts = dict.fromkeys(part for column in columns.values() for part in column)
    body = [[part, *(column.get(part, "") for column in columns.values())] for part in parts]
    print(sets.markdown(["left out", *columns], body))


if __name__ == "__main__":
    main()
