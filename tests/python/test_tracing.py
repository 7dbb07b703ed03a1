"""Models with code of the user's own, against live Keras."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from python.twins import ROWS, assert_trains_alike, classes, numbers, tokens

import tahr
from python import layers as own

EVENLY = {"batch_size": ROWS // 2}  # For a short last batch, JAX would compile again.


def compiled(model, loss="mse", **options):
    model.compile(keras.optimizers.SGD(0.05, momentum=0.5), loss, **options)
    return model


def chain(shape, *stack, dtype="float32", **options):
    return compiled(keras.Sequential([keras.Input(shape, dtype=dtype), *stack]), **options)


def test_a_masked_transformer_with_a_loss_and_a_metric_for_each_step():
    def masked_loss(y_true, y_pred):
        each = keras.losses.sparse_categorical_crossentropy(y_true, y_pred, from_logits=True)
        return each * ops.where(y_true > 1, 2.0, 1.0)

    def confidence(y_true, y_pred):
        return ops.max(ops.softmax(y_pred), axis=-1)

    def make():
        stack = own.TokensAndPositions(7, 6), own.TransformerBlock(6), layers.Dense(4)
        return chain((None,), *stack, dtype="int32", loss=masked_loss, metrics=["acc", confidence])

    # In training, but not in validation, the metrics of Keras on JAX count the padding.
    options = {"validation_split": 0.3, "batch_size": 5, "unlike": ["acc", "confidence"]}
    assert_trains_alike(make, tokens(7), classes(4, 7), **options)


def test_a_metric_that_keras_keeps_leaves_masked_steps_out_too():
    x, y, weights = tokens(7), classes(2, 7, 1), numbers() ** 2
    stack = layers.Embedding(20, 3, mask_zero=True), layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((7,), dtype="int32"), *stack])
    plain, weighted = ([keras.metrics.TruePositives([0.0, 1.0], name=name)] for name in "ab")
    model.compile(loss="mse", metrics=plain, weighted_metrics=weighted)
    logs = tahr.evaluate(model, x, y, ROWS, 0, weights, return_dict=True)
    hits = y[..., 0] * (x != 0)
    np.testing.assert_allclose(logs["a"], [hits.sum(), 0])
    np.testing.assert_allclose(logs["b"], [weights @ hits.sum(1), 0], rtol=1e-5)


def test_patches_and_windows():
    def make():
        images = keras.Input((4, 4, 4))
        both = [own.Patches()(images), own.WindowAttention()(layers.Dense(4)(images))]
        y = layers.Dense(3)(layers.Flatten()(layers.Concatenate(1)(both)))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        top = keras.metrics.SparseTopKCategoricalAccuracy(2, name="top")
        return compiled(keras.Model(images, y), loss, metrics=[top])

    assert_trains_alike(make, numbers(4, 4, 4), classes(3))


class Autoencoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = layers.Dense(5, activity_regularizer="l1", kernel_regularizer="l2")
        self.bottleneck = own.Bottleneck()

    def call(self, inputs, training=False):
        code = self.bottleneck(self.encoder(inputs["a"] + inputs["b"]))
        tied = ops.transpose(ops.convert_to_tensor(self.encoder.kernel))
        return {"again": code @ tied, "size": ops.norm(code, axis=1)}


def dice(y_true, y_pred):
    y_true, y_pred = ops.reshape(ops.abs(y_true), [-1]), ops.reshape(ops.sigmoid(y_pred), [-1])
    return 1 - 2 * ops.sum(y_true * y_pred) / (ops.sum(y_true) + ops.sum(y_pred))


class Largest(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="largest")
        self.value = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value.assign(ops.maximum(self.value, ops.max(ops.sort(ops.abs(y_true - y_pred)))))

    def result(self):
        return self.value * 1


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_subclassed_model_with_added_losses_state_and_sums_over_the_batch(replicas):
    x = {"a": numbers(6), "b": numbers(6, seed=1)}
    y = {"again": numbers(6), "size": numbers(seed=2)}

    def make():
        model = Autoencoder()
        model({key: rows[:1] for key, rows in x.items()})
        losses = {"again": dice, "size": "mae"}
        weights = {"again": 2.0, "size": 0.5}
        return compiled(model, losses, loss_weights=weights, metrics={"again": [Largest(), "mse"]})

    assert_trains_alike(make, x, y, validation_data=(x, y), ours_only={"replicas": replicas})


def test_a_shared_tower_updates_its_statistics_in_each_call():
    def make():
        tower = keras.Sequential([layers.BatchNormalization(momentum=0.5), layers.Dense(2)])
        pair = keras.Input((3,)), keras.Input((3,))
        return compiled(keras.Model(pair, ops.tanh(tower(pair[0]) - tower(pair[1]))))

    assert_trains_alike(make, (numbers(3) / 4, numbers(3, seed=1) + 1), numbers(2), **EVENLY)


def test_layers_that_only_their_ops_can_serve():
    def make():
        x = keras.Input((4, 6))
        y = layers.EinsumDense("abc,cd->abd", (4, 6), bias_axes="d", activation=ops.sin)(x)
        y = layers.GroupQueryAttention(3, 2, 1)(y, layers.RMSNormalization()(y)) + ops.tanh(y) * 2
        y = layers.TimeDistributed(own.Gain())(y)
        y = layers.Conv1D(5, 2, activation=layers.PReLU())(y)
        y = layers.RNN(own.Cell(), go_backwards=True)(y, mask=x[:, 1:, 0] > -0.5)
        return compiled(keras.Model(x, layers.Lambda(lambda y: y * 2 - 1)(y)))

    assert_trains_alike(make, numbers(4, 6), numbers(3), sample_weight=numbers() ** 2, **EVENLY)


def test_attention_with_all_or_some_of_its_masks():
    def make():
        x = keras.Input((4, 6))
        holes = layers.Masking()(x * ops.cast(x[:, :, :1] > -0.5, "float32"))
        y = layers.Attention(use_scale=True)([layers.Dense(6)(holes), holes])
        y = layers.AdditiveAttention()([layers.UnitNormalization()(x), y], use_causal_mask=True)
        return compiled(keras.Model(x, layers.GlobalAveragePooling1D()(y)))

    assert_trains_alike(make, numbers(4, 6), numbers(6), **EVENLY)


def heads(x):
    return ops.reshape(x, (-1, 4, 2, 3))


# Of x [batch, 4, 6] and w [4, 6].
FUNCTIONS = {
    "arithmetic": [
        lambda x, w: ops.sin(3 * x) * ops.cos(w) + ops.expm1(x / 3) + ops.cosh(w),
        lambda x, w: ops.clip(x, -0.5, w) + ops.round(x * 2) + x // 0.7 + x % 0.3,
        lambda x, w: ops.logaddexp(x, w) + ops.log2(x**2 + 1) + 2.0**x - ops.rsqrt(w * w + 1),
        lambda x, w: ops.where((x > 0) & ~(w < 0), ops.leaky_relu(x, 0.3), ops.gelu(x - w)),
        lambda x, w: ops.nan_to_num(ops.where(x > 1, np.nan, x), nan=2.0),
        lambda x, w: np.arange(6, dtype="float32") * x + ops.ones_like(x) - ops.zeros(ops.shape(x)),
        lambda x, w: ops.arctan(9 * x * w) + ops.arccos(ops.tanh(x) * 0.9),
        lambda x, w: keras.activations.relu(x, 0.1, 1.0, 0.2),
    ],
    "axes": [
        lambda x, w: x - ops.mean(w, axis=0) * ops.std(w) + ops.max(w) + ops.cumsum(w, axis=0),
        lambda x, w: ops.softmax(w, axis=0) * ops.log_softmax(x, axis=1),
        lambda x, w: ops.logsumexp(x, axis=(1, 2)) + ops.norm(x[:, 0], 1, axis=-1),
        lambda x, w: ops.mean(ops.stack([x, x * w, x * x]), axis=0) + ops.sum([x, x], axis=0),
        lambda x, w: (
            ops.one_hot(ops.argmax(x, -1), 6) * ops.normalize(x) + ops.moments(x, [2], True)[1]
        ),
        lambda x, w: (
            ops.dot(x, ops.transpose(w)) + ops.tensordot(x, w @ ops.transpose(w), [[1], [0]])[:, :4]
        ),
        lambda x, w: ops.average(x, axis=1, weights=ops.arange(1.0, 5.0)),
        lambda x, w: ops.multiply(*ops.top_k(x * w, 2)),
        lambda x, w: ops.fft2((x, x * w))[0] / 5,
    ],
    "parts of layers and losses": [
        lambda x, w: ops.batch_normalization(x, w[:, 0], w[:, 1] ** 2 + 1, 1, w[:, 2], w[:, 3]),
        lambda x, w: ops.dot_product_attention(
            heads(x), heads(x * w)[:, :, :1], heads(x)[:, :, 1:], is_causal=True
        ),
        lambda x, w: ops.dot_product_attention(
            *map(heads, (x, x * w, x)), w[None, None, :, :4], x[:, None, :, :4] > -0.5, scale=0.3
        ),
        lambda x, w: ops.categorical_crossentropy(ops.softmax(x), ops.exp(x * w), axis=1),
        lambda x, w: ops.sparse_categorical_crossentropy(ops.argmax(x, -1), x * w, True),
        lambda x, w: x * ops.binary_crossentropy(ops.sigmoid(w), w * 2, True),
        lambda x, w: x * ops.top_k(w, 1)[0] + ops.take(x, ops.argmax(w, 0)[:4], 1),
        lambda x, w: ops.reshape(x, (x.shape[0] * 2, 12)),
    ],
    "shapes": [
        lambda x, w: ops.pad(x, [[0, 0], [1, 2], [2, 0]], "reflect") * ops.pad(w, [[2, 1], [0, 2]]),
        lambda x, w: ops.repeat(x, 2, axis=1) * ops.tile(w, [2, 1]),
        lambda x, w: ops.repeat(w[None], ops.shape(x)[0], axis=0) * ops.flip(x, -1),
        lambda x, w: ops.split(x, [1, 3], axis=-1)[1] * ops.unstack(w, axis=1)[2][:, None],
        lambda x, w: x[..., ::2, None] * w[1:3, -1] + ops.diff(x)[:, :, :3, None],
        lambda x, w: ops.tril(x) + ops.triu(w, 1) + ops.take(x, np.array([3, 0, 0, 1]), axis=1),
        lambda x, w: ops.diagonal(x, 1, 1, 2) * ops.trace(w),
        lambda x, w: ops.take_along_axis(x, ops.argmin(x, -1, keepdims=True), -1),
        lambda x, w: ops.take(w, ops.cast(x[:, 0] > 0, "int32"), axis=0),
        lambda x, w: ops.moveaxis(ops.slice(x, (0, 1, 2), (ops.shape(x)[0], 2, 3)), 1, -1),
    ],
    "windows and loops": [
        lambda x, w: ops.conv(x, ops.reshape(w, (2, 6, 2)), padding="same"),
        lambda x, w: ops.depthwise_conv(x, ops.reshape(w, (2, 6, 2)), strides=2),
        lambda x, w: ops.separable_conv(x, w[:2, :, None], ops.transpose(w)[None]),
        lambda x, w: ops.max_pool(x[..., None], 2, 2) + ops.average_pool(x[..., None], 2, 2),
        lambda x, w: ops.conv(ops.reshape(x, (-1, 3, 2)), ops.reshape(w, (2, 2, 6))),
        lambda x, w: ops.image.resize(x[..., None], (3, 5)),
        lambda x, w: ops.fori_loop(0, 3, lambda i, y: ops.tanh(y * w), x),
        lambda x, w: ops.cond(ops.sum(w) > 0, lambda: x, lambda: x * w),
        lambda x, w: ops.scan(lambda c, row: (c * row, row), x[:, 0], w)[0],
    ],
}


@pytest.mark.parametrize("family", FUNCTIONS)
def test_ops(family):
    def make():
        stack = layers.PReLU(), own.Apply(FUNCTIONS[family]), layers.Dense(2, "tanh")
        return chain((4, 6), *stack)

    assert_trains_alike(make, numbers(4, 6), numbers(2), epochs=1, **EVENLY)


def test_on_jax_a_crossentropy_clips_a_confident_mistake_whether_traced_or_built_in():
    def loss_after_a_step(loss):
        wrong = keras.initializers.Constant([30, -30])
        model = chain((1,), layers.Dense(2, "softmax", kernel_initializer=wrong), loss=loss)
        x, y = np.array([[1.0], [-1.0]]), np.array([1, 0])
        return tahr.fit(model, x, y, epochs=2, verbose=0).history["loss"]

    traced = loss_after_a_step(lambda y, p: ops.sparse_categorical_crossentropy(y, p))
    np.testing.assert_allclose(traced, [-np.log(1e-7)] * 2, rtol=1e-6)
    np.testing.assert_allclose(traced, loss_after_a_step("sparse_categorical_crossentropy"))


def test_draws_have_their_distributions_and_are_new_in_each_step():
    class Draws(layers.Layer):
        def call(self, x):
            shape = ops.shape(x)
            kept = keras.random.dropout(ops.ones_like(x), 0.25)
            drawn = (
                keras.random.normal(shape, 1, 2),
                keras.random.uniform(shape, 2, 4, seed=keras.random.SeedGenerator(1)),
            )
            return ops.stack([*drawn, kept], axis=-1) + x[..., None]

        def compute_output_shape(self, shape):
            return (*shape, 3)

    class Moments(keras.metrics.Mean):
        def update_state(self, y_true, y_pred, sample_weight=None):
            if hasattr(y_pred, "block_until_ready"):
                seen.append(np.asarray(y_pred))

    seen = []
    model = chain((1000,), layers.PReLU(), Draws(), metrics=[Moments()])
    tahr.fit(model, np.zeros((ROWS, 1000)), np.zeros((ROWS, 1000, 3)), epochs=2, verbose=0)
    draws = np.reshape(seen, (-1, 3))
    np.testing.assert_allclose(draws.mean(axis=0), [1, 3, 1], atol=0.03)
    np.testing.assert_allclose(draws.std(axis=0), [2, 3**-0.5, 3**-0.5], atol=0.03)
    assert abs(np.corrcoef(np.reshape(seen, (2, -1, 3))[..., 0])[0, 1]) < 0.03


def test_encoders_run_in_the_loader():
    def make():
        x = {"code": keras.Input((1,), dtype="int32"), "age": keras.Input((1,))}
        code = layers.CategoryEncoding(4, "one_hot")(x["code"])
        band = layers.Discretization([-0.5, 0.5], output_mode="one_hot")(x["age"])
        joined = layers.Concatenate()([code, band])
        return compiled(keras.Model(x, layers.Dense(1)(joined)))

    x = {"code": classes(4), "age": numbers()}
    model = make()
    expected = np.mean((np.ravel(model(x)) - numbers()) ** 2)
    history = tahr.fit(model, x, numbers(), epochs=2, verbose=0).history
    assert history["loss"][0] == pytest.approx(expected, rel=1e-5)
    assert history["loss"][1] < history["loss"][0]
