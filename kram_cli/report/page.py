"""Self-contained HTML pages, with charts as inline SVG. The templates escape every value."""

import math
import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from kram_cli import __version__
from kram_cli.report.terminal import figure, span

_PAGES = Environment(
    loader=PackageLoader("kram_cli.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters |= {"figure": figure, "span": span}
_PAGES.globals |= {"kram": __version__, "python": platform.python_version(), "version": version}
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a")
"""Told apart by people with the common colour blindnesses."""
GREY = "#8a9099"

Point = tuple[float, float]


def render(template: str, **values: Any) -> str:
    return _PAGES.get_template(template).render(**values)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    title: str = ""
    ticks: Sequence[float] | None = None
    """By default, round numbers."""
    log: bool = False

    def share(self, value: float) -> float:
        """Return 0 at `low` and 1 at `high`. A value outside is held at the edge."""
        low, high, value = map(math.log if self.log else float, (self.low, self.high, value))
        return min(max((value - low) / ((high - low) or 1), 0), 1)

    def marks(self) -> Sequence[float]:
        if self.ticks is not None:
            return self.ticks
        rough = ((self.high - self.low) or 1) / 6
        unit = 10 ** math.floor(math.log10(rough))
        step = unit * next(m for m in (1, 2, 5, 10) if unit * m >= rough)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [round(i * step, 10) for i in range(first, last + 1)]


@dataclass
class Chart:
    """Draw in data coordinates, then put the chart itself into a template."""

    title: str
    x: Axis
    y: Axis
    size: Point = (640, 320)
    left: float = 52
    lines: list[tuple[list[Point], str, bool]] = field(default_factory=list)
    circles: list[tuple[Point, str, float]] = field(default_factory=list)
    captions: list[tuple[Point, float, str]] = field(default_factory=list)

    def place(self, point: Point) -> Point:
        """Return a point's pixels. The margins hold the ticks and the titles."""
        width = self.size[0] - 16 - self.left
        bottom = self.size[1] - (44 if self.x.marks() else 26)
        across, up = self.x.share(point[0]), self.y.share(point[1])
        return round(self.left + across * width, 1), round(bottom - up * (bottom - 12), 1)

    def dots(self, points: Iterable[Point], colour: str, radius: float = 4) -> None:
        self.circles += [(self.place(point), colour, radius) for point in points]

    def line(self, points: Iterable[Point], colour: str, *, dashed: bool = False) -> None:
        self.lines.append(([*map(self.place, points)], colour, dashed))

    def caption(self, point: Point, text: str) -> None:
        """Put a label beside the point, and move it up until it covers no earlier one."""
        x, y = self.place(point)
        width = 7.5 * len(text)
        x = x + 7 if x + 7 + width < self.size[0] else x - 7 - width
        while any(-w < a - x < width and abs(y - b) < 14 for (a, b), w, _ in self.captions):
            y -= 4
        self.captions.append(((x, y), width, text))

    def __html__(self) -> str:
        return render("chart.html", chart=self)
