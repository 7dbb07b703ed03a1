"""Transformers and frozen trunks train as in Keras, though much of their work is skipped."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from python.twins import assert_same_history, assert_trains_alike, classes, numbers, tokens

import tahr

WORDS = 70
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


class Decoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.words = layers.Embedding(WORDS, 8, mask_zero=True)
        self.attention = layers.GroupedQueryAttention(4, 2, 1, use_bias=False)
        self.norm = layers.RMSNormalization()
        self.adapted = layers.EinsumDense("abc,cd->abd", (None, 8), "gelu", "d", lora_rank=1)

    def call(self, x):
        words = self.words(x)
        y = words + self.attention(words, words, use_causal_mask=True)
        return ops.matmul(self.adapted(self.norm(y)), ops.transpose(self.words.embeddings))


def test_a_padded_decoder_with_lora_and_a_tied_head_follows_keras():
    text = tokens(10, WORDS)
    x, y = text[:, :-1], text[:, 1:]

    def make():
        model = Decoder()
        model(x)
        model.compile(keras.optimizers.SGD(0.3), LOSS, weighted_metrics=["accuracy"])
        return model

    answers = ((y != 0) & (np.arange(9) > 1)).astype("float32")
    answers[:3] = 0  # The first replica starts with no token to compute.
    assert_trains_alike(make, x, y, sample_weight=answers, ours_only={"replicas": 3})


def test_a_head_on_a_frozen_trunk_follows_keras():
    def make():
        trunk = [layers.Dense(units, "tanh", trainable=False) for units in (1100, 1000, 6)]
        model = keras.Sequential([keras.Input((5,)), *trunk, layers.Dense(3)])
        model.compile("adam", LOSS)
        return model

    ours, theirs = make(), make()
    theirs.set_weights(ours.get_weights())
    data = numbers(5), classes(3)
    options = {
        "batch_size": 7,
        "epochs": 3,
        "shuffle": False,
        "validation_split": 0.3,
        "verbose": 0,
    }
    history = tahr.fit(ours, *data, replicas=2, **options).history
    assert_same_history(history, theirs.fit(*data, **options).history)


class Positions(keras.Model):
    def __init__(self, look_up):
        super().__init__()
        self.look_up, self.table = look_up, layers.Embedding(6, 1)
        self.table.build()

    def call(self, x):
        return ops.sum(x[..., None] * self.look_up(self.table, ops.shape(x)[1]), 1)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda table, n: ops.slice(ops.convert_to_tensor(table.embeddings), (0, 0), (n, 1)),
        lambda table, n: table(ops.arange(n)[None]),
        lambda table, n: ops.take(table.embeddings, np.arange(n), 0),
    ],
)
def test_a_sequence_past_the_table_of_positions_is_named(look_up):
    model, x, y = Positions(look_up), numbers(9) * (np.arange(9) < 6), numbers(1)
    model(x[:, :6])
    model.compile("sgd", "mse")
    with pytest.raises(tahr.InputError, match=r"the data is padded too far.* 9 pos.* only 6"):
        tahr.predict(model, x, verbose=0)
    x[4, 6] = 1
    with pytest.raises(tahr.InputError, match="row 4 of the data is too long"):
        tahr.fit(model, x, y, batch_size=2, verbose=0)
    with pytest.raises(tahr.InputError, match="row 4 of batch 2 of the data is too long"):
        tahr.fit(model, iter([(x[:, :6], y), (x, y)]), verbose=0)


@pytest.mark.parametrize(
    ("second", "precision"), [("mixed_bfloat16", "mixed_bfloat16"), ("float32", "float32")]
)
def test_a_live_model_is_rounded_if_all_its_large_layers_are_mixed(second, precision):
    large = [layers.Dense(160, dtype=dtype) for dtype in ("mixed_bfloat16", second)]
    model = keras.Sequential([keras.Input((160,)), *large, layers.Dense(3)])
    model.compile("sgd", LOSS)
    x = numbers(160)
    tahr.fit(model, x, classes(3), verbose=0)
    assert tahr.check(model, x, classes(3)) == []
    expected = tahr.predict(model, x, verbose=0, precision=precision)
    assert np.array_equal(tahr.predict(model, x, verbose=0), expected)
