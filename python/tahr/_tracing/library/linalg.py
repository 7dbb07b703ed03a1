"""Products, and linear systems by elimination."""

from typing import Any

import numpy as np

from ..emit import op, ops, traced


@op()
def inner(x1: Any, x2: Any) -> Any:
    if ops.ndim(x1) == 0 or ops.ndim(x2) == 0:
        return ops.multiply(x1, x2)
    return ops.tensordot(x1, x2, [[-1], [-1]])


@op()
def vdot(x1: Any, x2: Any) -> Any:
    return ops.sum(ops.ravel(x1) * ops.ravel(x2))


@op()
def kron(x1: Any, x2: Any) -> Any:
    rank = max(ops.ndim(x1), ops.ndim(x2))
    a, b = (ops.expand_dims(x, list(range(rank - ops.ndim(x)))) for x in (x1, x2))
    lengths = [int(m) * int(n) for m, n in zip(a.lengths, b.lengths, strict=True)]
    odd, even = list(range(1, 2 * rank, 2)), list(range(0, 2 * rank, 2))
    return ops.reshape(ops.expand_dims(a, odd) * ops.expand_dims(b, even), lengths)


@op()
def cross(
    x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = ops.unstack(x1, axis=axisa), ops.unstack(x2, axis=axisb)
    if len(a) == len(b) == 2:
        return a[0] * b[1] - a[1] * b[0]
    a, b = ([*parts, ops.zeros_like(parts[0])][:3] for parts in (a, b))
    return ops.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axisc)


@op()
def cdist(x: Any, y: Any) -> Any:
    return ops.sqrt(ops.sum(ops.square(ops.expand_dims(x, -2) - ops.expand_dims(y, -3)), -1))


def _matrices(a: Any) -> Any:
    """`a` as float32, and gathered whole if the batch is one of its two last axes."""
    a = ops.cast(a, "float32")
    return ops.reshape(a, [*a.lengths[:-2], *map(int, a.lengths[-2:])])


def _identity(like: Any) -> Any:
    return ops.broadcast_to(np.eye(like.lengths[-1], dtype="float32"), like.lengths)


def _eliminate(a: Any, b: Any) -> tuple[Any, Any]:
    """Gauss-Jordan elimination with the largest pivots.

    Returns the solution and the signed pivots.
    """
    side = a.lengths[-1]
    places = np.arange(side)

    def turn(system: Any, k: Any) -> tuple[Any, Any]:
        column = ops.take(system, k, -1)
        best = ops.argmax(ops.where(places >= k, abs(column), -1.0), -1, keepdims=True)
        swapped = ops.where(places == k, best, ops.where(places == best, k, places))
        system = ops.take_along_axis(system, swapped[..., None], -2)
        column = ops.take(system, k, -1)
        pivot = ops.take(column, k, -1)
        row = ops.take(system, k, -2) / pivot[..., None]
        cleared = system - column[..., None] * row[..., None, :]
        signed = ops.where(best[..., 0] == k, pivot, -pivot)
        return ops.where((places == k)[:, None], row[..., None, :], cleared), signed

    system, pivots = ops.scan(turn, ops.concatenate([a, b], -1), traced(places))
    pivots = ops.moveaxis(pivots, 0, -1)
    # All that follows a pivot of 0 is NaN.
    is_singular = ops.any(pivots == 0, -1, keepdims=True)
    return system[..., side:], ops.where(is_singular, 0.0, pivots)


@op()
def solve(a: Any, b: Any) -> Any:
    a, b = _matrices(a), ops.cast(b, "float32")
    if b.ndim == a.ndim - 1:
        return solve(a, b[..., None])[..., 0]
    b = _matrices(b)
    fill = ops.zeros_like(a[..., :1]) + ops.zeros_like(b[..., :1])  # Their common leading axes.
    return _eliminate(a + fill, b + fill)[0]


@op()
def solve_triangular(a: Any, b: Any, lower: bool = False) -> Any:
    return solve(ops.tril(a) if lower else ops.triu(a), b)


@op()
def inv(a: Any) -> Any:
    return solve(a := _matrices(a), _identity(a))


def _pivots(a: Any) -> Any:
    return _eliminate(a := _matrices(a), a[..., :1])[1]


@op()
def det(a: Any) -> Any:
    return ops.prod(_pivots(a), -1)


@op()
def slogdet(x: Any) -> tuple[Any, Any]:
    pivots = _pivots(x)
    return ops.prod(ops.sign(pivots), -1), ops.sum(ops.log(abs(pivots)), -1)


@op()
def logdet(x: Any) -> Any:
    return slogdet(x)[1]


@op()
def cholesky(a: Any, upper: bool = False) -> Any:
    a = _matrices(a)
    places = np.arange(a.lengths[-1])

    def turn(rest: Any, k: Any) -> tuple[Any, Any]:
        column = ops.take(rest, k, -1)
        column = ops.where(places >= k, column / ops.sqrt(ops.take(column, k, -1))[..., None], 0.0)
        return rest - column[..., None] * column[..., None, :], column

    _, columns = ops.scan(turn, (a + ops.swapaxes(a, -1, -2)) / 2, traced(places))
    return ops.moveaxis(columns, 0, -2 if upper else -1)


@op()
def cholesky_inverse(a: Any, upper: bool = False) -> Any:
    inverse = solve_triangular(a := _matrices(a), _identity(a), lower=not upper)
    other = ops.swapaxes(inverse, -1, -2)
    return inverse @ other if upper else other @ inverse


@op()
def matrix_power(a: Any, n: int) -> Any:
    base = inv(a) if n < 0 else traced(a)
    result = ops.cast(_identity(base), base.dtype)
    for bit in f"{abs(n):b}":
        result = result @ result @ base if bit == "1" else result @ result
    return result
