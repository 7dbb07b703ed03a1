"""Files that Keras and h5py write, sound and unsound, as the command line meets them."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from formats.outputs import assert_close, tahr_outputs
from keras import layers

KERNEL = "layers/dense/vars/0"
X = np.linspace(-1, 1, 35, dtype="float32").reshape(7, 5)


class Homemade(keras.optimizers.SGD):
    pass


def perceptron(*units):
    return keras.Sequential([keras.Input((5,)), *(layers.Dense(n) for n in units)])


@pytest.fixture
def model(tmp_path):
    made = perceptron(7, 3)
    made.compile("adam", "mse")
    made.save(tmp_path / "model.keras")
    made.save_weights(tmp_path / "model.weights.h5")
    np.savez(tmp_path / "data.npz", x=X, y=X[:, :3])
    return made


def refusal(tahr, *arguments, lines=1):
    message = tahr(*arguments, status=2).stderr
    assert len(message.splitlines()) == lines, message
    return message


def weights_refusal(tahr, file="model.weights.h5"):
    message = refusal(tahr, "predict", "model.keras", "--weights", file, "--data", "data.npz")
    assert file in message
    return message


def predictions(tahr, *source):
    tahr("predict", *source, "--data", "data.npz", "--output", "y.npy")
    return np.load(tahr.folder / "y.npy")


def edit_json(path, member, edit):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    content = json.loads(members.get(member, "{}"))
    edit(content)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {**members, member: json.dumps(content)}.items():
            archive.writestr(name, data)


def test_files_are_told_by_content(model, tahr, tmp_path):
    (tmp_path / "model.keras").rename(tmp_path / "model.h5")
    other = perceptron(7, 3)
    other.save_weights(tmp_path / "other.weights.h5")
    (tmp_path / "other.weights.h5").rename(tmp_path / "other.keras")
    np.testing.assert_allclose(predictions(tahr, "model.h5"), model(X), atol=1e-5)
    ours = predictions(tahr, "model.h5", "--weights", "other.keras")
    np.testing.assert_allclose(ours, other(X), atol=1e-5)


def nest(*steps):
    y = x = keras.Input((5,))
    for step in steps:
        y = step(y)
    return keras.Model(x, y)


SHARING = {
    "outside first": lambda s: nest(s, nest(s, layers.Dense(5))),
    "inside first": lambda s: nest(nest(s, layers.Dense(5)), s, layers.Dense(5)),
    "siblings": lambda s: nest(keras.Sequential([s, layers.Dense(5)]), keras.Sequential([s])),
    "three depths": lambda s: nest(nest(nest(layers.Dense(5), s)), s, nest(s)),
    "a model": lambda s: nest(nest(tower := nest(s), layers.Dense(5)), tower),
    "beside a namesake": lambda s: nest(nest(layers.Dense(5, name="shared")), s, nest(s)),
}


@pytest.mark.parametrize("sharing", SHARING)
def test_a_layer_that_is_shared_with_a_nested_model_trains_as_one(tahr, tmp_path, sharing):
    model = SHARING[sharing](layers.Dense(5, "tanh", name="shared"))
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "mse")
    model.train_on_batch(X, X)
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "data.npz", x=X, y=X)
    tahr("train", "model.keras", "--data", "data.npz", "--output", "trained.keras")
    model.train_on_batch(X, X)
    np.testing.assert_allclose(predictions(tahr, "trained.keras"), model(X), atol=1e-5)


def test_reads_compressed_big_endian_doubles(model, tahr, tmp_path):
    with h5py.File(tmp_path / "model.weights.h5", "a") as file:
        kernel = file.pop(KERNEL)[...]
        file.create_dataset(KERNEL, data=kernel.astype(">f8"), compression="gzip", shuffle=True)
    ours = predictions(tahr, "model.keras", "--weights", "model.weights.h5")
    np.testing.assert_allclose(ours, model(X), atol=1e-5)


def test_keras_loads_our_weights_file(model, tahr, tmp_path):
    tahr("train", "model.keras", "--data", "data.npz", "--output", "trained.keras")
    with zipfile.ZipFile(tmp_path / "trained.keras") as archive:
        archive.extract("model.weights.h5", tmp_path)
    model.optimizer.build(model.trainable_variables)
    model.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_allclose(predictions(tahr, "trained.keras"), model(X), atol=1e-5)
    assert int(model.optimizer.iterations) == 1


@pytest.mark.parametrize(
    ("kind", "name", "steps"),
    [("Adam", "adam_12", 6), ("RMSprop", "rmsprop", 6), ("Adadelta", "adadelta_1", 1)],
)
def test_state_comes_only_from_the_same_kind_of_optimizer(kind, name, steps, model, tahr, tmp_path):
    model.compile("rmsprop" if kind == "RMSprop" else "adam", "mse")
    model.save(tmp_path / "model.keras")
    model.compile(getattr(keras.optimizers, kind)(name=name), "mse")
    model.optimizer.build(model.trainable_variables)
    model.optimizer.iterations.assign(5)
    model.save_weights(tmp_path / "model.weights.h5")
    flags = ["--data", "data.npz", "--weights", "model.weights.h5", "--output", "out.weights.h5"]
    tahr("train", "model.keras", *flags)
    with h5py.File(tmp_path / "out.weights.h5") as file:
        assert file["optimizer/vars/0"][()] == steps


def test_dicts_of_inputs_and_outputs_survive(tahr, tmp_path):
    inputs = {name: keras.Input((5,), name=name) for name in "ba"}
    outputs = {"z": layers.Dense(3)(inputs["a"]), "c": layers.Dense(5)(inputs["b"])}
    model = keras.Model(inputs, outputs)
    model.compile("sgd", {"z": "mse", "c": "mae"}, metrics={"z": ["mae"]})
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "data.npz", x0=X, x1=-X, y0=X, y1=X[:, :3])
    tahr("train", "model.keras", "--data", "data.npz", "--output", "trained.keras")
    ours = tahr.events("evaluate", "trained.keras", "--data", "data.npz")[-1]
    theirs = keras.saving.load_model(tmp_path / "trained.keras").evaluate(
        {"a": X, "b": -X}, {"c": X, "z": X[:, :3]}, return_dict=True, verbose=0
    )
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-5)


def test_lists_everything_unsupported_at_once(tahr, tmp_path):
    class Dense(layers.Layer):
        def call(self, x):
            return x

    model = keras.Sequential(
        [
            keras.Input((5,), dtype="int32"),
            layers.Embedding(9, 4, mask_zero=True, dtype="float16", name="words"),
            layers.Bidirectional(layers.LSTM(3, "gelu", return_sequences=True)),
            layers.RNN([layers.GRUCell(3), layers.GRUCell(3)], name="gated"),
            keras.Sequential([layers.Lambda(lambda x: x, name="inner")]),
            Dense(name="impostor"),
            layers.Dense(2, dtype="float64", name="double"),
        ]
    )
    model.compile(Homemade(), "ctc", metrics=["pearson_correlation"])
    model.save(tmp_path / "model.keras")
    message = refusal(tahr, "summary", "model.keras", lines=11)
    for word in ("'words'", "gelu", "RNN", "'inner'", "'impostor'"):
        assert word in message
    for word in ("model.keras", "float64", "Homemade", "ctc", "pearson_correlation"):
        assert word in message


@pytest.mark.parametrize("name", ["half.keras", "half.h5"])
def test_mixed_float16_goes_on_in_float32(name, model, tahr, tmp_path):
    """A step of Adam depends on its state, which lies behind that of the loss scaling."""
    half = keras.Sequential(
        [keras.Input((5,)), layers.Dense(7, dtype="mixed_float16"), layers.Dense(3)]
    )
    half.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(0.1), 1.0), "mse")
    half.train_on_batch(X, -X[:, :3])
    half.save(tmp_path / name)
    assert_close(tahr_outputs(tahr, name, data="data.npz"), [half(X)], atol=0.01)
    tahr("train", name, "--data", "data.npz", "--output", "out.keras")
    half.train_on_batch(X, X[:, :3])
    trained = keras.saving.load_model(tmp_path / "out.keras")
    assert trained.layers[0].compute_dtype == "float16"
    assert_close(trained.get_weights(), half.get_weights(), atol=0.005)


@pytest.mark.filterwarnings("error:Skipping variable loading")
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_a_mixed_model_follows_its_float32_twin_and_goes_back(policy, model, tahr, tmp_path):
    """Under a global policy, Keras itself adds a 16-bit input and any LossScaleOptimizer."""
    keras.config.set_dtype_policy(policy)
    try:
        mixed = keras.Sequential([layers.Dense(7), layers.Dense(3)])
        mixed.build((None, 5))
        mixed.set_weights(model.get_weights())
        mixed.compile("adam", "mse")
        mixed.optimizer.build(mixed.trainable_variables)
        if policy == "mixed_float16":
            mixed.optimizer.dynamic_scale.assign(256)
        mixed.save(tmp_path / "mixed.keras")
        for name in ("model", "mixed"):  # In two runs, so that the state passes through a file.
            tahr("train", f"{name}.keras", "--data", "data.npz", "--output", "half.keras")
            tahr("train", "half.keras", "--data", "data.npz", "--output", f"{name}-out.keras")
        reopened = keras.saving.load_model(tmp_path / "mixed-out.keras")
    finally:
        keras.config.set_dtype_policy("float32")
    twin = keras.saving.load_model(tmp_path / "model-out.keras")
    assert type(reopened.optimizer) is type(mixed.optimizer)
    assert reopened.layers[0].dtype_policy.name == policy
    ours = (
        reopened.weights
        + getattr(reopened.optimizer, "inner_optimizer", reopened.optimizer).variables
    )
    for own, expected in zip(ours, twin.weights + twin.optimizer.variables, strict=True):
        np.testing.assert_array_equal(own, expected)
    assert policy != "mixed_float16" or float(reopened.optimizer.dynamic_scale.numpy()) == 256
    reopened.train_on_batch(X, X[:, :3])
    assert int(reopened.optimizer.iterations) == 3


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_a_cast_before_a_mixed_layer_is_to_float32(half, model, tahr, tmp_path):
    """Keras 3.8 records one by itself."""
    x = keras.Input((5,))
    mixed = keras.Model(x, layers.Dense(3, dtype=f"mixed_{half}")(keras.ops.cast(x, half)))
    mixed.save(tmp_path / "mixed.keras")
    assert_close(tahr_outputs(tahr, "mixed.keras", data="data.npz"), [X @ mixed.get_weights()[0]])


def test_an_unsupported_optimizer_is_refused_only_for_training(model, tahr, tmp_path):
    model.compile(Homemade(), "mse")
    model.save(tmp_path / "model.keras")
    tahr("evaluate", "model.keras", "--data", "data.npz")
    message = refusal(tahr, "train", "model.keras", "--data", "data.npz")
    assert "Homemade" in message
    assert "--optimizer" in message
    tahr("train", "model.keras", "--data", "data.npz", "--optimizer", "sgd")


def test_training_false_holds_for_its_own_call_alone(model, tahr, tmp_path):
    x = keras.Input((5,))
    held, free = layers.BatchNormalization(), layers.BatchNormalization()
    model = keras.Model(x, layers.Dense(3)(free(held(x, training=False))))
    model.save(tmp_path / "model.keras")
    for _ in range(2):  # The second time, from our own file.
        tahr(
            "train", "model.keras", "--data", "data.npz", "--loss", "mse", "--output", "model.keras"
        )
    model.load_weights(tmp_path / "model.keras")
    assert not np.any(held.moving_mean.numpy())
    assert np.any(free.moving_mean.numpy())


@pytest.mark.parametrize("kind", [layers.CenterCrop, layers.Resizing])
def test_training_true_means_nothing_to_a_resizing(kind, tahr, tmp_path):
    """Keras 3.8 records it for every call of these."""
    x = keras.Input((4, 4, 1))
    keras.Model(x, kind(2, 2)(x, training=True)).save(tmp_path / "model.keras")
    tahr("summary", "model.keras")


def test_training_true_is_refused(tahr, tmp_path):
    x = keras.Input((5,))
    keras.Model(x, layers.Dropout(0.5)(x, training=True)).save(tmp_path / "model.keras")
    assert "'training'" in refusal(tahr, "summary", "model.keras")


def test_says_which_files_it_cannot_read(model, tahr, tmp_path):
    assert "only weights" in refusal(tahr, "summary", "model.weights.h5")
    assert "config.json" in refusal(tahr, "summary", "data.npz")
    edit_json(tmp_path / "model.keras", "tahr.json", lambda extras: extras.update(version=99))
    assert "version 99" in refusal(tahr, "summary", "model.keras")
    edit_json(tmp_path / "model.keras", "metadata.json", lambda m: m.update(keras_version="4.0.0"))
    assert "4.0.0" in refusal(tahr, "summary", "model.keras")


@pytest.mark.parametrize(
    ("units", "cause"), [((7, 4), "(7, 4)"), ((7,), "is missing"), ((7, 3, 3), "no place")]
)
def test_names_weights_that_do_not_fit(units, cause, model, tahr, tmp_path):
    perceptron(*units).save_weights(tmp_path / "other.weights.h5")
    assert cause in weights_refusal(tahr, "other.weights.h5")


@pytest.mark.parametrize(("units", "cause"), [(10**7, "has shape (5, 7)"), (10**15, "units")])
def test_a_config_that_lies(units, cause, model, tahr, tmp_path):
    def enlarge(config):
        config["config"]["layers"][1]["config"]["units"] = units

    edit_json(tmp_path / "model.keras", "config.json", enlarge)
    assert cause in refusal(tahr, "summary", "model.keras")


@pytest.mark.parametrize("fault", ["link", "external", "virtual", "unwritten", "text"])
def test_arrays_that_the_file_does_not_hold(fault, model, tahr, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["kernel"] = np.ones((5, 7), "float32")
    np.ones((5, 7), "float32").tofile(tmp_path / "raw")
    with h5py.File(tmp_path / "model.weights.h5", "a") as file:
        del file[KERNEL]
        if fault == "link":
            file[KERNEL] = h5py.ExternalLink("other.h5", "kernel")
        elif fault == "external":
            file.create_dataset(KERNEL, (5, 7), "float32", external=[("raw", 0, 140)])
        elif fault == "virtual":
            layout = h5py.VirtualLayout((5, 7), "float32")
            layout[...] = h5py.VirtualSource("other.h5", "kernel", (5, 7))
            file.create_virtual_dataset(KERNEL, layout)
        elif fault == "unwritten":
            file.create_dataset(KERNEL, (10**6, 10**6), "float32")
        else:
            file[KERNEL] = np.full((5, 7), b"1")
    assert KERNEL in weights_refusal(tahr)


def test_cut_off_files(model, tahr, tmp_path):
    for name in ("model.keras", "model.weights.h5"):
        whole = (tmp_path / name).read_bytes()
        for length in (0, 9, len(whole) // 2, len(whole) - 30):
            (tmp_path / "cut").write_bytes(whole[:length])
            weights_refusal(tahr, "cut")
            assert "cut" in refusal(tahr, "summary", "cut")


def test_lora_trains_only_its_adapters_and_goes_back_to_keras(tahr, tmp_path):
    tokens = np.arange(35).reshape(7, 5) % 9
    made = keras.Sequential(
        [
            keras.Input((5,), dtype="int32"),
            layers.Embedding(9, 4, lora_rank=1),
            layers.EinsumDense("abc,cde->abde", (5, 2, 3), lora_rank=1, lora_alpha=3),
            layers.Flatten(),
            layers.Dense(3, lora_rank=2),
        ]
    )
    for weight in made.trainable_weights:
        weight.assign(keras.random.normal(weight.shape, stddev=0.4, seed=1))
    made.compile(keras.optimizers.SGD(0.01), "mse")
    made.save(tmp_path / "model.keras")
    np.savez(tmp_path / "data.npz", x=tokens, y=X[:, :3])
    assert_close(predictions(tahr, "model.keras"), np.array(made(tokens)))

    tahr("train", "model.keras", "--data", "data.npz", "--epochs", "3", "--run-dir", "run")
    trained = keras.saving.load_model(tmp_path / "run/model.keras")
    assert_close(predictions(tahr, "run/model.keras"), np.array(trained(tokens)))
    for before, after in zip(made.layers, trained.layers, strict=True):
        if name := {"Embedding": "embeddings", "Flatten": None}.get(
            type(before).__name__, "kernel"
        ):
            change = np.array(getattr(after, name) - getattr(before, name))
            strengths = np.linalg.svd(change.reshape(-1, change.shape[-1]), compute_uv=False)
            assert (strengths > 1e-5).sum() == before.lora_rank


def test_sharded_weights_are_read_whole(tahr, model, tmp_path):
    model.set_weights([weight + 1 for weight in model.get_weights()])
    model.save_weights(tmp_path / "big.weights.json", max_shard_size=150 / 2**30)
    assert len(list(tmp_path.glob("big_*.weights.h5"))) > 1
    got = predictions(tahr, "model.keras", "--weights", "big.weights.json")
    assert_close(got, np.array(model(X)))

    (tmp_path / "big_00001.weights.h5").unlink()
    arguments = "predict", "model.keras", "--weights", "big.weights.json", "--data", "data.npz"
    assert "big_00001.weights.h5" in refusal(tahr, *arguments)
