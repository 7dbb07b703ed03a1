"""Fine-tunes all-MiniLM-L6-v2 on film reviews, and exports it to ONNX.

It needs keras-hub and huggingface-hub. Each table has the columns `text` and `label`, which is 1
for a good review and 0 for a bad one.
"""

import argparse
import time
from typing import Any

import keras
import keras_hub
import pandas as pd

import tahr

PRESET = "hf://sentence-transformers/all-MiniLM-L6-v2"
BATCH = 16


def classifier(steps: int) -> Any:
    """The model was trained to be read by the mean of its tokens."""
    backbone = keras_hub.models.BertBackbone.from_preset(PRESET)
    real = keras.ops.cast(backbone.input["padding_mask"], "bool")
    mean = keras.layers.GlobalAveragePooling1D()(backbone.output["sequence_output"], mask=real)
    model = keras.Model(backbone.input, keras.layers.Dense(2)(mean))
    model.compile(
        keras.optimizers.AdamW(keras.optimizers.schedules.PolynomialDecay(1e-4, steps, 0.0)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--rows", type=int, default=4000, help="of each table, from its start")
    parser.add_argument("--length", type=int, default=256, help="the most tokens of a review")
    parser.add_argument("--precision", help="such as mixed_bfloat16")
    parser.add_argument("--output", default="reviews.onnx")
    parser.add_argument("--keras", action="store_true", help="train with model.fit, to compare")
    options = parser.parse_args()

    tokenize = keras_hub.models.BertTextClassifierPreprocessor.from_preset(
        PRESET, sequence_length=options.length
    )

    def read(path: str) -> tuple[Any, Any]:
        table = pd.read_csv(path, nrows=options.rows)
        inputs = tokenize(table["text"].tolist())
        labels = table["label"].to_numpy()
        return keras.tree.map_structure(keras.ops.convert_to_numpy, inputs), labels

    x, y = read(options.train)
    model = classifier(steps=len(y) // BATCH + 1)
    start = time.perf_counter()
    if options.keras:
        model.fit(x, y, batch_size=BATCH)
    else:
        tahr.fit(model, x, y, batch_size=BATCH, precision=options.precision)
    print(f"trained in {time.perf_counter() - start:.0f} s")

    scores = tahr.evaluate(model, *read(options.test), return_dict=True)
    print(f"test accuracy: {scores['accuracy']:.4f}")
    tahr.export(model, options.output, x={name: rows[:1] for name, rows in x.items()})


if __name__ == "__main__":
    main()
