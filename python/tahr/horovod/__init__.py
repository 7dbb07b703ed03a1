"""Horovod's interface for Keras: `import tahr.horovod as hvd`."""

import enum
import functools
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _native
from .._arrays import to_array
from .._errors import InputError
from .._peers import barrier as barrier
from .._peers import keras_in_use, refuse, wrapped
from .._peers import local_rank as local_rank
from .._peers import local_size as local_size
from .._peers import rank as rank
from .._peers import size as size
from .._processes import gathered

__version__ = "0.28.1"  # The release whose interface this is.

_LACKING = {
    "elastic": "stop the job, and go on with resume=True on another number of processes",
    "ProcessSet": "all the processes train one model",
    "add_process_set": "all the processes train one model",
    "remove_process_set": "all the processes train one model",
    "DistributedGradientTape": "write a train_step, and wrap its optimizer",
    "PartialDistributedOptimizer": "all the weights are shared",
    "SyncBatchNormalization": "use BatchNormalization(synchronized=True)",
    "run": "start the script with mpirun -np N python -m tahr",
    "join": "fit waits for a process with more batches by itself",
    "broadcast_global_variables": "fit starts all the processes from the first one's variables",
    "start_timeline": "use tahr.enable(run_dir=..., profile=True)",
    **dict.fromkeys(
        ("alltoall", "reducescatter", "grouped_allreduce"), "use allgather or allreduce"
    ),
}
_NOT_BUILT = ("gloo", "nccl", "ddl", "ccl", "cuda", "rocm")


class _Op(enum.Enum):
    AVERAGE = "Average"
    SUM = "Sum"
    ADASUM = "Adasum"
    MIN = "Min"
    MAX = "Max"
    PRODUCT = "Product"


Average, Sum, Adasum, Min, Max, Product = _Op
_REDUCTIONS: dict[_Op, Any] = {
    Average: np.mean,
    Sum: np.sum,
    Min: np.min,
    Max: np.max,
    Product: np.prod,
}
global_process_set = None


class Compression(enum.Enum):
    none = "none"
    fp16 = "float16"


_is_initialized = False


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
    global _is_initialized
    size()
    _is_initialized = True


def shutdown() -> None:
    global _is_initialized
    _is_initialized = False


def is_initialized() -> bool:
    return _is_initialized


def mpi_threads_supported() -> bool:
    return False  # One thread at a time may call MPI.


def cross_rank() -> int:
    """The number of this process's host."""
    return _native.hosts()[rank()]


def cross_size() -> int:
    return max(_native.hosts()) + 1


def is_homogeneous() -> bool:
    return len(set(np.bincount(_native.hosts()))) == 1


def _checked(op: _Op) -> _Op:
    if op is Adasum:
        raise refuse("Horovod's Adasum", "use op=Average")
    return op


class _Array(np.ndarray[Any, Any]):
    """What is computed from it, or pickled, is a plain array."""

    def numpy(self) -> Any:
        return np.asarray(self)

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        return np.asarray(array)[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.numpy().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.numpy())


@functools.cache
def _scalar_type(base: type) -> type:
    return type(base.__name__, (base,), {"numpy": lambda scalar: base(scalar)})


def _as_result(array: Any) -> Any:
    """Horovod gives NumPy values in a session and tensors otherwise, so scripts call `numpy()`."""
    if array.ndim > 0:
        return array.view(_Array)
    return _scalar_type(array.dtype.type)(array[()]) if array.dtype.kind in "fiu" else array[()]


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
    parts = gathered(to_array(value), "allreduce")
    if len(shapes := {part.shape for part in parts}) > 1:
        raise InputError(f"allreduce needs one shape on all the processes, got {sorted(shapes)}")
    stacked = np.stack(parts)
    result = _REDUCTIONS[op](stacked, axis=0)
    factor = prescale_factor * postscale_factor
    return _as_result(np.asarray(result * factor if factor != 1 else result, stacked.dtype))


def allgather(value: Any, name: str | None = None) -> Any:
    return _as_result(np.concatenate(gathered(np.atleast_1d(to_array(value)), "allgather")))


def allgather_object(obj: Any, name: str | None = None) -> list[Any]:
    return gathered(obj, "allgather_object")


def broadcast_object(obj: Any, root_rank: int = 0, name: str | None = None) -> Any:
    if not 0 <= root_rank < size():
        raise InputError(f"root_rank must be from 0 to {size() - 1}, got {root_rank}")
    return gathered(obj if rank() == root_rank else None, "broadcast")[root_rank]


def broadcast(value: Any, root_rank: int, name: str | None = None) -> Any:
    return _as_result(broadcast_object(to_array(value), root_rank))


def broadcast_variables(variables: Sequence[Any], root_rank: int) -> None:
    for variable in variables:
        variable.assign(broadcast_object(variable.numpy(), root_rank))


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
    if _checked(op) not in (Average, Sum):
        raise InputError(f"DistributedOptimizer's op must be Average or Sum, got {op}")
    keys: dict[str, Any] = {
        "compression": compression.value,
        "accumulate": backward_passes_per_step,
    }
    keys["gradient_scale"] = (size() if op is Sum else 1) * (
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
