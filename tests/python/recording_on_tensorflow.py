"""Cases of recording that need TensorFlow's own variables and functions, or tf-keras."""

import warnings

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import layers, ops
from python.recording_cases import X, Y, alike, assert_refused, chain, error_of, through
from python.twins import ROWS, classes

import tahr
from python import edge_values, keras_api, recording_cases
from tahr._keras.wrapping import wrap


def raw_variables_are_read_and_assigned_in_each_step():
    held = []

    def make():
        gain, total = (tf.Variable(start, trainable=False) for start in (0.2, 0.0))
        dense = layers.Dense(4)

        @tf.function
        def blend(x):
            total.assign_add(0.1)
            return (1 - gain) * x + total

        def loss(y, p):
            return ops.square(y - p) + ops.sum(bare**2)

        model = chain(dense, layers.Lambda(blend, output_shape=(4,)), layers.Dense(1), loss=loss)
        bare = dense.kernel.value
        total.assign(0.0)
        held.append(gain)
        return model

    def each():
        gain = held.pop(0)
        grow = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: gain.assign_add(0.1)
        )
        return {"callbacks": [grow]}

    alike(make, each=each)


def a_draw_of_tensorflows_is_never_frozen():
    generator = tf.random.Generator.from_seed(1)
    for draw in (lambda: tf.random.normal(()), lambda: generator.normal(())):
        model = through(lambda x, draw=draw: x + draw(), rate=0.0)
        if not tahr.check(model):
            losses = tahr.fit(model, X, Y, epochs=3, shuffle=False, verbose=0).history["loss"]
            assert len(set(losses)) == 3, losses


def a_layer_on_strings_runs_for_each_batch_if_it_draws():
    class Swap(layers.Layer):
        def call(self, x, training=False):
            swaps = tf.random.uniform(tf.shape(x)) < (0.5 if training else 0.0)
            return tf.where(swaps, "b", x)

    words = layers.StringLookup(vocabulary=["a", "b"], output_mode="one_hot")
    model = chain(Swap(), words, layers.Dense(1), shape=(1,), dtype="string", rate=0.0)
    x = tf.constant([["a"]] * ROWS)
    logs = tahr.fit(model, x, Y, epochs=3, validation_data=(x, Y), verbose=0).history
    assert len(set(np.round(logs["loss"], 5))) == 3 and len(set(logs["val_loss"])) == 1, logs


def what_would_happen_only_once_is_refused():
    def summarize(x):
        tf.summary.write("mean", 1.0)
        return x

    assert_refused(through(summarize), "'own'", "tf.summary")


def options_that_are_variables_and_an_unreduced_loss():
    def make():
        model = keras.Sequential([keras.Input((4,)), layers.Dense(1)])
        optimizer = keras.optimizers.SGD(0.01, weight_decay=tf.Variable(0.0, trainable=False))
        model.compile(optimizer, keras.losses.MeanSquaredError(reduction=None))
        return model

    class Decaying(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.optimizer.weight_decay.assign(20.0)

    alike(make, each=lambda: {"callbacks": [Decaying()]})
    alike(lambda: chain(layers.Dense(1), loss=keras.losses.Huber(reduction=None)), batch_size=8)


def a_product_beyond_32_bits_is_refused():
    hashing = layers.Lambda(lambda ids: ops.cast(ids * 1_000_003 % 7, "float32"))
    model = chain(hashing, layers.Dense(1), shape=(1,), dtype="int64")
    ids = np.where(np.arange(ROWS) == 13, 5000, 3)[:, None]
    assert "row 13 " in str(error_of(tahr.UnsupportedError, tahr.fit, model, ids, Y, verbose=0))


def a_graph_shows_more_logits_and_is_not_eager():
    def make():
        x = keras.Input((4,))
        scores = layers.Lambda(lambda x: -x if tf.executing_eagerly() else x)(layers.Dense(3)(x))
        raw = tf.nn.softmax, tf.nn.sigmoid
        ends = [layers.Activation(last, name=last.__name__)(scores) for last in raw]
        model = keras.Model(x, [*ends, layers.Identity(name="same")(layers.Softmax()(scores))])
        model.compile("sgd", [keras.losses.SparseCategoricalCrossentropy(True)] * 3)
        return model

    with warnings.catch_warnings(action="ignore"):  # Of from_logits.
        alike(make, y=[classes(3)] * 3)


def keras_2_records_what_only_looks_like_its_own():
    def relu(x):
        return x * 2

    class L2(tf_keras.regularizers.L2):
        def __call__(self, weight):
            return 0.1 * tf.reduce_sum(tf.abs(weight))

    def make():
        rules = {"kernel_regularizer": L2(), "bias_regularizer": "l1_l2"}
        first = tf_keras.layers.Dense(4, relu, activity_regularizer="l2", **rules)
        last = tf_keras.layers.Dense(3, "sigmoid", kernel_constraint="unit_norm")
        model = tf_keras.Sequential([tf_keras.Input((4,)), first, last])
        last.bias_regularizer = tf_keras.regularizers.L1(9.0)  # Too late to count.
        last.add_loss(lambda: 0.1 * tf.reduce_sum(last.kernel**2))
        top = tf_keras.metrics.sparse_top_k_categorical_accuracy
        metric = tf_keras.metrics.MeanMetricWrapper(top, "top", k=2)
        model.compile("sgd", "sparse_categorical_crossentropy", [metric], run_eagerly=True)
        return model

    alike(make, y=classes(3))
    typed = tf_keras.layers.Lambda(recording_cases.typed, name="typed")
    model = tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dense(1), typed])
    model.compile("sgd", "mse")
    assert_refused(model, "'typed'", "differs from Keras")
    model.pop()
    model.compile(tf_keras.optimizers.legacy.SGD(gradient_transformers=[lambda g: g]), "mse")
    assert_refused(model, "gradient_transformers")


