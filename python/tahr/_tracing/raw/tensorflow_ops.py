"""TensorFlow's functions. Tensors that are not traced, and other threads, get the real ones."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import tensorflow as tf

from ..._arrays import to_array
from ..._nests import leaves
from ..._patching import Patches
from .. import gradients
from ..built_in import KERAS, package_of
from ..emit import is_traced, is_whole, lengths_in, ops, positive_axis, traced
from ..escapes import while_recording
from ..library import draws
from ..library.indexing import At
from ..recorder import Refusal, active
from ..rows import whole
from ..tensor import Traced
from . import tensorflow_image
from .gradient_tape import intercept_gradient_tapes
from .tables import (
    Table,
    by_position,
    checking_options,
    each,
    has_only_lengths,
    standing_in,
    unit_length,
    with_fixed_rows,
)

_MODULES = ("", "math", "nn", "linalg", "random", "image", "signal", "debugging")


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


def _spatial(numbers: Any, rank: int, data_format: str | None) -> Any:
    """Strides or sizes, which may also be given for the batch and the channels."""
    numbers = leaves(1 if numbers is None else numbers)
    if len(numbers) == rank + 2:
        return numbers[2:] if (data_format or "").startswith("NC") else numbers[1:-1]
    return numbers * rank if len(numbers) == 1 else numbers


def _layout(data_format: str | None) -> str:
    return "channels_first" if (data_format or "").startswith("NC") else "channels_last"


def _convolution(op: Callable[..., Any]) -> Callable[..., Any]:
    def convolve(
        input: Any,
        filters: Any = None,
        strides: Any = None,
        padding: Any = "VALID",
        data_format: str | None = None,
        dilations: Any = None,
        stride: Any = None,
        filter: Any = None,
    ) -> Any:
        rank = ops.ndim(input) - 2
        if not isinstance(padding, str):
            input, padding = ops.pad(input, padding), "valid"
        steps, gaps = (_spatial(n, rank, data_format) for n in (strides or stride, dilations))
        kernel = filter if filters is None else filters
        return op(input, kernel, steps, padding, _layout(data_format), gaps)

    return convolve


def _pooling(op: Callable[..., Any]) -> Callable[..., Any]:
    def pool(input: Any, ksize: Any, strides: Any, padding: str, data_format: Any = None) -> Any:
        size, steps = (_spatial(n, ops.ndim(input) - 2, data_format) for n in (ksize, strides))
        return op(input, size, steps, padding.lower(), _layout(data_format))

    return pool


def _batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any
) -> Any:
    y = ops.subtract(x, mean) * ops.rsqrt(ops.add(variance, variance_epsilon))
    y = y if scale is None else y * scale
    return y if offset is None else y + offset


def _ctc_loss(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    blank_index: int | None = None,
) -> Any:
    logits = ops.swapaxes(logits, 0, 1) if logits_time_major else logits
    return ops.ctc_loss(labels, logits, label_length, logit_length, blank_index or 0)


def _ctc_batch_cost(y_true: Any, y_pred: Any, input_length: Any, label_length: Any) -> Any:
    logits = ops.log(ops.add(y_pred, 1e-7))
    return ops.ctc_loss(y_true, logits, label_length, input_length, -1)[:, None]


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


def _bias_add(value: Any, bias: Any, data_format: str | None = None) -> Any:
    if _layout(data_format) == "channels_first":
        bias = ops.reshape(bias, [-1] + [1] * (ops.ndim(value) - 2))
    return ops.add(value, bias)


def _conv_transpose(
    input: Any, filters: Any, output_shape: Any, strides: Any, padding: str = "SAME"
) -> Any:
    """The gradient of the convolution whose input has `output_shape`."""
    rank, lengths = ops.ndim(input) - 2, [traced(input).lengths[0], *lengths_in(output_shape)[1:]]
    steps = _spatial(strides, rank, None)
    sizes = zip(lengths[1:-1], input.lengths[1:-1], steps, ops.shape(filters), strict=False)
    y = ops.conv_transpose(input, filters, steps, "valid", None, "channels_last")
    for axis, (wanted, length, step, taps) in enumerate(sizes, 1):
        start = max(0, (length - 1) * step + taps - wanted) // 2 if padding == "SAME" else 0
        missing = max(0, start + wanted - y.lengths[axis])
        y = ops.pad(y, [[0, missing * (a == axis)] for a in range(y.ndim)])
        y = y[(slice(None),) * axis + (slice(start, start + wanted),)]
    return y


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


def _softmax_crossentropy(labels: Any, logits: Any, axis: int = -1) -> Any:
    return -ops.sum(ops.multiply(labels, ops.log_softmax(logits, axis)), axis)


def _weighted_crossentropy(labels: Any, logits: Any, pos_weight: Any) -> Any:
    y = traced(labels)
    return -(y * pos_weight * ops.log_sigmoid(logits) + (1 - y) * ops.log_sigmoid(-traced(logits)))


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

_MATH: Table = {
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

_ARRAYS: Table = {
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

_LINALG: Table = {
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

_NN: Table = {
    **by_position("relu relu6 elu selu silu", "features"),
    **each(
        "softmax log_softmax",
        lambda op: lambda logits, axis=None: op(logits, -1 if axis is None else axis),
    ),
    **each("conv1d:conv conv2d:conv conv3d:conv convolution:conv", _convolution),
    **each("depthwise_conv2d:depthwise_conv", _convolution),
    **each("max_pool max_pool1d:max_pool max_pool2d:max_pool", _pooling),
    **each("avg_pool:average_pool avg_pool1d:average_pool avg_pool2d:average_pool", _pooling),
    **each(
        "depth_to_space space_to_depth",
        lambda op: lambda input, block_size: op(input, block_size),
    ),
    "leaky_relu": lambda features, alpha=0.2: ops.leaky_relu(features, alpha),
    "gelu": lambda features, approximate=False: ops.gelu(features, approximate),
    "bias_add": _bias_add,
    "crelu": lambda features, axis=-1: ops.relu(ops.concatenate([features, -features], axis)),
    **dict.fromkeys(("conv1d_transpose", "conv2d_transpose", "conv3d_transpose"), _conv_transpose),
    "separable_conv2d": lambda input, depthwise_filter, pointwise_filter, strides, padding: (
        ops.separable_conv(
            input, depthwise_filter, pointwise_filter, strides[1:3], padding, "channels_last"
        )
    ),
    "pool": lambda input, window_shape, pooling_type, strides=None, padding="VALID": _pooling(
        ops.max_pool if pooling_type == "MAX" else ops.average_pool
    )(input, window_shape, strides, padding),
    "l2_loss": lambda t: ops.sum(ops.square(t)) / 2,
    "moments": lambda x, axes, shift=None, keepdims=False: ops.moments(x, axes, keepdims),
    "batch_normalization": _batch_normalization,
    "embedding_lookup": lambda params, ids: ops.take(params, ids, 0),
    "ctc_loss": _ctc_loss,
    "compute_average_loss": lambda per_example_loss, global_batch_size=None: (
        ops.sum(per_example_loss)
        / (ops.shape(per_example_loss)[0] if global_batch_size is None else global_batch_size)
    ),
    "softmax_cross_entropy_with_logits": _softmax_crossentropy,
    "sparse_softmax_cross_entropy_with_logits": lambda labels, logits: (
        ops.sparse_categorical_crossentropy(labels, logits, True)
    ),
    "sigmoid_cross_entropy_with_logits": lambda labels, logits: ops.binary_crossentropy(
        labels, logits, True
    ),
    "weighted_cross_entropy_with_logits": _weighted_crossentropy,
}

# These functions are recorded even if no argument is traced. Draws follow from the run's seed.
_ALWAYS: Table = {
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

_ADVICE = {
    **dict.fromkeys(
        ("py_function", "numpy_function"),
        "Python cannot run inside a step; write it with ops, or move it into the data",
    ),
    "boolean_mask": "its shape would depend on values; use tf.where(mask, x, 0)",
    "print": "a step cannot print; return the value among its logs",
}


_OF_OPERATORS = {
    "__operators__.add": "add",
    "__operators__.eq": "equal",
    "__operators__.ne": "not_equal",
    "floor_div": "math.floordiv",
}


def _find(path: str) -> Any:
    names = path.split(".") if path else ()
    return functools.reduce(lambda owner, name: getattr(owner, name, None), names, tf)


def _without_name(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, name: Any = None, **options: Any) -> Any:
        return function(*arguments, **options)

    return call


class _Unknown(Refusal):
    """Of a type of its own, or the failure to convert a tensor would be taken for the cause."""


def _refusal(name: str) -> Refusal:
    advice = _ADVICE.get(name, "write it with the functions of keras.ops")
    if "assert_" in name.lower() or name.endswith("Assert"):
        advice = "a step cannot raise an error; check the data before it"
    return _Unknown(f"tf.{name} is not supported: {advice}")


@functools.cache
def _stand_ins() -> dict[int, tuple[Callable[..., Any], bool]]:
    """By the id of TensorFlow's function: our stand-in, and whether it takes real tensors too."""

    def refusing(name: str) -> Callable[..., Any]:
        def refuse(*arguments: Any, **options: Any) -> None:
            raise _refusal(name)

        return refuse

    tables = {
        "math.": _MATH,
        "": _ARRAYS,
        "linalg.": _LINALG,
        "nn.": _NN,
        "image.": tensorflow_image.FUNCTIONS,
    }
    paths = {prefix + name: f for prefix, table in tables.items() for name, f in table.items()}
    paths |= _ALWAYS | {name: refusing(name) for name in _ADVICE}
    found = {}
    for path, function in paths.items():
        theirs = _find(path)
        function = _without_name(checking_options(f"tf.{path}", theirs, function))
        while theirs is not None:  # The dispatcher is given one from inside its decorators.
            found[id(theirs)] = function, path in _ALWAYS
            theirs = getattr(theirs, "__wrapped__", None)
    return found


