"""Traces one step of a Keras 3 model: its forward pass, its loss and its metrics."""

import threading
from typing import Any

import keras

from .._arrays import Rows
from .._errors import InputError
from .._patching import Patches
from .._weights import Weights
from .backend import VariableScope, eagerly, intercept_ops
from .emit import traced
from .host_transform import traced_sample
from .layers import intercept_layers
from .natives import expose_outputs, has_own_method
from .objectives import Metrics, intercept_losses
from .recorder import Abandoned, Phase, Recorder, recording

_one_at_a_time = threading.RLock()  # The patches are the whole process's.


def trace_step(
    model: Any, weights: Weights, sample: Rows, phase: Phase, takes_all_fields: bool
) -> Recorder:
    """What could not be traced is among the recorder's problems."""
    training = phase == "train"
    recorder = Recorder(weights, sample, keras.__version__)
    recorder.eagerly = eagerly
    scope = VariableScope(recorder)
    with _one_at_a_time, scope, Patches() as patches, recording(recorder):
        intercept_ops(patches)
        intercept_layers(patches)
        intercept_losses(patches)
        metrics = Metrics(model, recorder, scope, patches)
        x, y, weight = traced_sample(takes_all_fields)
        try:
            y_pred = model(x, training=training) if model._call_has_training_arg else model(x)
        except Abandoned:
            return recorder
        if phase == "predict":
            expose_outputs(y_pred)
        elif model.compiled:
            _trace_objectives(model, recorder, metrics, (x, y, y_pred, weight), phase)
    if (
        training
        and not recorder.problems
        and model.compiled
        and not has_own_method(model, "train_step")
    ):
        recorder.require_reached(model.trainable_weights)
    return recorder


def _trace_objectives(
    model: Any, recorder: Recorder, metrics: Metrics, step: tuple[Any, ...], phase: Phase
) -> None:
    def report(subject: str, error: Exception) -> None:
        # A model's own step, which is refused by itself, need not use these at all.
        if not has_own_method(model, f"{phase}_step"):
            recorder.add_problem(subject, error)

    try:
        has_flag = getattr(model, "_compute_loss_has_training_arg", False)
        loss = model.compute_loss(*step, **({"training": phase == "train"} if has_flag else {}))
        loss = traced(loss)
        if not loss.pooled and not recorder.problems and not model.losses:
            raise InputError("the model has no loss; give compile() one")
        recorder.write("set_loss", loss.id)
    except Exception as error:
        report("the loss", error)
    try:
        with Patches() as patches:
            patches.set(model, "get_metrics_result", dict)
            model.compute_metrics(*step)
        metrics.settle()
    except Exception as error:
        report("the metrics", error)
