"""Arrays, DataFrames and texts are read as the training data was, also by a second tahr.fit."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal

import tahr

NUMBERS = np.random.default_rng(0).normal(size=(40, 2)) * [100, 5] + [1000, 50]
FRAME = pd.DataFrame(NUMBERS, columns=["price", "Floor area"])
FRAME["kind"] = np.where(FRAME.price > 1000, "dear", "cheap")
REVIEWS = pd.DataFrame({"text": ["good film", "bad film"] * 8, "label": ["pos", "neg"] * 8})


@pytest.fixture
def trained(program, tmp_path):
    def train(shape, data):
        FRAME.to_csv(tmp_path / "t.csv", index=False)
        stack = "[Flatten, {Dense: {units: 2, activation: softmax}}]"
        (tmp_path / "r.yaml").write_text(
            f"model: {{input: {shape}, layers: {stack}}}\nloss: sparse_categorical_crossentropy\n"
            f"data: {{source: t.csv, label: kind, normalize: true, {data}}}\n"
        )
        program("tahr", tmp_path)("train", "r.yaml", "--output", "m.keras")
        return tahr.load_model(tmp_path / "m.keras")

    return train


def test_arrays_and_frames_give_what_the_file_gives(trained, tmp_path):
    model, file = trained([2], "scale: 2"), tmp_path / "t.csv"
    turned = FRAME.iloc[:, ::-1].rename(columns={"Floor area": "floor_area"})
    labels = np.int32(FRAME.kind == "dear")
    for x in (NUMBERS, pd.DataFrame(NUMBERS), turned):
        assert_allclose(model.predict(x), model.predict(file), atol=1e-6)
    for data in ((NUMBERS, labels), (turned, FRAME.kind), (turned,)):
        assert model.evaluate(*data) == pytest.approx(model.evaluate(file))

    twin = tahr.load_model(tmp_path / "m.keras")
    ours = model.fit(NUMBERS, labels, validation_data=(turned, FRAME.kind), verbose=0).history
    for name, values in twin.fit(file, validation_data=file, verbose=0).history.items():
        assert ours[name] == pytest.approx(values)

    with pytest.raises(tahr.InputError, match="column 'price'"):
        model.predict(FRAME.rename(columns={"price": "cost"}))
    with pytest.raises(tahr.InputError, match="'free' is not one of the classes"):
        model.evaluate(NUMBERS[:2], ["dear", "free"])


def test_a_frame_is_cut_into_windows(trained, tmp_path):
    model = trained([3, 2], "window: 3")
    assert_array_equal(model.predict(FRAME.iloc[:, ::-1]), model.predict(tmp_path / "t.csv"))


def test_a_frame_names_the_columns_of_a_model_that_has_none(tmp_path):
    own = keras.Sequential([keras.Input((2,)), layers.Dense(1)])
    own.compile(keras.optimizers.SGD(0.0), "mse")
    own.save(tmp_path / "m.keras")
    model = tahr.load_model(tmp_path / "m.keras")
    with pytest.raises(tahr.InputError):
        model.fit(FRAME.assign(kind=0), NUMBERS[:, 0])
    model.fit(FRAME.iloc[:, :2], NUMBERS[:, 0], verbose=0)
    assert_array_equal(model.predict(FRAME.iloc[:, ::-1]), model.predict(NUMBERS))

    first, turned = (
        tahr.fit(own, frame, NUMBERS[:, 0], shuffle=False, verbose=0).history
        for frame in (FRAME.iloc[:, :2], FRAME.iloc[:, ::-1])
    )
    assert turned == first


def test_a_live_model_from_a_file_is_not_scaled_twice(trained, tmp_path):
    loss = trained([2], "scale: 2").evaluate(tmp_path / "t.csv")
    FRAME.iloc[:, ::-1].to_csv(tmp_path / "other.csv", index=False)
    live = keras.saving.load_model(tmp_path / "m.keras")
    live.optimizer.learning_rate = 0.0
    for data in ((tmp_path / "other.csv",), (FRAME.iloc[:, ::-1], FRAME.kind)):
        assert tahr.fit(live, *data, verbose=0).history["loss"] == pytest.approx([loss], rel=1e-4)

    # It is trained on for other classes, whose names replace those in its layers.
    FRAME.assign(kind=FRAME.kind.map({"cheap": "no", "dear": "yes"})).to_csv(tmp_path / "new.csv")
    tahr.fit(live, tmp_path / "new.csv", verbose=0)
    live.save(tmp_path / "new.keras")
    again = tahr.load_model(tmp_path / "new.keras")
    assert again.evaluate(tmp_path / "new.csv") == pytest.approx(loss, rel=1e-4)


def reader(is_sequential):
    stack = layers.Embedding(9, 4), layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")
    x = tokens = keras.Input((2,), dtype="int32")
    for layer in () if is_sequential else stack:
        x = layer(x)
    model = keras.Sequential([tokens, *stack]) if is_sequential else keras.Model(tokens, x)
    # In the range of Keras's own draws, which conftest.py replaces.
    stack[0].set_weights([np.random.default_rng(0).uniform(-0.05, 0.05, (9, 4))])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
    return model


@pytest.mark.parametrize("is_sequential", [True, False])
def test_a_live_model_keeps_its_words(is_sequential, program, tmp_path):
    REVIEWS.to_csv(tmp_path / "t.csv", index=False)
    REVIEWS[::-1].to_csv(tmp_path / "turned.csv", index=False)
    model = reader(is_sequential)
    names = [layer.name for layer in model.layers]
    best = keras.callbacks.ModelCheckpoint(tmp_path / "c.weights.h5", save_weights_only=True)
    options = {"epochs": 20, "callbacks": [best], "run_dir": tmp_path / "run", "verbose": 0}
    tahr.fit(model, tmp_path / "t.csv", **options)
    assert [layer.name for layer in model.layers] == names
    model.save(tmp_path / "m.h5")

    reader(is_sequential).save(tmp_path / "untrained.keras")
    for source in (["run/model.keras"], ["m.h5"], ["untrained.keras", "--weights", "c.weights.h5"]):
        typed = "--input", "good film", "--input", "bad film"
        events = program("tahr", tmp_path).events("predict", *source, *typed)
        assert [event["class"] for event in events] == ["pos", "neg"], source
    saved = tahr.load_model(tmp_path / "run/model.keras")
    assert saved.evaluate(REVIEWS, REVIEWS.label)[1] == 1

    outer = keras.Sequential([keras.Input((2,), dtype="int32"), model])
    outer.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
    assert tahr.fit(outer, tmp_path / "turned.csv", verbose=0).history["accuracy"] == [1]

    for live in (model, keras.saving.load_model(tmp_path / "run/model.keras")):
        for data in ((tmp_path / "turned.csv",), (list(REVIEWS.text), list(REVIEWS.label))):
            history = tahr.fit(live, *data, validation_data=tmp_path / "turned.csv", verbose=0)
            assert history.history["accuracy"] == history.history["val_accuracy"] == [1]


def test_words_are_not_numbered_anew_for_a_trained_embedding(tmp_path):
    REVIEWS.to_csv(tmp_path / "t.csv", index=False)
    model = reader(True)
    tahr.fit(model, np.array([[1, 2], [2, 3]]), np.array([0, 1]), verbose=0)
    with pytest.raises(tahr.InputError, match="no vocabulary"):
        tahr.fit(model, tmp_path / "t.csv")

    fresh = reader(True)
    fresh.set_weights(model.get_weights())
    with pytest.raises(tahr.InputError, match="no vocabulary"):
        tahr.fit(fresh, tmp_path / "t.csv")


@pytest.fixture
def people(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"Id": range(60), "age": random.uniform(1, 80, 60).round(1)})
    frame["port"] = random.choice(["C", "Q", "None"], 60)
    frame["left"] = pd.date_range("2024-01-03", periods=60, freq="5D").strftime("%d/%m/%Y")
    frame["fare"] = 1000 + 30 * frame.age + 500 * (frame.port == "C")
    frame["deck"] = np.where(frame.age > 40, 2, 1)
    frame.loc[::9, "age"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False)
    return pd.read_csv(tmp_path / "t.csv")


@pytest.mark.parametrize("label", ["fare", "deck"])
def test_a_frame_of_any_columns_is_its_file(people, program, tmp_path, label, capfd):
    program("tahr", tmp_path)("train", "t.csv", "--label", label, "--output", "m.keras")
    model, live = (
        tahr.load_model(tmp_path / "m.keras"),
        keras.saving.load_model(tmp_path / "m.keras"),
    )
    expected, scores = model.predict(tmp_path / "t.csv"), model.evaluate(tmp_path / "t.csv")
    assert model.class_names == ([] if label == "fare" else ["1", "2"])
    parsed = people.assign(left=pd.to_datetime(people.left, dayfirst=True)).set_index("Id")
    for frame in people, people.set_index(["Id", "port"]), parsed.drop(columns=label).iloc[:, ::-1]:
        assert_array_equal(model.predict(frame), expected)
        assert_allclose(tahr.predict(live, frame, verbose=0), expected, rtol=1e-3, atol=1e-4)
        assert model.evaluate(frame, people[label]) == scores
    assert tahr.evaluate(live, people, verbose=0)[1] == pytest.approx(scores[1], abs=1e-3)
    with pytest.raises(tahr.InputError, match=r"^the DataFrame.*row 3, column 'age': 'old'"):
        model.predict(people.assign(age=[1, "old"] * 30))
    model.predict(people.assign(port="Z"))
    assert "warning: the DataFrame: 'port' has 60 cells" in capfd.readouterr().err

    live.save(tmp_path / "again.keras")
    assert_array_equal(tahr.load_model(tmp_path / "again.keras").predict(people), expected)


def test_a_frame_goes_by_place_if_the_table_had_no_header(people, program, tmp_path):
    people.iloc[:, ::-1].to_csv(tmp_path / "t.data", header=False, index=False)
    program("tahr", tmp_path)("train", "t.data", "--no-header", "--label", 2, "--output", "m.keras")
    model, frame = (
        tahr.load_model(tmp_path / "m.keras"),
        pd.read_csv(tmp_path / "t.data", header=None),
    )
    for given in frame, frame.drop(columns=1):
        assert_array_equal(model.predict(given), model.predict(tmp_path / "t.data"))


def test_a_live_model_learns_a_frames_columns(people, tmp_path):
    def fresh(width):
        model = keras.Sequential(
            [keras.Input((width,)), layers.Dense(1, kernel_initializer="ones")]
        )
        model.compile(keras.optimizers.SGD(0.0), "mse")
        return model

    x = people[["Id", "age", "port"]]
    with pytest.raises(tahr.InputError, match=r"Input\(shape=\[6\]\)") as refusal:
        tahr.fit(fresh(4), x, people.fare)
    with pytest.raises(tahr.InputError, match="which column is the label") as advice:
        tahr.fit(fresh(4), tmp_path / "t.csv")
    assert "--" not in f"{refusal.value} {advice.value}"

    sums = people.age.fillna(people.age.median()) + people.age.isna() + 1
    for data in (x, people.fare), (x.assign(label=people.fare),):
        model = fresh(6)
        loss = tahr.fit(model, *data, verbose=0).history["loss"]
        assert loss == pytest.approx([np.mean((sums - people.fare) ** 2)], rel=1e-4)
        assert_allclose(tahr.predict(model, x.iloc[:, ::-1], verbose=0)[:, 0], sums, rtol=1e-5)
