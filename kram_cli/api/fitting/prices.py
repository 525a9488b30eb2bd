"""What erasing costs a search, at the chosen strength and at others."""

from typing import Any

from kram_cli.api.fitting.choosing import Choice
from kram_cli.api.fitting.options import FitOptions
from kram_cli.api.fitting.trainer import Trainer
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import STRONGEST
from kram_cli.measure.results import plain_data
from kram_cli.measure.search import Search
from kram_cli.measure.space import VectorSpace

_SEARCHED_ROWS = 10_000
_QUERIES = 1000
_ALWAYS_SHOWN = (0.5, 1.0)
_STRONGER = 0.3
"""The table also shows a strength that is this much above the chosen one."""


class Prices:
    """Searches the input's own rows. Recall falls as an index grows, so it takes many of them."""

    def __init__(self, rows: Dataset, options: FitOptions) -> None:
        self.rows = rows.sample(_SEARCHED_ROWS, options.seed)
        self.options = options
        raw = VectorSpace.of(self.rows.vectors)
        self._search = Search(raw, concepts=self.rows.concepts, count=_QUERIES, seed=options.seed)

    def search(self, eraser: Eraser, erased_queries: bool = True) -> dict[str, Any]:
        erased = VectorSpace.of(eraser.transform(self.rows.vectors, self.options.device))
        return plain_data(self._search.of(erased, eraser.transform if erased_queries else None))

    def of_strengths(self, trainer: Trainer, choice: Choice) -> list[dict[str, Any]]:
        """Return the leakage and the recall of the chosen strength, and of a few others."""
        chosen = choice.eraser.info["settings"]["strength"]
        stronger = round(min(max(chosen + _STRONGER, 1.3), STRONGEST), 2)
        strengths = []
        for strength in sorted({*_ALWAYS_SHOWN, chosen, stronger}):
            found = self.search(trainer.at(strength), False)["raw_queries"]
            expected = choice.search.expected(strength) if choice.search else {}
            strengths.append(
                {
                    "strength": strength,
                    "chosen": strength == chosen,
                    "leakage": max(expected.values(), default=None),
                    "leakages": expected,
                    **{key: found[key] for key in ("recall", "recall_in_100", "by_class")},
                    "worst_class": found["worst_class"],
                }
            )
        return strengths
