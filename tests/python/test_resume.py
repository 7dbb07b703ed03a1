"""A live model's run folder: checkpoints, and runs that go on from them."""

import json
import sqlite3

import keras
import numpy as np
import pytest
from keras import callbacks, layers
from python.twins import numbers

import tahr

X, Y = numbers(4), numbers(1, seed=1)


class Net(keras.Model):
    def __init__(self, rate=0.3, gain=2.0):
        super().__init__()
        self.hidden, self.drop, self.out = layers.Dense(5), layers.Dropout(rate), layers.Dense(1)
        self.gain = gain

    def call(self, x, training=False):
        return self.out(self.drop(keras.ops.tanh(self.hidden(x)) * self.gain, training=training))

    def get_config(self):
        raise NotImplementedError


class Largest(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="largest")
        self.value = 0.0

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value = max(self.value, float(np.max(y_pred)))

    def reset_state(self):
        self.value = 0.0

    def result(self):
        return self.value


class Nested(keras.metrics.Metric):
    """The metric that it holds makes its variables at the first batch."""

    def __init__(self):
        super().__init__(name="nested")
        self.inner = keras.metrics.R2Score()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.inner.update_state(np.asarray(y_true), np.asarray(y_pred))

    def reset_state(self):
        self.inner.reset_state()

    def result(self):
        return self.inner.result()


