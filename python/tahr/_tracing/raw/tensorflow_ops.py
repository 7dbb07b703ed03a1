"""The functions of tf, tf.math, tf.linalg and tf.random, written with the traced ops."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..._arrays import to_array
from ..emit import is_traced, is_whole, lengths_in, ops, positive_axis, traced
from ..library import draws
from ..recorder import Refusal
from ..tensor import Traced
from . import tensorflow_image
from .tables import (
    Table,
    by_position,
    each,
    unit_length,
)


def _known(value: Any) -> Any:
    """An axis or a count, which may be given as a real tensor."""
    return to_array(value).tolist() if tf.is_tensor(value) else value


def _reduction(op: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Any:
        result = op(input_tensor, _known(axis), bool(keepdims))
        # A mean of integers is an integer.
        dtype = traced(input_tensor).dtype
        return ops.cast(result, dtype) if is_whole(dtype) and is_traced(result) else result

    return reduce


def _shape(input: Any, out_type: Any = None) -> Any:
    lengths = ops.shape(input)
    return ops.convert_to_tensor(lengths) if is_traced(lengths) else tf.constant(lengths, tf.int32)


def _matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Any:
    a = ops.swapaxes(a, -1, -2) if transpose_a or adjoint_a else a
    return ops.matmul(a, ops.swapaxes(b, -1, -2) if transpose_b or adjoint_b else b)


def _split(value: Any, num_or_size_splits: Any, axis: int = 0, num: Any = None) -> Any:
    if np.ndim(_known(num_or_size_splits) if not is_traced(num_or_size_splits) else [0]) == 0:
        return ops.split(value, int(num_or_size_splits), axis)
    sizes = [int(n) for n in lengths_in(num_or_size_splits)]
    if -1 in sizes:
        sizes[sizes.index(-1)] = int(ops.shape(value)[axis]) - sum(sizes) - 1
    return ops.split(value, np.cumsum(sizes)[:-1], axis)


def _gather(
    params: Any, indices: Any, validate_indices: Any = None, axis: Any = None, batch_dims: int = 0
) -> Any:
    x, indices = traced(params), indices if not batch_dims else traced(indices)
    batch_dims += indices.ndim if batch_dims < 0 else 0
    axis = positive_axis(batch_dims if axis is None else _known(axis), x.ndim)
    if not batch_dims:
        return ops.take(x, indices, axis)
    in_line = [*indices.lengths[:batch_dims], *[1] * (x.ndim - batch_dims)]
    in_line[axis] = math.prod(indices.lengths[batch_dims:])
    taken = ops.take_along_axis(x, ops.reshape(indices, in_line), axis)
    shape = [*x.lengths[:axis], *indices.lengths[batch_dims:], *x.lengths[axis + 1 :]]
    return ops.reshape(taken, shape)


def _gather_nd(params: Any, indices: Any, batch_dims: int = 0) -> Any:
    x, places = traced(params), ops.unstack(indices, axis=-1)
    if not batch_dims:
        return x[tuple(places)]
    end = batch_dims + len(places)
    lengths = x.lengths[batch_dims:end]
    flat = sum(place * math.prod(lengths[i + 1 :]) for i, place in enumerate(places))
    x = ops.reshape(x, [*x.lengths[:batch_dims], math.prod(lengths), *x.lengths[end:]])
    return _gather(x, flat, batch_dims=batch_dims)


def _cumulative(op: Callable[..., Any], start: int) -> Callable[..., Any]:
    def run(x: Any, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Any:
        x = ops.flip(x, axis) if reverse else traced(x)
        if exclusive:
            axis = positive_axis(axis, x.ndim)
            widths = [[int(a == axis), 0] for a in range(x.ndim)]
            x = ops.pad(x, widths, constant_values=start)[(slice(None),) * axis + (slice(-1),)]
        return ops.flip(op(x, axis), axis) if reverse else op(x, axis)

    return run


def _one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
) -> Any:
    codes = ops.one_hot(indices, depth, -1 if axis is None else axis, dtype)
    if on_value is None and off_value is None:
        return codes
    chosen = ops.where(codes, 1.0 if on_value is None else on_value, off_value or 0)
    return chosen if dtype is None else ops.cast(chosen, dtype)


def _band_part(input: Any, num_lower: Any, num_upper: Any) -> Any:
    x = input if num_lower < 0 else ops.triu(input, -int(num_lower))
    return traced(x) if num_upper < 0 else ops.tril(x, int(num_upper))


def _diagonal_matrices(diagonal: Any) -> Any:
    return ops.where(np.eye(int(ops.shape(diagonal)[-1]), dtype=bool), diagonal[..., None], 0)


def _set_diag(input: Any, diagonal: Any) -> Any:
    is_on = np.eye(int(ops.shape(input)[-2]), int(ops.shape(input)[-1]), dtype=bool)
    return ops.where(is_on, traced(diagonal)[..., None], input)


def _norm(tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None) -> Any:
    if ord in ("euclidean", "fro") or (ord == 2 and not isinstance(axis, tuple | list)):
        return ops.sqrt(ops.sum(ops.square(tensor), axis, bool(keepdims)))
    if axis is None:
        total = ops.norm(ops.ravel(tensor), ord, 0)
        return ops.reshape(total, [1] * ops.ndim(tensor)) if keepdims else total
    return ops.norm(tensor, ord, axis, bool(keepdims))


def _clip_by_norm(t: Any, clip_norm: Any, axes: Any = None) -> Any:
    squares = ops.sum(ops.square(t), axes, True)
    norm = ops.where(squares > 0, ops.sqrt(ops.where(squares > 0, squares, 1.0)), squares)
    return ops.multiply(t, clip_norm) / ops.maximum(norm, clip_norm)


def _global_norm(t_list: Sequence[Any]) -> Any:
    return ops.sqrt(sum(ops.sum(ops.square(t)) for t in t_list if t is not None))


def _clip_by_global_norm(t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None) -> Any:
    norm = _global_norm(t_list) if use_norm is None else use_norm
    factor = clip_norm / ops.maximum(norm, clip_norm) + (norm - norm)
    return [None if t is None else ops.multiply(t, factor) for t in t_list], norm


def _sort(op: Callable[..., Any]) -> Callable[..., Any]:
    def run(values: Any, axis: int = -1, direction: str = "ASCENDING", stable: bool = False) -> Any:
        order = ops.argsort(values if direction == "ASCENDING" else ops.negative(values), axis)
        return op(values, order, axis)

    return run


class _TopK(tuple[Any, Any]):
    values = property(lambda self: self[0])
    indices = property(lambda self: self[1])


def _segment_mean(data: Any, segment_ids: Any, num_segments: Any = None) -> Any:
    counts = ops.segment_sum(ops.ones_like(segment_ids, "float32"), segment_ids, num_segments)
    sums = ops.segment_sum(data, segment_ids, num_segments)
    return sums / ops.maximum(ops.reshape(counts, [-1] + [1] * (sums.ndim - 1)), 1.0)


def _segment_extreme(op: Callable[..., Any]) -> Callable[..., Any]:
    largest = float(np.finfo(np.float32).max)  # What an empty segment gets.

    def run(data: Any, segment_ids: Any, num_segments: Any) -> Any:
        found = op(data, segment_ids, num_segments)
        return found if is_whole(found.dtype) else ops.clip(found, -largest, largest)

    return run


def _sequence_mask(lengths: Any, maxlen: Any = None, dtype: Any = "bool") -> Any:
    if maxlen is None:
        raise Refusal("the mask's length would depend on a tensor's values; give maxlen")
    return ops.cast(np.arange(int(maxlen)) < traced(lengths)[..., None], dtype)


def _uniform(
    shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = "float32", seed: Any = None
) -> Any:
    if tf.as_dtype(dtype).is_integer:
        return ops.randint(shape, minval, maxval, dtype)
    return ops.uniform(shape, minval, 1.0 if maxval is None else maxval)


def _scan(fn: Any, elems: Any, initializer: Any = None, reverse: bool = False) -> Any:
    if initializer is None:
        elems = ops.flip(elems, 0) if reverse else traced(elems)
        found = ops.concatenate([elems[:1], _scan(fn, elems[1:], elems[0])])
        return ops.flip(found, 0) if reverse else found
    return ops.scan(lambda c, x: (fn(c, x),) * 2, initializer, elems, reverse=reverse)[1]


def _case(pred_fn_pairs: Any, default: Any = None) -> Any:
    (holds, function), *others = pred_fn_pairs
    if not others and default is None:
        return function()
    return ops.cond(holds, function, lambda: _case(others, default) if others else default())


def _switch_case(branch_index: Any, branch_fns: Any, default: Any = None) -> Any:
    if callable(next(iter(branch_fns))):
        branch_fns = enumerate(branch_fns)
    branches = sorted(dict(branch_fns).items())
    return _case([(branch_index == place, function) for place, function in branches], default)


def _bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = "int32",
) -> Any:
    if minlength is None or minlength != maxlength:
        raise Refusal("its length would depend on a tensor's values; give minlength and maxlength")
    counts = ops.bincount(
        ops.ravel(arr), weights if weights is None else ops.ravel(weights), minlength
    )
    return ops.cast(counts, dtype) if weights is None else counts


def _confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = "int32",
) -> Any:
    if num_classes is None:
        raise Refusal("its size would depend on a tensor's values; give num_classes")
    cells = ops.cast(labels, "int32") * num_classes + ops.cast(predictions, "int32")
    counts = ops.bincount(ops.ravel(cells), weights, num_classes**2)
    return ops.cast(ops.reshape(counts, [num_classes, num_classes]), dtype)


def _searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Any:
    return ops.searchsorted(traced(sorted_sequence)[..., None, :], values, side)


def _roll(input: Any, shift: Any, axis: Any) -> Any:
    if not is_traced(shift):
        return ops.roll(input, shift, axis)
    length = int(ops.shape(input)[axis])
    return ops.take(input, (np.arange(length) - traced(shift)) % length, axis)


def _convert(value: Any, dtype: Any = None, dtype_hint: Any = None) -> Any:
    return ops.convert_to_tensor(value, dtype)


def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Any:
    return ops.arange(start, limit, delta, dtype)


_UNARY = (
    "abs negative sign square sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan asin:arcsin "
    "acos:arccos atan:arctan sinh cosh tanh asinh:arcsinh acosh:arccosh atanh:arctanh erf erfc "
    "erfinv sigmoid log_sigmoid floor ceil round rint:round logical_not is_nan:isnan is_inf:isinf "
    "is_finite:isfinite real"
)
_BINARY = (
    "add subtract multiply divide truediv:divide floordiv:floor_divide floormod:mod pow:power "
    "divide_no_nan maximum minimum equal not_equal less less_equal greater greater_equal "
    "logical_and logical_or logical_xor"
)
_REDUCTIONS = (
    "reduce_sum:sum reduce_mean:mean reduce_max:max reduce_min:min reduce_prod:prod reduce_any:any "
    "reduce_all:all reduce_variance:var reduce_std:std reduce_logsumexp:logsumexp"
)

MATH: Table = {
    **by_position(_UNARY, "x"),
    **by_position(_BINARY, "x", "y"),
    **by_position("atan2:arctan2", "y", "x"),
    **by_position("softplus softsign", "features"),
    **each(_REDUCTIONS, _reduction),
    **each(
        "argmax argmin",
        lambda op: (
            lambda input, axis=None, output_type="int64": ops.cast(
                op(input, _known(axis) or 0), output_type
            )
        ),
    ),
    **each(
        "unsorted_segment_sum:segment_sum unsorted_segment_prod:segment_prod",
        lambda op: lambda data, segment_ids, num_segments: op(data, segment_ids, num_segments),
    ),
    **each("unsorted_segment_max:segment_max unsorted_segment_min:segment_min", _segment_extreme),
    **by_position("segment_sum", "data", "segment_ids"),
    "segment_mean": _segment_mean,
    "unsorted_segment_mean": _segment_mean,
    "cumsum": _cumulative(lambda x, axis: ops.cumsum(x, axis), 0),
    "cumprod": _cumulative(lambda x, axis: ops.cumprod(x, axis), 1),
    "add_n": lambda inputs: sum(map(traced, inputs)),
    "scalar_mul": lambda scalar, x: ops.multiply(scalar, x),
    "squared_difference": lambda x, y: ops.square(ops.subtract(x, y)),
    "multiply_no_nan": lambda x, y: ops.where(ops.equal(y, 0), 0.0, x) * y,
    "reciprocal_no_nan": lambda x: ops.divide_no_nan(1.0, x),
    "xlogy": lambda x, y: x * ops.log(ops.where(ops.equal(x, 0), 1.0, y)),
    "xlog1py": lambda x, y: x * ops.log1p(ops.where(ops.equal(x, 0), 0.0, y)),
    "reduce_euclidean_norm": lambda input_tensor, axis=None, keepdims=False: _norm(
        input_tensor, "euclidean", axis, keepdims
    ),
    "bincount": _bincount,
    "confusion_matrix": _confusion_matrix,
    "xdivy": lambda x, y: x / ops.where(ops.equal(x, 0), 1.0, y),
    "lgamma": lambda x: sys.modules["keras"].ops.lgamma(x),
    "count_nonzero": lambda input, axis=None, keepdims=None, dtype="int64": ops.cast(
        ops.sum(ops.not_equal(input, 0), axis, bool(keepdims)), dtype
    ),
    "l2_normalize": lambda x, axis=None, epsilon=1e-12: unit_length(traced(x), axis, epsilon),
    "top_k": lambda input, k=1, sorted=True: _TopK(ops.top_k(input, k)),
    "in_top_k": lambda targets, predictions, k: ops.in_top_k(targets, predictions, k),
}

ARRAYS: Table = {
    **by_position("reshape", "tensor", "shape"),
    **by_position("broadcast_to", "input", "shape"),
    **by_position("expand_dims", "input", "axis"),
    **by_position("concat:concatenate", "values", "axis"),
    **by_position("tile", "input", "multiples"),
    **by_position("reverse:flip", "tensor", "axis"),
    **by_position("slice", "input_", "begin", "size"),
    **by_position("cast", "x", "dtype"),
    **by_position("stop_gradient", "input"),
    **by_position("clip_by_value:clip", "t", "clip_value_min", "clip_value_max"),
    **by_position("tensordot", "a", "b", "axes"),
    **by_position("scatter_nd:scatter", "indices", "updates", "shape"),
    **by_position("rank:ndim", "input"),
    **each("zeros ones", lambda op: lambda shape, dtype="float32": op(shape, dtype)),
    **each("zeros_like ones_like", lambda op: lambda input, dtype=None: op(input, dtype)),
    **{
        f"tensor_scatter_nd_{name}": lambda tensor, indices, updates, how=how: ops.scatter_update(
            tensor, indices, updates, how
        )
        for name, how in (("update", None), ("add", "add"), ("max", "max"), ("min", "min"))
    },
    "tensor_scatter_nd_sub": lambda tensor, indices, updates: ops.scatter_update(
        tensor, indices, ops.negative(updates), "add"
    ),
    "roll": _roll,
    "searchsorted": _searchsorted,
    "realdiv": lambda x, y: ops.divide(x, y),
    "shape": _shape,
    "size": lambda input, out_type=None: ops.size(input),
    "identity": lambda input: ops.copy(input),
    "ensure_shape": lambda x, shape: x,
    "convert_to_tensor": _convert,
    "constant": lambda value, dtype=None: _convert(value, dtype),
    "is_tensor": lambda x: isinstance(x, Traced) or hasattr(x, "handle"),
    "fill": lambda dims, value: ops.full(dims, value, traced(value).dtype),
    "range": _range,
    "squeeze": lambda input, axis=None: ops.squeeze(input, axis),
    "transpose": lambda a, perm=None: ops.transpose(a, _known(perm)),
    "stack": lambda values, axis=0: ops.stack(values, axis),
    "unstack": lambda value, num=None, axis=0: ops.unstack(value, num, axis),
    "split": _split,
    "repeat": lambda input, repeats, axis=None: ops.repeat(input, _known(repeats), axis),
    "pad": lambda tensor, paddings, mode="CONSTANT", constant_values=0: ops.pad(
        tensor, paddings, mode.lower(), constant_values
    ),
    "where": lambda condition, x=None, y=None: ops.where(condition, x, y),
    "gather": _gather,
    "gather_nd": _gather_nd,
    "one_hot": _one_hot,
    "sequence_mask": _sequence_mask,
    "meshgrid": lambda *args, indexing="xy": ops.meshgrid(*args, indexing=indexing),
    "linspace": lambda start, stop, num, axis=0: ops.linspace(start, stop, num, axis=axis),
    "sort": _sort(lambda values, order, axis: ops.take_along_axis(values, order, axis)),
    "argsort": _sort(lambda values, order, axis: order),
    "einsum": lambda equation, *inputs, optimize=None: ops.einsum(equation, *inputs),
    "clip_by_norm": _clip_by_norm,
    "clip_by_global_norm": _clip_by_global_norm,
    "debugging.check_numerics": lambda tensor, message: tensor,
    "debugging.assert_all_finite": lambda x, message: x,
}

LINALG: Table = {
    **by_position("inv det cholesky", "input"),
    **by_position("solve", "matrix", "rhs"),
    "matmul": _matmul,
    "matvec": lambda a, b, transpose_a=False: _matmul(a, traced(b)[..., None], transpose_a)[..., 0],
    "matrix_transpose": lambda a: ops.swapaxes(a, -1, -2),
    "norm": _norm,
    "normalize": lambda tensor, ord="euclidean", axis=None: (
        tensor / (norm := _norm(tensor, ord, axis, True)),
        norm,
    ),
    "global_norm": _global_norm,
    "band_part": _band_part,
    "diag": _diagonal_matrices,
    "diag_part": lambda input: ops.diagonal(input, 0, -2, -1),
    "tensor_diag_part": lambda input: ops.diagonal(input),
    "slogdet": lambda input: ops.slogdet(input),
    "set_diag": _set_diag,
    "trace": lambda x: ops.trace(x, 0, -2, -1),
    "logdet": lambda matrix: ops.logdet(matrix),
}

# These functions are recorded even if no argument is traced. Draws follow from the run's seed.
ALWAYS: Table = {
    **each(
        "random.normal:normal random.truncated_normal:truncated_normal",
        lambda op: (
            lambda shape, mean=0.0, stddev=1.0, dtype=None, seed=None: op(shape, mean, stddev)
        ),
    ),
    **{f"image.{name}": function for name, function in tensorflow_image.DRAWS.items()},
    "random.uniform": _uniform,
    "random.shuffle": lambda value, seed=None: draws.permuted(value),
    "random.categorical": lambda logits, num_samples, dtype="int64", seed=None: ops.categorical(
        logits, num_samples, dtype
    ),
    "random.gamma": lambda shape, alpha, beta=None, dtype=None, seed=None: (
        ops.gamma([*lengths_in(shape), *ops.shape(alpha)], alpha) / (1.0 if beta is None else beta)
    ),
    "nn.dropout": lambda x, rate, noise_shape=None, seed=None: ops.dropout(x, rate, noise_shape),
    "cond": lambda pred, true_fn, false_fn: ops.cond(pred, true_fn, false_fn),
    "while_loop": lambda cond, body, loop_vars, maximum_iterations=None, **hints: ops.while_loop(
        cond, body, loop_vars, maximum_iterations
    ),
    "map_fn": lambda fn, elems, *signature, **hints: ops.map(fn, elems),
    "vectorized_map": lambda fn, elems, **hints: ops.map(fn, elems),
    "switch_case": _switch_case,
    "case": _case,
    "scan": _scan,
    "foldl": lambda fn, elems, initializer=None: _scan(fn, elems, initializer)[-1],
    "recompute_grad": lambda f: f,
}
