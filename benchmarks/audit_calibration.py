"""How often the audit passes wrongly, on simulated rows whose true leakage is known.

    python benchmarks/audit_calibration.py [--runs N] [--clean-runs N] [--unscreened] [CASE...]

In each case the best possible predictor's leakage is exactly the limit, so a pass is wrong. More
probes only raise the upper bound, so a run that the linear probes do not pass is counted without
training the others. The same case with no leakage shows that a pass is possible.
"""

import argparse
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from scipy.stats import binomtest, norm

from kram_cli.data.concepts import make_concept
from kram_cli.measure import probes
from kram_cli.measure.leakage import Setting, measure_leakage
from kram_cli.measure.options import JudgeOptions

ATTEMPTS = 4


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


def copied(rng, leakage, rows, width):
    """Three exact copies of a record, on average, with no column to say so."""
    x, labels, _ = shifted(rng, leakage, rows // 3, width)
    record = rng.integers(len(x), size=rows)
    return x[record], labels[record], None


def xor(rng, leakage, rows, width):
    x = rng.standard_normal((rows, width))
    return x, (x[:, 0] * x[:, 1] > 0) ^ (rng.random(rows) < (1 - leakage) / 2), None


def rotated_xor(rng, leakage, rows, width):
    x, labels, _ = xor(rng, leakage, rows, width)
    return x @ np.linalg.qr(rng.standard_normal((width, width))).Q, labels, None


def bowl(rng, leakage, rows, width):
    x = rng.standard_normal((rows, width))
    signal = (x[:, 0] ** 2 - 1) / 2**0.5
    return x, leakage**0.5 * signal + (1 - leakage) ** 0.5 * rng.standard_normal(rows), None


def strengths(rng, leakage, rows, width):
    """Every strength of a gate leaks as much, each with luck of its own."""
    labels = rng.random(rows) < 0.5
    x = rng.standard_normal((rows, ATTEMPTS, width))
    x[..., 0] += np.where(labels, 1, -1)[:, None] * norm.ppf((1 + leakage) / 2)
    return x, labels, None


CASES = {  # the limit, the share of --runs, the generator and its sizes
    "two classes": (0.2, 1, shifted, 1000, 8),
    "two classes, tight limit": (0.05, 1, shifted, 12_000, 16),
    "a 5% class": (0.3, 1, shifted, 3000, 8, 0.05),
    "five classes": (0.1, 1, tagged, 1500, 8, 5),
    "a number": (0.1, 1, number, 600, 8),
    "grouped rows": (0.25, 1, people, 2400, 8),
    "duplicates": (0.3, 1, copied, 3000, 8),
    "a gate's search": (0.25, 0.5, strengths, 1500, 4),
    "exclusive or": (0.25, 0.25, xor, 1500, 8),
    "exclusive or, rotated": (0.25, 0.25, rotated_xor, 1500, 8),
    "a number in a square": (0.1, 0.25, bowl, 1500, 8),
    "two classes, width 384": (0.15, 0.5, shifted, 3000, 384),
    "a number, width 384": (0.1, 0.5, number, 2000, 384),
    "two classes, width 1,536": (0.25, 0.15, shifted, 3000, 1536),
}


def passed(case, leakage, seed, screen):
    """Return the result of the audit that passed, or None."""
    limit, _, generate, *sizes = CASES[case]
    x, labels, groups = generate(np.random.default_rng([seed, 1]), leakage, *sizes)
    concept = make_concept("concept", labels)
    tried = x.astype("f4").reshape(len(x), -1, x.shape[-1]).transpose(1, 0, 2).copy()
    options = JudgeOptions(seed, attempts=len(tried))
    setting = Setting(limit, options, groups=groups)
    for z in tried:
        with patch.object(probes, "QUICK", ()):
            linear = replace(setting, options=replace(options, effort="quick"))
            if screen and measure_leakage(z, concept, linear).verdict != "pass":
                continue
        found = measure_leakage(z, concept, setting)
        if found.verdict == "pass":
            return found
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {list(CASES)}")
    parser.add_argument("--runs", type=int, default=200, help="at the limit")
    parser.add_argument("--clean-runs", type=int, default=3, help="with no leakage")
    parser.add_argument("--unscreened", action="store_true", help="train every probe in every run")
    options = parser.parse_args()
    wrong = "wrong passes | 95% interval | against ten times the labels"
    print(f"| case | rows x width | limit | {wrong} | clean passes |\n{'| --- ' * 7}|")
    for case in options.cases or CASES:
        limit, share, _, rows, width, *_ = CASES[case]
        runs, screen = round(share * options.runs), not options.unscreened
        passes = [found for seed in range(runs) if (found := passed(case, limit, seed, screen))]
        further = sum(found.projected.interval[1] < limit for found in passes)
        right = sum(bool(passed(case, 0, seed, screen)) for seed in range(options.clean_runs))
        wrong = len(passes)
        low, high = binomtest(wrong, runs).proportion_ci()
        print(
            f"| {case} | {rows:,} x {width:,} | {limit} | {wrong} of {runs} "
            f"| {low:.1%} to {high:.1%} | {further} | {right} of {options.clean_runs} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
