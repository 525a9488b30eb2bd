"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

Input = Annotated[
    str, Argument(metavar="INPUT", help="A file, a folder of shards, a quoted glob or a URL.")
]
Embedding = Annotated[
    str | None,
    Option(
        "--embedding",
        metavar="NAME",
        help="The column, HDF5 path, npz key or glob of wide columns that holds the vectors.",
    ),
]
Labels = Annotated[
    list[str] | None,
    Option(
        "--labels",
        metavar="FILE",
        help="A file with more columns: CSV, TSV, parquet, npy or HDF5. Repeatable.",
    ),
]
Id = Annotated[
    str | None,
    Option(
        "--id",
        metavar="COLUMN",
        help="Match rows by this column (a=b if named differently), not by position.",
    ),
]
Missing = Annotated[
    list[str] | None,
    Option(
        "--missing",
        metavar="TOKEN",
        help="A label that means 'no label', such as unknown or -1. Repeatable.",
    ),
]
Concepts = Annotated[
    list[str],
    Option(
        "--concept",
        metavar="SPEC",
        help="A column; a,b,c for a vector; zip:categorical to state the kind. Repeatable.",
    ),
]
Group = Annotated[
    str | None,
    Option(
        "--group",
        metavar="COLUMN",
        help="Keep rows that share this value on one side of every split.",
    ),
]
MaxRows = Annotated[
    int, Option("--max-rows", min=1, metavar="N", help="Past this many rows, use a seeded sample.")
]
Report = Annotated[
    str | None, Option("--report", metavar="FILE.html", help="Write a self-contained page as well.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[
    int, Option("--seed", min=0, max=2**31 - 1, metavar="N", help="Seeds every random choice.")
]
Threads = Annotated[
    int | None,
    Option(
        "--threads", min=1, metavar="N", help="CPU threads. Default: all that the process may use."
    ),
]
Device = Annotated[str, Option("--device", metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="No progress or notes; warnings stay.")]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
