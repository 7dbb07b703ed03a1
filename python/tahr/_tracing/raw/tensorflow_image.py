"""The functions of tf.image. They take one image or a batch, with the channels last."""

from typing import Any

import numpy as np

from ..emit import lengths_in, ops, traced
from ..recorder import Refusal
from .tables import Table, each


def _resize(images: Any, size: Any, method: str = "bilinear", antialias: bool = False) -> Any:
    return ops.resize(images, size, "channels_last", interpolation=method, antialias=antialias)


def _extract_patches(images: Any, sizes: Any, strides: Any, rates: Any, padding: str) -> Any:
    return ops.extract_patches(
        images, sizes[1:3], strides[1:3], rates[1:3], padding, "channels_last"
    )


def _ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Any:
    a, b = _floats(img1), _floats(img2)
    bell = np.exp(-0.5 * ((np.arange(filter_size) - (filter_size - 1) / 2) / filter_sigma) ** 2)
    window = np.outer(bell, bell)[:, :, None, None] / bell.sum() ** 2
    kernel = np.tile(window, (1, 1, a.lengths[-1], 1))

    def mean(x: Any) -> Any:
        images = ops.reshape(x, [-1, *x.lengths[-3:]])
        return ops.depthwise_conv(images, kernel, 1, "valid", "channels_last")

    mean_a, mean_b = mean(a), mean(b)
    product, squares = 2 * mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    c1, c2 = (k1 * max_val) ** 2, (k2 * max_val) ** 2
    luminance = (product + c1) / (squares + c1)
    structure = (2 * mean(a * b) - product + c2) / (mean(a * a + b * b) - squares + c2)
    return ops.reshape(ops.mean(luminance * structure, (1, 2, 3)), a.lengths[:-3])


def _floats(image: Any) -> Any:
    if traced(image).dtype != "float32":
        raise Refusal("this function of tf.image is supported only for floats; cast the image")
    return traced(image)


def _image_gradients(image: Any) -> tuple[Any, ...]:
    return tuple(
        ops.pad(ops.diff(image, 1, axis), [[0, int(a == axis)] for a in range(4)])
        for axis in (1, 2)
    )


def _adjust_contrast(images: Any, contrast_factor: Any) -> Any:
    mean = ops.mean(_floats(images), (-3, -2), True)
    return (images - mean) * contrast_factor + mean


def _adjust_colour(image: Any, turn: Any, factor: Any) -> Any:
    hue, saturation, value = ops.unstack(ops.rgb_to_hsv(_floats(image), "channels_last"), axis=-1)
    changed = [(hue + turn) % 1.0, ops.clip(saturation * factor, 0.0, 1.0), value]
    return ops.hsv_to_rgb(ops.stack(changed, -1), "channels_last")


def _standardized(image: Any) -> Any:
    x = ops.cast(image, "float32")
    mean, variance = ops.moments(x, (-3, -2, -1), True)
    return (x - mean) / ops.maximum(ops.sqrt(variance), np.prod(x.lengths[-3:]) ** -0.5)


def _crop(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Any:
    *rows, _, _, channels = ops.shape(image)
    starts = [*[0] * len(rows), offset_height, offset_width, 0]
    return ops.slice(image, starts, [*rows, target_height, target_width, channels])


def _pad(
    image: Any, offset_height: int, offset_width: int, target_height: int, target_width: int
) -> Any:
    *rows, height, width, _ = ops.shape(image)
    down = [offset_height, target_height - height - offset_height]
    across = [offset_width, target_width - width - offset_width]
    return ops.pad(image, [*[[0, 0]] * len(rows), down, across, [0, 0]])


def _flipped_at_random(image: Any, axis: int) -> Any:
    draws = ops.uniform([*ops.shape(image)[:-3], 1, 1, 1])
    return ops.where(draws < 0.5, ops.flip(image, axis), image)


def _random_crop(value: Any, size: Any, seed: Any = None) -> Any:
    pairs = zip(ops.shape(value), lengths_in(size), strict=True)
    starts = [0 if n == kept else ops.randint((), 0, int(n) - int(kept) + 1) for n, kept in pairs]
    return ops.slice(value, starts, size)


FUNCTIONS: Table = {
    **each(
        "rgb_to_grayscale rgb_to_hsv hsv_to_rgb sobel_edges",
        lambda op: lambda images: op(images, "channels_last"),
    ),
    "grayscale_to_rgb": lambda images: ops.repeat(images, 3, -1),
    "resize": _resize,
    "extract_patches": _extract_patches,
    "crop_to_bounding_box": _crop,
    "pad_to_bounding_box": _pad,
    "flip_left_right": lambda image: ops.flip(image, -2),
    "flip_up_down": lambda image: ops.flip(image, -3),
    "rot90": lambda image, k=1: ops.rot90(image, k, (-3, -2)),
    "transpose": lambda image: ops.swapaxes(image, -3, -2),
    "adjust_brightness": lambda image, delta: _floats(image) + delta,
    "adjust_contrast": _adjust_contrast,
    "adjust_hue": lambda image, delta: _adjust_colour(image, delta, 1.0),
    "adjust_saturation": lambda image, saturation_factor: _adjust_colour(
        image, 0.0, saturation_factor
    ),
    "per_image_standardization": _standardized,
    "image_gradients": _image_gradients,
    "ssim": _ssim,
    "psnr": lambda a, b, max_val: (
        10 * ops.log10(max_val**2 / ops.mean(ops.square(ops.subtract(a, b)), (-3, -2, -1)))
    ),
}

# As in TensorFlow, all but the flips draw once for the whole batch.
DRAWS: Table = {
    "random_flip_left_right": lambda image, seed=None: _flipped_at_random(image, -2),
    "random_flip_up_down": lambda image, seed=None: _flipped_at_random(image, -3),
    "random_crop": _random_crop,
    "random_brightness": lambda image, max_delta, seed=None: (
        _floats(image) + ops.uniform((), -max_delta, max_delta)
    ),
    "random_contrast": lambda image, lower, upper, seed=None: _adjust_contrast(
        image, ops.uniform((), lower, upper)
    ),
    "random_hue": lambda image, max_delta, seed=None: _adjust_colour(
        image, ops.uniform((), -max_delta, max_delta), 1.0
    ),
    "random_saturation": lambda image, lower, upper, seed=None: _adjust_colour(
        image, 0.0, ops.uniform((), lower, upper)
    ),
}
