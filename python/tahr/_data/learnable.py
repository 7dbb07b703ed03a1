"""Finds training that is certain to learn nothing. src/train/learnable.h has the rules."""

import warnings
from typing import Any

import numpy as np

from .. import _native
from .._arrays import Rows, dtype_name, to_array, to_native
from .._live import LiveModel
from .._nests import leaves


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", None) or getattr(function, "name", function)).lower()


def class_count(live: LiveModel) -> int:
    """The number of classes; 0 unless the model's one output chooses among classes."""
    outputs = live.output_shapes()
    chooses = "crossentropy" in name_of(live.model.loss) and len(outputs) == 1 and outputs[0]
    return max(2, outputs[0][-1] or 0) if chooses else 0


def _ends_in_softmax(output: Any) -> bool:
    layer = output._keras_history[0]
    if inner := getattr(layer, "outputs", None):
        return len(inner) == 1 and _ends_in_softmax(inner[0])
    if type(layer).__name__ == "Softmax":
        return layer.axis in (-1, [-1])
    return name_of(getattr(layer, "activation", "")) == "softmax"


def _labels_and_weights(rows: Rows, has_classes: bool) -> _native.Dataset:
    """The rows' class labels and weights. Other targets may be large, and are not looked at."""
    _, y, weight = rows.nest
    fields = [np.zeros(rows.count, np.uint8)]
    labels = leaves(y)[0] if has_classes and len(leaves(y)) == 1 else None
    if isinstance(labels, np.ndarray) and labels.size and dtype_name(labels) != "string":
        fields.append(to_native(labels))
    dataset = _native.Dataset("the data", ["x", "y"][: len(fields)], fields, 1)
    if len(leaves(weight)) != 1:
        return dataset
    return dataset.weighted(to_native(to_array(leaves(weight)[0])))


class Judge:
    """Refuses files that teach nothing. Arrays may be one batch of many, so they draw a warning."""

    def __init__(self, live: LiveModel) -> None:
        loss = name_of(live.model.loss) if len(live.output_shapes()) == 1 else ""
        is_categorical = "categorical" in loss and "crossentropy" in loss
        self._outputs = [
            (output.shape[-1] or 0, _ends_in_softmax(output), is_categorical)
            for output in getattr(live.model, "outputs", None) or []
            if len(output.shape) > 1
        ]
        shapes = live.output_shapes()
        # A subclass of Model states no shapes. Several sigmoids are not one choice of a class.
        self._classifies = "crossentropy" in name_of(live.model.loss) and (
            not shapes or (len(shapes[0]) == 1 and (is_categorical or shapes == [(1,)]))
        )

    def verdict(self, rows: Rows | _native.Dataset) -> str | None:
        if isinstance(rows, Rows):
            rows = _labels_and_weights(rows, self._classifies)
        return _native.check_learnable(rows, self._outputs, self._classifies)

    def check(self, rows: Rows | _native.Dataset) -> None:
        warn(self.verdict(rows))

    def check_split(self, rows: Rows, fraction: float) -> None:
        if self._classifies:
            warn(_native.check_split(_labels_and_weights(rows, True), fraction))


def warn(verdict: str | None) -> None:
    if verdict and _native.rank() == 0:
        warnings.warn(verdict, stacklevel=2)
