"""What Horovod's and KungFu's modules have in common."""

import os
import sys
from typing import Any

from . import _native
from ._enable import enable_for_wrapped_optimizers
from ._errors import InputError, UnsupportedError
from ._wrapped_optimizers import mark

# The local-rank variables of Open MPI, MPICH and Intel MPI, MVAPICH, and Slurm.
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "SLURM_LOCALID",
)


def local_rank() -> int:
    """This process's number among those on its host."""
    return next((int(os.environ[name]) for name in _LOCAL_RANKS if name in os.environ), 0)


def keras_in_use() -> Any:
    """tf-keras if the script has imported that, as tf.keras does under TF_USE_LEGACY_KERAS."""
    return sys.modules.get("tf_keras") or __import__("keras")


def wrapped(optimizer: Any, keys: dict[str, Any]) -> Any:
    if not hasattr(optimizer, "get_config"):
        raise InputError(f"expected a Keras optimizer, got {type(optimizer).__name__}")
    _native.size()  # Starts MPI, which all the processes must do.
    enable_for_wrapped_optimizers()
    return mark(optimizer, keys)


def refuse(feature: str, instead: str) -> UnsupportedError:
    return UnsupportedError([f"{feature} is not supported; {instead}"])