class Jitter(callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(0)

    def on_train_begin(self, logs=None):
        self.model.gain, self.model.optimizer.beta_1 = 3.0, 0.5

    def on_epoch_end(self, epoch, logs=None):
        self.model.optimizer.learning_rate = self.random.uniform(0, 0.1)


def net(learning_rate=0.05, metrics=(), **options):
    model = Net(**options)
    model(X)
    random = np.random.default_rng(0)
    model.set_weights([random.normal(size=weight.shape) for weight in model.weights])
    model.compile(keras.optimizers.Adam(learning_rate), "mse", metrics=list(metrics))
    return model


def bits(model):
    return b"".join(weight.tobytes() for weight in model.get_weights())


def test_a_run_stopped_after_every_step_ends_as_the_unbroken_one(tmp_path):
    def start(name, **options):
        model = net(metrics=["mae", Largest()])
        listed = [
            callbacks.ReduceLROnPlateau(patience=1, min_delta=9),
            callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
            callbacks.EarlyStopping(patience=2, min_delta=9, restore_best_weights=True),
            callbacks.CSVLogger(tmp_path / f"{name}.csv"),
        ]
        listed[0].shown = [keras.Input((4,))]  # It looks like an array, and has no values.
        options |= {"replicas": 2, "run_dir": tmp_path / name, "validation_split": 0.2}
        return model, tahr.fit(model, X, Y, 9, 8, 0, listed, **options)

    unbroken, expected = start("unbroken", profile=True)
    steps, history = set(), None
    while history is None or history.interrupted:
        model, history = start("broken", resume=True, time_limit=0)
        steps.add(int(model.optimizer.iterations))
    assert steps == {1, 2, 3, 4, 5, 6}
    for _ in range(2):  # The second finds the run finished.
        assert (history.epoch, history.history) == ([0, 1, 2], expected.history)
        assert bits(model) == bits(unbroken)
        assert (tmp_path / "broken.csv").read_text() == (tmp_path / "unbroken.csv").read_text()
        saved = json.loads((tmp_path / "broken/history.json").read_text())
        assert [epoch["val_mae"] for epoch in saved["epochs"]] == expected.history["val_mae"]
        model, history = start("broken", resume=True)

    folder = tmp_path / "unbroken"
    assert sorted(file.name for file in folder.iterdir()) == [
        *("checkpoints", "history.json", "logs", "model.weights.h5", "profile.sqlite"),
        *("report.html", "resolved.yaml", "trace.json"),
    ]
    assert "Dropout" in (folder / "report.html").read_text()
    with sqlite3.connect(folder / "profile.sqlite") as profile:
        assert unbroken.hidden.name in "".join(profile.iterdump())


def test_a_resume_names_what_has_changed(tmp_path):
    def start(model, x=X, **options):
        stop = callbacks.EarlyStopping("loss", patience=options.pop("patience", 3))
        options = {"batch_size": 8, "run_dir": tmp_path, "resume": True} | options
        tahr.fit(model, x, Y, epochs=2, verbose=0, callbacks=[stop], **options)

    start(net(), time_limit=0)
    for model, options, named in (
        (net(rate=0.1), {}, r"layers\[2\].rate was 0.3, and is now 0.1"),
        (net(gain=3.0), {}, "the checksum of its code"),
        (net(0.5), {}, "optimizer.learning_rate"),
        (net(), {"x": X + 1}, "data.checksum"),
        (net(), {"batch_size": 4}, "batch_size was 8, and is now 4"),
        (net(), {"patience": 4}, "EarlyStopping.patience"),
        (net(), {"resume": False}, "already holds a run.*resume=True"),
    ):
        before = bits(model)
        with pytest.raises(tahr.InputError, match=named):
            start(model, **options)
        assert bits(model) == before


def test_a_stream_is_wound_forward_or_says_that_it_is_not(tmp_path):
    def batches(seed):
        random = np.random.default_rng(seed)
        while True:
            rows = random.choice(len(X), 4)
            yield X[rows], Y[rows]

    def start(name, seed, steps=None):
        def stop(batch, logs):
            if int(model.optimizer.iterations) == steps:
                raise KeyboardInterrupt

        model = net()
        listed = [callbacks.LambdaCallback(on_train_batch_end=stop)]
        options = {"run_dir": tmp_path / name, "resume": True, "checkpoint_every": 1}
        tahr.fit(model, batches(seed), None, None, 2, 0, listed, steps_per_epoch=3, **options)
        return model

    for name in ("same", "other"):
        with pytest.raises(KeyboardInterrupt):
            start(name, 0, steps=6)
    with pytest.warns(UserWarning, match="5 batches .* are read again"):
        assert bits(start("same", 0)) == bits(start("unbroken", 0))
    with pytest.warns(UserWarning, match="cannot be wound forward.*start of epoch 2"):
        assert int(start("other", 1).optimizer.iterations) == 5 + 3


class Shuffling(keras.utils.PyDataset):
    def __init__(self, **options):
        super().__init__(**options)
        self.order = np.arange(12)

    def __len__(self):
        return 3

    def __getitem__(self, index):
        rows = self.order[4 * index : 4 * index + 4]
        return X[rows], Y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


def growing_batches():
    return ((X[:count], Y[:count]) for count in (3, 22, 5))


@pytest.mark.filterwarnings("ignore:to resume", "ignore:.* ran out", "error:.* cannot be wound")
@pytest.mark.parametrize(
    "given",
    [
        lambda: {"x": Shuffling(workers=2), "epochs": 2},
        lambda: {
            "x": Shuffling(),
            "validation_data": Shuffling(),
            "epochs": 3,
            "steps_per_epoch": 2,
        },
        lambda: {"x": Shuffling(), "epochs": 2, "distribute": {"accumulate": 2}},
        lambda: {"x": growing_batches()},
        lambda: {"x": X[:16], "y": Y[:16], "batch_size": 8, "epochs": 2, "callbacks": [Jitter()]},
    ],
    ids=["workers", "one generator for both", "accumulation", "growing batches", "own state"],
)
def test_data_callbacks_and_metrics_go_on_from_every_step(given, tmp_path):
    def start(**options):
        np.random.seed(0)
        options |= given()
        model = net(metrics=[Nested()] if "callbacks" in options else [])
        history = tahr.fit(model, verbose=0, **options)
        return history.interrupted or (history.history, bits(model))

    while (ended := start(run_dir=tmp_path, resume=True, time_limit=0)) is True:
        pass
    assert ended == start()


def test_the_folders_history_has_only_the_validations_that_ran(tmp_path):
    tahr.fit(net(), X, Y, 32, 3, 0, validation_split=0.2, validation_freq=2, run_dir=tmp_path)
    saved = json.loads((tmp_path / "history.json").read_text())
    assert ["val_loss" in epoch for epoch in saved["epochs"]] == [False, True, False]


def test_backup_and_restore_goes_on_in_its_run_folder(tmp_path):
    def start(*more):
        listed = [callbacks.BackupAndRestore(tmp_path / "backup"), *more]
        return tahr.fit(
            net(), X, Y, epochs=4, verbose=0, callbacks=listed, run_dir=tmp_path / "run"
        )

    with pytest.raises(ZeroDivisionError):
        start(callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (epoch - 2)))
    assert start().epoch == [2, 3]
    saved = json.loads((tmp_path / "run/history.json").read_text())
    assert [epoch["epoch"] for epoch in saved["epochs"]] == [1, 2, 3, 4]
    with pytest.raises(tahr.InputError, match="already holds a run"):
        start()
