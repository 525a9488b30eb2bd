"""How a leakage is measured, as opposed to what it is judged against."""

from dataclasses import dataclass
from typing import Literal

from kram_cli.core.runtime import Progress, no_progress

Effort = Literal["quick", "verdict", "full"]
"""`quick` trains only the cheap probes. It is for a figure, and must never grant a pass.
`verdict` trains the others too, unless a linear probe already fails the rows by a wide margin.
`full` trains every probe whatever the verdict.
"""


@dataclass(frozen=True)
class JudgeOptions:
    seed: int = 0
    progress: Progress = no_progress
    effort: Effort = "verdict"
    attempts: int = 1
    """How many erasers may be judged on these rows until one passes. It raises the upper bound."""
    attacker_labels: int | None = None
    """The labels to project the leakage to, when the criteria state none.

    The default is one for each row of the file, and at most ten times the labels at hand. The
    projection withholds a pass if its estimate is over the limit.
    """
    every_class: bool = False
    """Whether a class that has no row here counts as too rare to probe, as in held-out rows."""
