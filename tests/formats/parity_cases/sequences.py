"""Attention, normalization within a row, merges, and layers over steps."""

import keras
import numpy as np
from formats.parity_cases.case import Case
from formats.parity_cases.masks import SEQUENCES, flat
from keras import layers


def cells():
    x = keras.Input((5, 3))
    y, state = layers.GRU(4, return_state=True, recurrent_dropout=1e-9, **SEQUENCES)(x)
    y = layers.GRU(4, "softsign", "hard_sigmoid", reset_after=False, **SEQUENCES)(y, state)
    y = layers.GRU(5, "elu", use_bias=False, go_backwards=True, **SEQUENCES)(y)
    y, *states = layers.Bidirectional(layers.SimpleRNN(3, "selu", return_state=True))(y)
    both = layers.Bidirectional(layers.GRU(3, dropout=1e-9, recurrent_dropout=1e-9, **SEQUENCES))
    return keras.Model(x, both(layers.RepeatVector(3)(y), initial_state=states))


def each_step():
    x = keras.Input((None, 4, 4, 2))
    frame = keras.Sequential([keras.Input((3, 3, 3)), layers.MaxPool2D(), layers.Flatten()])
    y = layers.TimeDistributed(layers.Conv2D(3, 2, activation="tanh"))(x)
    y = layers.TimeDistributed(layers.Dense(3))(layers.TimeDistributed(frame)(y))
    return keras.Model(x, layers.TimeDistributed(layers.LayerNormalization())(y))


def attention():
    x, memory = keras.Input((5, 4)), keras.Input((3, 6))
    pairs = np.tril(np.ones((1, 5, 3), "bool"))
    crossed = layers.MultiHeadAttention(3, 2, 5, output_shape=(2, 3))
    y, _ = crossed(x, memory, attention_mask=pairs, return_attention_scores=True)
    shared = layers.MultiHeadAttention(2, 3, use_bias=False, use_gate=True, sliding_window=2)
    z = shared(query=layers.Dense(4)(x), value=layers.Dense(4)(x), key=layers.Dense(4)(x))
    grid = layers.MultiHeadAttention(2, 2)(y, y)
    rows = layers.MultiHeadAttention(1, 3, attention_axes=2)(y, y, y * 2)
    return keras.Model([x, memory], flat(grid, rows, layers.LayerNormalization()(shared(z, x))))


def decoder_block():
    x = keras.Input((5, 4))
    y = layers.RMSNormalization()(layers.Dense(4)(x))
    grouped = layers.GroupQueryAttention(3, 4, 2, use_gate=True)(y, y, use_causal_mask=True)
    heads = layers.EinsumDense("abc,cde->abde", (5, 2, 3), "gelu", bias_axes="de")(grouped)
    return keras.Model(
        x,
        flat(
            layers.EinsumDense("...de,def->...f", 3, bias_axes="f")(heads),
            layers.EinsumDense("ab...,cb->ac...", 2, bias_axes="c")(heads),
            layers.EinsumDense("abde,bef->abdf", (5, 2, 2), bias_axes="bf")(heads),
            layers.GlobalAveragePooling1D()(layers.EinsumDense("abc,cd->abd", (None, 3))(y)),
            layers.RMSNormalization((-2, -1), 0.1)(heads),
        ),
    )


def normalizations():
    x = keras.Input((3, 4, 6))
    y = layers.Dense(6)(x)
    return keras.Model(
        x,
        flat(
            layers.LayerNormalization((1, 3), center=False)(y),
            layers.LayerNormalization(2, 0.1, scale=False)(y),
            layers.GroupNormalization(3)(y),
            layers.GroupNormalization(-1, axis=2)(y),
            layers.UnitNormalization((1, 3))(y),
        ),
    )


def merges():
    x = keras.Input((3, 5))
    a, b = layers.Dense(4)(x), layers.Dense(4)(x)
    row = layers.Dense(4)(layers.Flatten()(x))
    kinds = layers.Subtract, layers.Multiply, layers.Average, layers.Maximum, layers.Minimum
    return keras.Model(
        x,
        flat(
            *(kind()([a, b]) for kind in kinds),
            layers.Multiply()([a, row, keras.ops.full((1, 3, 4), 0.5)]),
            layers.Dot(-1)([a, b]),
            layers.Dot((1, 2), normalize=True)([a, layers.Permute((2, 1))(b)]),
            layers.Dot((2, 1))([a, row]),
            layers.Dot(1)([row, layers.Identity()(row)]),
        ),
    )


def activations():
    x = keras.Input((3, 4))
    y = layers.Dense(4)(x) * 2
    names = """celu glu hard_shrink hard_tanh log_sigmoid soft_shrink sparse_plus sparse_sigmoid
        sparsemax squareplus tanh_shrink"""
    return keras.Model(
        x,
        flat(
            *(layers.Activation(name)(y) for name in names.split()),
            layers.LeakyReLU(0.1)(y),
            layers.ELU()(y),
            layers.PReLU()(y),
            layers.PReLU(shared_axes=[2])(y),
            layers.Softmax(1)(y),
            layers.Softmax((1, 2))(y),
        ),
    )


CASES = {
    "cells": Case(cells, optimizer=lambda: keras.optimizers.SGD(0.2)),
    "each_step": Case(each_step, unknown_length=3),
    "attention": Case(attention),
    "decoder_block": Case(decoder_block),
    "normalizations": Case(normalizations),
    "merges": Case(merges),
    "activations": Case(activations),
}
