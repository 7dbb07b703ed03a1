"""Types, arithmetic, reductions and products. Their arguments are the back end's."""

import math
import string
from functools import partial
from typing import Any

import numpy as np

from .._nests import leaves
from . import dialects
from .emit import (
    LargeConstant,
    along,
    common_dtype,
    emit,
    emit_all,
    emit_elementwise,
    inner_axis,
    is_traced,
    is_whole,
    op,
    positive_axes,
    snapshot,
    traced,
    view,
    within_rows,
)
from .limits import check_32_bits
from .precision import widened
from .recorder import Refusal, current
from .tensor import (
    OPS,
    Displaced,
    DType,
    Memory,
    RowCount,
    Traced,
    displace,
    refuse_mixing,
    type_name,
)

FLOAT = "float32"
_IN_TWO_STAGES = ("max", "min", "amax", "amin", "any", "all", "prod", "logsumexp")
_NARROW = ("int8", "uint8", "int16", "uint16")


@op()
def is_tensor(x: Any) -> bool:
    return isinstance(x, Traced)


@op("array")
def convert_to_tensor(x: Any, dtype: Any = None, sparse: Any = None, ragged: Any = None) -> Traced:
    if isinstance(x, tuple | list) and any(isinstance(item, RowCount) for item in x):
        lengths: Traced = Traced(lambda: traced(lengths.elements).id, (len(x),), "int32")
        lengths.elements = tuple(x)
        x = lengths
    return snapshot(x) if dtype is None else cast(x, dtype)


@op()
def cast(x: Any, dtype: Any) -> Traced:
    x = snapshot(x)
    result = _cast(x, widened(type_name(dtype)))
    if x.as_number and result is not x:
        result.as_number = lambda: np.array(x._number()).astype(result.dtype).item()
    return result


def _cast(x: Traced, name: str) -> Traced:
    name = {"float": FLOAT, "float64": FLOAT, "int": "int32"}.get(name, name)
    if name == x.dtype or (is_whole(name) and isinstance(x, RowCount | LargeConstant)):
        return x
    if name not in (FLOAT, "bool") and not is_whole(name):
        raise Refusal(f"the type {name} is not supported")
    if isinstance(x, Displaced):
        return Displaced(cast(x.base, name), x.place)
    if name in _NARROW and x.dtype != "bool" and not np.can_cast(x.dtype, name):
        if x.dtype == FLOAT and current().framework == "jax":  # Other back ends wrap floats too.
            x = clip(x, np.iinfo(name).min, np.iinfo(name).max)
        return _wrapped(cast(x, "int32"), name)
    settings = {"dtype": "int32" if is_whole(name) else name}
    if name == "bool" or x.dtype == FLOAT or x.pooled:
        return emit("cast", x, name, **settings)

    # The cast is not recorded until the tape needs it, since an input may be wanted only by a host
    # transform.
    def record() -> int:
        return emit("cast", x, name, **settings).id if name == FLOAT else x.id

    result = Traced(record, x.dims, name, x.folded)
    result.memory = x.memory  # It cannot be recorded after a write to x.
    result.largest = x.largest
    return result


def _wrapped(x: Traced, dtype: str) -> Traced:
    """x, wrapped around as `dtype` holds it. The tape computes all integers in 32 bits."""
    if dtype not in _NARROW:
        return x
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    for function, number in (("subtract", least), ("mod", most - least + 1), ("add", least)):
        x = emit_elementwise(function, [("x1", x), ("x2", number)], dtype)
    return x


def _unary(function: str, dtype: str | None, x: Any) -> Traced:
    if function in ("isnan", "isinf", "isfinite"):
        current().plan.expects_nan = True
    result = emit(function, x, dtype)
    return _wrapped(result, result.dtype)


def _binary(function: str, dtype: str | None, x1: Any, x2: Any) -> Traced:
    if function.startswith("logical") and "int" in traced(x1).dtype and "int" in traced(x2).dtype:
        raise Refusal("bitwise and logical ops between integers are not supported")
    given = x1, x2
    x1, x2 = traced(x1), traced(x2)
    result = emit_elementwise(function, [("x1", x1), ("x2", x2)], dtype)
    are_numbers = (getattr(x, "as_number", None) or not is_traced(x) for x in given)
    if not result.ndim and hasattr(np, function) and all(are_numbers):
        result.as_number = lambda: (
            getattr(np, function)(*map(float, given)).astype(result.dtype).item()
        )
    if function == "add" and isinstance(given[1], int):
        vars(result)["terms"] = given  # get_item finds the length of x[i : i + n] from these.
    if function in ("multiply", "power") and result.dtype in ("int64", "uint32", "uint64"):
        check_32_bits(function, x1, x2)
    return _wrapped(result, result.dtype)


