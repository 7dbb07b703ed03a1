"""What tahr.fit refuses, and how."""

import jax.numpy as jnp
import keras
import numpy as np
import pytest
from keras import layers, ops
from python.twins import classes, numbers

import tahr

X, Y = numbers(4), numbers(2)


def chain(*stack, loss="mse", optimizer="sgd"):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(4), *stack, layers.Dense(2)])
    model.compile(optimizer, loss)
    return model


def test_all_that_is_unsupported_is_listed_and_nothing_changes():
    x = keras.Input((4,))
    y = layers.Lambda(lambda y: jnp.fft.fft(y).real, name="raw")(layers.Dense(4)(x))
    y = layers.Lambda(ops.i0)(y)
    y = layers.Reshape((1, 1, 4, 1))(y)
    y = layers.Conv3DTranspose(1, 1, name="fine")(y)
    y = layers.Lambda(lambda y: y if y[0, 0] else -y, (4,))(layers.Flatten()(y))
    model = keras.Model(x, y)
    model.compile("sgd", lambda a, b: ops.nextafter(a, b))
    before = model.get_weights()
    with pytest.raises(tahr.UnsupportedError) as raised:
        tahr.fit(model, X, X, epoch=2)
    causes = ["'epoch'", "jax.numpy.fft.fft", "'i0'", "keras.ops.where", "nextafter"]
    assert len(raised.value.problems) == len(causes)
    for cause, problem in zip(causes, raised.value.problems, strict=True):
        assert cause in problem
        assert problem in str(raised.value)
    assert tahr.check(model) == raised.value.problems[1:]
    assert all(map(np.array_equal, before, model.get_weights()))
    assert not model.optimizer.built
    assert not hasattr(model, "history")
    assert model(X).shape == X.shape


def test_a_supported_model_has_no_problems_and_its_metrics_stay_open():
    model = chain()
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    assert tahr.check(model) == []
    assert "accuracy" in tahr.fit(model, X, classes(2), verbose=0).history


def test_the_fall_back_is_announced_and_loses_no_batch():
    model = chain(layers.Lambda(lambda x: x * ops.svd(x[:, None], compute_uv=False)))
    with pytest.warns(UserWarning, match=r"(?s)svd.*Falling back"):
        tahr.fit(model, ((X, Y) for _ in range(3)), shuffle=False, verbose=0, fallback=True)
    assert int(model.optimizer.iterations) == 3


class Mine(Exception):
    pass


def fail(*arguments, **options):
    raise Mine


def test_a_users_exception_comes_back_as_itself():
    def batches():
        yield X, Y
        yield X, Y
        fail()

    model = chain()
    with pytest.raises(Mine):
        tahr.fit(model, batches(), verbose=0)
    with pytest.raises(Mine):
        tahr.fit(model, X, Y, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=fail)])
    assert int(model.optimizer.iterations) == 3


def with_nan(rows):
    rows = rows.copy()
    rows[7, 1] = np.nan
    return rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": with_nan(X)}, "row 7 of 'x'.*NaN"),
        ({"y": classes(3)}, "the label 2, but the model takes 0 to 1"),
        ({"x": X[:, :3]}, "shape"),
        ({"y": numbers(3)}, "do not fit"),
        ({"y": classes(2)[1:]}, "same number of rows"),
        ({"x": X[:0], "y": Y[:0]}, "at least one"),
        ({"y": None}, "loss"),
        ({"x": 3}, "cannot be read"),
        ({"x": "missing.npz", "y": None}, "missing.npz"),
        ({"batch_size": 0}, "batch_size"),
        ({"validation_split": 1.0}, "validation_split"),
        ({"strategy": "snyc"}, "snyc"),
        ({"replicas": 0}, "replicas"),
        ({"replicas": 1.5}, "replicas"),
        ({"class_weight": "balanced"}, "class_weight"),
        ({"threads": -1}, "threads"),
        ({"device": "abacus"}, "abacus"),
    ],
)
def test_bad_data_and_arguments_are_named_before_any_step(arguments, message):
    model = chain(loss=keras.losses.SparseCategoricalCrossentropy(True))
    with pytest.raises(ValueError, match=message):
        tahr.fit(model, **{"x": X, "y": classes(2)} | arguments)
    assert int(model.optimizer.iterations) == 0
