"""Options that several commands share, grouped in dataclasses.

Those have no `eq` or `repr`, since making them would slow `--help`.
"""

import functools
import inspect
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

if TYPE_CHECKING:
    from kram_cli.data.dataset import Dataset
    from kram_cli.io.loading.loader import Loader
    from kram_cli.measure.search import Queries
    from kram_cli.report.terminal import Terminal

Input = Annotated[
    str, Argument(metavar="INPUT", help="A file, a folder, a quoted glob, a URL or a table.")
]
Embedding = Annotated[
    str | None,
    Option(metavar="NAME", help="The vectors' column, HDF5 path, npz key or glob of wide columns."),
]
Labels = Annotated[
    list[str] | None, Option(metavar="FILE", help="A file with more columns. Repeatable.")
]
Id = Annotated[
    str | None,
    Option("--id", metavar="COLUMN", help="Match rows by this column; a=b if named differently."),
]
Missing = Annotated[
    list[str] | None,
    Option(metavar="TOKEN", help="A label that means 'no label', such as -1. Repeatable."),
]
_CONCEPT = "A column; a+b for combined classes; a,b,c for a vector; zip:categorical for a kind."
CONCEPT = Option("--concept", metavar="SPEC", help=_CONCEPT)
Group = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Keep rows that share this value on one side of every split."),
]
Match = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="Rows that share this value belong together, as translations do."
    ),
]
ByPosition = Annotated[
    bool,
    Option("--by-position", help="Pair rows by position, though a column shows another order."),
]
AttackerLabels = Annotated[
    int | None, Option(min=1, metavar="N", help="Judge against an attacker with N labelled rows.")
]
Pooled = Annotated[
    bool, Option("--pooled", help="The attacker also knows which rows share a --group value.")
]
Preserve = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A task to keep learnable. Repeatable.")
]
MaxRows = Annotated[
    int, Option("--max-rows", min=1, metavar="N", help="Past this many rows, use a seeded sample.")
]
Report = Annotated[
    str | None, Option("--report", metavar="FILE.html", help="Write a self-contained page as well.")
]
_OUTPUT = "A file, whose extension gives its format (.parquet, .npy, .h5...), a folder or a table."
Output = Annotated[str, Option("--output", "-o", metavar="OUTPUT", help=_OUTPUT)]
MinRecall = Annotated[
    float | None, Option(min=0, max=1, metavar="X", help="A floor on recall with raw queries.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[
    int, Option("--seed", min=0, max=2**31 - 1, metavar="N", help="Seeds every random choice.")
]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="CPU threads. Default: all that may be used.")
]
Device = Annotated[str, Option("--device", metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="No progress or notes; warnings stay.")]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]


def one_of(flag: str, names: Iterable[str], about: str) -> Any:
    text = f"{about}: {', '.join(names)}."
    return Option(flag, metavar="NAME", help=text, autocompletion=lambda: list(names))


@dataclass(eq=False, repr=False)
class InputOptions:
    """Where the vectors and their labels are."""

    path: Input
    concepts: Annotated[list[str], CONCEPT]
    embedding: Embedding = None
    labels: Labels = None
    id_column: Id = None
    by_position: ByPosition = False
    missing: Missing = None
    group: Group = None
    match: Match = None
    max_rows: MaxRows = 50_000

    @property
    def files(self) -> list[str]:
        return [self.path, *(self.labels or ())]

    @property
    def own_id(self) -> str | None:
        """The id column as the input names it."""
        return self.id_column and self.id_column.partition("=")[0]

    def loader(self, seed: int, original: str | None = None, **more: Any) -> "Loader":
        """`more` holds other fields of `Request`."""
        from kram_cli.io.loading.loader import Loader, Request

        given = {name: value for name, value in (vars(self) | more).items() if value}
        return Loader(given.pop("path", ""), Request(original=original, seed=seed, **given))

    def load(self, seed: int, original: str | None = None, **more: Any) -> "Dataset":
        return self.loader(seed, original, **more).load()

    def words(self) -> Iterator[str]:
        """The arguments with which another command reads the same columns, `match` aside."""
        yield self.path
        if self.by_position:
            yield "--by-position"
        repeated = {"--concept": self.concepts, "--labels": self.labels, "--missing": self.missing}
        single = {"--embedding": self.embedding, "--id": self.id_column, "--group": self.group}
        for flag, values in (repeated | {k: [v] for k, v in single.items() if v}).items():
            for value in values or ():
                yield from (flag, value)


@dataclass(eq=False, repr=False)
class QueryOptions:
    """The user's own searches."""

    query_file: Annotated[
        str | None, Option(metavar="INPUT", help="Raw query vectors. Default: some of the rows.")
    ] = None
    qrels: Annotated[
        str | None, Option(metavar="FILE", help="Relevance judgments, as TREC or BEIR has them.")
    ] = None

    @property
    def files(self) -> list[str]:
        return [*filter(None, [self.query_file, self.qrels])]

    def load(self, id_column: str | None, width: int) -> "Queries":
        from kram_cli.io.loading.queries import read_qrels, read_queries
        from kram_cli.measure.search import Queries

        qrels = read_qrels(self.qrels) if self.qrels else None
        if not self.query_file:
            return Queries(qrels=qrels)
        return Queries(*read_queries(self.query_file, self.qrels and id_column, width), qrels)


class Dtype(str, Enum):
    float16 = "float16"
    float32 = "float32"
    float64 = "float64"


@dataclass(eq=False, repr=False)
class WriteOptions:
    """How `apply` and `swap` write."""

    dtype: Annotated[
        Dtype | None, Option(help="The vectors' type. Default: the input's; float32 for integers.")
    ] = None
    resume: Annotated[bool, Option("--resume", help="Write only the missing shards.")] = False
    workers: Annotated[
        int, Option(min=1, metavar="N", help="Spread shards over this many processes.")
    ] = 1
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread shards over this Dask cluster.")
    ] = None


@dataclass(eq=False, repr=False)
class RunOptions:
    """How a command runs and prints."""

    as_json: Json = False
    seed: Seed = 0
    threads: Threads = None
    device: Device = "auto"
    quiet: Quiet = False
    force: Force = False

    def start(self, output: str | None, inputs: list[str]) -> "Terminal":
        """Cap the threads before a library loads, and refuse an output that cannot be written."""
        from kram_cli.core.runtime import set_threads

        set_threads(self.threads)
        from kram_cli.io import check_output
        from kram_cli.report.terminal import Terminal

        if output:
            check_output(output, force=self.force, inputs=inputs)
        return Terminal(as_json=self.as_json, quiet=self.quiet)


def command_line(context: Context) -> str:
    """The command that is running, less any password or signature."""
    from kram_cli.io import safe_name

    words = ["kram", str(context.info_name)]
    for parameter in context.command.params:
        given = context.params.get(parameter.name or "")
        flag = [max(parameter.opts, key=len)] if parameter.param_type_name == "option" else []
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is not None and value != parameter.default:
                words += flag if value is True else [*flag, safe_name(str(value))]
    return shlex.join(words)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter, and give the command the object."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    nested = {name: inspect.signature(group).parameters.values() for name, group in groups.items()}
    flat = [each.replace(kind=each.KEYWORD_ONLY) for p in own for each in nested.get(p.name, [p])]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{each.name: options.pop(each.name) for each in fields(group)})
        command(**options)

    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
