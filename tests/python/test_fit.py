"""The arguments, data and callbacks of tahr.fit, against live Keras."""

import itertools
import json
import signal
import sysconfig
import threading
import time
import tracemalloc
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from keras import callbacks, layers, ops
from python.twins import (
    ROWS,
    assert_same_history,
    assert_same_values,
    assert_trains_alike,
    classes,
    numbers,
    tokens,
    twins,
)

import tahr

X, Y = numbers(5), classes(3)


def perceptron(optimizer=lambda: keras.optimizers.Adam(0.02), metrics=("acc",)):
    model = keras.Sequential(
        [keras.Input((5,)), layers.Dense(4, "tanh"), layers.Dense(3, "softmax")]
    )
    model.compile(optimizer(), "sparse_categorical_crossentropy", metrics=list(metrics))
    return model


def batches(size=8):
    return [(X[i : i + size], Y[i : i + size]) for i in range(0, ROWS, size)]


class Diary(callbacks.Callback):
    """Notes every hook, with what it can see then."""

    def __init__(self):
        super().__init__()
        self.lines, self.numbers = [], []
        for phase, edge in itertools.product(
            ("train", "epoch", "train_batch", "test", "test_batch"), ("begin", "end")
        ):
            setattr(self, f"on_{phase}_{edge}", self.noter(f"{phase} {edge}"))

    def noter(self, hook):
        def note(*arguments, logs=None):
            logs = logs or next((a for a in arguments if isinstance(a, dict)), {})
            index = [a for a in arguments if isinstance(a, int)]
            self.lines.append((hook, index, sorted(logs), int(self.model.optimizer.iterations)))
            self.numbers += [logs[name] for name in sorted(logs)]
            self.numbers.append(float(np.sum(self.model.get_weights()[0])))

        return note


class Meddler(callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        self.model.optimizer.learning_rate = 0.01 * (batch + 1)

    def on_train_batch_end(self, batch, logs=None):
        bias = self.model.layers[-1].bias
        bias.assign(bias * 0.5)
        self.model.stop_training = int(self.model.optimizer.iterations) == 8

    def on_epoch_end(self, epoch, logs=None):
        logs["extra"] = float(self.model.predict(X, verbose=0)[0, 0])


def test_a_script_may_read_a_metrics_variables_afterwards():
    overlap = keras.metrics.BinaryIoU()
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1, "sigmoid")])
    model.compile("sgd", "mse", metrics=[overlap])
    tahr.evaluate(model, numbers(3), classes(2), verbose=0)
    ours = overlap.total_cm.numpy()
    model.evaluate(numbers(3), classes(2), verbose=0)
    np.testing.assert_array_equal(ours, overlap.total_cm.numpy())


def test_a_script_may_read_a_means_variables_afterwards():
    error = keras.metrics.MeanAbsoluteError()
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1)])
    model.compile("sgd", "mse", metrics=[error])
    x, y = numbers(3), numbers(1)
    tahr.evaluate(model, x, y, verbose=0)
    assert float(error.count) == len(x)
    assert float(error.total) == pytest.approx(np.abs(model(x) - y).sum(), rel=1e-5)


def test_the_calling_script_may_import_everything_from_a_module():
    script = {"model": perceptron(), "x": X, "y": Y, "__name__": "__main__"}
    exec("from tahr import *\nhistory = fit(model, x, y, verbose=0)", script)
    assert script["history"].epoch == [0]


def total_of(mean):
    return float(mean.total)


def positives_of(recall):
    return recall.true_positives.numpy() + recall.false_negatives.numpy()


def test_a_metrics_variable_that_was_not_filled_never_reads_as_zeros(tmp_path):
    recall = keras.metrics.Recall()
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1, "sigmoid")])
    model.compile("sgd", "mse", metrics=[recall])
    data = numbers(3), classes(2)

    class Unrelated:
        def mean(self):
            return self.total / self.count

    tahr.fit(model, *data, verbose=0)
    with pytest.raises(tahr.InputError, match="without filling 'true_positives'"):
        positives_of(recall)
    with pytest.raises(tahr.InputError, match="without filling 'total'"):
        total_of(model.metrics[0])
    model.save(tmp_path / "model.keras")
    model.evaluate(*data, verbose=0)
    positives = data[1].tolist().count(1)  # A method of this name asks for no variable.
    assert positives_of(recall) == positives


