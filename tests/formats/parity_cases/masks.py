"""Masks, from where they are made to where they are heeded."""

import keras
from formats.parity_cases.case import VOCABULARY, Case
from keras import layers, ops

SEQUENCES = {"return_sequences": True}


def tokens(steps=9, width=5):
    x = keras.Input((steps,), dtype="int32")
    return x, layers.Embedding(VOCABULARY, width, mask_zero=True)(x)


def flat(*tensors):
    return layers.Concatenate()([layers.Flatten()(tensor) for tensor in tensors])


def recurrent():
    """Each cell, both ways. Masks pass through the layers before them, and are given after."""
    x, words = tokens(None)
    y = layers.LayerNormalization()(layers.Dense(4, "tanh")(layers.BatchNormalization()(words)))
    y = layers.Bidirectional(layers.GRU(3, **SEQUENCES))(y)
    mask = ops.not_equal(x, 0)
    y = layers.SimpleRNN(4, zero_output_for_mask=True, **SEQUENCES)(y, mask=mask)
    _, *states = layers.LSTM(3, go_backwards=True, return_state=True)(words)
    told = layers.LSTM(3)(y, initial_state=states, mask=mask)
    untold = layers.GRU(3, reset_after=False)(words, initial_state=states[0])
    last = layers.GRU(2, go_backwards=True, zero_output_for_mask=True)(words)
    return keras.Model(x, layers.Concatenate()([told, untold, last, layers.LSTM(2)(y)]))


def merges():
    (left, a), (right, b) = tokens(5, 3), tokens(5, 3)
    plain = layers.Embedding(VOCABULARY, 3)(right)
    merged = [merge()([a, b]) for merge in (layers.Multiply, layers.Maximum, layers.Average)]
    merged += [layers.Multiply()([a, plain]), layers.Minimum()([plain, a, b])]
    merged += [layers.Concatenate(1)([a, plain, b])]
    reader = layers.SimpleRNN(2)
    return keras.Model([left, right], flat(*merged, *map(reader, merged)))


def nested():
    """A Masking layer inside one model, whose mask is heeded inside another, twice."""
    x = keras.Input((6, 3))
    holes = x * ops.cast(x[:, :, :1] > -0.5, "float32")
    source = keras.Sequential([keras.Input((6, 3)), layers.Masking(), layers.Dense(3)])
    reader = keras.Sequential([keras.Input((6, 3)), layers.ELU(), layers.GRU(4, **SEQUENCES)])
    return keras.Model(x, flat(reader(source(holes)), reader(source(holes[:, ::-1])), reader(x)))


def attention():
    x, words = tokens(6, 4)
    early = layers.Dense(4)(words)
    fused = layers.MultiHeadAttention(2, 3)(words, words, use_causal_mask=True)
    again, scores = layers.MultiHeadAttention(1, 2)(fused, early, return_attention_scores=True)
    shares = layers.Softmax()(ops.sum(again, -1), mask=x > 0)
    return keras.Model(x, flat(layers.GRU(2)(layers.Add()([words, fused])), again, scores, shares))


def plain_attention():
    x, words = tokens(6, 4)
    keys, unmasked = layers.Dense(4)(words), layers.Conv1D(4, 3)(words)
    dot = layers.Attention(use_scale=True)
    causal, scores = dot([words, keys], use_causal_mask=True, return_attention_scores=True)
    joined = layers.Attention(True, "concat")([unmasked, words, keys])
    added = layers.AdditiveAttention()([causal, unmasked])
    return keras.Model(x, flat(scores, joined, layers.SimpleRNN(3)(added)))


CASES = {
    "recurrent": Case(recurrent, tokens=True),
    "merges": Case(merges, tokens=True),
    "nested": Case(nested),
    "attention": Case(attention, tokens=True),
    "plain_attention": Case(plain_attention, tokens=True),
}
