import hashlib
import ntpath
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from kram_cli.core.errors import KramError
from kram_cli.io import check_output, read_bytes, sha256_of, sources, write_bytes
from kram_cli.io.files import location
from kram_cli.io.files.listing import list_files
from kram_cli.io.files.location import locate
from kram_cli.io.writing.atomic import staged


@pytest.fixture(autouse=True)
def files(in_tmp_path):
    Path("in").mkdir()
    Path("in/a.npy").write_bytes(b"a")
    Path("old").write_bytes(b"old")
    Path("link").symlink_to("in/a.npy")


@pytest.mark.parametrize(
    ("path", "force", "message"),
    [
        ("old", False, "--force"),
        ("in", True, "is a folder"),
        ("no/new", True, "the folder no does not exist"),
        ("in/../in/a.npy", True, "is an input"),
        ("link", True, "is an input"),
        ("", True, "empty"),
    ],
)
def test_outputs_that_are_refused(path, force, message):
    with pytest.raises(KramError, match=message):
        check_output(path, force=force, inputs=["in/*.npy"])


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else():
    with pytest.raises(KeyboardInterrupt), staged(locate("old")) as path:
        Path(path).write_bytes(b"half")
        raise KeyboardInterrupt
    assert read_bytes("old") == b"old" and sorted(os.listdir()) == ["in", "link", "old"]


@pytest.mark.parametrize("url", [lambda: Path("a b").absolute().as_uri(), lambda: "memory://x/y"])
def test_urls_are_read_and_written(url):
    check_output(url(), force=False)
    write_bytes(url(), b"new")
    assert read_bytes(url()) == b"new"
    with pytest.raises(KramError, match="exists"):
        check_output(url(), force=False)


def test_an_unknown_scheme_is_an_error_that_hides_the_password():
    with pytest.raises(KramError, match="Cannot reach nosuch://place/x") as caught:
        read_bytes("nosuch://me:secret@place/x")
    assert "secret" not in str(caught.value)


def test_hashes_are_those_of_sha256sum():
    digest = hashlib.sha256(b"a").hexdigest()
    assert sha256_of(sources("in/a.npy")) == digest
    listing = hashlib.sha256(f"{digest}  a.npy\n".encode()).hexdigest()
    assert sha256_of(sources("in")) == sha256_of(sources("in/*.npy")) == listing


def test_reading_needs_neither_torch_nor_faiss():
    code = "import sys, kram_cli.io.loading.survey; print({'torch', 'faiss'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def names(path):
    return [file.relative for file in list_files(path)]


def test_dot_dot_is_resolved_as_the_system_does():
    Path("far/release").mkdir(parents=True), Path("cur").symlink_to("far/release")
    write_bytes("cur/../old", b"new")
    assert (Path("old").read_bytes(), Path("far/old").read_bytes()) == (b"old", b"new")


def test_a_replaced_file_keeps_its_mode_and_is_private_meanwhile():
    os.chmod("old", 0o640)
    with staged(locate("old")) as path:
        assert os.stat(path).st_mode & 0o777 == 0o600
    assert os.stat("old").st_mode & 0o777 == 0o640
    with pytest.raises(KramError, match="exists"):
        write_bytes("old", b"new", force=False)


def test_links_give_no_file_twice():
    Path("in/day=1").mkdir(), Path("in/day=1/b.npy").write_bytes(b"b")
    links = {"again": ".", "day=1/up": "../..", "current": "day=1", "0.npy": "a.npy", "z": "../old"}
    for name, target in links.items():
        Path("in", name).symlink_to(target)
    assert names("in") == ["a.npy", "day=1/b.npy", "z"]
    assert names("in/**/*.npy") == ["a.npy", "day=1/b.npy"] and names("in/c*") == ["current/b.npy"]
    Path("in/y").symlink_to("../old")
    assert names("in")[2:] == ["y", "z"]


@pytest.mark.parametrize(
    ("make", "message"),
    [(lambda path: os.symlink("gone", path), "leads nowhere"), (os.mkfifo, "is a pipe")],
)
def test_what_is_no_file_is_named(make, message):
    make("in/b.npy")
    for use, path in ((names, "in"), (names, "in/*.npy"), (read_bytes, "in/b.npy")):
        with pytest.raises(KramError, match=f"in/b.npy .*{message}"):
            use(path)
    assert names("in/a*") == ["a.npy"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_name_that_is_not_utf_8():
    write_bytes(name := os.fsdecode(b"in/caf\xe9.npy"), b"b")
    assert len(names("in")) == 2 and read_bytes(name) == b"b" and sha256_of(sources("in"))


def test_a_windows_glob_is_taken_apart_at_its_backslashes(monkeypatch):
    windows = SimpleNamespace(name="nt", sep="\\", path=ntpath)
    monkeypatch.setattr(location, "os", windows)
    place = locate(r"C:\emb\*.npy")
    assert (place.base, place.parent.base, place.parent.parent.path) == ("*.npy", "emb", "C:/")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("az://box/x?sig=secret", "adlfs"),
        ("nosuch://me:sec/ret@place/x", "%2F"),
    ],
)
def test_urls_that_are_refused_unopened(url, message):
    with pytest.raises(KramError, match=message) as caught:
        locate(url)
    assert "sec" not in str(caught.value)
