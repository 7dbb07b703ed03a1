"""Custom training steps in TensorFlow's form. with_tensorflow.py runs them."""

import tempfile
import threading

import keras
import numpy as np
import tensorflow as tf
import tf_keras as old
from keras import layers, ops
from python.own_steps import FIT, Parts, assert_follows_keras, gan, mlp, state_of
from python.twins import (
    ROWS,
    assert_same_history,
    assert_same_values,
    assert_trains_alike,
    classes,
    numbers,
    twins,
)

import tahr
from python import own_steps


class Vae(Parts):
    def losses_for(self, x, noise):
        mean, log_variance = tf.split(self.encoder(x), 2, axis=-1)
        decoded = tf.sigmoid(self.decoder(mean + tf.exp(0.5 * log_variance) * noise))
        error = tf.reduce_mean(keras.losses.binary_crossentropy(tf.sigmoid(x), decoded))
        divergence = -0.5 * (1 + log_variance - tf.square(mean) - tf.exp(log_variance))
        return error, tf.reduce_mean(tf.reduce_sum(divergence, axis=1))

    def train_step(self, data):
        with tf.GradientTape() as tape:
            error, divergence = self.losses_for(*data)
            loss = error + divergence
        self.descend(tape, loss, self)
        return self.report(loss, divergence)

    def test_step(self, data):
        error, divergence = self.losses_for(*data)
        return self.report(error + divergence, divergence)

    def predict_step(self, data):
        return {"code": self.encoder(data)[:, :2]}


def vae():
    def make():
        optimizer = keras.optimizers.AdamW(0.01, use_ema=True, global_clipnorm=0.5)
        return Vae(("loss", "kl"), optimizer, encoder=mlp(6, 4), decoder=mlp(2, 6))

    data = numbers(6), numbers(2, seed=1)
    ours, theirs = assert_follows_keras(make, *data, validation_data=data)
    for method in (tahr.evaluate, lambda *given, **named: keras.Model.evaluate(*given, **named)):
        scores = method(ours, *data, verbose=0, return_dict=True)
        assert_same_history(scores, theirs.evaluate(*data, verbose=0, return_dict=True))
    assert_same_history(tahr.predict(ours, data[0], verbose=0), theirs.predict(data[0], verbose=0))


class Dcgan(Parts):
    def draw(self, data):
        return data

    def train_step(self, data):
        real, noise = self.draw(data)
        rows, bce = tf.shape(real)[0], keras.losses.BinaryCrossentropy(from_logits=True)
        both = tf.concat([self.generator(noise), real], axis=0)
        labels = tf.concat([tf.ones((rows, 1)), tf.zeros((rows, 1))], axis=0)
        with tf.GradientTape() as tape:
            d_loss = bce(self.blur(labels), self.critic(both, training=True))
        self.descend(tape, d_loss, self.critic, self.d_optimizer)
        with tf.GradientTape() as tape:
            g_loss = bce(tf.zeros((rows, 1)), self.critic(self.generator(noise)))
        self.descend(tape, g_loss, self.generator)
        return self.report(d_loss, g_loss)

    def blur(self, labels):
        return labels * 0.9


class DrawingDcgan(Dcgan):
    def draw(self, real):
        return real, tf.random.normal((tf.shape(real)[0], 3))

    def blur(self, labels):
        return labels + 0.05 * tf.random.uniform(tf.shape(labels))


def dcgan_whose_critic_normalizes_both_halves_together():
    assert_follows_keras(lambda: gan(Dcgan), numbers(4, 4, 1), numbers(3))
    assert_follows_keras(
        lambda: gan(Dcgan, layers.BatchNormalization()), numbers(4, 4, 1), numbers(3)
    )


