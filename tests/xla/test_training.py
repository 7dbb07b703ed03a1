"""Runs on devices against the same runs on the CPU back end."""

import json
import shutil
import sqlite3

import keras
import numpy as np
import pytest
from cli.files import weights
from strategy.jobs import NORMALIZING, RECURRENT

DRIFT_TOLERANCE = 0.005  # Of the distance that the weights moved.

# Adam would blow up the rounding in the gradient of a bias before a normalization, which is zero.
RECIPE = NORMALIZING.replace("{Adam: {learning_rate: 0.003}}", "{SGD: {momentum: 0.5}}")


@pytest.fixture(autouse=True)
def recipe(recipes, tahr, tmp_path):
    """It has dropout and both kinds of BatchNormalization. An epoch's last batch has two rows."""
    (tmp_path / "normalizing.yaml").write_text(RECIPE)
    tahr("train", "normalizing.yaml", "--epochs", 0, "--run-dir", "start")


def numbers(run):
    return np.frombuffer(b"".join(weights(run / "model.keras").values()), "float32")


def assert_same_run(folder, run="run", reference="cpu"):
    start, ours, theirs = (numbers(folder / name) for name in ("start", run, reference))
    drift = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs - start)
    print(f"drift {drift:.2g}")
    assert drift < DRIFT_TOLERANCE
    ours, theirs = (json.loads((folder / n / "history.json").read_text()) for n in (run, reference))
    for our_epoch, their_epoch in zip(ours["epochs"], theirs["epochs"], strict=True):
        assert our_epoch | {"seconds": 0} == pytest.approx(their_epoch | {"seconds": 0}, rel=1e-3)


def on_cpu(tahr, options, folder="cpu"):
    tahr("train", "normalizing.yaml", "--run-dir", folder, *options.split())


def on_device(tahr, device, options="", folder="run", **settings):
    command = "train", "normalizing.yaml", "--run-dir", folder, "--device", device
    return tahr(*command, "--precision", "float32", *options.split(), **settings)


@pytest.mark.parametrize(
    ("processes", "devices", "options"),
    [
        (1, 4, ""),
        (2, 2, ""),
        (1, 4, "--strategy adaptive"),
        (1, 4, "--set distribute.monitor=true --set distribute.warmup_epochs=1 --batch-size 30"),
        (2, 2, "--set distribute.accumulate=2 --set distribute.compression=float16"),
    ],
)
def test_devices_match_cpu_replicas(processes, devices, options, tahr, train, cpu_plugin, tmp_path):
    on_cpu(tahr, f"--replicas 4 {options}")
    placing = f"--device pjrt:{cpu_plugin} --set distribute.devices={devices}"
    job = train(processes, f"{placing} {options}").wait()
    assert f"({devices} x cpu)" in job.errors
    assert "4 replicas" in job.errors
    assert_same_run(tmp_path)


def test_processes_add_up_a_tables_rows(tahr, train, cpu_plugin, tmp_path):
    (tmp_path / "normalizing.yaml").write_text(RECURRENT.replace("RMSprop", "Adagrad"))
    shutil.rmtree(tmp_path / "start")
    on_cpu(tahr, "--epochs 0", "start")
    on_cpu(tahr, "--replicas 3 --epochs 1 --learning-rate 0.5")
    train(2, f"--device pjrt:{cpu_plugin} --replicas 3 --epochs 1 --learning-rate 0.5").wait()
    assert_same_run(tmp_path)


def test_pairs_of_processes_learn(train, cpu_plugin, tmp_path):
    options = f"--device pjrt:{cpu_plugin} --strategy pair"
    epochs = train(2, options, recipe="linear.yaml").wait().events
    assert epochs[-1]["loss"] < epochs[0]["loss"] / 100


def test_a_checkpoint_moves_between_back_ends(tahr, device, tmp_path):
    options = "--replicas 2 --strategy sma --resume"
    on_cpu(tahr, f"{options} --max-steps 10")
    on_cpu(tahr, f"{options} --max-steps 3", "run")
    on_device(tahr, device, f"{options} --max-steps 8")
    on_cpu(tahr, f"{options} --max-steps 10", "run")
    assert_same_run(tmp_path)


def spans(run, name):
    with sqlite3.connect(run / "profile.sqlite") as profile:
        query = "SELECT start_us, start_us + duration_us FROM spans WHERE name = ?"
        return profile.execute(query, [name]).fetchall()


def test_a_sum_between_processes_leaves_during_the_backward_pass(tahr, train, cpu_plugin, tmp_path):
    """Three of its layers each fill a bucket."""
    layers = [{"Dense": {"units": units, "activation": "tanh"}} for units in (520,) * 4 + (1,)]
    deep = {"model": {"input": [8, 8, 1], "layers": ["Flatten", *layers]}, "data": "images.npz"}
    deep |= {"optimizer": "SGD", "loss": "mse"}
    (tmp_path / "normalizing.yaml").write_text(json.dumps(deep))
    shutil.rmtree(tmp_path / "start")
    on_cpu(tahr, "--epochs 0", "start")
    on_cpu(tahr, "--replicas 2")
    train(2, f"--device pjrt:{cpu_plugin} --profile").wait()
    assert_same_run(tmp_path)
    with sqlite3.connect(tmp_path / "run/profile.sqlite") as profile:
        query = "SELECT name FROM spans WHERE rank = 0 AND step = 2 ORDER BY start_us"
        letters = {"launch": "L", "start a sum": "S", "sum over the replicas": "W"}
        order = "".join(letters.get(name, "") for (name,) in profile.execute(query))
    assert order.startswith("LLSLSLS") and order.endswith("WL")


