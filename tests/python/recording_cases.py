"""Models whose recording could part from Keras without a word. They run on any back end."""

import functools
import random
import warnings
from contextlib import contextmanager

import keras
import numpy as np
from keras import layers, ops
from python.twins import ROWS, assert_same_history, assert_trains_alike, classes, numbers

import tahr

X, Y = numbers(4), numbers(1, seed=1)
EVENLY = {"batch_size": ROWS // 2}  # For a short last batch, JAX would compile again.


def chain(*stack, shape=(4,), dtype=None, loss="mse", rate=0.05, kind=keras.Sequential, **options):
    model = kind([keras.Input(shape, dtype=dtype), *stack])
    model.compile(keras.optimizers.SGD(rate), loss, **options)
    return model


def through(function, name="own", **options):
    own = layers.Lambda(function, output_shape=(4,), name=name)
    return chain(layers.Dense(4), own, layers.Dense(1), **options)


def alike(make, x=X, y=Y, **options):
    return assert_trains_alike(make, x, y, **EVENLY | options)


def error_of(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


def assert_refused(model, *words, x=X, y=Y):
    """By fit and by check, for one cause."""
    (problem,) = error_of(tahr.UnsupportedError, tahr.fit, model, x, y, verbose=0).problems
    assert all(word in problem for word in words), problem
    (checked,) = tahr.check(model, x, y)
    assert all(word in checked for word in words), checked


@contextmanager
def replaced(owner, name, make):
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(make(original)))
    try:
        yield
    finally:
        setattr(owner, name, original)


def doubled(function):
    return lambda *arguments, **options: 2 * function(*arguments, **options)


def typed(x):
    return x if type(x).__module__.startswith("tahr") else x + 0.1


def what_only_looks_like_kerass_own_is_recorded_as_it_is():
    def hard_sigmoid(x):
        return ops.clip(0.2 * x + 0.5, 0, 1)

    @functools.wraps(keras.activations.gelu)
    def gelu(x):
        return x * ops.sigmoid(4 * x)

    class L2(keras.regularizers.L2):
        def __call__(self, weight):
            return 0.1 * ops.sum(ops.abs(weight))

    def make():
        patched = layers.Dense(1, ops.gelu, kernel_regularizer=L2())
        patched.call = doubled(patched.call)
        loss = keras.losses.Huber(0.3)
        loss.delta = 9.0  # Which its function never sees.
        stack = [
            layers.TimeDistributed(layers.Dense(2, gelu)),
            layers.GRU(2, recurrent_activation=hard_sigmoid),
            layers.LayerNormalization(),
        ]
        metric = keras.metrics.MeanAbsoluteError()
        metric.result = doubled(metric.result)
        return chain(*stack, patched, shape=(2, 2), loss=loss, metrics=[metric])

    with replaced(layers.LayerNormalization, "call", doubled):
        alike(make, X.reshape(-1, 2, 2) * 3)


def crossentropies_take_the_logits_that_keras_takes():
    losses = keras.losses
    heads = [
        ("sigmoid", losses.CategoricalCrossentropy()),
        ("softmax", losses.CategoricalCrossentropy(from_logits=True)),
        ("softmax", losses.BinaryCrossentropy()),
        ("softmax", lambda y, p: ops.categorical_crossentropy(y, p)),
    ]

    class KeptByKeras(keras.metrics.CategoricalCrossentropy):
        def result(self):
            return super().result() * 2

    def make():
        x = keras.Input((4,))
        outputs = [layers.Dense(3, last, name=f"h{i}")(x) for i, (last, _) in enumerate(heads)]
        model = keras.Model(x, outputs)
        metrics = [["categorical_crossentropy", KeptByKeras("kept")], [], [], []]
        model.compile(keras.optimizers.SGD(1e-3), [loss for _, loss in heads], metrics=metrics)
        return model

    with warnings.catch_warnings(action="ignore"):  # Of from_logits.
        alike(make, X * 2, [np.eye(3, dtype="float32")[classes(3)]] * len(heads))


def epsilon_is_heeded():
    def make():
        stack = layers.Dense(2), layers.UnitNormalization(), layers.Dense(1, "sigmoid")
        return chain(*stack, loss="bce", metrics=["mape"])

    before = keras.config.epsilon()
    keras.config.set_epsilon(0.45)
    try:
        alike(make, X / 4, np.float32(Y > 0))
    finally:
        keras.config.set_epsilon(before)


def ties_pass_on_the_gradient_as_the_back_end_does():
    def kinked(x):
        x = x - ops.stop_gradient(x)  # Zero, with a gradient.
        return ops.maximum(x, 0) + 2 * ops.clip(x, -1, 0) + 4 * ops.abs(x) + 8 * ops.leaky_relu(x)

    alike(lambda: through(kinked, rate=0.01))


class Alternating(layers.Layer):
    """Its branches would spoil each other, if both counted."""

    def build(self, shape):
        self.turn = self.add_weight((), "zeros", "int32", trainable=False)
        self.inner = layers.Dense(4)
        self.inner.build(shape)

    def call(self, x):
        odd = ops.cast(self.turn % 2, "float32")
        self.turn.assign_add(1)
        return ops.cond(odd > 0, lambda: self.inner(x / odd), lambda: ops.sqrt(x * x + 1 - 9 * odd))


def the_branch_that_is_not_taken_comes_to_nothing():
    make = lambda: chain(layers.Dense(4), Alternating(), layers.Dense(1))  # noqa: E731
    model = alike(make, validation_data=(X, Y))
    tahr.predict(model, X, verbose=0, **EVENLY)
    assert int(model.layers[1].turn.numpy()) == 10


def a_branch_assigns_only_when_it_is_taken():
    class Counting(layers.Layer):
        def build(self, shape):
            self.large = self.add_weight((), "zeros", trainable=False)
            self.turn = self.add_weight((), "zeros", trainable=False)

        def call(self, x):
            self.turn.assign_add(1)
            return x + ops.cond(self.turn > 3, lambda: self.large.assign_add(1), lambda: 0.0)

    model = chain(layers.Dense(1), Counting())
    model.layers[1].set_weights([np.float32(0)] * 2)
    tahr.fit(model, X, Y, epochs=3, verbose=0, **EVENLY)
    assert float(model.layers[1].large.numpy()) == 3


def a_loss_sees_the_steps_and_the_rate_go_on():
    def history(rate):
        optimizer = keras.optimizers.SGD(rate)

        def loss(y, p):
            return p * 0 + ops.cast(optimizer.iterations, "float32") + optimizer.learning_rate

        model = keras.Sequential([keras.Input((4,)), layers.Dense(1)])
        model.compile(optimizer, loss)
        halve = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
        options = {"callbacks": [halve] * isinstance(rate, float), "validation_data": (X, Y)}
        logs = tahr.fit(model, X, Y, epochs=3, verbose=0, **options).history
        return {name: logs[name] for name in ("loss", "val_loss")}

    assert_same_history(history(1.0), {"loss": [0.5, 1.25, 2.125], "val_loss": [1.5, 2.25, 3.125]})
    halving = keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5)
    assert_same_history(history(halving), {"loss": [1, 1.5, 2.25], "val_loss": [1.5, 2.25, 3.125]})


