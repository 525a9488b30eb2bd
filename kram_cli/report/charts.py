"""Charts as inline SVG. Colours and fonts come from the classes in `base.html`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a")
"""Told apart by people with the common colour blindnesses."""
GREY = "#8a9099"

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    title: str = ""
    ticks: Sequence[float] | None = None
    """By default, round numbers."""
    log: bool = False

    def share(self, value: float) -> float:
        """From 0 at `low` to 1 at `high`; a value outside is held at the edge."""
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


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:g}"


class Chart:
    """Draw in data coordinates, then put the chart itself into a template."""

    def __init__(
        self, title: str, x: Axis, y: Axis, size: Point = (640, 320), left: float = 52
    ) -> None:
        self.title, self.x, self.y, self.size = title, x, y, size
        self._box = left, 12, size[0] - 16, size[1] - (44 if x.marks() else 26)
        self._parts: list[Markup] = []
        self._captions: list[tuple[float, float, float]] = []
        left, top, right, bottom = self._box
        self._add("rect", "frame", x=left, y=top, width=right - left, height=bottom - top)
        for tick in x.marks():
            at = self._place((tick, y.low))[0]
            self._add("line", "grid", x1=at, x2=at, y1=top, y2=bottom)
            self._add("text", "tick middle", _number(tick), x=at, y=bottom + 16)
        for tick in y.marks():
            at = self._place((x.low, tick))[1]
            self._add("line", "grid", x1=left, x2=right, y1=at, y2=at)
            self._add("text", "tick end", _number(tick), x=left - 6, y=at + 4)
        self._add("text", "middle", x.title, x=(left + right) / 2, y=size[1] - 8)
        self._add("text", "middle", y.title, x=-(top + bottom) / 2, y=14, transform="rotate(-90)")

    def dots(self, points: Iterable[Point], colour: str, radius: float = 4) -> None:
        for cx, cy in map(self._place, points):
            self._add("circle", "dot", cx=cx, cy=cy, r=radius, fill=colour)

    def line(self, points: Iterable[Point], colour: str, *, dashed: bool = False) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in map(self._place, points))
        self._add("polyline", "dashed" if dashed else "solid", points=path, stroke=colour)

    def label(self, point: Point, text: str, anchor: str = "start", shift: Point = (7, 4)) -> None:
        """`anchor` is start, middle or end, and `shift` is in pixels."""
        x, y = self._place(point)
        self._add("text", anchor, text, x=x + shift[0], y=y + shift[1])

    def caption(self, point: Point, text: str) -> None:
        """A label beside the point, moved up until it covers no earlier one."""
        (x, y), width = self._place(point), 7.5 * len(text)
        left, shift = (x + 7 if x + 7 + width < self.size[0] else x - 7 - width), -3
        while any(
            a < left + width and left < b and abs(y + shift - c) < 14 for a, b, c in self._captions
        ):
            shift -= 4
        self._captions.append((left, left + width, y + shift))
        self.label(point, text, "start" if left > x else "end", (7 if left > x else -7, shift))

    def __html__(self) -> Markup:
        frame = Markup('<svg role="img" aria-label="{}" viewBox="0 0 {} {}">{}</svg>')
        return frame.format(self.title, *self.size, Markup("").join(self._parts))

    def _place(self, point: Point) -> Point:
        left, top, right, bottom = self._box
        across, up = self.x.share(point[0]), self.y.share(point[1])
        return left + across * (right - left), bottom - up * (bottom - top)

    def _add(self, tag: str, style: str, text: str = "", **attributes: float | str) -> None:
        pairs = Markup(" ").join(
            Markup('{}="{}"').format(key, value if isinstance(value, str) else f"{value:.1f}")
            for key, value in attributes.items()
        )
        self._parts.append(Markup('<{0} class="{1}" {2}>{3}</{0}>').format(tag, style, pairs, text))