class Wgan(Parts):
    def train_step(self, data):
        real, noise = data
        for turn in range(2):
            with tf.GradientTape() as tape:
                fake = self.generator(noise, training=True)
                between = real + tf.sigmoid(noise[:, turn, None, None, None]) * (fake - real)
                with tf.GradientTape() as inner:
                    inner.watch(between)
                    judged = self.critic(between, training=True)
                slopes = inner.gradient(judged, [between])[0]
                norms = tf.sqrt(tf.reduce_sum(tf.square(slopes), axis=[1, 2, 3]))
                gap = tf.reduce_mean(self.critic(fake)) - tf.reduce_mean(self.critic(real))
                d_loss = gap + 10 * tf.reduce_mean((norms - 1) ** 2)
            self.descend(tape, d_loss, self.critic, self.d_optimizer)
        with tf.GradientTape() as tape:
            g_loss = -tf.reduce_mean(self.critic(self.generator(noise)))
        self.descend(tape, g_loss, self.generator)
        return {"d_loss": d_loss, "g_loss": g_loss}


def wgan_with_a_gradient_penalty():
    def plain():
        return gan(Wgan, layers.LayerNormalization(axis=[1, 2, 3]), layers.MaxPooling2D())

    assert_follows_keras(plain, numbers(4, 4, 1), numbers(3))
    recurrent = lambda: gan(Wgan, layers.Reshape((3, 6)), layers.GRU(2))  # noqa: E731
    assert_follows_keras(recurrent, numbers(4, 4, 1), numbers(3), replicas=[3], epochs=1)


class Distiller(keras.Model):
    def __init__(self):
        super().__init__()
        self.teacher, self.student = mlp(4, 3), mlp(4, 3)
        self.teacher.trainable = False
        self.built = True
        metrics = ["sparse_categorical_accuracy"]
        self.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True), metrics=metrics)

    def call(self, x):
        return self.student(x)

    def train_step(self, data):
        x, y, weight = data
        soft = tf.nn.softmax(self.teacher(x, training=False) / 3, axis=1)
        with tf.GradientTape() as tape:
            logits = self(x, training=True)
            loss = self.compute_loss(x, y, logits, weight)
            loss += 9 * keras.losses.KLDivergence()(soft, tf.nn.softmax(logits / 3, axis=1))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        for metric in self.metrics:
            metric.update_state(*[loss] if metric.name == "loss" else [y, logits])
        return {metric.name: metric.result() for metric in self.metrics}


def distiller_with_compiled_metrics_and_callbacks():
    def make():
        model = Distiller()
        model.teacher.set_weights(
            [np.cos(np.cumsum(w * 0 + 1, 0)) for w in model.teacher.get_weights()]
        )
        return model

    halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    data = numbers(4), classes(3)
    options = {"sample_weight": abs(numbers()), "validation_data": data, "callbacks": [halving]}
    assert_follows_keras(make, *data, **options)


class SimClr(Parts):
    def train_step(self, data):
        with tf.GradientTape() as tape:
            a, b = (tf.math.l2_normalize(self.encoder(view), axis=1) for view in data)
            alike = tf.matmul(a, b, transpose_b=True) / 0.5
            labels = tf.range(tf.shape(a)[0])
            crossentropy = keras.losses.sparse_categorical_crossentropy
            losses = [crossentropy(labels, x, True) for x in (alike, tf.transpose(alike))]
            loss = (losses[0] + losses[1]) / 2
        self.descend(tape, loss, self.encoder)
        return self.report(loss, tf.argmax(alike, 1, tf.int32) == labels)

    def test_step(self, data):
        a, b = map(self.encoder, data)
        return self.report(tf.reduce_max(a @ tf.transpose(b)), tf.math.reduce_std(a))


def simclr():
    def make():
        return SimClr(("loss", "hits"), encoder=mlp(4, 3))

    views = numbers(4), numbers(4) + numbers(4, seed=1)
    assert_follows_keras(make, *views, validation_data=views)
    batches = tf.data.Dataset.from_tensor_slices(views).batch(8)
    assert_follows_keras(make, batches, replicas=[3], batch_size=None)


class Diffusion(Parts):
    def train_step(self, data):
        x, noise = data
        angles = ops.arccos(0.95) + ops.sigmoid(noise[:, :1] * 3)
        noisy = ops.cos(angles) * x + ops.sin(angles) * noise
        with tf.GradientTape() as tape:
            guess = self.network(ops.concatenate([noisy, angles], -1), training=True)
            loss = keras.losses.mean_absolute_error(noise, guess)
        self.descend(tape, loss, self.network)
        for weight, average in zip(self.network.weights, self.average.weights, strict=True):
            average.assign(0.9 * average + 0.1 * weight)
        return self.report(loss)