for _kind, _dtype, _names in (
    (_unary, None, "negative sign square trunc"),
    (_unary, FLOAT, "floor ceil reciprocal sqrt rsqrt exp exp2 expm1 log log1p log2 log10 erf"),
    (_unary, FLOAT, "sin cos tan arcsin arccos arctan sinh cosh tanh arctanh"),
    (_unary, "bool", "logical_not isnan isinf isfinite"),
    (_binary, None, "add subtract multiply floor_divide mod power"),
    (_binary, FLOAT, "divide true_divide divide_no_nan logaddexp"),
    (_binary, "bool", "equal not_equal greater greater_equal less less_equal"),
    (_binary, "bool", "logical_and logical_or logical_xor"),
):
    for _name in _names.split():
        OPS[_name] = partial(_kind, _name, _dtype)
for _name in ("maximum", "minimum"):
    OPS[_name] = partial(dialects.extreme, _name)
OPS["abs"] = OPS["absolute"] = dialects.absolute


@op()
def stop_gradient(variable: Any) -> Traced:
    return emit("stop_gradient", variable)


@op()
def where(condition: Any, x1: Any = None, x2: Any = None) -> Traced:
    if x1 is None:
        raise Refusal("where() with one argument is not supported")
    x1, x2 = traced(x1), traced(x2)
    dtype = common_dtype(x1, x2)
    return emit_elementwise("where", [("condition", condition), ("x1", x1), ("x2", x2)], dtype)


@op()
def clip(x: Any, x_min: Any, x_max: Any) -> Traced:
    x = x if x_min is None else dialects.extreme("maximum", x, x_min, is_clip=True)
    return x if x_max is None else dialects.extreme("minimum", x, x_max, is_clip=True)


@op()
def round_(x: Any, decimals: int = 0) -> Traced:
    return emit("round", x, decimals=decimals)


@op()
def top_k(x: Any, k: int, sorted: bool = True, **options: Any) -> tuple[Traced, Traced]:
    inner_axis(x := traced(x), -1)
    values, indices = within_rows("top_k", [("x", x)], k=int(k))
    indices.dtype, indices.bound = DType("int32"), x.dims[-1]
    return values, indices


