"""Elementwise functions."""

import math
import sys
from collections.abc import Callable
from typing import Any

import keras

from ..._patching import patched
from ..emit import op, ops, traced
from ..recorder import active
from ..tensor import OPS


def _floats(x: Any) -> Any:
    return ops.cast(x, "float32")


OPS["real"] = OPS["conj"] = OPS["conjugate"] = traced
OPS["imag"] = lambda x: ops.zeros_like(x)
OPS["isreal"] = lambda x: ops.ones_like(x, "bool")
OPS["isposinf"] = lambda x: ops.isinf(x) & ops.greater(x, 0)
OPS["isneginf"] = lambda x: ops.isinf(x) & ops.less(x, 0)
OPS["signbit"] = lambda x: ops.less(x, 0) | (1 / _floats(x) < 0)
OPS["ldexp"] = lambda x1, x2: _floats(x1) * ops.power(2.0, _floats(x2))
OPS["heaviside"] = lambda x1, x2: ops.where(ops.equal(x1, 0), x2, _floats(ops.greater(x1, 0)))
OPS["empty"] = lambda shape, dtype=None: ops.zeros(shape, dtype)


@op()
def logaddexp2(x1: Any, x2: Any) -> Any:
    return ops.logaddexp(_floats(x1) * math.log(2), _floats(x2) * math.log(2)) / math.log(2)


@op()
def isclose(
    x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    a, b = _floats(x1), _floats(x2)
    close = (a == b) | ((abs(a - b) <= atol + rtol * abs(b)) & (abs(b) < math.inf))
    return close | ((a != a) & (b != b)) if equal_nan else close


@op()
def arcsinh(x: Any) -> Any:
    x = _floats(x)
    side = ops.where(x < 0, -1.0, 1.0)
    size = x * side
    moderate = ops.minimum(size, 1e9)  # Its square must not overflow.
    near = ops.log1p(moderate + moderate * moderate / (1 + ops.sqrt(1 + moderate * moderate)))
    return side * ops.where(size < 1e9, near, ops.log(ops.maximum(size, 1.0)) + math.log(2))


@op()
def arccosh(x: Any) -> Any:
    x = _floats(x)
    return ops.log(x + ops.sqrt(x - 1) * ops.sqrt(x + 1))


@op()
def arctan2(x1: Any, x2: Any) -> Any:
    y, x = _floats(x1), _floats(x2)
    are_infinite = ops.minimum(abs(y), abs(x)) == math.inf
    y, x = (ops.where(are_infinite, ops.sign(part), part) for part in (y, x))
    is_steep = abs(y) > abs(x)
    run = ops.where(is_steep, y, x)
    angle = ops.arctan(ops.where(is_steep, x, y) / ops.where(run == 0, 1.0, run))
    half_turn = ops.where(ops.signbit(y), -math.pi, math.pi)
    return ops.where(is_steep, half_turn / 2 - angle, angle + ops.where(x < 0, half_turn, 0.0))


@op()
def sinc(x: Any) -> Any:
    angle = _floats(x) * math.pi
    safe = ops.where(angle == 0, 1.0, angle)
    return ops.where(angle == 0, 1.0, ops.sin(safe) / safe)


@op()
def erfc(x: Any) -> Any:
    """Uses Laplace's continued fraction where 1 - erf(x) would lose its digits."""
    x = _floats(x)
    far = fraction = ops.maximum(x, 1.5)
    for depth in range(24, 0, -1):
        fraction = far + depth / 2 / fraction
    return ops.where(x > 1.5, ops.exp(-far * far) / (fraction * math.sqrt(math.pi)), 1 - ops.erf(x))


@op()
def erfinv(x: Any) -> Any:
    """Winitzki's estimate, and then Newton's steps, of which the last gives the gradient."""
    x = _floats(x)
    target = ops.where(abs(x) < 1, x, 0.0)
    logarithm = ops.log1p(-target * target)
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    root = ops.sqrt(middle * middle - logarithm / 0.147)
    y = ops.sign(target) * ops.sqrt(-logarithm / 0.147 / (root + middle))
    for _ in range(3):
        y = ops.stop_gradient(y)
        y = y - (ops.erf(y) - target) * ops.exp(y * y) * (math.sqrt(math.pi) / 2)
    edge = ops.where(abs(x) == 1, ops.sign(ops.stop_gradient(x)) * math.inf, math.nan)
    return ops.where(abs(x) < 1, y, edge)


@op()
def psnr(x1: Any, x2: Any, max_val: Any) -> Any:
    error = ops.mean(ops.square(ops.subtract(x1, x2)))
    return 20 * ops.log10(max_val) - 10 * ops.log10(error)


def portable_form(name: str) -> Callable[..., Any] | None:
    """From 3.16 on, Keras writes many of its functions with the others, for new back ends."""
    config = sys.modules["keras.src.backend.config"]
    switch = "_use_backend_agnostic_ops"
    modules = (keras.src.ops.numpy, keras.src.ops.math, keras.src.ops.nn)
    found = [getattr(module, f"_{name}", None) for module in modules]
    function = next((f for f in found if f and switch in f.__code__.co_names), None)
    if function is None:
        return None

    def call(*arguments: Any, **options: Any) -> Any:
        usual, is_first = getattr(config, switch), True

        def is_wanted() -> bool:
            # Only the outermost call asks: the functions inside it may have ops of their own.
            nonlocal is_first
            if active() and is_first:
                is_first = False
                return True
            return bool(usual())

        with patched(config, switch, is_wanted):
            return function(*arguments, **options)

    return call
