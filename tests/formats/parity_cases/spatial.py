"""Windows, borders and resampling in one to three dimensions, and the preprocessing layers."""

import keras
from formats.parity_cases.case import FIRST, Case, chain, text
from keras import layers, optimizers


def branches(shape, make_layers, **layout):
    """Each layer by itself, behind one that is trained through them all."""

    def model():
        source = keras.Input(shape)
        stem = getattr(layers, f"Conv{len(shape) - 1}D")(6, 1, activation="tanh", **layout)(source)
        ends = [layers.Flatten()(layer(stem)) for layer in make_layers(**layout)]
        return keras.Model(source, layers.Concatenate()(ends))

    return Case(model, optimizer=lambda: optimizers.SGD(0.5))


def sequences(**layout):
    return [
        layers.Conv1D(5, 3, padding="causal", dilation_rate=2, activation="relu", **layout),
        layers.Conv1D(4, 4, 3, "same", groups=2, **layout),
        layers.Conv1D(3, 2, 2, "causal", **layout),
        layers.Conv1DTranspose(3, 2, 3, **layout),
        layers.Conv1DTranspose(2, 4, 2, "same", output_padding=1, **layout),
        layers.DepthwiseConv1D(3, 2, "same", depth_multiplier=2, **layout),
        layers.SeparableConv1D(5, 3, dilation_rate=2, **layout),
        layers.MaxPooling1D(3, 2, "same", **layout),
        layers.AveragePooling1D(4, 3, "same", **layout),
        layers.GlobalMaxPooling1D(keepdims=True, **layout),
        layers.GlobalAveragePooling1D(**layout),
        layers.ZeroPadding1D((0, 2), **layout),
        layers.Cropping1D((2, 1)),
        layers.UpSampling1D(3),
        layers.SpatialDropout1D(0.0),
    ]


def images(**layout):
    return [
        layers.Conv2D(9, (3, 2), padding="same", groups=3, **layout),
        layers.Conv2DTranspose(3, 3, 2, "same", activation="relu", **layout),
        layers.Conv2DTranspose(2, (2, 5), (3, 2), output_padding=(1, 0), **layout),
        layers.Conv2DTranspose(2, (2, 3), padding="same", dilation_rate=(3, 2), **layout),
        layers.DepthwiseConv2D(3, 2, activation="relu", **layout),
        layers.SeparableConv2D(5, (2, 3), padding="same", depth_multiplier=2, **layout),
        layers.AveragePooling2D(3, 2, "same", **layout),
        layers.AveragePooling2D((2, 3), **layout),
        layers.GlobalMaxPooling2D(**layout),
        layers.ZeroPadding2D(((0, 1), (2, 1)), **layout),
        layers.Cropping2D((1, 2), **layout),
        layers.UpSampling2D((2, 3), **layout),
        layers.UpSampling2D((3, 2), interpolation="bilinear", **layout),
        layers.SpatialDropout2D(0.0, **layout),
    ]


def volumes(**layout):
    return [
        layers.Conv3D(5, 3, padding="same", activation="relu", **layout),
        layers.Conv3D(4, (2, 1, 3), (2, 1, 2), groups=2, **layout),
        layers.Conv3DTranspose(2, (3, 2, 2), (2, 1, 3), "same", **layout),
        layers.MaxPooling3D((3, 2, 2), 2, "same", **layout),
        layers.AveragePooling3D((3, 2, 3), (2, 2, 1), "same", **layout),
        layers.GlobalMaxPooling3D(**layout),
        layers.GlobalAveragePooling3D(keepdims=True, **layout),
        layers.ZeroPadding3D((1, 0, 2), **layout),
        layers.Cropping3D(((1, 0), (0, 2), (1, 1)), **layout),
        layers.UpSampling3D((2, 1, 3), **layout),
        layers.SpatialDropout3D(0.0, **layout),
    ]


def preprocessing(**layout):
    """Keras cannot compile a model that warps its images, so test_image_layers.py has those."""
    return [
        layers.Resizing(4, 11, **layout),
        layers.Resizing(3, 4, "nearest", pad_to_aspect_ratio=True, fill_value=0.5, **layout),
        layers.Resizing(3, 4, "bicubic", crop_to_aspect_ratio=True, antialias=True, **layout),
        layers.Resizing(9, 3, "lanczos3", **layout),
        layers.CenterCrop(4, 2, **layout),
        layers.CenterCrop(9, 4, **layout),
        layers.RandomContrast(0.0, value_range=(-0.3, 0.5), **layout),
        layers.RandomBrightness((0.25, 0.25), (-0.3, 0.5), **layout),
        layers.Normalization(1 if layout else -1, [0, 1, 2, -1, 0, 1], [1, 2, 3, 1, 0.5, 2]),
        layers.Normalization(None, 0.5, 2.0, invert=True),
        layers.GaussianNoise(0.0),
        layers.GaussianDropout(0.0),
    ]


CASES = {
    "sequences": branches((11, 3), sequences),
    "images_channels_first": branches((3, 7, 6), images, **FIRST),
    "volumes_channels_first": branches((2, 5, 4, 3), volumes, **FIRST),
    "preprocessing": branches((7, 5, 3), preprocessing),
    "any_size": Case(
        chain(
            (None, None, None, 2),
            lambda: [
                layers.ZeroPadding3D(((0, 1), (1, 1), (0, 0))),
                layers.Conv3D(4, 3, 2, activation="tanh"),
                layers.UpSampling3D(),
                layers.Cropping3D(((1, 0), (0, 1), (0, 0))),
                layers.AveragePooling3D(2, padding="same"),
                layers.Conv3DTranspose(3, 2, 2),
                layers.GlobalMaxPooling3D(),
            ],
        )
    ),
    "text": Case(
        text(
            lambda: [layers.Conv1D(17, 3, activation="relu"), layers.GlobalMaxPooling1D()],
            steps=None,
        ),
        tokens=True,
        unknown_length=13,
    ),
}
