"""examples/persuasion.py, on a made-up corpus and with a made-up encoder."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SCRIPT = Path(__file__).parents[1] / "examples/persuasion.py"


@pytest.mark.slow
def test_the_example_goes_from_a_failed_audit_to_a_pass(monkeypatch, capsys):
    rng, folder = np.random.default_rng(0), Path("corpus/data/FullData")
    folder.mkdir(parents=True)
    people = pd.DataFrame({"B2": np.arange(600) // 2, "B3": range(600), "B4": np.arange(600) % 2})
    turns = people.loc[people.index.repeat(10), ["B2", "B4"]]
    turns["Unit"] = [" ".join(f"w{i}" for i in rng.integers(300, size=9)) for _ in range(6000)]
    people.to_csv(folder / "full_info.csv")
    turns.to_csv(folder / "full_dialog.csv")

    def embed(turns):
        x = rng.standard_normal((len(turns), 8), np.float32)
        x[:, 0] += 1.5 * (turns["role"] == "donor")
        return turns.assign(embedding=list(x))

    main = runpy.run_path(str(SCRIPT))["main"]
    monkeypatch.setitem(main.__globals__, "embed", embed)
    monkeypatch.setattr(sys, "argv", ["persuasion.py", "out", "--corpus", "corpus"])
    main()
    said = capsys.readouterr().out
    assert said.index("FAIL") < said.index("It recommends") < said.index("PASS")
    assert "PersuasionForGood" in Path("out/release.html").read_text()
    for release in {*Path("out").glob("*.parquet")} - {Path("out/chats.parquet")}:
        assert list(pd.read_parquet(release).columns) == ["id", "embedding"]
