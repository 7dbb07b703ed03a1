"""KerasHub's backbones, tiny and random. It needs Keras 3.15, so `./dev test` skips these."""

import keras
import numpy as np
import pytest
from python.twins import assert_trains_alike, classes, numbers, tokens

import tahr

models = pytest.importorskip("keras_hub").models

WORDS = 70
TEXT = tokens(9, WORDS)
SEEN = {"token_ids": TEXT, "padding_mask": (TEXT != 0).astype("int32")}
SIZES = {"vocabulary_size": WORDS, "num_layers": 2, "hidden_dim": 16, "intermediate_dim": 12}
HEADS = {**SIZES, "num_heads": 2, "dropout": 0.0}
GROUPS = {**SIZES, "num_query_heads": 4, "num_key_value_heads": 2}
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def with_lora(backbone):
    backbone.enable_lora(1)
    return backbone


def each_token(backbone, output):
    return keras.Model(backbone.input, keras.layers.Dense(WORDS)(backbone.output[output]))


def of(side):
    return {f"{side}_{name}": array for name, array in SEEN.items()}


CLASSIFIERS = {
    "bert": (
        lambda: models.BertTextClassifier(with_lora(models.BertBackbone(**HEADS)), 3, dropout=0.0),
        {**SEEN, "segment_ids": TEXT * 0},
    ),
    "deberta": (
        lambda: models.DebertaV3TextClassifier(
            models.DebertaV3Backbone(**HEADS, max_sequence_length=9, bucket_size=4), 3
        ),
        SEEN,
    ),
    "vit": (
        lambda: models.ViTImageClassifier(models.ViTBackbone((8, 8, 3), 4, 2, 2, 16, 12), 3),
        numbers(8, 8, 3),
    ),
}
WRITERS = {
    "gpt2": (lambda: models.GPT2CausalLM(models.GPT2Backbone(**HEADS)), SEEN),
    "llama": (lambda: models.LlamaCausalLM(with_lora(models.LlamaBackbone(**GROUPS))), SEEN),
    "gemma": (
        lambda: models.GemmaCausalLM(
            with_lora(models.GemmaBackbone(**GROUPS, head_dim=8, attention_logit_soft_cap=5.0))
        ),
        SEEN,
    ),
    "t5": (
        lambda: each_token(models.T5Backbone(**HEADS), "decoder_sequence_output"),
        of("encoder") | of("decoder"),
    ),
    "whisper": (
        lambda: each_token(
            models.WhisperBackbone(**HEADS, num_mels=4, max_encoder_sequence_length=12),
            "decoder_sequence_output",
        ),
        {"encoder_features": numbers(12, 4), **of("decoder")},
    ),
}


def compiled(make):
    model = make()
    model.compile(optimizer=keras.optimizers.SGD(0.05), loss=LOSS, weighted_metrics=["accuracy"])
    return model


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_follows_keras(name):
    make, x = CLASSIFIERS[name]
    assert_trains_alike(lambda: compiled(make), x, classes(3), batch_size=11)


@pytest.mark.parametrize("name", WRITERS)
def test_a_language_model_follows_keras(name):
    make, x = WRITERS[name]
    scored = (TEXT != 0).astype("float32")
    y = classes(WORDS, 9)
    assert_trains_alike(lambda: compiled(make), x, y, sample_weight=scored, batch_size=11)


def test_a_task_learns_from_strings_and_then_generates_and_is_saved(tmp_path):
    letters = ["!", "<|endoftext|>", "Ġ", "th", *"aehrt"]
    tokenizer = models.GPT2Tokenizer({x: i for i, x in enumerate(letters)}, ["t h"])
    model = models.GPT2CausalLM(
        models.GPT2Backbone(**HEADS | {"vocabulary_size": 9, "num_layers": 1}),
        models.GPT2CausalLMPreprocessor(tokenizer, sequence_length=8),
    )
    model.compile(keras.optimizers.Adam(0.02), sampler="greedy")
    assert model.generate("t", 8) != "tahr"
    tahr.fit(model, ["tahr"] * 2, epochs=80, verbose=0)
    assert model.generate("t", 8) == "tahr"
    model.save_to_preset(str(tmp_path))
    again = models.CausalLM.from_preset(str(tmp_path))
    assert all(map(np.array_equal, again.get_weights(), model.get_weights()))
