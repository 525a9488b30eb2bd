"""Results as JSON holds them."""

from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np


def plain_data(value: Any) -> Any:
    """Lists for tuples, no field that is kept out of `repr`, and no `before` that is None."""
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value) if each.repr}
    if isinstance(value, SimpleNamespace):
        value = vars(value)
    if isinstance(value, dict):
        return {k: plain_data(v) for k, v in value.items() if k != "before" or v is not None}
    if isinstance(value, (tuple, list)):
        return list(map(plain_data, value))
    return value.item() if isinstance(value, np.generic) else value
