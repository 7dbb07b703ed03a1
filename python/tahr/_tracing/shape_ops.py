"""The ops that move, join and choose elements. Their arguments are the back end's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array, to_array
from .._nests import leaves
from .emit import (
    along,
    common_dtype,
    dims_for,
    emit,
    emit_all,
    inner_axis,
    is_traced,
    lengths_in,
    op,
    positive_axes,
    positive_axis,
    traced,
    view,
    within_rows,
)
from .library.indexing import index_by_arrays, is_array_index, slice_at
from .limits import TooLong, check_positions, checked_indices, or_nan
from .recorder import Refusal
from .rows import places as row_numbers
from .tensor import OPS, Displaced, RowCount, Traced, displace, refuse_mixing


@op()
def shape(x: Any) -> tuple[Any, ...]:
    return traced(x).lengths


@op()
def ndim(x: Any) -> int:
    return traced(x).ndim


@op()
def size(x: Any) -> Any:
    return math.prod(shape(x))


@op()
def reshape(x: Any, newshape: Any) -> Traced:
    x, lengths = traced(x), lengths_in(newshape)
    count = math.prod(x.dims[x.batched :])
    known = math.prod(n.times if isinstance(n, RowCount) else n for n in lengths if n != -1)
    if -1 in lengths and known and count % known == 0:
        is_rows = x.batched and not any(isinstance(n, RowCount) for n in lengths)
        lengths[lengths.index(-1)] = RowCount(count // known) if is_rows else count // known
    dims, folded = dims_for(lengths)
    keeps_rows = bool(lengths) and isinstance(lengths[0], RowCount)
    if x.batched and (not keeps_rows or -1 in dims):
        refuse_mixing(f"reshaping {x.lengths} to {tuple(lengths)}")
    return view(x, dims, folded)


def _as_shape(joined: Traced, parts: Sequence[Any]) -> Traced:
    """Where code builds a shape from the number of rows, its lengths stay known."""
    are_lengths = [isinstance(x, RowCount) or bool(getattr(x, "elements", None)) for x in parts]
    is_known = all(own or not is_traced(x) for x, own in zip(parts, are_lengths, strict=True))
    if joined.ndim == 1 and any(are_lengths) and is_known:
        joined.elements = tuple(n for part in parts for n in lengths_in(part))
    return joined


@op()
def ravel(x: Any) -> Traced:
    return reshape(x, [-1])


@op()
def expand_dims(x: Any, axis: Any) -> Traced:
    x = traced(x)
    lengths = list(x.lengths)
    for place in positive_axes(axis, x.ndim + len(leaves(axis))):
        lengths.insert(place, 1)
    return _as_shape(_with_lengths(x, lengths), [x])


@op()
def squeeze(x: Any, axis: Any = None) -> Traced:
    x = traced(x)
    dropped = [a for a in positive_axes(axis, x.ndim) if axis is not None or x.lengths[a] == 1]
    if any(x.lengths[a] != 1 for a in dropped):
        raise Refusal(f"axis {axis} of {x.lengths} cannot be squeezed")
    return _with_lengths(x, [n for a, n in enumerate(x.lengths) if a not in dropped])


def _with_lengths(x: Traced, lengths: list[Any]) -> Traced:
    """x with `lengths`, which differ from its own only in axes of length 1.

    The batch may therefore stand anywhere.
    """
    if not x.batched:
        return reshape(x, lengths)
    place = [isinstance(n, RowCount) for n in lengths].index(True)
    rows = lengths.pop(place)
    return displace(reshape(x.base if isinstance(x, Displaced) else x, [rows, *lengths]), place)


@op()
def transpose(x: Any, axes: Any = None) -> Traced:
    x = traced(x)
    order = [positive_axis(a, x.ndim) for a in (reversed(range(x.ndim)) if axes is None else axes)]
    if isinstance(x, Displaced):
        x, order = x.base, [x.base_axis(a) for a in order]
    others = [a - x.ndim for a in order if a or not x.batched]
    kept = range(1 + x.folded)
    moved = within_rows("transpose", [("x", x)], axes=[*kept, *others])[0]
    return displace(moved, order.index(0) if order else 0)


@op()
def swapaxes(x: Any, axis1: int, axis2: int) -> Traced:
    order = list(range(ndim(x)))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(x, order)


@op()
def moveaxis(x: Any, source: Any, destination: Any) -> Traced:
    marked = np.empty(range(ndim(x)))  # Each axis is as long as its number.
    return transpose(x, np.moveaxis(marked, source, destination).shape)


@op()
def broadcast_to(x: Any, shape: Any) -> Traced:
    dims, folded = dims_for(lengths_in(shape))
    result = emit("spread", x, shape=dims)
    result.folded = folded
    return result


@op()
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Traced:
    return broadcast_to(OPS["cast"](fill_value, dtype or "float32"), shape)


@op()
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Traced:
    start, stop = (0, start) if stop is None else (start, stop)
    is_plain = not is_traced((start, step)) and start == 0 and step in (None, 1)
    if is_plain and type(stop) is RowCount and stop.times == 1:
        return OPS["cast"](row_numbers(), dtype or "int32")
    ends = [end._number() if isinstance(end, Traced) else end for end in (start, stop, step)]
    is_float = any(traced(end).dtype == "float32" for end in leaves((start, stop, step)))
    return OPS["cast"](np.arange(*ends), dtype or ("float32" if is_float else "int32"))


@op()
def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Traced:
    return full(shape(x), fill_value, dtype or traced(x).dtype)


for _name, _value in (("zeros", 0), ("ones", 1)):
    OPS[_name] = lambda shape, dtype=None, value=_value: full(shape, value, dtype)
    OPS[f"{_name}_like"] = lambda x, dtype=None, value=_value: full_like(x, value, dtype)


@op()
def concatenate(xs: Sequence[Any], axis: int = 0) -> Traced:
    parts = [traced(x) for x in xs]
    axis = inner_axis(max(parts, key=lambda x: x.batched), axis)
    operands = [("xs", x) for x in parts]
    return _as_shape(within_rows("concatenate", operands, common_dtype(*parts), axis=axis)[0], xs)


@op()
def append(x1: Any, x2: Any, axis: int | None = None) -> Traced:
    return concatenate([ravel(x1), ravel(x2)]) if axis is None else concatenate([x1, x2], axis)


@op()
def hstack(xs: Sequence[Any]) -> Traced:
    return concatenate(xs, min(1, ndim(xs[0]) - 1))


@op()
def stack(x: Sequence[Any], axis: int = 0) -> Traced:
    parts = [traced(part) for part in x]
    if parts[0].batched and positive_axis(axis, parts[0].ndim + 1) == 0:
        return displace(stack(parts, 1), 1)
    return _as_shape(concatenate([expand_dims(part, axis) for part in parts], axis), x)


@op()
def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Traced]:
    x = traced(x)
    before = [slice(None)] * positive_axis(axis, x.ndim)
    return [get_item(x, (*before, i)) for i in range(x.lengths[axis])]


@op()
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    x = traced(x)
    before = [slice(None)] * positive_axis(axis, x.ndim)
    parts = np.split(np.arange(int(x.lengths[axis])), to_array(indices_or_sections).tolist())
    return [get_item(x, (*before, slice(part[0], part[-1] + 1))) for part in parts]


@op()
def array_split(x: Any, indices_or_sections: int, axis: int = 0) -> list[Traced]:
    parts = np.array_split(np.arange(int(shape(x)[axis])), indices_or_sections)
    return split(x, [part[0] for part in parts[1:]], axis)


@op()
def flip(x: Any, axis: Any = None) -> Traced:
    x = traced(x)
    for place in positive_axes(axis, x.ndim):
        x = along("flip", x, place)
    return x


@op()
def roll(x: Any, shift: Any, axis: Any = None) -> Traced:
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), shape(x))
    for steps, place in np.broadcast(shift, axis):
        x = take(x, np.roll(np.arange(int(shape(x)[place])), steps), place)
    return x


@op()
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Traced:
    x = traced(x) if axis is not None else ravel(x)
    place = positive_axis(axis or 0, x.ndim)
    lengths = list(x.lengths)
    if isinstance(repeats, RowCount) and place == 0 and lengths[0] == 1:
        return broadcast_to(x, [repeats, *lengths[1:]])
    if np.size(repeats) > 1:
        return take(x, np.repeat(np.arange(int(lengths[place])), repeats), place)
    count = lengths_in(repeats)[0]
    copies = broadcast_to(
        expand_dims(x, place + 1), [*lengths[: place + 1], count, *lengths[place + 1 :]]
    )
    lengths[place] *= count
    return reshape(copies, lengths)


@op()
def tile(x: Any, repeats: Any) -> Traced:
    x, counts = traced(x), lengths_in(repeats)
    while x.ndim < len(counts):
        x = expand_dims(x, 0)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        if isinstance(count, RowCount):
            if axis or x.batched:
                refuse_mixing("tiling by the size of the batch")
            copies = broadcast_to(expand_dims(x, 0), [count, *x.lengths])
            x = reshape(copies, [count * x.lengths[0], *x.lengths[1:]])
        elif count != 1:
            ones = [1] * (-1 - inner_axis(x, axis))
            x = within_rows("tile", [("x", x)], repeats=[count, *ones])[0]
    return x


@op()
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Traced:
    x = traced(x)
    widths = np.broadcast_to(to_array(pad_width), (x.ndim, 2)).tolist()
    if mode != "constant":
        for axis, ends in enumerate(widths):
            if any(ends):
                places = np.pad(np.arange(int(x.lengths[axis])), ends, mode)  # type: ignore[call-overload]
                x = take(x, places, axis)
        return x
    if x.batched and any(widths[0]):
        refuse_mixing("padding the batch axis")
    widths = [[0, 0]] * (x.folded or not x.batched) + widths
    filling = float(constant_values or 0) if x.dtype == "float32" else int(constant_values or 0)
    return within_rows("pad", [("x", x)], pad_width=widths, constant_values=filling)[0]


def _key_item(item: Any) -> Any:
    """One item of an index, as a Keras file holds it."""
    if item is Ellipsis:
        return {"class_name": "__ellipsis__"}
    if isinstance(item, slice):
        ends = {"start": item.start, "stop": item.stop, "step": item.step}
        numbers = {name: int(end) for name, end in ends.items() if end is not None}
        return {"class_name": "__slice__", "config": numbers}
    return None if item is None else to_array(item).tolist()


def _takes_all(item: Any, rows: RowCount) -> bool:
    if not isinstance(item, slice) or is_traced((item.start, item.step)):
        return False
    has_end = item.stop is None or (isinstance(item.stop, RowCount) and item.stop == rows)
    return has_end and not item.start and item.step in (None, 1)


@op()
def get_item(x: Any, key: Any) -> Traced:
    x = traced(x)
    items = list(key) if isinstance(key, tuple) else [key]
    everything = slice(None)
    for place, item in enumerate(items):
        start, length = getattr(getattr(item, "stop", None), "terms", (None, 0))
        if length > 0 and start is item.start and not start.as_number and item.step is None:
            x = get_item(x, (*items[:place], everything, *items[place + 1 :]))
            before, after = (
                [n for n in part if not isinstance(n, int)]
                for part in (items[:place], items[place:])
            )
            axis = -len(after) if any(n is ... for n in before) else len(before)
            return take(x, start + np.arange(length), axis)
    arrays = [item for item in items if is_array_index(item)]
    if len(arrays) > 1 or is_traced(arrays):
        return index_by_arrays(x, items)
    if arrays and to_array(arrays[0]).dtype == bool:
        places = [np.nonzero(to_array(n)) if n is arrays[0] else [n] for n in items]
        return get_item(x, tuple(n for several in places for n in several))
    if isinstance(x, Displaced) and not any(item is None or item is ... for item in items):
        items += [everything] * (x.ndim - len(items))
        place = sum(isinstance(item, slice) for item in items[: x.place])
        return displace(get_item(x.base, (items.pop(x.place), *items)), place)
    if x.batched and items[0] is None:
        return expand_dims(get_item(x, tuple(items[1:]) or everything), 0)
    if x.batched and items[0] is ... and sum(n is not None for n in items) > x.ndim:
        return get_item(x, tuple(items[1:]))
    if x.batched and items[0] is not ...:
        if not _takes_all(items[0], x.lengths[0]):
            refuse_mixing("taking a part of the batch")
        items[0] = everything
    added = [everything] * (x.folded or not x.batched)
    return within_rows("get_item", [("x", x)], key=list(map(_key_item, added + items)))[0]


@op()
def slice_(inputs: Any, start_indices: Any, shape: Any) -> Traced:
    starts = getattr(start_indices, "elements", None) or start_indices
    if any(is_traced(i) and not getattr(i, "as_number", None) for i in leaves(starts)):
        return slice_at(inputs, starts, shape)
    ends = zip(map(int, lengths_in(starts)), lengths_in(shape), strict=True)
    ranges = [slice(i, None if n == -1 else i + int(n) if i else n) for i, n in ends]
    for wanted, length in zip(ranges, traced(inputs).lengths, strict=False):
        if type(wanted.stop) is int and type(length) is int and wanted.stop > length:
            raise TooLong(wanted.stop, length)
    return get_item(inputs, tuple(ranges))


@op()
def take(x: Any, indices: Any, axis: int | None = None) -> Traced:
    x = traced(x) if axis is not None else ravel(x)
    axis = positive_axis(axis or 0, x.ndim)
    if not is_traced(indices):
        check_positions(indices, x.lengths[axis])
        return along("take", x, axis, indices=to_array(indices).tolist())
    indices = traced(indices)
    taken = _take_traced(x, indices, axis)
    is_within = checked_indices(indices, x.lengths[axis])
    if is_within is not None and x.ndim > axis + 1:
        is_within = expand_dims(is_within, list(range(axis + 1 - x.ndim, 0)))
    return or_nan(taken, is_within)


def _take_traced(x: Traced, indices: Traced, axis: int) -> Traced:
    if x.batched and (indices.batched or axis == 0):
        refuse_mixing("indexing a batch by a tensor")
    if indices.batched:
        return emit_all("take", [("x", x), ("indices", indices)], x.dtype, axis=axis)[0]
    if axis == 0 and x.ndim > 1 and x.dtype == "float32":  # A gather's gradient is a sum of rows.
        ids = OPS["cast"](indices, "int32")
        ids = OPS["clip"](OPS["where"](ids < 0, ids + x.dims[0], ids), 0, x.dims[0] - 1)
        operands = [("table", reshape(x, [x.dims[0], -1])), ("indices", ids)]
        return reshape(emit_all("gather", operands, x.dtype)[0], [*indices.dims, *x.dims[1:]])
    axis = inner_axis(x, axis)
    rows = x if x.batched else view(x, (1, *x.dims))
    taken = emit_all("take", [("x", rows), ("indices", indices)], x.dtype, axis=axis)[0]
    return taken if x.batched else view(taken, taken.dims[1:])


@op()
def take_along_axis(x: Any, indices: Any, axis: int) -> Traced:
    x = traced(x)
    operands = [("x", x), ("indices", indices)]
    taken = within_rows("take_along_axis", operands, x.dtype, axis=inner_axis(x, axis))[0]
    return or_nan(taken, checked_indices(indices, x.lengths[axis]))


@op()
def diff(a: Any, n: int = 1, axis: int = -1) -> Traced:
    before = [slice(None)] * positive_axis(axis, ndim(a))
    for _ in range(n):
        a = OPS["subtract"](*(get_item(a, (*before, s)) for s in (slice(1, None), slice(-1))))
    return a


@op()
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    planes = moveaxis(x, (axis1, axis2), (-2, -1))
    *others, height, width = planes.lengths
    places = np.arange(int(height) * int(width)).reshape(height, width).diagonal(offset)
    return take(reshape(planes, [*others, -1]), places, -1)


@op()
def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return OPS["sum"](diagonal(x, offset, axis1, axis2), -1)


def _triangle(x: Any, k: int) -> Array:
    height, width = shape(x)[-2:]
    return np.tri(int(height), int(width), k, dtype=bool)


@op()
def tril(x: Any, k: int = 0) -> Traced:
    return OPS["where"](_triangle(x, k), x, 0)


@op()
def triu(x: Any, k: int = 0) -> Traced:
    return OPS["where"](_triangle(x, k - 1), 0, x)