def call_by_symbol(symbol: str, arguments: Any, options: dict[str, Any]) -> Any:
    """Calls a TensorFlow function that stands between the layers of a Keras 2 Functional model."""
    path = symbol.removeprefix("compat.v1.")
    original = _find(_OF_OPERATORS.get(path, path))
    function, _ = _stand_ins().get(id(getattr(original, "_tahr_original", original)), (None, 0))
    if function is None:
        raise _refusal(symbol)
    # TensorFlow passes on the defaults of options that ours lack.
    given = {key: x for key, x in options.items() if x is not None and x is not False}
    return function(*arguments, **given)


@functools.cache
def _replacements() -> list[tuple[Any, str, Any]]:
    found = []
    # Keras 2's own code calls those of compat.v2.
    paths = [*_MODULES, *(f"compat.v2.{name}".rstrip(".") for name in _MODULES)]
    for module in dict.fromkeys(map(_find, paths)):
        for name, function in list(vars(module).items()):
            if id(function) in _stand_ins():
                replacement: Any = standing_in(function, *_stand_ins()[id(function)])
                replacement._tahr_original = function
                found.append((module, name, replacement))
    return found


class _Dispatcher(tf.__internal__.dispatch.GlobalOpDispatcher):
    """TensorFlow asks it when a function cannot take its arguments, whatever name that goes by."""

    def handle(self, op: Any, args: Any, kwargs: Any) -> Any:
        function, always = _stand_ins().get(id(op), (None, False))
        if not active() or not (always or is_traced((args, kwargs))):
            return self.NOT_SUPPORTED
        if function is not None:
            return function(*args, **kwargs)
        if package_of(op.__module__) in KERAS:  # Its code was recorded, and has its own error.
            return self.NOT_SUPPORTED
        if has_only_lengths((args, kwargs)):
            return with_fixed_rows(op, args, kwargs)
        raise _refusal(_public_name(op))