def diffusion_with_an_averaged_network():
    def make():
        rate = keras.optimizers.schedules.CosineDecay(0.01, 5)
        optimizer = keras.optimizers.SGD(rate, 0.9, gradient_accumulation_steps=2)
        network, average = (mlp(4, 3, layers.BatchNormalization(synchronized=True)) for _ in "ab")
        return Diffusion(optimizer=optimizer, network=network, average=average)

    assert_follows_keras(make, numbers(3), numbers(3, seed=1))


class Ctc(layers.Layer):
    def call(self, labels, logits):
        rows, steps = ops.shape(logits)[:2]
        lengths = ops.sum(ops.cast(labels > 0, "int32"), 1)
        self.add_loss(
            ops.mean(ops.ctc_loss(labels, logits, lengths, ops.full([rows], steps, "int32")))
        )
        return logits


def ctc_recognizer():
    def make():
        sounds, labels = keras.Input((7, 2)), keras.Input((3,), dtype="int32")
        logits = layers.Dense(4)(layers.Conv1D(3, 2, activation="tanh")(sounds))
        model = keras.Model([sounds, labels], Ctc()(labels, logits))
        model.compile("sgd", keras.losses.CTC())
        return model

    labels = (1 + classes(3, 3)) * (np.arange(3) <= classes(3, 1))
    assert_follows_keras(make, [numbers(7, 2), labels], labels, epochs=1)


class GraphNet(keras.Model):
    """Its batches are of nodes' numbers, and each step runs over the whole graph."""

    def __init__(self):
        super().__init__()
        self.features, self.edges = numbers(3), classes(ROWS, 2).T.astype("int32")
        self.prepare, self.update = mlp(3, 3, layers.BatchNormalization()), mlp(9, 2)
        self.built = True
        self.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True))

    def call(self, nodes, training=False):
        sources, targets = self.edges
        messages = self.prepare(tf.gather(self.features, sources), training=training)
        mean = tf.math.unsorted_segment_mean(messages, targets, ROWS)
        most = tf.maximum(tf.math.unsorted_segment_max(messages, targets, ROWS), -1.0)
        return tf.gather(self.update(tf.concat([self.features, mean, most], 1)), nodes)


def steps_of_keras_2():
    class Gan(old.Model):
        def __init__(self):
            super().__init__()
            hidden = old.layers.Dense(3, "tanh", kernel_regularizer="l2")
            self.critic = old.Sequential([old.Input((4,)), hidden, old.layers.Dense(1, "sigmoid")])
            self.generator = old.Sequential([old.Input((2,)), old.layers.Dense(4)])
            self.tracker, self.hits = old.metrics.Mean("d_loss"), old.metrics.BinaryAccuracy()
            self.d_optimizer = old.optimizers.SGD(0.1, 0.9, weight_decay=0.1, clipnorm=0.5)
            self.built = True
            self.compile(old.optimizers.Adam(0.01, epsilon=1e-3), "mse", ["mae"], run_eagerly=True)

        def train_step(self, data):
            real, noise = data
            rows = tf.shape(real)[0]
            labels = tf.concat([tf.ones((rows, 1)), tf.zeros((rows, 1))], 0)
            with tf.GradientTape(persistent=True) as tape:
                fake = self.generator(noise, training=True)
                judged = self.critic(tf.concat([fake, real], 0))
                d_loss = old.losses.BinaryCrossentropy()(labels, judged) + sum(self.critic.losses)
                g_loss = self.compiled_loss(real, fake) - d_loss
            self.d_optimizer.minimize(d_loss, self.critic.trainable_weights, tape=tape)
            self.optimizer.minimize(g_loss, self.generator.trainable_weights, tape=tape)
            self.tracker(d_loss)
            self.hits.update_state(labels, judged)
            self.compiled_metrics.update_state(real, fake)
            return {metric.name: metric.result() for metric in self.metrics}

    assert_trains_alike(Gan, numbers(4), numbers(2), ours_only={"replicas": 3})


