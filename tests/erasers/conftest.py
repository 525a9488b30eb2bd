import numpy as np
import pytest
import torch

from kram_cli.data.concepts import make_concept
from kram_cli.data.duplicates import records
from kram_cli.erasers.input_statistics import InputStatistics
from kram_cli.erasers.problem import Problem


@pytest.fixture
def problem_of():
    def build(x, matches=None, **labels):
        x = np.float32(x)
        statistics = InputStatistics.of(x)
        concepts = tuple(make_concept(name, values) for name, values in labels.items())
        zero = -statistics.mean / statistics.scale
        generator = torch.Generator().manual_seed(0)
        return Problem(
            statistics.standardise(x), zero, concepts, generator, records(x), matches=matches
        )

    return build
