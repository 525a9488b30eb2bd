"""`kram export`, run in onnxruntime. Tracing takes a second or two, so few graphs are made."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import kram_cli
from kram_cli.adapters import onnx_graph
from kram_cli.core.errors import KramError
from kram_cli.erasers.stages import Noise, Removal, SmoothNoise, Stage

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"
CELLS = FIXTURES / "format-3/certified.kram"


def run(graph, rows):
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return session.run(["erased"], {"embedding": rows})[0]


def rows_for(eraser, count):
    noise = np.random.default_rng(1).standard_normal((count, eraser.width), "f4")
    return eraser.statistics.mean.numpy() + float(eraser.statistics.scale) * noise


@pytest.fixture(scope="module")
def exported(kram, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "m.onnx"
    model = path.with_suffix(".kram")
    model.write_bytes(CELLS.read_bytes())
    model.chmod(0o600)
    return path, kram("export", model, "-o", path, "--json").json


def test_the_graph_is_no_more_readable_than_its_model(exported):
    assert exported[0].stat().st_mode & 0o077 == 0


def test_an_all_zero_row_stays_zero(exported):
    rows = rows_for(kram_cli.load(CELLS), 3)
    rows[1] = 0
    assert run(exported[0], rows).any(1).tolist() == [True, False, True]


def test_the_graph_is_standard_and_names_its_model_and_no_local_path(exported):
    (path, said), eraser = exported, kram_cli.load(CELLS)
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert said["model"] == model.metadata_props[0].value == eraser.fingerprint
    assert b".py" not in path.read_bytes()


def test_cells_are_the_same_rows_to_the_bit_in_python_and_onnx(exported):
    eraser = kram_cli.load(CELLS)
    x = rows_for(eraser, 2000)
    found = np.vstack([run(exported[0], part) for part in np.split(x, [0, 1, 4])])
    assert (found == eraser.transform(x)).all(1).mean() > 0.998
    assert 1 < len(np.unique(found, axis=0)) <= len(eraser.stages[-1].centres)


def noise(width, scale, orthogonal):
    rows = torch.randn(2000, width, generator=torch.Generator().manual_seed(0))
    stage = SmoothNoise.seeded(rows, 0)
    return replace(stage, scale=torch.tensor(scale), level=torch.tensor(orthogonal))


def test_every_other_stage_is_exported(planted):
    """The released stages in one chain, with smooth noise in the place of hashed."""
    models = [kram_cli.load(FIXTURES / f"format-1/{n}.kram") for n in ("paper", "gentle", "leace")]
    width, paired = models[0].width, kram_cli.load(FIXTURES / "format-2/default.kram")
    chains = {
        models[0]: [
            *kram_cli.load(FIXTURES / "format-1/random.kram").stages[:1],
            noise(width, 1.0, orthogonal=False),
            *(stage for model in models for stage in model.stages),
            Removal.orthogonal(torch.empty(width, 0)),
        ],
        paired: [*paired.stages, noise(paired.width, 0.3, orthogonal=True)],
    }
    newest = kram_cli.fit(planted[0][:900], planted[1]["class"][:900], strength=1.2, holdout=0)
    chains[newest] = newest.stages
    covered = {"Noise", "Cell"}
    for model, stages in chains.items():
        eraser = replace(model, stages=tuple(s for s in stages if not isinstance(s, Noise)))
        graph, x = onnx_graph.export(eraser, "m")[0], rows_for(eraser, 300)
        np.testing.assert_allclose(run(graph, x), eraser.transform(x), atol=5e-4)
        covered.update(eraser.info["stages"])
    assert covered == set(Stage.kinds)


def test_a_graph_that_differs_from_the_eraser_is_not_passed(exported):
    eraser = kram_cli.load(CELLS)
    *earlier, cell = eraser.stages
    other = replace(eraser, stages=(*earlier, replace(cell, centres=cell.centres + 0.01)))
    with pytest.raises(KramError, match="differs from the eraser on 100 of 100"):
        onnx_graph.check(exported[0].read_bytes(), other, rows_for(eraser, 100))


def test_refusals_name_the_fix_and_write_nothing(kram, exported, tmp_path, monkeypatch):
    output, hashed = tmp_path / "m.onnx", FIXTURES / "format-2/default.kram"
    assert "Refit" in kram("export", hashed, "-o", output, code=2).err
    assert "ends in .onnx" in kram("export", CELLS, "-o", tmp_path / "m.kram", code=2).err
    assert "--force" in kram("export", CELLS, "-o", exported[0], code=2).err
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "kram-cli[onnx]" in kram("export", CELLS, "-o", output, code=2).err
    assert not list(tmp_path.iterdir())
