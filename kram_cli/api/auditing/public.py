"""`kram_cli.audit`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from kram_cli.api.inputs import as_dataset, as_queries, as_texts, public
from kram_cli.core.criteria import Criteria, Limits, as_limits

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike

    from kram_cli.api.auditing.audit import Audit
    from kram_cli.api.inputs import Labels
    from kram_cli.measure.search import Qrels


@public
def audit(
    x: ArrayLike,
    concepts: Labels | None = None,
    *,
    original: ArrayLike | None = None,
    text: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    tasks: Labels | None = None,
    groups: ArrayLike | None = None,
    match: ArrayLike | None = None,
    by: Labels | None = None,
    max_leakage: Limits | None = None,
    attacker_labels: int | None = None,
    pooled: bool = False,
    max_risk: Limits | None = None,
    known: int | None = None,
    watch: Sequence[str] = (),
    show_text: bool = False,
    query_file: ArrayLike | Mapping[str, ArrayLike] | None = None,
    qrels: Qrels | None = None,
    note: Mapping[str, str] | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Audit:
    """Find out what rows give away. No eraser may have been trained on them.

    Args:
        x: The (n, d) rows.
        concepts: One array of labels, or a mapping from names to arrays. None or NaN is no label.
        original: The same rows before erasure. It adds the risk `rows`, and what erasure cost.
        text: Each row's text. It adds the risk `words`.
        groups: Equal for the rows of one person. It adds the risk `people`.
        ids: What to call the rows in the evidence and in `qrels`.
        max_leakage, max_risk: A limit, or a mapping from names to limits, with None for the others.
            Leakage is judged against 0.05 by default, and risks are only reported.
        query_file: Raw query vectors, or a mapping from their ids to them.
        qrels: For each query's id, a mapping from rows' ids to their grades.
        tasks, match, by, attacker_labels, pooled, known, watch, show_text, note, seed, device:
            As the options of `kram audit`.

    Returns:
        An object with `verdict`, `concepts`, `risks`, `summary()`, `page()` and `to_dict()`.

    Example:
        >>> kram_cli.audit(x[:400], {"gender": gender[:400]}, max_leakage=0.1).verdict
        'fail'
    """
    from kram_cli.api.auditing import audit as checks
    from kram_cli.api.auditing.section import Subject
    from kram_cli.data.arrays import as_rows

    rows = as_dataset(x, concepts, tasks, groups, match, by, ids)
    before = None if original is None else as_rows(original, "original")
    subject = Subject(
        replace(rows, original=before, texts=as_texts(text, "text", len(rows))),
        Criteria.of(max_leakage, attacker_labels, pooled),
        as_limits(max_risk, "max_risk"),
        known,
        [watch] if isinstance(watch, str) else list(watch),
        show_text,
        as_queries(query_file, qrels),
        seed=seed,
        device=str(device),
    )
    options = {"max_leakage": max_leakage, "attacker_labels": attacker_labels, "pooled": pooled}
    options |= {"max_risk": max_risk, "known": known}
    given = "".join(f"{name}={value!r}, " for name, value in options.items() if value)
    return checks.audit(subject, "x", dict(note or {}), f"kram_cli.audit(..., {given}seed={seed})")