def test_a_callback_may_read_a_metrics_variables():
    seen = []

    def each():
        return {"callbacks": [Reading()]}

    def hits(recall):
        return recall.true_positives

    class Reading(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            loss, (error, recall) = self.model.metrics[0], self.model.metrics[1].metrics
            seen.append(np.hstack([loss.count, error.total, hits(recall)]))

    def make():
        model = keras.Sequential([keras.Input((3,)), layers.Dense(1, "sigmoid")])
        model.compile("sgd", "mse", metrics=["mae", keras.metrics.Recall(name="recall")])
        return model

    data = numbers(3), classes(2)
    options = {"validation_data": data, "validation_steps": 0, "batch_size": 11, "epochs": 1}
    assert_trains_alike(make, *data, each=each, **options)
    np.testing.assert_allclose(*seen, rtol=1e-5)


def test_callbacks_see_and_change_what_they_would_in_keras():
    diaries = []

    def each():
        diaries.append(Diary())
        return {"callbacks": [Meddler(), diaries[-1]]}

    options = {"validation_data": (X, Y), "validation_batch_size": 10, "validation_steps": 2}
    assert_trains_alike(
        perceptron, X, Y, each=each, initial_epoch=1, epochs=9, validation_freq=[2, 4], **options
    )
    assert diaries[0].lines == diaries[1].lines
    assert diaries[0].params == diaries[1].params
    np.testing.assert_allclose(diaries[0].numbers, diaries[1].numbers, atol=1e-4)


def test_an_image_classifier_with_kerass_callbacks(tmp_path):
    def make():
        stack = [layers.Rescaling(1 / 255), layers.Conv2D(3, 3, use_bias=False)]
        stack += [
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Flatten(),
            layers.Dense(1, "sigmoid"),
        ]
        model = keras.Sequential([keras.Input((5, 5, 1)), *stack])
        metrics = ["accuracy", "AUC", keras.metrics.Precision([0.4, 0.6], name="both")]
        model.compile("rmsprop", "bce", metrics=metrics, weighted_metrics=["accuracy"])
        return model

    files = iter([tmp_path / "ours.keras", tmp_path / "theirs.keras"])

    def each():
        plateau = callbacks.ReduceLROnPlateau(patience=1, min_delta=1)
        stop = callbacks.EarlyStopping(patience=3, min_delta=1, restore_best_weights=True)
        return {"callbacks": [plateau, stop, callbacks.ModelCheckpoint(str(next(files)))]}

    images = classes(256, 5, 5).astype("uint8")
    options = {"epochs": 9, "validation_split": 0.3, "class_weight": {1: 3.0}}
    assert_trains_alike(make, images, classes(2), each=each, **options)
    ours, theirs = (keras.saving.load_model(tmp_path / f"{n}.keras") for n in ("ours", "theirs"))
    assert_same_values(
        ours.variables + ours.optimizer.variables, theirs.variables + theirs.optimizer.variables
    )


class WarmUp(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return ops.minimum(ops.cast(step + 1, "float32") * 0.01, 0.04)


@pytest.mark.parametrize("rate", [WarmUp(), keras.optimizers.schedules.CosineDecay(0.05, 9)])
def test_calls_of_keras_and_tahr_follow_on_from_each_other(rate):
    ours, theirs = twins(lambda: perceptron(lambda: keras.optimizers.Nadam(rate)))
    options = {"batch_size": 11, "shuffle": False, "verbose": 0}
    tahr.fit(ours, X, Y, **options)
    ours.fit(X, Y, **options)
    tahr.fit(ours, X, Y, **options)
    theirs.fit(X, Y, epochs=3, **options)
    assert_same_values(
        ours.weights + ours.optimizer.variables, theirs.weights + theirs.optimizer.variables
    )


class Batches(keras.utils.PyDataset):
    def __init__(self, **options):
        super().__init__(**options)
        self.batches = batches()

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]

    def on_epoch_end(self):
        self.batches.append(self.batches.pop(0))


def test_a_py_dataset_is_read_as_keras_reads_it():
    workers = iter([2, 1])  # Keras's own would read ahead of its first call of on_epoch_end.

    def each():
        return {"x": Batches(workers=next(workers)), "validation_data": Batches()}

    assert_trains_alike(perceptron, each=each, batch_size=None, shuffle=True, class_weight={0: 2})


def test_a_generator_of_texts_with_lengths_of_their_own():
    def make():
        stack = layers.Embedding(20, 4, mask_zero=True), layers.Bidirectional(layers.LSTM(3))
        model = keras.Sequential([keras.Input((None,), dtype="int32"), *stack, layers.Dense(1)])
        model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
        return model

    def texts():
        for rows, steps in itertools.cycle([(3, 4), (5, 6), (5, 4)]):
            yield tokens(steps)[:rows], classes(2)[:rows]

    options = {"batch_size": None, "steps_per_epoch": 4, "ours_only": {"replicas": 2}}
    assert_trains_alike(make, each=lambda: {"x": texts()}, **options)


def test_every_kind_of_data_gives_the_same_history(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    pd.DataFrame(X.astype(float)).add_prefix("f").assign(label=Y).to_csv(
        tmp_path / "data.csv", index=False
    )
    model = perceptron(lambda: keras.optimizers.SGD(0.1))
    start = model.get_weights()

    def history(*data, **options):
        model.set_weights(start)
        return tahr.fit(
            model, *data, batch_size=8, epochs=2, shuffle=False, verbose=0, **options
        ).history

    expected = history(X, Y)
    for data in (
        (pd.DataFrame(X), pd.Series(Y)),
        (X.tolist(), Y.tolist()),
        (np.asfortranarray(X, "float64"), Y.astype("int8")),
        ([ops.array(X)], ops.array(Y)),
        (scipy.sparse.csr_matrix(X), Y),
        (tmp_path / "data.npz",),
        (str(tmp_path / "data.csv"),),
    ):
        assert_same_history(history(*data), expected)
    assert_same_history(history(itertools.cycle(batches()), steps_per_epoch=3), expected)
    with pytest.warns(UserWarning, match="ran out"):
        assert_same_history(history(iter(batches())), {k: v[:1] for k, v in expected.items()})


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_the_matrices_of_todense_are_arrays():
    def history(kind):
        model = perceptron()
        model.set_weights(start)
        model.compile("sgd", "categorical_crossentropy")
        return tahr.fit(model, kind(X), kind(np.eye(3)[Y]), class_weight={0: 3}, verbose=0).history

    start = perceptron().get_weights()
    assert history(np.matrix) == history(np.array)


def test_steps_per_epoch_go_on_through_the_arrays():
    with pytest.warns(UserWarning, match="ran out"):
        assert_trains_alike(perceptron, X, Y, epochs=3, steps_per_epoch=2)


def test_an_unbuilt_model_is_built_and_shows_its_progress(capsys, tmp_path):
    model = keras.Sequential([layers.Dense(1)])
    model.compile("sgd", "mse", metrics=["MAE"])
    history = tahr.fit(model, X, Y, epochs=2, run_dir=tmp_path / "run").history
    assert (model.count_params(), sorted(history)) == (6, ["MAE", "loss"])
    assert "Epoch 2/2" in capsys.readouterr().out
    saved = json.loads((tmp_path / "run/history.json").read_text())
    assert [epoch["loss"] for epoch in saved["epochs"]] == history["loss"]
    assert_same_values(keras.saving.load_model(tmp_path / "run/model.keras").weights, model.weights)
    with pytest.raises(ValueError, match="already holds a run"):
        tahr.fit(model, X, Y, run_dir=tmp_path / "run")


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"replicas": 3, "accumulate": 2, "compression": "float16", "warmup_epochs": 2},
        {"replicas": 2, "monitor": True, "scale_learning_rate": True},
        {"replicas": 3, "strategy": "sma", "alpha": 0.3},
        {"replicas": 2, "strategy": "adaptive"},
    ],
    ids=lambda keys: "-".join(keys),
)
def test_the_command_line_gives_the_same_bits(keys, program, tmp_path):
    stack = [layers.Dense(9), layers.BatchNormalization(), layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((5,)), *stack, layers.Dense(3, "softmax")])
    optimizer = keras.optimizers.SGD(0.05, momentum=0.9)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.save(tmp_path / "start.keras")
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    options = ["--data", "data.npz", "--batch-size", 7, "--epochs", 3, "--seed", 5]
    options += ["--set", f"distribute={json.dumps(keys)}", "--set", "data.validation=data.npz"]
    events = program("tahr", tmp_path).events("train", "start.keras", *options, "--output=m.keras")
    options = {"seed": 5, "distribute": keys, "validation_data": (X, Y)}
    history = tahr.fit(model, X, Y, 7, 3, 0, **options).history
    epochs = [event for event in events if event["event"] == "epoch"]
    assert history == {name: [epoch[name] for epoch in epochs] for name in history}
    assert len(history) == len(epochs[0]) - 5
    trained = tahr.load_model(tmp_path / "m.keras").get_weights()
    assert all(map(np.array_equal, model.get_weights(), trained))
    if not keys:
        saved = tahr.load_model(tmp_path / "start.keras")
        saved.fit(X, Y, batch_size=7, epochs=3, seed=5, verbose=0)
        assert all(map(np.array_equal, saved.get_weights(), trained))


