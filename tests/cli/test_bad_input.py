"""Bad input gives status 2, names the file and the cause, and changes nothing on disk."""

import io
import zipfile

import numpy as np
import pytest
from cli.files import snapshot


@pytest.fixture
def refused(tahr, tmp_path):
    """refused(arguments, *words) insists on all of the above, and on those words."""

    def check(arguments, *words, env=None):
        arguments = arguments.split() if isinstance(arguments, str) else arguments
        (tmp_path / "old.keras").write_text("an earlier result")
        if arguments[0] == "train" and "--output" not in arguments:
            arguments = [*arguments, "--output", "old.keras"]
        before = snapshot(tmp_path)
        result = tahr(*arguments, status=2, env=env)
        for word in words:
            assert word in result.stderr
        assert result.stdout == ""
        assert "Epoch" not in result.stderr
        assert snapshot(tmp_path) == before

    return check


DAMAGE = {
    "missing": None,
    "empty": lambda content: b"",
    "cut off": lambda content: content[: len(content) // 2],
    "noise": lambda content: np.random.default_rng(0).bytes(2000),
    "a web page": lambda content: b"<html>404</html>\n",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file(tahr, refused, model, tmp_path, damage):
    tahr("train", "small.yaml", "--output", "w.weights.h5")
    for name in ("model.keras", "data.npz", "w.weights.h5"):
        if DAMAGE[damage]:
            (tmp_path / f"bad-{name}").write_bytes(DAMAGE[damage]((tmp_path / name).read_bytes()))
    for command in ("train", "evaluate", "predict"):
        refused(f"{command} bad-model.keras --data data.npz", "bad-model.keras")
        refused(f"{command} model.keras --data bad-data.npz", "bad-data.npz")
    refused("train small.yaml --validation-data bad-data.npz", "bad-data.npz")
    refused("train small.yaml --weights bad-w.weights.h5", "bad-w.weights.h5")
    refused("summary bad-model.keras", "bad-model.keras")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_recipe(refused, recipe, tmp_path, damage):
    if DAMAGE[damage]:
        (tmp_path / "bad.yaml").write_bytes(DAMAGE[damage](recipe.read_bytes()[:100]))
    refused("train bad.yaml", "bad.yaml")


def test_files_in_each_others_places(refused, model):
    refused("train data.npz --data data.npz", "data.npz")
    refused("train model.keras --data model.keras", "model.keras")
    refused("train first --data data.npz", "first")


def test_a_header_that_lies_about_its_size(refused, model, tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (10**11, 6)}
    np.lib.format.write_array_header_1_0(header, claim)
    (tmp_path / "liar.npy").write_bytes(header.getvalue() + bytes(24))
    with zipfile.ZipFile(tmp_path / "liar.npz", "w") as archive:
        for name in ("x.npy", "y.npy"):
            archive.write(tmp_path / "liar.npy", name)
    refused("predict model.keras --data liar.npy", "liar.npy")
    refused("train model.keras --data liar.npz", "liar.npz")


def with_value(array, index, value):
    array = array.astype("float32")
    array[index] = value
    return array


MISFITS = {
    "(70, 5)": lambda x, y: {"x": x[:, :5], "y": y},
    "69": lambda x, y: {"x": x, "y": y[:69]},
    "no labels": lambda x, y: {"x": x},
    "no rows": lambda x, y: {"x": x[:0], "y": y[:0]},
    "one-hot": lambda x, y: {"x": x, "y": np.eye(3)[y]},
    "row 41": lambda x, y: {"x": x, "y": with_value(y, 41, 3)},
    "row 42": lambda x, y: {"x": with_value(x, (42, 1), np.nan), "y": y},
    "row 43": lambda x, y: {
        "x_train": x,
        "y_train": y,
        "x_test": x,
        "y_test": with_value(y, 43, -1),
    },
}


@pytest.mark.parametrize("cause", MISFITS)
def test_data_that_does_not_fit(refused, recipe, rows, tmp_path, cause):
    np.savez(tmp_path / "misfit.npz", **MISFITS[cause](*rows))
    refused("train small.yaml --data misfit.npz", "misfit.npz", cause)


def test_a_token_beyond_the_vocabulary(refused, recipe, tmp_path):
    tokens = np.ones((9, 6), "int32")
    tokens[7, 2] = 20
    np.savez(tmp_path / "data.npz", x=tokens, y=np.zeros(9))
    layers = "  layers:\n    - Embedding: {input_dim: 20, output_dim: 2}\n    - Flatten"
    recipe.write_text(recipe.read_text().replace("  layers:", layers))
    refused("train small.yaml", "data.npz", "row 7", "token", "input_dim is 20")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("Dense: {units: 8", "Dence: {units: 8", ["small.yaml:4", "'Dense'"]),
        ("units: 3", "unit: 3", ["small.yaml:5", "'units'"]),
        ("metrics:", "metric:", ["small.yaml:9", "'metrics'"]),
        ("source:", "sorce:", ["small.yaml:6", "'source'"]),
        ("SGD", "SDG", ["small.yaml:7", "SDG"]),
        ("data.npz", "${TAHR_TEST_UNSET}", ["small.yaml:6", "TAHR_TEST_UNSET"]),
        ("data.npz", "data.npz, maxlen: 5", ["maxlen"]),
        ("data: {source: data.npz}", "", ["small.yaml", "--data"]),
        ("loss: sparse_categorical_crossentropy", "", ["small.yaml", "--loss"]),
        ("units: 8", "units: 2000000000", ["memory"]),
    ],
)
def test_a_wrong_recipe(refused, recipe, old, new, words):
    recipe.write_text(recipe.read_text().replace(old, new))
    refused("train small.yaml", *words)


