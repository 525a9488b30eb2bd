import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kram_cli.errors import KramError
from kram_cli.io import check_output, read_bytes, sha256_of, write_bytes
from kram_cli.io.atomic import staged
from kram_cli.io.storage import locate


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
    assert sha256_of("in/a.npy") == digest
    listing = hashlib.sha256(f"{digest}  a.npy\n".encode()).hexdigest()
    assert sha256_of("in") == sha256_of("in/*.npy") == listing


def test_reading_needs_neither_torch_nor_faiss():
    code = "import sys, kram_cli.io.survey; print({'torch', 'faiss'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