@op()
def nan_to_num(x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Traced:
    current().plan.expects_nan = True
    return emit("nan_to_num", x, nan=nan, posinf=posinf, neginf=neginf)


@op()
def digitize(x: Any, bins: Any) -> Traced:
    return emit_all("digitize", [("x", x), ("bins", bins)], "int32")[0]


@op()
def copy(x: Any) -> Traced:
    x = traced(x)
    result = view(x, x.dims, x.folded)
    result.memory = Memory()
    return result


@op()
def outer(x1: Any, x2: Any) -> Any:
    return OPS["ravel"](x1)[:, None] * OPS["ravel"](x2)


def _over_batch(function: str, x: Traced, axes: list[int], keepdims: bool) -> Traced:
    current().allow_mixing(f"{function} over the batch axis")
    if function in _IN_TWO_STAGES and len(axes) > 1:  # The replicas then gather less.
        result = OPS[function](OPS[function](x, axes[1:], True), 0, True)
        return result if keepdims else OPS["squeeze"](result, axes)
    if function not in ("sum", "mean"):
        refuse_mixing(f"{function} over the batch axis")
    on_tape = [*range(1 + x.folded), *(axis + x.folded for axis in axes[1:])]
    mean = emit("batch_mean", x, FLOAT, axis=on_tape)
    mean.pooled = mean.partial = True
    kept = [
        1 if axis in axes else n for axis, n in enumerate(x.lengths) if keepdims or axis not in axes
    ]
    result = view(mean, kept)
    if function == "sum":
        result = OPS["multiply"](result, math.prod(x.lengths[axis] for axis in axes))
    return cast(round_(result), "int32") if function == "sum" and x.dtype != FLOAT else result


def _reduce(
    function: str,
    kind: str | None,
    x: Any,
    axis: Any = None,
    keepdims: bool = False,
    **options: Any,
) -> Any:
    x = traced(x)
    if x.elements and function == "prod":
        return math.prod(x.elements)
    axes = positive_axes(axis, x.ndim)
    if isinstance(x, Displaced):
        result = _reduce(function, kind, x.base, list(map(x.base_axis, axes)), keepdims, **options)
        if keepdims and x.place in axes:
            refuse_mixing("moving the batch axis")
        return displace(result, x.place - (0 if keepdims else sum(a < x.place for a in axes)))
    if x.batched and axes[:1] == [0]:
        return _over_batch(function, x, axes, keepdims)
    if not axes:
        x, axes, keepdims = view(x, (*x.dims, 1), x.folded), [x.ndim], False
    settings = {"axis": [inner_axis(x, a) for a in axes], "keepdims": bool(keepdims)}
    settings |= {name: options[name] for name in ("initial", "ord") if name in options}
    grows = x.dtype in ("bool", *_NARROW) and function in ("sum", "prod")
    result = within_rows(function, [("x", x)], kind or ("int32" if grows else x.dtype), **settings)[
        0
    ]
    if function in ("argmax", "argmin"):
        result.bound = math.prod(x.lengths[a] for a in axes)
    return result


for _dtype, _names in (
    (None, "sum prod max min amax amin"),
    (FLOAT, "mean var std logsumexp"),
    ("bool", "any all"),
    ("int32", "argmax argmin"),
):
    for _name in _names.split():
        OPS[_name] = partial(_reduce, _name, _dtype)


@op()
def average(x: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return OPS["mean"](x, axis)
    x, weights = traced(x), traced(weights)
    if weights.ndim < x.ndim:
        weights = OPS["reshape"](weights, [-1] + [1] * (-1 - inner_axis(x, axis)))
    weights = OPS["broadcast_to"](weights, x.lengths)
    return OPS["sum"](x * weights, axis) / OPS["sum"](weights, axis)


@op()
def count_nonzero(x: Any, axis: Any = None) -> Any:
    return OPS["sum"](OPS["not_equal"](x, 0), axis)


@op()
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = cast(x, FLOAT)
    axes = positive_axes(axis, x.ndim)
    if not any(isinstance(x.lengths[place], RowCount) for place in axes):
        return _reduce("norm", FLOAT, x, axis, keepdims, ord=ord)
    # Over the batch, a norm is put together from a sum, which the replicas can share.
    if ord in (None, "fro") or (len(axes) == 1 and ord == 2):
        return OPS["sqrt"](OPS["sum"](x * x, axis, keepdims))
    if len(axes) > 1 or not 0 < ord < math.inf:
        refuse_mixing(f"the norm of order {ord} over the batch axis")
    return OPS["sum"](abs(x) ** ord, axis, keepdims) ** (1 / ord)


@op()
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Traced:
    x = traced(x) if axis is not None else OPS["ravel"](x)
    total = along("cumsum", x, axis or 0, "int32" if x.dtype == "bool" else x.dtype)
    return total if dtype is None else cast(total, dtype)


def _product(function: str, x1: Any, x2: Any, **settings: Any) -> Traced:
    return emit_all(function, [("x1", x1), ("x2", x2)], None, **settings)[0]


OPS["matmul"] = partial(_product, "matmul")


@op()
def dot(x1: Any, x2: Any) -> Traced:
    if traced(x1).ndim == 0 or traced(x2).ndim == 0:
        return OPS["multiply"](x1, x2)
    return tensordot(x1, x2, [[-1], [-min(2, traced(x2).ndim)]])


@op()
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Traced:
    x1, x2 = traced(x1), traced(x2)
    if isinstance(axes, int):
        axes = [list(range(-axes, 0)), list(range(axes))]
    from_end = [
        [inner_axis(x, a) for a in leaves(own)] for x, own in zip((x1, x2), axes, strict=True)
    ]
    return _product("tensordot", x1, x2, axes=from_end)


@op()
def einsum(subscripts: str, *operands: Any, **options: Any) -> Traced:
    values = [traced(x) for x in operands]
    subscripts = subscripts.replace(" ", "")
    for term, x in zip(subscripts.split("->")[0].split(","), values, strict=True):
        if x.folded and term[0] != ".":  # Its first label stands for two axes of the tape.
            spare = next(letter for letter in string.ascii_letters if letter not in subscripts)
            subscripts = subscripts.replace(term[0], term[0] + spare)
            break
    return emit_all("einsum", [("operands", x) for x in values], None, subscripts=subscripts)[0]


def _fourier(x: tuple[Any, Any], axis: int) -> tuple[Any, Any]:
    real, imaginary = (OPS["swapaxes"](part, axis, -1) for part in x)
    inner_axis(real, -1)
    parts = within_rows("fourier", [("real", real), ("imaginary", imaginary)], FLOAT)
    return OPS["swapaxes"](parts[0], axis, -1), OPS["swapaxes"](parts[1], axis, -1)


OPS["fft"] = lambda x: _fourier(x, -1)
OPS["fft2"] = lambda x: _fourier(_fourier(x, -1), -2)