def test_summary_lists_all_that_is_unsupported(refused, recipe):
    text = recipe.read_text().replace("Dense", "Lambda", 1).replace("softmax", "hardmax")
    recipe.write_text(text + "export: [{format: onnx}]\n")
    refused("summary small.yaml", "Lambda", "hardmax", "export")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--epoch 2", ["--epoch", "--epochs"]),
        ("--epochs two", ["--epochs", "whole number"]),
        ("--epochs -1", ["--epochs"]),
        ("--batch-size 0", ["--batch-size"]),
        ("--batch-size 2 --batch-size-per-replica 2", ["--batch-size-per-replica"]),
        ("--validation-split 1", ["--validation-split"]),
        ("--validation-split 0.999", ["data.npz"]),
        ("--learning-rate nan", ["--learning-rate"]),
        ("--learning-rate -1", ["--learning-rate"]),
        ("--optimizer adma", ["--optimizer", "adma"]),
        ("--loss msee", ["--loss", "msee"]),
        ("--threads 100000", ["threads"]),
        ("--set epochs", ["KEY=YAML"]),
        ("--set epoks=1", ["--set epoks", "'epochs'"]),
        ("--set validation_split=0.2", ["'data.validation_split'"]),
        ("--set data.epochs=2", ["at the top"]),
        ("--set reset_optimizer=maybe", ["--set reset_optimizer"]),
        ("--set callbacks=[EarlyStopping]", ["val_loss"]),
        ("--data data.npz:test", ["data.npz", "test"]),
    ],
)
def test_a_wrong_flag(refused, recipe, flags, words):
    refused(f"train small.yaml {flags}", *words)


@pytest.mark.parametrize("size", ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_launcher_gets_no_copies_of_one_run(tahr, refused, model, size):
    env = {size: "4", "TAHR_MPI_MODULE": "missing.so"}
    for command in ("train", "bench", "evaluate", "predict"):
        refused(f"{command} model.keras --data data.npz", size, "MPI is missing", env=env)
    tahr("train", "small.yaml", env={size: "1", "SLURM_NTASKS": "4"})


def test_predictions_never_replace_their_data(tahr, refused, model, rows, tmp_path):
    (tmp_path / "folder").mkdir()
    for name, array in zip("xy", rows, strict=True):
        np.save(tmp_path / f"folder/{name}.npy", array)
    (tmp_path / "link.npz").symlink_to("data.npz")
    for data, output in (
        ("data.npz", "./data.npz"),
        ("data.npz:train", "link.npz"),
        ("folder", "folder/y.npy"),
    ):
        refused(f"predict model.keras --data {data} --output {output}", output, "replace the data")
    for _ in range(2):
        tahr("predict", model, "--data", "folder", "--output", "folder/scores.npy")


def test_a_wrong_command(refused, recipe):
    refused("trian small.yaml", "trian", "train")
    refused("export small.yaml --format onxx --to m.onnx", "onxx", "onnx")
    refused("evaluate", "SOURCE")
    refused("bench small.yaml --epochs 0", "nothing to time")


def test_an_output_that_cannot_be_written(refused, model, tmp_path):
    (tmp_path / "folder.keras").mkdir()
    for output in ("data.npz/m.keras", "folder.keras", "m.txt"):
        refused(f"train small.yaml --output {output}", output)
    refused("train small.yaml --output s3://bucket/m.keras", "s3://bucket", "no credentials")
    for output in ("data.npz/out.npy", "out.txt"):
        refused(f"predict model.keras --data data.npz --output {output}", output)
    refused("train small.yaml --run-dir data.npz/run", "data.npz/run")

    log = "{CSVLogger: {filename: fine.csv}}"
    for callback in ("CSVLogger: {filename: PATH}", "ModelCheckpoint: {filepath: PATH}"):
        setting = f"callbacks=[{log}, {{{callback}}}]".replace("PATH", "../data.npz/a.keras")
        refused(["train", "small.yaml", "--run-dir", "run", "--set", setting], "data.npz/a.keras")


def test_the_run_never_replaces_a_callbacks_file(refused, recipe):
    best = "ModelCheckpoint: {filepath: ../old.keras, save_best_only: true, monitor: loss}"
    exported = best.replace("../old", "best")
    for callback in (best, exported, "CSVLogger: {filename: history.json}"):
        flags = ["--run-dir", "run", "--set", f"callbacks=[{{{callback}}}]"]
        flags += ["--set", "export=best.keras"]
        refused(["train", "small.yaml", *flags], "the run itself writes")


@pytest.mark.parametrize("name", ["report.html", "history.json"])
def test_a_run_replaces_no_file_that_it_did_not_write(refused, recipe, tmp_path, name):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / name).write_text("mine")
    refused("train small.yaml --run-dir notes --resume", name, "would replace")
    assert (tmp_path / "notes" / name).read_text() == "mine"


def test_a_folder_that_holds_a_run_or_a_model(tahr, refused, model):
    refused("train small.yaml --run-dir first", "first", "already holds a run")
    assert "already holds a model" in tahr("train", "small.yaml", "--run-dir", ".", status=2).stderr
