"""How often the audit is wrong on simulated rows whose true leakage is known.

    python benchmarks/audit_calibration.py [--runs N] [--panel full|linear] [CASE...]

Each case is drawn twice: with the best possible predictor's leakage exactly at the limit, where a
pass or a fail is wrong, and with no leakage, where a fail is wrong. More probes only raise the top
of the interval, so the cheap linear panel passes wrongly more often than the full one.
"""

import argparse
from collections import Counter

import numpy as np
from scipy.stats import binomtest, norm

from kram_cli.concepts import make_concept
from kram_cli.measure import probes
from kram_cli.measure.leakage import measure_leakage

PANELS = {"full": (), "linear": (probes.LINEAR, probes.WHITENED_LINEAR)}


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
    "two classes, tight limit": (0.05, shifted, 20_000, 16),
    "two classes, wide": (0.2, shifted, 4000, 256),
    "a 5% class": (0.3, shifted, 3000, 8, 0.05),
    "five classes": (0.1, tagged, 1000, 8, 5),
    "a number": (0.1, number, 600, 8),
    "a number, wide": (0.1, number, 2000, 256),
    "grouped rows": (0.25, people, 2400, 8),
}


def verdicts(case, leakage, runs, panel):
    limit, generate, *sizes = CASES[case]
    counts = Counter()
    for seed in range(runs):
        x, labels, groups = generate(np.random.default_rng([seed, 1]), leakage, *sizes)
        concept = make_concept("concept", labels)
        found = measure_leakage(
            x.astype("f4"), concept, groups=groups, limit=limit, seed=seed, only=PANELS[panel]
        )
        counts[found.verdict] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {list(CASES)}")
    parser.add_argument("--runs", type=int, default=100, help="at the limit")
    parser.add_argument("--null-runs", type=int, default=25, help="with no leakage")
    parser.add_argument("--panel", choices=PANELS, default="full")
    options = parser.parse_args()
    print("| case | rows x width | limit | wrong passes (95% interval) | wrong fails |", end="")
    print(" no leakage: passes | fails |\n" + "| --- " * 7 + "|")
    for case in options.cases or CASES:
        limit, _, rows, width, *_ = CASES[case]
        at_limit = verdicts(case, limit, options.runs, options.panel)
        clean = verdicts(case, 0, options.null_runs, options.panel)
        low, high = binomtest(at_limit["pass"], options.runs).proportion_ci()
        print(
            f"| {case} | {rows:,} x {width} | {limit} "
            f"| {at_limit['pass']} of {options.runs} ({low:.1%} to {high:.1%}) "
            f"| {at_limit['fail']} | {clean['pass']} of {options.null_runs} | {clean['fail']} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
