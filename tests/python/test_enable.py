"""Scripts that call Keras's own methods, under tahr.enable and python -m tahr."""

import copy
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from python.twins import TOLERANCE, assert_same_values, numbers, twins

import tahr

X, Y = numbers(4), numbers(2, seed=1)


@pytest.fixture
def enabled():
    tahr.enable(threads=1)
    yield
    tahr.disable()


def make(kind=keras.Sequential):
    model = kind([keras.Input((4,)), layers.Dense(3, "tanh"), layers.Dense(2)])
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
    return model


def test_a_loop_of_small_calls_gives_kerass_results_from_one_recording():
    def play(model):
        seen = []
        for rows in (slice(0, 4), slice(4, 8), slice(8, 11)):
            seen += list(model.predict(X[rows][:1], verbose=0)[0])
            seen += model.train_on_batch(X[rows], Y[rows])
            model.layers[0].bias.assign(model.layers[0].bias * 0.5)
            seen += model.fit(X[rows], Y[rows], shuffle=False, verbose=0).history["loss"]
            seen += model.test_on_batch(X, Y) + model.evaluate(X, Y, verbose=0)
            seen += [model.predict_on_batch(X).sum(), model.metrics[0].result()]
        return np.array(seen)

    ours, theirs = twins(make)
    tahr.enable()
    try:
        seen = play(ours)
    finally:
        tahr.disable()
    engines = tahr._engine.kept_by(ours).engines
    assert {trains: len(e.plans) for trains, e in engines.items()} == {False: 2, True: 1}
    assert ours.train_function is None
    copied = copy.deepcopy(ours.optimizer.variables)  # Nothing has looked at these yet.
    np.testing.assert_allclose(seen, play(theirs), **TOLERANCE)
    assert theirs.train_function is not None
    assert_same_values(ours.weights + copied, theirs.weights + theirs.optimizer.variables)


def test_no_steps_mean_all_and_empty_validation_data_means_none(enabled):
    model = make()
    history = model.fit(X, Y, 8, verbose=0, steps_per_epoch=0, validation_data=()).history
    assert sorted(history) == ["loss", "mae"]
    assert int(model.optimizer.iterations) == 3
    history = model.fit(X, Y, 8, verbose=0, validation_data=(X, Y), validation_steps=0).history
    assert history["val_loss"] == pytest.approx(model.evaluate(X, Y, verbose=0)[:1])
    assert model.train_function is None


def test_a_frame_of_numbers_is_an_array_and_adds_no_layer_to_a_saved_model(enabled, tmp_path):
    model = make()
    model.fit(pd.DataFrame(X, columns=list("abcd")), Y, verbose=0)
    renamed = model.predict(pd.DataFrame(X, columns=list("efgh")), verbose=0)
    np.testing.assert_array_equal(renamed, model.predict(X, verbose=0))
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert [layer.name for layer in loaded.layers] == [layer.name for layer in model.layers]


def test_training_a_frozen_model_draws_a_warning_as_in_keras(enabled):
    model = make()
    model.trainable = False
    with pytest.warns(UserWarning, match="no trainable weights"):
        model.train_on_batch(X, Y)


def test_what_tahr_lacks_is_left_to_keras_with_one_warning(enabled):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2, dtype="float16")])
    model.compile("sgd", "mse")
    with pytest.warns(UserWarning, match="float16") as caught:
        model.fit(((X[i::2], Y[i::2]) for i in range(2)), shuffle=False, verbose=0)
        assert model.predict(X, verbose=0).dtype == "float16"
    assert sum("Tahr cannot" in str(warning.message) for warning in caught) == 1
    assert int(model.optimizer.iterations) == 2
    with pytest.raises(tahr.InputError, match="row 1"):
        make().fit(np.float32([[0] * 4, [np.nan] * 4]), Y[:2])
    with pytest.raises(tahr.InputError, match="no option 'thread'"):
        tahr.enable(thread=2)


class Scaling(keras.Sequential):
    def fit(self, inputs, targets, validation_data=None, **options):
        return super().fit(inputs / 9, targets, validation_data=validation_data, **options)

    def evaluate(self, x, y, **options):
        return super().evaluate(x, y, **options) | {"extra": float(len(x))}

    def predict(self, x, **options):
        return tahr.predict(self, x / 9, **options)


def test_a_models_own_methods_run_once():
    ours, theirs = twins(lambda: make(Scaling))
    options = {"validation_split": 0.25, "shuffle": False, "verbose": 0}
    history = tahr.fit(ours, X, Y, 8, **options, threads=1).history
    assert history["val_extra"] == theirs.fit(X, Y, batch_size=8, **options).history["val_extra"]
    assert_same_values(ours.weights, theirs.weights)
    for outputs in (ours.predict(X, verbose=0), tahr.predict(ours, X, verbose=0)):
        np.testing.assert_allclose(outputs, theirs(X / 9), **TOLERANCE)


def test_python_dash_m_runs_a_script_that_chooses_its_back_end(tmp_path):
    (tmp_path / "neighbour.py").write_text("UNITS = 1")
    (tmp_path / "train.py").write_text(
        "import os, sys; os.environ['KERAS_BACKEND'] = 'numpy'\n"  # Whose own fit only raises.
        "import keras, neighbour, numpy as np\n"
        "model = keras.Sequential([keras.layers.Dense(neighbour.UNITS)])\n"
        "model.compile('sgd', 'mse')\n"
        "history = model.fit(np.eye(2), np.ones(2), epochs=int(sys.argv[2]), verbose=0)\n"
        "print(__name__, history.epoch)\n"
        "os.chdir(os.path.dirname(__file__))\n"
        "sys.exit(3)"
    )
    command = [sys.executable, "-m", "tahr", "train.py", "--epochs", "2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (3, "__main__ [0, 1]\n"), done.stderr
