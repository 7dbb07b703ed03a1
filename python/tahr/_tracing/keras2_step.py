"""Traces one step of a Keras 2 model.

Keras 2 has no keras.ops. Its users' layers and losses call other layers and TensorFlow's functions.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from .._arrays import Array
from .._errors import InputError
from .._nests import leaves, map_leaves
from .._patching import Patches
from . import all_ops  # noqa: F401
from .built_in import has_own_method, is_built_in, is_library_code, is_plain, is_variable
from .emit import joined, ops, traced
from .escapes import intercept_escapes, while_recording
from .host_transform import call_on_host, host_transform_of, traced_sample
from .journal import listen_to_calls
from .keras2_own_step import intercept_step_parts
from .natives import (
    call_native_layer,
    describe_layer,
    expose_outputs,
    is_nameable,
    is_native,
    log_native_metric,
    native_loss,
    own_activation,
    update_in_keras,
    with_mask_as_weight,
    without_weight_rules,
)
from .own_step import record_own_step
from .raw import intercept_frameworks
from .raw.tensorflow_patches import call_by_symbol
from .recorder import BATCH, Abandoned, Phase, Recorder, Refusal, current, recording
from .rows import mask_of, own_rows, whole
from .tensor import Traced


def _tensorflow_op(symbol: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if symbol != "__operators__.getitem":
        return call_by_symbol(symbol, arguments, options)
    key = arguments[1] if len(arguments) > 1 else options["slice_spec"]
    items = key if isinstance(key, tuple | list) else [key]
    # Keras 2's layer holds each slice as a dict.
    slices = [slice(i["start"], i["stop"], i["step"]) if isinstance(i, dict) else i for i in items]
    return arguments[0][tuple(slices) if len(slices) > 1 else slices[0]]


def _as_input(x: Any) -> Any:
    """As Keras 2 makes a tensor of an array that a layer is called with."""
    if not isinstance(x, np.ndarray):
        return x
    return tf.constant(x.astype("float32") if x.dtype.kind == "f" else x)


def _conformed(x: Any, expected: Any) -> Any:
    """As a Functional model gives a tensor the rank and the type of its Input."""
    if x.dtype == "string":
        return x
    if x.ndim == len(expected.shape) - 1 and expected.shape[-1] == 1:
        x = ops.expand_dims(x, -1)
    elif x.ndim == len(expected.shape) + 1 and x.shape[-1] == 1:
        x = ops.squeeze(x, -1)
    if x.dtype == expected.dtype or (x.dtype.is_floating and expected.dtype.is_floating):
        return x
    cast = ops.cast(x, expected.dtype)
    if cast is not x:
        cast.host_transform = host_transform_of(tf.cast, (x, expected.dtype), {})
    return cast


def _as_column(y_true: Any, y_pred: Any) -> Any:
    """As Keras 2 gives a vector of labels the second axis that the predictions have."""
    return y_true[:, None] if (y_true.ndim, y_pred.ndim) == (1, 2) else y_true


def _squeezed(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    """As Keras 2 calls a loss function: without a last axis of 1 that only one of them has."""
    if y_true.ndim == y_pred.ndim + 1 and y_true.lengths[-1] == 1:
        return y_true[..., 0], y_pred
    if y_pred.ndim == y_true.ndim + 1 and y_pred.lengths[-1] == 1:
        return y_true, y_pred[..., 0]
    return y_true, y_pred


def _passed(name: str, layer: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The argument of that name in a layer's call, whether by position or by keyword, or None."""
    return (dict(zip(layer._call_spec.arg_names, arguments, strict=False)) | options).get(name)


def _normalize(layer: Any, x: Traced, is_training: bool) -> Any:
    """BatchNormalization of what is no batch. Keras 2's own code for it cannot be recorded."""
    (axis,) = layer.axis
    mean, variance = layer.moving_mean, layer.moving_variance
    if is_training:
        mean, variance = ops.moments(x, [a for a in range(x.ndim) if a != axis % x.ndim])
        for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
            moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return ops.batch_normalization(x, mean, variance, axis, layer.beta, layer.gamma, layer.epsilon)


def _over_items(function: Callable[[Any], Any], inputs: Any) -> Any:
    """Applies a function of batches to values of one length, by dealing their items out to rows."""
    inputs = map_leaves(lambda x: whole(traced(x)), inputs)
    count, rows = leaves(inputs)[0].dims[0], current().fix_rows()

    def dealt(x: Traced, start: int) -> Traced:
        return own_rows(ops.take(x, np.minimum(start + np.arange(rows), count - 1), 0))

    parts = [function(map_leaves(partial(dealt, start=i), inputs)) for i in range(0, count, rows)]
    columns = zip(*map(leaves, parts), strict=True)
    return map_leaves(lambda _: ops.concatenate(list(map(whole, next(columns))))[:count], parts[0])


