"""Time `kram apply` beside a streamed pyarrow copy plus the model's bare matrix products.

    python benchmarks/apply_speed.py emb.kram --rows 1000000

Both sides are whole processes, with their imports, and take turns; the best time of each counts.
The copy has the fastest settings known for vectors: no dictionary, compression or statistics.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BATCH_ROWS = 8192


def write_input(model: str, path: str, rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    from kram_cli.erasers.eraser import Eraser

    eraser = Eraser.from_bytes(Path(model).read_bytes(), model)
    mean, scale = eraser.statistics.mean.numpy(), float(eraser.statistics.scale)
    random = np.random.default_rng(0)
    schema = pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32(), eraser.width)})
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        for start in range(0, rows, BATCH_ROWS):
            ids = np.arange(start, min(start + BATCH_ROWS, rows))
            x = mean + scale * random.standard_normal((len(ids), eraser.width), np.float32)
            vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), eraser.width)
            writer.write_table(pa.table([ids, vectors], schema=schema))


def reference(model: str, path: str, output: str) -> None:
    """Copy the file, multiply as many rows by each matrix, and print the seconds for each."""
    import pyarrow.parquet as pq
    import torch

    from kram_cli.erasers.eraser import Eraser

    started = time.perf_counter()
    source = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(output, source.schema_arrow, **plain) as writer:
        for batch in source.iter_batches(BATCH_ROWS):
            writer.write_batch(batch)
    copied = time.perf_counter()
    stages = Eraser.from_bytes(Path(model).read_bytes(), model).stages
    for matrix in (t.float() for s in stages for t in s.tensors().values() if t.ndim == 2):
        rows = torch.randn(BATCH_ROWS, len(matrix))
        product = torch.empty(BATCH_ROWS, matrix.shape[1])
        for start in range(0, source.metadata.num_rows, BATCH_ROWS):
            count = min(BATCH_ROWS, source.metadata.num_rows - start)
            torch.mm(rows[:count], matrix, out=product[:count])
    print(json.dumps([copied - started, time.perf_counter() - copied]))


def timed(*command: str) -> tuple[float, float, str]:
    """A process's seconds, peak megabytes and output."""
    os.sync()  # so that it does not wait for the last one's pages
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} ended with status {status}")
    megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return time.perf_counter() - started, megabytes, printed


def own(function: str, *arguments: object) -> tuple[str, str]:
    """The command line that calls a function of this file in a fresh process."""
    return "-c", f"import runpy; runpy.run_path({__file__!r})[{function!r}](*{arguments!r})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    bare, applied = [], []
    with tempfile.TemporaryDirectory() as folder:
        path, output = f"{folder}/in.parquet", f"{folder}/out.parquet"
        timed(*own("write_input", options.model, path, options.rows))
        for _ in range(options.repeats):
            bare.append(timed(*own("reference", options.model, path, output)))
            os.remove(output)
            command = ("apply", options.model, path, "-o", output, "--device", "cpu", "--quiet")
            # Random rows look like no encoder's, so they would be refused.
            applied.append(timed("-m", "kram_cli", *command, "--allow-drift"))
            os.remove(output)
    (floor, _, parts), (seconds, megabytes, _) = min(bare), min(applied)
    copy, products = json.loads(parts)
    print(f"copy and products  {floor:6.1f} s  (copy {copy:.1f}, products {products:.1f})")
    print(f"kram apply         {seconds:6.1f} s  (peak {megabytes:.0f} MB)")
    print(f"ratio              {seconds / floor:6.2f}    for {options.rows:,} rows")


if __name__ == "__main__":
    main()
