"""What `kram inspect` shows of an input or a model. Both take the command's JSON."""

import re
from typing import Any

from rich.console import RenderableType
from rich.filesize import decimal

from kram_cli.core.wording import counted, listed
from kram_cli.report.terminal import plain, span, table

_MOST_COLUMNS = 12  # So many fit on one screen with the other facts.
_VECTORS = """Its vectors are {embedding!r}, of width {width:,}, stored as {layout}.
Their norms go from {:.4g} to {:.4g}.
Bad rows: {bad_rows:,}. All-zero rows: {zero_rows:,}. Duplicate rows: {duplicate_rows:,}."""


def survey_views(survey: dict[str, Any], verbose: bool) -> list[RenderableType]:
    files = f"{counted(survey['shards'], 'file')} of {survey['format']}, {decimal(survey['bytes'])}"
    lines = [f"{survey['input']} has {counted(survey['rows'], 'row')} ({files})."]
    if found := survey["vectors"]:
        lines.append(_VECTORS.format(*found["norms"] or (0, 0), **found))
        lines += [f"The first bad one: {found['first_bad_row']}."] if found["bad_rows"] else []
    for record in survey["erased_by"]:
        model = f"the {record['method']} model {record['model'][:12]}"
        lines.append(f"It was erased of {listed(record['concepts'])} by {model}.")
    rows = []
    for column in survey["columns"][: None if verbose else _MOST_COLUMNS]:
        kind = re.sub(r"(element|item): |values=|, indices=.*\d|(?<=^struct).*", "", column["type"])
        length = "" if column["rows"] == survey["rows"] else f"; {counted(column['rows'], 'row')}"
        rows.append((column["name"], kind, column["detail"] + length))
    if more := len(survey["columns"]) - len(rows):
        rows.append((f"{more:,} more", "", "--verbose lists them"))
    return [plain("\n".join([*lines, ""])), table(["Column", "Type", "What kram sees"], rows, 3)]


def model_views(info: dict[str, Any]) -> list[RenderableType]:
    settings = [f"{key} {value}" for key, value in info["settings"].items() if value is not None]
    rows = [("SHA-256", info["model"]), ("Settings", ", ".join(settings))]
    for concept in info["concepts"]:
        levels = f", {listed(concept['levels'])}" if len(concept["levels"]) > 1 else ""
        rows.append(("Concept", f"{concept['name']}: {concept['kind']}{levels}"))
    rows.append(("Fitted on", counted(info["training_rows"], "row")))
    trained = info.get("training", {}).get("network_trained", "Relu" in info["stages"] or None)
    if trained is not None:  # The linear methods have no network.
        rows.append(("Network", "trained" if trained else "not trained; the other steps erase"))
    for concept in (info["held_out"] or {}).get("concepts", ()):
        rows.append(("Held-out leakage", f"{concept['name']}: {span(concept['interval'])}"))
    names = listed(concept["name"] for concept in info["concepts"])
    answer = f"This model erases {names} from vectors of width {info['width']:,}.\n"
    return [plain(answer), table(["Method", info["method"]], rows, 2)]
