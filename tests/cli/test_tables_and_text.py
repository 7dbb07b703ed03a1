"""From a user's CSV file or folder of texts to predictions that need nothing but the model."""

import csv
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from data_probe.probe import object_array
from numpy.testing import assert_allclose, assert_array_equal

NAMES = ["=1+1", "@home", "plain, simple"]
TEXT_MODEL = """\
model:
  input: {shape: [6], dtype: int32}
  layers:
    - Embedding: {input_dim: 12, output_dim: 4}
    - Flatten
    - Dense: {units: 1, activation: sigmoid}
loss: binary_crossentropy
metrics: [accuracy]
"""


def saved(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("tahr.json"))


def replace_saved(path, extras):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**members, "tahr.json": json.dumps(extras)}.items():
            archive.writestr(name, content)


def table_of(result):
    return list(csv.reader(io.StringIO(result.stdout)))


def outputs_of(events):
    return np.array([event["y"] for event in events])


@pytest.fixture
def frame(rows, tmp_path):
    x, y = rows
    frame = pd.DataFrame(x * 50 + 9, columns=["No", "2020", "c", "d", "e", "f"])
    frame["kind"] = np.array(NAMES)[y]
    frame.to_csv(tmp_path / "t.csv")
    return frame


@pytest.fixture
def table_model(tahr, recipe, frame):
    flags = "--data t.csv --label kind --set data.normalize=true --validation-split 0.2"
    tahr("train", recipe, *flags.split(), "--output", "t.keras")
    return "t.keras"


@pytest.fixture
def text_recipe(tmp_path):
    (tmp_path / "text.yaml").write_text(TEXT_MODEL)
    return "text.yaml"


def test_a_table_trains_as_its_arrays_do(tahr, recipe, frame, table_model, tmp_path):
    x = frame.drop(columns="kind").astype("float64")
    x = (x - x[:56].mean()) / x[:56].std(ddof=0)
    np.savez(tmp_path / "same.npz", x=x, y=frame.kind.map(NAMES.index))
    tahr("train", recipe, "--data", "same.npz", "--validation-split", 0.2, "--output", "a.keras")
    expected = outputs_of(tahr.events("predict", "a.keras", "--data", "same.npz"))

    # Other rows, in other columns, with no labels.
    new = frame[60:].assign(kind=None, remark="new").iloc[:, ::-1].rename(columns=str.upper)
    new.to_csv(tmp_path / "new.tsv", sep="\t", decimal=",")
    header, *lines = table_of(tahr("predict", table_model, "--data", "new.tsv"))
    assert header == ["row", "class", "y_0", "y_1", "y_2"]
    assert_allclose(np.array([line[2:] for line in lines], float), expected[60:], atol=1e-5)
    shown = ["'=1+1", "'@home", "plain, simple"]
    assert [line[1] for line in lines] == [shown[i] for i in expected[60:].argmax(axis=1)]

    with_weights = ["--weights", table_model, "--set", "data.normalize=true", "--data", "new.tsv"]
    assert table_of(tahr("predict", recipe, *with_weights))[1:] == lines


def test_columns_are_named_by_whatever_they_look_like(tahr, recipe, frame, tmp_path):
    flags = "--data t.csv --label kind --output t.keras --run-dir run"
    tahr("train", recipe, *flags.split(), "--set", "data.features=[2020, No, c, d, e, f]")
    assert saved(tmp_path / "t.keras")["preprocessing"]["features"][:2] == ["2020", "No"]
    tahr("train", "run/resolved.yaml", "--output", "again.keras")
    assert saved(tmp_path / "again.keras") == saved(tmp_path / "t.keras")


def test_remarks_are_left_out_if_the_model_has_no_room_for_them(tahr, recipe, frame, tmp_path):
    frame.assign(remark="checked").to_csv(tmp_path / "t.csv")
    result = tahr("train", recipe, "--data", "t.csv", "--label", "kind", "--output", "t.keras")
    assert "left out, as the model takes 6 features: 'remark'" in result.stderr
    assert saved(tmp_path / "t.keras")["preprocessing"]["features"] == list(frame.columns[:6])


