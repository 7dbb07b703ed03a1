"""Optimizers that Horovod's or KungFu's wrappers have marked for training on many processes."""

import sys
from dataclasses import dataclass
from typing import Any

from . import _native
from ._errors import UnsupportedError
from ._nests import leaves
from ._processes import is_fitting

_MARK = "_tahr_distribution"


@dataclass(frozen=True)
class Distribution:
    keys: dict[str, Any]  # The keys of a recipe's `distribute`.


class _OnlyInFit:
    """Refuses an optimizer's method outside fit, where the gradients would not be shared."""

    def __init__(self, optimizer: Any, name: str) -> None:
        self._optimizer, self._name = optimizer, name

    def call(self, *arguments: Any, **options: Any) -> Any:
        if not is_fitting():
            problem = f"calling {self._name} on an optimizer of Horovod or KungFu outside fit"
            raise UnsupportedError([f"{problem} is not supported; move the step into a train_step"])
        return getattr(type(self._optimizer), self._name)(self._optimizer, *arguments, **options)


def mark(optimizer: Any, keys: dict[str, Any]) -> Any:
    """Marks the optimizer in place.

    Its class is unchanged, so a saved model opens in plain Keras.
    """
    vars(optimizer)[_MARK] = Distribution(keys)
    for name in ("apply", "apply_gradients", "stateless_apply"):
        if _native.size() > 1 and hasattr(optimizer, name):
            vars(optimizer)[name] = _OnlyInFit(optimizer, name).call
    return optimizer


def distribution_of(model: Any) -> Distribution | None:
    """The mark of the model's optimizer, or of one that it keeps for its own step."""
    if "tahr._peers" not in sys.modules:
        return None
    for held in leaves([getattr(model, "optimizer", None), *vars(model).values()]):
        state = getattr(held, "__dict__", {})
        inner = state.get("inner_optimizer") or state.get("_optimizer")  # Of a loss scaler.
        if found := state.get(_MARK) or getattr(inner, "__dict__", {}).get(_MARK):
            return found
    return None


def passes_per_step(model: Any) -> int:
    """Horovod counts each batch as a step, also where several make one update."""
    distribution = distribution_of(model)
    return distribution.keys.get("accumulate", 1) if distribution else 1
