"""Scripts for Horovod and KungFu, under the real mpirun."""

import json
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from python.twins import numbers

import tahr
import tahr.horovod as hvd
from hosts import MPIRUN

X, Y = numbers(3)[:16], numbers(1, seed=1)[:16]


def descend(start, batch_size, rates, before=None, own=slice(None)):
    """SGD with momentum on the joined batches, and with `before`, Horovod's correction of it."""
    x, weights, velocity = np.c_[X, np.ones(16)], np.r_[[start] * 3, 0.0], 0
    for step, rate in enumerate(rates):
        rows = np.arange(16)[own][np.arange(batch_size) + step * batch_size % 16]
        gradient = 2 * x[rows].T @ (x[rows] @ weights - Y[rows, 0]) / batch_size
        velocity = 0.5 * rate / (before or rate) * velocity - rate * gradient
        weights, before = weights + velocity, before and rate
    return pytest.approx(weights[:3], abs=1e-5)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun, from Open MPI")
def test_their_calls_keep_their_meaning(repository, tmp_path):
    command = [*MPIRUN, "-np", "2", sys.executable, "-m", "tahr", "-m", "python.peers_job"]
    command.append(repository / "examples/kungfu_mnist.py")
    env = os.environ | {"OMPI_MCA_orte_tmpdir_base": str(tmp_path)}
    done = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert first["calls"] == [1.5, [2, 1], [0, 1, 1], [1, 2]]
    assert first["warm"]["kernel"] == descend(1, 8, [0.0625, 0.075, 0.0875, 0.1], before=0.1)
    assert (first["warm"]["own"], first["warm"]["lr"]) == ([0.5] * 2, pytest.approx([0.075, 0.1]))
    assert first["summed"]["kernel"] == descend(2, 16, [0.1] * 2)
    assert first["scheduled"]["kernel"] == descend(1, 16, [2 * 0.1 / 2, 2 * 0.1 / 8])
    assert first["old rates"] == pytest.approx([0.075, 0.1, 0.05, 0.05])
    assert first["alone"] == descend(2, 4, [0.1] * 2, own=slice(1, None, 2))
    assert "apply_gradients on an optimizer of Horovod or KungFu outside fit" in first["apply"]
    assert "rank 0 has called fit where rank 1 has called allreduce" in first["mismatch"]
    for name in ("all", "0", "1"):
        assert len((tmp_path / f"{name}.csv").read_text().splitlines()) == 3
    assert first["SynchronousSGD"]["kernel"] == descend(1, 8, [0.1] * 18)
    for name in ("SynchronousAveraging", "PairAveraging"):
        assert first[name]["kernel"] != first["SynchronousSGD"]["kernel"]
        assert first[name]["loss"][-1] < first[name]["loss"][0] / 2
    saved = keras.saving.load_model(tmp_path / "checkpoint-2.keras")
    assert type(saved.optimizer) is keras.optimizers.SGD
    assert (tmp_path / "served/1/saved_model.pb").exists()


def test_what_is_lacking_is_refused_by_name():
    with pytest.raises(tahr.UnsupportedError, match="Adasum"):
        hvd.DistributedOptimizer(keras.optimizers.SGD(), op=hvd.Adasum)
    with pytest.raises(tahr.UnsupportedError, match="elastic"):
        hvd.elastic.run(print)
    with pytest.raises(tahr.UnsupportedError, match="process_sets"):
        hvd.init(process_sets="dynamic")
