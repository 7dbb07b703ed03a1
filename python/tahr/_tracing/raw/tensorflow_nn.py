"""The functions of tf.nn, written with the traced ops."""

from collections.abc import Callable
from typing import Any

from ..._nests import leaves
from ..emit import lengths_in, ops, traced
from .tables import (
    Table,
    by_position,
    each,
)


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


def ctc_batch_cost(y_true: Any, y_pred: Any, input_length: Any, label_length: Any) -> Any:
    logits = ops.log(ops.add(y_pred, 1e-7))
    return ops.ctc_loss(y_true, logits, label_length, input_length, -1)[:, None]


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


def _softmax_crossentropy(labels: Any, logits: Any, axis: int = -1) -> Any:
    return -ops.sum(ops.multiply(labels, ops.log_softmax(logits, axis)), axis)


def _weighted_crossentropy(labels: Any, logits: Any, pos_weight: Any) -> Any:
    y = traced(labels)
    return -(y * pos_weight * ops.log_sigmoid(logits) + (1 - y) * ops.log_sigmoid(-traced(logits)))


FUNCTIONS: Table = {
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
