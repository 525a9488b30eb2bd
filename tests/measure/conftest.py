import numpy as np
import pytest

from kram_cli.core.criteria import Criteria
from kram_cli.data.concepts import make_concept
from kram_cli.data.dataset import Dataset
from kram_cli.measure import probes
from kram_cli.measure.judging import judge
from kram_cli.measure.options import JudgeOptions

PANEL = {probe.name: probe for probe in (*probes.QUICK, *probes.THOROUGH)}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def measure(monkeypatch):
    """Judge some rows with the linear probes and those that are named or given."""

    def run(x, labels, *more, limit=0.1, labels_held=None, pooled=False, options=None, **fields):
        monkeypatch.setattr(probes, "QUICK", [PANEL.get(each, each) for each in more])
        monkeypatch.setattr(probes, "THOROUGH", ())
        concept = make_concept("c", labels)
        rows = Dataset(np.float32(x), (concept,), **fields)
        criteria = Criteria.of(limit, labels_held, pooled)
        return judge(rows.vectors, rows, concept, criteria, options or JudgeOptions(effort="quick"))

    return run
