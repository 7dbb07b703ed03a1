"""Compares the accuracy of the photo recipes with Keras's, on $TAHR_DATA/photos.

Keras builds the same layers with its own initial weights, and decodes the photographs itself.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from contestants import BUILT_TAHR, KERAS_SETTINGS

RECIPES = Path(__file__).resolve().parents[1] / "recipes"
NAMES = ("photos-kungfu-mlp", "photos-kungfu-rgb", "photos-kungfu")
SEEDS = (0, 1, 2)
EPOCHS = 50


def _tahr_accuracy(tahr: str, name: str, seed: int, folder: Path) -> float:
    command = [tahr, "train", str(RECIPES / f"{name}.yaml"), "--json", "--seed", str(seed)]
    done = subprocess.run([*command, "--run-dir", str(folder)], check=True, capture_output=True)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    return float([event for event in events if event["event"] == "epoch"][-1]["val_accuracy"])


def _keras_accuracy(model_file: Path, seed: int) -> float:
    os.environ.update(KERAS_SETTINGS)
    import keras

    trained = keras.models.load_model(model_file)

    def load(part: str) -> list[Any]:
        folder = Path(os.environ["TAHR_DATA"], "photos", part)
        batches = keras.utils.image_dataset_from_directory(
            folder, label_mode="categorical", image_size=trained.input_shape[1:3], verbose=False
        )
        return [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]

    keras.utils.set_random_seed(seed)
    model = keras.models.clone_model(trained)
    optimizer = keras.optimizers.SGD(float(trained.optimizer.learning_rate))
    model.compile(optimizer, "categorical_crossentropy", metrics=["accuracy"])
    model.fit(*load("train"), batch_size=32, epochs=EPOCHS, verbose=0)
    return float(model.evaluate(*load("val"), verbose=0)[1])


def _describe(scores: list[float]) -> str:
    return f"{statistics.median(scores):.3f} ({', '.join(f'{score:.3f}' for score in scores)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="RECIPE", help=f"default: {', '.join(NAMES)}")
    parser.add_argument("--tahr", default=str(BUILT_TAHR), help="default the release build")
    args = parser.parse_args()
    for name in args.names or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            runs = {seed: Path(folder, str(seed)) for seed in SEEDS}
            ours = [_tahr_accuracy(args.tahr, name, seed, run) for seed, run in runs.items()]
            theirs = [_keras_accuracy(run / "model.keras", seed) for seed, run in runs.items()]
        print(f"{name}: Tahr {_describe(ours)}, Keras {_describe(theirs)}", flush=True)


if __name__ == "__main__":
    main()
