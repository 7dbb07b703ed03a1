"""PyTorch's functions and its tensors' methods. Tensors that are not traced get the real ones."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._nests import leaves
from ..._patching import Patches
from ..emit import common_dtype, is_traced, lengths_in, ops, positive_axis, traced
from ..library import draws
from ..recorder import Refusal, active, current
from ..tensor import DType, Traced
from .tables import Table, by_position, each, has_only_lengths, variance_of, with_fixed_rows
from .torch_autograd import Autograd
from .torch_in_place import intercept_writes, write

_HINTS = ("device", "non_blocking", "memory_format", "layout")
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


class _Found(NamedTuple):
    values: Any
    indices: Any


def _reduction(op: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        return op(input if dtype is None else ops.cast(input, dtype), dim, keepdim)

    return reduce


def _extreme(name: str) -> Callable[..., Any]:
    def find(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
        if dim is None:
            return getattr(ops, name)(input)
        if not isinstance(dim, int):
            return getattr(ops, f"{name}imum")(input, dim)
        places = getattr(ops, f"arg{name}")(input, dim, True)
        found = ops.take_along_axis(input, places, dim), ops.cast(places, "int64")
        return _Found(*(x if keepdim else ops.squeeze(x, dim) for x in found))

    return find


def _variance(
    input: Any, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: int = 1
) -> Any:
    return variance_of(input, dim, keepdim, correction if unbiased else 0)


def _norm(input: Any, p: Any = 2, dim: Any = None, keepdim: bool = False, ord: Any = None) -> Any:
    order = p if ord is None else ord
    if order == math.inf:
        return ops.max(abs(traced(input)), dim, keepdim)
    order = 2 if order in ("fro", None) else order
    total = ops.sum(ops.square(input) if order == 2 else abs(traced(input)) ** order, dim, keepdim)
    # The gradient of the length of zeros is 0.
    return ops.where(total > 0, ops.where(total > 0, total, 1.0) ** (1 / order), 0.0)


def _linalg_norm(input: Any, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    is_of_matrix = len(leaves(dim)) == 2 or (dim is None and ops.ndim(input) == 2)
    if is_of_matrix and ord not in (None, "fro"):
        return ops.norm(input, ord, dim, keepdim)
    return _norm(input, ord, dim, keepdim)


def _flatten(input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    lengths = ops.shape(input) or (1,)
    start, end = (positive_axis(axis, len(lengths)) for axis in (start_dim, end_dim))
    return ops.reshape(input, [*lengths[:start], -1, *lengths[end + 1 :]])


def _split(tensor: Any, split_size_or_sections: Any, dim: int = 0) -> Any:
    sizes, length = split_size_or_sections, ops.shape(tensor)[dim]
    if isinstance(sizes, Traced) and length.times % sizes.times == 0:
        return ops.split(tensor, length.times // sizes.times, dim)
    if isinstance(sizes, list | tuple):
        return ops.split(tensor, [sum(map(int, sizes[:i])) for i in range(1, len(sizes))], dim)
    return ops.split(tensor, list(range(int(sizes), int(length), int(sizes))), dim)


def _chunk(input: Any, chunks: int, dim: int = 0) -> Any:
    length = ops.shape(input)[dim]
    if getattr(length, "times", length) % chunks == 0:
        return ops.split(input, chunks, dim)
    return _split(input, -(-int(length) // chunks), dim)


def _expand(input: Any, *sizes: Any) -> Any:
    sizes = tuple(leaves(sizes))
    own = (1,) * (len(sizes) - ops.ndim(input)) + tuple(ops.shape(input))
    kept = [isinstance(size, int) and size == -1 for size in sizes]
    return ops.broadcast_to(
        input, [a if k else b for a, b, k in zip(own, sizes, kept, strict=True)]
    )


def _sort(input: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> _Found:
    order = ops.argsort(-traced(input) if descending else input, dim)
    return _Found(ops.take_along_axis(input, order, dim), order)


def _topk(input: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> _Found:
    x = ops.moveaxis(input, dim, -1)
    places = ops.moveaxis(ops.top_k(x if largest else -x, k)[1], -1, dim)
    return _Found(ops.take_along_axis(input, places, dim), places)


def _to(input: Any, *given: Any, dtype: Any = None, copy: bool = False) -> Any:
    types = [x.dtype if isinstance(x, Traced | torch.Tensor) else x for x in given]
    dtype = dtype or next(
        (x for x in types if isinstance(x, torch.dtype) or hasattr(x, "name")), None
    )
    return traced(input) if dtype is None else ops.cast(input, dtype)


def _squeeze(input: Any, dim: Any = None) -> Any:
    is_one = dim is None or all(ops.shape(input)[axis] == 1 for axis in leaves(dim))
    return ops.squeeze(input, dim) if is_one else input


def _reduced(losses: Any, reduction: str) -> Any:
    if reduction == "batchmean":
        return ops.sum(losses) / losses.lengths[0]
    return losses if reduction == "none" else getattr(ops, reduction)(losses)


def _loss(each_loss: Callable[..., Any], *own: str) -> Callable[..., Any]:
    """`own` names the options that `each_loss` takes."""

    def loss(input: Any, target: Any, *, reduction: str = "mean", **others: Any) -> Any:
        options = {name: others.pop(name) for name in own if name in others}
        _expect_defaults(others)
        return _reduced(each_loss(traced(input), traced(target), **options), reduction)

    return loss


def _class_loss(
    logarithms: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    **others: Any,
) -> Any:
    _expect_defaults(others)
    logarithms, target = ops.moveaxis(logarithms, 1, -1), traced(target)
    weights = ops.ones(logarithms.lengths[-1:]) if weight is None else weight
    spread = -ops.mean(logarithms * weights, -1)
    if target.dtype == "float32":
        losses, counts = -ops.sum(logarithms * weights * ops.moveaxis(target, 1, -1), -1), 1.0
    else:
        is_kept = target != ignore_index
        labels = ops.where(is_kept, target, 0)
        counts = ops.where(is_kept, ops.take(weights, labels, 0), 0.0)
        losses = -ops.take_along_axis(logarithms, labels[..., None], -1)[..., 0] * counts
        spread = ops.where(is_kept, spread, 0.0)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * spread
    return _reduced(losses, reduction) / (ops.mean(counts) if reduction == "mean" else 1.0)


def _huber(x: Any, y: Any, delta: float = 1.0) -> Any:
    error = abs(x - y)
    return ops.where(error < delta, error * error / 2, delta * (error - delta / 2))


def _divergence(x: Any, y: Any, log_target: bool = False) -> Any:
    return ops.exp(y) * (y - x) if log_target else y * (ops.log(ops.where(y > 0, y, 1.0)) - x)


def _crossentropy_of_logits(x: Any, y: Any, pos_weight: Any = None) -> Any:
    positive = y if pos_weight is None else y * pos_weight
    return positive * ops.softplus(-x) + (1 - y) * ops.softplus(x)


def _divide(input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc":
        return ops.cast(
            ops.trunc(ops.divide(input, other)), common_dtype(*map(traced, (input, other)))
        )
    return (ops.floor_divide if rounding_mode else ops.divide)(input, other)


def _scatter(input: Any, dim: int, index: Any, src: Any = None, *, value: Any = None) -> Any:
    x, index = ops.moveaxis(input, dim, -1), ops.moveaxis(index, dim, -1)
    given = traced(value if src is None else src)
    given = ops.moveaxis(given, dim, -1) if given.ndim else ops.broadcast_to(given, index.lengths)
    count, length = int(index.lengths[-1]), int(x.lengths[-1])
    hits = index[..., None] == np.arange(length)
    last = ops.max(ops.where(hits, np.arange(count)[:, None], -1), -2)
    written = ops.take_along_axis(ops.cast(given, x.dtype), ops.maximum(last, 0), -1)
    return ops.moveaxis(ops.where(last >= 0, written, x), -1, dim)


def _layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    mean, variance = ops.moments(input, list(range(-len(normalized_shape), 0)), True)
    y = (input - mean) * ops.rsqrt(variance + eps) * (1.0 if weight is None else weight)
    return y if bias is None else y + bias


def _embedding(input: Any, weight: Any, **others: Any) -> Any:
    _expect_defaults(others)
    return ops.take(weight, input, 0)


def _detached_copy(data: Any, dtype: Any = None) -> Any:
    return ops.copy(ops.stop_gradient(ops.convert_to_tensor(data, dtype)))


def _expect_defaults(options: dict[str, Any]) -> None:
    """torch.nn.functional passes on all of its arguments."""
    defaults = {"norm_type": 2.0, "scale_grad_by_freq": False, "sparse": False}
    for name, value in options.items():
        if value is not None and (is_traced(value) or value != defaults.get(name)):
            raise Refusal(f"the argument {name} is not supported")


def _binary_crossentropy(p: Any, target: Any) -> Any:
    floor = math.exp(-87)  # Of float32. PyTorch's logarithms stop at -100.
    return -(
        target * ops.log(ops.maximum(p, floor)) + (1 - target) * ops.log(ops.maximum(1 - p, floor))
    )


def _activation(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input, inplace=False: op(input)


def _along(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input, dim, _stacklevel=None, dtype=None: op(input, dim)


def _cosine(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Any:
    a, b = (x / ops.maximum(_norm(x, 2, dim, True), eps) for x in (traced(x1), traced(x2)))
    return ops.sum(a * b, dim)


_UNARY = (
    "abs neg:negative negative sign square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 "
    "sin cos tan asin:arcsin acos:arccos atan:arctan sinh cosh tanh erf sigmoid log_sigmoid "
    "floor ceil "
    "round logical_not isnan isinf isfinite clone:copy contiguous:copy "
    "t:transpose numel:size trace inverse:inv linalg_inv:inv det linalg_det:det softplus"
)
_BINARY = (
    "subtract mul:multiply multiply divide true_divide floor_divide "
    "remainder:mod pow:power maximum minimum eq:equal ne:not_equal lt:less le:less_equal "
    "gt:greater ge:greater_equal logical_and logical_or logaddexp atan2:arctan2 matmul "
    "mm:matmul bmm:matmul dot outer cdist"
)
_OPERATORS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "div": "div",
    "pow": "pow",
}

_FUNCTIONS: Table = {
    **by_position(_UNARY, "input"),
    **by_position(_BINARY, "input", "other"),
    **by_position("where", "condition", "input", "other"),
    **by_position("transpose:swapaxes swapaxes", "input", "dim0", "dim1"),
    **by_position("movedim:moveaxis moveaxis", "input", "source", "destination"),
    **by_position("unsqueeze:expand_dims cumsum cumprod", "input", "dim"),
    **each("sum mean prod amax amin any all argmax argmin logsumexp", _reduction),
    **each("relu relu6 silu selu", _activation),
    **each("softmax log_softmax", _along),
    **each(
        "cat:concatenate concat:concatenate concatenate stack",
        lambda op: lambda tensors, dim=0: op(tensors, dim),
    ),
    **each(
        "reshape view:reshape permute:transpose flip broadcast_to",
        lambda op: lambda input, *sizes, shape=(), dims=(): op(input, leaves((sizes, shape, dims))),
    ),
    **each(
        "tile repeat:tile",
        lambda op: lambda input, *sizes, dims=(): ops.copy(op(input, leaves((sizes, dims)))),
    ),
    "detach": lambda input: input.detach(),
    **each("zeros_like ones_like", lambda op: lambda input, dtype=None: op(input, dtype)),
    **each("tril triu diag", lambda op: lambda input, diagonal=0: op(input, diagonal)),
    **each("clamp:clip clip", lambda op: lambda input, min=None, max=None: op(input, min, max)),
    **{
        name: functools.partial(_to, dtype=dtype)
        for name, dtype in (
            ("float", "float32"),
            ("double", "float32"),
            ("long", "int64"),
            ("int", "int32"),
            ("bool", "bool"),
        )
    },
    **dict.fromkeys(("to", "type", "type_as", "cpu"), _to),
    **dict.fromkeys(("norm", "linalg_vector_norm"), _norm),
    "linalg_norm": _linalg_norm,
    "add": lambda input, other, *, alpha=1: ops.add(input, other if alpha == 1 else alpha * other),
    "sub": lambda input, other, *, alpha=1: ops.subtract(
        input, other if alpha == 1 else alpha * other
    ),
    "div": _divide,
    "clamp_min": lambda input, min: ops.clip(input, min, None),
    "clamp_max": lambda input, max: ops.clip(input, None, max),
    "nan_to_num": lambda input, nan=0.0, posinf=None, neginf=None: ops.nan_to_num(
        input, nan, posinf, neginf
    ),
    **each(
        "new_zeros:zeros new_ones:ones",
        lambda op: lambda input, *size, dtype=None: op(leaves(size), dtype or input.dtype),
    ),
    "new_full": lambda input, size, fill_value: ops.full(size, fill_value, input.dtype),
    "new_tensor": lambda input, data: _detached_copy(data, input.dtype),
    "scatter": _scatter,
    "layer_norm": _layer_norm,
    "embedding": _embedding,
    "max": _extreme("max"),
    "min": _extreme("min"),
    "var": _variance,
    "std": lambda *given, **named: ops.sqrt(_variance(*given, **named)),
    "size": lambda input, dim=None: traced(input).shape if dim is None else ops.shape(input)[dim],
    "dim": lambda input: ops.ndim(input),
    "squeeze": _squeeze,
    "flatten": _flatten,
    "expand": _expand,
    "expand_as": lambda input, other: ops.broadcast_to(input, ops.shape(other)),
    "view_as": lambda input, other: ops.reshape(input, ops.shape(other)),
    "split": _split,
    "chunk": _chunk,
    "unbind": lambda input, dim=0: ops.unstack(input, axis=dim),
    "roll": lambda input, shifts, dims=None: ops.roll(input, shifts, dims),
    "repeat_interleave": lambda input, repeats, dim=None: ops.repeat(input, repeats, dim),
    "gather": lambda input, dim, index: ops.take_along_axis(input, index, dim),
    "index_select": lambda input, dim, index: ops.take(input, index, dim),
    "masked_fill": lambda input, mask, value: ops.where(mask, value, input),
    "diagonal": lambda input, offset=0, dim1=0, dim2=1: ops.diagonal(input, offset, dim1, dim2),
    "full_like": lambda input, fill_value, dtype=None: ops.full_like(input, fill_value, dtype),
    "rand_like": lambda input: ops.uniform(ops.shape(input)),
    "randn_like": lambda input: ops.normal(ops.shape(input)),
    "lerp": lambda input, end, weight: input + weight * ops.subtract(end, input),
    "sort": _sort,
    "argsort": lambda *given, **named: _sort(*given, **named).indices,
    "topk": _topk,
    "einsum": lambda equation, *operands: ops.einsum(equation, *leaves(operands)),
    "one_hot": lambda tensor, num_classes: ops.one_hot(tensor, num_classes, dtype="int64"),
    "leaky_relu": lambda input, negative_slope=0.01, inplace=False: ops.leaky_relu(
        input, negative_slope
    ),
    "elu": lambda input, alpha=1.0, inplace=False: ops.elu(input, alpha),
    "gelu": lambda input, approximate="none": ops.gelu(input, approximate == "tanh"),
    "dropout": lambda input, p=0.5, training=True, inplace=False: ops.dropout(input, p * training),
    "linear": lambda input, weight, bias=None: (
        ops.matmul(input, ops.transpose(weight)) + (0.0 if bias is None else bias)
    ),
    "normalize": lambda input, p=2.0, dim=1, eps=1e-12, out=None: (
        input / ops.maximum(_norm(input, p, dim, True), eps)
    ),
    "cosine_similarity": _cosine,
    "mse_loss": _loss(lambda x, y: ops.square(x - y)),
    "l1_loss": _loss(lambda x, y: abs(x - y)),
    "huber_loss": _loss(_huber, "delta"),
    "smooth_l1_loss": _loss(
        lambda x, y, beta=1.0: _huber(x, y, beta) / beta if beta else abs(x - y), "beta"
    ),
    "kl_div": _loss(_divergence, "log_target"),
    "nll_loss": _class_loss,
    "cross_entropy": lambda input, *given, **named: _class_loss(
        ops.log_softmax(input, 1), *given, **named
    ),
    "binary_cross_entropy": _loss(_binary_crossentropy),
    "binary_cross_entropy_with_logits": _loss(_crossentropy_of_logits, "pos_weight"),
}
# These exist only in place. Any other function's name may end in an underscore too.
_WRITERS: Table = {
    "copy_": lambda input, src: traced(src),
    "zero_": lambda input: traced(0),
    "fill_": lambda input, value: traced(value),
    "fill_diagonal_": lambda input, fill_value: ops.where(
        np.eye(*map(int, ops.shape(input)), dtype=bool), fill_value, input
    ),
}
_WRITERS |= {
    f"{name}_": function
    for name, function in _FUNCTIONS.items()
    if name not in ("t", "transpose", "swapaxes", "squeeze", "unsqueeze", "detach")
}
for _operator, _name in _OPERATORS.items():
    _WRITERS[f"__i{_operator}__"] = _FUNCTIONS[f"__{_operator}__"] = _FUNCTIONS[_name]
    _FUNCTIONS[f"__r{_operator}__"] = lambda x, other, f=_FUNCTIONS[_name]: f(other, x)
_FUNCTIONS["__getitem__"] = lambda x, key: traced(x)[key]


def _sized(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *lengths, size=(), dtype=None: op(leaves((lengths, size)), dtype=dtype)


def _randint(*arguments: Any, size: Any = None, dtype: Any = None) -> Any:
    *ends, size = arguments if size is None else (*arguments, size)
    return ops.randint(lengths_in(size), *[0, *ends][-2:], "int64")


# These functions take no tensor that could make PyTorch dispatch to our stand-ins.
_MAKERS: Table = {
    **each("zeros ones", _sized),
    "full": lambda size, fill_value, dtype=None: ops.full(size, fill_value, dtype),
    "arange": lambda *ends, dtype=None: ops.arange(*ends, dtype=dtype),
    "eye": lambda n, m=None, dtype=None: torch.eye(int(n), int(n if m is None else m), dtype=dtype),
    "tensor": _detached_copy,
    "as_tensor": lambda data, dtype=None: ops.convert_to_tensor(data, dtype),
    "is_tensor": lambda obj: isinstance(obj, Traced | torch.Tensor),
}
_DRAWS: Table = {
    **each("rand:uniform randn:normal", _sized),
    "randint": _randint,
    **each("randperm:arange", lambda op: lambda n: draws.permuted(op(n))),
    "rand_like": _FUNCTIONS["rand_like"],
    "randn_like": _FUNCTIONS["randn_like"],
}


def _call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    needs_gradient = options.pop("requires_grad", False)
    named = {_NUMPY_NAMES.get(key, key): x for key, x in options.items() if key not in _HINTS}
    result = function(*arguments, **named)
    return result.requires_grad_() if needs_gradient else result


def _call_by_name(autograd: Autograd, name: str, *arguments: Any, **options: Any) -> Any:
    if name in _FUNCTIONS and not options.get("inplace"):
        return _call(_FUNCTIONS[name], *arguments, **options)
    result = _call(_FUNCTIONS.get(name) or _WRITERS[name], *arguments, **options)
    return write(autograd, arguments[0], result)


def _torch_function(
    autograd: Autograd, function: Any, types: Any, arguments: Any = (), options: Any = None
) -> Any:
    name, options = function.__name__, options or {}
    if name in _FUNCTIONS or name in _WRITERS:
        return _call_by_name(autograd, name, *arguments, **options)
    if name == "__setitem__":
        raise Refusal("it writes into a constant; start from zeros_like a tensor, or use stack")
    if has_only_lengths((arguments, options)):
        return with_fixed_rows(function, arguments, options)
    if name.startswith("__"):
        return NotImplemented  # Python then asks the traced operand.
    raise Refusal(f"torch's {name} is not supported: write it with the functions of keras.ops")


def _maker(original: Callable[..., Any], ours: Callable[..., Any], always: bool) -> Any:
    def make(*arguments: Any, **options: Any) -> Any:
        if active() and (always or is_traced((arguments, options))):
            return _call(ours, *arguments, **options)
        return _taking_traced_types(original)(*arguments, **options)

    return make


def _taking_traced_types(original: Callable[..., Any]) -> Callable[..., Any]:
    def real(x: Any) -> Any:
        return getattr(torch, x) if isinstance(x, DType) else x

    @functools.wraps(original)
    def call(*given: Any, **named: Any) -> Any:
        return original(*map(real, given), **{name: real(x) for name, x in named.items()})

    return call


def intercept(patches: Patches) -> None:
    if current().framework != "torch":
        return
    for name, ours in (_MAKERS | _DRAWS).items():
        patches.set(torch, name, _maker(getattr(torch, name), ours, name in _DRAWS))
    for owner, name in (
        *((torch, n) for n in ("finfo", "iinfo", "linspace")),
        (torch.Tensor, "to"),
    ):
        patches.set(owner, name, _taking_traced_types(getattr(owner, name)))
    autograd = Autograd(patches)
    intercept_writes(autograd, patches)
    dispatch = classmethod(lambda _, *given, **named: _torch_function(autograd, *given, **named))
    patches.set(Traced, "__torch_function__", dispatch)
    methods: Table = {
        name: lambda x, name=name: functools.partial(_call_by_name, autograd, name, x)
        for name in (*_FUNCTIONS, *_WRITERS)
    }
    current().attributes = (
        methods
        | autograd.attributes
        | {
            "where": lambda x: lambda condition, other: ops.where(condition, x, other),
            "device": lambda x: torch.device("cpu"),
            "mT": lambda x: ops.swapaxes(x, -1, -2),
        }
    )
