"""Formats that kram does not read, each with its name and a way to convert it."""

import re

MODEL = rb'.{8}{"__metadata__":{"kram"'
TABLES = (".orc", ".avro", ".pkl", ".pickle", ".pt", ".safetensors", ".zip", ".gz", ".zst")
"""The extensions of unread formats in which a job may well have saved one of its shards."""

_BY_CONTENT = {
    MODEL: ".kram",
    rb"version https://git-lfs": ".lfs",
    rb"(?i)\s*<(!doctype|html|\?xml)": ".page",
    rb"PK\x03\x04.{26}[^/]{0,80}/data\.pkl|\x80[\x02-\x05]": ".pkl",
    rb"PK\x03\x04.{26}(\[Content_Types|docProps/|_rels/|xl/|mimetype)|\xd0\xcf\x11\xe0": ".xlsx",
    rb"MATLAB 5": ".mat5",
    rb"FEA1": ".feather1",
    rb"\d+ \d+\n[^ \n]+ .{0,200}[\0-\x08]": ".w2v",
    rb"SQLite format 3": ".sqlite",
    rb"\x1f\x8b": ".gz",
}
_BY_EXTENSION = {
    ".kram": "a kram model, not data. Check the order of the arguments",
    ".lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull`",
    ".page": "a web page, not the data. Give the address of a file, or download it again",
    ".pkl .pickle .joblib .pt .pth .kv .model": "a pickle, which kram never loads. If you trust "
    "it, load it yourself and save it with np.save or to_parquet",
    ".xlsx .xlsm .xlsb .xls .ods .numbers": "a spreadsheet. Save it as CSV UTF-8, or convert it "
    "with pd.read_excel(FILE, dtype=str).to_parquet",
    ".mat5": "in an older MATLAB format. Save it with -v7.3",
    ".feather1": "in the first Feather format. Convert it with pd.read_feather(FILE).to_parquet",
    ".w2v": "in word2vec's binary format. Save it as text with gensim's save_word2vec_format",
    ".safetensors": "safetensors. Convert safetensors.numpy.load_file(FILE)[NAME] with np.save",
    ".faiss .index": "a FAISS index. Convert faiss.read_index(FILE).reconstruct_n() with np.save",
    ".sqlite .sqlite3 .duckdb": "an SQLite or DuckDB database. Export a table to parquet",
    ".orc": "an ORC file. Convert it with pd.read_orc(FILE).to_parquet",
    ".lance": "a Lance table. Convert lance.dataset(FOLDER).to_table() with pq.write_table",
    ".avro .zarr .tfrecord .tfrecords .mtx .fvecs .fbin .rds .rdata .rda .dta .sav .sas7bdat": "in "
    "a format that kram does not read. Convert it to parquet or .npy with the tool that wrote it",
    ".zip .tar .tgz .tar.gz .bz2 .xz .zst": "an archive, or compressed. Unpack it",
    ".gz": "compressed with gzip, which kram reads only for text named .gz. Use `gunzip`",
}


def by_content(head: bytes) -> str | None:
    """Return the rest of the sentence "FILE is ...", if a file's first bytes are known."""
    found = (name for start, name in _BY_CONTENT.items() if re.match(start, head, re.S))
    return by_name(next(found, ""))


def by_name(name: str) -> str | None:
    """Return the rest of that sentence, if a file's extension is known."""
    for extensions, description in _BY_EXTENSION.items():
        if name.lower().endswith(tuple(extensions.split())):
            return description
    return None
