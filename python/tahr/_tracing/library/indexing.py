"""Reading and writing at places that tensors give."""

import math
from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any

import numpy as np

from ..._arrays import to_array
from ..emit import emit_all, is_traced, lengths_in, op, ops, positive_axis, traced
from ..recorder import Refusal
from ..tensor import OPS, RowCount, Traced


def flat_places(indices: Sequence[Any], lengths: Sequence[Any]) -> tuple[Any, Any]:
    """The indices' places in a flattened array of `lengths`, and whether each is inside it."""
    flat: Any = 0
    inside: Any = True
    for index, length in zip(indices, lengths, strict=True):
        place = ops.cast(index, "int32")
        place = ops.where(place < 0, place + int(length), place)
        flat = flat * int(length) + place
        inside = (place >= 0) & (place < int(length)) & inside
    return flat, inside


def is_array_index(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice | int | np.integer))


def index_by_arrays(x: Traced, key: Sequence[Any]) -> Any:
    """NumPy's advanced indexing."""
    key = [traced(item) if is_array_index(item) else item for item in key]
    if any(isinstance(item, Traced) and item.dtype == "bool" for item in key):
        raise Refusal(
            "indexing by a mask gives a shape that depends on its values; use keras.ops.where"
        )
    skipped = [slice(None)] * (x.ndim - sum(item is not None and item is not ... for item in key))
    items = [one for item in key for one in (skipped if item is ... else [item])]
    axes = [i for i, item in enumerate(items) if item is not None and not isinstance(item, slice)]
    x = x[tuple(slice(None) if i in axes else item for i, item in enumerate(items))]
    if len(axes) == 1:
        return ops.take(x, items[axes[0]], axes[0])
    # Indices that stand apart put their axes first.
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    x = ops.moveaxis(x, axes, range(first, first + len(axes)))
    before, indexed, after = (
        x.lengths[:first],
        x.lengths[first : first + len(axes)],
        x.lengths[first + len(axes) :],
    )
    flat, inside = flat_places([items[axis] for axis in axes], indexed)
    count = math.prod(map(int, indexed))
    return ops.take(ops.reshape(x, [*before, count, *after]), ops.where(inside, flat, count), first)


def _window_start(start: Any, size: int, length: int) -> Any:
    """A window's start. As in JAX, a window that would stick out is moved."""
    start = ops.cast(start, "int32")
    return ops.clip(ops.where(start < 0, start + length, start), 0, length - size)


def slice_at(inputs: Any, start_indices: Any, shape: Any) -> Any:
    x = traced(inputs)
    for axis, size in enumerate(lengths_in(shape)):
        if size != x.lengths[axis]:
            start = _window_start(start_indices[axis], int(size), int(x.lengths[axis]))
            x = ops.take(x, start + np.arange(int(size)), axis)
    return x


@op()
def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Any:
    x, placed = traced(inputs), traced(updates)
    inside: Any = True
    for axis, (size, length) in enumerate(zip(placed.lengths, x.lengths, strict=True)):
        if size == length:
            continue
        size, length = int(size), int(length)
        within = np.arange(length) - _window_start(start_indices[axis], size, length)
        placed = ops.take(placed, ops.clip(within, 0, size - 1), axis)
        covered = (within >= 0) & (within < size)
        inside = ops.reshape(covered, [length] + [1] * (x.ndim - axis - 1)) & inside
    return ops.where(inside, ops.cast(placed, x.dtype), x)


def _segment_count(segment_ids: Any, num_segments: Any) -> int:
    if num_segments is not None:
        return int(num_segments)
    if is_traced(segment_ids):
        raise Refusal("the number of segments would depend on a tensor's values; give num_segments")
    return int(to_array(segment_ids).max()) + 1


