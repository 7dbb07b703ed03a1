"""Horovod's interface for Keras: `import tahr.horovod as hvd`."""

import enum
import importlib
import socket
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import rank as rank
from .. import size as size
from .._arrays import to_array
from .._errors import InputError
from .._peers import keras_in_use, refuse, wrapped
from .._peers import local_rank as local_rank
from .._processes import gathered

_LACKING = {
    "elastic": "stop the job, and go on with resume=True on another number of processes",
    "ProcessSet": "all the processes train one model",
    "add_process_set": "all the processes train one model",
    "remove_process_set": "all the processes train one model",
    "DistributedGradientTape": "write a train_step, and wrap its optimizer",
    "PartialDistributedOptimizer": "all the weights are shared",
    "SyncBatchNormalization": "use BatchNormalization(synchronized=True)",
}
_NOT_BUILT = ("gloo", "nccl", "ddl", "ccl", "cuda", "rocm")


class _Op(enum.Enum):
    AVERAGE = "Average"
    SUM = "Sum"
    ADASUM = "Adasum"


Average, Sum, Adasum = _Op
global_process_set = None


class Compression(enum.Enum):
    none = "none"
    fp16 = "float16"


_hosts: list[str] = []  # Every process's host, after init().


def __getattr__(name: str) -> Any:
    if name == "callbacks":  # Loaded late, since it imports Keras.
        return importlib.import_module(f"{__name__}.callbacks")
    if name in _LACKING:
        raise refuse(f"Horovod's {name}", _LACKING[name])
    library, _, question = name.partition("_")
    if library in ("mpi", *_NOT_BUILT) and question in ("built", "enabled"):
        return lambda: library == "mpi"
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def init(comm: Any = None, process_sets: Any = None) -> None:
    if comm is not None or process_sets:
        raise refuse("Horovod's process_sets, or a communicator,", _LACKING["ProcessSet"])
    if not _hosts:
        _hosts.extend(gathered(socket.gethostname()))


def shutdown() -> None:
    _hosts.clear()


def is_initialized() -> bool:
    return bool(_hosts)


def local_size() -> int:
    return _hosts.count(socket.gethostname()) or 1


def cross_rank() -> int:
    """The number of this process's host."""
    return list(dict.fromkeys([*_hosts, socket.gethostname()])).index(socket.gethostname())


def cross_size() -> int:
    return len(set(_hosts)) or 1


def _checked(op: _Op) -> _Op:
    if op is Adasum:
        raise refuse("Horovod's Adasum", "use op=Average")
    return op


def _as_result(array: Any) -> Any:
    return array[()] if array.ndim == 0 else array


def allreduce(
    value: Any,
    name: str | None = None,
    average: bool | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    op: _Op | None = None,
    compression: Compression = Compression.none,
) -> Any:
    """The mean over the processes, or the sum, as a NumPy value."""
    op = _checked(op or (Sum if average is False else Average))
    parts = np.stack(gathered(to_array(value)))
    result = parts.sum(axis=0) if op is Sum else parts.mean(axis=0)
    factor = prescale_factor * postscale_factor
    return _as_result(np.asarray(result * factor if factor != 1 else result, parts.dtype))


def allgather(value: Any, name: str | None = None) -> Any:
    return np.concatenate(gathered(np.atleast_1d(to_array(value))))


def allgather_object(obj: Any, name: str | None = None) -> list[Any]:
    return gathered(obj)


def broadcast_object(obj: Any, root_rank: int = 0, name: str | None = None) -> Any:
    if not 0 <= root_rank < size():
        raise InputError(f"root_rank must be from 0 to {size() - 1}, got {root_rank}")
    return gathered(obj if rank() == root_rank else None)[root_rank]


def broadcast(value: Any, root_rank: int, name: str | None = None) -> Any:
    return _as_result(broadcast_object(to_array(value), root_rank))


def broadcast_variables(variables: Sequence[Any], root_rank: int) -> None:
    for variable in variables:
        variable.assign(broadcast(variable.numpy(), root_rank))


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compression = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: _Op = Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: Any = global_process_set,
    scale_local_gradients: bool = True,
) -> Any:
    """Returns the optimizer, with which `model.fit` then trains on all the processes.

    The arguments that only say how gradients travel change nothing.
    """
    if process_set is not global_process_set:
        raise refuse("Horovod's process_set", _LACKING["ProcessSet"])
    keys: dict[str, Any] = {
        "compression": compression.value,
        "accumulate": backward_passes_per_step,
    }
    keys["gradient_scale"] = (size() if _checked(op) is Sum else 1) * (
        1 if average_aggregated_gradients else backward_passes_per_step
    )
    return wrapped(
        optimizer, {key: value for key, value in keys.items() if value not in (1, "none")}
    )


def load_model(
    filepath: Any,
    custom_optimizers: Sequence[type] | None = None,
    custom_objects: dict[str, Any] | None = None,
    compression: Compression = Compression.none,
) -> Any:
    """Loads a Keras model, and wraps its optimizer as DistributedOptimizer does."""
    objects = {kind.__name__: kind for kind in custom_optimizers or ()} | (custom_objects or {})
    model = keras_in_use().models.load_model(filepath, custom_objects=objects)
    if getattr(model, "optimizer", None) is not None:
        DistributedOptimizer(model.optimizer, compression=compression)
    return model