def test_a_device_trains_as_keras_does():
    plugin = Path(sysconfig.get_path("purelib"), "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so")
    if not plugin.exists():
        pytest.skip("needs XLA's CPU plug-in: run ./dev test")

    def each():
        return {"callbacks": [callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)]}

    on_device = {"device": f"pjrt:{plugin}", "precision": "float32", "replicas": 2}
    assert_trains_alike(perceptron, X, Y, each=each, validation_split=0.3, ours_only=on_device)


def test_programs_are_reused_until_the_model_changes():
    def programs():
        tahr.fit(model, X, Y, validation_split=0.5, verbose=0)
        return [
            p for kind in tahr._engine.kept_by(model).engines[True].programs for p in kind.values()
        ]

    factor = 1.0
    model = keras.Sequential(
        [keras.Input((5,)), layers.Dense(1), layers.Lambda(lambda y: y * factor)]
    )
    model.compile("sgd", "mse")
    first = programs()
    model.optimizer.learning_rate = 0.0
    assert programs() == first
    factor = 0.0
    assert len(programs()) == 4
    assert model.history.history["loss"] == [pytest.approx(np.mean(Y[:11] ** 2))]


def test_arrays_are_not_copied():
    x = np.zeros((400_000, 5), "float64")
    model = perceptron()
    tracemalloc.start()
    tahr.fit(model, x, np.zeros(len(x), int), 4096, validation_split=0.1, verbose=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3


def test_ctrl_c_from_another_thread_leaves_the_weights_trained_so_far(request):
    # A background job ignores SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    started = threading.Event()

    def interrupt():
        started.wait()
        time.sleep(0.2)
        signal.raise_signal(signal.SIGINT)

    model = perceptron()
    start = model.get_weights()[0]
    begin = callbacks.LambdaCallback(on_train_begin=lambda logs: started.set())
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        tahr.fit(model, np.tile(X, (9999, 1)), np.tile(Y, 9999), 1, 10**6, 0, [begin])
    assert int(model.optimizer.iterations) > 0
    assert not np.array_equal(model.get_weights()[0], start)


def test_a_loss_that_is_not_finite_is_an_error_that_leaves_finite_weights():
    def make(rate, loss="mse"):
        layer = layers.Dense(1, kernel_initializer="ones", use_bias=False)
        model = keras.Sequential([keras.Input((1,)), layer])
        model.compile(keras.optimizers.SGD(rate, momentum=0.5), loss)
        return model

    one, zero = np.ones((1, 1), "float32"), np.zeros((1, 1), "float32")
    assert tahr.fit(make(1e20), one, zero, 1, 5, 0, [callbacks.TerminateOnNaN()]).epoch == [0, 1]
    with pytest.raises(tahr.Error, match=r"NaN or infinite .* lower learning rate"):
        tahr.fit(model := make(1e20), one, zero, epochs=5, verbose=0)
    assert model.get_weights()[0] == np.float32(-2e20)

    # The weight goes from 1 to 0.75, 0.336 and -0.302, which has no root.
    with pytest.raises(tahr.Error, match=r"step 1 of epoch 4.* a root .* after step 3") as caught:
        tahr.fit(model := make(0.5, lambda _, y: ops.sqrt(y)), one, zero, epochs=9, verbose=0)
    assert "learning rate" not in str(caught.value)
    assert model.get_weights()[0] == pytest.approx(-0.302, abs=1e-3)
    assert np.isfinite(model.optimizer.variables[-1].numpy())


def test_what_a_callback_compiles_freezes_or_resets_holds_from_the_next_step():
    def change(model, epoch):
        if epoch == 0:
            model.layers[0].trainable = False
            model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")

    ours, theirs = twins(perceptron)
    seen, options = [], {"batch_size": 11, "shuffle": False, "verbose": 0}
    hook = callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, _: change(ours, epoch),
        on_train_batch_begin=lambda *_, **__: ours.reset_metrics(),
        on_train_batch_end=lambda _, logs: seen.append((logs["loss"], ours.metrics[0].result())),
    )
    tahr.fit(ours, X, Y, epochs=2, callbacks=[hook], **options)
    expected = []
    for epoch in range(2):
        expected += [np.ravel(theirs.train_on_batch(*batch))[0] for batch in batches(11)]
        change(theirs, epoch)
    np.testing.assert_allclose(seen, np.transpose([expected] * 2), rtol=1e-5)
    assert_same_values(ours.weights, theirs.weights)

    model = perceptron()

    def freeze(*_):
        model.layers[0].trainable = False
        seen.append(model.get_weights())

    tahr.fit(model, X, Y, epochs=2, verbose=0, callbacks=[callbacks.LambdaCallback(None, freeze)])
    assert [np.array_equal(*pair) for pair in zip(*seen[-2:], strict=True)] == [1, 1, 0, 0]


def test_python_values_that_on_train_begin_sets_are_traced():
    class Preparing(callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.model.layers[0].activation = keras.activations.relu
            self.model.optimizer.beta_1 = 0.1

    assert_trains_alike(perceptron, X, Y, batch_size=11, each=lambda: {"callbacks": [Preparing()]})


def test_steps_per_execution_spaces_the_hooks():
    def make():
        model = perceptron()
        model.steps_per_execution = 2
        return model

    diaries = []

    def each():
        diaries.append(Diary())
        return {"callbacks": diaries[-1:]}

    assert_trains_alike(make, X, Y, each=each, validation_data=(X, Y), epochs=1)
    assert diaries[0].lines == diaries[1].lines
