"""mnist, fashion-mnist and imdb: where they are found, and that they equal Keras's."""

import gzip
import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from data_probe.probe import object_array, write_idx_folder
from data_probe.server import loopback_server
from numpy.testing import assert_array_equal

SYSTEM = Path("/usr/share/datasets")


@pytest.fixture
def keras_reads_from(monkeypatch):
    """Replaces Keras's download function with a look in a folder."""

    def use(module, folder):
        def local(fname, **_):
            return str(folder / fname)

        monkeypatch.setattr(inspect.getmodule(module.load_data), "get_file", local)

    return use


@pytest.fixture
def mirror(probe):
    with loopback_server() as server:
        probe.env.update(TAHR_DATA_URL=f"{server.url}/mirror", TAHR_OFFLINE="0")
        yield server


def assert_parts_equal(got, expected):
    for part, (x, y) in zip(("train", "test"), expected, strict=True):
        assert_array_equal(got[f"{part}_x0"], x, strict=True)
        assert_array_equal(got[f"{part}_y0"], y, strict=True)


def keras_imdb(num_words=None, reverse=False, **padding):
    parts = keras.datasets.imdb.load_data(num_words=num_words)
    padding.setdefault("maxlen", max(len(row) for x, _ in parts for row in x))
    step = -1 if reverse else 1
    return [(keras.utils.pad_sequences([r[::step] for r in x], **padding), y) for x, y in parts]


def write_small_imdb(folder):
    random = np.random.default_rng(0)
    arrays = {}
    for part, rows in (("train", 257), ("test", 64)):
        reviews = [random.integers(1, 300, random.integers(0, 20)).tolist() for _ in range(rows)]
        arrays[f"x_{part}"] = object_array(reviews)
        arrays[f"y_{part}"] = random.integers(0, 2, rows)
    folder.mkdir(parents=True)
    np.savez_compressed(folder / "imdb.npz", **arrays)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_words": 1},
        {"num_words": 100, "maxlen": 8},
        {"num_words": 10**12, "maxlen": 8, "reverse": True},
        {"maxlen": 8, "padding": "post"},
        {"maxlen": 8, "truncating": "post", "reverse": True},
        {"maxlen": 30, "padding": "post", "truncating": "post"},
    ],
)
def test_imdb_options_equal_keras(probe, tmp_path, keras_reads_from, options):
    write_small_imdb(tmp_path / "chosen/imdb")
    keras_reads_from(keras.datasets.imdb, tmp_path / "chosen/imdb")
    expected = keras_imdb(**options)
    assert_parts_equal(probe.load("imdb", **options), expected)
    assert_array_equal(probe.load("imdb:test", **options)["train_x0"], expected[1][0])


def test_real_imdb_equals_keras(probe, data_folder, keras_reads_from):
    probe.env["TAHR_DATA"] = str(data_folder("imdb").parent)
    keras_reads_from(keras.datasets.imdb, data_folder("imdb"))
    options = {"num_words": 10_000, "maxlen": 500, "reverse": True}
    got = probe.load("imdb", **options)
    assert_parts_equal(got, keras_imdb(**options))
    assert got["classes"] == ["negative", "positive"]

    index = keras.datasets.imdb.get_word_index()
    words = {1: "[START]", 2: "[OOV]"} | {rank + 3: word for word, rank in index.items()}
    row = got["train_x0"][0][::-1]
    text = " ".join(words[token] for token in row if token != 0)
    assert probe("decode", *row) == {"words": len(index), "text": text}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"padding": "left"}, "padding must be 'pre' or 'post'"),
        ({"maxlen": -1}, "maxlen must be"),
        ({"maxlen": 10**12}, "maxlen must be"),
        ({"num_words": -1}, "num_words must be"),
    ],
)
def test_wrong_text_options(probe, options, cause):
    assert cause in probe.refuse_load("imdb", **options)


def test_system_fashion_mnist_equals_keras(probe, keras_reads_from):
    if not (SYSTEM / "fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    keras_reads_from(keras.datasets.fashion_mnist, SYSTEM / "fashion-mnist")
    got = probe.load("fashion-mnist")
    assert_parts_equal(got, keras.datasets.fashion_mnist.load_data())
    assert got["classes"][::9] == ["T-shirt/top", "Ankle boot"]


def test_real_mnist(probe, data_folder):
    probe.env["TAHR_DATA"] = str(data_folder("mnist").parent)
    got = probe.load("mnist:test")
    raw = gzip.decompress((data_folder("mnist") / "t10k-images-idx3-ubyte.gz").read_bytes())
    assert_array_equal(got["train_x0"], np.frombuffer(raw, "u1", offset=16).reshape(-1, 28, 28))
    assert got["train_y0"][:5].tolist() == [7, 2, 1, 0, 4]


def test_search_order(probe, tmp_path):
    cache = tmp_path / "home/.cache/tahr/datasets/mnist"
    for label, folder in enumerate([cache, tmp_path / "home/.keras/datasets"]):
        folder.mkdir(parents=True)
        np.savez(folder / "mnist.npz", x_train=[0], y_train=[label], x_test=[0], y_test=[0])
        assert probe.load("mnist")["train_y0"][0] == label
    for name in ("mnist", "fashion-mnist"):
        write_idx_folder(tmp_path / "chosen" / name, label=2)
        assert probe.load(name)["train_y0"][0] == 2
    (tmp_path / "chosen/mnist/t10k-labels-idx1-ubyte.gz").unlink()
    assert "chosen/mnist/t10k-labels-idx1-ubyte.gz: no such file" in probe.refuse_load("mnist")


def test_keras_home(probe, tmp_path):
    write_small_imdb(tmp_path / "elsewhere/datasets")
    probe.env["KERAS_HOME"] = str(tmp_path / "elsewhere")
    assert probe.load("imdb")["name"] == str(tmp_path / "elsewhere/datasets/imdb.npz")


def test_offline_names_the_places_tried(probe, tmp_path, mirror):
    probe.env["TAHR_OFFLINE"] = "1"
    message = probe.refuse_load("mnist")
    assert f"mnist.npz is not in {tmp_path}/chosen/mnist, /usr/share/datasets/mnist, " in message
    assert mirror.requests == []


@pytest.mark.parametrize("name", ["mnist", "imdb"])
def test_a_download_must_have_the_hash_that_keras_checks(probe, tmp_path, mirror, name):
    mirror.pages[f"/mirror/{name}.npz"] = b"something else"
    message = probe.refuse_load(name)
    source = inspect.getsource(getattr(keras.datasets, name).load_data)
    assert f"not {re.search('[0-9a-f]{64}', source)[0]}" in message
    assert [path for path in (tmp_path / "home").rglob("*") if path.is_file()] == []


def test_a_good_download_is_cached(probe, tmp_path, mirror, data_folder):
    name = "imdb_word_index.json"
    mirror.pages[f"/mirror/{name}"] = (data_folder("imdb") / name).read_bytes()
    for _ in range(2):
        assert probe("decode", 0, 1, 4, 2)["text"] == "[START] the [OOV]"
    assert mirror.requests == [f"/mirror/{name}"]
    assert (tmp_path / "home/.cache/tahr/datasets/imdb" / name).is_file()
