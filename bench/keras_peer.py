"""A workload's model in Keras."""

import math
from typing import Any

import keras

import models
from samples import Array


def build(workload: str, x: Array) -> Any:
    """The compiled model for inputs like `x`, with the same weights every time."""
    keras.utils.set_random_seed(0)
    return getattr(models, workload)(keras.Input(x.shape[1:], dtype=x.dtype.name))


def count_parameters(model: Any) -> int:
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


class Runner:
    def __init__(self, workload: str, x: Array, y: Array, batch_size: int) -> None:
        self._model = build(workload, x)
        self._x, self._y, self._batch_size = x, y, batch_size
        self.parameters = count_parameters(self._model)

    def train(self) -> None:
        self._model.fit(self._x, self._y, batch_size=self._batch_size, verbose=0)

    def predict(self) -> None:
        self._model.predict(self._x, batch_size=self._batch_size, verbose=0)