def graph_net():
    assert_follows_keras(GraphNet, np.arange(ROWS), classes(2))


class Bookkeeping(Parts):
    """Its batch is rows in three parts, of which the first has twice as many."""

    def train_step(self, data):
        wide, x, y, labels = data
        before = tf.convert_to_tensor(self.network.weights[0])
        with tf.GradientTape() as tape:
            guess = self.network(x + tf.reduce_mean(wide, 0))
            loss = tf.reduce_mean((guess - y) ** 2) + tf.reduce_sum(before**2)
        watched = tape.watched_variables()
        for weight, gradient in zip(watched, tape.gradient(loss, watched), strict=True):
            weight.assign_sub(0.1 * gradient)
        self.centres.scatter_nd_add(labels[:, None], guess)
        self.centres[2].assign(guess[0])
        return self.report(loss + tf.reduce_sum(self.centres))

    def test_step(self, data):
        return self.report(self.network(data[0]))


def a_step_gets_its_batch_as_it_is_and_writes_parts_of_variables():
    def make():
        return Bookkeeping(network=mlp(2, 2), centres=tf.Variable(tf.zeros((3, 2)), False))

    def batches(size, *arrays):
        return tf.data.Dataset.from_tensor_slices(arrays).batch(size)

    narrow = batches(4, numbers(2)[:8], numbers(2, seed=1)[:8], classes(2)[:8])
    both = tf.data.Dataset.zip(batches(8, numbers(2, seed=2)), narrow).map(lambda a, b: (*a, *b))
    options = {"batch_size": None, "validation_data": batches(ROWS, numbers(2))}
    assert_follows_keras(make, both, replicas=[3], **options)


def the_first_model_of_a_process_may_make_its_weights_in_its_step():
    kind = type(tf.Variable(0.0))
    descriptor = kind.__dict__["_handle"]
    del kind._handle
    try:
        model = SimClr(("loss", "hits"), encoder=layers.Dense(3))
        assert tahr.fit(model, numbers(4), numbers(4), verbose=0).history["loss"][0] > 0
    finally:
        kind._handle = descriptor


