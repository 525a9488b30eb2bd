"""`kram align` beside two bare FAISS flat searches, and its time and memory as the input grows.

    python benchmarks/align_speed.py [ROWSxWIDTH...]

Each side is a whole process that reads the same two .npy files and finds the same rows' neighbours.
Memory is the peak, summed over the command and any child. The files go in a temporary folder.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from kram_cli.measure.neighbours import SAMPLED_QUERIES

BARE = """
import sys, faiss, numpy as np
for path in sys.argv[2:]:
    x = np.load(path)
    index = faiss.IndexFlatL2(x.shape[1])
    index.add(x)
    chosen = np.random.default_rng(0).choice(len(x), int(sys.argv[1]), replace=False)
    index.search(x[np.sort(chosen)], 11)
"""


def run(*command):
    """Seconds and peak megabytes."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children())))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{command[:3]} ended with code {process.returncode}")
    return time.perf_counter() - started, peak / 2**20


def write(folder, rows, width):
    rng, paths = np.random.default_rng(0), [folder / "before.npy", folder / "after.npy"]
    before, after = (np.lib.format.open_memmap(p, "w+", "f4", (rows, width)) for p in paths)
    for start in range(0, rows, 10_000):
        part = slice(start, start + 10_000)
        before[part] = rng.standard_normal(before[part].shape, "f4")
        after[part] = before[part] + rng.random(before[part].shape, "f4")
    before.flush()
    after.flush()
    return paths


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    sizes = ["100000x384", "1000000x384", "100000x1536", "100000x3072"]
    parser.add_argument("sizes", nargs="*", default=sizes, metavar="ROWSxWIDTH")
    options = parser.parse_args()
    print("| rows x width | align, s | align, MB | bare FAISS, s | bare FAISS, MB | time ratio |")
    print("| --- " * 6 + "|")
    for size in options.sizes:
        rows, width = map(int, size.split("x"))
        queries = min(rows, SAMPLED_QUERIES)
        with tempfile.TemporaryDirectory() as folder:
            paths = write(Path(folder), rows, width)
            bare = run("-c", BARE, queries, *paths)
            ours = run("-m", "kram_cli", "align", *paths, "--queries", queries, "--quiet")
        cells = (f"{seconds:.1f} | {megabytes:,.0f}" for seconds, megabytes in (ours, bare))
        print(
            f"| {rows:,} x {width:,} | {' | '.join(cells)} | {ours[0] / bare[0]:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
