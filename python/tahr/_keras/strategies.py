"""Models that were made under a tf.distribute strategy, such as MirroredStrategy."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def strategy_of(model: Any) -> Any:
    return getattr(model, "distribute_strategy", None)


def count_mirrors(strategy: Any) -> int:
    return int(getattr(strategy, "num_replicas_in_sync", 1))


def strategy_scope(strategy: Any) -> AbstractContextManager[Any]:
    """A context for making more variables, which must be mirrored as the others are."""
    is_default = strategy is None or type(strategy).__name__.startswith("_Default")
    return nullcontext() if is_default else strategy.scope()
