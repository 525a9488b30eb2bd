"""Build a cross-language search set from gettext catalogues. README.md here has the commands.

    python benchmarks/gettext_example.py LOCALES DATA --languages fr pl tr zh_CN

LOCALES holds LANGUAGE/LC_MESSAGES/*.mo. Each row of DATA/gettext.fit.parquet and
DATA/gettext.fresh.parquet is one message in one language, and no message is in both files.
"""

import argparse
import json
import random
import re
from pathlib import Path

import polib
import pyarrow as pa
import pyarrow.parquet as pq

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SHORTCUT = re.compile(r"\s*[(\uff08][~_&]\w[)\uff09]|[~_&](?=\w)")
"""The mark before a menu's shortcut letter, or the bracketed letter that CJK menus append."""
WORDS = range(2, 26)


def clean(text: str) -> str:
    return " ".join(SHORTCUT.sub("", text).split())


def translations(locales: Path, language: str) -> dict[str, str]:
    """Each English message's first translation that differs from it."""
    catalogues = sorted((locales / language / "LC_MESSAGES").glob("*.mo"))
    if not catalogues:
        raise SystemExit(f"{locales} has no {language}/LC_MESSAGES/*.mo. Check --languages.")
    found: dict[str, str] = {}
    for catalogue in catalogues:
        for entry in polib.mofile(str(catalogue)):
            english, text = clean(entry.msgid), clean(entry.msgstr)
            if text and text != english and len(english.split()) in WORDS:
                found.setdefault(english, text)
    return found


def messages(locales: Path, languages: list[str]) -> list[dict[str, str]]:
    """In shuffled order, the texts by language of each message that all the languages have.

    A text that stands in two messages would be right for both, so only the first of them stays.
    """
    tables = {language: translations(locales, language) for language in languages}
    kept, seen = [], set()
    for english in sorted(set.intersection(*map(set, tables.values()))):
        texts = {"en": english} | {language: table[english] for language, table in tables.items()}
        plain = {text.casefold().strip(" .:\u2026\uff1a\u3002") for text in texts.values()}
        if seen.isdisjoint(plain):
            kept.append(texts)
            seen |= plain
    random.Random(0).shuffle(kept)
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locales", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--languages", nargs="+", required=True, help="besides English")
    parser.add_argument("--messages", type=int, default=3200, help="a quarter go in the fresh file")
    parser.add_argument("--encoder", default=ENCODER)
    options = parser.parse_args()
    chosen = messages(options.locales, options.languages)[: options.messages]
    if len(chosen) < 100:
        raise SystemExit(f"Only {len(chosen)} messages are in every language. Name fewer.")

    from sentence_transformers import SentenceTransformer  # slow, so after the checks

    encoder, cut = SentenceTransformer(options.encoder), len(chosen) * 3 // 4
    options.folder.mkdir(parents=True, exist_ok=True)
    for half, numbers in (("fit", range(cut)), ("fresh", range(cut, len(chosen)))):
        rows = [
            {"message": number, "language": language, "text": text}
            for number in numbers
            for language, text in chosen[number].items()
        ]
        texts = [row["text"] for row in rows]
        vectors = encoder.encode(texts, batch_size=128, normalize_embeddings=True)
        table = pa.Table.from_pylist(rows).append_column("embedding", pa.array(list(vectors)))
        pq.write_table(table, path := options.folder / f"gettext.{half}.parquet")
        print(f"{path}: {len(rows):,} rows")
    index = options.folder / "sets.json"
    sets = json.loads(index.read_text(encoding="utf-8")) if index.exists() else {}
    sets["gettext"] = {"concept": "language", "task": None, "group": "message", "match": "message"}
    index.write_text(json.dumps(sets, indent=2), encoding="utf-8")


if __name__ == "__main__":
    main()