def the_logs_are_those_that_the_model_makes():
    class Logging(keras.Sequential):
        def compute_metrics(self, x, y, y_pred, sample_weight=None):
            logs = super().compute_metrics(x, y, y_pred, sample_weight)
            return logs | {"bias": ops.mean(y_pred - y), "root": ops.sqrt(logs["loss"])}

    make = lambda: chain(layers.Dense(1), kind=Logging, metrics=["mae"])  # noqa: E731
    alike(make, validation_data=(X, Y))


def a_number_as_seed_gives_kerass_own_draws():
    def noisy(x):
        x = x @ keras.random.normal((4, 4), seed=3) + keras.random.uniform(ops.shape(x), seed=4)
        return keras.random.dropout(x, 0.3, seed=5)

    alike(lambda: through(noisy, rate=0.01))


def generators_with_one_seed_draw_alike():
    class Noise(layers.Layer):
        def __init__(self, seed):
            super().__init__()
            self.generator = keras.random.SeedGenerator(seed)

        def call(self, x):
            return x + keras.random.normal(ops.shape(x), seed=self.generator)

    x = keras.Input((4,))
    for make in (
        Noise,
        lambda seed: functools.partial(layers.GaussianNoise(1, seed), training=True),
    ):
        shared = make(7)
        model = keras.Model(x, [shared(x), make(7)(x), make(8)(x), shared(x)])
        first, same, other, again = tahr.predict(model, X, verbose=0)
        assert np.array_equal(first, same) or np.array_equal(again, same)
        assert not np.allclose(first, other) and not np.allclose(first, again)


def draws_that_would_be_frozen_are_refused():
    generator = np.random.default_rng(0)
    assert_refused(through(lambda x: x + np.random.normal()), "'own'", "numpy.random.normal")
    assert_refused(through(lambda x: x * (random.random() < 2)), "'own'", "random.random")
    assert_refused(through(lambda x: x * int(generator.random() < 2)), "'own'", "'generator'")
    assert_refused(through(lambda x: x + np.random.default_rng().normal()), "'own'", "differs")


