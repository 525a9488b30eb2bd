"""Speed, each figure as a ratio to a yardstick that is timed in the same run.

    python benchmarks/speed.py start step
    python benchmarks/speed.py beside --kram "fit x.parquet --concept a" --yardstick "other ..."
    python benchmarks/speed.py scale
    python benchmarks/speed.py query --model eraser.kram

apply_speed.py, align_speed.py and postgres_speed.py are beside this file.
"""

import argparse
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kram_cli.core.runtime import set_threads

KRAM = [sys.executable, "-m", "kram_cli"]


def process(*command: object, code: int = 0) -> tuple[float, float]:
    """Seconds and peak megabytes of one process."""
    started = time.perf_counter()
    child = subprocess.Popen(
        [*map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) != code:
        raise SystemExit(f"{command} exited with {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def report(name: str, ours: Callable[[], float], theirs: Callable[[], float], repeats: int) -> None:
    """The two take turns, so that a busy machine slows both."""
    pairs = [(ours(), theirs()) for _ in range(repeats)]
    a, b = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"{name}: {a:.4g} s beside {b:.4g} s, ratio {a / b:.2f}", flush=True)


def markdown(headers: list[str], rows: list[list[str]]) -> str:
    import sets  # it loads torch, so not before the threads are set

    return sets.markdown(headers, rows)


def start(options: argparse.Namespace) -> None:
    for words, code in (("--help", 0), ("fit --help", 0), ("--version", 0), ("fit --nope", 2)):
        report(
            f"kram {words}",
            lambda words=words, code=code: process(*KRAM, *words.split(), code=code)[0],
            lambda: process(sys.executable, "-c", "import typer, rich.table")[0],
            repeats=15,
        )


def beside(options: argparse.Namespace) -> None:
    report(
        f"kram {options.kram}",
        lambda: process(*KRAM, *shlex.split(options.kram))[0],
        lambda: process(*shlex.split(options.yardstick))[0],
        options.repeats,
    )


def step(options: argparse.Namespace) -> None:
    set_threads(None)  # as every command does, before torch is loaded
    for kind in ("classes", "number"):
        report(f"kram-paper step, {kind}", *_steps(kind, options.device), repeats=15)


def _steps(kind: str, device: str) -> tuple[Callable[[], float], Callable[[], float]]:
    """The time of a training step, batch 512 and width 384: kram's, and the formula in autograd."""
    import torch
    from torch.nn.functional import normalize

    from kram_cli.data.concepts import make_concept
    from kram_cli.erasers import paper
    from kram_cli.erasers.kernels import make_kernel
    from kram_cli.erasers.methods import resolve_settings
    from kram_cli.erasers.problem import Problem

    rng, count = np.random.default_rng(0), 20 if device == "cpu" else 200
    x = torch.tensor(rng.standard_normal((5120, 384)), dtype=torch.float32, device=device)
    concept = make_concept("a", rng.random(5120) < 0.5 if kind == "classes" else rng.random(5120))
    ticks: list[float] = []

    def tick(*_: object) -> None:
        ticks.append(time.perf_counter())

    def elapsed() -> float:
        x.sum().item()  # waits for a GPU
        seconds = (time.perf_counter() - ticks[0]) / len(ticks)
        ticks.clear()
        return seconds

    def ours() -> float:
        problem = Problem(x, x[0], (concept,), torch.Generator(), np.arange(5120), progress=tick)
        settings = {"epochs": count // 10, "batch_size": 512, "lambda_": 0.7}
        paper.fit(problem, **resolve_settings("kram-paper", settings))
        return elapsed()

    def plain() -> float:
        linear, relu = (lambda: torch.nn.Linear(384, 384)), torch.nn.ReLU()
        network = torch.nn.Sequential(linear(), relu, linear(), relu, linear()).to(device)
        optimiser, identity = torch.optim.Adam(network.parameters()), torch.eye(512, device=device)
        kernel = make_kernel(concept, "auto", None, x.device)

        def bits(gram: torch.Tensor) -> torch.Tensor:
            return torch.logdet(identity + 384 / (512 * 0.5) * gram) / 2 / math.log(2)

        for _ in range(count):
            tick()
            rows = torch.randperm(len(x), device=device)[:512]
            given, z = normalize(x[rows]), normalize(network(x[rows]))
            gram = z @ z.T
            loss = 0.7 * (bits(gram) - bits(given @ given.T)).abs() - bits(
                gram * kernel.matrix(rows)
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return elapsed()

    return ours, plain


def query(options: argparse.Namespace) -> None:
    """Milliseconds to erase one row and 512, on one thread, in Python and in onnxruntime."""
    set_threads(1)
    import onnxruntime

    import kram_cli
    from kram_cli.adapters import onnx_graph

    eraser, settings = kram_cli.load(options.model), onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    graph = onnxruntime.InferenceSession(onnx_graph.export(eraser, options.model)[0], settings)
    noise = np.random.default_rng(0).standard_normal((512, eraser.width), np.float32)
    x = eraser.statistics.mean.numpy() + float(eraser.statistics.scale) * noise

    def least(erase: Callable[[np.ndarray], object], rows: np.ndarray) -> str:
        return f"{min(timeit.repeat(lambda: erase(rows), number=1, repeat=100)) * 1000:.2f} ms"

    forms = {"Python": eraser.transform, "ONNX": lambda rows: graph.run(None, {"embedding": rows})}
    rows = [[name, least(erase, x[:1]), least(erase, x)] for name, erase in forms.items()]
    print(markdown(["form", "one row", "512 rows"], rows))


def scale(options: argparse.Namespace) -> None:
    """Each command on generated rows: ten times as many, and up to eight times as wide."""
    rows = []
    for count, width in ((5_000, 384), (50_000, 384), (5_000, 1_536), (5_000, 3_072)):
        with tempfile.TemporaryDirectory() as scratch:
            x, labels, model = (Path(scratch, name) for name in ("x.npy", "a.npy", "m.kram"))
            _generate(count, width, x, labels)
            given = (x, "--labels", labels, "--concept", "a", "--device", options.device)
            costs = [
                process(*KRAM, "fit", *given, "--holdout", 0, "-o", model),
                process(*KRAM, "audit", *given, "--exit-zero"),
                process(*KRAM, "apply", model, x, "-o", Path(scratch, "z.npy"), *given[-2:]),
            ]
        rows.append([f"{count:,} x {width:,}", *(f"{s:.0f} s, {mb:,.0f} MB" for s, mb in costs)])
    print(markdown(["rows x width", "fit", "audit", "apply"], rows))


def _generate(count: int, width: int, vectors: Path, labels: Path) -> None:
    rng = np.random.default_rng(0)
    a, x = rng.random(count) < 0.5, rng.standard_normal((count, width), np.float32)
    x *= np.arange(1, width + 1, dtype=np.float32) ** -0.4
    x[:, 5] += a
    np.save(vectors, x)
    np.save(labels, a)


def main() -> None:
    jobs = {job.__name__: job for job in (start, step, beside, query, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--kram", help="for beside: kram's arguments")
    parser.add_argument("--yardstick", help="for beside: the command to compare with")
    parser.add_argument("--model", help="for query: a .kram file")
    parser.add_argument("--repeats", type=int, default=3, help="for beside")
    options = parser.parse_args()
    if "beside" in options.jobs and not (options.kram and options.yardstick):
        parser.error("beside needs --kram and --yardstick")
    if "query" in options.jobs and not options.model:
        parser.error("query needs --model")
    for name in options.jobs:
        jobs[name](options)


if __name__ == "__main__":
    main()
