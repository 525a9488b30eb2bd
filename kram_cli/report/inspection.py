"""What `kram inspect` shows of an input or a model. Both take the command's JSON."""

import re
from typing import Any

from rich.console import RenderableType
from rich.filesize import decimal
from rich.table import Table

from kram_cli.core.wording import counted, listed
from kram_cli.report.tables import span, table
from kram_cli.report.terminal import plain

_MOST_COLUMNS = 12
"""So many columns fit on one screen with the other facts."""


def survey_views(survey: dict[str, Any], verbose: bool) -> list[RenderableType]:
    shards = f" in {survey['shards']:,} shards" if survey["shards"] > 1 else ""
    size = (
        f"{counted(survey['rows'], 'row')}{shards} ({survey['format']}, {decimal(survey['bytes'])})"
    )
    columns = survey["columns"] if verbose else survey["columns"][:_MOST_COLUMNS]
    rows = []
    for column in columns:
        kind = re.sub(r"(element|item): |values=|, indices=\w+, ordered=\d", "", column["type"])
        length = "" if column["rows"] == survey["rows"] else f"; {counted(column['rows'], 'row')}"
        rows.append(
            (column["name"], re.sub("struct<.*", "struct", kind), column["detail"] + length)
        )
    facts = []
    if more := len(survey["columns"]) - len(columns):
        facts.append(("Other columns", f"{more:,}, which --verbose lists"))
    if found := survey["vectors"]:
        first = f"; the first is {found['first_bad_row']}" if found["bad_rows"] else ""
        facts += [
            (
                "Vectors",
                f"{found['embedding']}, width {found['width']:,}, stored as {found['layout']}",
            ),
            ("Norms", "{:.4g} to {:.4g}".format(*found["norms"]) if found["norms"] else "none"),
            ("Bad rows", f"{found['bad_rows']:,}{first}"),
            ("All-zero rows", f"{found['zero_rows']:,}"),
            ("Duplicate rows", f"{found['duplicate_rows']:,}"),
        ]
    for record in survey["erased_by"]:
        model = f"the {record['method']} model {record['model'][:12]}"
        facts.append(("Erased of", f"{listed(record['concepts'])}, by {model}"))
    grid = table(["Column", "Type", "What kram sees"], rows, labels=3)
    return [plain(f"{survey['input']} has {size}.\n"), grid, plain(""), _facts(facts)]


def model_views(info: dict[str, Any]) -> list[RenderableType]:
    names = listed(concept["name"] for concept in info["concepts"])
    settings = (
        f"{key} {value}" for key, value in info["settings"].items() if value not in (None, [])
    )
    facts = [
        ("SHA-256", info["model"]),
        ("Method", info["method"]),
        ("Settings", ", ".join(settings)),
    ]
    for concept in info["concepts"]:
        levels = f", {listed(concept['levels'])}" if len(concept["levels"]) > 1 else ""
        facts.append(("Concept", f"{concept['name']}: {concept['kind']}{levels}"))
    facts.append(("Fitted on", counted(info["training_rows"], "row")))
    trained = info.get("training", {}).get("network_trained")
    if trained is not None:
        facts.append(("Network", "trained" if trained else "not trained; the other steps erase"))
    for concept in (info["held_out"] or {}).get("concepts", ()):
        facts.append(("Held-out leakage", f"{concept['name']}: {span(concept['interval'])}"))
    facts.append(("Saved by", ", ".join(map(" ".join, info["versions"].items()))))
    first_line = f"This model erases {names} from vectors of width {info['width']:,}.\n"
    return [plain(first_line), _facts(facts)]


def _facts(pairs: list[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in pairs:
        grid.add_row(plain(label, "bold"), plain(value))
    return grid
