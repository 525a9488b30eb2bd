"""The KRaM paper's tables under its own protocol, with kram's audit in the last column.

    python benchmarks/paper_tables.py DATA [synthetic synthetic-scale crimes glove ...]

The paper's probe is scikit-learn's default MLP, trained on the eraser's own training rows and
scored on the test rows. Its A_k takes k = n/2, where chance is 0.5. `kram-paper` and `kram` run at
strength 1, which for the first is the published training.
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import sets
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from kram_cli.api.fitting.options import FitOptions
from kram_cli.api.fitting.trainer import Trainer
from kram_cli.core.criteria import Criteria
from kram_cli.data.concepts import Concept, make_concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.methods import resolve_settings
from kram_cli.io import load_dataset
from kram_cli.measure.fairness import demographic_parity, generalised_parity
from kram_cli.measure.judging import judge
from kram_cli.measure.neighbours import align
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.views import rank

METHODS = (
    "original",
    "random",
    "inlp",
    "rlace",
    "kce",
    "farm",
    "kram-paper",
    "kram-linear",
    "kram",
)
STRENGTHS = {"kram-paper": 1, "kram": 1}
FILES = ("crimes", "glove", "dialect", "hatexplain")


def synthetic(scale: bool) -> tuple[Dataset, np.ndarray]:
    """a ~ U(0, 1) and x ~ N(a 1, I), or N(a 1, a I) with `scale`; the last fifth is tested."""
    rng = np.random.default_rng(0)
    a = rng.random(10_000)
    x = a[:, None] + rng.standard_normal((10_000, 100)) * (np.sqrt(a)[:, None] if scale else 1)
    return Dataset(np.float32(x), (make_concept("a", a),)), np.arange(10_000) >= 8_000


def from_files(data_set: sets.DataSet) -> tuple[Dataset, np.ndarray]:
    """Both halves together, and which rows to test on: fold 1 of crimes, else the second half."""
    halves = [data_set.load(half) for half in ("fit", "fresh")]

    def joined(parts: Iterator[Concept]) -> Concept:
        first, second = parts
        values = np.concatenate([first.values, second.values])
        return Concept(first.name, first.kind, values, first.levels, first.columns)

    sample = Dataset(
        np.concatenate([half.vectors for half in halves]),
        (joined(half.concepts[0] for half in halves),),
        (joined(half.tasks[0] for half in halves),) if data_set.task else (),
    )
    if data_set.name != "crimes":
        return sample, np.arange(len(sample)) >= len(halves[0].vectors)
    folds = [load_dataset(data_set.path(h), concepts=["fold:continuous"]) for h in ("fit", "fresh")]
    return sample, joined(half.concepts[0] for half in folds).values[:, 0] == 1


def weak_probe(z: np.ndarray, concept: Concept, test: np.ndarray) -> tuple[str, float, np.ndarray]:
    """The name of the paper's measure, its value, and the predictions for the test rows."""
    y, train = concept.values.squeeze(), ~test
    if "neutral" in concept.levels:  # the paper scores GloVe on male against female only
        gendered = y != concept.levels.index("neutral")
        train, test = train & gendered, test & gendered
    if concept.categorical:
        predicted = (
            MLPClassifier(max_iter=20, random_state=0).fit(z[train], y[train]).predict(z[test])
        )
        return "acc", 100 * float((predicted == y[test]).mean()), predicted
    predicted = MLPRegressor(random_state=0).fit(z[train], y[train]).predict(z[test])
    return "MSE", float(np.square(predicted - y[test]).mean()), predicted


def figures(method: str, sample: Dataset, test: np.ndarray, device: str) -> dict[str, str]:
    (concept,), z = sample.concepts, sample.vectors
    if method != "original":
        train = Dataset(z[~test], (concept.take(~test),))
        settings = resolve_settings(method, {"strength": STRENGTHS.get(method)})
        trainer = Trainer(train, FitOptions(method, settings, device=device))
        z = trainer.eraser().transform(z, device)
    row, tested = {}, concept.take(test)
    for letter, each in (*(("y", task) for task in sample.tasks), ("a", concept)):
        measure, value, predicted = weak_probe(z, each, test)
        row[f"{measure}({letter})"] = f"{value:.1f}" if each.categorical else f"{value:.3f}"
        if letter == "y" and concept.categorical:
            row["DP"] = f"{demographic_parity(predicted, tested.values):.2f}"
        elif letter == "y":
            row["GDP"] = f"{max(generalised_parity(predicted, a) for a in tested.values.T):.3f}"
    kept = align(sample.vectors[test], z[test], ["50%"], queries=300).scores[0].score
    options = JudgeOptions(effort="quick")
    found = judge(z[test], sample.take(test), tested, Criteria(), options)
    audit = "{:.2f} ({:.2f} to {:.2f})".format(found.leakage, *found.interval)
    return row | {"A_k": f"{kept:.2f}", "rank": str(rank(z)), "audit": audit}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_arguments(parser)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    options.names = options.names or ["synthetic", "synthetic-scale", *FILES]
    files = {each.name: each for each in sets.chosen(options)}
    for name in options.names:
        generated = name.startswith("synthetic")
        sample, test = synthetic(name != "synthetic") if generated else from_files(files[name])
        rows = {m: figures(m, sample, test, options.device) for m in options.methods}
        body = [[method, *row.values()] for method, row in rows.items()]
        print(sets.markdown([name, *rows[options.methods[0]]], body), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
