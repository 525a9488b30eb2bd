"""A folder of benchmark sets, as README.md in this folder describes it."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from kram_cli.api.fitting.options import FitOptions
from kram_cli.api.fitting.trainer import Trainer
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.methods import resolve_settings
from kram_cli.io import load_dataset


@dataclass(frozen=True)
class DataSet:
    name: str
    folder: Path
    concept: str
    task: str | None
    group: str | None = None
    match: str | None = None

    def path(self, half: str) -> str:
        return str(self.folder / f"{self.name}.{half}.parquet")

    def load(self, half: str, *, matched: bool = False) -> Dataset:
        tasks = [self.task] if self.task else []
        columns = {"group": self.group, "match": self.match if matched else None}
        return load_dataset(self.path(half), concepts=[self.concept], tasks=tasks, **columns)


def trainer(
    train: Dataset, method: str, without: tuple[str, ...] = (), **settings: object
) -> Trainer:
    """Return a trainer with seed 0 and no task to preserve. `without` is for the ablation."""
    chosen = resolve_settings(method, settings) | ({"without": without} if without else {})
    train = replace(train, tasks=())
    return Trainer(train, FitOptions(method, chosen))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="holds sets.json and the parquet files")
    parser.add_argument("names", nargs="*", help="the sets to run; default: all")


def chosen(options: argparse.Namespace) -> Iterator[DataSet]:
    listed = json.loads((options.folder / "sets.json").read_text(encoding="utf-8"))
    for name, spec in listed.items():
        if name in options.names or not options.names:
            yield DataSet(
                name, options.folder, spec["concept"], *map(spec.get, ("task", "group", "match"))
            )


def markdown(headers: list[str], rows: list[list[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