def keras_2_casts_the_data_to_the_type_of_its_input():
    def make():
        centring = tf_keras.layers.Lambda(lambda x: (x - 128) / 128)
        model = tf_keras.Sequential([tf_keras.Input((4,)), centring, tf_keras.layers.Dense(1)])
        model.compile("sgd", "mse", run_eagerly=True)
        return model

    alike(make, classes(256, 4).astype("uint8"))
    ids = tf_keras.Input((4,), dtype="int32")
    model = tf_keras.Model(ids, tf_keras.layers.IntegerLookup(vocabulary=[0, 1])(ids))
    np.testing.assert_array_equal(tahr.predict(model, X, verbose=0), model(X))


def keras_2_squeezes_what_a_loss_function_compares():
    def make(shape):
        stack = tf_keras.layers.Dense(np.prod(shape, dtype=int)), tf_keras.layers.Reshape(shape)
        model = tf_keras.Sequential([tf_keras.Input((4,)), *stack])
        model.compile("sgd", lambda y, p: tf.reduce_sum((y - p) ** 2, -1), run_eagerly=True)
        return model

    alike(lambda: make((4, 1)), y=X)
    alike(lambda: make(()))


def keras_2_passes_on_the_training_flag_in_each_of_its_ways():
    class Flagged(tf_keras.layers.Layer):
        def call(self, x, **options):
            noisy = tf_keras.backend.in_train_phase(x + 1 + 0 * tf.random.normal(()), x)
            return noisy * (2 if options.get("training") else 1)

    class Part(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.flagged, self.norm = Flagged(), tf_keras.layers.BatchNormalization()

        def call(self, x, training=True):
            return self.flagged(self.norm(x, training))

    class OwnStep(Part):
        def train_step(self, data):
            return {"loss": tf.reduce_mean(self(data[0]) ** 2)}

    def make(kind):
        model = kind()
        model(X)
        model.compile("sgd", "mse", run_eagerly=True)
        return model

    alike(lambda: make(Part), y=X, validation_data=(X, X))
    alike(lambda: make(OwnStep))


def keras_2_heeds_its_seed():
    def loss(seed):
        tf_keras.utils.set_random_seed(seed)
        ones = tf_keras.layers.Dense(1, kernel_initializer="ones")
        model = tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dropout(0.5), ones])
        model.compile("sgd", "mse")
        return tahr.fit(model, X, Y, verbose=0).history["loss"]

    assert loss(1) == loss(1) != loss(2)


def keras_2_keeps_its_recording():
    model = tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dense(1)])
    model.compile("adam", "mse", ["mae"])
    keys = set()
    for run in (tahr.fit, tahr.evaluate, tf_keras.Model.fit, tahr.fit):
        run(model, X, Y, verbose=0)
        keys.add(wrap(model).recording_key())
    assert len(keys) == 1


def both_apis_are_decided():
    for check in keras_api.CHECKS:
        check(keras)
        check(tf_keras)


def each_function_on_edge_values():
    edge_values.assert_functions_agree("float32")


CASES = [
    raw_variables_are_read_and_assigned_in_each_step,
    a_draw_of_tensorflows_is_never_frozen,
    a_layer_on_strings_runs_for_each_batch_if_it_draws,
    what_would_happen_only_once_is_refused,
    options_that_are_variables_and_an_unreduced_loss,
    a_product_beyond_32_bits_is_refused,
    keras_2_records_what_only_looks_like_its_own,
    a_graph_shows_more_logits_and_is_not_eager,
    keras_2_casts_the_data_to_the_type_of_its_input,
    keras_2_squeezes_what_a_loss_function_compares,
    keras_2_passes_on_the_training_flag_in_each_of_its_ways,
    keras_2_heeds_its_seed,
    keras_2_keeps_its_recording,
    both_apis_are_decided,
    each_function_on_edge_values,
    # Where TensorFlow's result is not JAX's.
    recording_cases.crossentropies_take_the_logits_that_keras_takes,
    recording_cases.ties_pass_on_the_gradient_as_the_back_end_does,
]