def the_first_layer_that_differs_from_keras_is_named():
    class Outer(layers.Layer):
        def __init__(self):
            super().__init__(name="outer")
            self.parts = [layers.Dropout(0.5), layers.Lambda(typed, name="inner")]

        def call(self, x):
            return typed(self.parts[1](self.parts[0](x)))

    assert_refused(chain(Outer(), layers.Dense(1)), "'inner'", "differs from Keras")
    assert_refused(chain(layers.Dense(1), loss=lambda y, p: typed(p - y)), "loss", "differs")
    count = iter(range(99))
    assert_refused(through(lambda x: x * next(count)), "'own'", "differs")


def an_eager_model_may_not_count_in_python():
    class Warming(layers.Layer):
        steps = 0

        def call(self, x):
            self.steps += 1
            return x if self.steps < 99 else 2 * x

    assert_refused(chain(Warming(), layers.Dense(1), run_eagerly=True), "'steps'", "run_eagerly")


def an_eager_model_sees_pythons_values_change():
    scales = []

    def make():
        scales.append(scale := np.ones(1, "float32"))
        return through(lambda x: ops.multiply(x, scale), run_eagerly=True)

    def each():
        scale = scales.pop(0)
        return {
            "callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: scale.fill(0.3))]
        }

    alike(make, each=each)


def an_index_out_of_range_names_its_row():
    table = np.arange(10, dtype="float32")
    ids = np.zeros((ROWS, 2), "int32")
    ids[13, 1] = 7
    for look_up in (
        layers.Lambda(lambda ids: ops.take(table, ids + 3)),
        layers.Lambda(lambda ids: ops.take_along_axis(ops.cast(ids, "float32"), ids, 1)),
        keras.Sequential([layers.Lambda(lambda ids: ids[:, 1]), layers.Embedding(5, 2)]),
    ):
        model = chain(look_up, layers.Dense(1), shape=(2,), dtype="int32")
        for run in (functools.partial(tahr.fit, y=Y), tahr.predict):
            assert "row 13 " in str(error_of(tahr.InputError, run, model, ids, verbose=0))
    model = chain(
        layers.Dense(3), loss=lambda y, p: ops.sparse_categorical_crossentropy(y, p, True)
    )
    assert "row 13 " in str(error_of(tahr.InputError, tahr.fit, model, X, ids[:, 1], verbose=0))


def an_unused_weight_trains_as_in_keras():
    class Spare(layers.Identity):
        def build(self, shape):
            self.spare = self.add_weight(shape=(2,))

    with warnings.catch_warnings(action="ignore"):  # Of its missing gradient.
        alike(lambda: chain(Spare(), layers.Dense(1)))


def a_fault_is_put_down_to_its_owner():
    def in_numpy(tensor):
        return np.sum(np.asarray(tensor))

    first = layers.Dense(4, activity_regularizer=in_numpy, name="first")
    model = keras.Sequential([first, layers.Dense(1)])
    first.build((None, 4))
    model.layers[1].build((None, 4))
    model.built = True
    model.compile("sgd", "mse")
    assert_refused(model, "layer 'first'")
    assert_refused(chain(layers.Dense(1, kernel_regularizer=in_numpy)), "regularizer of", "kernel")
    model = chain(layers.Dense(1), metrics=["nonsense"])
    assert type(error_of(ValueError, tahr.fit, model, X, Y)) is ValueError  # Keras's own.


def the_size_of_the_batch_compares_as_a_number():
    def halve_the_short(x):
        return ops.where(ops.shape(x)[0] == 8, x, x / 2) * (1 if x.shape[0] == 8 else -1)

    alike(lambda: through(halve_the_short), batch_size=8)


CASES = [
    what_only_looks_like_kerass_own_is_recorded_as_it_is,
    crossentropies_take_the_logits_that_keras_takes,
    epsilon_is_heeded,
    ties_pass_on_the_gradient_as_the_back_end_does,
    the_branch_that_is_not_taken_comes_to_nothing,
    a_branch_assigns_only_when_it_is_taken,
    a_loss_sees_the_steps_and_the_rate_go_on,
    the_logs_are_those_that_the_model_makes,
    a_number_as_seed_gives_kerass_own_draws,
    generators_with_one_seed_draw_alike,
    draws_that_would_be_frozen_are_refused,
    the_first_layer_that_differs_from_keras_is_named,
    an_eager_model_may_not_count_in_python,
    an_eager_model_sees_pythons_values_change,
    an_index_out_of_range_names_its_row,
    an_unused_weight_trains_as_in_keras,
    a_fault_is_put_down_to_its_owner,
    the_size_of_the_batch_compares_as_a_number,
]
