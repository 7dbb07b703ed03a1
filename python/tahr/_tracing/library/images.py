"""Colours, filters, geometry and windows."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import keras
import numpy as np

from ..emit import lengths_in, op, ops, traced
from ..recorder import Refusal, current
from ..tensor import OPS
from .indexing import add_along

_ORDERS = {"nearest": 0, "bilinear": 1}


def _channels_first(data_format: str | None) -> bool:
    return (data_format or keras.config.image_data_format()) == "channels_first"


def _on_images(function: Callable[..., Any]) -> Callable[..., Any]:
    """Registers a function of a batch of images with their channels last."""
    positional = function.__code__.co_argcount

    @wraps(function)
    def general(images: Any, *given: Any, data_format: str | None = None, **options: Any) -> Any:
        if len(given) == positional:
            *given, data_format = given  # type: ignore[assignment]
        x = traced(images)
        is_single, moves = x.ndim == 3, _channels_first(data_format)
        x = x[None] if is_single else x
        y = function(ops.moveaxis(x, 1, 3) if moves else x, *given, **options)
        y = ops.moveaxis(y, 3, 1) if moves else y
        return y[0] if is_single else y

    OPS[function.__name__] = general
    return function


@_on_images
def rgb_to_grayscale(x: Any) -> Any:
    if x.lengths[-1] == 1:
        return x
    return ops.cast(ops.sum(x * np.array([0.2989, 0.587, 0.114]), -1, True), x.dtype)


@_on_images
def rgb_to_hsv(x: Any) -> Any:
    red, green, blue = ops.unstack(x, axis=-1)
    value = ops.maximum(ops.maximum(red, green), blue)
    spread = value - ops.minimum(ops.minimum(red, green), blue)
    span = 6 * ops.where(spread > 0, spread, 1.0)
    hue = ops.select(
        [spread <= 0, value == red, value == green],
        [0.0, (green - blue) / span, (blue - red) / span + 1 / 3],
        (red - green) / span + 2 / 3,
    )
    saturation = ops.where(value > 0, spread / ops.where(value > 0, value, 1.0), 0.0)
    return ops.stack([ops.where(hue < 0, hue + 1, hue), saturation, value], -1)


@_on_images
def hsv_to_rgb(x: Any) -> Any:
    hue, saturation, value = x[..., :1], x[..., 1:2], x[..., 2:]
    distance = abs(hue % 1.0 * 6 - np.array([3.0, 2.0, 4.0]))
    pure = ops.clip(distance * np.array([1.0, -1.0, -1.0]) + np.array([-1.0, 2.0, 2.0]), 0.0, 1.0)
    return value * (1 - saturation + saturation * pure)


def _filtered(x: Any, kernel: Any) -> Any:
    """Filters each channel by itself, with zeros around it."""
    each = ops.broadcast_to(traced(kernel)[:, :, None, None], [*ops.shape(kernel), x.lengths[3], 1])
    return ops.depthwise_conv(ops.cast(x, "float32"), each, 1, "same", "channels_last")


@_on_images
def gaussian_blur(x: Any, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0)) -> Any:
    for axis, size in enumerate(lengths_in(kernel_size)):
        bell = ops.softmax(
            -0.5 * ops.square((np.arange(size) - (size - 1) / 2) / traced(sigma)[axis])
        )
        x = _filtered(x, ops.expand_dims(bell, 1 - axis))
    return x


@_on_images
def sobel_edges(x: Any) -> Any:
    down = np.outer([-1.0, 0.0, 1.0], [1.0, 2.0, 1.0])
    if current().framework != "tensorflow":
        return ops.stack([_filtered(x, down), _filtered(x, down.T)], -1)
    x = ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "reflect")
    return ops.stack([_filtered(x, down), _filtered(x, down.T)], -1)[:, 1:-1, 1:-1]


def _inside(index: Any, length: int, fill_mode: str) -> Any:
    """The place that stands for `index` on an axis that is continued as `fill_mode` says."""
    if fill_mode == "wrap":
        return index % length
    if fill_mode == "reflect":
        turn = index % (2 * length)
        return ops.minimum(turn, 2 * length - 1 - turn)
    if fill_mode == "mirror" and length > 1:
        turn = index % (2 * length - 2)
        return ops.minimum(turn, 2 * length - 2 - turn)
    if fill_mode not in ("constant", "nearest", "mirror"):
        raise Refusal(f"the fill_mode '{fill_mode}' is not supported")
    return ops.clip(index, 0, length - 1)


def _interpolate(
    read: Callable[[Any], Any],
    lengths: Sequence[int],
    coordinates: Sequence[Any],
    order: int,
    fill_mode: str,
    fill_value: Any,
) -> Any:
    """`read` gives the values at places in the flattened array."""

    def neighbours(coordinate: Any) -> list[tuple[Any, Any]]:
        at = ops.cast(coordinate, "float32")
        if order == 0:
            return [(ops.cast(ops.sign(at) * ops.floor(abs(at) + 0.5), "int32"), 1.0)]
        low = ops.floor(at)
        index = ops.cast(low, "int32")
        return [(index, 1 - (at - low)), (index + 1, at - low)]

    total: Any = 0.0
    for corner in itertools.product(*map(neighbours, coordinates)):
        flat: Any = 0
        is_real: Any = True
        for (index, _), length in zip(corner, lengths, strict=True):
            place = _inside(index, length, fill_mode)
            flat, is_real = flat * length + place, (place == index) & is_real
        flat.bound = math.prod(lengths)
        values = (
            ops.where(is_real, read(flat), fill_value) if fill_mode == "constant" else read(flat)
        )
        total = total + values * math.prod(weight for _, weight in corner)
    return total


@op()
def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: Any = 0.0
) -> Any:
    lengths = [int(n) for n in ops.shape(inputs)]
    read = partial(ops.take, ops.reshape(inputs, [math.prod(lengths)]), axis=0)
    each = coordinates if isinstance(coordinates, list | tuple) else ops.unstack(coordinates)
    return _interpolate(read, lengths, each, order, fill_mode, fill_value)


def _moved(x: Any, source: Callable[[Any, Any], Any], interpolation: str, *fill: Any) -> Any:
    """`source` gives the row and column that each pixel is read from, as [batch, pixels, 1]."""
    rows, height, width, channels = x.lengths
    pixels = ops.reshape(ops.cast(x, "float32"), [rows, height * width, channels])
    down, across = np.indices((height, width), "float32").reshape(2, 1, -1, 1)
    read = partial(ops.take_along_axis, pixels, axis=1)
    y = _interpolate(read, (height, width), source(down, across), _ORDERS[interpolation], *fill)
    return ops.reshape(y if x.dtype == "float32" else ops.cast(ops.round(y), x.dtype), x.lengths)


@_on_images
def affine_transform(
    x: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
) -> Any:
    terms = ops.unstack(ops.reshape(ops.cast(transform, "float32"), [-1, 1, 1, 8]), axis=-1)

    def source(down: Any, across: Any) -> tuple[Any, Any]:
        depth = terms[6] * across + terms[7] * down + 1
        row = terms[3] * across + terms[4] * down + terms[5]
        return row / depth, (terms[0] * across + terms[1] * down + terms[2]) / depth

    return _moved(x, source, interpolation, fill_mode, fill_value)


@_on_images
def perspective_transform(
    x: Any, start_points: Any, end_points: Any, interpolation: str = "bilinear", fill_value: Any = 0
) -> Any:
    start, end = (
        ops.reshape(ops.cast(p, "float32"), [-1, 4, 2]) for p in (start_points, end_points)
    )
    plane = ops.pad(end, [[0, 0], [0, 0], [0, 1]], constant_values=1)
    nothing = ops.zeros_like(plane)
    equations = [
        ops.concatenate([plane, nothing, -start[..., :1] * end], -1),
        ops.concatenate([nothing, plane, -start[..., 1:] * end], -1),
    ]
    targets = ops.concatenate([start[..., 0], start[..., 1]], -1)
    transform = ops.solve(ops.concatenate(equations, 1), targets)
    return affine_transform(x, transform, interpolation, "constant", fill_value)


@_on_images
def elastic_transform(
    x: Any,
    alpha: Any = 20.0,
    sigma: Any = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: Any = 0.0,
    seed: Any = None,
) -> Any:
    rows, height, width, _ = x.lengths
    noise = ops.normal([rows, height, width, 2], 0.0, sigma, seed=seed)
    shifts = gaussian_blur(noise, [int(6 * sigma) | 1] * 2, (sigma, sigma)) * alpha
    shifts = ops.reshape(shifts, [rows, height * width, 2])

    def source(down: Any, across: Any) -> tuple[Any, Any]:
        return shifts[..., :1] + down, shifts[..., 1:] + across

    return _moved(x, source, interpolation, fill_mode, fill_value)


def _adaptive_pool(is_mean: bool, inputs: Any, output_size: Any, data_format: Any = None) -> Any:
    x = traced(inputs)
    sizes = np.broadcast_to(output_size, x.ndim - 2)
    for axis, size in enumerate(sizes, 2 if _channels_first(data_format) else 1):
        length, cells = x.lengths[axis], np.arange(size)[:, None]
        starts, ends = cells * length // size, -(-(cells + 1) * length // size)
        places = starts + np.arange((ends - starts).max())
        windows = ops.take(x, np.minimum(places, ends - 1), axis)
        is_real = np.reshape(places < ends, places.shape + (1,) * (x.ndim - axis - 1))
        if is_mean:
            shares = is_real / is_real.sum(1, keepdims=True)
            x = ops.sum(ops.where(is_real, windows, 0.0) * shares, axis + 1)
        else:
            x = ops.max(ops.where(is_real, windows, -math.inf), axis + 1)
    return x


OPS["adaptive_average_pool"] = partial(_adaptive_pool, True)
OPS["adaptive_max_pool"] = partial(_adaptive_pool, False)


def _patch_places(size: Any, *window: Any) -> tuple[Any, Any]:
    """The pixel of the padded image that each tap reads, as [taps, patches]; and that padding."""
    taps, dilation, padding, stride = (np.broadcast_to(pair, 2) for pair in window)
    padded = np.add(size, 2 * padding)
    pixels = np.arange(padded.prod()).reshape(padded)
    spans = np.lib.stride_tricks.sliding_window_view(pixels, tuple((taps - 1) * dilation + 1))
    patches = spans[:: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    return patches.reshape(-1, taps.prod()).T, padding.tolist()


@op()
def unfold(
    input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    rows, channels, *size = ops.shape(input)
    places, (down, across) = _patch_places(size, kernel_size, dilation, padding, stride)
    x = ops.pad(input, [[0, 0], [0, 0], [down] * 2, [across] * 2])
    patches = ops.take(ops.reshape(x, [rows, channels, -1]), places, -1)
    return ops.reshape(patches, [rows, -1, places.shape[1]])


@op()
def fold(
    x: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    height, width = np.broadcast_to(output_size, 2).tolist()
    places, (down, across) = _patch_places((height, width), kernel_size, dilation, padding, stride)
    flat = ops.reshape(x, [ops.shape(x)[0], -1, places.size])
    padded = (height + 2 * down, width + 2 * across)
    sums = add_along(flat, ops.broadcast_to(places.ravel(), flat.lengths), math.prod(padded))
    image = ops.reshape(sums, [*flat.lengths[:2], *padded])
    return image[:, :, down : down + height, across : across + width]


@op()
def depth_to_space(x: Any, block_size: int, data_format: str = "channels_last") -> Any:
    rows, a, b, c = ops.shape(x)
    side = block_size
    if data_format == "channels_last":
        blocks = ops.swapaxes(ops.reshape(x, [rows, a, b, side, side, -1]), 2, 3)
        return ops.reshape(blocks, [rows, a * side, b * side, -1])
    blocks = ops.transpose(ops.reshape(x, [rows, -1, side, side, b, c]), (0, 1, 4, 2, 5, 3))
    return ops.reshape(blocks, [rows, -1, b * side, c * side])


@op()
def space_to_depth(x: Any, block_size: int, data_format: str = "channels_last") -> Any:
    rows, a, b, c = ops.shape(x)
    side = block_size
    if data_format == "channels_last":
        blocks = ops.swapaxes(ops.reshape(x, [rows, a // side, side, b // side, side, c]), 2, 3)
        return ops.reshape(blocks, [rows, a // side, b // side, -1])
    blocks = ops.reshape(x, [rows, a, b // side, side, c // side, side])
    return ops.reshape(ops.transpose(blocks, (0, 1, 3, 5, 2, 4)), [rows, -1, b // side, c // side])
