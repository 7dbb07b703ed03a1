"""Traces a model of a mixed policy as its float32 twin."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .._patching import Patches

_FEW_WEIGHTS = 16384  # The CPU rounds no product with so few.

_is_mixed = ContextVar("is_mixed", default=False)


@contextmanager
def in_float32(model: Any) -> Iterator[None]:
    """A context in which the model's layers of a mixed policy have the policy float32."""
    mixed = [x for x in model._flatten_layers() if x.dtype_policy.name.startswith("mixed_")]
    token = _is_mixed.set(bool(mixed))
    try:
        with Patches() as patches:
            for layer in mixed:
                patches.set(layer, "_dtype_policy", type(layer.dtype_policy)("float32"))
            yield
    finally:
        _is_mixed.reset(token)


def widened(dtype: str) -> str:
    """A mixed model's casts to 16 bits, such as that of its input, become casts to float32."""
    return "float32" if _is_mixed.get() and dtype in ("float16", "bfloat16") else dtype


def is_mixed_where_large(model: Any) -> bool:
    """Whether the model has large weights, and all are in layers of the policy mixed_bfloat16."""
    layers = list(model._flatten_layers())  # A layer comes before those in it.
    if not any(layer.dtype_policy.name == "mixed_bfloat16" for layer in layers):
        return False
    policies = {
        id(weight): layer.dtype_policy.name
        for layer in layers
        for weight in layer.weights
        if math.prod(weight.shape) > _FEW_WEIGHTS
    }
    return set(policies.values()) == {"mixed_bfloat16"}
