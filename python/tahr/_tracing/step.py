"""Traces one step of a Keras 3 model: its forward pass, its loss and its metrics."""

import functools
from typing import Any

import keras

from .._errors import InputError
from .._patching import Patches
from .backend import VariableScope, eagerly, intercept_ops, own_scope
from .built_in import has_own_method, is_built_in
from .emit import traced
from .escapes import intercept_escapes
from .host_transform import traced_sample
from .journal import Call, listen_to_calls
from .layers import intercept_layers
from .natives import expose_outputs
from .objectives import Metrics, intercept_losses
from .optimizers import intercept_optimizers
from .own_step import record_own_step
from .raw import intercept_frameworks
from .recorder import Phase, Recorder, recording
from .tensor import Traced


def trace_step(model: Any, recorder: Recorder, phase: Phase, takes_all_fields: bool) -> None:
    """Traces one step. Whatever cannot be traced is added to the recorder's problems."""
    training = phase == "train"
    recorder.eagerly, recorder.own_scope = eagerly, own_scope
    scope = VariableScope()
    recorder.added_losses = scope.losses
    with scope, Patches() as patches, recording(recorder):
        intercept_ops(patches)
        intercept_layers(patches)
        intercept_losses(patches)
        intercept_escapes(recorder, patches)
        intercept_frameworks(patches)
        listen_to_calls(keras, recorder.journal, patches)
        if recorder.is_own_step:
            intercept_optimizers(patches)
            record_own_step(model, recorder, phase, traced_sample(takes_all_fields), patches)
            return
        metrics = Metrics(model, recorder, scope, patches)
        x, y, weight = traced_sample(takes_all_fields)
        y_pred = model(x, training=training) if model._call_has_training_arg else model(x)
        if phase == "predict":
            expose_outputs(y_pred)
        elif model.compiled:
            _trace_objectives(model, recorder, metrics, (x, y, y_pred, weight), phase)
        for check in recorder.last_checks:
            check()
    if training and not recorder.problems and model.compiled:
        recorder.require_reached(model.trainable_weights, model.optimizer)


def _trace_objectives(
    model: Any, recorder: Recorder, metrics: Metrics, step: tuple[Any, ...], phase: Phase
) -> None:
    subject = "the loss"
    try:
        if not _trace_regularizers(model, recorder):
            return
        with recorder.running(subject):
            loss = _trace_loss(model, recorder, step, phase == "train")
        # On TensorFlow, the gradient of a loss that is not reduced is that of its sum.
        recorder.write("set_loss", keras.ops.sum(loss).id if loss.ndim else loss.id)
        subject = "the metrics"
        metrics.record(step, loss)
    except Exception as error:
        if error is not metrics.build_error:
            recorder.add_problem(subject, error)
        elif not recorder.problems:
            raise  # The arguments of compile() are wrong, as Keras's fit would say too.


def _trace_regularizers(model: Any, recorder: Recorder) -> bool:
    """Traces each custom regularizer alone, so that a fault names it. False after a fault."""
    known_problems = len(recorder.problems)
    for variable in model.trainable_weights:
        if (regularizer := variable.regularizer) is not None and not is_built_in(regularizer):
            subject = f"the regularizer of '{variable.path}'"
            try:
                with recorder.running(subject):
                    given: Call = (traced(variable),), {}
                    recorder.journal.run(subject, regularizer, regularizer, given)
            except Exception as error:
                recorder.add_problem(subject, error)
    return len(recorder.problems) == known_problems


def _trace_loss(model: Any, recorder: Recorder, step: tuple[Any, ...], training: bool) -> Traced:
    compute = functools.partial(model._compute_loss, training=training)
    if has_own_method(model, "compute_loss"):
        loss = traced(recorder.journal.run("compute_loss", compute, compute, (step, {})))
    else:
        loss = traced(compute(*step))
    if loss.ndim and training and recorder.framework != "tensorflow":
        raise InputError(f"it must be one number, but has the shape {loss.lengths}; reduce it")
    is_set = model._compile_loss is not None or has_own_method(model, "compute_loss")
    if not is_set and not recorder.problems and not model.losses:
        raise InputError("the model has no loss; give compile() one")
    return loss
