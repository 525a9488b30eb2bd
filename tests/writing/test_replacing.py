"""Nothing that exists is lost to an output, and no marker stands over a mix."""

import os
import shutil
import stat
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import kram_cli
from kram_cli.api.applying.job import Job
from kram_cli.core.errors import TransientError

X = np.random.default_rng(0).normal(size=(90, 6)).astype("f4")
SHARDS = ["day-1/0.npy", "day-1/1.npy", "day-2/0.npy"]
WIDER = ("--dtype", "float64")


@pytest.fixture(autouse=True)
def shards(in_tmp_path):
    kram_cli.fit(X, {"age": X[:, 0]}, method="leace", holdout=0).save("m.kram")
    for name, rows in zip(SHARDS, np.split(X, 3), strict=True):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"in/{name}", rows)


@pytest.fixture
def apply(kram):
    def run(*flags, to="out", code=0):
        return kram("apply", "m.kram", "in", "-o", to, *flags, code=code)

    return run


@pytest.fixture
def before_call(monkeypatch):
    """Do something once, just before a function is called for the nth time."""

    def arrange(module, name, nth, action):
        real, calls = getattr(module, name), []

        def wrapper(*args):
            calls.append(args)
            if len(calls) == nth:
                action()
            return real(*args)

        monkeypatch.setattr(module, name, wrapper)

    return arrange


def outage():
    raise TransientError("The disk is gone.")


def contents(root):
    return {str(p.relative_to(root)): p.is_file() and p.read_bytes() for p in Path(root).rglob("*")}


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_bad_input_leaves_the_old_folder_as_it_was(apply):
    apply()
    before = contents("out")
    Path("in/day-3").mkdir(), np.save("in/day-3/0.npy", X * np.nan)
    assert "day-3/0.npy: row 0" in apply("--force", *WIDER, code=2).err
    assert contents("out") == before


def test_a_stopped_replacement_keeps_the_old_output_and_resumes(apply, before_call):
    apply(), apply(*WIDER, to="right")
    before = contents("out")
    before_call(Job, "write", 3, outage)
    assert "add --resume" in apply("--force", *WIDER, code=2).err
    assert before.items() <= contents("out").items()
    assert len(list(Path("out").rglob("*.npy"))) == 3
    assert apply("--resume", *WIDER, "--json").json["resumed_shards"] == 2
    assert contents("out") == contents("right")


@pytest.mark.parametrize("moved", range(3))
def test_a_stop_while_shards_move_in_leaves_no_marker_and_no_old_shard(apply, before_call, moved):
    apply(), apply(*WIDER, to="right")
    before_call(Path, "replace", moved + 6, outage)
    apply("--force", *WIDER, code=2)
    assert not Path("out/_SUCCESS").exists()
    assert [np.load(path).dtype for path in Path("out").rglob("*.npy")] == ["f8"] * moved
    assert apply("--resume", *WIDER, "--json").json["resumed_shards"] == moved
    assert contents("out") == contents("right")


def test_a_second_run_on_a_folder_is_refused(apply, before_call):
    apply(to="right")
    second = []
    before_call(Job, "write", 2, lambda: second.append(apply("--force", *WIDER, code=2)))
    apply()
    assert "Another run is writing out" in second[0].err and contents("out") == contents("right")


def test_where_nothing_locks_the_later_run_wins(apply, before_call, monkeypatch):
    apply(*WIDER, to="right")
    monkeypatch.setattr("filelock.FileLock", lambda *_, timeout: nullcontext())
    before_call(Job, "write", 2, lambda: apply("--force", *WIDER))
    assert "another run is writing there" in apply(code=2).err
    assert contents("out") == contents("right")


def test_of_two_writers_of_one_file_only_the_later_commits(apply, before_call):
    before_call(Job, "records", 2, lambda: apply(*WIDER, to="o.npz"))
    assert "another run is writing it" in apply("--force", to="o.npz", code=2).err
    assert np.load("o.npz")["embedding"].dtype == "f8" and not list(Path().glob(".*"))


def test_a_file_that_appears_meanwhile_is_not_replaced(apply, before_call):
    before_call(Job, "write", 1, lambda: Path("o.npy").write_text("mine"))
    assert "o.npy exists" in apply(to="o.npy", code=2).err
    assert Path("o.npy").read_text() == "mine"


@pytest.mark.parametrize("name", ["000000_0", "day-1/old.npy.bak", "x.orc", "_tmp/0.npy"])
def test_any_file_that_could_pass_for_a_shard_is_refused(apply, name):
    apply()
    Path("out", name).parent.mkdir(exist_ok=True), shutil.copy(f"in/{SHARDS[0]}", f"out/{name}")
    before = contents("out")
    for flag in ("--force", "--resume"):
        assert f"{name!r}, which kram did not write" in apply(flag, code=2).err
    assert contents("out") == before


@pytest.mark.parametrize("link", ["day-1", "day-2/0.npy"])
def test_links_in_the_output_are_refused(apply, link):
    before = contents("in")
    Path("out/day-2").mkdir(parents=True), Path("out", link).symlink_to(Path("in", link).absolute())
    assert f"the link {link!r}" in apply("--force", code=2).err
    assert contents("in") == before


def test_private_folders_and_files_stay_private(apply, before_call):
    os.mkdir("out", 0o700)
    before_call(Job, "write", 1, outage)
    apply(code=2), apply("--resume"), apply(to="o.npy")
    private = {"out": 0o700, "out/day-2": 0o710, f"out/{SHARDS[0]}": 0o600, "o.npy": 0o400}
    assert mode("out") == 0o700
    for path, bits in private.items():
        os.chmod(path, bits)
    staging = []
    before_call(Job, "write", 1, lambda: staging.append(mode("out/.kram-new")))
    apply("--force", *WIDER), apply("--force", to="o.npy")
    assert {path: mode(path) for path in private} == private and staging == [0o700]


def test_a_stale_checksum_goes_with_its_shard(apply):
    apply()
    Path("out/day-1/.0.npy.crc").write_text("crc")
    apply("--force", *WIDER)
    assert sorted(os.listdir("out/day-1")) == ["0.npy", "1.npy"]


def test_resume_does_not_trust_a_raw_or_shortened_shard(kram):
    Path("text").mkdir(), Path("zip").mkdir()
    Path("text/0.csv").write_text("v\n" + "".join(f'"{row.tolist()}"\n' for row in X))
    np.savez("zip/0.npz", v=X)
    for name, spoil in {
        "text/0.csv": lambda whole: whole[: whole.index(b"\n", 500) + 1],
        "zip/0.npz": lambda whole: Path("zip/0.npz").read_bytes(),
    }.items():
        given, shard = Path(name).parent, Path(f"out-{name}")
        kram("apply", "m.kram", given, "-o", shard.parent)
        shard.write_bytes(spoil(whole := shard.read_bytes()))
        kram("apply", "m.kram", given, "-o", shard.parent, "--resume")
        assert shard.read_bytes() == whole
