"""Options that several commands share, grouped in dataclasses.

Those have no `eq` or `repr`, since making them would slow `--help`.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from kram_cli.cli.startup import speed_up
from kram_cli.core.runtime import set_threads

if TYPE_CHECKING:
    from kram_cli.data.dataset import Dataset
    from kram_cli.io.loading.loader import Loader
    from kram_cli.measure.search import Queries
    from kram_cli.report.terminal import Terminal

EVERYDAY = "Options"
ATTACKER = "The attacker"
SEARCH = "Search"
READING = "Reading the input"
RUNNING = "Running"
BASELINES = "Training settings of the baselines"
PANELS = (EVERYDAY, ATTACKER, SEARCH, READING, RUNNING, BASELINES)
"""The headings of a command's help, in the order in which they are printed."""


def option(metavar: str | None, about: str, *flags: str, panel: str = EVERYDAY, **more: Any) -> Any:
    """Return a Typer option that `--help` lists under the heading `panel`."""
    return Option(*flags, metavar=metavar, help=about, rich_help_panel=panel, **more)


def switch(flag: str, about: str, *aliases: str, panel: str = EVERYDAY) -> Any:
    """Return an option that takes no value."""
    return option(None, about, flag, *aliases, panel=panel)


def one_of(flag: str, names: Iterable[str], about: str, panel: str = EVERYDAY) -> Any:
    """Return an option whose value is one of `names`, which the shell can complete."""
    about = f"{about}: {', '.join(names)}."
    return option("NAME", about, flag, panel=panel, autocompletion=lambda: list(names))


Input = Annotated[
    str, Argument(metavar="INPUT", help="A file, a folder, a quoted glob, a URL or a table.")
]
_CONCEPT = "A column; a+b for combined classes; a,b,c for a vector; zip:categorical for a kind."
CONCEPT = option("SPEC", _CONCEPT, "--concept")
Labels = Annotated[list[str] | None, option("FILE", "A file with more columns. Repeatable.")]
Id = Annotated[
    str | None, option("COLUMN", "Match rows by this column; a=b if named differently.", "--id")
]
Group = Annotated[
    str | None, option("COLUMN", "The column that says which rows are one person's.", "--group")
]
Preserve = Annotated[list[str] | None, option("COLUMN", "A task to keep learnable. Repeatable.")]
Report = Annotated[
    str | None, option("FILE.html", "Write a self-contained page as well.", "--report")
]
_OUTPUT = "A file, whose extension gives its format (.parquet, .npy, .h5...), a folder or a table."
Output = Annotated[str, option("OUTPUT", _OUTPUT, "--output", "-o")]

AttackerLabels = Annotated[
    int | None,
    option("N", "Judge against an attacker who has N labelled rows.", min=1, panel=ATTACKER),
]
Pooled = Annotated[
    bool, switch("--pooled", "The attacker knows which rows share a --group.", panel=ATTACKER)
]

Match = Annotated[
    str | None,
    option("COLUMN", "Rows that share this value should find each other.", "--match", panel=SEARCH),
]
MinRecall = Annotated[
    float | None,
    option("X", "The least share of the old top ten to keep.", min=0, max=1, panel=SEARCH),
]

Embedding = Annotated[
    str | None,
    option("NAME", "The vectors' column, HDF5 path, npz key or glob of columns.", panel=READING),
]
Missing = Annotated[
    list[str] | None,
    option("TOKEN", "A label that means 'no label', such as -1. Repeatable.", panel=READING),
]
ByPosition = Annotated[
    bool, switch("--by-position", "Pair the files' rows by their order.", panel=READING)
]
MaxRows = Annotated[
    int, option("N", "Past this many rows, use a seeded sample.", min=1, panel=READING)
]

Json = Annotated[bool, switch("--json", "Print one JSON object and nothing else.", panel=RUNNING)]
Verbose = Annotated[bool, switch("--verbose", "Print every detail.", "-v", panel=RUNNING)]
Quiet = Annotated[bool, switch("--quiet", "Print no progress or notes.", "-q", panel=RUNNING)]
Force = Annotated[bool, switch("--force", "Replace an existing output.", panel=RUNNING)]
Seed = Annotated[
    int, option("N", "Seeds every random choice.", min=0, max=2**31 - 1, panel=RUNNING)
]
Threads = Annotated[
    int | None, option("N", "CPU threads. Default: all that may be used.", min=1, panel=RUNNING)
]
Device = Annotated[str, option("NAME", "auto, cpu, cuda or cuda:N.", panel=RUNNING)]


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

    def loader(self, seed: int, **more: Any) -> "Loader":
        """Open the input. `more` holds other fields of the loader's `Request`."""
        from kram_cli.io.loading.loader import Loader, Request

        given = {name: value for name, value in (vars(self) | more).items() if value is not None}
        return Loader(given.pop("path"), Request(seed=seed, **given))

    def load(self, seed: int, **more: Any) -> "Dataset":
        return self.loader(seed, **more).load()

    def words(self) -> Iterator[str]:
        """Yield the arguments with which another command reads the same columns, except --match."""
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
        str | None, option("INPUT", "Raw query vectors. Default: some of the rows.", panel=SEARCH)
    ] = None
    qrels: Annotated[
        str | None, option("FILE", "Relevance judgments, as TREC or BEIR has them.", panel=SEARCH)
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


@dataclass(eq=False, repr=False)
class PrintOptions:
    """How any command runs and prints."""

    as_json: Json = False
    verbose: Verbose = False
    quiet: Quiet = False
    threads: Threads = None

    def start(self) -> "Terminal":
        """Cap the threads before a library loads."""
        set_threads(self.threads)
        speed_up()
        from kram_cli.report.terminal import Terminal

        return Terminal(as_json=self.as_json, quiet=self.quiet)


@dataclass(eq=False, repr=False)
class RunOptions(PrintOptions):
    """The further options of a command that trains models and writes files."""

    force: Force = False
    seed: Seed = 0
    device: Device = "auto"


def command_words(context: Context, **changes: object) -> list[str]:
    """Return the running command, with some parameters changed, and no password or signature."""
    from kram_cli.io import safe_name

    words = ["kram", str(context.info_name)]
    for parameter in context.command.params:
        given = (context.params | changes).get(parameter.name or "")
        flag = [max(parameter.opts, key=len)] if parameter.param_type_name == "option" else []
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is not None and value != parameter.default:
                text = f"{value:.12g}" if isinstance(value, float) else safe_name(str(value))
                words += flag if value is True else [*flag, text]
    return words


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
