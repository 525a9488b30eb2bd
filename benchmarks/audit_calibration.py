"""How often the audit passes wrongly, on simulated rows whose true leakage is known.

    python benchmarks/audit_calibration.py [--runs N] [--clean-runs N] [--unscreened] [CASE...]

In each case the best possible predictor's leakage is exactly the limit, so a pass is wrong. More
probes only raise the top of the interval, so a run that the whitened linear probe alone does not
pass is counted without training the others. The same case with no leakage shows that a pass is
within reach.
"""

import argparse

import numpy as np
from scipy.stats import binomtest, norm

from kram_cli.concepts import make_concept
from kram_cli.measure import probes
from kram_cli.measure.leakage import measure_leakage


def shifted(rng, leakage, rows, width, share=0.5):
    """Two Gaussians 2m apart: the best balanced accuracy is Phi(m)."""
    labels = rng.random(rows) < share
    x = rng.standard_normal((rows, width))
    x[:, 0] += np.where(labels, 1, -1) * norm.ppf((1 + leakage) / 2)
    return x, labels, None


def tagged(rng, leakage, rows, width, classes):
    """A row shows its own class with probability `leakage`, and otherwise a random one."""
    labels = rng.integers(classes, size=rows)
    shown = np.where(rng.random(rows) < leakage, labels, rng.integers(classes, size=rows))
    return rng.standard_normal((rows, width)) + 8 * np.eye(width)[shown], labels, None


def number(rng, leakage, rows, width):
    x = rng.standard_normal((rows, width))
    return x, leakage**0.5 * x[:, 0] + (1 - leakage) ** 0.5 * rng.standard_normal(rows), None


def people(rng, leakage, rows, width):
    """Three nearly equal rows a person, on average."""
    x, labels, _ = shifted(rng, leakage, rows // 3, width)
    person = rng.integers(len(x), size=rows)
    return x[person] + 0.01 * rng.standard_normal((rows, width)), labels[person], person


CASES = {  # the limit, the generator and its sizes
    "two classes": (0.2, shifted, 1000, 8),
    "two classes, tight limit": (0.05, shifted, 12_000, 16),
    "two classes, wide": (0.2, shifted, 3000, 128),
    "a 5% class": (0.3, shifted, 3000, 8, 0.05),
    "five classes": (0.1, tagged, 1000, 8, 5),
    "a number": (0.1, number, 600, 8),
    "a number, wide": (0.1, number, 1500, 128),
    "grouped rows": (0.25, people, 2400, 8),
}


def verdict(case, leakage, seed, only=()):
    limit, generate, *sizes = CASES[case]
    x, labels, groups = generate(np.random.default_rng([seed, 1]), leakage, *sizes)
    x, concept = x.astype("f4"), make_concept("concept", labels)
    return measure_leakage(x, concept, groups=groups, limit=limit, seed=seed, only=only).verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {list(CASES)}")
    parser.add_argument("--runs", type=int, default=200, help="at the limit")
    parser.add_argument("--clean-runs", type=int, default=3, help="with no leakage")
    parser.add_argument("--unscreened", action="store_true", help="train every probe in every run")
    options = parser.parse_args()
    print("| case | rows x width | limit | wrong passes | 95% interval | passes with no leakage |")
    print("| --- " * 6 + "|")
    for case in options.cases or CASES:
        limit, _, rows, width, *_ = CASES[case]
        wrong = sum(
            (options.unscreened or verdict(case, limit, seed, [probes.WHITENED_LINEAR]) == "pass")
            and verdict(case, limit, seed) == "pass"
            for seed in range(options.runs)
        )
        right = sum(verdict(case, 0, seed) == "pass" for seed in range(options.clean_runs))
        low, high = binomtest(wrong, options.runs).proportion_ci()
        print(
            f"| {case} | {rows:,} x {width} | {limit} | {wrong} of {options.runs} "
            f"| {low:.1%} to {high:.1%} | {right} of {options.clean_runs} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
