"""Code that mixes the rows of a batch.

The tape's ops keep rows apart, so that replicas and threads can share a batch. Where one cannot, it
is tried again on the whole batch, which every replica gathers. The tape then serves only batches of
that many rows. Batches that are joined end to end stay apart as long as the ops allow it.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import InputError
from .._nests import leaves, map_leaves
from .._patching import patched
from .emit import common_dtype, emit_all, ops, traced, view
from .journal import Call
from .recorder import BATCH, Refusal, current
from .tensor import OPS, Displaced, RowCount, Traced, refuse_mixing

_MOST_PARTS = 4  # A value with the rows of more batches than this is not split into parts.

# A RowCount among these ops' arguments is a length, or a number.
_TAKE_SHAPES = frozenset(("reshape", "broadcast_to", "full", "zeros", "ones", "uniform", "normal"))
_TAKE_NUMBERS = frozenset(("add", "subtract", "multiply", "divide", "true_divide"))
_NEED_NO_VALUES = frozenset(("shape", "ndim", "size", "is_tensor", "moments"))


class StackedCount(RowCount):
    """The length of a Stacked. What is made in that length is in as many parts."""

    def __init__(self, times: int, parts: int) -> None:
        super().__init__(times)
        self.parts = parts


class Stacked(Traced):
    """Batches of one shape, concatenated along the batch axis. The tape has only the parts."""

    def __init__(self, parts: Sequence[Traced]) -> None:
        rows, *others = parts[0].lengths
        dims = (BATCH, rows.times * len(parts), *others)
        super().__init__(lambda: refuse_mixing("joining batches"), dims, parts[0].dtype, True)
        self.parts = list(map(copy.copy, parts))  # PyTorch's code may write to the originals.

    @property
    def lengths(self) -> tuple[Any, ...]:
        return (StackedCount(self.dims[1], len(self.parts)), *self.dims[2:])


def mask_of(x: Any) -> Any:
    return getattr(x, "_keras_mask", None)


def _with_mask(result: Any, mask: Any) -> Any:
    if mask is not None:
        result = copy.copy(result)
        result._keras_mask = mask
    return result


def stacked(parts: Sequence[Traced]) -> Traced:
    if len(parts) == 1:
        return parts[0]
    if not all(x.batched and not isinstance(x, Displaced) for x in parts):
        refuse_mixing("joining what is no batch")
    if any(x.lengths != parts[0].lengths for x in parts):
        refuse_mixing("joining batches of different shapes")
    for part in parts:
        part.resolve()
    masks = list(map(mask_of, parts))
    return _with_mask(Stacked(parts), None if masks[0] is None else stacked(masks))


def places() -> Traced:
    """0, 1, 2... over the rows of the whole batch."""
    current().allow_mixing("numbering them")
    current().plan.mixes_rows = True
    return Traced(current().write("places"), (BATCH,), "int32")


def whole(x: Any) -> Any:
    """The same value with no batch axis: every replica has all the rows."""
    if isinstance(x, RowCount):
        return int(x)
    if not isinstance(x, Traced):
        return x
    if x.elements:
        return tuple(map(whole, x.elements))
    if isinstance(x, Displaced):
        return ops.moveaxis(whole(x.base), 0, x.place)
    if not x.batched:
        return x
    if isinstance(x, Stacked):
        result = ops.concatenate([whole(part) for part in x.parts], 0)
    else:
        operands = [("x", x), ("places", places())]
        result = emit_all("all_rows", operands, x.dtype, count=current().fix_rows())[0]
        result = view(result, [int(n) for n in x.lengths])
    result.pooled, result.memory = True, x.memory
    return _with_mask(result, whole(mask_of(x)))


def own_rows(x: Any, like: RowCount | None = None) -> Traced:
    """Undoes whole(), for a value whose first axis is as long as `like`."""
    x, count = traced(x), current().fix_rows()
    if isinstance(like, StackedCount):
        size, each = x.dims[0] // like.parts, RowCount(like.times // like.parts)
        result = stacked([own_rows(x[i : i + size], each) for i in range(0, x.dims[0], size)])
    else:
        times = like.times if like is not None else 1
        table = view(x, (count, x.dims[0] // count * _row_size(x)))
        rows = emit_all("gather", [("table", table), ("indices", places())], x.dtype)[0]
        result = ops.reshape(rows, [RowCount(times), *x.dims[1:]])
    mask = mask_of(x)
    return _with_mask(result, None if mask is None else own_rows(mask, like))


def _row_size(x: Traced) -> int:
    return int(ops.size(x)) // x.dims[0]


def _has_rows(x: Any, like: RowCount) -> bool:
    if isinstance(x, Traced) and (x.batched or x.elements):
        return False
    return tuple(getattr(x, "shape", ()))[:1] == (like.times * current().rows,)


def _narrowed(nest: Any, like: RowCount) -> Any:
    return map_leaves(lambda x: own_rows(x, like) if _has_rows(x, like) else x, nest)


def as_batch(x: Any) -> Any:
    """x as a batch, if it has a row for each sample."""
    if not isinstance(x, Traced) or (x.batched and not x.folded and not isinstance(x, Displaced)):
        return x
    is_as_long = x.ndim > 0 and (x.batched or x.dims[0] == current().rows)
    return _narrowed(whole(x), RowCount()) if is_as_long else x


def over_rows(function: Callable[[Traced], Traced], x: Traced) -> Traced:
    """Applies a function of batches to any value, by dealing the value's items out to the rows."""
    count, rows = x.dims[0], current().fix_rows()
    times = -(-count // rows)
    filled = ops.pad(x, [[0, times * rows - count]] + [[0, 0]] * (x.ndim - 1))
    return whole(function(own_rows(filled, RowCount(times))))[:count]


def _part_by_part(function: Callable[[Any], Any], nest: Any, count: int, has_shapes: bool) -> Any:
    """Applies the function to each part, which is right if it keeps the parts' rows apart."""

    def part(x: Any, index: int) -> Any:
        if isinstance(x, Stacked) and len(x.parts) == count:
            return _with_mask(x.parts[index], part(mask_of(x), index))
        if isinstance(x, RowCount) and has_shapes and x.times % count == 0:
            return RowCount(x.times // count)
        if isinstance(x, Traced) and x.elements and has_shapes:
            return tuple(part(n, index) for n in x.elements)
        if isinstance(x, Traced) and (x.batched or (has_shapes and isinstance(x, RowCount))):
            refuse_mixing("matching batches that are joined differently")
        return x

    with patched(current(), "may_mix_rows", False):
        results = [function(map_leaves(lambda x, i=i: part(x, i), nest)) for i in range(count)]  # type: ignore[misc]
    columns = zip(*map(leaves, results), strict=True)
    return map_leaves(lambda _: stacked(next(columns)), results[0])


def _concatenate(xs: Sequence[Any], axis: int = 0) -> Any:
    parts = [p for x in map(traced, xs) for p in (x.parts if isinstance(x, Stacked) else [x])]
    if not parts[0].batched or axis not in (0, -parts[0].ndim):
        return NotImplemented
    current().allow_mixing("joining batches")
    dtype = common_dtype(*parts)
    return stacked([_with_mask(ops.cast(part, dtype), None) for part in parts])


def _split(x: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    is_even = isinstance(indices_or_sections, int) and axis in (0, -x.ndim)
    if not is_even or not isinstance(x, Stacked) or len(x.parts) % indices_or_sections:
        return NotImplemented
    size = len(x.parts) // indices_or_sections
    return [stacked(x.parts[i : i + size]) for i in range(0, len(x.parts), size)]


def _get_item(x: Any, key: Any) -> Any:
    first, *others = key if isinstance(key, tuple) and key else (key,)
    if not isinstance(x, Stacked) or not isinstance(first, slice) or first.step is not None:
        return NotImplemented
    each = x.parts[0].lengths[0].times
    ends: list[Any] = [
        None if type(first.start) is int and not first.start else first.start,
        first.stop,
    ]
    if all(end is None for end in ends):
        return NotImplemented
    if not all(
        end is None or (isinstance(end, RowCount) and end.times % each == 0) for end in ends
    ):
        refuse_mixing("a slice of the batch")
    start, stop = (None if end is None else end.times // each for end in ends)
    return stacked(x.parts[start:stop])[(slice(None), *others)]


def _pooling(name: str) -> Callable[..., Any]:
    def pool(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        x = traced(x)
        if not x.batched or isinstance(x, Displaced):
            return NotImplemented
        if axis is not None and not any(a in (0, -x.ndim) for a in leaves(axis)):
            return NotImplemented
        if name in ("var", "std"):
            variance = ops.mean(ops.square(x - ops.mean(x, axis, True)), axis, keepdims)
            return variance if name == "var" else ops.sqrt(variance)
        if not isinstance(x, Stacked):
            return NotImplemented
        total = sum(OPS[name](part, axis, keepdims) for part in x.parts)
        return total if name == "sum" else total / len(x.parts)

    return pool


# These shortcuts need no replica to have all the rows. Each gives NotImplemented where it does not
# apply.
_SHORTCUTS: dict[str, Callable[..., Any]] = {
    "concatenate": _concatenate,
    "split": _split,
    "get_item": _get_item,
    **{name: _pooling(name) for name in ("sum", "mean", "var", "std")},
}


def _keeping_rows_apart(name: str, function: Callable[..., Any], call: Call) -> Any:
    if name in _SHORTCUTS:
        result = _SHORTCUTS[name](*call[0], **call[1])
        if result is not NotImplemented:
            return result
    values = [x for x in leaves(call) if isinstance(x, Traced)]
    has_shapes = name in _TAKE_SHAPES
    if has_shapes:
        values += [n for x in values for n in x.elements or ()]
    counts = [len(x.parts) for x in values if isinstance(x, Stacked)]
    counts += [x.parts for x in values if has_shapes and isinstance(x, StackedCount)]
    if not counts:
        return function(*call[0], **call[1])
    if (
        not has_shapes
        and name not in _TAKE_NUMBERS
        and any(isinstance(x, RowCount) for x in values)
    ):
        refuse_mixing("using the size of the batch")
    return _part_by_part(lambda part: function(*part[0], **part[1]), call, counts[0], has_shapes)


def _with_any_rows(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any, **options: Any) -> Any:
        call = (arguments, options)
        try:
            return _keeping_rows_apart(name, function, call)
        except (Refusal, InputError):
            values = [x for x in leaves(call) if isinstance(x, Traced)]
            has_rows = any(x.batched or x.elements or isinstance(x, RowCount) for x in values)
            if not has_rows or not current().may_mix_rows:
                raise
        like = next((n for x in values for n in x.lengths[:1] if isinstance(n, RowCount)), None)
        if like is not None and any(_has_rows(x, like) for x in leaves(call)):
            try:
                return _keeping_rows_apart(name, function, _narrowed(call, like))
            except (Refusal, InputError):
                pass
        arguments, options = map_leaves(whole, call)
        return function(*arguments, **options)

    return run


def let_rows_mix(left_alone: Sequence[str]) -> None:
    """Call once, when OPS is complete."""
    for name, function in OPS.items():
        if name not in _NEED_NO_VALUES and name not in left_alone:
            OPS[name] = _with_any_rows(name, function)


def on_batches(layer_call: Callable[[Any], Any], given: Any, pools_rows: bool) -> Any:
    """Calls one of Tahr's layers, which take only plain batches. None if that cannot be done."""
    first = next((x for x in leaves(given) if isinstance(x, Traced)), None)
    if first is None:
        return layer_call(given)
    rows = current().plan.rows
    if rows and not first.batched and first.ndim and first.dims[0] % rows == 0:
        times = first.dims[0] // rows
        if times <= (1 if pools_rows else _MOST_PARTS):
            given = _narrowed(given, StackedCount(times, times))
            first = next(x for x in leaves(given) if isinstance(x, Traced))
    if not isinstance(first, Stacked) or pools_rows:
        return layer_call(given)
    return _part_by_part(layer_call, given, len(first.parts), has_shapes=False)
