"""The part of a model that Keras runs in the loader: what works on strings, and the look-ups."""

from collections.abc import Callable
from typing import Any

from .._arrays import dtype_name, to_array
from .._nests import leaves, map_leaves
from .built_in import is_plain
from .emit import is_traced
from .escapes import noticing_change
from .recorder import BATCH, Batch, HostTransform, Refusal, current
from .tensor import Traced

_LOOK_UPS = {
    *("TextVectorization", "StringLookup", "IntegerLookup", "Hashing", "HashedCrossing"),
    "FeatureSpace",
}
_ENCODERS = {"CategoryEncoding", "Discretization"}


def host_transform_of(
    function: Callable[..., Any], arguments: Any, options: Any
) -> HostTransform | None:
    """The call on real arrays, if each traced argument can be had without the tape."""
    given = (arguments, options)
    if not all(isinstance(x, Traced) and x.host_transform for x in leaves(given) if is_traced(x)):
        return None
    transforms = map_leaves(lambda x: x.host_transform if isinstance(x, Traced) else x, given)

    def compute(batch: Batch) -> Any:
        real, named = map_leaves(
            lambda x: batch[x] if isinstance(x, HostTransform) else x, transforms
        )
        return function(*real, **named)

    return HostTransform(compute)


def input_from(host_transform: HostTransform, name: str, sample: Any) -> Traced:
    """A stand-in for a value from the loader.

    It becomes an input of the tape if the tape needs it.
    """
    recorder = current()
    array = to_array(sample)
    dims, dtype = (BATCH, *array.shape[1:]), dtype_name(array)
    return Traced(
        lambda: recorder.add_input(name, host_transform, dims, dtype),
        dims,
        dtype,
        host_transform=host_transform,
    )


def run_on_host(host_transform: HostTransform, name: str) -> Any:
    """Stand-ins for the transform's results, with the shapes that the sample batch gives."""
    sample = current().sample
    with current().eagerly():
        results = sample[host_transform]
    places = iter(range(len(leaves(results))))

    def part(result: Any) -> Traced:
        place = next(places)
        return input_from(
            HostTransform(lambda batch: leaves(batch[host_transform])[place]), name, result
        )

    return map_leaves(part, results)


def has_strings(nest: Any) -> bool:
    return any(isinstance(x, Traced) and x.dtype == "string" for x in leaves(nest))


def traced_sample(takes_all_fields: bool) -> tuple[Any, Any, Any]:
    """x, y and sample_weight. The tape takes the fields that it needs, or all, in their order."""
    rows = current().sample.rows
    inputs = [
        input_from(HostTransform.of_field(index), name, rows.fields[index])
        for index, name in enumerate(rows.names)
    ]
    if takes_all_fields:
        for field in inputs:
            field.id  # noqa: B018
    remaining = iter(inputs)
    return map_leaves(lambda _: next(remaining), rows.nest)


def call_on_host(layer: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The layer's outputs, or None if the layer does not belong in the loader."""
    kinds = {kind.__name__ for kind in type(layer).__mro__}
    is_fixed = not layer.trainable_weights and "Model" not in kinds
    if not kinds & (_LOOK_UPS | _ENCODERS) and not (has_strings(arguments) and is_fixed):
        return None
    host_transform = host_transform_of(layer, arguments, options)
    if host_transform is None:
        if kinds & _LOOK_UPS:
            raise Refusal("Keras runs it in the loader, so only another such may come before it")
        return None
    current().plan.has_batchwise_inputs |= any(
        part._output_mode == "int" and part._output_sequence_length is None
        for part in layer._flatten_layers()
        if hasattr(part, "_output_sequence_length")
    )
    if is_plain(layer):
        return run_on_host(host_transform, layer.name)
    with noticing_change() as notices:
        outputs = run_on_host(host_transform, layer.name)
    current().plan.has_batchwise_inputs |= bool(notices)
    return outputs
