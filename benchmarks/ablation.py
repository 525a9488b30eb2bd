"""What each step and loss term of the default method earns, found by leaving it out.

    python benchmarks/ablation.py DATA [NAME...] --seeds 2

A name is a set in DATA or a kind in generated.py. Of a set only the fit half is read. Each seed
splits the rows anew: three fifths are fitted on, and the rest are probed.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace

import generated
import numpy as np
import sets
import torch

import kram_cli
from kram_cli.data.concepts import make_concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.input_statistics import InputStatistics
from kram_cli.erasers.kram import method
from kram_cli.erasers.kram.context import Context, Settings
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Origin
from kram_cli.measure import probes
from kram_cli.measure.leakage import measure_leakage

MATCH_STEPS = ("regress_on_matches", "weigh_directions")
NOT_CHOICES = ("blend", "restore_length")
"""These define the strength and the output's form, and are not there to lower leakage."""


def variants(matched: bool) -> Iterator[tuple[str, Settings]]:
    yield "nothing", Settings()
    for name in (step.__name__ for step in (*method.SHARED, *method.BY_STRENGTH)):
        if name in NOT_CHOICES or (name in MATCH_STEPS and not matched):
            continue
        if name == "refine":  # which also restores the RMS scale, so it stays and is not trained
            yield name, Settings(steps=((0, 0),))
        else:
            yield name, Settings(without=(name,))
    for term in ("match",) if matched else ("rate", "neighbour", "marginal", "stay"):
        yield f"the {term} term", Settings(**{f"{term}_weight": 0})


def ablate(rows: Dataset, seed: int, options: argparse.Namespace) -> dict[str, list[float]]:
    """By what is left out: leakage, and A_10 or, with matches, nDCG@10."""
    if len(rows) > options.rows:
        rows = rows.take(rows.held_out(options.rows / len(rows), seed))
    is_held = rows.held_out(0.4, seed)
    train, held = rows.take(~is_held), rows.take(is_held)
    statistics, generator = InputStatistics.of(train.vectors), torch.Generator().manual_seed(seed)
    problem = Problem(
        statistics.standardise(train.vectors),
        -statistics.mean / statistics.scale,
        train.concepts,
        generator,
        train.records,
        groups=train.together,
        matches=train.matches,
    )
    context, found = Context.of(problem, Settings()), {}  # every variant shares the predictor
    whole = None
    for name, settings in variants(rows.matches is not None):
        if options.only and name not in ("nothing", *options.only):
            continue
        generator.manual_seed(seed)
        z = statistics.standardise(held.vectors)
        origin = Origin(z, torch.empty(0), [])
        for stage in method.prepare_from(replace(context, settings=settings))(options.strength):
            z = stage(z, origin)
        if whole is None:
            whole = z
        elif torch.equal(z, whole):  # it does nothing on these rows anyway
            found[name] = found["nothing"]
            continue
        found[name] = measure((z * statistics.scale + statistics.mean).numpy(), held)
        print(seed, name, *np.round(found[name], 3), file=sys.stderr, flush=True)
    return found


def measure(z: np.ndarray, held: Dataset) -> list[float]:
    panel = {"groups": held.together, "quick": True, "only": probes.QUICK}
    leakage = measure_leakage(z, held.concepts[0], limit=1, **panel).leakage
    kept = kram_cli.align(held.vectors, z, match=held.matches)
    return [leakage, kept.retrieval.ndcg if kept.retrieval else kept.scores[0].score]


def inputs(options: argparse.Namespace) -> Iterator[tuple[str, Dataset]]:
    for each in sets.chosen(options):
        yield each.name, each.load("fit", matched=True)
    for name, make in generated.KINDS.items():
        if name in options.names or not options.names:
            x, labels = make(np.random.default_rng(0))
            yield name, Dataset(np.float32(x), (make_concept(name, labels),))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_arguments(parser)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--rows", type=int, default=3000, help="the most to take from each set")
    parser.add_argument("--only", action="append", help="leave out only this part")
    parser.add_argument("--strength", type=float, default=0.5)
    options, columns = parser.parse_args(), {}
    for name, rows in inputs(options):
        print(name, file=sys.stderr, flush=True)
        runs = [ablate(rows, seed, options) for seed in range(options.seeds)]
        means = {part: np.mean([run[part] for run in runs], 0) for part in runs[0]}
        changes = {part: mean - means["nothing"] for part, mean in means.items()}
        columns[name] = {part: "{:+.2f} / {:+.2f}".format(*by) for part, by in changes.items()}
        columns[name]["nothing"] = "{:.2f} / {:.2f}".format(*means["nothing"])
    parts = dict.fromkeys(part for column in columns.values() for part in column)
    body = [[part, *(column.get(part, "") for column in columns.values())] for part in parts]
    print(sets.markdown(["left out", *columns], body))


if __name__ == "__main__":
    main()
