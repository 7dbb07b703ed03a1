"""Checks of the arguments that fit, evaluate and predict share."""

import math
import numbers
import warnings
from collections.abc import Iterable
from typing import Any

from ._errors import InputError
from ._live import LiveModel

# These arguments of Keras 2 say only how batches are fetched.
_IGNORED = ("workers", "use_multiprocessing", "max_queue_size")


def unknown_arguments(names: Iterable[str]) -> list[str]:
    return [f"the argument '{name}' is not supported" for name in names if name not in _IGNORED]


def check_types(kind: Any, what: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if not isinstance(value, kind):
            raise InputError(f"{name} must be {what}, got {value!r}")


def capped_by_config(live: LiveModel, name: str, value: Any) -> Any:
    """The value, capped by keras.config's max_epochs or max_steps_per_epoch."""
    most = getattr(getattr(live.keras, "config", None), f"max_{name}", lambda: None)()
    if not most or (value is not None and value <= most):
        return value
    warnings.warn(f"Limiting {name} to {most}", stacklevel=4)
    return most


def count(name: str, value: Any) -> int | None:
    """The argument as a positive int, or None if it sets no limit."""
    if value is None or ("steps" in name and value in (-1, 0)):  # For Keras, these mean all.
        return None
    if "steps" in name and isinstance(value, float) and 0 < value < math.inf:
        return math.ceil(value)  # Scripts for Keras 2 give `len(x) / batch_size`.
    if not isinstance(value, int | numbers.Real) or value != int(value) or value < 1:  # type: ignore[arg-type]
        raise InputError(f"{name} must be a positive whole number, got {value!r}")
    return int(value)  # type: ignore[arg-type]
