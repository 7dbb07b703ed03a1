"""Plain stacks of layers. Each function compiles its workload's model on `x`."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, optimizers
from keras.constraints import MaxNorm

_CLASSES = "sparse_categorical_crossentropy"
_YES_OR_NO = "binary_crossentropy"
_NUMBER = "mean_squared_error"


def _apply(stack: Sequence[Any], x: Any) -> Any:
    for layer in stack:
        x = layer(x)
    return x


def _compiled(x: Any, stack: Sequence[Any], optimizer: Any, loss: str = _CLASSES) -> Any:
    model = keras.Model(x, _apply(stack, x))
    model.compile(optimizer, loss, metrics=[] if loss == _NUMBER else ["accuracy"])
    return model


def _residual(branch: Sequence[Any], shortcut: Sequence[Any] = ()) -> Any:
    return lambda x: layers.Add()([_apply(branch, x), _apply(shortcut, x)])


def _normalized_conv(filters: int, size: int, strides: int = 1, bias: bool = False) -> list[Any]:
    conv = layers.Conv2D(filters, size, strides, "same", use_bias=bias)
    return [conv, layers.BatchNormalization()]


def _digit_net() -> list[Any]:
    return [
        layers.Conv2D(32, 3, activation="relu"),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Dropout(0.25),
        layers.Flatten(),
        layers.Dense(128, "relu"),
        layers.Dropout(0.5),
        layers.Dense(10, "softmax"),
    ]


def cnn128(x: Any) -> Any:
    return _compiled(x, _digit_net(), optimizers.Adadelta(1.0))


def augmented(x: Any) -> Any:
    return cnn128(x)


def cnn512(x: Any) -> Any:
    return _compiled(x, _digit_net(), optimizers.Adam(epsilon=1e-8))


def rgb(x: Any) -> Any:
    stack = [
        layers.Conv2D(32, 3, padding="same", activation="relu", kernel_constraint=MaxNorm(3)),
        layers.Dropout(0.2),
        layers.Conv2D(32, 3, padding="same", activation="relu", kernel_constraint=MaxNorm(3)),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dense(512, "relu", kernel_constraint=MaxNorm(3)),
        layers.Dropout(0.5),
        layers.Dense(2, "softmax"),
    ]
    return _compiled(x, stack, optimizers.SGD(0.01))


def lstm(x: Any) -> Any:
    stack = [layers.Embedding(10_000, 128), layers.LSTM(32), layers.Dense(1, "sigmoid")]
    return _compiled(x, stack, optimizers.RMSprop(0.01), _YES_OR_NO)


def bilstm(x: Any) -> Any:
    stack = [
        layers.Embedding(10_000, 128),
        layers.Bidirectional(layers.LSTM(32)),
        layers.Dense(1, "sigmoid"),
    ]
    return _compiled(x, stack, optimizers.RMSprop(0.01), _YES_OR_NO)


def mlp(x: Any) -> Any:
    stack = [
        layers.Flatten(),
        layers.Dense(512, "relu"),
        layers.Dense(512, "relu"),
        layers.Dense(10, "softmax"),
    ]
    return _compiled(x, stack, optimizers.Adam())


def tabular(x: Any) -> Any:
    stack = [layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(1, "sigmoid")]
    model = keras.Model(x, _apply(stack, x))
    model.compile(optimizers.Adam(), _YES_OR_NO)
    return model


def resnet8(x: Any) -> Any:
    stack = [*_normalized_conv(16, 3), layers.ReLU()]
    for width, strides in (16, 1), (32, 2), (64, 2):
        branch = [*_normalized_conv(width, 3, strides), layers.ReLU(), *_normalized_conv(width, 3)]
        shortcut = _normalized_conv(width, 1, strides) if strides > 1 else []
        stack += [_residual(branch, shortcut), layers.ReLU()]
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(2, "softmax")]
    return _compiled(x, stack, optimizers.SGD(0.01, momentum=0.9))


def lenet(x: Any) -> Any:
    stack = [
        layers.Conv2D(6, 5, padding="same", activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(16, 5, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dense(120, "relu"),
        layers.Dense(84, "relu"),
        layers.Dense(10, "softmax"),
    ]
    return _compiled(x, stack, optimizers.Adam())


def vgg(x: Any) -> Any:
    def conv(filters: int) -> Any:
        return layers.Conv2D(filters, 3, padding="same", activation="relu")

    stack = [conv(24), conv(24), layers.MaxPooling2D(2), conv(48), conv(48), layers.MaxPooling2D(2)]
    stack += [conv(96), layers.GlobalAveragePooling2D(), layers.Dense(2, "softmax")]
    return _compiled(x, stack, optimizers.RMSprop())


def strided(x: Any) -> Any:
    stack = [
        layers.Conv2D(20, 7, strides=2, padding="same", activation="relu"),
        layers.Conv2D(40, 5, strides=2, padding="same", activation="relu"),
        layers.Conv2D(80, 3, strides=2, activation="relu"),
        layers.Flatten(),
        layers.Dense(2, "softmax"),
    ]
    return _compiled(x, stack, optimizers.SGD(0.01, momentum=0.9))


def spectrogram(x: Any) -> Any:
    stack = [
        layers.Conv2D(28, (4, 10), activation="relu"),
        layers.MaxPooling2D((1, 3)),
        layers.Conv2D(44, 3, dilation_rate=2, activation="relu"),
        layers.MaxPooling2D(3),
        layers.Dropout(0.3),
        layers.Flatten(),
        layers.Dense(12, "softmax"),
    ]
    return _compiled(x, stack, optimizers.Adam())


def series(x: Any) -> Any:
    return _compiled(x, [layers.LSTM(100), layers.Dense(1)], optimizers.Adam(), _NUMBER)


def stacked(x: Any) -> Any:
    stack = [
        layers.Embedding(3000, 50),
        layers.LSTM(64, return_sequences=True),
        layers.LSTM(48),
        layers.Dense(1, "sigmoid"),
    ]
    return _compiled(x, stack, optimizers.Adam(), _YES_OR_NO)


def text_cnn(x: Any) -> Any:
    stack = [
        layers.Embedding(10_000, 128),
        layers.Dropout(0.5),
        layers.Conv1D(128, 7, strides=3, activation="relu"),
        layers.Conv1D(128, 7, strides=3, activation="relu"),
        layers.GlobalMaxPooling1D(),
        layers.Dense(128, "relu"),
        layers.Dropout(0.5),
        layers.Dense(1, "sigmoid"),
    ]
    return _compiled(x, stack, optimizers.Adam(), _YES_OR_NO)


def series_cnn(x: Any) -> Any:
    stack = []
    for _ in range(3):
        stack += [layers.Conv1D(64, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()]
    stack += [layers.GlobalAveragePooling1D(), layers.Dense(1)]
    return _compiled(x, stack, optimizers.Adam(), _NUMBER)


def mobilenet(x: Any) -> Any:
    stack = [*_normalized_conv(32, 3, 2), layers.ReLU(6)]
    channels = 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for filters, blocks, strides in stages:
        for block in range(blocks):
            branch = [*_normalized_conv(6 * channels, 1), layers.ReLU(6)] if filters > 16 else []
            branch += [
                layers.DepthwiseConv2D(3, 1 if block else strides, "same", use_bias=False),
                layers.BatchNormalization(),
                layers.ReLU(6),
                *_normalized_conv(filters, 1),
            ]
            stack += [_residual(branch)] if block else branch
            channels = filters
    stack += [*_normalized_conv(1280, 1), layers.ReLU(6)]
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(2, "softmax")]
    return _compiled(x, stack, optimizers.Adam())


def resnet50(x: Any) -> Any:
    def conv(filters: int, size: int, strides: int = 1) -> list[Any]:
        return _normalized_conv(filters, size, strides, bias=True)

    stack = [*conv(64, 7, 2), layers.ReLU(), layers.MaxPooling2D(3, 2, "same")]
    for width, blocks, strides in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for block in range(blocks):
            first = conv(width, 1, 1 if block else strides)
            branch = [*first, layers.ReLU(), *conv(width, 3), layers.ReLU(), *conv(4 * width, 1)]
            shortcut = [] if block else conv(4 * width, 1, strides)
            stack += [_residual(branch, shortcut), layers.ReLU()]
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(2, "softmax")]
    return _compiled(x, stack, optimizers.SGD(0.001, momentum=0.9))


def gru(x: Any) -> Any:
    stack = [
        layers.GRU(64, return_sequences=True),
        layers.GRU(64),
        layers.Dropout(0.2),
        layers.Dense(1),
    ]
    return _compiled(x, stack, optimizers.RMSprop(), _NUMBER)


def attention(x: Any) -> Any:
    stack = [
        layers.Embedding(10_000, 32),
        _residual([lambda x: layers.MultiHeadAttention(2, 16)(x, x), layers.Dropout(0.1)]),
        layers.LayerNormalization(),
        _residual([layers.Dense(64, "relu"), layers.Dense(32), layers.Dropout(0.1)]),
        layers.LayerNormalization(),
        layers.GlobalAveragePooling1D(),
        layers.Dense(20, "relu"),
        layers.Dense(1, "sigmoid"),
    ]
    return _compiled(x, stack, optimizers.Adam(), _YES_OR_NO)
