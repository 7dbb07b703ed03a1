"""What the cases of custom training steps share, and those that run on every back end.

The models take their noise as data, so that Keras and Tahr see the same.
"""

import keras
from keras import layers, ops
from python.twins import assert_same_history, assert_same_values, classes, numbers, twins

import tahr
from python import raw_functions

BACKEND = keras.backend.backend()
FIT = {"batch_size": 8, "epochs": 2, "shuffle": False, "verbose": 0}


def stack(shape, *parts):
    return keras.Sequential([keras.Input(shape), *parts])


def mlp(inputs, outputs, *middle):
    return stack((inputs,), layers.Dense(5, "tanh"), *middle, layers.Dense(outputs))


def state_of(model):
    optimizers = [x for x in vars(model).values() if isinstance(x, keras.Optimizer) and x.built]
    return [*model.weights, *(v for optimizer in optimizers for v in optimizer.variables)]


def assert_follows_keras(make, *data, replicas=(1, 3), **options):
    """The last batch is a short one. Returns Tahr's last model and Keras's."""
    expected = None
    for count in replicas:
        ours, twin = twins(make)
        history = tahr.fit(ours, *data, **FIT | options, replicas=count)
        if expected is None:
            theirs = twin
            theirs.run_eagerly = BACKEND != "jax"  # Sooner done than a graph.
            expected = theirs.fit(*data, **FIT | options)
        assert_same_history(history.history, expected.history)
        assert_same_values(state_of(ours), state_of(theirs))
    return ours, theirs


class Parts(keras.Model):
    """It has no call(), and reports the means of what its step returns."""

    def __init__(self, tracked=("loss",), optimizer=None, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)
        self.trackers = [keras.metrics.Mean(name) for name in tracked]
        self.built = True
        self.compile(optimizer or keras.optimizers.Adam(0.01, epsilon=1e-3))

    @property
    def metrics(self):
        return self.trackers

    def report(self, *values):
        for tracker, value in zip(self.trackers, values, strict=True):
            tracker.update_state(value)
        return {tracker.name: tracker.result() for tracker in self.trackers}

    def descend(self, tape, loss, part, optimizer=None):
        weights = part.trainable_weights
        (optimizer or self.optimizer).apply_gradients(
            zip(tape.gradient(loss, weights), weights, strict=True)
        )


def adam():
    return keras.optimizers.Adam(0.01, 0.5, epsilon=1e-3)


def gan(kind, *middle):
    growing = layers.Dense(8), layers.Reshape((2, 2, 2)), layers.Conv2DTranspose(1, 2, 2)
    judging = layers.Conv2D(2, 2, use_bias=False), *middle, layers.LeakyReLU(0.2), layers.Flatten()
    critic = stack((4, 4, 1), *judging, layers.Dense(1, use_bias=False))
    return kind(("d", "g"), generator=stack((3,), *growing), critic=critic, d_optimizer=adam())


def the_frameworks_own_functions():
    raw_functions.assert_functions_agree()


class SignDescent(keras.Optimizer):
    def build(self, variables):
        super().build(variables)
        self.means = [self.add_variable_from_reference(v, "mean") for v in variables]

    def update_step(self, gradient, variable, learning_rate):
        mean = self.means[self._get_variable_index(variable)]
        self.assign(mean, 0.5 * mean + gradient)
        self.assign_sub(variable, learning_rate * ops.tanh(mean))


class LeakyCell(layers.Layer):
    state_size = 3

    def build(self, shape):
        self.kernel = self.add_weight(
            (shape[-1] + 3, 3), constraint=lambda w: ops.clip(w, -0.4, 0.4)
        )

    def call(self, x, states):
        state = 0.5 * states[0] + ops.tanh(ops.concatenate([x, states[0]], -1) @ self.kernel)
        return state, [state]


def a_cell_an_optimizer_and_a_constraint_of_the_users():
    def make():
        model = stack((70, 2), layers.RNN(LeakyCell()), layers.Dense(1, "sigmoid"))
        model.compile(SignDescent(0.05), "binary_crossentropy", metrics=["accuracy", "auc"])
        return model

    data = numbers(70, 2)[:8], classes(2)[:8]
    assert_follows_keras(make, *data, replicas=[3], validation_data=data)


CASES = [the_frameworks_own_functions, a_cell_an_optimizer_and_a_constraint_of_the_users]
