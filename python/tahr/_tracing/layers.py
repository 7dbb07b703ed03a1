"""What becomes of a layer's call: a layer of Tahr's own, a run in the loader, or its ops."""

import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import keras

from .._errors import InputError
from .._nests import leaves, map_leaves
from .._patching import Patches, patched
from .backend import eagerly, run_eagerly
from .built_in import is_built_in
from .emit import traced, where_taken
from .escapes import while_recording
from .host_transform import call_on_host
from .natives import (
    ATTENDED,
    call_native_layer,
    describe_layer,
    is_native,
    own_activation,
    without_weight_rules,
)
from .recorder import BATCH, Abandoned, Recorder, Refusal, active, current
from .tensor import RowCount, Traced, unknown_rows


def native_config(layer: Any) -> dict[str, Any]:
    with Patches() as patches:
        for name in list(vars(layer)):
            if name.endswith(("_regularizer", "_constraint")):
                patches.set(layer, name, None)
        if own_activation(layer):
            patches.set(layer, "activation", keras.activations.linear)
        try:
            config = without_weight_rules(layer.get_config())
        except NotImplementedError as error:
            raise Refusal("it holds an object of the user's own") from error
    if config.get("dropout") and hasattr(layer, "_dropout_layer"):
        config["dropout"] = layer._dropout_layer.rate  # The layer's call uses this rate.
    return {"module": "keras.layers", "class_name": type(layer).__name__, "config": config}


def _call_natively(layer: Any, given: dict[str, Any]) -> Any:
    is_attention = isinstance(layer, keras.layers.MultiHeadAttention)
    if is_attention and layer.activity_regularizer:
        return None  # Its projections have one too.
    if getattr(layer, "stateful", False):
        return None  # The layer's own code reads and assigns its states.
    attended = leaves([given.get(name) for name in ATTENDED])
    outputs = call_native_layer(layer, native_config, given, own_activation(layer))
    if outputs is not None and is_attention and int(keras.__version__.split(".")[1]) >= 8:
        for x in attended:
            x._keras_mask = None  # As the layer's own call does.
    return outputs


def _stand_ins(recorder: Recorder, layer: Any, arguments: Any, options: Any) -> Any:
    """Outputs for a layer that failed, so that the layers after it are checked too."""

    def symbolic(x: Any) -> Any:
        if not isinstance(x, Traced):
            return x
        return keras.KerasTensor(
            [None if isinstance(n, RowCount) else n for n in x.lengths], x.dtype
        )

    def stand_in(spec: Any) -> Traced:
        dims = [BATCH if n is None else n for n in spec.shape]
        return Traced(recorder.write("input", dims, False), dims, spec.dtype)

    try:
        with eagerly():
            given, named = map_leaves(symbolic, (arguments, options))
            return map_leaves(stand_in, layer.compute_output_spec(*given, **named))
    except Exception:
        raise Abandoned from None


def _trace_call(
    layer: Any, is_unpatched: bool, call: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    recorder = active()
    if recorder is None:
        return call(*arguments, **options)
    known_problems, subject = len(recorder.problems), describe_layer(layer)
    is_keras_code = is_unpatched and not isinstance(layer, keras.layers.Lambda)
    refusal: Exception | None = None

    def run_ops(is_checked: bool) -> Any:
        with unknown_rows(is_keras_code):
            if is_checked:
                return recorder.journal.run(subject, layer, call, (arguments, options))
            return call(*arguments, **options)

    try:
        with recorder.running(subject):
            flags = {name: value for name, value in options.items() if name == "training"}
            if (outputs := call_on_host(layer, arguments, flags)) is not None:
                return outputs
            if isinstance(layer, keras.Model):
                return run_ops(is_checked=not is_built_in(getattr(call, "__func__", None)))
            if not is_keras_code or not is_native(layer, ("regularizer", "constraint")):
                # Of an RNN, the cell is checked. Keras's loop would call it more often.
                return run_ops(not (is_keras_code and isinstance(layer, keras.layers.RNN)))
            bound = inspect.signature(call).bind(*arguments, **options)
            bound.apply_defaults()
            try:
                if (outputs := _call_natively(layer, dict(bound.arguments))) is not None:
                    return outputs
            except (InputError, Refusal) as error:
                refusal = error
            # The ops of a layer that Tahr lacks, or of an option, may serve as well.
            return run_ops(is_checked=False)
    except Exception as error:
        if refusal is not None:
            del recorder.problems[known_problems:]
        recorder.add_problem(subject, refusal or error)
    return _stand_ins(recorder, layer, arguments, options)


def intercept_layers(patches: Patches) -> None:
    original = keras.layers.Layer.__call__

    def call_layer(layer: Any, *arguments: Any, **options: Any) -> Any:
        if active() is None:
            return original(layer, *arguments, **options)
        call = functools.partial(_trace_call, layer, is_built_in(layer), layer.call)
        with (
            patched(layer, "call", functools.update_wrapper(call, layer.call)),
            unknown_rows(False),
            current().in_layer(getattr(layer, "path", None) or layer.name),
        ):
            try:
                return original(layer, *arguments, **options)
            except (Refusal, TypeError) as error:  # Of its mask, or of its activity regularizer.
                current().add_problem(describe_layer(layer), error)
        return _stand_ins(current(), layer, arguments, options)

    def checking_shapes(method: Callable[..., Any]) -> Callable[..., Any]:
        def check(*arguments: Any, **options: Any) -> Any:
            with unknown_rows() if active() else nullcontext():
                return method(*arguments, **options)

        return check

    encode = keras.utils.FeatureSpace.__call__

    def call_feature_space(layer: Any, features: Any) -> Any:
        return call_on_host(layer, (features,), {}) if active() else encode(layer, features)

    add_loss = keras.layers.Layer.add_loss

    def add_loss_if_taken(layer: Any, loss: Any) -> None:
        add_loss(layer, map_leaves(lambda x: where_taken(traced(x), 0.0), loss))

    patches.set(keras.layers.Layer, "__call__", call_layer)
    patches.set(keras.layers.Layer, "add_loss", while_recording(add_loss_if_taken, add_loss))
    check_inputs = checking_shapes(keras.layers.Layer._assert_input_compatibility)
    patches.set(keras.layers.Layer, "_assert_input_compatibility", check_inputs)
    patches.set(keras.layers.Layer, "_maybe_build", run_eagerly(keras.layers.Layer._maybe_build))
    patches.set(keras.utils.FeatureSpace, "__call__", call_feature_space)
