"""Folders of shards: the marker, --resume and --force."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import kram_cli
from kram_cli.api.applying.job import Job

X = np.random.default_rng(0).normal(size=(90, 6)).astype("f4")
SHARDS = ["day-1/0.npy", "day-1/1.npy", "day-2/0.npy"]


def fit(column):
    kram_cli.fit(X, {"age": X[:, column]}, method="leace", holdout=0).save("m.kram")


@pytest.fixture(autouse=True)
def shards(in_tmp_path):
    fit(0)
    for name, rows in zip(SHARDS, np.split(X, 3), strict=True):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"in/{name}", rows)


@pytest.fixture
def apply(kram):
    return lambda *flags, code=0: kram("apply", "m.kram", "in", "-o", "out", *flags, code=code)


def listing():
    return {str(p.relative_to("out")): p.stat() for p in Path("out").rglob("*") if p.is_file()}


def test_the_layout_is_kept_and_the_marker_comes_last(apply):
    assert "90 rows in 3 shards" in apply().out
    files = listing()
    assert sorted(files) == ["_SUCCESS", "_kram.json", *SHARDS]
    assert files["_SUCCESS"].st_mtime_ns == max(each.st_mtime_ns for each in files.values())
    assert "replace it with --force" in apply(code=2).err


def test_resume_redoes_only_what_is_missing_or_cut_short(apply, kram):
    apply("--resume")
    whole, before = [Path("out", name).read_bytes() for name in SHARDS], listing()
    os.remove("out/_SUCCESS"), os.remove(f"out/{SHARDS[1]}"), os.truncate(f"out/{SHARDS[2]}", 200)
    assert "has not finished" in kram("inspect", "out", code=2).err
    assert "finish it with --resume" in apply(code=2).err
    result = apply("--resume", "--json").json
    assert (result["rows"], result["resumed_shards"]) == (90, 1)
    assert [Path("out", name).read_bytes() for name in SHARDS] == whole
    assert listing()[SHARDS[0]].st_ino == before[SHARDS[0]].st_ino and "_SUCCESS" in listing()
    assert apply("--resume", "--json").json["resumed_shards"] == 3


def rewrite_in_place():
    """Other rows, in a file of the same size and time."""
    before = os.stat(path := f"in/{SHARDS[0]}")
    np.save(path, -X[:30])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda: fit(1), [], "the model changed"),
        (rewrite_in_place, [], "the input changed"),
        (lambda: np.save("in/day-2/1.npy", X), [], "the input changed"),
        (lambda: shutil.rmtree("in/day-2"), [], "the input changed"),
        (lambda: None, ["--dtype", "float16"], "an option"),
    ],
)
def test_resume_refuses_after_a_change_unless_forced(apply, change, flags, message):
    apply()
    change()
    assert message in apply("--resume", *flags, code=2).err
    assert apply("--resume", "--force", "--json", *flags).json["resumed_shards"] == 0
    assert sorted(p.relative_to("out") for p in Path("out").glob("day-*/**/*.npy")) == sorted(
        p.relative_to("in") for p in Path("in").rglob("*.npy")
    )


def test_force_never_deletes_what_kram_did_not_write(apply):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine"), np.save("out/raw.npy", X)
    assert "'raw.npy', which kram did not write" in apply("--force", code=2).err
    os.remove("out/raw.npy"), Path("out/Makefile").touch(), Path("out/all.sha256").touch()
    apply("--force")
    assert Path("out/notes.txt").read_text() == "mine"


def test_bad_input_leaves_no_folder(apply):
    np.save(f"in/{SHARDS[2]}", X * np.nan)
    assert "day-2/0.npy: row 0" in apply(code=2).err and not Path("out").exists()
    assert apply("--on-bad-rows", "drop", "--json").json["bad_rows"] == 90
    assert np.load(f"out/{SHARDS[2]}").shape == (0, 6)


def test_input_that_changes_during_the_run_gets_no_marker(apply, monkeypatch):
    def write_then_change(*arguments, write=Job.write):
        counts = write(*arguments)
        np.save(f"in/{SHARDS[0]}", X)
        return counts

    monkeypatch.setattr(Job, "write", write_then_change)
    assert "changed while it was being read" in apply(code=2).err and not Path("out").exists()
