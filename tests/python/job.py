"""Run alone or under mpirun, with a file's name. test_processes.py judges what it writes there."""

import hashlib
import json
import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers
from python.twins import classes, numbers

import tahr

X, Y = numbers(5), classes(3)


class Rows(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="rows")
        self.seen = 0

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.seen += len(y_pred)

    def reset_state(self):
        self.seen = 0

    def result(self):
        return self.seen


class LastDecides(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        self.model.optimizer.learning_rate = 0.01 * (1 + batch)

    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = epoch == 1


def fail(*arguments, **options):
    raise KeyError("its own")


def outcome(model, history):
    weights = b"".join(map(np.ndarray.tobytes, model.get_weights()))
    return {"history": history.history, "weights": hashlib.sha256(weights).hexdigest()}


def train(*data, metrics=(), **options):
    keras.utils.set_random_seed(tahr.rank())  # The first process's weights must win.
    stack = layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(3)
    model = keras.Sequential([keras.Input((5,)), *stack])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy", *metrics])
    options = {"batch_size": 7, "epochs": 3, "replicas": 2, "threads": 1} | options
    return outcome(model, tahr.fit(model, *data, **options))


def train_in_pairs(x, **options):
    """The targets have no noise, so the steps lead to the same weights in any order."""
    model = keras.Sequential([keras.Input((5,)), layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.05), "mse")
    options |= {"batch_size": 8, "epochs": 150, "threads": 1, "verbose": 0}
    return outcome(model, tahr.fit(model, x, -x[:, 0], strategy="pair", **options))


def moved_by(shard, as_stream=False, **options):
    """Each row of the identity moves a weight of its own, so the weights show what was learned."""
    layer = layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((8,)), layer])
    model.compile(keras.optimizers.SGD(0.5), "mse", metrics=[Rows()])
    x, y = np.eye(8, dtype="float32")[shard], np.ones((len(shard), 1), "float32")

    def data():
        return ((x[i : i + 2], y[i : i + 2]) for i in range(0, len(x), 2))

    given = (data(), None, None) if as_stream else (x, y, 2)
    options |= {"validation_data": data() if as_stream else (x, y), "shuffle": False}
    history = tahr.fit(model, *given, verbose=0, threads=1, **options).history
    return {"history": history, "weights": model.get_weights()[0].ravel().tolist()}


def uneven_scripts():
    """Only the first process watches the batches, and then compiles again."""
    model = keras.Sequential([keras.Input((5,)), layers.Dense(1, kernel_initializer="zeros")])
    seen = []
    watching = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.append(model.get_weights()[1].item())
    )
    for call in range(2):
        if call == 0 or tahr.rank() == 0:
            model.compile("sgd", "mse", steps_per_execution=2)
        listed = [watching] * (tahr.rank() == 0)
        tahr.fit(model, X, Y, 8, 1, 0, listed, replicas=2, strategy="sma", threads=1)
    assert tahr.rank() > 0 or (len(set(seen)) == 4 and seen[-1] == model.get_weights()[1].item())
    return model.get_weights()[0].tolist()


def large_table():
    """The processes divide its slots, which the last one alone reads between steps."""
    table = layers.Embedding(4096, 1024, embeddings_initializer="zeros")
    model = keras.Sequential([keras.Input((5,), dtype="int32"), table])
    model.compile("adagrad", "mae")

    def digest():
        arrays = (variable.numpy() for variable in (*model.weights, *model.optimizer.variables))
        return hashlib.sha256(b"".join(map(np.ndarray.tobytes, arrays))).hexdigest()

    seen = []
    reading = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(digest()))
    listed = [reading] * (tahr.rank() == tahr.size() - 1)
    y = np.ones((len(X), 5, 1024), "float32")
    tahr.fit(model, classes(4096, 5), y, 8, 2, 0, listed, replicas=2, threads=1)
    assert seen[1:] == [digest()] * len(listed)
    return digest()


def with_shards():
    uneven, empty = ([[0, 1, 2, 3, 4], [5, 6, 7]], [[], [0, 1, 2]])
    return {
        f"{name} {kind}": moved_by(shards[tahr.rank()], kind == "stream", sharded=True)
        for name, shards in (("uneven", uneven), ("empty", empty))
        for kind in ("arrays", "stream")
    }


def main():
    is_last = tahr.rank() == tahr.size() - 1
    batches = [(X[i : i + 8], Y[i : i + 8]) for i in range(0, len(X), 8)]
    results = {
        "sync": train(X, Y, validation_data=(X, Y), callbacks=[LastDecides()] if is_last else []),
        "metric": train(X, Y, validation_split=0.5, metrics=[Rows()], verbose=0),
        "stream": train(iter(batches), epochs=1, validation_data=iter(batches), verbose=0),
        "sma": train(X, Y, strategy="sma", verbose=0),
        "adaptive": train(X, Y, strategy="adaptive", verbose=0),
    }
    results["uneven scripts"] = uneven_scripts()
    results["large table"] = large_table()
    best = keras.callbacks.EarlyStopping("loss", 99, patience=1, restore_best_weights=True)
    results["best"] = train(X, Y, callbacks=[best] * (tahr.rank() == 0), verbose=0)
    # One process starts this run, and two end it.
    options = {"validation_split": 0.4, "batch_size": 4, "verbose": 0}
    results["resumed"] = train(
        X,
        Y,
        **options,
        run_dir="run",
        resume=True,
        **({"time_limit": 0} if tahr.size() == 1 else {}),
    )
    if tahr.size() == 1:
        results["resumed"] = train(X, Y, **options)
    if is_last:  # The others do not take part.
        model = keras.Sequential([keras.Input((5,)), layers.Dense(1)])
        model.compile(loss="mae")
        errors = np.abs(tahr.predict(model, X, 4, verbose=0)[:, 0] - Y)
        np.testing.assert_allclose(tahr.evaluate(model, X, Y, 4, verbose=0), errors.mean(), 1e-5)
    if tahr.size() > 1:
        results["pair"] = train_in_pairs(X)
        results["pair of shards"] = train_in_pairs(X[tahr.rank() :: 2], sharded=True)
        results["shards"] = with_shards()
        try:
            failing = keras.callbacks.LambdaCallback(on_epoch_end=fail)
            train(X, Y, callbacks=[failing] if is_last else [], verbose=0)
        except Exception as error:
            results["failure"] = f"{type(error).__name__}: {error}"
    Path(f"{sys.argv[1]}{tahr.rank()}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
