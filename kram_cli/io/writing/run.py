"""Writing a whole output, so that whatever stops it, nothing passes for whole that is not."""

import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from kram_cli import __version__
from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress
from kram_cli.core.wording import counted
from kram_cli.io import provenance, stores
from kram_cli.io.inputs import Input
from kram_cli.io.interfaces import Source
from kram_cli.io.writing import copied, schemas
from kram_cli.io.writing.executors import Executor
from kram_cli.io.writing.folder import OutputFolder
from kram_cli.io.writing.job import Job, JobResult, OutputSettings, Transform


class Plan:
    """Everything that is decided, and warned of, before a byte is written."""

    def __init__(
        self, given: Input, output: str, record: dict[str, Any], *, force: bool, resume: bool
    ) -> None:
        """`record` has the `model`, `method` and `concepts` that the output is to say made it."""
        self.input = given
        self.output = stores.store(output).sink(output, given.address, given.sources, force, resume)
        history = provenance.erased_by(given.sample, given.schema)
        record = record | {"embedding": given.embedding, "version": __version__}
        self.erased_by, self.repeats = [*history, record], provenance.repeats(history, record)
        self.folder = self.output if isinstance(self.output, OutputFolder) else None
        self.parts = {"": given}
        """The input of each output, by its path within the folder."""
        if self.folder:
            self.parts = {n: replace(given, sources=(s,)) for n, s in self.folder.shards.items()}

    def prepare(
        self, transforms: dict[str, Transform], drop: Sequence[str] = (), **settings: Any
    ) -> None:
        """`transforms` has one for each of `parts`, and `settings` are `OutputSettings`' own."""
        self._transforms = transforms
        self.settings = OutputSettings(
            erased_by=json.dumps(self.erased_by, sort_keys=True), **settings
        )
        first = next(name for name, part in self.parts.items() if self.input.sample in part.sources)
        self.settings = schemas.settled(replace(self._job(first), input=self.input), drop)
        found = self._job(first).preview()
        scan = copied.Scan(self.settings.concepts, self.input.width)
        self.dropped_columns = list(found.dropped)
        self.warnings = [*self.input.warnings, *found.warnings, *copied.warnings(found.findings)]
        self.warnings += [*scan.in_paths(filter(None, self.parts)), *self.repeats]
        self.warnings = list(dict.fromkeys(self.warnings))

    def check(self, other_inputs: Sequence[Source]) -> None:
        self.output.check([*self.input.sources, *([] if self.folder else other_inputs)])

    def _job(self, name: str, only_check: bool = False) -> Job:
        sink = self.folder.sink(name) if self.folder else self.output
        return Job(self.parts[name], sink, self.settings, self._transforms[name], only_check)

    @property
    def replaced(self) -> list[provenance.Record]:
        """What the output that this one replaces says has been applied to it."""
        return provenance.parse(self.output.earlier_provenance())

    def counter(self, progress: Progress, doing: str) -> Callable[[int], None]:
        """A function to tell of each batch's rows."""
        finished = 0

        def advance(rows: int) -> None:
            nonlocal finished
            finished += rows
            progress(doing, finished / max(self.input.rows, 1))

        return advance

    def run(self, executor: Executor, progress: Progress, options: dict[str, Any]) -> "Result":
        """A folder is resumed only under the same `options`, and settings."""
        folder, settings, advance = self.folder, self.settings, self.counter(progress, "Writing")

        def run(names: Sequence[str], only_check: bool = False) -> dict[str, JobResult]:
            results = executor.run([self._job(name, only_check) for name in names], advance)
            return dict(zip(names, results, strict=True))

        if not folder:
            with _exit_on_sigterm():
                result = Result(self, list(run([""]).values()))
            if executor.scheduler and not self.output.earlier_provenance():
                raise KramError(
                    f"{self.output.name} is not here, though a worker wrote it. Workers must share "
                    "this machine's storage: use a network folder or a URL."
                )
            return result
        keys = "keep_concepts", "drop", "only", "dtype", "drop_bad_rows"
        options = options | {key: getattr(settings, key) for key in keys} | self.erased_by[-1]
        record = {"erased_by": self.erased_by, "model": options.pop("model"), "settings": options}
        with _exit_on_sigterm(), folder.opened(json.loads(json.dumps(record)), settings.drops):
            there = folder.whole_shards()
            done = {
                n: r for n, r in run(list(there), only_check=True).items() if r.rows == there[n]
            }
            folder.start(done)
            shards = done | run([name for name in self.parts if name not in done])
            result = Result(self, [shards[name] for name in self.parts], len(done))
            if result.total("bad_rows") and not result.total("rows"):
                raise KramError(f"{result.first_fault}, and no row is usable. Check --embedding.")
            self.input.check_unchanged()
            folder.finish()
        return result


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, so that unfinished files are deleted."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


@dataclass(frozen=True)
class Result:
    plan: Plan
    shards: list[JobResult]
    """With those that an earlier run wrote."""
    resumed_shards: int = 0

    def total(self, count: str) -> int:
        return sum(getattr(shard, count) for shard in self.shards)

    @property
    def first_fault(self) -> str | None:
        return next((shard.first_fault for shard in self.shards if shard.first_fault), None)

    @property
    def dropped_columns(self) -> list[str]:
        later = (name for shard in self.shards for name in shard.dropped)
        return [*dict.fromkeys([*self.plan.dropped_columns, *later])]

    @property
    def warnings(self) -> list[str]:
        """Those that the plan has not given."""
        found = [warning for shard in self.shards for warning in shard.warnings]
        found += copied.warnings({each for shard in self.shards for each in shard.findings})
        if zero := self.total("zero_rows"):
            found.append(
                f"The input has {counted(zero, 'all-zero row')}, which usually means that encoding "
                "failed. In the output such rows look like real ones: remove them from the input."
            )
        if bad := self.total("bad_rows"):
            found.append(
                f"Dropped {counted(bad, 'bad row')}, so match the output's rows to the input's by "
                f"id and not by position. The first: {self.first_fault}."
            )
        return [warning for warning in dict.fromkeys(found) if warning not in self.plan.warnings]

    def summary(self) -> str:
        shards = f" in {counted(len(self.shards), 'shard')}" if self.plan.folder else ""
        resumed = f" ({self.resumed_shards:,} already there)" if self.resumed_shards else ""
        rows = counted(self.total("rows"), "row")
        return f"Wrote {rows}{shards}{resumed} to {self.plan.output.name}"

    def to_json(self) -> dict[str, Any]:
        return {
            "output": self.plan.output.name,
            **{count: self.total(count) for count in ("rows", "bad_rows", "zero_rows")},
            "shards": len(self.shards),
            "resumed_shards": self.resumed_shards,
            "dropped_columns": self.dropped_columns,
            "model": self.plan.erased_by[-1]["model"],
            "warnings": [*self.plan.warnings, *self.warnings],
        }
