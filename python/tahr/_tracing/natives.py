"""Tahr's own layers, losses and metrics, in the place of those of Keras 2 or 3."""

import json
from collections.abc import Callable
from typing import Any

from .._arrays import Array, to_json
from .._errors import InputError
from .._nests import leaves, map_leaves
from . import dialects
from .built_in import activation_name, is_plain, package_of
from .emit import before_change, common_dtype, joined, note_mixing, read, traced, where_taken
from .journal import Call
from .limits import check_ahead, check_positions
from .recorder import DEFAULT_EPSILON, NO_VALUE, current
from .rows import Stacked, as_batch, mask_of, on_batches, whole
from .tensor import OPS, Displaced, Traced

MakeTensor = Callable[[Array, Any], Any]  # From its values, and its mask or None.

ATTENDED = ("query", "value", "key")
_WEIGHT_RULES = ("_initializer", "_regularizer", "_constraint")

# The layers whose results depend on keras.config.epsilon(), and the measures whose results do not.
_WITH_EPSILON = ("Normalization", "UnitNormalization", "Dot")
_WITHOUT_EPSILON = ("meansquarederror", "meanabsoluteerror", "huber", "hinge", "accuracy")
_TENSORFLOW_DEFAULTS = {"gelu": {"approximate": False}}


def describe_layer(layer: Any) -> str:
    return f"layer '{layer.name}' ({type(layer).__name__})"


def last_activation(layer: Any) -> Any:
    """The activation that the layer's call ends with, if any."""
    return None if hasattr(layer, "cell") else vars(layer).get("activation")


def own_activation(layer: Any) -> Callable[[Any], Any] | None:
    """The layer's final activation, if a config cannot name it."""
    activation, keras = last_activation(layer), package_of(type(layer).__module__)
    if activation is None:
        return None
    name = activation_name(activation, keras)
    if name is None or package_of(activation.__module__) == keras:
        return None if name else activation
    return lambda x: OPS[name.replace("swish", "silu")](x, **_TENSORFLOW_DEFAULTS.get(name, {}))


def is_native(layer: Any, apart: tuple[str, ...] = ()) -> bool:
    """Whether Tahr's layer of the same config may stand for `layer`. See `is_plain` for `apart`."""
    if current().epsilon != DEFAULT_EPSILON and any(
        type(part).__name__ in _WITH_EPSILON for part in layer._flatten_layers()
    ):
        return False
    return is_plain(layer, apart + (("activation",) if last_activation(layer) else ()))


def without_weight_rules(config: Any) -> Any:
    """Drops initializers, constraints and regularizers, which are all applied elsewhere."""
    if isinstance(config, list | tuple):
        return [without_weight_rules(item) for item in config]
    if not isinstance(config, dict):
        return config
    return {
        key: without_weight_rules(item)
        for key, item in config.items()
        if key == "activity_regularizer" or not key.endswith(_WEIGHT_RULES)
    }


def is_nameable_constraint(constraint: Any, epsilon: float) -> bool:
    is_exact = epsilon == DEFAULT_EPSILON or type(constraint).__name__ == "NonNeg"
    return constraint is None or (is_exact and is_plain(constraint))


def is_plain_batch(x: Any) -> bool:
    return isinstance(x, Traced) and x.batched and not x.folded and not isinstance(x, Displaced)


def id_of(x: Any) -> int:
    return NO_VALUE if x is None else traced(x).id


def call_native_layer(
    layer: Any,
    config: Callable[[Any], dict[str, Any]],
    given: dict[str, Any],
    activation: Callable[[Any], Any] | None = None,
) -> Any:
    """`given` has the arguments of its call. None if the inputs are not what Tahr's layers take."""
    is_recurrent = hasattr(layer, "cell") or hasattr(layer, "forward_layer")
    if is_recurrent and current().uses_plain_cells:
        return None
    current().has_native_cells |= is_recurrent
    if type(layer).__name__ == "Embedding":
        check_positions(next(iter(given.values())), layer.input_dim)
    pools_rows = type(layer).__name__.endswith("BatchNormalization") and bool(given.get("training"))
    return on_batches(lambda part: _call(layer, config, part, activation), given, pools_rows)


