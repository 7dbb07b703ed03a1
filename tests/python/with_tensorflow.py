"""The cases that need TensorFlow. `python -m python.with_tensorflow [NAME...]` runs them.

It is one process because importing TensorFlow takes longer than all else. Each case prints a line
of JSON, which test_tensorflow.py judges.
"""

import contextlib
import functools
import io
import itertools
import json
import runpy
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from python.twins import (
    ROWS,
    TOLERANCE,
    assert_same_values,
    assert_trains_alike,
    classes,
    numbers,
    tokens,
)

import tahr
from python import mirrored, own_steps_on_tensorflow, recording_on_tensorflow, survey
from tahr._data.streams import stream_of

PROGRAM = Path(tahr._native.__file__).parents[2] / "bin/tahr"
WORDS = np.array(["good", "bad", "film", "plot", "dull"])
TEXTS = np.array([" ".join(WORDS[row[row > 0] - 1]) for row in tokens(5, 6)], object)


def regression_on_tf_data():
    def make():
        scaling = keras.layers.Normalization()
        stack = scaling, keras.layers.Dense(4, tf.nn.relu), keras.layers.Dense(1)
        model = keras.Sequential([keras.Input((3,)), *stack])
        scaling.set_weights([np.ones(3), np.full(3, 4.0), np.array(9)])
        scaling.finalize_state()
        model.compile("adam", "mse", metrics=["mae"])
        return model

    class Predicting(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.total = float(self.model.predict_on_batch(numbers(3)).sum())

        def on_epoch_end(self, epoch, logs=None):
            logs["total"] = self.total

    data = tf.data.Dataset.from_tensor_slices((numbers(3), numbers())).batch(8)
    unknown_length = data.filter(lambda x, y: True)
    assert_trains_alike(
        make,
        unknown_length,
        each=lambda: {"callbacks": [Predicting()]},
        batch_size=None,
        validation_data=data.repeat(),
        validation_steps=2,
    )


def a_slow_dataset_shuffles_and_caches_as_in_keras():
    """Its iterators live long enough to be ended on another thread."""

    def orders(start, folder):
        data = tf.data.Dataset.range(6).cache(f"{folder}/cache").shuffle(6, seed=1).batch(3)
        epoch = start(data)
        return [[time.sleep(0.03) or b.numpy().tolist() for b in epoch] for _ in range(3)]

    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        assert orders(stream_of, one) == orders(lambda data: data, other)


def tf_data_sees_what_a_callback_assigns():
    shift = tf.Variable(0.0)
    data = tf.data.Dataset.from_tensors((numbers(3), numbers())).map(
        lambda x, y: (x, 0 * y + shift)
    )
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    rise = keras.callbacks.LambdaCallback(lambda epoch, logs: shift.assign(epoch + 1))
    history = tahr.fit(model, data, epochs=2, verbose=0, callbacks=[rise], validation_data=data)
    assert history.history == {"loss": [1, 2], "val_loss": [1, 2]}


def large_weights_are_held_once_and_what_was_read_keeps_its_value():
    def make():
        wide = [keras.layers.Dense(512, "tanh") for _ in range(3)]
        model = keras.Sequential([keras.Input((3,)), *wide, keras.layers.Dense(1)])
        model.compile(keras.optimizers.Adagrad(0.01), "mse")
        return model

    class Reading(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            kernel = self.model.layers[1].kernel
            read.append((tensor := kernel.value.read_value(), tensor.numpy().copy()))
            if batch == 1:
                kernel.assign(kernel * 0.5)

    read, data = [], (numbers(3), numbers())
    model = assert_trains_alike(make, *data, each=lambda: {"callbacks": [Reading()]})
    for variable in model.layers[2].kernel, model.optimizer._accumulators[2]:
        native = tahr._links.link_of(variable).native
        assert native.is_viewed_by(variable.value.read_value()._numpy())
    twin = make()
    twin.optimizer.build(twin.trainable_weights)
    twin.optimizer.set_weights(model.optimizer.variables)
    for own, other in zip(twin.weights, model.weights, strict=True):
        own.assign(other)  # Both now view the same memory.
    options = {"shuffle": False, "verbose": 0}
    for fit in tahr.fit, keras.Model.fit, tahr.fit:
        fit(model, *data, callbacks=[Reading()], **options)
        twin.fit(*data, callbacks=[Reading()], **options)
    assert_same_values(model.weights, twin.weights)
    for tensor, value in read:
        np.testing.assert_array_equal(tensor, value)


def keras_2_writes_a_saved_model_during_fit():
    model = tf_keras.Sequential([tf_keras.Input((3,)), tf_keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    saving = tf_keras.callbacks.ModelCheckpoint("saved")
    tahr.fit(model, numbers(3), numbers(), steps_per_epoch=ROWS / 8, verbose=0, callbacks=[saving])
    assert model.optimizer.iterations.numpy() == 3
    assert_same_values(tf.saved_model.load("saved").variables, model.weights)


def keras_2_trains_a_critic_as_it_was_compiled():
    def play(train):
        stack = [tf_keras.layers.Dense(n, kernel_initializer="ones") for n in (3, 1)]
        critic = tf_keras.Sequential([tf_keras.Input((3,)), stack[1]])
        critic.compile(tf_keras.optimizers.legacy.SGD(0.01, 0.5), "mse")
        critic.trainable = False
        both = tf_keras.Sequential([tf_keras.Input((3,)), stack[0], critic])
        both.compile(critic.optimizer, "mse")
        for model in (critic, both, critic):
            train(model, numbers(3), numbers(), verbose=0)
        assert not critic.trainable
        return [*both.weights, both.optimizer.iterations]

    assert_same_values(play(tahr.fit), play(tf_keras.Model.fit))


def keras_2_goes_on_from_its_backup():
    def start(*more):
        model = tf_keras.Sequential([tf_keras.Input((3,)), tf_keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        listed = [tf_keras.callbacks.BackupAndRestore("backup"), *more]
        return tahr.fit(model, numbers(3), numbers(), epochs=3, verbose=0, callbacks=listed)

    with contextlib.suppress(ZeroDivisionError):
        start(tf_keras.callbacks.LambdaCallback(lambda epoch, _: 1 / (epoch - 2)))
    assert start().epoch == [2]


def strings_in(package, optimizer):
    def make():
        layers = package.layers
        x = {name: package.Input((1,), dtype="string", name=name) for name in ("text", "kind")}
        words = layers.TextVectorization(vocabulary=WORDS[:4])(x["text"])
        kind = layers.StringLookup(vocabulary=WORDS[:2], output_mode="one_hot")(x["kind"])
        read = layers.GRU(3)(layers.Embedding(6, 4, mask_zero=True)(words))
        joined = layers.Concatenate()([read, layers.Dense(2)(kind)])
        model = package.Model(x, layers.Dense(1, "sigmoid")(joined))
        model.compile(optimizer(), "binary_crossentropy", metrics=["accuracy"], run_eagerly=True)
        return model

    x = {"text": TEXTS[:, None], "kind": WORDS[classes(3, 1)].astype(object)}
    data = tf.data.Dataset.from_tensor_slices((x, classes(2))).batch(8)
    arrays = {name: tf.constant(rows) for name, rows in x.items()}
    assert_trains_alike(make, data, batch_size=None, validation_data=(arrays, classes(2)))


def strings_in_keras_3():
    strings_in(keras, lambda: keras.optimizers.SGD(0.1))


def strings_in_keras_2():
    strings_in(tf_keras, lambda: tf_keras.optimizers.legacy.SGD(0.1))


def keras_2_with_two_outputs_and_callbacks():
    layers = tf_keras.layers

    class Residual(layers.Layer):
        def build(self, shape):
            self.inner = layers.Dense(shape[-1], "tanh", kernel_regularizer="l2")
            self.gain = self.add_weight("gain", shape[-1:])

        def call(self, x, training=None):
            return x + self.inner(x) * self.gain * (1.0 if training else 0.5)

    def make():
        x = tf_keras.Input((5, 5, 1))
        y = layers.Conv2D(2, 2, activation=layers.LeakyReLU(0.1), use_bias=False)(x)
        y = layers.Reshape((16, 2))(Residual()(y))
        y = layers.GRU(2)(y[:, :3], initial_state=tf.reduce_mean(y[:, 1:] * 2, axis=1))
        whole = (tf.cast(y * 4, "int32") * 16_777_219 + 16_777_217) // 3 % 5
        y = layers.BatchNormalization()(tf.sin(y) + tf.cast(whole, "float32"))
        outputs = layers.Dense(3, "softmax", name="kind")(y), layers.Dense(1, name="size")(y)
        model = tf_keras.Model(x, list(outputs))
        metrics = {"kind": ["acc"], "size": [lambda a, b: tf.abs(tf.reduce_max(a - b, -1))]}
        losses = ["sparse_categorical_crossentropy", tf_keras.losses.Huber()]
        model.compile(tf_keras.optimizers.Adam(0.01), losses, metrics, loss_weights=[1, 0.5])
        model.run_eagerly = True
        return model

    def each():
        halve = tf_keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
        return {"callbacks": [halve]}

    y = {"kind": classes(3), "size": numbers()}
    model = assert_trains_alike(make, numbers(5, 5), y, each=each, validation_split=0.3)
    assert all(np.any(slot) for slot in model.optimizer.variables)
    x = numbers(5, 5)
    scores = tahr.evaluate(model, x, y, verbose=0)
    np.testing.assert_allclose(scores, model.evaluate(x, y, verbose=0), **TOLERANCE)
    for ours, theirs in zip(tahr.predict(model, x, verbose=0), model(x), strict=True):
        np.testing.assert_allclose(ours, theirs, **TOLERANCE)
    served = tf.saved_model.load(tahr.export(model, "two", "saved-model"))
    answer = served.signatures["serving_default"](tf.constant(x[..., None]))
    np.testing.assert_allclose(answer["size"], model(x)[1], **TOLERANCE)


def keras_2_with_what_tutorials_switch_on():
    def make(kind=tf_keras.optimizers.AdamW):
        stack = tf_keras.layers.Dense(4, "tanh", name="first"), tf_keras.layers.Dense(1)
        model = tf_keras.Sequential([tf_keras.Input((3,)), *stack])
        optimizer = kind(0.02, weight_decay=2.0, use_ema=True, ema_momentum=0.8)
        optimizer.exclude_from_weight_decay([stack[1].kernel], ["first/bias"])
        model.compile(optimizer, "mse", run_eagerly=True)
        return model

    assert_trains_alike(lambda: make(tf_keras.optimizers.Adafactor), numbers(3), numbers())
    twin = make()
    tf_keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        mixed = make()
    finally:
        tf_keras.mixed_precision.set_global_policy("float32")
    assert isinstance(mixed.optimizer, tf_keras.mixed_precision.LossScaleOptimizer)
    mixed.set_weights(twin.get_weights())
    options = {"batch_size": 8, "shuffle": False, "verbose": 0}
    tahr.fit(mixed, numbers(3), numbers(), **options)
    twin.fit(numbers(3), numbers(), **options)
    assert_same_values(mixed.weights, twin.weights)
    mixed.fit(numbers(3), numbers(), **options)


def keras_2_loses_the_logits_in_an_idle_layer():
    """The large inputs give probabilities that are clipped, and do not add up to one."""

    def make(last):
        stack = tf_keras.layers.Dense(3, "sigmoid"), last()
        model = tf_keras.Sequential([tf_keras.Input((3,)), *stack])
        model.compile("sgd", "sparse_categorical_crossentropy")
        return model

    for last in tf_keras.layers.Identity, lambda: tf_keras.layers.Dropout(0):
        assert_trains_alike(lambda last=last: make(last), numbers(3) * 20, classes(3))


def what_keras_on_jax_cannot_run():
    """A shape that is built from the number of rows, and a layer's own metric."""

    class Ramp(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.tracker = keras.metrics.Mean(name="size")
            self.built = True

        def call(self, x):
            self.tracker.update_state(keras.ops.mean(x * x))
            rows = keras.ops.expand_dims(keras.ops.shape(x)[0], -1)
            copies = keras.ops.concatenate([rows, keras.ops.convert_to_tensor([1])])
            return x + keras.ops.tile(keras.ops.arange(3.0)[None], copies)

        def compute_output_shape(self, shape):
            return shape

    def make():
        model = keras.Sequential([keras.Input((3,)), Ramp(), keras.layers.Dense(1)])
        model.compile("sgd", "mse", run_eagerly=True)
        return model

    assert_trains_alike(make, numbers(3), numbers(), epochs=1)


def raw_ops_in_layers_and_losses():
    for package in (keras, tf_keras):

        class Scale(package.layers.Layer):
            def build(self, shape):
                self.factor = self.add_weight(name="factor", shape=(3,))

            def call(self, x):
                x = tf.reshape(x, [tf.shape(x)[0], 1, -1]) * tf.exp(self.factor)
                return tf.reduce_sum(tf.where(x > 0, x, tf.nn.softplus(x)), axis=1)

        def quantile_loss(y, guess):
            return tf.reduce_mean(tf.maximum(0.2 * (y - guess), 0.8 * (guess - y)), -1)

        def make(package=package, scale=Scale):
            x = package.Input((3,))
            y = scale()(package.layers.Lambda(lambda x: tf.nn.l2_normalize(x, -1))(x))
            if package is tf_keras:
                y = tf.concat(
                    [tf.clip_by_value(y, 0.2, 2)[:, :2] + 1, tf.gather(y, [0], axis=1)], 1
                )
            model = package.Model(x, y)
            model.compile("sgd", quantile_loss, run_eagerly=True)
            return model

        assert_trains_alike(make, numbers(3), numbers(3, seed=1), sample_weight=abs(numbers()))


def preprocessing_survives_each_keras():
    Path("t.csv").write_text("text,label\n" + "good film,pos\nbad,neg\n" * 4)
    Path("turned.csv").write_text("text,label\n" + "bad,neg\ngood film,pos\n" * 4)
    Path("n.csv").write_text("a,b,y\n100,7,1\n300,9,0\n")
    for package, is_sequential in itertools.product((keras, tf_keras), (True, False)):
        layers = package.layers
        x = start = package.Input((2,), dtype="int32")
        stack = layers.Embedding(9, 4, mask_zero=True), layers.GlobalAveragePooling1D()
        stack = *stack, layers.Dense(1, "sigmoid")
        for layer in stack:
            x = layer(x)
        model = package.Sequential([start, *stack]) if is_sequential else package.Model(start, x)
        model.compile(package.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
        tahr.fit(model, "t.csv", epochs=20, verbose=0)
        expected = model(np.array([[2, 3], [0, 4]]))
        for name in ("m.keras", "m.h5"):
            model.save(name)
            got = tahr.load_model(name).predict(["good film", "bad"])
            np.testing.assert_allclose(got, expected, atol=1e-5)
            again = package.models.load_model(name, compile=False)
            np.testing.assert_allclose(again(np.array([[2, 3], [0, 4]])), expected, atol=1e-5)
            again.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
            assert tahr.fit(again, "turned.csv", verbose=0).history["accuracy"] == [1]

        x = start = package.Input((2,))
        dense = layers.Dense(1)
        model = package.Sequential([start, dense]) if is_sequential else package.Model(x, dense(x))
        model.save("raw.keras")
        flags = "--data n.csv --loss mse --set data.normalize=true --set data.scale=3 --output n.h5"
        subprocess.run(
            [PROGRAM, "train", "raw.keras", *flags.split(), "--run-dir", tempfile.mkdtemp(dir=".")],
            check=True,
            capture_output=True,
        )
        expected = tahr.load_model("n.h5").predict("n.csv")
        opened = package.models.load_model("n.h5", compile=False)
        np.testing.assert_allclose(opened(np.array([[100.0, 7], [300, 9]])), expected, atol=1e-5)
        opened.save("again.keras")
        np.testing.assert_array_equal(tahr.load_model("again.keras").predict("n.csv"), expected)


def repeated_tokens_are_squared_apart():
    def make(optimizer, rows):
        words = keras.Input((6,), dtype="int32")
        table = keras.layers.Embedding(rows, 4)
        x = keras.layers.Dense(3, "tanh")(table(words)) + table(words[:, :1])[..., :3]
        model = keras.Model(words, keras.layers.Dense(1)(keras.layers.Flatten()(x)))
        model.compile(optimizer(), "mse", run_eagerly=True)
        return model

    optimizers = keras.optimizers
    # The product is folded into the small table, and the large one's gradient stays sparse.
    for optimizer, rows in [
        (lambda: optimizers.Adam(0.01), 20),
        (lambda: optimizers.Adagrad(0.1, 1e-3, global_clipnorm=0.5), 1100),
        (lambda: optimizers.RMSprop(0.01, clipvalue=0.01), 1100),
        (lambda: optimizers.Adadelta(1.0, clipnorm=0.5), 1100),
        (lambda: optimizers.Adafactor(0.01, clip_threshold=0.1), 20),
    ]:
        twin = functools.partial(make, optimizer, rows)
        assert_trains_alike(twin, tokens(6), numbers(), epochs=1, ours_only={"replicas": 2})


def the_horovod_example_learns_and_exports():
    labels = np.arange(40) % 2
    images = np.zeros((40, 28, 28), "uint8")
    images[labels == 0, 14:] = images[labels == 1, :14] = 255
    np.savez("halves.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    script = Path(__file__).parents[2] / "examples/horovod_mnist.py"
    options = "halves.npz --batch-size 8 --export served --shift 0"  # Shifting needs SciPy.
    with (
        mock.patch("sys.argv", ["tahr", str(script), *options.split()]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        runpy.run_module("tahr", run_name="__main__")
    assert "Test accuracy: 1.0" in printed.getvalue()
    assert Path("checkpoint-4.keras").exists() and Path("served/1/saved_model.pb").exists()


CASES = [
    preprocessing_survives_each_keras,
    regression_on_tf_data,
    repeated_tokens_are_squared_apart,
    keras_2_trains_a_critic_as_it_was_compiled,
    keras_2_goes_on_from_its_backup,
    tf_data_sees_what_a_callback_assigns,
    a_slow_dataset_shuffles_and_caches_as_in_keras,
    large_weights_are_held_once_and_what_was_read_keeps_its_value,
    keras_2_writes_a_saved_model_during_fit,
    strings_in_keras_3,
    strings_in_keras_2,
    keras_2_with_two_outputs_and_callbacks,
    keras_2_with_what_tutorials_switch_on,
    keras_2_loses_the_logits_in_an_idle_layer,
    what_keras_on_jax_cannot_run,
    raw_ops_in_layers_and_losses,
    *own_steps_on_tensorflow.CASES,
    survey.keras_ops_and_layers_train_as_counted,
    *recording_on_tensorflow.CASES,
    *mirrored.CASES,
    the_horovod_example_learns_and_exports,  # Last, since it leaves Tahr enabled.
]

if __name__ == "__main__":
    for case in CASES:
        if case.__name__ not in (sys.argv[1:] or [case.__name__]):
            continue
        try:
            case()
            failure = None
        except Exception:
            failure = traceback.format_exc()
        print(json.dumps({"case": case.__name__, "failure": failure}), flush=True)
