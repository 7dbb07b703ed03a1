"""Keras's variables while Tahr's copies of them are the newer."""

import copy
import pickle

import keras
import pytest
from numpy.testing import assert_array_equal
from python.twins import numbers

import tahr

X, Y = numbers(4), numbers(1, seed=1)


def line():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model


def test_a_copy_or_a_pickle_has_the_value_and_needs_no_tahr():
    model = line()
    tahr.fit(model, X, Y, verbose=0)
    kernel, bias = model.weights
    pickled, copied = pickle.dumps(kernel), copy.copy(bias)
    assert b"tahr" not in pickled
    assert_array_equal(pickle.loads(pickled).numpy(), kernel.numpy())
    assert_array_equal(copied.numpy(), bias.numpy())


def test_what_a_callback_assigns_before_it_raises_is_kept():
    model = line()
    before = model.get_weights()

    def give_up(epoch, logs):
        model.set_weights(before)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        tahr.fit(model, X, Y, verbose=0, callbacks=[keras.callbacks.LambdaCallback(None, give_up)])
    assert_array_equal(model.get_weights()[0], before[0])


def test_two_models_share_an_optimizer():
    inner, alone = line(), line()
    alone.set_weights(inner.get_weights())
    outer = keras.Sequential([keras.Input((4,)), inner])
    outer.compile(inner.optimizer, "mse")
    for model in (inner, outer, inner, outer):
        tahr.fit(model, X, Y, shuffle=False, verbose=0)
    tahr.fit(alone, X, Y, epochs=4, shuffle=False, verbose=0)
    assert int(inner.optimizer.iterations) == 4
    assert_array_equal(inner.get_weights()[0], alone.get_weights()[0])
