"""Sets the frameworks' own functions against their recordings, with their gradients."""

import keras
import numpy as np
from keras import ops

import tahr

BACKEND = keras.backend.backend()
X = np.random.default_rng(0).normal(size=(6, 4)).astype("float32")
LABELS = np.int32([1, 0, 3, 2, 1, 1])
PIXELS = np.random.default_rng(1).normal(size=(4, 5 * 5 * 3)).astype("float32")


def _image(x):
    return ops.sigmoid(ops.reshape(ops.matmul(x, PIXELS), (-1, 5, 5, 3)))


if BACKEND == "tensorflow":
    import tensorflow as tf

    def _slope(function, x, seed=None):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x, seed)

    def _jacobian(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.reduce_sum(x**3, 0)
        return tape.jacobian(y, x, experimental_use_pfor=True)

    FUNCTIONS = [
        lambda x, k: tf.reshape(x, tf.concat([tf.shape(x)[:1], tf.shape(x)[1:] // 2, [2]], 0)),
        lambda x, k: tf.where(x > x.dtype.min, x, 0.0) * x.shape[1:].num_elements(),
        lambda x, k: _slope(tf.sin, x, x),
        lambda x, k: x * tf.stop_gradient(_jacobian(x)[0]),
        lambda x, k: x * tf.cast(tf.math.bincount(k, minlength=4, maxlength=4), "float32"),
        lambda x, k: x @ tf.math.confusion_matrix(k, k // 2, 4, dtype=tf.float32),
        lambda x, k: x * tf.cast(tf.searchsorted(tf.sort(x), x / 2, "right"), "float32"),
        lambda x, k: tf.roll(x, k[0], 1) + tf.scan(lambda total, row: total / 2 + row, x),
        lambda x, k: tf.switch_case(k[0], [lambda: x, lambda: -x]),
        lambda x, k: tf.nn.conv2d_transpose(
            _image(x), PIXELS[0, :27].reshape(3, 3, 1, 3), [tf.shape(x)[0], 9, 10, 1], 2
        ),
        lambda x, k: tf.image.ssim(_image(x), _image(x) ** 2, 1.0, filter_size=3),
        lambda x, k: tf.image.image_gradients(tf.image.adjust_contrast(_image(x), 0.5))[1],
        lambda x, k: tf.image.per_image_standardization(
            tf.image.pad_to_bounding_box(
                tf.image.crop_to_bounding_box(_image(x), 1, 2, 3, 2), 0, 1, 4, 4
            )
        ),
        lambda x, k: x[:, 0] * tf.stop_gradient(tf.image.adjust_hue(_image(x), 0.2)[:, 0, 0, 0]),
        lambda x, k: tf.reduce_sum(tf.image.random_flip_left_right(_image(x)), 2),
    ]
elif BACKEND == "jax":
    import jax
    import jax.numpy as jnp
    from jax import vmap
    from jax.nn import gelu

    _made_before = jax.grad(lambda x: jnp.sum(x**3))

    def _slope(function, x):
        return jax.grad(function)(x)

    FUNCTIONS = [
        lambda x, k: vmap(gelu)(x) + _made_before(x),
        lambda x, k: jax.vjp(jnp.sin, x)[1](x)[0],
        lambda x, k: jax.jacrev(jnp.cumsum)(x[0]) * x[1],
        lambda x, k: jnp.mean(x, 1, where=x > -1) + jnp.sum(jnp.float32(k)),
        lambda x, k: jnp.take_along_axis(x, jnp.argsort(x, descending=True), 1),
        lambda x, k: jnp.hypot(x[:, :3], jnp.cross(x[:, :3], x[:, 1:], axis=1)),
        lambda x, k: jnp.fill_diagonal(jnp.matmul(x, x.T, precision="highest"), 0, inplace=False),
        lambda x, k: jax.nn.softmax(jax.nn.standardize(x), where=np.arange(4) > 0),
        lambda x, k: jax.lax.switch(k[0], [jax.lax.exp, jax.nn.mish], x),
        lambda x, k: jax.image.resize(_image(x), (x.shape[0], 7, 3, 3), "linear"),
    ]
else:
    import torch
    from torch.nn import functional

    def _slope(function, x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x), x)[0]

    def _written(x, k):
        y = x * 2
        y[:, 0] = x[:, 1]
        y[y > 1] = 0
        y.masked_fill_(y < -1, -1)
        with torch.no_grad():
            y.clamp_(-0.5, 0.5)
        return y

    FUNCTIONS = [
        _written,
        lambda x, k: torch.zeros_like(x).scatter_(1, k[:, None].long(), 1.0) * x,
        lambda x, k: (
            x.new_ones(4) + torch.ones(4).to(x.dtype) * x.clamp_min(torch.finfo(x.dtype).eps)
        ),
        lambda x, k: functional.cross_entropy(
            x, torch.where(k > 0, k, -100).long(), torch.arange(4.0), label_smoothing=0.1
        ),
        lambda x, k: functional.kl_div(x.log_softmax(1), (x * x).softmax(1), reduction="batchmean"),
        lambda x, k: functional.smooth_l1_loss(x, functional.layer_norm(x, (4,)), beta=0.5),
    ]


def _logs(x, labels):
    def total(y):
        return ops.sum(ops.sin(ops.add(ops.ravel(y), np.arange(int(ops.size(y)), dtype="float32"))))

    logs = {}
    for function in FUNCTIONS:
        line = function.__code__.co_firstlineno
        logs[f"line {line}"] = total(function(x, labels))
        slope = _slope(lambda x, function=function: total(function(x, labels)), x)
        logs[f"the gradient of line {line}"] = total(slope)
    return logs


class _Calling(keras.Model):
    def call(self, x):
        return x

    def train_step(self, *given):
        return (_logs(*given[1]), given[0]) if BACKEND == "jax" else _logs(*given[0])


def assert_functions_agree():
    model = _Calling()
    model.compile()
    history = tahr.fit(model, X, LABELS, shuffle=False, verbose=0, replicas=2).history
    expected = (jax.jit(_logs) if BACKEND == "jax" else _logs)(ops.array(X), ops.array(LABELS))
    for name, value in expected.items():
        np.testing.assert_allclose(history[name], float(value), 2e-4, 2e-4, err_msg=name)