def test_the_report(tahr, frame, table_model, tmp_path):
    predicted = [event["class"] for event in tahr.events("predict", table_model, "--data", "t.csv")]
    counts = pd.crosstab(frame.kind, np.array(predicted)).reindex(columns=NAMES, fill_value=0)
    counts = counts.to_numpy()
    right = np.diag(counts)
    expected = {
        "precision": right / np.maximum(counts.sum(axis=0), 1),
        "recall": right / counts.sum(axis=1),
        "f1": 2 * right / (counts.sum(axis=0) + counts.sum(axis=1)),
    }
    logs, report = tahr.events("evaluate", table_model, "--data", "t.csv", "--report")
    assert_array_equal(report["confusion_matrix"], counts)
    scores = pd.DataFrame(report["classes"])
    assert list(scores.name) == NAMES
    for name, values in expected.items():
        assert_allclose(scores[name], values)
        assert_allclose(report["macro_average"][name], values.mean())
    assert_allclose(report["weighted_average"]["recall"], logs["accuracy"], rtol=1e-6)

    # A file with one class keeps the model's numbering.
    frame[frame.kind == NAMES[2]].to_csv(tmp_path / "one.csv")
    last = tahr("evaluate", table_model, "--data", "one.csv", "--report").stdout.splitlines()[-1]
    assert last.startswith(NAMES[2])
    assert last.split()[-3:] == [str(count) for count in counts[2]]


def test_what_the_model_cannot_take_is_named_by_its_cell(
    tahr, recipe, text_recipe, frame, table_model, tmp_path
):
    def refusal(source, table, row, column, value, *flags, command="train"):
        table = table.astype(object)
        table.loc[row, column] = value
        table.to_csv(tmp_path / "bad.csv", index=False, na_rep="NaN")
        return tahr(command, source, "--data", "bad.csv", *flags, status=2).stderr

    numbered = frame.assign(kind=frame.kind.map(NAMES.index)).rename(columns={"kind": "label"})
    message = refusal(recipe, numbered, 5, "label", 3)
    assert "bad.csv: row 7, column 'label' holds the label 3, but the model takes 0 to 2" in message
    assert "bad.csv: row 7, column 'c': 'six'" in refusal(recipe, numbered, 5, "c", "six")
    tokens = pd.DataFrame(np.ones((9, 7), int), columns=[*"abcdef", "label"])
    assert "row 7, column 'e' holds the token 12" in refusal(text_recipe, tokens, 5, "e", 12)

    message = refusal(recipe, frame, 5, "kind", "@hom", "--label", "kind")
    assert "row 7, column 'kind': '@hom' makes 4 classes" in message
    message = refusal(table_model, frame, frame.index[5:], "kind", "@hom", command="evaluate")
    assert "row 7, column 'kind': '@hom' is not one of the classes" in message
    assert "which column is the label" in refusal(recipe, frame, 0, "c", 1)
    message = refusal(recipe, numbered.assign(g=-numbered.c), 0, "c", 1)
    assert "takes 6 features, but the table gives 7" in message
    assert "--set model.input=[7]" in message