def _call(
    layer: Any,
    config: Callable[[Any], dict[str, Any]],
    given: dict[str, Any],
    activation: Callable[[Any], Any] | None,
) -> Any:
    recorder = current()
    given = dict(given)
    names = ATTENDED if "query" in given else (next(iter(given)),)
    inputs = leaves([given.pop(name, None) for name in names])
    if not all(map(is_plain_batch, inputs)):
        return None
    given.update(given.pop("kwargs", {}))
    training = bool(given.pop("training", False))
    flags = {name: True for name, value in given.items() if value is True}
    tensors = [
        (name, traced(tensor))
        for name, value in given.items()
        for tensor in leaves(value)
        if not isinstance(tensor, bool)
    ]
    note_mixing(inputs + [tensor for _, tensor in tensors])
    spec = config(layer)
    # A layer's random draws follow from its name.
    spec["config"] = spec["config"] | {"name": recorder.name_for(layer, layer.name)}
    if type(layer).__name__ == "Embedding" and inputs[0].id not in recorder.input_ids:
        check_ahead(inputs[0], 0, layer.input_dim - 1, "token")
    # In a StatelessScope of the step's own, the weights have the values that it gives them.
    scoped = [traced(weight) for weight in layer.weights] if recorder.own_scope() else []
    state = layer.non_trainable_weights if training and not scoped else []
    before = [(variable, read(variable).id) for variable in state if recorder.branch]
    for variable in state:
        before_change(variable)
    ids = recorder.write(
        "call",
        to_json(spec),
        recorder.keras_version,
        [recorder.place(weight) for weight in layer.weights],
        [where_taken(x, 0).id for x in inputs],
        [id_of(mask_of(x)) for x in inputs],
        [(name, tensor.id) for name, tensor in tensors],
        to_json(flags or None),
        training,
        [x.id for x in scoped],
    )
    for variable, value in before:
        kept = where_taken(read(variable), Traced(value, variable.shape, "float32"))
        recorder.write("assign", recorder.place(variable), kept.id)
    ids, updates = ids[: len(ids) - len(scoped)], ids[len(ids) - len(scoped) :]
    for weight, value in zip(layer.weights, updates, strict=False):
        if value != NO_VALUE:
            weight.assign(Traced(value, weight.shape, "float32"))
    outputs = []
    for value, mask in zip(ids, ids[len(ids) // 2 :], strict=False):
        dtype = "float32"
        if recorder.plan.tape.is_integer(value):
            dtype = common_dtype(*inputs)
        output: Any = Traced(value, recorder.plan.tape.shape(value), dtype)
        output = where_taken(output, 0)  # So that no NaN comes back to the layer's weights.
        if activation:
            call: Call = (output,), {}
            output = (
                recorder.journal.run(describe_layer(layer), layer, activation, call)
                if activation is last_activation(layer)
                else activation(output)
            )
        else:
            _pass_on_logits(layer, inputs[0], output, training)
        if mask != NO_VALUE:
            output._keras_mask = Traced(mask, recorder.plan.tape.shape(mask), "bool")
        outputs.append(output)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _pass_on_logits(layer: Any, x: Traced, output: Traced, training: bool) -> None:
    name = getattr(last_activation(layer), "__name__", type(layer).__name__).lower()
    if name in ("softmax", "sigmoid"):
        dialects.note_activation(output)
        return
    kind = type(layer).__name__
    is_idle = kind == "Identity" or (kind == "Dropout" and not (training and layer.rate))
    copies = current().keras_version.startswith("2.")  # Keras 2's idle layers call tf.identity.
    if (is_idle and not copies) or (kind, name) == ("Activation", "linear"):
        output.logits, output.raw_op = x.logits, x.raw_op


def _function_of(measure: Any) -> Any:
    return getattr(measure, "fn", None) or getattr(measure, "_fn", None)


def _kind_of(measure: Any) -> str:
    """The kind of a loss or metric, such as "binarycrossentropy"."""
    is_wrapper = type(measure).__name__.endswith("Wrapper")
    name = getattr(_function_of(measure), "__name__", "") if is_wrapper else type(measure).__name__
    return name.lower().replace("_", "")


def is_nameable(measure: Any) -> bool:
    """Whether a loss or a metric does what Tahr's of that name and config does."""
    kind = _kind_of(measure)
    heeds_epsilon = current().epsilon == DEFAULT_EPSILON or kind.endswith(_WITHOUT_EPSILON)
    return bool(kind) and heeds_epsilon and is_plain(measure)


def _comparison(measure: Any, config: Any, *given: Any) -> tuple[str, list[int]]:
    """The config for the tape, and the ids of a target, a prediction, weights and a mask."""
    y_true, y_pred, sample_weight = given
    if not is_plain_batch(y_true) or not is_plain_batch(y_pred):
        raise InputError("it needs one target and one prediction for each row")
    mask, kind, config = mask_of(y_pred), _kind_of(measure), json.loads(to_json(config))
    # The function gets `_fn_kwargs`, even if the attributes of their names have been changed.
    options = config["config"] = config["config"] | getattr(measure, "_fn_kwargs", {})
    if kind.endswith("crossentropy"):
        from_logits = bool(options.get("from_logits"))
        if "focal" in kind:
            keeps_logits = y_pred.logits and current().framework == "tensorflow"
            y_pred = y_pred if keeps_logits else dialects.as_probabilities(y_pred)
        elif options.get("ignore_class") is not None:
            y_pred = dialects.as_probabilities(y_pred)
        else:
            y_pred, options["from_logits"] = dialects.for_crossentropy(y_pred, from_logits, kind)
    return to_json(config), [id_of(x) for x in (y_true, y_pred, sample_weight, mask)]


def native_loss(loss: Any, config: Any, y_true: Any, y_pred: Any, sample_weight: Any) -> Traced:
    recorder = current()
    config, compared = _comparison(loss, config, y_true, y_pred, sample_weight)
    mean = Traced(recorder.write("loss", config, recorder.keras_version, compared), (), "float32")
    mean.pooled = mean.partial = True
    return mean


def log_native_metric(
    metric: Any, config: Callable[[Any], Any], y_true: Any, y_pred: Any, sample_weight: Any = None
) -> int | None:
    """Returns the metric's place in the logs. None, or an InputError, if Tahr does not have it."""
    thresholds = getattr(metric, "init_thresholds", None)
    gives_array = getattr(metric, "average", "") is None or len(leaves(thresholds)) > 1
    if gives_array or not is_nameable(metric) or current().is_read_by_user(metric):
        return None
    compared = _comparison(metric, config(metric), y_true, y_pred, sample_weight)
    return current().log("log_metric", *compared, "sparse" in _kind_of(metric))


def expose_outputs(outputs: Any) -> None:
    """Makes the trace a prediction, which hands back that nest."""
    recorder = current()
    if recorder.problems:
        return
    outputs = map_leaves(as_batch, outputs)
    if not leaves(outputs) or not all(map(is_plain_batch, leaves(outputs))):
        recorder.problems.append("the model's outputs must each have a row for each sample")
        return
    for output in leaves(outputs):
        recorder.expose(output.id, batched=True)
    recorder.plan.output_types = map_leaves(lambda output: output.dtype, outputs)


def with_mask_as_weight(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Call:
    """The call of a metric that would otherwise count the padding."""
    if (mask := mask_of(y_pred)) is not None:
        weight = traced(1.0 if sample_weight is None else sample_weight)
        rank = max(mask.ndim, weight.ndim)
        mask, weight = (
            x[(..., *[None] * (rank - x.ndim))] if x.ndim else x for x in (mask, weight)
        )
        sample_weight = OPS["where"](mask, weight, 0.0)
    return (y_true, y_pred), {"sample_weight": sample_weight}


def update_in_keras(metric: Any, call: Call, make_tensor: MakeTensor) -> None:
    """Has each step hand back the arguments of that call, for the metric's own update_state."""

    def expose(x: Any) -> Any:
        return x if not isinstance(x, Traced) else None if x.dtype == "string" else _Exposed(x)

    exposed = map_leaves(expose, call)

    def update(outputs: list[Array]) -> None:
        arguments, options = map_leaves(
            lambda x: x.tensor(outputs, make_tensor) if isinstance(x, _Exposed) else x, exposed
        )
        metric.update_state(*arguments, **options)

    current().plan.updates.append(update)


class _Exposed:
    def __init__(self, x: Traced) -> None:
        logits = dialects.logits_behind(x)
        self._logits = None if logits is None else _Exposed(logits)
        x = whole(x) if isinstance(x, Stacked | Displaced) else x
        self._place = current().expose(joined(x).id, x.batched)
        self._dtype = x.dtype
        self._shape = (-1, *x.lengths[1:]) if x.batched else x.dims
        self._mask = None if mask_of(x) is None else _Exposed(mask_of(x))

    def tensor(self, outputs: list[Array], make_tensor: MakeTensor) -> Any:
        mask = self._mask and self._mask.tensor(outputs, make_tensor)
        tensor = make_tensor(outputs[self._place].reshape(self._shape).astype(self._dtype), mask)
        if self._logits:
            tensor._keras_logits = self._logits.tensor(outputs, make_tensor)
        return tensor
