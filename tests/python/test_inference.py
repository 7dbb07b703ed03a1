"""tahr.evaluate and tahr.predict give what a live model's own methods give."""

import gc
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers, ops
from numpy.testing import assert_allclose, assert_array_equal
from python.layers import Nested, Transformer
from python.twins import ROWS, TOLERANCE, classes, numbers, tokens
from xla.conftest import cpu_plugin  # noqa: F401

import tahr

X, Y = numbers(4), numbers(1, seed=1)


def assert_same(ours, theirs):
    keras.tree.assert_same_structure(ours, theirs)
    for a, b in zip(keras.tree.flatten(ours), keras.tree.flatten(theirs), strict=True):
        assert_allclose(a, b, **TOLERANCE, strict=True)


def regression(*stack):
    model = keras.Sequential([keras.Input((4,)), *stack, layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return X[8 * index : 8 * index + 8], Y[8 * index : 8 * index + 8]


def test_a_transformer_is_traced_once_and_follows_its_weights():
    x, y, weights = tokens(5), classes(3), np.abs(numbers())
    model = Transformer(5)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    options = {"batch_size": 8, "verbose": 0}
    model.evaluate(x, y, sample_weight=weights, **options)  # It builds the metrics: a change.
    for is_first in (True, False):
        calls = model.calls
        outputs = tahr.predict(model, x, **options)
        scores = tahr.evaluate(model, x, y, sample_weight=weights, **options)
        assert_same(tahr.predict(model, x[:1], verbose=0), outputs[:1])
        assert_same(tahr.predict(model, x, verbose=0), outputs)
        assert (model.calls > calls) == is_first
        assert_same(outputs, model.predict(x, **options))
        assert_same(scores, model.evaluate(x, y, sample_weight=weights, **options))
        tahr.fit(model, x, y, verbose=0)

    model.compile(loss="sparse_categorical_crossentropy", loss_weights=2.0)
    assert_same(tahr.evaluate(model, x, y, **options), model.evaluate(x, y, **options))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_a_new_layer_is_seen():
    model = regression()
    before = tahr.predict(model, X, verbose=0)
    model.add(layers.Activation("tanh"))
    assert_same(tahr.predict(model, X, verbose=0), np.tanh(before))


@pytest.mark.parametrize("is_xla", [False, True], ids=["cpu", "xla"])
def test_outputs_keep_their_nest_and_types(is_xla, request):
    device = f"pjrt:{request.getfixturevalue('cpu_plugin')}" if is_xla else "cpu"
    x = {"numbers": X, "ids": np.arange(ROWS, dtype="int32") + 2**24}
    model = Nested()
    ours = tahr.predict(model, x, batch_size=5, verbose=0, device=device)
    assert_same(ours, model.predict(x, verbose=0))
    assert_array_equal(ours["rest"][1][1], x["ids"] + 1)


def test_the_scores_of_two_outputs_come_in_the_order_of_keras():
    start = keras.Input((4,))
    model = keras.Model(start, [layers.Dense(1, name="z")(start), layers.Dense(3, name="a")(start)])
    metrics = [["mae"], [keras.metrics.F1Score(threshold=0.5)]]
    model.compile(loss=["mse", "mae"], metrics=metrics)
    y = [Y, np.eye(3, dtype="float32")[classes(3)]]
    for as_dict in (False, True):
        options = {"batch_size": 8, "verbose": 0, "return_dict": as_dict}
        assert_same(tahr.evaluate(model, X, y, **options), model.evaluate(X, y, **options))


@pytest.mark.parametrize("steps", [None, 2])
@pytest.mark.parametrize("make", [Batches, lambda: (Batches()[i] for i in range(3))])
def test_streams(make, steps):
    model, options = regression(), {"steps": steps, "verbose": 0}
    assert_same(tahr.predict(model, make(), **options), model.predict(make(), **options))
    assert_same(tahr.evaluate(model, make(), **options), model.evaluate(make(), **options))


def test_callbacks_and_the_bar(capsys):
    class Watcher(keras.callbacks.Callback):
        def on_test_begin(self, logs=None):
            self.seen = []

        def on_test_batch_end(self, batch, logs=None):
            self.seen.append([batch, float(logs["loss"])])

        def on_predict_batch_end(self, batch, logs=None):
            self.seen.append([batch, np.asarray(logs["outputs"])])
            self.model.stop_predicting = batch == 1

    model, ours, theirs = regression(), Watcher(), Watcher()
    tahr.evaluate(model, X, Y, 8, callbacks=[ours])
    assert "loss" in capsys.readouterr().out
    assert len(tahr.predict(model, X, 8, callbacks=[ours])) == 16
    assert "3/3" in capsys.readouterr().out
    model.evaluate(X, Y, 8, callbacks=[theirs])
    model.predict(X, 8, callbacks=[theirs])
    assert_same(ours.seen, theirs.seen)


def test_files_and_frames_are_read_as_in_training(program, tmp_path):
    frame = pd.DataFrame(X * 100 + 50, columns=list("abcd"))
    frame["kind"] = np.where(Y[:, 0] > 0, "dear", "cheap")
    frame.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "r.yaml").write_text(
        "model: {input: [4], layers: [{Dense: {units: 2, activation: softmax}}]}\n"
        "loss: sparse_categorical_crossentropy\n"
        "data: {source: t.csv, label: kind, normalize: true}\n"
    )
    program("tahr", tmp_path)("train", "r.yaml", "--output", "m.keras")
    model = keras.models.load_model(tmp_path / "m.keras")
    x, y = X * 100 + 50, np.int32(frame.kind == "dear")
    turned = frame.iloc[:, ::-1]
    turned.to_csv(tmp_path / "turned.csv", index=False)
    turned.drop(columns="kind").to_csv(tmp_path / "new.csv", index=False)
    np.savez(tmp_path / "rows.npz", x=x, y=y)
    for data in (turned, tmp_path / "turned.csv", tmp_path / "rows.npz"):
        assert_same(tahr.evaluate(model, data, verbose=0), model.evaluate(x, y, verbose=0))
        assert_same(tahr.predict(model, data, verbose=0), model.predict(x, verbose=0))
    assert_same(tahr.predict(model, tmp_path / "new.csv", verbose=0), model.predict(x, verbose=0))


def test_nan_names_its_row():
    model, x = regression(layers.Lambda(ops.sqrt)), np.abs(X)
    x[13, 2] = -1
    with pytest.raises(tahr.Error, match="prediction for row 13 is NaN"):
        tahr.predict(model, x, batch_size=8, verbose=0)
    with pytest.raises(tahr.Error, match="prediction for row 13 is NaN"):
        tahr.evaluate(model, x, Y, batch_size=8, verbose=0)
    with pytest.raises(tahr.Error, match="batch 2 of the data: the prediction for row 5 is NaN"):
        tahr.predict(model, iter([x[:8], x[8:]]), verbose=0)
    assert_same(tahr.predict(model, x[:11], 8, verbose=0), model.predict(x[:11], verbose=0))
    x[3] = np.nan
    with pytest.raises(tahr.InputError, match="row 3"):
        tahr.predict(model, x, verbose=0)

    model = regression()
    model.compile(loss=lambda y, prediction: ops.sqrt(-1 - ops.abs(prediction - y)))
    with pytest.raises(tahr.Error, match="the loss is NaN, though no prediction is"):
        tahr.evaluate(model, X, Y, verbose=0)


def test_each_call_and_batch_draws_anew():
    start = keras.Input((50,))
    model = keras.Model(start, layers.Dropout(0.5)(start, training=True))
    ones = np.ones((2, 50), "float32")
    drawn = [tahr.predict(model, x, verbose=0) for x in (ones, ones, iter([ones, ones]))]
    assert len(np.unique(np.concatenate(drawn), axis=0)) == 8


def test_only_what_the_call_needs_is_refused():
    class OwnTraining(keras.Sequential):
        def train_step(self, *arguments):
            raise AssertionError

    class OwnPrediction(keras.Sequential):
        def predict_step(self, state, data):
            return np.tanh(np.array(data)), state[1]

    class Optimizer(keras.optimizers.SGD):
        pass

    model = OwnTraining([keras.Input((4,)), layers.Dense(1)])
    with pytest.raises(tahr.InputError, match="compile"):
        tahr.evaluate(model, X, Y)
    model.compile(Optimizer(), "mse")
    assert_same(tahr.evaluate(model, X, Y, verbose=0), model.evaluate(X, Y, verbose=0))
    with pytest.raises(tahr.InputError, match="abacus"):
        tahr.predict(model, X, device="abacus")
    with pytest.raises(tahr.UnsupportedError, match=r"cannot run this model:\n.*predict_step"):
        tahr.predict(OwnPrediction([layers.Dense(1)]), X)
    with pytest.raises(tahr.UnsupportedError, match="a row for each sample"):
        tahr.predict(keras.Sequential([layers.Lambda(ops.sum)]), X)
