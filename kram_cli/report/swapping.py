"""What `kram swap` ends with."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from kram_cli.report.search import search_grid
from kram_cli.report.tables import figure, span, table
from kram_cli.report.terminal import plain
from kram_cli.workflows.swapping import Swap, SwappedConcept

_CLASSES_SHOWN = 8


def swap_views(result: Swap, written: str) -> Iterator[RenderableType]:
    yield plain(f"{written}.\n")
    rows = [("all rows", figure(result.own_vector))]
    for concept in result.concepts:
        yield plain(" ".join(_leakage(concept, result.rows)))
        fewest = sorted((concept.own_vector or {}).items(), key=lambda each: each[1])
        rows += [
            (f"{concept.name} {name}", figure(share)) for name, share in fewest[:_CLASSES_SHOWN]
        ]
    yield from ("", table(("Rows that keep their own vector", "share"), rows), "")
    search: Any = result.search
    yield from (table(*search_grid(search)), "")
    yield plain(
        f"Recall is {search.recall:.2f}. With this little leakage it could be at most "
        f"{search.ceiling:.2f}."
    )
    for name, share in result.tasks.items():
        yield plain(f"{share:.0%} of the rows have a vector from a row with the same {name!r}.")
    yield plain(
        "Swapping hides whose a vector is, not what it says: every raw vector is still in the file."
    )


def _leakage(concept: SwappedConcept, rows: int) -> Iterator[str]:
    name = repr(concept.name)
    if concept.bound is not None:
        yield f"The bound for {name} is {concept.bound:.3f}: no attacker can expect more leakage."
        if concept.bins:
            yield f"That is an R², and includes the variance within its {concept.bins:,} bins."
        return
    yield f"Nothing is proved for {name}."
    if concept.labelled < rows:
        yield f"The labels of {rows - concept.labelled:,} of the {rows:,} rows were predicted."
    yield f"Its measured leakage is {span(concept.interval or (0, 1))} (95% interval)."
    if concept.pooled:
        yield f"With each group's rows pooled it is {span(concept.pooled.interval)}."
    if concept.error_bound is not None:
        yield (
            "If the labelled rows are a random sample, the predictor's error allows at most "
            f"{concept.error_bound:.3f}."
        )