class _Step:
    def __init__(self, keras: Any, recorder: Recorder, training: bool | None) -> None:
        self._keras = keras
        self._recorder = recorder
        self.training = training  # The flag of the call that is running, if it has one.
        self.added_losses: list[Any] = []
        self.added_metrics: dict[str, list[Any]] = {}

    def add_metric(self, layer: Any, value: Any, name: str | None = None, **hints: Any) -> None:
        if name is None or self._recorder.is_own_step:
            raise Refusal(
                "add_metric needs a name, and Keras's usual step; use a keras.metrics.Mean"
            )
        self.added_metrics.setdefault(name, []).append(value)

    def call(self, layer: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Replaces Layer.__call__ while tracing."""
        outer = self.training
        # The call's own flag counts first, then its caller's, and then the default of call().
        own = _passed("training", layer, arguments, options)
        default = layer._call_spec.default_training_arg
        self.training = next((bool(f) for f in (own, outer, default) if f is not None), None)
        try:
            with self._recorder.running(describe_layer(layer)):
                outputs = self._call(layer, arguments, options)
                if regularizer := layer.activity_regularizer:
                    self.added_losses += [regularizer(y) / y.lengths[0] for y in leaves(outputs)]
                return outputs
        except Exception as error:
            self._recorder.add_problem(describe_layer(layer), error)
            return self._stand_ins(layer)
        finally:
            self.training = outer

    def _call(self, layer: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        arguments = (*map_leaves(_as_input, arguments[:1]), *arguments[1:])
        spec = layer._call_spec
        options = {name: value for name, value in options.items() if name != "training"}
        if layer._expects_training_arg:
            arguments, options = spec.set_arg_value(
                "training", self.training, arguments, options, inputs_in_args=True
            )
        flags = {name: value for name, value in options.items() if name == "training"}
        if (outputs := call_on_host(layer, arguments, flags)) is not None:
            return outputs
        if is_built_in(layer) and hasattr(layer, "symbol"):
            return _tensorflow_op(layer.symbol, arguments, options)
        is_recurrent = isinstance(layer, self._keras.layers.RNN | self._keras.layers.Bidirectional)
        if is_recurrent and len(leaves(arguments)) > 1:  # A Functional model passes them as one.
            sequence, *states = leaves(arguments)
            arguments, options = (sequence,), options | {"initial_state": states}
        is_model = isinstance(layer, self._keras.Model)
        if not is_model and self._is_native(layer):
            bound = inspect.signature(layer.call).bind(*arguments, **options)
            return self._call_natively(layer, bound.arguments)

        if is_recurrent and is_built_in(layer):  # Keras 2's loop cannot be traced.
            raise Refusal("in Keras 2, its cell and its activations must be Keras's own, unpatched")
        masks = map_leaves(mask_of, arguments[0] if arguments else None)
        if spec.arg_was_passed("mask", arguments, options, inputs_in_args=True):
            masks = _passed("mask", layer, arguments, options)
        elif layer._expects_mask_arg and leaves(masks):
            options = options | {"mask": masks}
        if is_model and layer.inputs:
            pairs = zip(layer._flatten_to_reference_inputs(arguments[0]), layer.inputs, strict=True)
            inputs = [_conformed(*pair) for pair in pairs]
            arguments = (inputs if len(inputs) > 1 else inputs[0], *arguments[1:])
        if is_model and not has_own_method(layer, "call"):
            return layer.call(*arguments, **options)
        given = arguments, options
        outputs = self._recorder.journal.run(describe_layer(layer), layer, layer.call, given)
        if not is_model and layer._supports_masking:
            made = layer.compute_mask(arguments[0], masks if leaves(masks) else None)
            for output, mask in zip(leaves(outputs), leaves(made), strict=False):
                output._keras_mask = mask
        return outputs

    def _call_natively(self, layer: Any, given: dict[str, Any]) -> Any:
        def call(arguments: dict[str, Any]) -> Any:
            return call_native_layer(layer, self._config, arguments, own_activation(layer))

        if (outputs := call(given)) is not None:
            return outputs
        # Its input is no batch, as positions and the nodes of a graph are not.
        name, x = next(iter(given.items()))
        if isinstance(layer, self._keras.layers.BatchNormalization):
            return _normalize(layer, traced(x), bool(given.get("training")) and layer.trainable)
        if isinstance(layer, self._keras.layers.Embedding):
            return ops.take(layer.embeddings, x, 0)
        if isinstance(layer, self._keras.layers.Dense):
            y = ops.tensordot(x, layer.kernel, 1)
            return layer.activation(y + layer.bias if layer.use_bias else y)
        return _over_items(lambda items: call(given | {name: items}), x)

    def _is_native(self, layer: Any) -> bool:
        inner = (part.activity_regularizer for part in layer._flatten_layers(include_self=False))
        return (
            not isinstance(layer, self._keras.layers.Lambda)
            and type(layer).__name__ not in ("AddLoss", "AddMetric")
            and is_native(layer, ("regularizer", "constraint", "losses"))
            and all(map(is_plain, filter(None, inner)))
        )

    def _regularize(self, model: Any) -> None:
        """Adds the losses of the weights' regularizers, and of functions given to add_loss."""
        for layer in model._flatten_layers():
            for tagged in layer._callable_losses:
                function, variables = tagged.args[0], ()
                if isinstance(function, partial) and all(map(is_variable, function.args)):
                    function, variables = partial(function.func, **function.keywords), function.args
                try:
                    with self._recorder.running(describe_layer(layer)):
                        self.added_losses += leaves(function(*map(traced, variables)))
                except Exception as error:
                    self._recorder.add_problem(f"a regularizer of {describe_layer(layer)}", error)

    def _config(self, layer: Any) -> dict[str, Any]:
        with Patches() as patches:
            if own_activation(layer):
                patches.set(layer, "activation", self._keras.activations.linear)
            for name in list(vars(layer)):
                if name.endswith(("_constraint", "_activity_regularizer")):
                    patches.set(layer, name, None)
            config = without_weight_rules(layer.get_config())
        if getattr(layer, "synchronized", False):  # Keras 2's config leaves this out.
            config["synchronized"] = True
        return {"class_name": type(layer).__name__, "config": config}

    def _stand_ins(self, layer: Any) -> Any:
        def stand_in(spec: Any) -> Traced:
            dims = [BATCH, *spec.shape[1:]]
            return Traced(self._recorder.write("input", dims, False), dims, "float32")

        try:
            return map_leaves(stand_in, layer.output)
        except Exception:
            raise Abandoned from None

    def objectives(self, model: Any, y: Any, y_pred: Any, weight: Any) -> None:
        losses, metrics = model.compiled_loss, model.compiled_metrics
        y, weight = (losses._conform_to_outputs(y_pred, nest) for nest in (y, weight))
        specs = map_leaves(lambda x: tf.TensorSpec([None, *x.lengths[1:]]), (y_pred, y))
        with recording(None):
            if not losses.built:
                losses.build(specs[0])
            if not metrics.built:
                metrics.build(*specs)
        predictions = tf.nest.flatten(y_pred)
        missing = [None] * len(predictions)
        targets, weights = (tf.nest.flatten(nest) + missing for nest in (y, weight))

        self._regularize(model)
        logs = self._recorder.plan.logs
        logs["loss"] = 0
        self._recorder.plan.metrics["loss"] = losses.metrics[0]
        total: Any = sum(map(ops.sum, self.added_losses))
        for i, prediction in enumerate(predictions):
            if losses._losses[i] is None or targets[i] is None:
                continue
            loss = self._loss(losses._losses[i], targets[i], prediction, weights[i])
            factor = losses._loss_weights[i]
            total = total + loss * (1.0 if factor is None else factor)
            if tracker := losses._per_output_metrics[i]:
                rows = ops.cast(prediction.lengths[0], "float32")
                logs[tracker.name] = self._recorder.log("log_ratio", (loss * rows).id, rows.id)
        if not isinstance(total, Traced):
            if self._recorder.problems:
                return
            raise InputError("the model has no loss; give compile() one")
        self._recorder.write("set_loss", total.id)
        for i, prediction in enumerate(predictions):
            for listed, own in ((metrics._metrics, None), (metrics._weighted_metrics, weights[i])):
                for metric in filter(None, listed[i]) if targets[i] is not None else ():
                    logs[metric.name] = self._metric(metric, targets[i], prediction, own)
                    self._recorder.plan.metrics[metric.name] = metric
        for name, values in self.added_metrics.items():
            total = sum(ops.sum(ops.cast(x, "float32")) for x in values)
            count = ops.cast(sum(map(ops.size, values)), "float32")
            logs[name] = self._recorder.log("log_ratio", joined(total).id, count.id)

    def measure_config(self, measure: Any) -> dict[str, Any]:
        if not type(measure).__name__.endswith("Wrapper"):
            return {"class_name": type(measure).__name__, "config": measure.get_config()}
        is_loss = hasattr(measure, "fn")
        options = {"reduction": measure.reduction} if is_loss else {}
        return {"class_name": (measure.fn if is_loss else measure._fn).__name__, "config": options}

    def _loss(self, loss: Any, *compared: Any) -> Any:
        try:
            if not is_nameable(loss):
                with self._recorder.running(f"loss '{loss.name}'"):
                    return self._own_loss(loss, *compared)
            return native_loss(loss, self.measure_config(loss), *compared)
        except Exception as error:
            self._recorder.add_problem(f"loss '{loss.name}'", error)
            return traced(0.0)

    def _own_loss(self, loss: Any, y_true: Any, y_pred: Any, weight: Any) -> Any:
        if mask_of(y_pred) is not None:
            raise Refusal("in Keras 2, only Keras's own losses can have a mask")
        y_true = _as_column(y_true, y_pred)
        is_wrapper = not has_own_method(loss, "call") and hasattr(loss, "fn")
        if is_wrapper:
            y_true, y_pred = _squeezed(y_true, y_pred)
        function = partial(loss.fn, **loss._fn_kwargs) if is_wrapper else loss.call
        subject = self._recorder.subject
        losses = self._recorder.journal.run(subject, loss, function, ((y_true, y_pred), {}))
        if weight is not None and losses.ndim:
            kept = weight.lengths[: losses.ndim]
            weight = ops.reshape(weight, [*kept, *[1] * (losses.ndim - len(kept))])
        losses = losses if weight is None else losses * ops.cast(weight, "float32")
        if loss.reduction == "none":
            raise Refusal("in Keras 2, a loss needs a reduction")
        return ops.sum(losses) if loss.reduction == "sum" else ops.mean(losses)

    def _metric(self, metric: Any, y_true: Any, y_pred: Any, weight: Any) -> Any:
        try:
            place = log_native_metric(metric, self.measure_config, y_true, y_pred, weight)
        except InputError:
            place = None
        if place is not None:
            return place
        call = with_mask_as_weight(_as_column(y_true, y_pred), y_pred, weight)
        update_in_keras(metric, call, _real_tensor)
        return metric


def _real_tensor(values: Array, mask: Any) -> Any:
    return tf.constant(values)


def trace_step(
    keras: Any, model: Any, recorder: Recorder, phase: Phase, takes_all_fields: bool
) -> None:
    """Traces one step. Whatever cannot be traced is added to the recorder's problems."""
    training = phase == "train"
    step = _Step(keras, recorder, None if recorder.is_own_step else training)

    def call(layer: Any, *arguments: Any, **options: Any) -> Any:
        return step.call(layer, arguments, options)

    with Patches() as patches, recording(recorder):
        layers = keras.layers
        for owner in (layers.Layer, layers.RNN, layers.Bidirectional, keras.Model):
            if not is_library_code(owner.__call__):
                raise Refusal(f"{owner.__name__}.__call__ has been replaced")
            patches.set(owner, "__call__", while_recording(call, owner.__call__))
        for name, method in (
            ("add_loss", lambda _, losses, inputs=None: step.added_losses.extend(leaves(losses))),
            ("add_metric", step.add_metric),
        ):
            patches.set(layers.Layer, name, while_recording(method, getattr(layers.Layer, name)))
        # keras.backend.in_train_phase reads the flag from the context that __call__ would enter.
        context = sys.modules[layers.Layer.__module__].base_layer_utils.CallContext
        flag = while_recording(lambda _: step.training, context.training.fget)
        patches.set(context, "training", property(flag))
        # A Sequential would make a graph of its layers for each shape that it is called with.
        infer = keras.Sequential._build_graph_network_for_inferred_shape
        patches.set(
            keras.Sequential,
            "_build_graph_network_for_inferred_shape",
            while_recording(lambda *_: None, infer),
        )
        intercept_escapes(recorder, patches)
        intercept_frameworks(patches)
        if recorder.is_own_step:
            intercept_step_parts(keras, step.added_losses, step.measure_config, patches)
        listen_to_calls(keras, recorder.journal, patches)
        if recorder.is_own_step:
            record_own_step(model, recorder, phase, traced_sample(takes_all_fields), patches)
            return
        x, y, weight = traced_sample(takes_all_fields)
        y_pred = model(x)
        if phase == "predict":
            expose_outputs(y_pred)
        elif model.compiled_loss is not None:
            step.objectives(model, y, y_pred, weight)
    if training and not recorder.problems:
        recorder.require_reached(model.trainable_weights, model.optimizer)