@pytest.mark.parametrize("steps", [1, 3])
def test_a_forecast(tahr, tmp_path, steps):
    series = np.random.default_rng(0).normal(size=30)
    pd.DataFrame({"Date": range(45000, 45030), "load": series}).to_csv(
        tmp_path / "s.csv", index=False
    )
    (tmp_path / "s.yaml").write_text(
        f"model: {{input: [5, 1], layers: [Flatten, {{Dense: {{units: {steps}}}}}]}}\n"
        "data: {source: s.csv, label: load, window: 5, horizon: 3}\nloss: mse\n"
    )
    tahr("train", "s.yaml", "--output", "s.keras")
    forecast = outputs_of(tahr.events("predict", "s.keras", "--data", "s.csv"))
    assert len(forecast) == 26
    truth = np.array([series[i + 8 - steps : i + 8] for i in range(23)])
    (logs,) = tahr.events("evaluate", "s.keras", "--data", "s.csv")
    assert_allclose(logs["loss"], ((forecast[:23] - truth) ** 2).mean(), rtol=1e-5)
    message = tahr("evaluate", "s.keras", "--data", "s.csv", "--report", status=2).stderr
    assert "a report needs" in message

    pd.read_csv(tmp_path / "s.csv")[::-1].to_csv(tmp_path / "newest-first.csv", index=False)
    again = tahr.events("predict", "s.keras", "--data", "newest-first.csv")
    assert_allclose(outputs_of(again), forecast, atol=1e-6)
    rows = list(range(29, 3, -1))
    assert [event["row"] for event in again] == rows
    written = table_of(tahr("predict", "s.keras", "--data", "newest-first.csv"))
    assert [int(line[0]) for line in written[1:]] == rows


