"""What earlier releases stored still opens, and gives the numbers that it gave them.

Each folder of released/ is named after the commit whose program wrote it. Never write one again.
"""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose


@pytest.fixture(autouse=True)
def febba05(tmp_path):
    shutil.copytree(Path(__file__).parent / "released/febba05", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def assert_gives(tahr, tmp_path):
    def check(stored, *source, data="trees.csv"):
        tahr("predict", *source, "--data", data, "--output", "y.npy")
        assert_allclose(np.load(tmp_path / "y.npy"), np.load(tmp_path / stored), atol=1e-5)

    return check


def test_models_and_weights(assert_gives):
    assert_gives("trees.npy", "run/model.keras")
    assert_gives("trees.npy", "trees.h5")
    assert_gives("trees.npy", "run/resolved.yaml", "--weights", "run/model.keras")
    assert_gives("trees.npy", "run/model.keras", "--weights", "trees.weights.h5")
    assert_gives("notes.npy", "notes.keras", data="notes.csv")


def test_a_run_resumes(tahr, assert_gives, tmp_path):
    before = json.loads((tmp_path / "run/history.json").read_text())["epochs"]
    tahr("train", "trees.yaml", "--run-dir", "run", "--resume", "--max-steps", 20)
    assert_gives("trees-resumed.npy", "run/model.keras")
    assert json.loads((tmp_path / "run/history.json").read_text())["epochs"][0] == before[0]


@pytest.mark.parametrize("name", ["tuned", "topped"])
def test_a_run_resumes_with_the_defaults_that_it_began_with(tahr, assert_gives, name):
    """Its table is sorted by class, and its weights come from a model that normalises."""
    for steps in (5, 12):
        tahr("train", f"{name}.yaml", "--run-dir", name, "--resume", "--max-steps", steps)
    assert_gives(f"{name}.npy", f"{name}/model.keras", data="sorted.csv")


def test_a_profile(tahr):
    assert "dense_1" in tahr("profile", "run").stdout


def test_a_model_saved_again_takes_raw_numbers_in_keras(tahr, tmp_path):
    tahr("export", "run/model.keras", "--to", "new.keras")
    table = pd.read_csv(tmp_path / "trees.csv", sep=";", decimal=",", encoding="cp1252")
    got = keras.saving.load_model(tmp_path / "new.keras")(table.iloc[:, :4].to_numpy())
    assert_allclose(got, np.load(tmp_path / "trees.npy"), atol=1e-5)


def test_an_export_is_replaced_whole(tahr, tmp_path):
    tahr("export", "run/model.keras", "--to", "notes.onnx")
    beside = {path.name for path in tmp_path.glob("notes.*.*")}
    assert beside == {"notes.tahr.json", "notes.class_names.txt"}


def test_a_run_on_a_quantity_resumes_with_its_label_unscaled(tahr, assert_gives):
    tahr("train", "heights.yaml", "--run-dir", "heights", "--resume", "--max-steps", 12)
    assert_gives("heights.npy", "heights/model.keras", data="heights.csv")