def test_a_short_batch_and_a_changing_rate_compile_nothing(tahr, device, tmp_path):
    rate = "{ExponentialDecay: {initial_learning_rate: 0.05, decay_steps: 2, decay_rate: 0.5}}"
    changed = RECIPE.replace(", validation_split: 0.2", "").replace(
        "momentum: 0.5", f"momentum: 0.5, learning_rate: {rate}"
    )
    (tmp_path / "normalizing.yaml").write_text(changed)
    cache = tmp_path / "cache"
    env = {"TAHR_PROGRAM_CACHE": str(cache)}
    on_cpu(tahr, "")
    on_device(tahr, device, "--profile", env=env)
    assert_same_run(tmp_path)
    assert len(spans(tmp_path / "run", "compile")) == 1

    on_device(tahr, device, "--profile", "cached", env=env)
    assert spans(tmp_path / "cached", "compile") == []
    assert_same_run(tmp_path, "cached")

    (file,) = cache.iterdir()
    content = file.read_bytes()
    file.write_bytes(content[:-50] + bytes(byte ^ 1 for byte in content[-50:]))
    on_device(tahr, device, "--profile", "damaged", env=env)
    assert len(spans(tmp_path / "damaged", "compile")) == 1
    shutil.rmtree(cache)
    cache.write_text("Not a folder.")
    on_device(tahr, device, "", "uncached", env=env)


def test_the_next_batch_is_copied_while_a_step_runs(tahr, device, tmp_path):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "wide.npz", x=random.random((2048, 64), "float32"), y=random.random(2048))
    width = 1024 if "cpu" in device else 8192  # A step must take longer than the host's part.
    layers = [{"Dense": {"units": units}} for units in (width, width, 1)]
    wide = {"model": {"input": [64], "layers": layers}, "optimizer": "Adam", "loss": "mse"}
    (tmp_path / "normalizing.yaml").write_text(json.dumps(wide))
    on_device(tahr, device, "--data wide.npz --batch-size 128 --profile")
    steps = spans(tmp_path / "run", "compute on the device")
    copies = spans(tmp_path / "run", "copy to the device")
    assert len(copies) == 16
    facts = tahr.events("profile", "run")[0]["metadata"]
    assert facts["device"] == device and facts["accelerator"]
    # By the middle of the step before, so that a late end of its span cannot pass for overlap.
    pairs = zip(sorted(copies)[1:], sorted(steps), strict=False)
    assert sum(end < (start + stop) / 2 for (_, end), (start, stop) in pairs) >= 10


def test_a_diverging_run_names_its_step_and_saves_nothing_of_it(tahr, device, tmp_path):
    options = "--loss mse --learning-rate 1e18 --data tokens.npz --batch-size 4"
    line = {"model": {"input": [12], "layers": [{"Dense": {"units": 1}}]}, "optimizer": "SGD"}
    (tmp_path / "normalizing.yaml").write_text(json.dumps(line))
    said = on_device(tahr, device, options, status=1).stderr
    assert "the loss became NaN or infinite at step 2 of epoch 1" in said
    assert not list((tmp_path / "run").rglob("*.ckpt"))


def test_a_mixed_bfloat16_file_trains_near_keras_and_goes_back(tahr, device, tmp_path):
    mixed = {"dtype": "mixed_bfloat16"}
    keras.utils.set_random_seed(0)
    layers = keras.layers.Conv2D(8, 3, activation="tanh", **mixed), keras.layers.Flatten(**mixed)
    model = keras.Sequential([keras.Input((8, 8, 1)), *layers, keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.save(tmp_path / "start/model.keras")
    command = "train", "start/model.keras", "--data", "images.npz", "--no-shuffle", "--run-dir"
    tahr(*command, "cpu")
    said = tahr(*command, "run", "--device", device).stderr
    assert "products in bfloat16, and those of float32 layers" in said

    with np.load(tmp_path / "images.npz") as data:
        model.fit(data["x"], data["y"], shuffle=False, verbose=0)
    (tmp_path / "keras").mkdir()
    model.save(tmp_path / "keras/model.keras")
    start, exact, ours, theirs = (numbers(tmp_path / n) for n in ("start", "cpu", "run", "keras"))
    moved = np.linalg.norm(exact - start)
    assert 1e-4 < np.linalg.norm(ours - exact) / moved < 0.02
    assert np.linalg.norm(ours - theirs) / moved < 0.05
    reopened = keras.saving.load_model(tmp_path / "run/model.keras")
    assert [layer.compute_dtype for layer in reopened.layers] == ["bfloat16", "bfloat16", "float32"]
