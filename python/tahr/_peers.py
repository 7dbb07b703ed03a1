"""What Horovod's and KungFu's modules have in common."""

import os
import sys
from typing import Any

from . import _native
from ._enable import enable_for_wrapped_optimizers
from ._errors import InputError, UnsupportedError
from ._processes import be_patient_outside_fit, gathered
from ._wrapped_optimizers import mark


def rank() -> int:
    be_patient_outside_fit()  # Neither library has a timeout.
    return _native.rank()


def size() -> int:
    be_patient_outside_fit()
    return _native.size()


def local_rank() -> int:
    """This process's number among those on its host."""
    hosts = _native.hosts()
    return hosts[: rank()].count(hosts[rank()])


def local_size() -> int:
    hosts = _native.hosts()
    return hosts.count(hosts[rank()])


def barrier() -> None:
    be_patient_outside_fit()
    gathered(None, "barrier")


def keras_in_use() -> Any:
    """tf-keras if the script has imported that, or if tf.keras stands for it."""
    is_legacy = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
    return __import__("tf_keras" if is_legacy or "tf_keras" in sys.modules else "keras")


def wrapped(optimizer: Any, keys: dict[str, Any]) -> Any:
    if not hasattr(optimizer, "get_config"):
        raise InputError(f"expected a Keras optimizer, got {type(optimizer).__name__}")
    size()  # Starts MPI, which all the processes must do.
    enable_for_wrapped_optimizers()
    return mark(optimizer, keys)


def refuse(feature: str, instead: str) -> UnsupportedError:
    return UnsupportedError([f"{feature} is not supported; {instead}"])
