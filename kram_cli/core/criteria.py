"""What a verdict is judged against: each concept's limit, and who the attacker is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING

from kram_cli.core.errors import KramError

if TYPE_CHECKING:
    from kram_cli.data.concepts import Concept

CLASSES_LIMIT = 0.1
"""The default limit for classes. For two classes it is an accuracy of 55%."""
R2_LIMIT = 0.05
"""The default limit for a number or a vector, whose leakage is an R^2."""
Limits = float | Mapping[str | None, float] | Mapping[str, float]
"""One limit for every concept, or some by name, with None as the name of all the others."""


@dataclass(frozen=True)
class Criteria:
    limit: float | None = None
    """The limit of every concept that has none of its own. None stands for the defaults."""
    own_limits: Mapping[str, float] = field(default_factory=dict)
    attacker_labels: int | None = None
    """With this many labels stated, the verdict goes by the interval of the projection to them."""
    pooled: bool = False
    """Whether an attacker who pools the rows of each group counts in the verdict."""

    @staticmethod
    def of(
        limits: Limits | None, attacker_labels: int | None = None, pooled: bool = False
    ) -> Criteria:
        """Check the options as the user gave them, and return them as criteria."""
        given = as_limits(limits, "--max-leakage")
        if attacker_labels is not None:
            if not (isinstance(attacker_labels, Integral) and attacker_labels > 0):
                raise KramError(
                    f"--attacker-labels must be a whole number from 1, not {attacker_labels!r}."
                )
            attacker_labels = int(attacker_labels)
        own_limits = {name: limit for name, limit in given.items() if name is not None}
        return Criteria(given.get(None), own_limits, attacker_labels, pooled)

    @property
    def stated(self) -> bool:
        """Whether the user gave any limit."""
        return self.limit is not None or bool(self.own_limits)

    def limit_of(self, concept: Concept) -> float:
        """Return the concept's own limit, or else the common one, or else its kind's default."""
        default = CLASSES_LIMIT if concept.categorical else R2_LIMIT
        return self.own_limits.get(concept.name, default if self.limit is None else self.limit)

    def with_parts(self, concept: Concept) -> list[tuple[Concept, float]]:
        """Return the concept and each of its parts, with its limit. Parts inherit the whole's."""
        limit = self.limit_of(concept)
        parts = [(part, self.own_limits.get(part.name, limit)) for part in concept.parts]
        return [(concept, limit), *parts]

    def check(self, concepts: Sequence[Concept], grouped: bool) -> None:
        names = [each.name for concept in concepts for each in (concept, *concept.parts)]
        if unknown := [name for name in self.own_limits if name not in names]:
            raise KramError(
                f"--max-leakage names {unknown[0]!r}, which is not a concept here. "
                f"Name one of {', '.join(map(repr, names))}, without its kind."
            )
        if self.pooled and not grouped:
            raise KramError(
                "--pooled needs to know which rows belong together. Add --group COLUMN."
            )


def as_limits(limits: Limits | None, flag: str) -> dict[str | None, float]:
    given = {} if limits is None else limits if isinstance(limits, Mapping) else {None: limits}
    for limit in given.values():
        if not (isinstance(limit, Real) and 0 <= float(limit) <= 1):
            raise KramError(f"{flag} must be from 0 to 1, not {limit!r}.")
    return {name: float(limit) for name, limit in given.items()}


def parse_limits(
    words: Sequence[str] | None, flag: str = "--max-leakage"
) -> dict[str | None, float]:
    """Read words of the forms `X` and `NAME=X`. A later one replaces an earlier one."""
    limits: dict[str | None, float] = {}
    for word in words or ():
        name, equals, number = word.rpartition("=")
        try:
            limits[name if equals else None] = float(number)
        except ValueError:
            raise KramError(
                f"{flag} takes a number from 0 to 1, or NAME=NUMBER, not {word!r}."
            ) from None
    return limits
