"""How many of each row's nearest neighbours erasure kept."""

from collections.abc import Iterator
from functools import partial

from kram_cli.api.auditing.section import Figure, Section, Subject
from kram_cli.measure.geometry import rank
from kram_cli.measure.neighbours import Alignment, align
from kram_cli.report.alignment import scores_grid
from kram_cli.report.charts import GREY, PALETTE, Axis, Chart

_KS = (1, 3, 10, 30, 100, 300, 1000)


def check(subject: Subject) -> Iterator[Section]:
    x, original = subject.rows.vectors, subject.rows.original
    if original is None or len(x) < 2:
        return
    found = align(original, x, [k for k in _KS if k <= len(x) / 2], seed=subject.seed)
    ranks = {"before": rank(original), "after": rank(x)}
    tens = (10 * each.score for each in found.scores if each.k == 10)
    yield Section(
        "Neighbours kept",
        {"alignment": list(found.scores), "rank": ranks},
        summary=[f"A row keeps {kept:.1f} of its 10 nearest neighbours." for kept in tens],
        sentences=[
            "A_k is the share of a row's k nearest neighbours that are the same before and after.",
            "The vectors vary in {before:,} directions before, and {after:,} after.".format(
                **ranks
            ),
        ],
        tables=[scores_grid(found)],
        figures=partial(_figures, found),
    )


def _figures(found: Alignment) -> Iterator[Figure]:
    ks = [score.k for score in found.scores]
    x, y = Axis(min(ks) / 1.2, max(ks) * 1.2, "k", ks, log=True), Axis(0, 1, "share kept, A_k")
    chart = Chart("A_k against k", x, y, (520, 240))
    chart.line([(s.k, s.chance) for s in found.scores], GREY, dashed=True)
    chart.line(points := [(s.k, s.score) for s in found.scores], PALETTE[0])
    chart.dots(points, PALETTE[0])
    yield Figure({"": chart}, {PALETTE[0]: "measured", GREY: "unrelated vectors"}, "")
