import os

import numpy as np
import pytest


@pytest.mark.slow
def test_the_demo_fails_an_audit_erases_and_passes_on_one_long_screen(kram, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    before = os.getcwd()
    seed = np.random.default_rng(0).integers(1000)
    done = kram("demo", tmp_path, "--seed", seed)
    steps = [step.split(maxsplit=1) for step in done.out.split("$ kram ")[1:]]
    assert [name for name, _ in steps] == ["audit", "fit", "apply", "audit", "align"]
    assert "FAIL" in steps[0][1]
    assert "PASS" in steps[3][1]
    assert len(done.out.splitlines()) < 75  # A few notes go to stderr.
    assert "Warning" not in done.err
    assert os.getcwd() == before


def test_the_demo_keeps_a_file_that_is_there(kram, tmp_path):
    (tmp_path / "clean.parquet").write_text("mine")
    assert "--force" in kram("demo", tmp_path, code=2).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
