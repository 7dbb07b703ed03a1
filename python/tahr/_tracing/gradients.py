"""Gradients that a model's own code takes, or defines. The frameworks' forms are in raw/."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from .._errors import InputError
from .._nests import leaves, map_leaves
from .._patching import patched
from .built_in import is_variable
from .emit import joined, op, ops, traced, view
from .recorder import NO_VALUE, NeedsPlainCells, Refusal, current
from .rows import Stacked, stacked, whole
from .tensor import Displaced, Traced, displace

Span = tuple[int, int]  # A range of positions on the tape.


def position() -> int:
    return current().plan.tape.position()


def _pieces(x: Traced) -> list[Traced]:
    """The tape's values that x is made of."""
    return x.parts if isinstance(x, Stacked) else [x.base if isinstance(x, Displaced) else x]


def _from_pieces(x: Traced, pieces: Sequence[Traced]) -> Traced:
    return displace(pieces[0], x.place) if isinstance(x, Displaced) else stacked(pieces)


def _alike(x: Traced, value: int) -> Traced:
    result = Traced(value, x.dims, "float32", x.folded)
    result.pooled = not x.batched
    return result


def distinct_source(value: Any) -> Traced:
    """The same value, as a source that shares its gradient with no other use of the value."""
    x = traced(value)
    return _from_pieces(x, [view(joined(piece), piece.dims, piece.folded) for piece in _pieces(x)])


def _source(value: Any) -> Any:
    """A variable, or a traced value."""
    variable = value if is_variable(value) else getattr(value, "variable", None)
    if variable is None and not isinstance(value, Traced):
        raise Refusal(
            "it takes a gradient with respect to a constant, whose uses were not recorded; make "
            "that a variable, or compute it from the batch"
        )
    return value if variable is None else variable


def gradients(
    target: Any, sources: Sequence[Any], seed: Any = None, spans: Sequence[Span] | None = None
) -> list[Traced | None]:
    """The gradients of the sum of all of `target`, times `seed`.

    A source that the target does not depend on gets None. With `spans`, what was recorded outside
    of them counts as a constant.
    """
    recorder = current()
    spans = [(0, position())] if spans is None else spans
    # Outside the spans, a seed is a constant for this gradient, though not for a later one.
    seeds = [w if w is None else distinct_source(w) for w in keras.tree.flatten(seed)]
    start = position()
    recorder.journal.note_unrepeatable()
    targets = [traced(x) for x in leaves(target)]
    if seed is not None:
        weighted = zip(targets, seeds, strict=True)
        targets = [x if w is None else x * w for x, w in weighted]
    targets = [piece for x in targets for piece in _pieces(x)]
    recorder.objectives += [x for x in targets if x.ndim == 0]
    sources = list(map(_source, sources))
    weights = [source for source in sources if not isinstance(source, Traced)]
    values = [piece for x in sources if isinstance(x, Traced) for piece in _pieces(x)]
    asked = [x.id for x in targets], list(map(recorder.place, weights)), [x.id for x in values]
    covered = [*spans, (start, position())]
    try:
        made = recorder.write("gradients", *asked, covered)
    except InputError:
        if recorder.has_native_cells:
            raise NeedsPlainCells from None
        raise
    of_weights, of_values = iter(made[: len(weights)]), iter(made[len(weights) :])

    def gradient_of(source: Any) -> Traced | None:
        if not isinstance(source, Traced):
            like = Traced(NO_VALUE, tuple(source.shape), "float32")
            return None if (value := next(of_weights)) == NO_VALUE else _alike(like, value)
        found = [(piece, next(of_values)) for piece in _pieces(source)]
        if all(value == NO_VALUE for _, value in found):
            return None
        pieces = [
            ops.zeros_like(x) if value == NO_VALUE else _alike(x, value) for x, value in found
        ]
        return _from_pieces(source, pieces)

    return list(map(gradient_of, sources))


def jacobian(y: Traced, source: Any, kept: int = 0, spans: Sequence[Span] | None = None) -> Any:
    """`kept` is 1 if each row of y follows from its own row of the source alone."""
    lengths = [int(n) for n in y.lengths[kept:]]
    picks = np.eye(math.prod(lengths), dtype="float32").reshape(-1, *lengths)
    rows = [gradients(y, [source], pick, spans)[0] for pick in picks]
    rows = [ops.zeros_like(source) if row is None else row for row in rows]
    return ops.reshape(ops.stack(rows, kept), [*y.lengths, *ops.shape(source)[kept:]])


