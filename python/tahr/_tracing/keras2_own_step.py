"""What a step of a Keras 2 model's own calls: optimizers, losses, metrics and unbuilt layers.

Their code is made of TensorFlow's functions, and is recorded as it is but for these places.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import tensorflow.compat.v2 as tf  # As Keras 2 does.

from .._errors import InputError
from .._nests import map_leaves
from .._patching import Patches
from . import dialects
from .emit import ops, traced
from .escapes import while_recording
from .natives import is_nameable, native_loss
from .recorder import Refusal, current, recording
from .rows import Stacked, stacked
from .tensor import Traced


def _spec(x: Any) -> Any:
    return tf.TensorSpec(x.shape, x.dtype) if isinstance(x, Traced) else x


def _get_logits(output: Any, from_logits: bool, op: str, caller: str) -> tuple[Any, bool]:
    parts = output.parts if isinstance(output, Stacked) else [output]
    found = [dialects.for_crossentropy(part, from_logits, caller) for part in parts]
    if len({are_logits for _, are_logits in found}) > 1:
        return output, from_logits
    return stacked([part for part, _ in found]), found[0][1]


def intercept_step_parts(
    keras: Any, added_losses: list[Any], config: Callable[[Any], Any], patches: Patches
) -> None:
    """`config` gives that of a loss."""
    layer, optimizer, loss = keras.layers.Layer, keras.optimizers.Optimizer, keras.losses.Loss
    apply, call_loss, losses = optimizer.apply_gradients, loss.__call__, layer.losses.fget
    depth = 0

    def replace(owner: Any, name: str, recorded: Callable[..., Any]) -> None:
        patches.set(owner, name, while_recording(recorded, getattr(owner, name)))

    def building(call: Callable[..., Any]) -> Callable[..., Any]:
        def call_built(part: Any, *arguments: Any, **options: Any) -> Any:
            nonlocal depth
            if not part.built:
                with recording(None):
                    part._maybe_build(map_leaves(_spec, arguments[0]))
            if depth == 0:
                added_losses.clear()
            depth += 1
            try:
                return call(part, *arguments, **options)
            finally:
                depth -= 1

        return call_built

    def apply_when_built(own: Any, pairs: Any, *hints: Any, **more_hints: Any) -> Any:
        pairs = list(pairs)
        with recording(None):
            own.build([variable for _, variable in pairs])
        if own not in current().plan.optimizers:
            current().plan.optimizers.append(own)
        return apply(own, pairs, skip_gradients_aggregation=True)

    def refuse_legacy(*arguments: Any, **options: Any) -> None:
        raise Refusal("a step cannot apply a legacy optimizer; use one of keras.optimizers")

    def trace_loss(own: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if is_nameable(own) and own.reduction != "none":
            with suppress(InputError):  # Its ops may serve.
                return native_loss(own, config(own), y_true, y_pred, sample_weight)
        return call_loss(own, y_true, y_pred, sample_weight)

    def all_losses(part: Any) -> list[Any]:
        return [*added_losses, *losses(part)]

    for kind in (layer, keras.layers.RNN, keras.layers.Bidirectional, keras.Model):
        replace(kind, "__call__", building(kind.__call__))
    replace(optimizer, "apply_gradients", apply_when_built)
    replace(keras.optimizers.legacy.Optimizer, "apply_gradients", refuse_legacy)
    replace(loss, "__call__", trace_loss)
    patches.set(layer, "losses", property(while_recording(all_losses, losses)))
    metric = keras.metrics.Metric
    replace(metric, "add_weight", recording(None)(metric.add_weight))
    replace(tf.__internal__.autograph, "tf_convert", lambda function, *_, **__: function)
    replace(tf.__internal__.ops, "broadcast_weights", lambda w, x: traced(w) * ops.ones_like(x))
    backend = sys.modules[keras.backend.binary_crossentropy.__module__]
    replace(backend, "_get_logits", _get_logits)
