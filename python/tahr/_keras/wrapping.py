"""Finds out which Keras a model lives in."""

import functools
from collections.abc import Callable
from typing import Any

from .._live import LiveModel


def wrap(model: Any) -> LiveModel:
    kind: type = type(model)
    return _wrapper_of(kind)(model)


@functools.lru_cache(64)
def _wrapper_of(kind: type) -> Callable[[Any], LiveModel]:
    """Imports only that Keras, since the other need not be installed."""
    packages = {base.__module__.split(".")[0] for base in kind.__mro__}
    if hasattr(kind, "fit") and hasattr(kind, "stateless_call"):
        from .keras3 import Keras3Model

        return Keras3Model
    if hasattr(kind, "fit") and packages & {"keras", "tf_keras"}:
        from .keras2 import Keras2Model

        return Keras2Model
    raise TypeError(f"expected a Keras model, got {kind.__name__}")
