import json
import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import kram_cli
from kram_cli.cli.app import app
from kram_cli.core.runtime import set_threads

TESTS = Path(__file__).parent
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    set_threads(1)


def pytest_addoption(parser):
    parser.addoption("--reseed", type=int, help="draw every test's random data with other seeds")


def pytest_configure(config):
    """A statistical test must pass under any --reseed."""
    if offset := config.getoption("--reseed"):
        usual = np.random.default_rng

        def reseeded(seed=None):
            from_a_test = Path(sys._getframe(1).f_code.co_filename).is_relative_to(TESTS)
            return usual([seed, offset] if from_a_test and isinstance(seed, int) else seed)

        np.random.default_rng = reseeded


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def kram():
    """Run a command in this process and check its exit code; `code=None` takes any."""

    def run(*args, code=0):
        done = CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)
        assert code in (None, done.exit_code), done.output
        return Run(done.exit_code, done.stdout, " ".join(done.stderr.split()))

    return run


@pytest.fixture(scope="session")
def erase():
    """Fit on the first half of the rows, or the first `train`. Give it and the rest, erased."""

    def run(x, labels, train=None, **options):
        half = train or len(x) // 2
        named = labels if isinstance(labels, dict) else {"concept": labels}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            training = {name: values[:half] for name, values in named.items()}
            eraser = kram_cli.fit(x[:half], training, holdout=0, **options)
        return eraser, eraser.transform(x[half:])

    return run


@pytest.fixture(scope="session")
def readable():
    """Leakage by probes that share no code with kram. `labels` may be longer: its end is used.

    The probes train on at most 1,500 rows, and are tested on all the others.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.linear_model import Ridge
    from sklearn.metrics import balanced_accuracy_score, r2_score
    from sklearn.multioutput import MultiOutputRegressor

    def run(z, labels, linear=False, trees=False):
        labels, cut = np.asarray(labels)[-len(z) :], min(len(z) * 3 // 5, 1500)
        z = np.float64((z - z.mean(0)) / (z - z.mean(0)).std())
        classes = labels.dtype.kind in "Ub"
        y = np.float64(labels[:, None] == np.unique(labels)) if classes else labels
        y = (y / y.mean(0) - 1 if classes else y - y.mean(0)).reshape(len(y), -1)
        probes = [Ridge(fit_intercept=False)]
        if not linear:
            probes.append(KernelRidge(alpha=1, kernel="rbf", gamma=1 / z.shape[1]))
        if trees:
            probes.append(MultiOutputRegressor(HistGradientBoostingRegressor(max_iter=40)))
        guesses = [p.fit(z[:cut], y[:cut]).predict(z[cut:]) for p in probes]
        if classes:
            truth = y[cut:].argmax(1)
            return max(balanced_accuracy_score(truth, g.argmax(1), adjusted=True) for g in guesses)
        return max(r2_score(y[cut:], g, multioutput="raw_values").max() for g in guesses)

    return run


@pytest.fixture(scope="session")
def planted():
    return plant(3000)


@pytest.fixture(scope="session")
def many():
    """For a threshold on leakage: after 1,500 rows to fit on, its noise is about 0.01."""
    return plant(10_000)


def plant(n, width=24):
    """Rows that hold a class, a number and a vector, each linearly and not, and a task."""
    rng = np.random.default_rng(7)
    labels = {
        "class": np.array(["a", "b", "c"])[rng.integers(3, size=n)],
        "number": rng.random(n) * 60 + 20,
        "vector": rng.standard_normal((n, 2)),
        "task": rng.random(n) < 0.5,
    }
    x = rng.standard_normal((n, width))
    x[:, 0] += 3 * (labels["class"] == "a")
    x[:, 1] *= np.where(labels["class"] == "b", 2.5, 0.5)
    t = (labels["number"] - 50) / 17
    x[:, 2], x[:, 3] = 1.5 * t + 0.4 * x[:, 2], np.cos(2 * t) + 0.4 * x[:, 3]
    x[:, 4:6] = 1.5 * labels["vector"] + 0.4 * x[:, 4:6]
    x[:, 6] += 3 * labels["task"]
    return np.float32(x @ np.linalg.qr(rng.standard_normal((width, width)))[0]), labels


@pytest.fixture(scope="session")
def planted_file(planted, tmp_path_factory):
    """`planted` as a parquet file."""
    x, labels = planted
    columns = {name: list(values) for name, values in labels.items()}
    path = tmp_path_factory.mktemp("planted") / "emb.parquet"
    pq.write_table(pa.table({"id": range(len(x)), "embedding": list(x), **columns}), path)
    return path
