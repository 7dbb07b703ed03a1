"""Compares Tahr with Keras on the models of keras.applications, which is too slow for CI.

Each, with random weights, takes a training step and then predicts. A deep model that normalizes by
the batch magnifies rounding, so the step is judged beside Keras's own on the rows in another order.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from contestants import BUILT_TAHR, KERAS_SETTINGS
from samples import Array

ROWS = 8
SIDES = {
    "VGG16": 32,
    "ResNet50": 64,
    "MobileNetV2": 64,
    "EfficientNetB0": 64,
    "DenseNet121": 32,
    "Xception": 71,
}


def _make_model(name: str) -> Any:
    os.environ.update(KERAS_SETTINGS)
    import keras

    keras.utils.set_random_seed(0)
    base = getattr(keras.applications, name)(
        include_top=False, weights=None, input_shape=(SIDES[name], SIDES[name], 3), pooling="avg"
    )
    for layer in base.layers:
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0  # Or the outputs at inference would fade to nothing.
    model = keras.Model(base.input, keras.layers.Dense(5, "softmax")(base.output))
    model.compile(keras.optimizers.SGD(1e-3), "sparse_categorical_crossentropy", run_eagerly=True)
    return model


def _trained_weights(model: Any) -> Array:
    return np.concatenate([np.ravel(weight) for weight in model.trainable_weights])


def _agrees(name: str, tahr: str, folder: Path) -> bool:
    def run(*arguments: str) -> str:
        command = [tahr, *arguments, "--data", "data.npz", "--batch-size", str(ROWS)]
        return subprocess.run(
            command, cwd=folder, check=True, stdout=subprocess.PIPE
        ).stdout.decode()

    model = _make_model(name)
    random = np.random.default_rng(0)
    x = random.uniform(0, 255, (ROWS, *model.input_shape[1:])).astype("float32")
    y = random.integers(5, size=ROWS)
    np.savez(folder / "data.npz", x=x, y=y)
    model.save(folder / "start.keras")
    weights, start = model.get_weights(), _trained_weights(model)

    def step(order: Array) -> tuple[float, Array]:
        model.set_weights(weights)
        model.reset_metrics()
        return float(model.train_on_batch(x[order], y[order])), _trained_weights(model)

    _, reordered = step(random.permutation(ROWS))
    loss, theirs = step(np.arange(ROWS))
    lines = run("train", "start.keras", "--epochs", "1", "--json", "--output", "trained.keras")
    our_loss = next(e["loss"] for e in map(json.loads, lines.splitlines()) if e["event"] == "epoch")
    model.load_weights(folder / "trained.keras")
    moved = np.linalg.norm(theirs - start)
    ours, own = (np.linalg.norm(w - theirs) / moved for w in (_trained_weights(model), reordered))
    run("predict", "trained.keras", "--output", "y.npy")
    error = np.abs(np.load(folder / "y.npy") - model.predict_on_batch(x)).max()
    print(
        f"{name}: loss {our_loss:.6f} against {loss:.6f}; the step differs by {ours:.2%}, and "
        f"Keras's own by {own:.2%}; predictions by {error:.1e}",
        flush=True,
    )
    return bool(abs(our_loss / loss - 1) < 1e-3 and ours < max(0.005, 4 * own) and error < 1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"default: {', '.join(SIDES)}")
    parser.add_argument("--tahr", default=str(BUILT_TAHR), help="default the release build")
    args = parser.parse_args()
    failed = []
    for name in args.names or SIDES:
        with tempfile.TemporaryDirectory() as folder:
            if not _agrees(name, args.tahr, Path(folder)):
                failed.append(name)
    if failed:
        sys.exit(f"these do not agree with Keras: {', '.join(failed)}")


if __name__ == "__main__":
    main()
