"""tahr evaluate, predict and summary, and the help."""

import csv
import io
import re

import numpy as np
import pytest


def test_every_form_of_prediction_holds_the_same_numbers(tahr, model, rows, tmp_path):
    np.save(tmp_path / "x.npy", rows[0])
    predict = ["predict", model, "--data", "x.npy"]
    for suffix in ("npy", "npz", "csv"):
        assert tahr(*predict, "--output", f"out.{suffix}").stdout == ""
    scores = np.load(tmp_path / "out.npy")
    assert (scores.shape, scores.dtype) == ((70, 3), np.float32)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y0"], scores)

    text = tahr(*predict).stdout
    assert text == (tmp_path / "out.csv").read_text()
    header, *table = csv.reader(io.StringIO(text))
    assert header == ["row", "class", "y_0", "y_1", "y_2"]
    expected = np.column_stack([np.arange(70), scores.argmax(axis=1), scores])
    np.testing.assert_array_equal(np.array(table, "float32"), expected)

    events = tahr.events(*predict)
    np.testing.assert_array_equal([event["y"] for event in events], scores)

    (event,) = tahr.events("evaluate", model, "--data", "data.npz")
    assert event["accuracy"] == pytest.approx(np.mean(scores.argmax(axis=1) == rows[1]))


def test_several_outputs_go_to_an_npz(tahr, tmp_path, rows):
    (tmp_path / "two.yaml").write_text(
        "model:\n  input: [6]\n  outputs: [a, b]\n  layers:\n"
        "    - Dense: {units: 2, name: a}\n    - Dense: {units: 1, name: b}\n"
        "loss: mse\ndata: two.npz\n"
    )
    np.savez(tmp_path / "two.npz", x=rows[0], y0=rows[0][:, :2], y1=rows[1])
    (event,) = tahr.events("train", "two.yaml", "--output", "two.keras")
    assert event["loss"] == pytest.approx(event["a_loss"] + event["b_loss"])
    predict = ["predict", "two.keras", "--data", "two.npz"]
    tahr(*predict, "--output", "out.npz")
    assert {k: v.shape for k, v in np.load(tmp_path / "out.npz").items()} == {
        "y0": (70, 2),
        "y1": (70, 1),
    }
    assert tahr(*predict).stdout.startswith("row,y0_0,y0_1,y1_0\n")
    assert "use .npz" in tahr(*predict, "--output", "out.npy", status=2).stderr


def test_the_scale_is_saved_and_applied_again(tahr, recipe, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 4, 4), dtype="uint8")
    np.savez(tmp_path / "data.npz", x=pixels, y=np.arange(20) % 3)
    np.save(tmp_path / "scaled.npy", pixels / 255 - 0.5)
    recipe.write_text(
        recipe.read_text().replace("[6]\n  layers:", "[4, 4, 1]\n  layers:\n    - Flatten")
    )
    assert "unscaled" in tahr("train", recipe).stderr
    scale = ["--set", "data.scale=1/255", "--set", "data.offset=-0.5"]
    assert "warning" not in tahr("train", recipe, *scale, "--output", "m.keras").stderr

    tahr("predict", "m.keras", "--data", "data.npz", "--output", "a.npy")
    plain = ["--set", "data.scale=1", "--set", "data.offset=0"]
    tahr("predict", "m.keras", "--data", "scaled.npy", *plain, "--output", "b.npy")
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), np.load(tmp_path / "b.npy"), atol=1e-6)


def test_json_stays_valid_when_an_output_is_not_finite(tahr, recipe, rows, tmp_path):
    blow_up = "model.layers=[{Rescaling: {scale: 1e30}}, {Rescaling: {scale: 1e30}}]"
    tahr("train", recipe, "--set", blow_up, "--epochs", 0, "--output", "m.keras")
    events = tahr.events("predict", "m.keras", "--data", "data.npz")
    assert events[0]["y"] == [None] * 6


def test_a_full_disk_fails_the_run(tahr, model, tmp_path):
    (tmp_path / "full.csv").symlink_to("/dev/full")
    result = tahr("predict", model, "--data", "data.npz", "--output", "full.csv", status=1)
    assert "full.csv" in result.stderr


def test_a_model_is_told_by_its_content(tahr, model):
    renamed = model.rename(model.with_suffix(".yaml"))
    assert tahr.events("summary", renamed)[0]["total_params"] == 83


def test_the_plan_follows_the_batch_size_and_the_loss(tahr, recipe):
    table = tahr("summary", recipe).stdout
    assert "Dense" in table
    variants = [["--batch-size", 8], ["--batch-size", 4096], ["--set", "loss=null"]]
    plans = {tahr.events("summary", recipe, "--plan", *flags)[0]["plan"] for flags in variants}
    assert len(plans) == 3
    assert tahr("summary", recipe, "--plan").stdout.startswith(table)


def test_the_plan_takes_open_axes_from_the_data(tahr, recipe, tmp_path):
    np.savez(tmp_path / "data.npz", x=np.zeros((3, 11, 6)), y=np.zeros((3, 11)))
    open_axis = ["--plan", "--set", "model.input=[null, 6]"]
    (fixed,) = tahr.events("summary", recipe, "--plan", "--set", "model.input=[11, 6]")
    open_axis += ["--set", "data=null"]
    assert "--data" in tahr("summary", recipe, *open_axis, status=2).stderr
    (found,) = tahr.events("summary", recipe, *open_axis, "--data", "data.npz")
    assert found["plan"] == fixed["plan"]


def test_only_the_part_that_is_scored_is_read(tahr, model, rows, tmp_path):
    x, y = rows
    unreadable = {"x_train": np.array(["text"]), "y_train": y[:1]}
    np.savez(tmp_path / "parts.npz", **unreadable, x_val=x[:5], y_val=y[:5], x_test=x, y_test=y)
    assert tahr.events("evaluate", model, "--data", "parts.npz")[0]["samples"] == 70
    (epoch,) = tahr.events(
        "train", model, "--data", "data.npz", "--validation-data", "parts.npz", "--learning-rate", 0
    )
    (val,) = tahr.events("evaluate", model, "--data", "parts.npz:val")
    assert epoch["val_loss"] == val["loss"]


def test_the_batch_size_changes_no_prediction(tahr, model, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(1).normal(size=(601, 6)))
    sizes = ([], ["--batch-size", 1], ["--batch-size", 37], ["--batch-size", 5000])
    tables = [tahr("predict", model, "--data", "x.npy", *size).stdout for size in sizes]
    first, *others = (np.loadtxt(io.StringIO(table), delimiter=",", skiprows=1) for table in tables)
    for other in others:
        np.testing.assert_allclose(other, first, rtol=1e-5)


def test_help_and_version(tahr):
    assert re.fullmatch(r"tahr \d+\.\d+\.\d+\n", tahr("--version").stdout)
    for command in ("train", "evaluate", "predict", "summary", "bench"):
        assert command in tahr("--help").stdout
        assert "--json" in tahr(command, "--help").stdout
    assert tahr("help").stdout == tahr("--help").stdout
    assert tahr("help", "train").stdout == tahr("train", "--help").stdout


def test_the_manual_names_every_flag(tahr, repository):
    manual = (repository / "docs/command-line.md").read_text()
    for command in ("bench", "predict", "summary"):
        for flag in re.findall(r"--[a-z-]+", tahr(command, "--help").stdout):
            assert flag in manual
