"""examples/persuasion.py, on a made-up corpus from a local server and with a made-up encoder."""

import runpy
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SCRIPT = Path(__file__).parents[1] / "examples/persuasion.py"


def embed(turns):
    x = np.random.default_rng(0).standard_normal((len(turns), 8), np.float32)
    x[:, 0] += 1.5 * (turns["role"] == "donor")
    return turns.assign(embedding=list(x))


@pytest.fixture
def main(tmp_path, monkeypatch):
    """The script's `main`, which downloads from a server on this machine."""
    monkeypatch.chdir(tmp_path)
    folder = Path("corpus/data/FullData")
    folder.mkdir(parents=True)
    people = pd.DataFrame({"B2": np.arange(600) // 2, "B3": range(600), "B4": np.arange(600) % 2})
    turns = people.loc[people.index.repeat(10), ["B2", "B4"]]
    turns["Unit"] = [
        f"This is turn number {number}, “in nine words” exactly" for number in range(6000)
    ]
    people.to_csv(folder / "full_info.csv")
    turns.to_csv(folder / "full_dialog.csv")

    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "corpus")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        main = runpy.run_path(str(SCRIPT))["main"]
        main.__globals__.update(embed=embed, URL=f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(sys, "argv", ["persuasion.py", "out"])
        yield main
        server.shutdown()


@pytest.mark.slow
def test_the_example_goes_from_a_download_and_a_failed_audit_to_a_pass(main, capfd):
    main()
    said = capfd.readouterr().out
    assert said.index("FAIL") < said.index("$ kram fit") < said.index("PASS")
    chats = pd.read_parquet("out/chats.parquet")
    assert len(chats) == 6000
    assert chats["text"].str.contains("“in nine words”").all()
    assert list(pd.read_parquet("out/clean.parquet").columns) == ["id", "embedding"]
    assert Path("out/page.html").exists()


def test_a_failed_download_names_the_fix_and_writes_nothing(main):
    Path("corpus/data/FullData/full_info.csv").unlink()
    with pytest.raises(SystemExit, match=r"404.*--corpus"):
        main()
    assert not Path("out").exists()
