"""What becomes of a layer's call: a layer of Tahr's own, a run in the loader, or its ops."""

import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import keras

from .._arrays import to_json
from .._errors import InputError
from .._nests import leaves, map_leaves
from .._patching import Patches, patched
from .backend import eagerly
from .host_transform import call_on_host
from .natives import ATTENDED, call_native_layer, describe_layer, is_built_in
from .recorder import BATCH, Abandoned, Recorder, Refusal, active
from .tensor import RowCount, Traced, unknown_rows

_WEIGHT_RULES = ("_initializer", "_regularizer", "_constraint")

# Those of tf.nn that are Keras's of the same name.
_TENSORFLOW_ACTIVATIONS = (
    *("relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "tanh", "sigmoid"),
    *("softmax", "log_softmax", "softplus", "softsign"),
)


def _without_weight_rules(config: Any) -> Any:
    """The weights are there, each has its own constraint, and Keras traces their regularizers."""
    if isinstance(config, list | tuple):
        return [_without_weight_rules(item) for item in config]
    if not isinstance(config, dict):
        return config
    return {
        key: _without_weight_rules(item)
        for key, item in config.items()
        if key == "activity_regularizer" or not key.endswith(_WEIGHT_RULES)
    }


def _own_activation(layer: Any) -> Callable[[Any], Any] | None:
    """Its last step, if a config cannot name that."""
    activation = vars(layer).get("activation")
    if activation is None or hasattr(layer, "cell"):
        return None
    name = getattr(activation, "__name__", "").removesuffix("_v2")
    if str(activation.__module__).startswith("tensorflow.") and name in _TENSORFLOW_ACTIVATIONS:
        return getattr(keras.activations, name)
    return None if getattr(keras.activations, name, None) is activation else activation


def native_config(layer: Any) -> str:
    with Patches() as patches:
        for name in list(vars(layer)):
            if name.endswith(("_regularizer", "_constraint")):
                patches.set(layer, name, None)
        if _own_activation(layer):
            patches.set(layer, "activation", keras.activations.linear)
        try:
            config = _without_weight_rules(layer.get_config())
        except NotImplementedError as error:
            raise Refusal("it holds an object of the user's own") from error
    return to_json({"module": "keras.layers", "class_name": type(layer).__name__, "config": config})


def _call_natively(layer: Any, given: dict[str, Any]) -> Any:
    is_attention = isinstance(layer, keras.layers.MultiHeadAttention)
    if is_attention and layer.activity_regularizer:
        return None  # Its projections have one too.
    attended = leaves([given.get(name) for name in ATTENDED])
    outputs = call_native_layer(layer, native_config, given, _own_activation(layer))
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


def _trace_call(layer: Any, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    recorder = active()
    if recorder is None:
        return call(*arguments, **options)
    known_problems = len(recorder.problems)
    is_keras_code = is_built_in(layer) and not isinstance(layer, keras.layers.Lambda)
    refusal: Exception | None = None
    try:
        if getattr(layer, "stateful", False) and isinstance(layer, keras.layers.RNN):
            raise Refusal("stateful=True is not supported")
        if (outputs := call_on_host(layer, arguments)) is not None:
            return outputs
        if is_keras_code and not isinstance(layer, keras.Model):
            bound = inspect.signature(call).bind(*arguments, **options)
            bound.apply_defaults()
            try:
                outputs = _call_natively(layer, dict(bound.arguments))
                if outputs is not None:
                    return outputs
            except (InputError, Refusal) as error:
                refusal = error
        # The ops of a layer that Tahr lacks, or of an option, may serve as well.
        with unknown_rows(is_keras_code):
            return call(*arguments, **options)
    except Exception as error:
        if refusal is not None:
            del recorder.problems[known_problems:]
        recorder.add_problem(describe_layer(layer), refusal or error)
    return _stand_ins(recorder, layer, arguments, options)


def intercept_layers(patches: Patches) -> None:
    original = keras.layers.Layer.__call__

    def call_layer(layer: Any, *arguments: Any, **options: Any) -> Any:
        if active() is None:
            return original(layer, *arguments, **options)
        call = functools.partial(_trace_call, layer, layer.call)
        with (
            patched(layer, "call", functools.update_wrapper(call, layer.call)),
            unknown_rows(False),
        ):
            return original(layer, *arguments, **options)

    def checking_shapes(method: Callable[..., Any]) -> Callable[..., Any]:
        def check(*arguments: Any, **options: Any) -> Any:
            with unknown_rows() if active() else nullcontext():
                return method(*arguments, **options)

        return check

    encode = keras.utils.FeatureSpace.__call__

    def call_feature_space(layer: Any, features: Any) -> Any:
        return call_on_host(layer, (features,)) if active() else encode(layer, features)

    patches.set(keras.layers.Layer, "__call__", call_layer)
    for name in ("_maybe_build", "_assert_input_compatibility"):
        patches.set(keras.layers.Layer, name, checking_shapes(getattr(keras.layers.Layer, name)))
    patches.set(keras.utils.FeatureSpace, "__call__", call_feature_space)
