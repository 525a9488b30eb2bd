"""What `kram fit` shows, drawn from the model's own metadata."""

from __future__ import annotations

from typing import Any

from rich.console import RenderableType

from kram_cli.report.tables import figure, span, table
from kram_cli.report.terminal import plain


def fit_views(info: dict[str, Any], path: str) -> list[RenderableType]:
    strength = info["settings"].get("strength")
    method = info["method"] + ("" if strength is None else f" at strength {strength:g}")
    wrote = plain(f"Wrote {path}: {method}, trained on {info['training_rows']:,} rows.")
    held = info["held_out"]
    if not held:
        return [wrote]
    rows = [
        (f"Leakage of {c['name']}", figure(c["before"]), figure(c["leakage"]), span(c["interval"]))
        for c in held["concepts"]
    ]
    rows += [
        (f"Score of {t['name']}", figure(t["before"]), figure(t["score"]), "")
        for t in held["tasks"]
    ]
    rows.append(("Neighbours kept (A_10)", figure(1.0), figure(held["a10"]), ""))
    caveat = "Probes that learn from more rows read more: audit a larger file before a release."
    return [
        wrote,
        plain(""),
        table([f"On {held['rows']:,} held-out rows", "Before", "After", "95% interval"], rows),
        plain(f"\n{caveat}", "dim"),
    ]
