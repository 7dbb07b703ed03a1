"""Transformers, a U-Net, a recommender and a GAN, as users of Keras and KerasHub write them.

Each function compiles its workload's model. `depth` limits the number of a transformer's blocks.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers, optimizers

from workloads import ITEMS, USERS


def _classifier(model: Any, optimizer: Any) -> Any:
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def bert(depth: int) -> Any:
    from keras_hub import models

    backbone = models.DistilBertBackbone(
        30522, num_layers=min(depth, 6), num_heads=12, hidden_dim=768, intermediate_dim=3072
    )
    model = models.DistilBertTextClassifier(backbone, num_classes=2)
    return _classifier(model, optimizers.AdamW(2e-5))


def gpt(depth: int) -> Any:
    from keras_hub import models

    backbone = models.GPT2Backbone(
        10000,
        num_layers=min(depth, 4),
        num_heads=4,
        hidden_dim=256,
        intermediate_dim=1024,
        dropout=0.0,
        max_sequence_length=256,
    )
    return _classifier(models.GPT2CausalLM(backbone), optimizers.AdamW(3e-4))


def lora(depth: int) -> Any:
    from keras_hub import models

    backbone = models.LlamaBackbone(
        32000,
        num_layers=min(depth, 4),
        num_query_heads=8,
        num_key_value_heads=2,
        hidden_dim=512,
        intermediate_dim=1376,
    )
    backbone.enable_lora(8)
    return _classifier(models.LlamaCausalLM(backbone), optimizers.AdamW(1e-4))


def _encoder(x: Any, blocks: int, heads: int) -> Any:
    width = x.shape[-1]
    for _ in range(blocks):
        normal = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(heads, width // heads)(normal, normal)
        x = x + layers.Dense(width)(layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x)))
    return layers.Dense(2)(layers.GlobalAveragePooling1D()(x))


def long(depth: int) -> Any:
    source = keras.Input((2048,), dtype="int32")
    scores = _encoder(layers.Embedding(10000, 128)(source), min(depth, 2), heads=4)
    return _classifier(keras.Model(source, scores), optimizers.Adam())


def vit(depth: int) -> Any:
    source = keras.Input((64, 64, 3))
    patches = layers.Reshape((64, 192))(layers.Conv2D(192, 8, 8)(source))
    model = keras.Model(source, _encoder(patches, min(depth, 6), heads=3))
    return _classifier(model, optimizers.AdamW())


def unet(_depth: int) -> Any:
    def twice(x: Any, width: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    source = x = keras.Input((128, 128, 3))
    skips = []
    for width in (16, 32, 64):
        skips.append(twice(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = twice(x, 128)
    for width in (64, 32, 16):
        larger = layers.Conv2DTranspose(width, 2, 2)(x)
        x = twice(layers.Concatenate()([larger, skips.pop()]), width)
    return _classifier(keras.Model(source, layers.Conv2D(3, 1)(x)), optimizers.Adam())


def recsys(_depth: int) -> Any:
    counts = {"user": USERS, "item": ITEMS}
    sources = {name: keras.Input((), dtype="int32", name=name) for name in counts}
    x = layers.Concatenate()([layers.Embedding(n, 32)(sources[name]) for name, n in counts.items()])
    x = layers.Dense(1, "sigmoid")(layers.Dense(64, "relu")(layers.Dense(128, "relu")(x)))
    model = keras.Model(sources, x)
    model.compile(optimizers.Adagrad(0.05), "binary_crossentropy")
    return model


def transfer(_depth: int) -> Any:
    shape = 96, 96, 3
    base = keras.applications.MobileNetV2(shape, include_top=False, weights=None, pooling="avg")
    base.trainable = False
    model = keras.Sequential([keras.Input(shape), base, layers.Dropout(0.2), layers.Dense(2)])
    return _classifier(model, optimizers.Adam())


def _artist() -> Any:
    stack = [layers.Dense(7 * 7 * 64), layers.LeakyReLU(0.2), layers.Reshape((7, 7, 64))]
    for filters in 64, 32:
        stack += [layers.Conv2DTranspose(filters, 4, 2, "same"), layers.LeakyReLU(0.2)]
    pixels = layers.Conv2D(1, 5, 1, "same", activation="sigmoid")
    return keras.Sequential([keras.Input((64,)), *stack, pixels])


def _critic() -> Any:
    stack = []
    for filters in 32, 64:
        stack += [layers.Conv2D(filters, 4, 2, "same"), layers.LeakyReLU(0.2)]
    return keras.Sequential([keras.Input((28, 28, 1)), *stack, layers.Flatten(), layers.Dense(1)])


def dcgan(_depth: int) -> Any:
    """Its step is written for TensorFlow's back end."""
    import tensorflow as tf

    class Gan(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.artist, self.critic = _artist(), _critic()
            self.optimizers = {part: optimizers.Adam(2e-4) for part in ("artist", "critic")}
            self.seeds, self.mean = keras.random.SeedGenerator(1), keras.metrics.Mean(name="loss")
            self.built = True

        def improve(self, part: str, images: Callable[[], Any], labels: Any) -> Any:
            with tf.GradientTape() as tape:
                scores = self.critic(images())
                losses = keras.losses.binary_crossentropy(labels, scores, from_logits=True)
                loss = tf.reduce_mean(losses)
            weights = getattr(self, part).trainable_weights
            gradients = tape.gradient(loss, weights)
            self.optimizers[part].apply_gradients(zip(gradients, weights, strict=True))
            return loss

        def train_step(self, real: Any) -> dict[str, Any]:
            rows = tf.shape(real)[0]
            ones, zeros = tf.ones((rows, 1)), tf.zeros((rows, 1))

            def invent() -> Any:
                return self.artist(keras.random.normal((rows, 64), seed=self.seeds))

            both = tf.concat([real, invent()], 0)
            self.improve("critic", lambda: both, tf.concat([ones, zeros], 0))
            self.mean.update_state(self.improve("artist", invent, ones))
            return {"loss": self.mean.result()}

    model = Gan()
    model.compile()
    return model
