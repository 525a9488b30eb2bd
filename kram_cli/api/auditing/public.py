"""`kram_cli.audit`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

import kram_cli
from kram_cli.api.auditing.job import AuditRequest, run_audit, training_rows
from kram_cli.api.inputs import Labels, as_dataset, as_queries, public
from kram_cli.core.criteria import Criteria, Limits, as_limits
from kram_cli.core.errors import KramError
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.risks.scoring import AttackOptions
from kram_cli.measure.search import Qrels
from kram_cli.report.audit.result import Audit

if TYPE_CHECKING:
    import torch

    from kram_cli.erasers.eraser import Eraser


@public
def audit(
    x: ArrayLike,
    concepts: Labels | None = None,
    *,
    model: Eraser | str | os.PathLike[str] | None = None,
    original: ArrayLike | None = None,
    text: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    tasks: Labels | None = None,
    groups: ArrayLike | None = None,
    match: ArrayLike | None = None,
    by: Labels | None = None,
    missing: Sequence[str] = (),
    by_position: bool = False,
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
    verbose: bool = False,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Audit:
    """Find out what rows give away. Keywords that are not listed are as the command's options.

    Args:
        x: The (n, d) rows.
        concepts: One array of labels, or a mapping from names to arrays. None or NaN is no label.
        model: An eraser, or its file, to erase the rows with first. Rows that it trained on are
            left out, unless hardly any others remain.
        original: The same rows before erasure. It adds the risk `rows`, and what erasure cost.
        text: Each row's text. It adds the risk `words`.
        ids: What to call the rows in the evidence and in `qrels`.
        groups: Equal for the rows of one person. The attacker may then pool a person's rows.
        max_leakage, max_risk: A limit, or a mapping from names to limits, with None for the others.
        query_file: Raw query vectors, or a mapping from their ids to them.
        qrels: For each query's id, a mapping from rows' ids to their grades.
        verbose: Train every probe, even where the quickest already fail the rows.

    Returns:
        An object with `verdict`, `concepts`, `risks`, `summary()`, `page()` and `to_dict()`.

    Example:
        >>> kram_cli.audit(x[:400], {"gender": gender[:400]}).verdict
        'fail'
    """
    eraser = kram_cli.load(model) if isinstance(model, (str, os.PathLike)) else model
    if eraser and concepts is None and text is None and max_risk is None:
        raise KramError("Give the labels of the model's concepts, so that they can be tested.")
    skip = training_rows(eraser, "x") if eraser else None
    read = partial(as_dataset, missing=missing, by_position=by_position, skip=skip)
    rows = read(x, concepts, tasks, groups, match, by, ids, original=original, text=text)
    watched = [watch] if isinstance(watch, str) else list(watch)
    request = AuditRequest(
        criteria=Criteria.of(max_leakage, attacker_labels, pooled),
        risk_limits=as_limits(max_risk, "--max-risk"),
        attack=AttackOptions(known=known, watch=watched, show_text=show_text, seed=seed),
        queries=as_queries(query_file, qrels),
        options=JudgeOptions(seed, effort="full" if verbose else "verdict"),
        eraser=eraser,
        device=str(device),
    )
    options = {"max_leakage": max_leakage, "attacker_labels": attacker_labels, "pooled": pooled}
    options |= {"max_risk": max_risk, "known": known}
    given = "".join(f"{name}={value!r}, " for name, value in options.items() if value)
    command = f"kram_cli.audit(..., {given}seed={seed})"
    result = replace(run_audit(rows, request), notes=dict(note or {}), command=command)
    for message in result.rows.warnings:
        warnings.warn(message, stacklevel=3)
    return result