@pytest.mark.parametrize("order", ["a" * 8 + "b" * 8 + "c" * 4, "ab" * 8 + "c" * 4])
def test_a_split_keeps_every_class_in_training(tahr, tmp_path, order):
    """And the statistics come from the same rows."""
    frame = pd.DataFrame({"x": np.arange(20.0) ** 2, "label": list(order)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "t.yaml").write_text(
        "model: {input: [1], layers: [{Dense: {units: 3, activation: softmax}}]}\n"
        "data: {source: t.csv, normalize: true, validation_split: 0.25}\n"
        "loss: sparse_categorical_crossentropy\n"
    )
    assert "warning" not in tahr("train", "t.yaml", "--output", "m.keras").stderr
    kept = pd.concat(rows.head(len(rows) * 3 // 4) for _, rows in frame.groupby("label"))
    assert_allclose(tahr.events("summary", "m.keras")[0]["preprocessing"]["mean"], kept.x.mean())


def test_texts_without_a_known_word_are_not_trained_on(tahr, tmp_path):
    (tmp_path / "t.yaml").write_text(TEXT_MODEL)
    (tmp_path / "en.csv").write_text("text,label\ngood film,1\nbad film,0\n")
    (tmp_path / "fr.csv").write_text("text,label\nbelle histoire,1\nnul vraiment,0\n")
    tahr("train", "t.yaml", "--data", "en.csv", "--output", "m.keras")
    cause = "none of its words is in the model's vocabulary"
    assert cause in tahr("train", "m.keras", "--data", "fr.csv", status=2).stderr
    assert cause in tahr("predict", "m.keras", "--data", "fr.csv").stderr


def test_texts_in_folders_in_a_table_and_typed(tahr, text_recipe, tmp_path):
    texts = {"bad/1.txt": "Dull, dull film", "bad/2.txt": "unseen", "good/1.txt": "Good film!"}
    texts["good/2.txt"] = "held out"
    for name, text in texts.items():
        (tmp_path / "d" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "d" / name).write_text(text)
    tahr("train", text_recipe, "--data", "d", "--validation-split", 0.5, "--output", "m.keras")
    vocabulary = saved(tmp_path / "m.keras")["preprocessing"]["vocabulary"]
    assert vocabulary == ["", "[UNK]", "dull", "film", "good"]
    assert "vocabulary: (5 entries)" in tahr("summary", "m.keras").stdout

    header, *lines = table_of(tahr("predict", "m.keras", "--data", "d"))
    assert header == ["file", "class", "y_0"]
    assert [line[0] for line in lines] == list(texts)
    assert {line[1] for line in lines} <= {"bad", "good"}

    pd.DataFrame({"id": range(4), "said": texts.values()}).to_csv(tmp_path / "t.csv")
    typed = [word for text in texts.values() for word in ("--input", text)]
    for flags in (["--data", "t.csv"], typed):
        again = table_of(tahr("predict", "m.keras", *flags))[1:]
        assert [line[1:] for line in again] == [line[1:] for line in lines]

    (tmp_path / "flat").mkdir()
    (tmp_path / "flat/=cmd.txt").write_text("film")
    assert table_of(tahr("predict", "m.keras", "--data", "flat"))[1][0] == "'=cmd.txt"
    assert tahr.events("predict", "m.keras", "--data", "flat")[0]["file"] == "=cmd.txt"


@pytest.mark.parametrize("data", ["d", "t.csv"])
def test_classes_named_as_imdbs_keep_their_own_words(tahr, text_recipe, tmp_path, data):
    texts = {"negative": "nul nul", "positive": "superbe"}
    for label, text in texts.items():
        (tmp_path / "d" / label).mkdir(parents=True)
        (tmp_path / "d" / label / "1.txt").write_text(text)
    pd.DataFrame({"text": texts.values(), "label": list(texts)}).to_csv(tmp_path / "t.csv")
    tahr("train", text_recipe, "--data", data, "--output", "m.keras", env={"TAHR_OFFLINE": "1"})
    vocabulary = saved(tmp_path / "m.keras")["preprocessing"]["vocabulary"]
    assert vocabulary == ["", "[UNK]", "nul", "superbe"]


def test_a_sentence_for_a_model_trained_on_imdb(tahr, text_recipe, model, tmp_path):
    folder = tmp_path / "sets/imdb"
    folder.mkdir(parents=True)
    reviews = object_array([[1, 2, 3], [2, 30, 1, 1, 4, 3, 2]])
    np.savez(folder / "imdb.npz", x_train=reviews, y_train=[0, 1], x_test=reviews, y_test=[0, 1])
    ranks = {"the": 1, "film": 2, "isn't": 3, "good": 4, "rare": 30}
    (folder / "imdb_word_index.json").write_text(json.dumps(ranks))
    env = {"TAHR_DATA": str(tmp_path / "sets"), "TAHR_OFFLINE": "1"}
    flags = "--data imdb --set data.num_words=12 --set data.reverse=true --output m.keras"
    tahr("train", text_recipe, *flags.split(), env=env)
    expected = sorted(outputs_of(tahr.events("predict", "m.keras", "--data", "imdb", env=env)))

    def scores(*flags, env):
        typed = ["--input", "The film isn't...", "--input", "Film: rare, the THE good isn't film"]
        return sorted(outputs_of(tahr.events("predict", "m.keras", *typed, *flags, env=env)))

    assert scores(env={**env, "TAHR_DATA": str(tmp_path / "nowhere")}) == expected

    # Version 1 had no vocabulary, and a file from Keras has nothing at all.
    extras = saved(tmp_path / "m.keras")
    del extras["preprocessing"]["vocabulary"]
    replace_saved(tmp_path / "m.keras", {**extras, "version": 1})
    assert scores(env=env) == expected
    replace_saved(tmp_path / "m.keras", {**extras, "preprocessing": None})
    assert "without a vocabulary" in tahr("predict", "m.keras", "--input", "a", status=2).stderr
    told = ["--set", "data.vocabulary=imdb", "--set", "data.reverse=true"]
    assert scores(*told, env=env) == expected
    assert "Embedding" in tahr("predict", model, "--input", "a", status=2).stderr


def test_no_text_goes_without_its_prediction(tahr, tmp_path):
    (tmp_path / "t.csv").write_text("text,label\ngood,1\nbad,0\n")
    (tmp_path / "r.yaml").write_text(
        "model: {input: [1], layers: [{Embedding: {input_dim: 4, output_dim: 1}}, Flatten]}\n"
        "loss: mse\n"
    )
    tahr("train", "r.yaml", "--data", "t.csv", "--output", "m.keras")
    (tmp_path / "new").mkdir()
    for name in ("a.txt", "b.md", "c.txt", "d.txt"):
        (tmp_path / "new" / name).write_text("good")
    assert "b.md: is not named .txt" in tahr("predict", "m.keras", "--data", "new", status=2).stderr
    events = tahr.events("predict", "m.keras", "--data", "new", "--set", "data.skip_broken=true")
    assert [event["file"] for event in events] == ["a.txt", "c.txt", "d.txt"]
