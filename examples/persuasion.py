"""From a public corpus to an audited release. docs/example.md explains each step.

    pip install pandas sentence-transformers
    python examples/persuasion.py OUT [--corpus CLONE]

The corpus is PersuasionForGood (Wang et al., 2019; Apache-2.0): chats in which one person asks
another to donate to a charity. The concept to hide is which of the two wrote a turn.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd

COMMIT = "ffbb3280af085ba265d3284686ea82d42aa80ff4"
URL = f"https://raw.githubusercontent.com/ohyj1002/persuasionforgood/{COMMIT}"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FEWEST_WORDS, TURNS_PER_AUTHOR, ROWS = 8, 12, 7000
CONCEPT = "--id id --concept role"
GATE = f"{CONCEPT} --max-leakage 0.15"
AIM = f"{CONCEPT} --max-leakage 0.05 --min-recall 0.4"
"""Lower than the gate, since an audit passes only if its whole interval is under the limit."""


def read_turns(corpus: str) -> pd.DataFrame:
    """In the corpus, B2 is the chat, B3 the author, B4 the role and Unit the text."""
    turns = pd.read_csv(f"{corpus}/data/FullData/full_dialog.csv", usecols=["B2", "B4", "Unit"])
    people = pd.read_csv(f"{corpus}/data/FullData/full_info.csv", usecols=["B2", "B3", "B4"])
    turns = turns.merge(people, on=["B2", "B4"]).dropna().drop_duplicates("Unit")
    turns = turns[turns["Unit"].str.split().str.len() >= FEWEST_WORDS]
    # Shuffled before they are numbered, or the order and the ids would tell the role.
    turns = turns.sample(frac=1, random_state=0).groupby("B3").head(TURNS_PER_AUTHOR).head(ROWS)
    return pd.DataFrame(
        {
            "id": range(len(turns)),
            "text": turns["Unit"].to_numpy(),
            "author": turns["B3"].to_numpy(),
            "role": turns["B4"].map({0: "asker", 1: "donor"}).to_numpy(),
        }
    )


def embed(turns: pd.DataFrame) -> pd.DataFrame:
    from sentence_transformers import SentenceTransformer

    vectors = SentenceTransformer(ENCODER).encode(list(turns["text"]), normalize_embeddings=True)
    return turns.assign(embedding=list(vectors))


def run(command: str, folder: Path, expected: tuple[int, ...] = (0,)) -> str:
    """Print a kram command and what it says. Stop at any other exit code than those expected."""
    print(f"\n$ {command}", flush=True)
    words = [sys.executable, "-m", "kram_cli", *shlex.split(command)[1:]]
    done = subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, text=True)
    if "--json" not in words:
        print(done.stdout, end="", flush=True)
    if done.returncode not in expected:
        sys.exit(f"That command exited with {done.returncode}, so nothing should be released.")
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="a new folder for the files")
    parser.add_argument("--corpus", default=URL, help="a local clone; by default it is downloaded")
    options = parser.parse_args()
    if (out := options.out).exists():
        parser.error(f"{out} exists. Name a new folder.")
    try:
        turns = read_turns(options.corpus)
    except OSError as error:
        sys.exit(f"Cannot read {options.corpus}: {error}. Clone the corpus, and give --corpus.")
    out.mkdir(parents=True)
    embed(turns).to_parquet(out / "chats.parquet", index=False)

    run("kram audit chats.parquet --id id --text text --group author --report risks.html", out)
    run(f"kram audit chats.parquet {GATE}", out, expected=(0, 3, 4))
    compare = f"kram compare chats.parquet {AIM} --report compare.html --json"
    best = json.loads(run(compare, out))["recommended"]
    print(f"It recommends {best['method']}, with a recall of {best['recall']:.2f}.")
    run(best["command"], out)

    page = "--report release.html --note corpus=PersuasionForGood"
    if best["gives_model"]:
        run(f"kram audit chats.parquet {GATE} --model chats.kram {page}", out)
        run("kram apply chats.kram chats.parquet --drop text --drop author -o clean.parquet", out)
    elif best["method"] == "swap":
        run(f"kram audit chats.swapped.parquet --labels chats.parquet {GATE} {page}", out)
    else:
        run(f"kram audit chats.parquet {GATE} {page}", out)
    print(f"\nPrint and sign {out / 'release.html'}.")


if __name__ == "__main__":
    main()
