"""Tahr trains Keras models: write `tahr.fit(model, ...)` where `model.fit(...)` stood."""

from . import _native
from ._enable import disable, enable
from ._errors import Error, InputError, UnsupportedError
from ._export import export
from ._saved import History, Model, load_model
from ._scoring.inference import evaluate, predict
from ._training.check import check
from ._training.fit import fit
from ._training.plan import plan

__all__ = [
    "Error",
    "History",
    "InputError",
    "Model",
    "UnsupportedError",
    "check",
    "disable",
    "enable",
    "evaluate",
    "export",
    "fit",
    "load_model",
    "plan",
    "predict",
    "rank",
    "size",
]
__version__: str = _native.version


def rank() -> int:
    """This process's number under a launcher such as mpirun, from 0."""
    return _native.rank()


def size() -> int:
    """The number of processes; 1 without a launcher."""
    return _native.size()
