"""Finding the column that a user means."""

import difflib
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed


def natural(name: str) -> list[str | int]:
    """A sort key that puts emb_2 before emb_10."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [*(int(part) if i % 2 else part for i, part in enumerate(parts)), -1, name]


def loose(name: str) -> str:
    """A name without its letter case and spacing."""
    return re.sub(r"[\s_]+", "_", name.strip().strip("/")).casefold()


def leaf(name: str) -> str:
    """A name without its HDF5 groups."""
    return name.rpartition("/")[2]


def group_of(name: str) -> str:
    """The rest of it, up to and with the last slash."""
    return name.removesuffix(leaf(name))


def find(wanted: str, names: Sequence[str], where: object) -> str | None:
    """The column of that name: as typed, else spelled loosely, else inside an HDF5 group."""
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
    """The names that a spec stands for: itself, the matches of a glob, or a comma's parts."""
    if spec in names or any(loose(spec) in (loose(name), loose(leaf(name))) for name in names):
        return [spec]
    if "," in spec:
        parts = (name for part in spec.split(",") for name in expand(part.strip(), names))
        return list(dict.fromkeys(parts))
    matches = {name for name in names if fnmatchcase(name, spec) or fnmatchcase(leaf(name), spec)}
    return sorted(matches, key=natural) or [spec]


def no_column(wanted: str, names: Sequence[str], where: object, fix: str = "") -> KramError:
    spelled = {loose(leaf(name)): name for name in names}
    near = [spelled[key] for key in difflib.get_close_matches(loose(leaf(wanted)), spelled)]
    near = [name for name in names if loose(name).endswith(f".{loose(wanted)}")] or near
    guess = f" Did you mean {listed(near, 'or')}?" if near else ""
    return KramError(f"{where} has no column {wanted!r}.{guess} It has {listed(names)}.{fix}")