def keras_2_with_layers_on_what_is_no_batch_and_parts_of_the_users():
    class Nodes(old.layers.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.scale = old.layers.Embedding(5, 2), old.layers.Rescaling(2.0)
            self.features = old.Sequential([old.Input((2,)), old.layers.Activation("tanh")])
            self.parts = [old.layers.BatchNormalization(), old.layers.Dense(2, "tanh")]
            self.parts.append(old.layers.LayerNormalization(epsilon=0.1))

        def call(self, x):
            nodes = self.table(tf.range(5)) + self.features(np.eye(5, 2))
            for part in self.parts:
                nodes = part(nodes)
            return self.scale(x, training=True) @ tf.nn.bias_add(nodes, [1.0, 2.0], "NHWC")

    def network(constraint=None):
        x = old.Input((5,))
        inner = old.layers.BatchNormalization(synchronized=True)(Nodes()(x))
        return old.Model(x, old.layers.Dense(1, "sigmoid", kernel_constraint=constraint)(inner))

    def with_added_terms():
        model = network()
        model.add_loss(tf.reduce_mean(model.output**2))
        model.add_metric(model.output, "mean")
        model.compile("sgd", "mse", run_eagerly=True)
        return model

    class Largest(old.losses.Loss):
        def __call__(self, y_true, y_pred, sample_weight=None):
            return tf.reduce_max(abs(y_true - y_pred))

    def with_own_parts():
        model = network(lambda w: tf.clip_by_value(w, -0.3, 0.3))
        model.compile("sgd", Largest(), [old.metrics.Precision(name="p")], run_eagerly=True)
        return model

    for make in (with_added_terms, with_own_parts):
        assert_trains_alike(
            make, numbers(5), classes(2, 1) * 1.0, ours_only={"replicas": 3}, epochs=1
        )


def draws_are_the_same_on_any_replicas_and_after_resuming():
    def run(**options):
        model = twins(lambda: gan(DrawingDcgan, layers.Dropout(0.3)))[0]
        history = tahr.fit(model, numbers(4, 4, 1), **FIT | {"shuffle": True} | options)
        return history.history, state_of(model)

    class Interruption(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.optimizer.iterations.numpy() == 5:
                raise ZeroDivisionError

    history, state = run(replicas=3)
    alone = run(replicas=1)
    assert_same_history(alone[0], history)
    assert_same_values(alone[1], state)
    with tempfile.TemporaryDirectory() as folder:
        options = {"replicas": 3, "run_dir": folder, "resume": True, "checkpoint_every": 1}
        with np.testing.assert_raises(ZeroDivisionError):
            run(callbacks=[Interruption()], **options)
        resumed = run(**options)
    assert resumed[0] == history
    assert all(np.array_equal(a.numpy(), b.numpy()) for a, b in zip(resumed[1], state, strict=True))


def what_cannot_be_recorded_is_refused_with_its_line():
    faults = {
        "keras.ops.where": lambda x: x if tf.reduce_sum(x) > 0 else -x,
        "values": lambda x: x.numpy(),
        "tf.py_function": lambda x: tf.py_function(abs, [x], "float32"),
        "tf.boolean_mask": lambda x: tf.boolean_mask(x, x[:, 0] > 0),
        "zeta is not supported": lambda x: tf.math.zeta(x, x),
    }

    class Faulty(Parts):
        def train_step(self, x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(self.network(x))
            self.descend(tape, loss, self.network)
            return {"loss": self.fault(x)}

    real = tf.GradientTape.gradient, tf.matmul
    for advice, fault in faults.items():
        model = Faulty(network=mlp(2, 1), fault=fault)
        before = model.get_weights()
        with np.testing.assert_raises(tahr.UnsupportedError) as raised:
            tahr.fit(model, numbers(2), verbose=0)
        (problem,) = raised.exception.problems
        assert advice in problem, problem
        assert problem.endswith(f"({__file__}, line {fault.__code__.co_firstlineno})"), problem
        assert all(map(np.array_equal, before, model.get_weights()))
    assert real == (tf.GradientTape.gradient, tf.matmul)


def another_thread_has_the_real_tensorflow_meanwhile():
    slopes = []

    def differentiate():
        x = tf.random.uniform((), 2, 2.001)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.square(x)
        slopes.append(round(float(tape.gradient(y, x))))

    class Waiting(Vae):
        def losses_for(self, *data):
            (thread := threading.Thread(target=differentiate)).start()
            thread.join()
            return super().losses_for(*data)

    model = Waiting(("loss", "kl"), encoder=mlp(6, 4), decoder=mlp(2, 6))
    tahr.fit(model, numbers(6), numbers(2), verbose=0)
    assert slopes == [4]


def stateful_recurrent_layers():
    def make():
        recurrent = layers.LSTM(3, stateful=True)
        model = keras.Sequential([keras.Input((3, 2), 4), recurrent, layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    x, y = numbers(3, 2)[:12], numbers()[:12]
    ours, theirs = assert_follows_keras(make, x, y, batch_size=4)
    for _ in range(2):
        predictions = tahr.predict(ours, x, 4, verbose=0), theirs.predict(x, 4, verbose=0)
        np.testing.assert_allclose(*predictions, atol=1e-5)


CASES = [
    vae,
    dcgan_whose_critic_normalizes_both_halves_together,
    wgan_with_a_gradient_penalty,
    distiller_with_compiled_metrics_and_callbacks,
    simclr,
    diffusion_with_an_averaged_network,
    ctc_recognizer,
    steps_of_keras_2,
    graph_net,
    a_step_gets_its_batch_as_it_is_and_writes_parts_of_variables,
    the_first_model_of_a_process_may_make_its_weights_in_its_step,
    keras_2_with_layers_on_what_is_no_batch_and_parts_of_the_users,
    draws_are_the_same_on_any_replicas_and_after_resuming,
    what_cannot_be_recorded_is_refused_with_its_line,
    another_thread_has_the_real_tensorflow_meanwhile,
    stateful_recurrent_layers,
    *own_steps.CASES,
]
