"""Steps of a model's own, and rows that mix. with_tensorflow.py runs TensorFlow's cases."""

import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers, ops
from python.twins import TOLERANCE, assert_trains_alike, numbers
from xla.conftest import cpu_plugin  # noqa: F401

from hosts import MPIRUN
from python import own_steps_on_jax


@pytest.mark.parametrize("case", own_steps_on_jax.CASES, ids=lambda case: case.__name__)
def test_on_jax(case):
    case()


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun, from Open MPI")
def test_processes_give_what_replicas_give(tmp_path):
    command = [*MPIRUN, "-np", "2", sys.executable, "-m", "python.own_steps_on_jax", tmp_path]
    environment = os.environ | {"KERAS_BACKEND": "jax", "OMPI_MCA_orte_tmpdir_base": str(tmp_path)}
    subprocess.run(command, env=environment, check=True, timeout=300)
    expected = own_steps_on_jax.contrastive_run(replicas=2)
    for rank in (0, 1):
        shared, sharded = np.load(tmp_path / f"{rank}.npy")
        np.testing.assert_array_equal(shared, expected)
        np.testing.assert_allclose(sharded, expected, **TOLERANCE)


def test_through_pjrt(cpu_plugin):  # noqa: F811
    found = own_steps_on_jax.contrastive_run(
        device=f"pjrt:{cpu_plugin}", precision="float32", replicas=2
    )
    np.testing.assert_allclose(found, own_steps_on_jax.contrastive_run(), **TOLERANCE)


def test_on_torch():
    if not (python := os.environ.get("TAHR_TORCH_PYTHON")):
        pytest.skip("needs TAHR_TORCH_PYTHON, a Python of this version with Keras and PyTorch")
    environment = os.environ | {"KERAS_BACKEND": "torch"}
    subprocess.run([python, "-m", "python.own_steps_on_torch"], env=environment, check=True)


def test_rows_may_mix():
    ways = [
        lambda x: x / ops.max(x),
        lambda x: ops.matmul(ops.matmul(x, ops.transpose(x)), x),
        lambda x: x[::-1] + x[:1],
        lambda x: x - ops.mean(x, axis=0),
        lambda x: ops.softmax(ops.cumsum(x, axis=0), axis=0),
        lambda x: ops.roll(x, ops.shape(x)[0] // 2, axis=0),
        lambda x: ops.reshape(ops.transpose(x), (-1, 4)),
        lambda x: x * ops.sum(x[:, 0] - x[:, :1], axis=1, keepdims=True),
    ]

    def make():
        x = keras.Input((4,))
        inner = layers.Dense(4, "tanh")(x)
        mixed = layers.Concatenate()([layers.Lambda(way, (4,))(inner) for way in ways])
        model = keras.Model(x, layers.Dense(1, "tanh")(mixed))
        model.compile("sgd", "mse")
        return model

    assert_trains_alike(make, numbers(4), numbers(), ours_only={"replicas": 3})
