"""`tahr train table.csv --label NAME`, and what its model does afterwards."""

import csv
import io
import json
import zipfile

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose


def answers(tahr, *arguments):
    return np.array([event["y"] for event in tahr.events("predict", *arguments)])


@pytest.fixture
def houses(tmp_path):
    """Sorted by price, so that its Id tells the label, and its last rows are like no others."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"area": random.uniform(40, 200, 200).round(1)})
    frame["town"] = random.choice(["Ash", "Elm"], 200)
    frame["price"] = 50_000 + 2000 * frame.area + 90_000 * (frame.town == "Elm")
    frame = frame.sort_values("price", ignore_index=True)
    frame.insert(0, "Id", range(1, 201))
    frame.to_csv(tmp_path / "houses.csv", index=False)
    return frame


def test_a_quantity(tahr, houses, tmp_path):
    flags = "houses.csv --label price --run-dir run --output m.keras"
    score = tahr.events("train", *flags.split())[-1]
    assert (score["event"], score["samples"]) == ("evaluate", 30)
    assert score["r2_score"] > 0.99 and -0.3 < score["baseline_r2_score"] <= 0
    prices = answers(tahr, "m.keras", "--data", "houses.csv")
    assert_allclose(prices[:, 0], houses.price, rtol=0.1)

    # Its choice is a recipe, which repeats the run and takes its weights.
    assert "input:" not in (tmp_path / "run/resolved.yaml").read_text()
    again = tahr("train", "run/resolved.yaml", "--output", "m.weights.h5")
    assert f"guessing the mean - r2_score: {score['baseline_r2_score']:.4f}" in again.stdout
    assert "identifiers, left out: 'Id'" in again.stderr
    assert_allclose(answers(tahr, "run/resolved.yaml", "--weights", "m.weights.h5"), prices)

    (tmp_path / "new.csv").write_text("town,Id,area\nOak,=1+1,\nASH,007,100\n")
    result = tahr("predict", "m.keras", "--data", "new.csv")
    header, *lines = csv.reader(io.StringIO(result.stdout))
    assert (header, [line[1] for line in lines]) == (["row", "Id", "y_0"], ["'=1+1", "007"])
    assert "'area' has 1 gap, filled with its training median" in result.stderr
    (tmp_path / "new.csv").write_text("towns,area\nAsh,100\n")
    message = tahr("predict", "m.keras", "--data", "new.csv", status=2).stderr
    assert "has no column 'town'; did you mean 'towns'?" in message

    # A client of the export needs only the description beside it.
    tahr("export", "m.keras", "--to", "m.onnx")
    described = json.loads((tmp_path / "m.tahr.json").read_text())
    _, _, town = described["preprocessing"]["columns"]
    one_hot = [houses.town.str.lower() == value for value in [*town["values"], "any other"]]
    x = np.column_stack([houses.area, *one_hot]).astype("float32")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_allclose(session.run(["answer"], {"input": x})[0], prices, rtol=1e-5)
    assert "label_scaling" in described["in_graph"]


def test_a_stopped_run_resumes(tahr, houses):
    flags = "houses.csv", "--label", "price", "--resume", "--run-dir"
    whole = tahr.events("train", *flags, "whole", "--max-steps", 40)[-1]
    tahr("train", *flags, "parts", "--max-steps", 15)
    assert tahr.events("train", *flags, "parts", "--max-steps", 40)[-1] == whole


@pytest.mark.parametrize("names", [("1", "2", "3"), ("-1", "1"), ("<=50K", ">50K")])
def test_classes_without_a_header(tahr, tmp_path, names):
    def write(file, row):
        rows = (row.format(name, 5 * k + i / 20) for k, name in enumerate(names) for i in range(20))
        (tmp_path / file).write_text("\n".join(rows))

    write("t.data", "{}  {}\t'x'")
    write("t.test", "{}., {}, 'x'")
    write("unlabelled.data", "{1} 'x'")
    assert "--no-header" in tahr("train", "t.data", "--label", 1, status=2).stderr
    score = tahr.events("train", "t.data", "--label", 1, "--no-header", "--output", "m.keras")[-1]
    assert score["accuracy"] == 1
    assert score["baseline_accuracy"] == pytest.approx(1 / len(names), abs=0.05)
    assert tahr.events("evaluate", "m.keras", "--data", "t.test")[0]["accuracy"] == 1
    events = tahr.events("predict", "m.keras", "--data", "unlabelled.data")
    assert [event["class"] for event in events] == list(np.repeat(names, 20))


def test_sentences(tahr, tmp_path):
    kinds = "dull", "great"
    rows = "".join(f"{kinds[i % 2]},take {i} was really {kinds[i % 2]}\n" for i in range(40))
    (tmp_path / "t.csv").write_text(f"label,said\n{rows}")
    for flags in [], ["--text", "said"]:
        tahr("train", "t.csv", *flags, "--output", "m.keras")
        events = tahr.events("predict", "m.keras", "--input", "Great!", "--input", "so dull")
        assert [event["class"] for event in events] == ["great", "dull"]


def test_labels_of_two_sizes(tahr, houses, tmp_path):
    houses.assign(share=houses.area / 1e4).to_csv(tmp_path / "t.csv", index=False)
    assert (
        tahr.events("train", "t.csv", "--set", "data.label=[price, share]")[-1]["r2_score"] > 0.98
    )


@pytest.mark.parametrize("activation", ["linear", "relu"])
def test_a_recipes_label_is_scaled_with_its_features(tahr, houses, tmp_path, activation):
    head = {"units": 1, "activation": activation, "kernel_initializer": "zeros"}
    recipe = {
        "model": {"layers": [{"Dense": head | {"bias_initializer": "ones"}}]},
        "data": {"source": "houses.csv", "label": "price"},
        "loss": "mse",
        "metrics": ["mae"],
        "learning_rate": 0,
    }
    (tmp_path / "r.yaml").write_text(json.dumps(recipe))
    price = houses.price.to_numpy()
    scaled = price.mean() + price.std() if activation == "linear" else np.sqrt(np.mean(price**2))
    for normalize, expected in ("false", 1), ("true", scaled):
        flags = "--set", f"data.normalize={normalize}", "--output", "m.keras"
        logs = tahr.events("train", "r.yaml", *flags)[-1]
        assert logs["mae"] == pytest.approx(np.abs(price - expected).mean(), rel=1e-4)
        assert_allclose(answers(tahr, "m.keras", "--data", "houses.csv"), expected, rtol=1e-5)
    assert logs["loss"] < 3


@pytest.mark.parametrize("data", ["data.npz", "t.csv"])
def test_an_autoencoder(tahr, rows, tmp_path, data):
    x = rows[0]
    pd.DataFrame(x, columns=list("abcdef")).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "r.yaml").write_text(
        "model: {layers: [{Dense: {units: 2}}, {Dense: {units: 6}}]}\n"
        f"data: {{source: {data}, label: self, scale: 3}}\nloss: mse\n"
    )
    tahr("train", "r.yaml", "--output", "m.keras")
    error = answers(tahr, "m.keras", "--data", data) - 3 * x
    (logs,) = tahr.events("evaluate", "m.keras", "--data", data)
    assert logs["loss"] == pytest.approx(np.mean(error**2), rel=1e-5)


def test_other_kinds_of_table_are_named(tahr, recipe, tmp_path):
    (tmp_path / "t.parquet").write_bytes(b"PAR1\x15\x04\0\0PAR1")
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    for file, kind in ("t.parquet", "Parquet"), ("t.xlsx", "Excel"):
        for source in [file], [recipe, "--data", file]:
            message = tahr("train", *source, status=2).stderr
            assert kind in message and "to_csv" in message


@pytest.mark.parametrize(
    ("file", "flags", "metric", "least"),
    [
        ("titanic-train.csv", "--label Survived", "accuracy", 0.75),
        ("adult.data", "--label 15 --no-header", "accuracy", 0.79),
        ("house-prices-train.csv", "--label SalePrice", "r2_score", 0.75),
        ("spam.csv", "--label v1", "accuracy", 0.95),
        ("auto-mpg.data", "--label 1 --no-header", "r2_score", 0.78),
        ("google-stock-train.csv", "--label Open --set data.window=10", "r2_score", 0.85),
    ],
)
def test_published_tables(tahr, data_folder, file, flags, metric, least):
    assert tahr.events("train", data_folder("tables") / file, *flags.split())[-1][metric] > least


def test_a_class_that_training_lacked_is_a_miss(tahr, houses, tmp_path):
    houses.loc[3, "town"] = "Oak"
    houses.to_csv(tmp_path / "test.csv", index=False)
    houses.drop(index=3).to_csv(tmp_path / "known.csv", index=False)
    flags = "houses.csv --label town --set data.validation=test.csv --output m.keras"
    held_out = tahr.events("train", *flags.split())[-1]
    known = tahr.events("evaluate", "m.keras", "--data", "known.csv")[-1]
    result = tahr("evaluate", "m.keras", "--data", "test.csv", "--json")
    assert "row 5, column 'town': 'Oak'" in result.stderr and "as a miss" in result.stderr
    for score in held_out, json.loads(result.stdout):
        assert score["samples"] == 200
        assert score["accuracy"] == pytest.approx(known["accuracy"] * 199 / 200)
