"""tahr.load_model."""

import subprocess
import sys

import keras
import numpy as np
import onnxruntime
import pytest
from keras import layers
from python.twins import TOLERANCE, assert_same_history, classes, numbers

import tahr

X = {"b": numbers(3), "a": numbers(2, seed=1)}
Y = classes(4)


@pytest.fixture
def saved(tmp_path):
    inputs = [keras.Input((2,), name="a"), keras.Input((3,), name="b")]
    model = keras.Model(inputs, layers.Dense(4, "softmax")(layers.Concatenate()(inputs)))
    model.compile(
        keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.save(tmp_path / "model.keras")
    return model


def test_it_trains_scores_and_saves_as_keras_does(saved, tmp_path):
    model = tahr.load_model(tmp_path / "model.keras")
    options = {"batch_size": 8, "epochs": 2, "shuffle": False, "verbose": 0}
    options |= {"validation_data": (X, Y), "sample_weight": numbers() ** 2}
    assert_same_history(model.fit(X, Y, **options).history, saved.fit(X, Y, **options).history)
    np.testing.assert_allclose(model.evaluate(X, Y), saved.evaluate(X, Y, verbose=0), **TOLERANCE)
    np.testing.assert_allclose(model.predict(X), saved(X), **TOLERANCE)

    np.savez(tmp_path / "data.npz", x0=X["a"], x1=X["b"], y=Y)
    assert model.evaluate(tmp_path / "data.npz") == model.evaluate(X, Y)
    stop = {"EarlyStopping": {"min_delta": 9}}
    assert model.fit(
        tmp_path / "data.npz", epochs=5, validation_split=0.5, callbacks=[stop]
    ).epoch == [0, 1]

    model.save(tmp_path / "trained.keras")
    model.export(tmp_path / "trained.h5")
    for name in ("trained.keras", "trained.h5"):
        again = keras.saving.load_model(tmp_path / name, compile=False)
        assert all(map(np.array_equal, again.get_weights(), model.get_weights()))


def test_validation_data_overrides_validation_split(saved, tmp_path):
    for name, y in ("train", Y), ("other", 3 - Y):
        np.savez(tmp_path / f"{name}.npz", x0=X["a"], x1=X["b"], y=y)
    model, other = tahr.load_model(tmp_path / "model.keras"), tmp_path / "other.npz"
    history = model.fit(tmp_path / "train.npz", validation_data=other, validation_split=0.5).history
    assert history["loss"] == pytest.approx(saved.evaluate(X, Y, verbose=0)[:1], rel=1e-4)
    assert history["val_loss"] == pytest.approx(model.evaluate(other)[:1])


def test_it_exports_beside_onnx_runtime(saved, tmp_path):
    model = tahr.load_model(tmp_path / "model.keras")
    session = onnxruntime.InferenceSession(model.export(tmp_path / "model.onnx"))
    np.testing.assert_allclose(session.run(None, X)[0], saved(X), **TOLERANCE)
    assert model.export(tmp_path / "served", "saved-model").rstrip("/").endswith("served/1")
    assert (tmp_path / "served/1/saved_model.pb").exists()


def test_it_needs_no_keras(saved, tmp_path):
    script = """if True:
        import sys, numpy, tahr
        model = tahr.load_model("model.keras")
        print(model.predict([numpy.ones((5, 2)), numpy.ones((5, 3))]).shape)
        print(sorted({"keras", "jax", "h5py"} & set(sys.modules)), tahr.rank(), tahr.size())"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "(5, 4)\n[] 0 1\n"


def test_errors_are_exceptions(saved, tmp_path):
    (tmp_path / "broken.keras").write_bytes((tmp_path / "model.keras").read_bytes()[:900])
    for name in ("broken.keras", "missing.keras"):
        with pytest.raises(tahr.InputError, match=name):
            tahr.load_model(tmp_path / name)
    model = tahr.load_model(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="inputs are"):
        model.predict({"a": X["a"]})
    with pytest.raises(ValueError, match="label 4"):
        model.fit(X, Y + 1)


def test_the_extension_shows_other_libraries_no_symbol():
    symbols = subprocess.check_output(["nm", "-Dgj", "--defined-only", tahr._native.__file__])
    assert symbols.split() == [b"PyInit__native"]


def test_a_forked_child_predicts_as_its_parent_did(tmp_path):
    keras.Sequential([keras.Input((32,)), layers.Dense(256)]).save(tmp_path / "wide.keras")
    script = """if True:
        import os, signal, numpy, tahr
        model, x = tahr.load_model("wide.keras"), numpy.ones((256, 32))
        before = model.predict(x, batch_size=256, threads=2)
        if os.fork() == 0:
            signal.alarm(60)
            assert (model.predict(x, batch_size=256, threads=2) == before).all()
        else:
            assert os.wait()[1] == 0"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