def _public_name(op: Any) -> str:
    inner = inspect.unwrap(op)
    for path in reversed(_MODULES):
        for name, function in vars(_find(path)).items():
            if isinstance(function, FunctionType) and inspect.unwrap(function) is inner:
                return f"{path}.{name}".lstrip(".")
    return f"compat.v1.{op.__name__}"


def _intercept_objects(patches: Patches) -> None:
    """The methods of tf.random.Generator, and the writes to a part of a variable."""

    def replace(kind: type, name: str, ours: Callable[..., Any]) -> None:
        patches.set(kind, name, while_recording(_without_name(ours), getattr(kind, name)))

    for name in ("normal", "truncated_normal", "uniform"):
        draw = _ALWAYS[f"random.{name}"]
        replace(tf.random.Generator, name, lambda _, *given, f=draw, **named: f(*given, **named))

    def scatter(how: str, variable: Any, indices: Any, updates: Any) -> Any:
        return variable.assign(_ARRAYS[f"tensor_scatter_nd_{how}"](variable, indices, updates))

    def scatter_rows(how: str, variable: Any, sparse_delta: Any) -> Any:
        return scatter(how, variable, traced(sparse_delta.indices)[..., None], sparse_delta.values)

    kind = sys.modules["tensorflow.python.ops.resource_variable_ops"].ResourceVariable
    for how in ("update", "add", "sub", "max", "min"):
        for name, method in ((f"scatter_nd_{how}", scatter), (f"scatter_{how}", scatter_rows)):
            replace(kind, name, functools.partial(method, how))

    def part(variable: Any, key: Any) -> Any:
        result = traced(variable)[key]
        result.assign = lambda value: variable.assign(At(traced(variable))[key].set(whole(value)))
        return result

    replace(kind, "__getitem__", part)


def intercept(patches: Patches) -> None:
    for module, name, function in _replacements():
        patches.set(module, name, function)
    dispatch = sys.modules["tensorflow.python.util.dispatch"]
    patches.set(dispatch, "_GLOBAL_DISPATCHERS", [_Dispatcher(), *dispatch._GLOBAL_DISPATCHERS])
    custom = sys.modules["tensorflow.python.ops.custom_gradient"]
    decorated = while_recording(gradients.custom_gradient, custom._eager_mode_decorator)
    patches.set(custom, "_eager_mode_decorator", decorated)
    for name in (
        "keras._tf_keras.keras.backend",
        "tf_keras.backend",
        "tf_keras.api._v2.keras.backend",
    ):
        if original := getattr(sys.modules.get(name), "ctc_batch_cost", None):
            patches.set(sys.modules[name], "ctc_batch_cost", standing_in(original, _ctc_batch_cost))
    _intercept_objects(patches)
    intercept_gradient_tapes(patches)
