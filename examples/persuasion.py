"""From a public corpus to an audited release. docs/example.md explains each step.

    pip install pandas sentence-transformers
    python examples/persuasion.py OUT [--corpus CLONE]

The corpus is PersuasionForGood (Wang et al., 2019; Apache-2.0): chats in which one person asks
another to donate to a charity. The concept to hide is which of the two wrote a turn.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd

COMMIT = "ffbb3280af085ba265d3284686ea82d42aa80ff4"
URL = f"https://raw.githubusercontent.com/ohyj1002/persuasionforgood/{COMMIT}"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FEWEST_WORDS = 8
TURNS_PER_AUTHOR = 12
ROWS = 7000
EXIT_CODE_OF_STEP = {
    "audit chats.parquet --concept role --group author": 3,
    "fit chats.parquet --concept role --group author --holdout 0": 0,
    "apply chats.kram chats.parquet -o clean.parquet": 0,
    "audit clean.parquet --original chats.parquet --id id --group author --report page.html": 0,
}


def read_turns(corpus: str) -> pd.DataFrame:
    """Read the turns. In the corpus, B2 is the chat, B3 the author, B4 the role, Unit the text."""
    turns = pd.read_csv(f"{corpus}/data/FullData/full_dialog.csv", usecols=["B2", "B4", "Unit"])
    people = pd.read_csv(f"{corpus}/data/FullData/full_info.csv", usecols=["B2", "B3", "B4"])
    turns = turns.merge(people, on=["B2", "B4"]).dropna().drop_duplicates("Unit")
    turns = turns[turns["Unit"].str.split().str.len() >= FEWEST_WORDS]
    # The turns are shuffled before they are numbered, or the ids would tell the role.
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="a new folder for the files")
    parser.add_argument("--corpus", default=URL, help="a local clone; by default it is downloaded")
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"{options.out} exists. Name a new folder.")
    try:
        turns = read_turns(options.corpus)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {options.corpus}: {error}. Clone the corpus, and give --corpus.")
    rows = embed(turns)
    options.out.mkdir(parents=True)
    rows.to_parquet(options.out / "chats.parquet", index=False)

    for step, expected in EXIT_CODE_OF_STEP.items():
        print(f"\n$ kram {step}", flush=True)
        done = subprocess.run([sys.executable, "-m", "kram_cli", *step.split()], cwd=options.out)
        if done.returncode != expected:
            sys.exit(f"That command exited with {done.returncode}, so nothing should be released.")
    print(f"\nRead and sign {options.out / 'page.html'}.")


if __name__ == "__main__":
    main()
