"""The models that are trained side by side in Tahr and in Keras, all at odd sizes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import keras
from keras import constraints, layers, losses, metrics, optimizers, regularizers

FIRST = {"data_format": "channels_first"}
VOCABULARY = 23


@dataclass
class Case:
    model: Callable
    loss: object = "mse"
    optimizer: Callable = lambda: optimizers.SGD(0.02)
    labels: tuple = ("numbers",)  # For each output: numbers, bits, classes or one_hot.
    options: dict = field(default_factory=dict)  # More arguments of compile().
    tokens: bool = False  # Whether the inputs are indices.
    unknown_length: int = 7  # Of the axes that the model leaves open.
    last_batch: int = 5


def chain(shape, make_layers, dtype="float32"):
    return lambda: keras.Sequential([keras.Input(shape, dtype=dtype), *make_layers()])


def perceptron(units=3, activation=None):
    return chain((7,), lambda: [layers.Dense(9, "tanh"), layers.Dense(units, activation)])


def text(make_layers, steps=9, dtype="int32"):
    return chain((steps,), lambda: [layers.Embedding(VOCABULARY, 5), *make_layers()], dtype)


def every_activation():
    names = """linear relu sigmoid tanh softmax log_softmax elu exponential gelu hard_sigmoid
        hard_silu leaky_relu mish relu6 selu silu softplus softsign""".split()  # noqa: SIM905
    x = keras.Input((5,))
    wide = layers.Rescaling(2.5)(layers.Dense(7)(x))
    narrow = layers.Rescaling(0.2)(wide)
    parts = [layers.Activation(name)(narrow if name == "exponential" else wide) for name in names]
    parts += [
        layers.ReLU(**options)(wide)
        for options in (
            {},
            {"max_value": 1.5},
            {"negative_slope": 0.3},
            {"threshold": 0.7},
            {"max_value": 2, "negative_slope": 0.1, "threshold": 0.5},
        )
    ]
    return keras.Model(x, layers.Concatenate()(parts))


def residual():
    image = keras.Input((9, 7, 3))
    x = layers.Conv2D(5, 3, padding="same", use_bias=False)(image)
    x = layers.ReLU()(layers.BatchNormalization(momentum=0.8)(x))
    branch = layers.BatchNormalization()(layers.Conv2D(7, 3, 2, "same", use_bias=False)(x))
    x = layers.ReLU()(layers.Add()([branch, layers.Conv2D(7, 1, 2)(x)]))
    return keras.Model(image, layers.Dense(3, "softmax")(layers.GlobalAveragePooling2D()(x)))


def merges():
    x = keras.Input((3, 5))
    a, b, c = (layers.Dense(7, "tanh")(x) for _ in range(3))
    row = layers.Dense(7)(layers.Flatten()(c))
    total = layers.Add()([b, row, layers.Dense(7)(a)])
    return keras.Model(x, layers.Concatenate(axis=1)([a, total, c]))


def towers():
    """Two inputs and outputs, with shared layers and nested models."""
    left, right = keras.Input((5,)), keras.Input((5,))
    shared = layers.Dense(5, "tanh")
    inner = keras.Input((5,))
    block = keras.Model(inner, layers.Add()([inner, layers.Dense(5, "tanh")(inner)]))
    tower = keras.Sequential([layers.Dense(5, use_bias=False), layers.BatchNormalization()])
    joined = layers.Concatenate()([tower(left), tower(shared(shared(right)))])
    kind = layers.Dense(3, "softmax", name="kind")(joined)
    return keras.Model([left, right], [kind, block(block(layers.Dense(5)(joined)))])


def fine_tuning():
    """A base that is trained, but runs as at inference."""
    base = chain((7,), lambda: [layers.Dense(5), layers.BatchNormalization(), layers.Dropout(0.5)])
    x = keras.Input((7,))
    features = base()(layers.BatchNormalization()(x), training=False)
    return keras.Model(x, layers.Dense(3)(features))


def states():
    x = keras.Input((5, 3))
    both = layers.Bidirectional(layers.LSTM(3, return_state=True), merge_mode=None)(x)
    sequence, *last = layers.LSTM(5, return_sequences=True, return_state=True)(x)
    return keras.Model(x, layers.Concatenate()([*both, *last, layers.Flatten()(sequence)]))


def with_optimizer(make):
    return Case(perceptron(), optimizer=make)


CASES = {
    "activations": Case(every_activation),
    "dense_on_sequences": Case(
        chain(
            (3, 5),
            lambda: [
                layers.Rescaling([0.5, 1, 2, -1, 3], offset=0.25),
                layers.Dense(7, "relu", use_bias=False),
                layers.Reshape((-1, 3)),
                layers.Dense(5, "softmax"),
            ],
        ),
        "sparse_categorical_crossentropy",
        labels=("classes",),
        options={"metrics": ["accuracy"]},
    ),
    "digit_net": Case(
        chain(
            (13, 11, 1),
            lambda: [
                layers.Rescaling(0.7),
                layers.Conv2D(5, 3, activation="relu"),
                layers.Conv2D(17, 3, activation="relu"),
                layers.MaxPooling2D(),
                layers.Dropout(0.0),
                layers.Flatten(),
                layers.Dense(11, "relu"),
                layers.Dense(7, "softmax"),
            ],
        ),
        "categorical_crossentropy",
        lambda: optimizers.Adadelta(1.0),
        ("one_hot",),
        {"metrics": ["accuracy"]},
        last_batch=2,
    ),
    "convolution_windows": Case(
        chain(
            (19, 16, 3),
            lambda: [
                layers.Conv2D(5, (4, 2), (2, 1), "same", activation="tanh"),
                layers.Conv2D(3, (2, 3), dilation_rate=(3, 2), padding="same", use_bias=False),
                layers.Conv2D(7, (3, 1), dilation_rate=2),
                layers.MaxPooling2D((3, 2), (1, 2), "same"),
                layers.Conv2D(3, (1, 5), (2, 3)),
                layers.MaxPooling2D(2, 1),
            ],
        )
    ),
    "channels_first": Case(
        chain(
            (3, 11, 9),
            lambda: [
                layers.Conv2D(5, 3, padding="same", activation="relu", **FIRST),
                layers.BatchNormalization(axis=1),
                layers.MaxPooling2D(3, 2, "same", **FIRST),
                layers.Conv2D(3, 2, activation="softmax", **FIRST),
                layers.Flatten(**FIRST),
                layers.Dense(3),
            ],
        )
    ),
    "any_image_size": Case(
        chain(
            (2, None, None),
            lambda: [
                layers.Conv2D(5, 3, 2, "same", activation="tanh", **FIRST),
                layers.GlobalAveragePooling2D(keepdims=True, **FIRST),
            ],
        )
    ),
    "residual": Case(
        residual,
        "sparse_categorical_crossentropy",
        lambda: optimizers.SGD(0.02, momentum=0.9),
        ("classes",),
    ),
    "batch_normalization": Case(
        chain(
            (3, 5, 7),
            lambda: [
                layers.BatchNormalization(axis=2, center=False, epsilon=0.1),
                layers.Dense(3, "tanh"),
                layers.BatchNormalization(axis=-3, scale=False, momentum=0.5),
                layers.Flatten(),
                layers.Dense(5, "tanh"),
                layers.BatchNormalization(gamma_regularizer="l2", beta_constraint="non_neg"),
            ],
        )
    ),
    "frozen": Case(
        chain(
            (7,),
            lambda: [
                layers.Dense(5, "tanh"),
                layers.Dense(9, trainable=False, kernel_regularizer="l1"),
                layers.BatchNormalization(trainable=False),
                layers.Dense(3),
            ],
        ),
        optimizer=optimizers.Adam,
    ),
    "fine_tuning": Case(
        fine_tuning, options={"metrics": ["MAE"], "weighted_metrics": ["MAE", "mse"]}
    ),
    "merges": Case(merges),
    "towers": Case(
        towers,
        ["sparse_categorical_crossentropy", "mae"],
        lambda: optimizers.SGD(0.02, momentum=0.5),
        ("classes", "numbers"),
        {"loss_weights": [0.3, 2.0], "metrics": [["accuracy"], ["mse"]]},
    ),
    "review_net": Case(
        text(lambda: [layers.LSTM(7), layers.Dense(1, "sigmoid")]),
        "binary_crossentropy",
        lambda: optimizers.RMSprop(0.01),
        ("bits",),
        {"metrics": ["accuracy"]},
        tokens=True,
    ),
    "embedding": Case(
        chain(
            (3, 5),
            lambda: [
                layers.Embedding(
                    VOCABULARY, 3, embeddings_constraint=constraints.MaxNorm(0.5, axis=1)
                ),
                layers.Flatten(),
                layers.Dense(3),
            ],
        ),
        optimizer=lambda: optimizers.Adam(0.01),
        tokens=True,
    ),
    "lstm_options": Case(
        chain(
            (None, 3),
            lambda: [
                layers.LSTM(5, return_sequences=True, go_backwards=True, use_bias=False),
                layers.LSTM(3, "relu", "hard_sigmoid", recurrent_regularizer="l2"),
            ],
        )
    ),
    "bidirectional": Case(
        text(
            lambda: [
                layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
                layers.Bidirectional(layers.LSTM(5), merge_mode="sum"),
            ]
        ),
        optimizer=lambda: optimizers.Adam(0.01),
        tokens=True,
    ),
    "bidirectional_merges": Case(
        chain(
            (5, 3),
            lambda: [
                layers.Bidirectional(layers.LSTM(3, return_sequences=True), merge_mode="ave"),
                layers.Bidirectional(
                    layers.LSTM(5, return_sequences=True),
                    merge_mode="mul",
                    backward_layer=layers.LSTM(
                        5, "sigmoid", return_sequences=True, go_backwards=True
                    ),
                ),
            ],
        ),
        optimizer=lambda: optimizers.SGD(0.5),
    ),
    "recurrent_states": Case(states),
    "regularizers": Case(
        chain(
            (7,),
            lambda: [
                layers.Dense(9, "tanh", kernel_regularizer="l1", bias_regularizer="l2"),
                layers.Dense(5, activity_regularizer=regularizers.L1L2(0.02, 0.03)),
                layers.Dense(3, kernel_regularizer=regularizers.L2(0.2), bias_regularizer="l1"),
            ],
        ),
        last_batch=1,
    ),
    "constraints": Case(
        chain(
            (5, 5, 3),
            lambda: [
                layers.Conv2D(5, 3, kernel_constraint=constraints.MaxNorm(0.3)),
                layers.Conv2D(3, 2, kernel_constraint=constraints.MaxNorm(0.9, [0, 1, 2])),
                layers.Dense(7, kernel_constraint=constraints.UnitNorm(-1)),
                layers.Dense(3, kernel_constraint=constraints.MinMaxNorm(0.9, 1.0, 0.5)),
                layers.Dense(3, bias_constraint=constraints.MaxNorm(0.1, None)),
            ],
        )
    ),
    "categorical_from_logits": Case(
        perceptron(5),
        losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2),
        labels=("one_hot",),
        options={"metrics": [metrics.CategoricalAccuracy(name="hits"), "mae"]},
    ),
    "categorical_of_any_positives": Case(
        perceptron(5, "sigmoid"), losses.CategoricalCrossentropy(), labels=("one_hot",)
    ),
    "sparse_from_logits": Case(
        perceptron(5),
        losses.SparseCategoricalCrossentropy(from_logits=True),
        labels=("classes",),
        options={"weighted_metrics": ["sparse_categorical_accuracy"]},
    ),
    "binary_from_logits": Case(
        perceptron(3),
        losses.BinaryCrossentropy(from_logits=True, label_smoothing=0.1),
        labels=("bits",),
        options={"metrics": [metrics.BinaryAccuracy(threshold=0.1)]},
    ),
    "binary_of_any_probabilities": Case(
        perceptron(3, "hard_sigmoid"),
        losses.binary_crossentropy,
        labels=("bits",),
        options={"metrics": ["accuracy", "binary_crossentropy"]},
    ),
    "sgd_nesterov": with_optimizer(
        lambda: optimizers.SGD(0.05, 0.8, nesterov=True, weight_decay=0.1, clipnorm=0.5)
    ),
    "rmsprop_centered": with_optimizer(
        lambda: optimizers.RMSprop(0.01, 0.8, 0.7, 1e-3, centered=True, clipvalue=0.1)
    ),
    "amsgrad": with_optimizer(
        lambda: optimizers.Adam(0.02, 0.7, 0.6, 1e-3, amsgrad=True, global_clipnorm=0.9)
    ),
    "adadelta": with_optimizer(lambda: optimizers.Adadelta(0.7, rho=0.8, epsilon=1e-4)),
}