def value_and_grad(
    function: Callable[..., Any], argnums: Any = 0, has_aux: bool = False, is_scalar: bool = True
) -> Callable[..., Any]:
    """As jax.value_and_grad."""

    def differentiated(*arguments: Any, **options: Any) -> tuple[Any, Any]:
        given = list(arguments)
        for place in leaves(argnums):
            given[place] = keras.tree.map_structure(distinct_source, given[place])
        result = function(*given, **options)
        value = traced(result[0] if has_aux else result)
        if is_scalar and value.ndim:
            raise Refusal(f"a gradient is of a scalar, but the function gives {value.lengths}")
        chosen = map_leaves(
            given.__getitem__, tuple(argnums) if isinstance(argnums, list) else argnums
        )
        sources = keras.tree.flatten(chosen)
        found = zip(sources, gradients(value, sources), strict=True)
        filled = [ops.zeros_like(x) if gradient is None else gradient for x, gradient in found]
        return result, keras.tree.pack_sequence_as(chosen, filled)

    return differentiated


def with_gradient(output: Any, inputs: Sequence[Any], backward: Callable[[Traced], Any]) -> Traced:
    """`output`, whose gradient `backward` turns into one for each of `inputs`."""
    if isinstance(output, tuple | list | dict):
        raise Refusal("a function with a custom gradient must give one tensor")
    recorder = current()
    y = traced(output)
    y = joined(whole(y) if isinstance(y, Stacked | Displaced) else y)
    values = [traced(x) for x in inputs]
    upstream = _alike(y, recorder.write("placeholder", y.dims, False))
    with patched(recorder, "has_real_values", False):
        found = backward(upstream)
    found = keras.tree.flatten(found) if isinstance(found, tuple | list) else [found]
    if len(found) != len(values):
        raise Refusal(f"a custom gradient gives {len(found)} values for {len(values)} inputs")
    pairs: list[tuple[Traced, Traced]] = []
    for x, gradient in zip(values, found, strict=True):
        if gradient is not None and x.dtype == "float32":
            pairs += zip(_pieces(x), _pieces(_in_form_of(x, traced(gradient))), strict=True)
    ids = [x.id for x, _ in pairs], upstream.id, [joined(gradient).id for _, gradient in pairs]
    result = _alike(y, recorder.write("custom_gradient", y.id, *ids))
    result.pooled = y.pooled
    return result


def _in_form_of(x: Traced, gradient: Traced) -> Traced:
    if isinstance(x, Displaced):
        return displace(_in_form_of(x.base, ops.moveaxis(gradient, x.place, 0)), x.place)
    return ops.where(True, gradient, ops.zeros_like(x)) if x.batched else whole(gradient)


def custom_gradient(function: Callable[..., Any], arguments: Any, options: Any) -> Traced:
    """A call of a function that returns its output and a function for its gradients."""
    inputs = map_leaves(traced, list(arguments))
    for x in leaves(inputs):
        if x.variable is not None:
            x.resolve()
    recorder = current()
    known, recorder.variables = recorder.variables, {}
    try:
        output, backward = function(*inputs, **options)
    finally:
        used, recorder.variables = recorder.variables, known | recorder.variables
    if any(variable.trainable for variable in used.values()):
        raise Refusal("a function with a custom gradient must take its weights as arguments")
    return with_gradient(output, leaves(inputs), backward)


@op()
def grad(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    both = value_and_grad(f, argnums, is_scalar=False)
    return lambda *arguments, **options: both(*arguments, **options)[1]


@op()
def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    """The gradient is linear in its seed, so a second one turns it round."""
    inputs = keras.tree.map_structure(distinct_source, tuple(primals))
    output, *aux = fun(*inputs) if has_aux else [fun(*inputs)]
    outputs = keras.tree.flatten(output)
    seeds = [distinct_source(ops.zeros_like(y)) for y in outputs]
    products = [y * seed for y, seed in zip(outputs, seeds, strict=True)]
    found = gradients(products, keras.tree.flatten(inputs))
    pairs = zip(found, keras.tree.flatten(tangents), strict=True)
    moves = gradients([slope * step for slope, step in pairs if slope is not None], seeds)
    moves = [seed if move is None else move for seed, move in zip(seeds, moves, strict=True)]
    return output, keras.tree.pack_sequence_as(output, moves), *aux


@op()
def remat(f: Callable[..., Any]) -> Callable[..., Any]:
    return f
