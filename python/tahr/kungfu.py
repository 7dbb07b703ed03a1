"""KungFu's interface for Keras, from all of its modules: `from tahr import kungfu`."""

import sys
from typing import Any

from ._peers import barrier, local_rank, local_size, rank, refuse, size, wrapped

current_rank = rank
current_cluster_size = size
current_local_rank = local_rank
current_local_size = local_size
run_barrier = barrier

# These aliases ensure that kungfu.python.current_rank and kungfu.tensorflow.optimizers.X are found.
python = tensorflow = optimizers = initializer = ops = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name in ("all_reduce", "group_all_reduce", "all_gather", "broadcast"):
        raise refuse(f"KungFu's {name}", "use tahr.horovod's allreduce, allgather or broadcast")
    if name in ("resize", "resize_cluster", "resize_cluster_from_url", "propose_new_size"):
        raise refuse(f"KungFu's {name}", "go on with resume=True on another number of processes")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def BroadcastGlobalVariablesCallback(with_keras: bool = False) -> Any:
    from .horovod import callbacks  # Loaded late, since it imports Keras.

    return callbacks.BroadcastGlobalVariablesCallback(0)


# `name`, `use_locking`, `with_keras` and the arguments on how values travel change nothing.


def SynchronousSGDOptimizer(optimizer: Any, *_: Any, **__: Any) -> Any:
    return wrapped(optimizer, {})


def SynchronousAveragingOptimizer(
    optimizer: Any, name: str | None = None, alpha: float = 0.1, *_: Any, **__: Any
) -> Any:
    return wrapped(optimizer, {"strategy": "sma", "alpha": alpha})


def PairAveragingOptimizer(optimizer: Any, *_: Any, **__: Any) -> Any:
    return wrapped(optimizer, {"strategy": "pair"})


def AdaptiveSGDOptimizer(
    optimizer: Any, change_step: int, alpha: float = 0.1, *_: Any, **__: Any
) -> Any:
    return wrapped(optimizer, {"strategy": "adaptive", "change_step": change_step, "alpha": alpha})


def MonitorGradientNoiseScaleOptimizer(optimizer: Any, *_: Any, **__: Any) -> Any:
    return wrapped(optimizer, {"monitor": "noise_scale"})


def MonitorGradientVarianceOptimizer(optimizer: Any, *_: Any, **__: Any) -> Any:
    return wrapped(optimizer, {"monitor": "variance"})
