"""What tahr.fit leaves behind, however it ends."""

import gc
import os
import signal
import subprocess
import sys

import keras
import pytest
from python.twins import numbers

import tahr
from hosts import MPIRUN

SIGNALLED = """
import os, sys, keras, numpy as np, tahr
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
def end(epoch, logs):
    if epoch == 2 and tahr.rank() == tahr.size() - 1:
        os.kill(os.getpid(), int(sys.argv[1]))
ends = [keras.callbacks.LambdaCallback(on_epoch_end=end)]
tahr.fit(model, np.ones((4, 2)), np.ones(4), epochs=99, verbose=0, callbacks=ends, run_dir="run")
"""


def dense():
    layer = keras.layers.Dense(1, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), layer])
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize("error", [KeyboardInterrupt, KeyError])
def test_an_exception_leaves_the_trained_model(error, tmp_path):
    def stop(epoch, logs):
        if epoch == 2:
            raise error

    model, callbacks = dense(), [keras.callbacks.LambdaCallback(on_epoch_end=stop)]
    with pytest.raises(error):
        tahr.fit(model, numbers(1), numbers(1), epochs=9, callbacks=callbacks, run_dir=tmp_path)
    saved = keras.saving.load_model(tmp_path / "model.keras")
    assert saved.optimizer.iterations.numpy() == 3
    assert saved.get_weights()[0] == model.get_weights()[0] != 0


@pytest.mark.parametrize("launcher", [[], [*MPIRUN, "-np", "2"]], ids=["alone", "mpirun"])
def test_a_signal_leaves_the_trained_model(launcher, tmp_path):
    command = [*launcher, sys.executable, "-c", SIGNALLED, str(int(signal.SIGTERM))]
    env = os.environ | {"KERAS_BACKEND": "numpy", "OMPI_MCA_orte_tmpdir_base": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=300)
    assert done.returncode == (128 + signal.SIGTERM if launcher else -signal.SIGTERM), done.stderr
    steps = keras.saving.load_model(tmp_path / "run/model.keras").optimizer.iterations.numpy()
    assert 3 <= steps <= 3 + bool(launcher)  # The first process may have begun another.


def test_a_fallback_leaves_its_model_too(tmp_path):
    def singular(y, p):
        return keras.ops.svd((y - p)[:, None], compute_uv=False)

    model = dense()
    model.compile("sgd", singular)
    with pytest.warns(UserWarning, match="Falling back"):
        tahr.fit(model, numbers(1), numbers(1), verbose=0, fallback=True, run_dir=tmp_path)
    saved = keras.saving.load_model(tmp_path / "model.keras", {"singular": singular})
    assert saved.optimizer.iterations.numpy() == 1


def test_a_callback_spares_the_data(tmp_path):
    dense().save(tmp_path / "m.keras")
    (table := tmp_path / "t.csv").write_text("a,y\n1,2\n2,3\n")
    with pytest.raises(tahr.InputError, match="would replace the data"):
        tahr.load_model(tmp_path / "m.keras").fit(
            table, callbacks=[{"CSVLogger": {"filename": str(table)}}]
        )


def test_a_dropped_model_frees_its_memory():
    """No collector sees what native objects refer to."""
    model = dense()
    tahr.fit(model, numbers(1), numbers(1), verbose=0, validation_split=0.5)
    variable, unshared = tahr._links.link_of(model.weights[0]).native, object()
    del model
    gc.collect()
    assert sys.getrefcount(variable) == sys.getrefcount(unshared)
