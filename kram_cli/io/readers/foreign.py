"""Formats that kram does not read, each with its name and a line that converts it."""

from __future__ import annotations

import re

MODEL = rb'.{8}{"__metadata__":{"kram"'

_PICKLE = "kram never loads one. If you trust it, convert it with"
_SAVE = "np.save('x.npy', {})".format
_FRAME = "pd.{}.to_parquet('x.parquet')".format

_FORMATS = [
    # What it starts with, its extensions, and the rest of the sentence "FILE is ...".
    (MODEL, "", "a kram model, not data. Check the order of the arguments"),
    (
        rb"version https://git-lfs",
        "",
        "a Git LFS pointer, not the data. Fetch it with `git lfs pull`",
    ),
    (rb"(?i)\s*<(!doctype|html|\?xml)", "", "a web page, not the data. Download it again"),
    (
        rb"PK\x03\x04.{26}[^/]{0,80}/data\.pkl",
        ".pt .pth",
        f"a torch pickle, and {_PICKLE} {_SAVE('torch.load(FILE).float().numpy()')}",
    ),
    (
        rb"\x80[\x02-\x05]",
        ".pkl .pickle .joblib .kv .model",
        f"a pickle, and {_PICKLE} {_FRAME('read_pickle(FILE)')} or np.save",
    ),
    (
        rb"PK\x03\x04.{26}(\[Content_Types|docProps/|_rels/|xl/|mimetype)|\xd0\xcf\x11\xe0",
        ".xlsx .xlsm .xlsb .xls .ods .numbers",
        "a spreadsheet. Save it as CSV UTF-8, or convert it with "
        f"{_FRAME('read_excel(FILE, dtype=str)')}",
    ),
    (rb"MATLAB 5", "", "in an older MATLAB format. Save it with -v7.3"),
    (
        None,
        ".safetensors",
        f"safetensors. Convert it with {_SAVE('safetensors.numpy.load_file(FILE)[NAME]')}",
    ),
    (
        rb"I[xwHB][A-Za-z0-9]{2}..\0\0",
        ".faiss .index",
        f"a FAISS index. Convert it with {_SAVE('faiss.read_index(FILE).reconstruct_n()')}",
    ),
    (
        rb"\xba\x16\x4f\x2f",
        "",
        "a fastText model. Use its .vec file, or convert it with "
        f"{_SAVE('fasttext.load_model(FILE).get_input_matrix()')}",
    ),
    (
        rb"\d+ \d+\n[^ \n]+ .{0,200}[\0-\x08]",
        "",
        "word2vec's binary format. Convert it with gensim's "
        "KeyedVectors.load_word2vec_format(FILE, binary=True).save_word2vec_format('x.vec')",
    ),
    (
        None,
        ".fvecs",
        "in the fvecs format. Convert it with x = np.fromfile(FILE, 'f4'); "
        + _SAVE("x.reshape(-1, 1 + x[:1].view('i4')[0])[:, 1:]"),
    ),
    (
        None,
        ".fbin",
        "in the fbin format. Convert it with "
        + _SAVE("np.fromfile(FILE, 'f4', offset=8).reshape(-1, WIDTH)"),
    ),
    (
        rb"SQLite format 3",
        ".sqlite .sqlite3",
        "an SQLite database. Export a table with "
        + _FRAME("read_sql('select * from TABLE', sqlite3.connect(FILE))"),
    ),
    (rb".{8}DUCK", ".duckdb", "a DuckDB database. Export a table with COPY name TO 'x.parquet'"),
    (rb"ORC[\0-\x1f]", ".orc", f"an ORC file. Convert it with {_FRAME('read_orc(FILE)')}"),
    (
        rb"Obj\x01",
        ".avro",
        "an Avro file. Convert it with polars.read_avro(FILE).write_parquet('x.parquet')",
    ),
    (rb"FEA1", "", f"in the first Feather format. Convert it with {_FRAME('read_feather(FILE)')}"),
    (
        None,
        ".lance",
        "a Lance table. Convert it with "
        "pq.write_table(lance.dataset(FOLDER).to_table(), 'x.parquet')",
    ),
    (
        None,
        ".zarr",
        f"a Zarr store. Convert an array with {_SAVE('zarr.open(FOLDER)[:]')}, "
        "and AnnData with write_h5ad",
    ),
    (
        None,
        ".tfrecord .tfrecords",
        "a TFRecord file. Parse it with tf.data.TFRecordDataset, and save it with np.save",
    ),
    (
        rb"%%MatrixMarket",
        ".mtx",
        f"a Matrix Market file. Convert it with {_SAVE('scipy.io.mmread(FILE).toarray()')}",
    ),
    (
        rb"RD[XA][23]\n",
        ".rds .rdata .rda",
        "an R object. Convert it in R with arrow::write_parquet(as.data.frame(x), 'x.parquet')",
    ),
    (rb"<stata_dta>", ".dta", f"a Stata file. Convert it with {_FRAME('read_stata(FILE)')}"),
    (rb"\$FL[23]@", ".sav .zsav", f"an SPSS file. Convert it with {_FRAME('read_spss(FILE)')}"),
    (
        rb"HEADER RECORD\*{7}",
        ".sas7bdat .xpt",
        f"a SAS file. Convert it with {_FRAME('read_sas(FILE)')}",
    ),
    (None, ".zip", "a zip archive. Unpack it with `unzip`"),
    (rb".{257}ustar", ".tar .tgz .tar.gz", "a tar archive. Unpack it with `tar xf`"),
    (rb"BZh\d1AY", ".bz2", "compressed with bzip2. Unpack it with `bunzip2`"),
    (rb"\xfd7zXZ", ".xz", "compressed with xz. Unpack it with `unxz`"),
    (rb"\x28\xb5\x2f\xfd", ".zst", "compressed with Zstandard. Unpack it with `unzstd`"),
    (
        rb"\x1f\x8b",
        ".gz",
        "compressed with gzip, which kram unpacks only for text whose name ends with .gz. "
        "Unpack it with `gunzip`",
    ),
]


def by_content(head: bytes) -> str | None:
    return next(
        (what for start, _, what in _FORMATS if start and re.match(start, head, re.S)), None
    )


def by_name(name: str) -> str | None:
    name = name.lower()
    return next((what for _, ends, what in _FORMATS if name.endswith(tuple(ends.split()))), None)
