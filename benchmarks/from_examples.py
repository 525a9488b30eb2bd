"""How well `fit --examples` erases when the examples come from another source than the rows.

    python benchmarks/from_examples.py DATA [role sex gender] [--examples N]

DATA holds the sets `chats` (PersuasionForGood, embedded with all-MiniLM-L6-v2) and `glove`. The
eraser is fitted on a set's first file without its labels, and audited on the second with them.
The examples of each class are either drawn from the first file, or taken from
written_examples.json, whose sentences and words are model-written.

A word's vector can only be looked up in the two glove files, which hold 15% of the vocabulary,
chosen by their labels. The examples are the first listed words that are there, whatever
their label, so they are easier than a user's would be. No example is fitted on or audited. Neutral
words stay among the unlabelled rows, and the audit is of male against female.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sets import markdown

import kram_cli

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WRITTEN = json.loads(Path(__file__).with_name("written_examples.json").read_text(encoding="utf-8"))
SET_OF_CONCEPT = {"role": "chats", "sex": "chats", "gender": "glove"}


def written_examples(concept: str, rows: pd.DataFrame, count: int) -> pd.DataFrame:
    listed = pd.Series(WRITTEN[concept], name="text").explode().rename_axis(concept).reset_index()
    if "word" in rows:
        found = listed.merge(rows[["id", "word", "embedding"]], left_on="text", right_on="word")
        return found.groupby(concept).head(count)
    from sentence_transformers import SentenceTransformer

    listed = listed.groupby(concept).head(count)
    vectors = SentenceTransformer(ENCODER).encode(list(listed["text"]), normalize_embeddings=True)
    return listed.assign(id=-1, embedding=list(vectors))


def fitted(own: pd.DataFrame, examples: pd.DataFrame, concept: str) -> kram_cli.Eraser:
    """Run `kram fit` as a user would. Raises CalledProcessError if it refuses the examples."""
    with tempfile.TemporaryDirectory() as folder:
        own[["embedding"]].to_parquet(Path(folder, "own.parquet"), index=False)
        examples[[concept, "embedding"]].to_parquet(Path(folder, "examples.parquet"), index=False)
        command = f"-m kram_cli fit own.parquet --examples examples.parquet --concept {concept}"
        words = [sys.executable, *command.split()]
        subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True)
        return kram_cli.load(Path(folder, "own.kram"))


def figures(fresh: pd.DataFrame, concept: str, eraser: kram_cli.Eraser | None) -> list[str]:
    x = np.stack(fresh["embedding"])
    z = eraser.transform(x) if eraser else x
    labels = fresh[concept].where(fresh[concept].isin(WRITTEN[concept]))
    (found,) = kram_cli.audit(z, labels, groups=fresh.get("author")).concepts
    recall = kram_cli.align(x, z).search.raw_queries.recall
    return ["{:.2f} ({:.2f} to {:.2f})".format(found.leakage, *found.interval), f"{recall:.2f}"]


def measure(folder: Path, concept: str, count: int) -> list[list[str]]:
    name = SET_OF_CONCEPT[concept]
    own, fresh = (pd.read_parquet(folder / f"{name}.{half}.parquet") for half in ("fit", "fresh"))
    own["id"], fresh["id"] = own.index, len(own) + fresh.index
    drawn = own[own[concept].isin(WRITTEN[concept])].groupby(concept).head(count)
    sources = {"written": written_examples(concept, pd.concat([own, fresh]), count), "drawn": drawn}
    own = own[~own["id"].isin(pd.concat(sources.values())["id"])]
    fresh = fresh[~fresh["id"].isin(sources["written"]["id"])]
    table = [[concept, "none", *figures(fresh, concept, None)]]
    for source, examples in sources.items():
        try:
            cells = figures(fresh, concept, fitted(own, examples, concept))
        except subprocess.CalledProcessError as error:
            print(error.stderr, file=sys.stderr)
            cells = ["refused", ""]
        table.append([concept, f"{len(examples)} {source}", *cells])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("concepts", nargs="*", default=list(SET_OF_CONCEPT))
    parser.add_argument("--examples", type=int, default=20, help="how many of each class")
    options = parser.parse_args()
    tables = (measure(options.folder, concept, options.examples) for concept in options.concepts)
    rows = [row for table in tables for row in table]
    print(markdown(["concept", "examples", "leakage", "recall"], rows))


if __name__ == "__main__":
    main()
