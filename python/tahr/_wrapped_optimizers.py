"""Optimizers that Horovod's or KungFu's wrappers have marked for training on many processes."""

from dataclasses import dataclass
from typing import Any

_MARK = "_tahr_distribution"


@dataclass(frozen=True)
class Distribution:
    keys: dict[str, Any]  # The keys of a recipe's `distribute`.


def mark(optimizer: Any, keys: dict[str, Any]) -> Any:
    """Marks the optimizer in place.

    Its class is unchanged, so a saved model opens in plain Keras.
    """
    vars(optimizer)[_MARK] = Distribution(keys)
    return optimizer


def distribution_of(model: Any) -> Distribution | None:
    optimizer = getattr(model, "optimizer", None)
    for each in (optimizer, getattr(optimizer, "inner_optimizer", None)):
        if found := getattr(each, "__dict__", {}).get(_MARK):
            return found
    return None
