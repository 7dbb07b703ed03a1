"""A workload written out as the files that the contestants read."""

import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from workloads import Workload

KERAS_SETTINGS = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3"}
JAX_SETTINGS = KERAS_SETTINGS | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}


@dataclass(frozen=True)
class Case:
    workload: Workload
    model: Path
    data: Path
    origin: str
    parameters: int
    is_sequence: bool


def write_case(workload: Workload, folder: Path, on_jax: bool = False) -> Case:
    # Keras reads its settings on import, which also takes too long for --help to wait for.
    if "keras" not in sys.modules:
        on_jax = on_jax or not find_spec("tensorflow")
        os.environ.update(JAX_SETTINGS if on_jax else KERAS_SETTINGS)
    import keras_peer

    samples = workload.load(workload.rows)
    model = keras_peer.build(workload.name, samples.x)
    case = Case(
        workload,
        model=folder / f"{workload.name}.keras",
        data=folder / f"{workload.name}.npz",
        origin=samples.origin,
        parameters=keras_peer.count_parameters(model),
        is_sequence=samples.x.ndim < 4,
    )
    folder.mkdir(parents=True, exist_ok=True)
    model.save(case.model)
    np.savez(case.data, x=samples.x, y=samples.y)
    return case
