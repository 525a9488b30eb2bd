"""Finding the column that a user means."""

import difflib
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed


def natural(name: str) -> list[str | int]:
    """Return a sort key that puts emb_2 before emb_10."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [*(int(part) if i % 2 else part for i, part in enumerate(parts)), -1, name]


def loose(name: str) -> str:
    """Return a name without its letter case and spacing."""
    return re.sub(r"[\s_]+", "_", name.strip().strip("/")).casefold()


def leaf(name: str) -> str:
    """Return a name without its HDF5 group: `gender` for `obs/gender`."""
    return name.rpartition("/")[2]


def find(wanted: str, names: Sequence[str], where: object) -> str | None:
    """Return the name that is the wanted one as typed, spelled loosely, or in an HDF5 group."""
    if wanted in names:
        return wanted
    key = loose(wanted)
    found = [name for name in names if loose(name) == key]
    found = found or [name for name in names if loose(name).endswith(f"/{key}")]
    if len(found) > 1:
        raise KramError(
            f"{wanted!r} is ambiguous in {where}: it could be {listed(found)}. Name one exactly."
        )
    return found[0] if found else None


def expand(spec: str, names: Sequence[str]) -> list[str]:
    """Return the names that a single name, a glob or a list with commas stands for."""
    if spec in names or any(loose(spec) in (loose(name), loose(leaf(name))) for name in names):
        return [spec]
    if "," in spec:
        parts = (name for part in spec.split(",") for name in expand(part.strip(), names))
        return list(dict.fromkeys(parts))
    matches = {name for name in names if fnmatchcase(name, spec) or fnmatchcase(leaf(name), spec)}
    return sorted(matches, key=natural) or [spec]


def no_column(wanted: str, table: Any, where: object, fix: str = "") -> KramError:
    """Return the error for a column that is not in a table's `schema`, and may be `unread`."""
    if name := find(wanted, list(table.unread), where):
        return KramError(f"{where}: {name!r} {table.unread[name]}")
    return KramError(f"{where} has no column {wanted!r}.{suggest(wanted, table.schema.names)}{fix}")


def suggest(wanted: str, names: Sequence[str]) -> str:
    """Return sentences that list the names, and first those that are like the wanted one."""
    spelled = {loose(leaf(name)): name for name in names}
    near = [spelled[key] for key in difflib.get_close_matches(loose(leaf(wanted)), spelled)]
    near = [name for name in names if loose(name).endswith(f".{loose(wanted)}")] or near
    guess = f" Did you mean {listed(near, 'or')}?" if near else ""
    return f"{guess} It has {listed(names)}."
