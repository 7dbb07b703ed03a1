import numpy as np
import pytest

RECIPE = """\
model:
  input: [6]
  layers:
    - Dense: {units: 8, activation: tanh}
    - Dense: {units: 3, activation: softmax}
data: {source: data.npz}
optimizer: {SGD: {learning_rate: 0.1}}
loss: sparse_categorical_crossentropy
metrics: [accuracy]
"""


@pytest.fixture
def rows(tmp_path):
    """70 rows of 6 numbers in 3 classes, also saved as data.npz."""
    x = np.random.default_rng(0).normal(size=(70, 6)).astype("float32")
    y = x[:, :3].argmax(axis=1)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    return x, y


@pytest.fixture
def recipe(tmp_path, rows):
    path = tmp_path / "small.yaml"
    path.write_text(RECIPE)
    return path


@pytest.fixture
def model(tahr, recipe, tmp_path):
    """The recipe's model, after one epoch."""
    tahr("train", recipe, "--output", "model.keras", "--run-dir", "first")
    return tmp_path / "model.keras"
