"""tahr.plan."""

import re

import keras
import numpy as np
import pytest

import tahr as package

X, Y = np.ones((1, 16, 16, 8), "float32"), np.zeros((1, 16, 16, 8), "float32")


class Blocks(keras.Model):
    def __init__(self):
        super().__init__()
        self.convolution = keras.layers.Conv2D(8, 3, padding="same")
        self.normalization = keras.layers.BatchNormalization()

    def call(self, x):
        return self.normalization(self.convolution(x))


def on_32_cores(plan):
    return float(re.search(r"Predicted speed-up: .* ([\d.]+) on 32, ", plan)[1])


def test_one_row_gives_the_plan_of_any_batch_and_nothing_changes():
    model = Blocks()
    model.compile("adam", "mse")
    model(X)
    before = model.get_weights()
    small, large = (package.plan(model, X, Y, batch_size=rows) for rows in (2, 4096))
    assert "FilterGrad" in large
    assert "Memory for 4096 rows" in large
    assert on_32_cores(small) < 2 < on_32_cores(large) <= 32
    assert not model.optimizer.built
    assert all(map(np.array_equal, before, model.get_weights()))
    assert np.isfinite(package.fit(model, X, Y, verbose=0).history["loss"][0])


def test_a_stream_brings_its_own_batch_size():
    model = Blocks()
    model.compile("sgd", "mse")
    batches = ((X.repeat(5, 0), Y.repeat(5, 0)) for _ in range(2))
    assert "Memory for 5 rows" in package.plan(model, batches)


def test_the_chains_around_batch_normalization_are_compiled():
    layers = keras.layers
    model = keras.Sequential([keras.Input((7, 7, 8))])
    for activation in "relu", "relu6", "leaky_relu", "silu":
        model.add(layers.Conv2D(9, 3, padding="same", use_bias=activation == "relu"))
        model.add(layers.BatchNormalization())
        model.add(layers.Activation(activation))
    model.add(layers.Conv2D(8, 1))
    model.compile("sgd", "mse")
    plan = package.plan(model, X[:, :7, :7], Y[:, :7, :7], batch_size=4)
    chains = re.findall(r"elementwise \[441\].*", plan)
    assert len(chains) >= 12
    assert [chain for chain in chains if ", compiled" not in chain] == []


def test_bad_arguments():
    model = Blocks()
    with pytest.raises(package.InputError, match="compile"):
        package.plan(model, X, Y)
    model.compile("sgd", "mse")
    with pytest.raises(package.InputError, match="batch_size"):
        package.plan(model, X, Y, batch_size=-1)