@op()
def segment_sum(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Any:
    count = _segment_count(segment_ids, num_segments)
    data, ids = traced(data), ops.cast(segment_ids, "int32")
    inner = data.lengths[ids.ndim :]
    rows = ops.reshape(ops.cast(data, "float32"), [*ids.lengths, math.prod(inner)])
    ids = ops.where((ids >= 0) & (ids < count), ids, count)  # A last segment takes the strays.
    sums = emit_all("scatter_add", [("rows", rows), ("indices", ids)], "float32", count=count + 1)
    sums[0].pooled = True
    return ops.cast(ops.reshape(sums[0][:count], [count, *inner]), data.dtype)


def _segment_reduce(
    combine: str,
    empty: float,
    data: Any,
    segment_ids: Any,
    num_segments: Any = None,
    sorted: bool = False,
) -> Any:
    """Sorts the rows into runs, and combines each with those 1, 2, 4... before it in its run."""
    count = _segment_count(segment_ids, num_segments)
    data, ids = traced(data), ops.cast(segment_ids, "int32")
    inner = data.lengths[ids.ndim :]
    size = math.prod(map(int, ids.lengths))
    ids = ops.reshape(ids, [size])
    order = ops.argsort(ids)
    ids = ops.take(ids, order, 0)
    rows = ops.take(ops.reshape(data, [size, -1]), order, 0)
    for shift in (1 << bit for bit in range((size - 1).bit_length())):
        same = (ids[shift:] == ids[:-shift])[:, None]
        later = ops.where(same, OPS[combine](rows[shift:], rows[:-shift]), rows[shift:])
        rows = ops.concatenate([rows[:shift], later])
    ends = ops.concatenate([ids[1:] != ids[:-1], [True]]) if size > 1 else True
    # One more than the place of each run's last row, or 0 for a segment with none.
    last = ops.segment_sum(np.arange(1, size + 1), ops.where(ends, ids, -1), count)
    if data.dtype != "float32":
        empty = int(np.clip(empty, np.iinfo(np.int32).min, np.iinfo(np.int32).max))
    found = ops.where(last[:, None] > 0, ops.take(rows, ops.maximum(last - 1, 0), 0), empty)
    return ops.reshape(found, [count, *inner])


OPS["segment_max"] = partial(_segment_reduce, "maximum", -math.inf)
OPS["segment_min"] = partial(_segment_reduce, "minimum", math.inf)
OPS["segment_prod"] = partial(_segment_reduce, "multiply", 1.0)


def _as_segments(indices: Any, lengths: Sequence[Any]) -> tuple[Any, int, Sequence[Any]]:
    """The segment that each index names, the number of segments, and the shape of one."""
    indices = traced(indices)
    depth = indices.lengths[-1]
    flat, inside = flat_places(ops.unstack(indices, axis=-1), lengths[:depth])
    return ops.where(inside, flat, -1), math.prod(map(int, lengths[:depth])), lengths[depth:]


@op()
def scatter(indices: Any, values: Any, shape: Any) -> Any:
    lengths = [int(n) for n in lengths_in(shape)]
    ids, count, inner = _as_segments(indices, lengths)
    rows = ops.broadcast_to(values, [*ids.lengths, *inner])
    return ops.reshape(ops.segment_sum(rows, ids, count), lengths)


_REDUCTIONS = {
    "add": ("segment_sum", "add"),
    "max": ("segment_max", "maximum"),
    "min": ("segment_min", "minimum"),
    "mul": ("segment_prod", "multiply"),
}


@op()
def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Any:
    x = traced(inputs)
    lengths = [int(n) for n in x.lengths]
    ids, count, inner = _as_segments(indices, lengths)
    rows = ops.broadcast_to(ops.cast(updates, x.dtype), [*ids.lengths, *inner])
    if reduction is not None:
        reduce, combine = _REDUCTIONS[reduction]
        return OPS[combine](x, ops.reshape(OPS[reduce](rows, ids, count), lengths))
    size = math.prod(map(int, ids.lengths))
    winner = ops.segment_max(np.arange(size), ops.reshape(ids, [size]), count)
    written = ops.take(ops.reshape(rows, [size, -1]), ops.maximum(winner, 0), 0)
    merged = ops.where(winner[:, None] >= 0, written, ops.reshape(x, [count, -1]))
    return ops.reshape(merged, lengths)


class At:
    """As in JAX's x.at[places].set(values)."""

    def __init__(self, x: Traced, key: Any = None) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> "At":
        return At(self._x, key)

    def _updated(self, how: str | None, values: Any) -> Any:
        x, key = self._x, self._key if isinstance(self._key, tuple) else (self._key,)
        # The batch axis stays apart if the key takes all of it, and is the same for every row.
        is_fixed = not any(is_array_index(item) and is_traced(item) for item in key)
        kept = int(x.batched and is_fixed and isinstance(key[0], slice) and key[0] == slice(None))
        lengths = [int(n) for n in x.lengths[kept:]]
        numbered = np.arange(math.prod(lengths)).reshape(lengths)
        places = numbered[key[kept:]] if is_fixed else traced(numbered)[key]
        if kept and how is None:
            owner = np.full(numbered.size, -1)
            owner[np.ravel(places)] = np.arange(np.size(places))
            spread = ops.broadcast_to(values, [x.lengths[0], *np.shape(places)])
            flat = ops.reshape(ops.cast(spread, x.dtype), [x.lengths[0], -1])
            written = ops.take(flat, np.maximum(owner, 0).reshape(lengths), 1)
            return ops.where(owner.reshape(lengths) >= 0, written, x)
        if kept:
            return At(ops.reshape(x, [int(n) for n in x.lengths]), key)._updated(how, values)
        flat = ops.reshape(x, [numbered.size])
        return ops.reshape(
            ops.scatter_update(flat, traced(places)[..., None], values, how), lengths
        )

    def get(self) -> Any:
        return self._x[self._key]

    set = partialmethod(_updated, None)
    add = partialmethod(_updated, "add")
    multiply = partialmethod(_updated, "mul")
    max = partialmethod(_updated, "max")
    min = partialmethod(_updated, "min")


def add_along(values: Any, indices: Any, length: int) -> Any:
    """The adjoint of take_along_axis on the last axis. Indices out of range are dropped."""
    ids = ops.cast(indices, "int32")
    ids = ops.where((ids >= 0) & (ids < length), ids, length)
    operands = [("x", ops.broadcast_to(values, ids.lengths)), ("indices", ids)]
    return emit_all("add_along", operands, "float32", length=length + 1)[0][..., :length]


@op()
def bincount(x: Any, weights: Any = None, minlength: Any = 0, sparse: bool = False) -> Any:
    if not minlength:
        raise Refusal("the number of bins would depend on a tensor's values; give minlength")
    x = traced(x)
    values = traced(1 if weights is None else weights)
    if x.ndim == 1:
        return ops.segment_sum(ops.broadcast_to(values, x.lengths), x, minlength)
    return ops.cast(add_along(values, x, int(minlength)), values.dtype)


@op()
def diag(x: Any, k: int = 0) -> Any:
    x = traced(x)
    if x.ndim == 2:
        return ops.diagonal(x, k)
    side = int(x.lengths[0]) + abs(k)
    row = ops.pad(x, [[max(k, 0), max(-k, 0)]])
    return ops.where(np.eye(side, k=k, dtype=bool), row, 0)


@op()
def rot90(array: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    for _ in range(k % 4):
        array = ops.swapaxes(ops.flip(array, axes[1]), *axes)
    return array


@op()
def vstack(xs: Sequence[Any]) -> Any:
    return ops.concatenate([x if ops.ndim(x) > 1 else ops.reshape(x, [1, -1]) for x in xs], 0)


@op()
def column_stack(xs: Sequence[Any]) -> Any:
    return ops.concatenate([x if ops.ndim(x) > 1 else ops.reshape(x, [-1, 1]) for x in xs], 1)


@op()
def meshgrid(*x: Any, indexing: str = "xy") -> list[Any]:
    axes = list(range(len(x)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lengths = [int(ops.size(x[axis])) for axis in axes]
    return [
        ops.broadcast_to(
            ops.reshape(line, [-1 if a == axis else 1 for a in range(len(x))]), lengths
        )
        for line, axis in zip(x, axes, strict=True)
    ]


@op()
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = ops.where(condition, choice, default)
    return default


@op()
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    lengths = [int(n) for n in lengths_in(shape)]
    return tuple(traced(indices) // math.prod(lengths[i + 1 :]) % n for i, n in enumerate(lengths))


def on_last_axis(function: Callable[[Any], Any], x: Any, axis: Any) -> Any:
    """Applies a function of the last axis along `axis`. None stands for all axes, flattened."""
    if axis is None:
        return function(ops.ravel(x))
    axis = positive_axis(axis, ops.ndim(x))
    if isinstance(ops.shape(x)[axis], RowCount):
        x = ops.reshape(x, [int(n) for n in ops.shape(x)])
    return ops.moveaxis(function(ops.moveaxis(x, axis, -1)), -1, axis)
