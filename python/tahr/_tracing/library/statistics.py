"""Sorting, and what follows from it; running products."""

import math
from typing import Any

import keras
import numpy as np

from ..emit import op, ops, positive_axes, traced
from ..recorder import Refusal
from ..tensor import OPS
from .indexing import on_last_axis


def _ascending(x: Any) -> Any:
    """The indices that sort the last axis. The sort is stable, and puts NaN last."""
    x = ops.cast(x, "int32") if x.dtype == "bool" else x
    key = ops.where(x == x, -x, -math.inf) if x.dtype == "float32" else -1 - x
    return ops.top_k(key, int(x.lengths[-1]))[1]


@op()
def argsort(x: Any, axis: int | None = -1) -> Any:
    return on_last_axis(_ascending, traced(x), axis)


@op()
def sort(x: Any, axis: int | None = -1) -> Any:
    return on_last_axis(lambda y: ops.take_along_axis(y, _ascending(y), -1), traced(x), axis)


@op()
def quantile(
    x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> Any:
    x, q = ops.cast(x, "float32"), ops.cast(q, "float32")
    axes = positive_axes(axis, x.ndim)
    others = [n for a, n in enumerate(x.lengths) if a not in axes]
    count = math.prod(int(x.lengths[a]) for a in axes)
    moved = ops.moveaxis(x, axes, range(-len(axes), 0))
    ordered = ops.sort(ops.reshape(moved, [*others, count]))
    place = ops.clip(q, 0.0, 1.0) * (count - 1)

    def at(whole_place: Any) -> Any:
        return ops.take(ordered, ops.cast(whole_place, "int32"), -1)

    low, high, share = at(ops.floor(place)), at(ops.ceil(place)), place - ops.floor(place)
    ways = {
        "linear": lambda: low * (1 - share) + high * share,
        "lower": lambda: low,
        "higher": lambda: high,
        "midpoint": lambda: (low + high) / 2,
        "nearest": lambda: ops.where(share <= 0.5, low, high),
    }
    if method not in ways:
        raise Refusal(f"the method '{method}' is not supported")
    largest = ordered[..., -1:] if q.ndim else ordered[..., -1]
    result = ops.where(largest == largest, ways[method](), largest)
    result = ops.moveaxis(result, -1, 0) if q.ndim else result
    return ops.expand_dims(result, [a + q.ndim for a in axes]) if keepdims else result


@op()
def percentile(
    x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> Any:
    return quantile(x, traced(q) / 100, axis, method, keepdims)


@op()
def median(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return quantile(x, 0.5, axis, "midpoint", keepdims)


@op()
def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return ops.max(x, axis, keepdims) - ops.min(x, axis, keepdims)


@op()
def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Any:
    is_before = OPS["less" if side == "left" else "less_equal"]
    return ops.sum(is_before(sorted_sequence, ops.expand_dims(values, -1)), -1)


@op()
def in_top_k(targets: Any, predictions: Any, k: int) -> Any:
    own = ops.take_along_axis(predictions, ops.expand_dims(targets, -1), -1)
    return ops.sum(ops.greater(predictions, ops.where(own == own, own, -math.inf)), -1) < k


@op()
def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    found = ops.any(ops.equal(ops.expand_dims(x1, -1), ops.reshape(x2, [int(ops.size(x2))])), -1)
    return ~found if invert else found


@op()
def associative_scan(f: Any, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Combines each element with those 1, 2, 4... before it."""

    def each(function: Any, *nests: Any) -> Any:
        return keras.tree.map_structure(function, *nests)

    def part(nest: Any, start: int | None, stop: int | None) -> Any:
        return each(lambda x: x[(slice(None),) * (axis % x.ndim) + (slice(start, stop),)], nest)

    def in_order(nest: Any) -> Any:
        return each(lambda x: ops.flip(x, axis) if reverse else traced(x), nest)

    elems = in_order(elems)
    count = int(keras.tree.flatten(elems)[0].lengths[axis])
    for shift in (1 << bit for bit in range((count - 1).bit_length())):
        later = f(part(elems, None, -shift), part(elems, shift, None))
        elems = each(lambda a, b: ops.concatenate([a, b], axis), part(elems, None, shift), later)
    return in_order(elems)


@op()
def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    x = traced(x) if axis is not None else ops.ravel(x)
    x = ops.cast(x, dtype or ("int32" if x.dtype == "bool" else x.dtype))
    return associative_scan(ops.multiply, x, axis=axis or 0)


@op()
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = ops.moveaxis(y, axis, -1)
    if x is not None:
        dx = ops.diff(x if ops.ndim(x) == 1 else ops.moveaxis(x, axis, -1))
    return ops.sum((y[..., 1:] + y[..., :-1]) * dx, -1) / 2


@op()
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = traced(x)
    powers = [ops.ones_like(x)]
    for _ in range(1, int(x.lengths[0]) if N is None else N):
        powers.append(powers[-1] * x)
    return ops.stack(powers if increasing else powers[::-1], -1)


@op()
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = ops.cast(start, "float32"), ops.cast(stop, "float32")
    shares, step = np.linspace(0, 1, int(num), endpoint, retstep=True)
    line = start[..., None] * (1 - shares) + stop[..., None] * shares
    line = ops.cast(ops.moveaxis(line, -1, axis), dtype or "float32")
    return (line, (stop - start) * step) if retstep else line


@op()
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    exponents = linspace(start, stop, num, endpoint, axis=axis)
    return ops.cast(ops.power(base, exponents), dtype or "float32")
