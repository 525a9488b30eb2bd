"""Files that kram does not read, and that are often given to it by mistake."""

import re

MODEL = rb'.{8}{"__metadata__":{"kram"'
_PICKLE = "a pickle, which kram never loads. If you trust it, load it and save it with np.save"
_BY_CONTENT = {
    MODEL: "a kram model, not data. Check the order of the arguments",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page, not the data. Give the address of a file",
    rb"PK\x03\x04.{26}[^/]{0,80}/data\.pkl|\x80[\x02-\x05]": _PICKLE,
    rb"FEA1": "in the first Feather format. Convert it with pd.read_feather(FILE).to_parquet",
    rb"MATLAB 5": "in an older MATLAB format. Save it with -v7.3",
    rb"\d+ \d+\n[^ \n]+ .{0,200}[\0-\x08]": "in word2vec's binary format. Save it as text",
}
UNKNOWN = (
    "is in no format that kram reads. Unpack it, or convert it to parquet, NumPy, HDF5, Arrow, "
    "JSON Lines, CSV or word vectors as text. The last three must be UTF-8, and may be gzipped."
)


def describe(name: str, head: bytes) -> str | None:
    """Return the rest of the sentence "FILE is ...", if a file's name or first bytes are known."""
    if name.lower().endswith((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")):
        return "a spreadsheet. Save it as CSV UTF-8"
    return next((what for start, what in _BY_CONTENT.items() if re.match(start, head, re.S)), None)
