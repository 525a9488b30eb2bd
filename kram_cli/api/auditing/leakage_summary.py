"""A concept's leakage in a few plain sentences, for someone who must sign it off."""

from collections.abc import Iterator

from kram_cli.api.auditing.section import Subject
from kram_cli.measure.results import Leakage
from kram_cli.measure.verdict import ROWS_FOR_A_LIMIT

_CLAIMS = {
    "pass": "No probe recovers {!r} beyond",
    "fail": "A probe recovers {!r} beyond",
    "inconclusive": "These rows cannot show that {!r} is under",
}


def claim(found: Leakage, pooled: bool) -> str:
    pooling = " who can pool a group" if pooled else ""
    return (
        f"{_CLAIMS[found.verdict].format(found.name)} the limit of {found.limit:g}, for an "
        f"attacker with {found.attacker_labels:,} labels{pooling}."
    )


def _accuracy(found: Leakage, leakage: float) -> str:
    """A class's leakage as balanced accuracy, and a number's as R^2."""
    if not found.classes:
        return f"explains {leakage:.0%} of the variance"
    chance = 1 / found.probed_classes
    return f"is right {chance + leakage * (1 - chance):.0%} of the time"


def meaning(found: Leakage, pooled: bool) -> Iterator[str]:
    if not found.probes:
        yield f"{found.name!r} could not be measured."
        return
    guessing = "0%"
    if found.classes:
        guessing = f"{1 / found.probed_classes:.0%}, with each class counted equally"
    yield (
        f"For {found.name!r} the best attacker we built, with {found.labelled_rows:,} labels, "
        f"{_accuracy(found, found.leakage)}; guessing gives {guessing}. At the top of the 95% "
        f"interval it {_accuracy(found, found.interval[1])}. The limit of {found.limit:g} allows "
        f"one that {_accuracy(found, found.limit)}."
    )
    if found.question and found.probed_classes != 2:
        yield f"At worst, {found.question.sentence}."
    for part in found.parts or ():
        yield f"For {part.name!r} alone it {_accuracy(part, part.leakage)}."
    if (before := found.before) and before.probes:
        yield f"Before erasure it {_accuracy(before, before.leakage)}."
    if (more := found.projected) and more.leakage > found.leakage + 0.005:
        yield f"With {more.labels:,} labels we expect that it {_accuracy(found, more.leakage)}."
    if found.pooled and (pooled or found.pooled.leakage > found.leakage + 0.05):
        yield f"Given each group's rows together, it {_accuracy(found, found.pooled.leakage)}."
    if measured := [each for each in found.by if each.leakage is not None]:
        most = max(measured, key=lambda each: (each.verdict != "pass", each.leakage))
        yield f"Where {most.column} is {most.value!r}, leakage is {most.leakage:.2f}."
    if found.bound is not None:
        yield (
            "The rows take few values, so there is also a bound: with 95% confidence, no attacker "
            f"who sees one row can exceed a leakage of {found.bound:.3f}"
            f"{'' if found.classes else ' on its quantile bins'}."
        )


def next_step(found: Leakage, subject: Subject) -> str:
    if found.verdict == "fail":
        return f"Do not release these vectors as they are. {_remedy(found, subject)}"
    if blocks := [each.message for each in found.findings if each.blocks_pass]:
        return f"Do not release yet. {blocks[0]}"
    if found.verdict == "inconclusive":
        return f"Do not release yet. {_to_decide(found, subject)}"
    if any(finding.kind == "more-labels" for finding in found.findings):
        return (
            "Release only if an attacker could not label many more rows, for the pass would not "
            "survive ten times as many. Otherwise audit with --attacker-labels."
        )
    return ""


def _to_decide(found: Leakage, subject: Subject) -> str:
    needed = "more labels"
    if found.rows_needed:
        needed = f"about {found.rows_needed:,} labelled rows"
    elif by := [each for each in found.by if each.verdict == "inconclusive"]:
        needed += f" where {by[0].column} is {by[0].value!r}"
    step = f"Audit {found.name!r} again with {needed}."
    if found.limit < (higher := found.at(found.attacker_labels).interval[1] + 0.005) < 0.5:
        step += f" These rows support a limit of {higher:.2f}."
    if any(record["method"] == "swap" for record in subject.rows.provenance):
        step += (
            " Probes cannot confirm a swap whose bound is near the limit. If this one's is, swap "
            "the raw rows again with a lower bound, and release only that file."
        )
    return step


def _remedy(found: Leakage, subject: Subject) -> str:
    """One that can work with these labels, and that has not just failed."""
    rows, limit = subject.rows, f"--max-leakage {found.limit:g}"
    tried = {record["method"] for record in rows.provenance}
    tried |= {subject.eraser.info["method"]} if subject.eraser else set()
    labelled = rows.labelled_rows.get(found.name, found.labelled_rows)
    if labelled >= rows.total_rows and rows.groups is None and "swap" not in tried:
        return "Every row has a label, so kram swap can release the raw rows with no leak at all."
    # A gated fit holds half of the labels out.
    lowest = (2 * ROWS_FOR_A_LIMIT / labelled) ** (0.5 if found.classes else 1)
    if lowest > found.limit:
        return (
            f"{labelled:,} labels can support a limit of about {min(lowest, 1):.2f} at best. Label "
            "more rows, or accept that limit in kram fit."
        )
    if tried.isdisjoint({"kram", "certified"}):
        return f"Erase the raw rows with kram fit {limit}, and audit again."
    if "certified" not in tried and not subject.criteria.pooled:
        return f"Erase the raw rows with kram fit --method certified {limit}, for a bound."
    return "Average each group's rows into one, or label every row, and then use kram swap."
