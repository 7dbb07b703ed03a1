"""Each C++ example trains just what its recipe does."""

import numpy as np
import pytest
from cli.files import weights

ROWS = 10


@pytest.fixture
def tiny_data(tmp_path):
    """The environment in which mnist and imdb have a few made-up rows."""
    random = np.random.default_rng(0)
    images = random.integers(256, size=(ROWS, 28, 28), dtype="uint8")
    reviews = np.empty(ROWS, object)
    reviews[:] = [random.integers(1, 12000, size=5 + 60 * row).tolist() for row in range(ROWS)]
    for name, x in (("mnist", images), ("imdb", reviews)):
        y = np.arange(ROWS) % 2
        (tmp_path / name).mkdir()
        np.savez(tmp_path / name / f"{name}.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    return {"TAHR_DATA": str(tmp_path)}


@pytest.mark.parametrize(
    ("name", "saved"), [("mnist_mirrored", "digits.keras"), ("imdb_lstm", "reviews.weights.h5")]
)
def test_an_example_equals_its_recipe(name, saved, program, tahr, repository, tiny_data, tmp_path):
    printed = program(name, tmp_path)(env=tiny_data).stdout
    recipe = repository / "recipes" / f"{name.replace('_', '-')}.yaml"
    test = tahr.events("train", recipe, "--output", "recipe.keras", env=tiny_data)[-1]
    assert printed == f"test accuracy: {test['accuracy']:.4f}\n"
    assert weights(tmp_path / saved) == weights(tmp_path / "recipe.keras")
