"""Models made under tf.distribute.MirroredStrategy. Import this before TensorFlow runs anything."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from python.twins import assert_same_history, assert_same_values, numbers, twins

import tahr

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
X, Y = numbers(3)[:16], numbers(1, seed=1)[:16]


def each_mirror_is_a_replica():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    batches = strategy.experimental_distribute_dataset(
        tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
    )
    for package in (keras, tf_keras):

        def make(package=package):
            # The statistics of each replica's four rows show how many replicas there are.
            stack = package.layers.BatchNormalization(), package.layers.Dense(1)
            model = package.Sequential([package.Input((3,)), *stack])
            model.compile(package.optimizers.SGD(0.1, momentum=0.5), "mse")
            return model

        with strategy.scope():
            ours, theirs = twins(make)
        history = tahr.fit(ours, batches, verbose=0).history
        assert_same_history(history, theirs.fit(X, Y, 8, shuffle=False, verbose=0).history)
        for model in (ours, theirs):  # Keras goes on from every mirror of the weights and slots.
            model.fit(X, Y, 8, shuffle=False, verbose=0)
        assert_same_values(ours.trainable_weights, theirs.trainable_weights)
        if package is tf_keras:  # Keras 3 keeps the moving statistics of the first replica alone.
            assert_same_values(ours.non_trainable_weights, theirs.non_trainable_weights)


def an_own_step_builds_its_optimizer_among_the_mirrors():
    class Own(keras.Model):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((self(data[0]) - data[1]) ** 2)
            self.optimizer.apply(tape.gradient(loss, self.weights), self.weights)
            return {"error": loss}

    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        rows = keras.Input((3,))
        model = Own(rows, keras.layers.Dense(1, None, False, "zeros")(rows))
        model.compile(keras.optimizers.SGD(0.1, momentum=0.5))
    tahr.fit(model, X, Y, 16, verbose=0)
    np.testing.assert_allclose(model.get_weights()[0], 0.2 * X.T @ Y / 16, rtol=1e-5)


CASES = [each_mirror_is_a_replica, an_own_step_builds_its_optimizer_among_the_mirrors]
