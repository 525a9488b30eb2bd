"""The time and peak memory of `kram audit` as the rows and the width grow.

    python benchmarks/audit_speed.py [ROWSxWIDTH...]

The rows are Gaussian with a falling spectrum, as embeddings have, and a two-class concept follows
their first coordinate. No row is left out by sampling.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from align_speed import run


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    sizes = ["7000x384", "70000x384", "7000x1536", "7000x3072"]
    parser.add_argument("sizes", nargs="*", default=sizes, metavar="ROWSxWIDTH")
    print("| rows x width | seconds | MB |\n| --- | --- | --- |")
    for size in parser.parse_args().sizes:
        rows, width = map(int, size.split("x"))
        rng = np.random.default_rng(0)
        x = rng.standard_normal((rows, width), "f4") / np.arange(1, width + 1, dtype="f4") ** 0.5
        with tempfile.TemporaryDirectory() as folder:
            vectors, labels = Path(folder, "x.npy"), Path(folder, "c.npy")
            np.save(vectors, x)
            np.save(labels, x[:, 0] + rng.normal(0, 0.5, rows) > 0)
            options = "--labels", labels, "--concept", "c", "--max-rows", rows, "--quiet"
            seconds, megabytes = run("-m", "kram_cli", "audit", vectors, *options)
        print(f"| {rows:,} x {width:,} | {seconds:.1f} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
