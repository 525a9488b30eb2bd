"""Retrieval of matches as a table, for `audit` and `align`."""

from kram_cli.measure.retrieval import Retrieval
from kram_cli.report.tables import Grid, figure, span


def retrieval_grid(found: Retrieval) -> Grid:
    """Return the overall figures and those of the twenty worst classes."""
    sides = [found.before, found] if found.before else [found]
    rows = [
        ("first is a match", *(figure(side.hit) for side in sides), span(found.hit_interval)),
        ("nDCG@10", *(figure(side.ndcg) for side in sides), span(found.interval)),
    ]
    classes = zip(*(side.classes for side in sides), strict=True)
    for each in sorted(classes, key=lambda each: each[-1]["ndcg"])[:20]:
        scores = (figure(side["ndcg"]) for side in each)
        rows.append(
            (f"  {each[0]['concept']} {each[0]['value']}", *scores, span(each[-1]["interval"]))
        )
    titles = ("before", "after") if found.before else ("score",)
    return Grid((f"{found.queries:,} queries", *titles, "95% interval"), rows)
