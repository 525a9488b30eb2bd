"""What `kram inspect` shows of an input or a model."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import RenderableType
from rich.filesize import decimal
from rich.table import Table

from kram_cli.core.wording import counted, listed
from kram_cli.io.loading.survey import Survey
from kram_cli.report.tables import table
from kram_cli.report.terminal import plain

_HEADLINES = "name before leakage interval labels limit attacker_labels bound"


def _facts(pairs: Iterable[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(overflow="fold")
    grid.add_column(overflow="fold")
    for label, value in pairs:
        grid.add_row(plain(label, "bold"), plain(value))
    return grid


def survey_views(survey: Survey) -> list[RenderableType]:
    shards = f" in {survey.shards:,} shards" if survey.shards > 1 else ""
    title = f"{survey.input}: {survey.format}, {counted(survey.rows, 'row')}{shards}"
    rows = [
        (
            column.name,
            re.sub(r"(element|item): |values=|, indices=\w+, ordered=\d", "", column.type),
            column.detail + ("" if column.rows == survey.rows else f"; {column.rows:,} rows"),
        )
        for column in survey.columns
    ]
    facts = []
    if found := survey.vectors:
        first = f"; the first is {found.first_bad_row}" if found.first_bad_row else ""
        facts += [
            ("Vectors", f"{found.embedding}, width {found.width:,}, stored as {found.layout}"),
            ("Norms", "{:.4g} to {:.4g}".format(*found.norms) if found.norms else "none"),
            ("Bad rows", f"{found.bad_rows:,}{first}"),
            ("All-zero rows", f"{found.zero_rows:,}"),
            ("Duplicate rows", f"{found.duplicate_rows:,}"),
        ]
    facts += [
        ("Erased of", f"{listed(r['concepts'])}, by the {r['method']} model {r['model'][:12]}")
        for r in survey.erased_by
    ]
    views: list[RenderableType] = [plain(f"{title}, {decimal(survey.bytes)}\n")]
    views.append(table(["Column", "Type", "What kram sees"], rows, labels=3))
    return [*views, plain(""), _facts(facts)] if facts else views


def model_views(info: dict[str, Any]) -> list[RenderableType]:
    concepts = [
        (
            "Concept",
            f"{each['name']}: {each['kind']}"
            + (f", {listed(each['levels'])}" if len(each["levels"]) > 1 else ""),
        )
        for each in info["concepts"]
    ]
    first = {key: info[key] for key in ("model", "method", "width")}
    rest = {key: value for key, value in info.items() if key not in (*first, "concepts")}
    if held := info["held_out"]:  # the curves and lists are for --json
        brief = [{key: each.get(key) for key in _HEADLINES.split()} for each in held["concepts"]]
        found = {k: v for k, v in (held.get("retrieval") or {}).items() if k in ("hit", "ndcg")}
        rest["held_out"] = held | {"concepts": brief, "retrieval": found}
    return [_facts([*_lines(first), *concepts, *_lines(rest)])]


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in facts.items():
        if text := _spelled(value, "\n"):
            yield key.replace("_", " ").capitalize(), text


def _spelled(value: Any, separator: str = ", ") -> str:
    """Metadata as words; nothing where it is empty."""
    if isinstance(value, dict):
        parts = {key: _spelled(item) for key, item in value.items()}
        if "interval" in parts:
            parts["interval"] = parts["interval"].replace(", ", " to ")
        name = parts.pop("name", "")
        text = separator.join(f"{key} {part}" for key, part in parts.items() if part)
        return f"{name} ({text})" if name else text
    if isinstance(value, list):
        return ", ".join(map(_spelled, value))
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
