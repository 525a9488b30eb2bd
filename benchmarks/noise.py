"""Whether smooth noise leaks more than noise from a hash of the row, in the same model.

    python benchmarks/noise.py DATA [NAME...]

The default method is fitted on a set's first half, and its noise swapped. Quick probes and the
simulated attacker, which can erase as many rows as it likes, are tested on the second half.
"""

import argparse
from dataclasses import replace

import numpy as np
import sets
import torch

from kram_cli.criteria import Criteria
from kram_cli.dataset import Dataset
from kram_cli.erasers.methods import resolve_settings
from kram_cli.erasers.stages import Noise, SmoothNoise
from kram_cli.rowhash import word_stream
from kram_cli.runtime import no_progress
from kram_cli.workflows.held_out import HeldOutCheck
from kram_cli.workflows.trainer import Trainer


def rows_of(data_set: sets.DataSet) -> list[list[str]]:
    halves = (data_set.load(half) for half in ("fit", "fresh"))
    train, fresh = (Dataset(d.vectors, d.concepts, groups=d.groups) for d in halves)
    settings = resolve_settings("kram", {})
    trainer = Trainer(train, "kram", settings, seed=0, device="cpu", progress=no_progress)
    check, rows = HeldOutCheck(train, fresh, Criteria(), 0, "cpu", no_progress), []
    for strength in (0.5, 1):
        smooth = trainer.at_strength(strength)
        keys = torch.from_numpy(word_stream(0, smooth.width).view(np.int32)).view(2, -1)
        stages = [
            Noise(s.scale, s.level, keys) if isinstance(s, SmoothNoise) else s
            for s in smooth.stages
        ]
        for name, eraser in (("smooth", smooth), ("hashed", replace(smooth, stages=tuple(stages)))):
            (found,) = check.leakages(eraser, quick=True, pooling=False)
            figures = found.leakage, max(point.leakage for point in found.growth.simulated)
            rows.append([data_set.name, f"{strength:g}", name, *(f"{v:.2f}" for v in figures)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_arguments(parser)
    rows = [row for each in sets.chosen(parser.parse_args()) for row in rows_of(each)]
    print(sets.markdown(["set", "strength", "noise", "probes", "simulated attacker"], rows))


if __name__ == "__main__":
    main()
