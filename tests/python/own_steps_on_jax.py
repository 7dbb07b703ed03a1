"""Custom training steps in JAX's form. Under mpirun, this saves each process's results."""

import sys

import jax
import jax.numpy as jnp
import keras
import numpy as np
from keras import layers
from python.own_steps import FIT, Parts, adam, assert_follows_keras, gan, stack, state_of
from python.twins import numbers

import tahr
from python import own_steps


def a_crop_is_drawn_for_the_whole_batch():
    image = np.arange(25, dtype="float32").reshape(5, 5, 1)
    cropping = layers.RandomCrop(2, 3)
    model = stack((5, 5, 1), layers.Lambda(lambda x: cropping(x, training=True), (2, 3, 1)))
    crops = tahr.predict(model, np.stack([image] * 64), 2, verbose=0)
    corners = crops[:, 0, 0, 0]
    np.testing.assert_array_equal(crops, corners[:, None, None, None] + image[:2, :3])
    np.testing.assert_array_equal(corners[::2], corners[1::2])
    assert len(set(corners)) > 6


class JaxGan(Parts):
    def train_step(self, state, data):
        weights, others, slots, sums = state
        (real, noise), split = data, len(self.generator.trainable_variables)

        def judge(own, x):
            return self.critic.stateless_call(own, others, x, training=True)

        def loss_of(weights):
            fake, _ = self.generator.stateless_call(weights[:split], [], noise)
            fixed = jax.lax.stop_gradient(weights[split:])
            judged, moved = judge(
                weights[split:], jnp.concatenate([jax.lax.stop_gradient(fake), real])
            )
            of_fake, of_real = jnp.split(judged, 2)
            slopes = jax.grad(lambda x: judge(weights[split:], x)[0].sum())(real)
            d_loss = jnp.mean(jax.nn.softplus(of_fake) + jax.nn.softplus(-of_real))
            d_loss += jnp.square(slopes).sum(axis=(1, 2, 3)).mean()
            g_loss = jax.nn.softplus(-judge(fixed, fake)[0]).mean()
            return d_loss + g_loss, (d_loss, g_loss, moved)

        (_, (*losses, others)), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights)
        weights, slots = self.optimizer.stateless_apply(slots, gradients, weights)
        logs, new_sums = {}, []
        for place, (tracker, loss) in enumerate(zip(self.trackers, losses, strict=True)):
            own = tracker.stateless_update_state(sums[2 * place : 2 * place + 2], loss)
            logs[tracker.name] = tracker.stateless_result(own)
            new_sums += own
        return logs, (weights, others, slots, new_sums)

    def call(self, x):
        return self.critic(x)


def gan_in_the_form_of_jax():
    def make():
        return gan(JaxGan, layers.LayerNormalization())

    assert_follows_keras(make, numbers(4, 4, 1), numbers(3))


class JaxContrastive(keras.Sequential):
    def compute_loss_and_updates(self, weights, others, sums, x, y, *_, **__):
        a, b = (self.stateless_call(weights, others, view)[0] for view in (x, y))
        loss = -jnp.diagonal(jax.nn.log_softmax(a @ b.T)).mean()
        return loss, (loss, a, others, sums)


def contrastive_run(rows=slice(None), **options):
    """Its logs and its state, as one array."""
    model = JaxContrastive([keras.Input((3,)), layers.Dense(3, use_bias=False)])
    model.set_weights([numbers(3)[:3]])
    model.compile(adam(), "mse")
    x, y = numbers(3)[rows], numbers(3, seed=1)[rows]
    history = tahr.fit(model, x, y, **FIT | options).history
    return np.concatenate([history["loss"], *(np.ravel(v.numpy()) for v in state_of(model))])


CASES = [a_crop_is_drawn_for_the_whole_batch, gan_in_the_form_of_jax, *own_steps.CASES]

if __name__ == "__main__":
    shard = contrastive_run(slice(tahr.rank(), None, 2), batch_size=4, sharded=True)
    np.save(f"{sys.argv[1]}/{tahr.rank()}.npy", [contrastive_run(), shard])
