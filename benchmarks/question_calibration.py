"""Both sides of the threshold on the worst question, on simulated rows.

    python benchmarks/question_calibration.py [--runs N]

A concept that leaks evenly, at four fifths of its limit, must not be refused for its worst
question. One whose average is under the limit, while one question is easy, must never pass.
"""

import argparse
from unittest.mock import patch

import numpy as np
import sets
from scipy.optimize import brentq

from kram_cli.data.concepts import make_concept
from kram_cli.measure import probes
from kram_cli.measure.leakage import Setting, measure_leakage
from kram_cli.measure.options import JudgeOptions

LIMIT, ROWS, WIDTH = 0.1, 6000, 32


def even_classes(rng, classes):
    """Each class's mean lies on an axis of its own."""
    noise = rng.standard_normal((20_000, classes))
    lead = noise[:, 1:].max(1) - noise[:, 0]
    wanted = 1 / classes + 0.8 * LIMIT * (1 - 1 / classes)
    shift = brentq(lambda shift: (lead < shift).mean() - wanted, 0, 5)
    labels = rng.integers(classes, size=ROWS)
    return rng.standard_normal((ROWS, WIDTH)) + shift * np.eye(WIDTH)[labels], labels.astype(str)


def even_number(rng):
    x, r2 = rng.standard_normal((ROWS, WIDTH)), 0.8 * LIMIT
    return x, r2**0.5 * x[:, 0] + (1 - r2) ** 0.5 * rng.standard_normal(ROWS)


def showing(rng, answers, distance):
    x = rng.standard_normal((ROWS, WIDTH))
    x[:, 0] += distance * answers
    return x


def continents(rng, distance):
    labels = rng.integers(30, size=ROWS)
    return showing(rng, labels < 15, distance), labels.astype(str)


def one_code(rng):
    labels = rng.integers(30, size=ROWS)
    return showing(rng, labels == 11, 4), labels


def the_oldest(rng):
    age = rng.integers(18, 81, ROWS)
    return showing(rng, age > 79, 4), age


CASES = {
    "3 classes, even": lambda rng: even_classes(rng, 3),
    "10 classes, even": lambda rng: even_classes(rng, 10),
    "30 classes, even": lambda rng: even_classes(rng, 30),
    "a number, even": even_number,
    "30 classes, two halves told apart 70% of the time": lambda rng: continents(rng, 1.05),
    "30 classes, two halves told apart 90% of the time": lambda rng: continents(rng, 2.56),
    "30 codes as a number, one easy to read": one_code,
    "an age, easy to read over 79": the_oldest,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=20)
    runs, rows = parser.parse_args().runs, []
    for name, generate in CASES.items():
        found = []
        for seed in range(runs):
            x, labels = generate(np.random.default_rng(seed))
            setting = Setting(LIMIT, JudgeOptions(seed, effort="quick"))
            with patch.object(probes, "QUICK", ()):  # the linear probes suit every case
                found.append(measure_leakage(np.float32(x), make_concept("a", labels), setting))
        each = [(f.leakage, f.question.leakage, f.question.allowed) for f in found]
        counts = (
            sum(f.is_exposed or any(e.kind == "diluted" for e in f.findings) for f in found),
            sum(f.verdict == "pass" for f in found),
        )
        means = [f"{mean:.2f}" for mean in np.mean(each, 0)]
        rows.append([name, *means, *(f"{count} of {runs}" for count in counts)])
    headers = ["case", "leakage", "worst question", "allowed", "refused for it", "passes"]
    print(sets.markdown(headers, rows))


if __name__ == "__main__":
    main()
