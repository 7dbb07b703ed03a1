"""A kept recording is used again, unless anything that it depends on has changed."""

import functools
import os
import types
from collections import deque

import keras
import numpy as np
import pytest
from keras import layers, ops
from python.twins import numbers

import tahr
from tahr._keras.wrapping import wrap

X, Y = numbers(4), numbers(1)
GAIN = 1.0
settings = types.ModuleType("settings")
settings.gain = 1.0


def helper(x, gain=1.0):
    return x * gain * GAIN * settings.gain * float(os.environ.get("TAHR_TEST_GAIN", "1"))


class Options:
    __slots__ = ("gain",)


class Tunable(layers.Layer):
    shared = 1.0

    def __init__(self):
        super().__init__()
        self.gain = 1.0
        self.nested = {"gains": [1.0]}
        self.table = np.ones(4, "float32")
        self.options = Options()
        self.options.gain = 1.0
        self.note = "unread"
        self.calls = 0

    @property
    def _total(self):
        return self.gain * self.shared * self.nested["gains"][-1] * getattr(self, "later", 1.0)

    def call(self, x):
        self.calls += 1
        return helper(x) * self._total * self.table * self.options.gain


class Agent:
    """Its loss is a method, so all that it holds is within the model's reach."""

    def __init__(self):
        self.delta, self.epsilon, self.memory = 1.0, 1.0, deque()
        factor = 1.0

        def set_factor(value):
            nonlocal factor
            factor = value

        self.set_factor = set_factor
        scale = layers.Lambda(functools.partial(lambda x, by: x * by * factor, by=1.0))
        stack = Tunable(), layers.Dropout(0.1), layers.Dense(1), scale
        self.model = keras.Sequential([keras.Input((4,)), *stack])
        self.model.compile("sgd", self.loss, metrics=["mae"])
        self.own, self.dropout, self.dense, self.scale = stack

    def loss(self, y_true, y_pred):
        return ops.abs(y_true - y_pred) * self.delta


CHANGES = {
    "an attribute": lambda agent, patch: patch.setattr(agent.own, "gain", 2.0),
    "a new attribute": lambda agent, patch: patch.setattr(agent.own, "later", 2.0, raising=False),
    "a class's attribute": lambda agent, patch: patch.setattr(Tunable, "shared", 2.0),
    "a slot": lambda agent, patch: patch.setattr(agent.own.options, "gain", 2.0),
    "a list in a dict": lambda agent, patch: agent.own.nested["gains"].append(2.0),
    "an array": lambda agent, patch: agent.own.table.fill(2),
    "a global": lambda agent, patch: patch.setitem(globals(), "GAIN", 2.0),
    "a module's attribute": lambda agent, patch: patch.setattr(settings, "gain", 2.0),
    "the environment": lambda agent, patch: patch.setenv("TAHR_TEST_GAIN", "2"),
    "a default": lambda agent, patch: patch.setattr(helper, "__defaults__", (2.0,)),
    "a closure": lambda agent, patch: agent.set_factor(2.0),
    "a partial's keyword": lambda agent, patch: agent.scale.function.keywords.update(by=2.0),
    "the owner of the loss": lambda agent, patch: patch.setattr(agent, "delta", 2.0),
    "a rate": lambda agent, patch: patch.setattr(agent.dropout, "rate", 0.2),
    "trainable": lambda agent, patch: patch.setattr(agent.dense, "trainable", False),
    "a weight's trainable": lambda agent, patch: patch.setattr(
        agent.dense.bias, "trainable", False
    ),
    "an instance's method": lambda agent, patch: patch.setattr(agent.dense, "call", lambda x: x),
    "a class's method": lambda agent, patch: patch.setattr(layers.Dense, "call", lambda _, x: x),
    "compile": lambda agent, patch: agent.model.compile("sgd", agent.loss),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_never_missed(change, monkeypatch):
    agent = Agent()
    live = wrap(agent.model)
    before = live.recording_key()
    assert live.recording_key() == before
    CHANGES[change](agent, monkeypatch)
    assert live.recording_key() != before


def test_a_loop_of_calls_is_recorded_once_and_then_follows_a_change():
    agent = Agent()

    def turn():
        agent.epsilon *= 0.9
        agent.memory.append(X)
        agent.own.note += "!"
        agent.own.gain = float("1")  # Another object, of the same value.
        tahr.fit(agent.model, X, Y, verbose=0)
        tahr.evaluate(agent.model, X, Y, verbose=0)
        return tahr.predict(agent.model, X, verbose=0)

    turn()
    agent.model(X)
    calls = agent.own.calls
    outputs = turn()
    assert agent.own.calls == calls
    agent.set_factor(3.0)
    np.testing.assert_allclose(tahr.predict(agent.model, X, verbose=0), 3 * outputs, rtol=1e-5)
