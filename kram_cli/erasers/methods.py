"""The table of methods: where each lives, what it supports, and its settings."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from pkgutil import resolve_name
from typing import Any

from kram_cli.core.errors import KramError

KERNELS = ("auto", "rbf", "laplace", "cauchy", "cosine", "delta")


@dataclass(frozen=True)
class Method:
    target: str
    """`module.function` under this package, taking a `Problem` and the settings by keyword."""
    defaults: Mapping[str, Any]
    supports: Collection[str] = ()
    """Options of `fit` besides its settings."""
    searched: str | None = None
    """A setting that `target` does not take. It returns a function from that to the stages."""

    @property
    def has_bound(self) -> bool:
        return self.searched == "cells"

    def load(self) -> Callable[..., Any]:
        return resolve_name(f"{__package__}.{self.target}")


_KERNEL = {"kernel": "auto", "bandwidth": None}
_RATE = {"epsilon": math.sqrt(0.5), "epochs": None, "batch_size": 200, "lr": 3e-3}
_CLASSES = {"bins": 8}

DEFAULT_METHOD = "kram"
WHOLE_WAY = 0.2
"""Below this strength, the default method moves rows only a part of the way."""
STRONGEST = 2.0
METHODS = {
    "kram": Method(
        "kram.method.prepare",
        {**_KERNEL, "strength": None, "epochs": None, "batch_size": 256, "lr": 2.5e-3},
        supports=("preserve", "match"),
        searched="strength",
    ),
    "certified": Method("certified.prepare", {"cells": None}, ("preserve",), searched="cells"),
    "kram-paper": Method(
        "paper.fit", {**_KERNEL, **_RATE, "lambda_": 1.0, "layers": 3, "strength": 0.5, "lr": None}
    ),
    "kram-linear": Method("paper.fit_linear", {**_KERNEL, **_RATE, "lambda_": 1.0, "lr": 5e-3}),
    "leace": Method("projections.leace", {}),
    "centre": Method("simple.centre", {}),
    "inlp": Method("projections.inlp", _CLASSES),
    "rlace": Method("projections.rlace", {**_CLASSES, "rank": None, "epochs": 80}),
    "kce": Method(
        "projections.kce", {**_CLASSES, "rank": None, "epochs": None, "batch_size": 256, "lr": 4e-3}
    ),
    "farm": Method("paper.fit_farm", {**_CLASSES, **_RATE, "layers": 3, "lr": 8e-3}),
    "random": Method("simple.random", {}),
}


def _whole(low: int, high: int) -> tuple[Callable[[Any], bool], str]:
    return (lambda v: low <= v <= high and v == int(v)), f"a whole number from {low} to {high:,}"


_POSITIVE = (lambda v: 0 < v < math.inf), "a number above 0"
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "kernel": (KERNELS.__contains__, f"one of {', '.join(KERNELS)}"),
    "bandwidth": _POSITIVE,
    "strength": (lambda v: 0 <= v <= STRONGEST, "from 0 to 2"),
    "lambda_": (lambda v: 0 <= v < math.inf, "0 or more"),
    "epsilon": (lambda v: 1e-6 <= v <= 1e6, "from 1e-6 to 1e6"),
    "lr": _POSITIVE,
    "epochs": _whole(1, 100_000),
    "batch_size": _whole(8, 8_192),
    "layers": _whole(1, 32),
    "rank": _whole(1, 8_192),
    "bins": _whole(2, 1_000),
    "cells": _whole(2, 4_096),
}


def flag(setting: str) -> str:
    return "--" + setting.rstrip("_").replace("_", "-")


def check_supported(method: str, option: str) -> None:
    users = [name for name, each in METHODS.items() if option in (*each.defaults, *each.supports)]
    if method not in users:
        raise KramError(
            f"The method {method} does not use {flag(option)}. "
            f"Leave it out, or choose a --method that does: {', '.join(users)}."
        )


def resolve_settings(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the method's defaults, replaced by what was `given` and is not None."""
    if method not in METHODS:
        raise KramError(f"Unknown method {method!r}. Choose from {', '.join(METHODS)}.")
    settings = dict(METHODS[method].defaults)
    for name, value in given.items():
        if name not in _RULES:
            raise KramError(f"Unknown setting {name!r}. The settings are {', '.join(_RULES)}.")
        if value is None:
            continue
        check_supported(method, name)
        allowed, wanted = _RULES[name]
        value = value.item() if hasattr(value, "item") else value
        if not (isinstance(value, str if name == "kernel" else Real) and allowed(value)):
            raise KramError(f"{flag(name)} must be {wanted}, not {value!r}.")
        settings[name] = int(float(value)) if wanted.startswith("a whole") else value
    return settings
