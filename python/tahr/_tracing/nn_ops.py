"""The ops of keras.ops.nn, keras.ops.image and keras.random. Their arguments are the back end's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras

from .._arrays import to_json
from . import dialects
from .emit import (
    along,
    emit,
    emit_all,
    emit_elementwise,
    inner_axis,
    lengths_in,
    op,
    traced,
    view,
    within_rows,
)
from .limits import check_ahead
from .math_ops import FLOAT, cast
from .recorder import NO_VALUE, Refusal, current
from .rows import over_rows
from .seeds import draws
from .shape_ops import moveaxis, repeat, reshape, stack, unstack
from .tensor import OPS, Traced


def _activation(name: str, parameters: list[str]) -> Callable[..., Traced]:
    def activate(x: Any, *given: Any, **settings: Any) -> Traced:
        dtype = None if name == "relu" else FLOAT
        return emit(name, x, dtype, **dict(zip(parameters, given, strict=False)), **settings)

    return activate


for _signature in (
    *("relu", "relu6", "hard_sigmoid", "log_sigmoid", "sparse_sigmoid", "silu"),
    *("hard_silu", "selu", "softplus", "sparse_plus", "softsign", "hard_tanh", "tanh_shrink"),
    *("gelu approximate", "celu alpha", "elu alpha", "squareplus b"),
    *("hard_shrink threshold", "soft_shrink threshold", "threshold threshold default_value"),
):
    _name, *_parameters = _signature.split()
    OPS[_name] = _activation(_name, _parameters)


OPS["leaky_relu"] = dialects.leaky_relu


@op()
def sigmoid(x: Any) -> Traced:
    result = emit("sigmoid", x, FLOAT)
    result.logits, result.raw_op = partial(traced, x), "sigmoid"
    return result


@op()
def softmax(x: Any, axis: int | None = -1) -> Traced:
    result = _along_axis("softmax", x, axis)
    result.logits, result.raw_op = partial(traced, x), "softmax"
    return result


def _along_axis(function: str, x: Any, axis: int | None = -1) -> Traced:
    if axis is None:
        return reshape(along(function, reshape(x, [-1]), 0, FLOAT), traced(x).lengths)
    return along(function, x, axis, FLOAT)


for _name in ("log_softmax", "sparsemax", "glu"):
    OPS[_name] = partial(_along_axis, _name)


@op()
def one_hot(
    x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Any:
    codes = within_rows("one_hot", [("x", x)], FLOAT, num_classes=int(num_classes))[0]
    return cast(moveaxis(codes, -1, axis), dtype or FLOAT)


@op()
def multi_hot(
    x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Any:
    return OPS["max"](one_hot(x, num_classes, axis, dtype), min(1, traced(x).ndim - 1))


def _crossentropy(
    function: str, target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Traced:
    output, from_logits = dialects.for_crossentropy(output, from_logits, function)
    compared = [("target", target), ("output", output)]
    settings = {"from_logits": from_logits, "axis": inner_axis(output, axis)}
    if function.startswith("sparse"):
        # On JAX a negative label has no loss, and so serves as padding.
        least = -(2**31) if current().framework == "jax" else 0
        check_ahead(traced(target), least, output.lengths[axis] - 1, "label")
    return within_rows(function, compared, FLOAT, epsilon=current().epsilon, **settings)[0]


for _name in ("categorical_crossentropy", "sparse_categorical_crossentropy"):
    OPS[_name] = partial(_crossentropy, _name)


@op()
def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Traced:
    output, from_logits = dialects.for_crossentropy(output, from_logits, "binary_crossentropy")
    compared = [("target", target), ("output", output)]
    settings = {"from_logits": from_logits, "epsilon": current().epsilon}
    return emit_elementwise("binary_crossentropy", compared, FLOAT, **settings)


def _given(**operands: Any) -> list[tuple[str, Any]]:
    return [(name, x) for name, x in operands.items() if x is not None]


@op()
def moments(x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False) -> Any:
    return OPS["mean"](x, axes, keepdims), OPS["var"](x, axes, keepdims)


@op()
def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    axis: int,
    offset: Any = None,
    scale: Any = None,
    epsilon: float = 1e-3,
) -> Traced:
    operands = _given(
        x=moveaxis(x, axis, -1), mean=mean, variance=variance, offset=offset, scale=scale
    )
    return moveaxis(
        emit_elementwise("batch_normalization", operands, FLOAT, epsilon=epsilon), -1, axis
    )


@op()
def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: Any = None,
    attn_logits_soft_cap: Any = None,
) -> Traced:
    if attn_logits_soft_cap is not None:
        raise Refusal("attn_logits_soft_cap is not supported")
    groups = traced(query).lengths[2] // traced(key).lengths[2]
    key, value = (repeat(x, groups, 2) for x in (key, value))
    operands = _given(query=query, key=key, value=value, bias=bias, mask=mask, scale=scale)
    return emit_all("dot_product_attention", operands, FLOAT, is_causal=bool(is_causal))[0]


def _on_images(function: Callable[[Traced], Traced], x: Any, data_format: str | None) -> Traced:
    if (data_format or keras.config.image_data_format()) == "channels_last":
        return _on_whole_rows(function, traced(x))
    return moveaxis(_on_whole_rows(function, moveaxis(x, 1, -1)), -1, 1)


def _on_whole_rows(function: Callable[[Traced], Traced], x: Traced) -> Traced:
    """Where code has merged frames into the batch, they are taken one at a time."""
    if not x.batched:
        return over_rows(partial(_on_whole_rows, function), x)
    if not x.folded:
        return function(x)
    frames = stack([function(frame) for frame in unstack(view(x, x.dims), axis=1)], 1)
    return view(frames, frames.dims, folded=True)


@op()
def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Traced:
    settings = {"strides": strides, "dilations": dilation_rate, "padding": padding.lower()}
    return _on_images(
        lambda x: emit_all("conv", [("x", x), ("filter", kernel)], FLOAT, **settings)[0],
        inputs,
        data_format,
    )


@op()
def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Traced:
    settings = {"strides": strides, "dilations": dilation_rate, "padding": padding.lower()}
    settings |= {"transposed": True, "output_padding": output_padding}
    return _on_images(
        lambda x: emit_all("conv", [("x", x), ("filter", kernel)], FLOAT, **settings)[0],
        inputs,
        data_format,
    )


@op()
def depthwise_conv(inputs: Any, kernel: Any, *arguments: Any, **options: Any) -> Traced:
    in_groups = reshape(kernel, [*traced(kernel).lengths[:-2], 1, -1])
    return conv(inputs, in_groups, *arguments, **options)


@op()
def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Traced:
    apart = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(apart, pointwise_kernel, data_format=data_format)


def _layer(class_name: str, x: Traced, **config: Any) -> Traced:
    """What that layer, which has no weights, makes of x."""
    recorder = current()
    spec = to_json({"class_name": class_name, "config": config})
    made, _ = recorder.write(
        "call", spec, recorder.keras_version, [], [x.id], [NO_VALUE], [], "null", False
    )
    return Traced(made, recorder.plan.tape.shape(made), FLOAT)


def _pool(
    kind: str,
    inputs: Any,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Traced:
    name = f"{kind}Pooling{traced(inputs).ndim - 2}D"
    pool = partial(_layer, name, pool_size=pool_size, strides=strides, padding=padding)
    return _on_images(pool, inputs, data_format)


OPS["max_pool"] = partial(_pool, "Max")
OPS["average_pool"] = partial(_pool, "Average")


@op()
def resize(images: Any, size: Any, data_format: str | None = None, **options: Any) -> Traced:
    if traced(images).ndim == 3:
        return resize(traced(images)[None], size, data_format, **options)[0]
    height, width = lengths_in(size)
    return _on_images(
        partial(_layer, "Resizing", height=height, width=width, **options), images, data_format
    )


@op("_extract_patches")
def extract_patches(
    images: Any,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Traced:
    settings = {"size": size, "strides": strides or size, "dilation_rate": dilation_rate}
    return _on_images(
        lambda x: emit_all(
            "extract_patches", [("images", x)], FLOAT, padding=padding.lower(), **settings
        )[0],
        images,
        data_format,
    )


@op()
def uniform(
    shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Any:
    return draws("uniform", shape, seed) * (maxval - minval) + minval


@op()
def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Any:
    return draws("normal", shape, seed) * stddev + mean


@op()
def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Any = None) -> Any:
    drawn = OPS["floor"](uniform(shape, minval, maxval, seed=seed))
    return cast(OPS["minimum"](drawn, maxval - 1), dtype)


@op()
def dropout(inputs: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Any:
    x: Any = traced(inputs)
    if not isinstance(rate, Traced) and rate == 0:
        return x
    wanted = noise_shape or [None] * x.ndim
    lengths = [own if n is None else n for own, n in zip(x.lengths, wanted, strict=True)]
    operands = _given(x=x, draws=uniform(lengths, seed=seed), rate=rate)
    return emit_elementwise("dropout", operands, FLOAT)
