"""The workloads' data.

Speed depends on the values: blank pixels decide how many gradients are zero, and reviews' lengths
how much of a batch is padding. So real data comes first, and each set says where it came from.
"""

import csv
import gzip
import json
import os
import re
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Review = list[Array]  # The ranks of the words of each sentence.

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SYNTHETIC = "synthetic"

# The tokens that keras.datasets.imdb reserves; 0 is padding.
START, UNKNOWN, RANK_OFFSET = 1, 2, 3


@dataclass(frozen=True)
class Samples:
    x: Any  # An array, or arrays by the names of the model's inputs.
    y: Any
    origin: str
    weights: Array | None = None

    def save(self, path: Path) -> None:
        """With one input and no weights, that is a file for `tahr train --data`."""
        arrays = dict(self.x) if isinstance(self.x, dict) else {"x": self.x}
        arrays |= {"y": self.y, "weights": self.weights}
        np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


def load(path: str) -> Samples:
    with np.load(path) as file:
        arrays = dict(file)
    y, weights = arrays.pop("y", None), arrays.pop("weights", None)
    return Samples(arrays.get("x", arrays), y, path, weights)


def _random() -> np.random.Generator:
    return np.random.default_rng(0)


def _find(name: str) -> Path | None:
    root = os.environ.get("TAHR_DATA")
    return Path(root, name) if root and Path(root, name).exists() else None


def _to_unit_range(pixels: Array) -> Array:
    return pixels.astype(np.float32) / np.float32(255)


def _read_idx(path: Path) -> Array:
    with gzip.open(path) as file:
        rank = file.read(4)[3]
        shape = np.frombuffer(file.read(4 * rank), ">u4")
        return np.frombuffer(file.read(), np.uint8).reshape(shape)


def noise(shape: tuple[int, int, int], classes: int, count: int) -> Samples:
    """Normal noise, classed by which band of rows has the largest mean.

    It has few levels, as pixels do, or it would not pack into the bundle.
    """
    x = np.round(_random().standard_normal((count, *shape), np.float32) * 16) / 16
    means = [band.mean(axis=(1, 2, 3)) for band in np.array_split(x, classes, axis=1)]
    return Samples(x, np.argmax(means, axis=0), SYNTHETIC)


def digits(count: int) -> Samples:
    """28x28x1 images in ten classes."""
    images, labels = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
    found = _find(f"mnist/{images}") or FASHION_MNIST / images
    if not found.exists():
        return noise((28, 28, 1), 10, count)
    x, y = _read_idx(found), _read_idx(found.with_name(labels))
    rows = np.arange(count) % len(y)
    return Samples(_to_unit_range(x[rows, ..., None]), y[rows].astype(np.int64), found.parent.name)


def unlabelled_digits(count: int) -> Samples:
    return replace(digits(count), y=None)


def photos(side: int, count: int) -> Samples:
    """Square RGB images in two classes."""
    folder = _find("photos/train")
    if folder is None:
        return noise((side, side, 3), 2, count)
    from PIL import Image

    files = sorted(folder.glob("*/[!.]*"))
    names, y = np.unique([file.parent.name for file in files], return_inverse=True)
    if len(names) != 2:
        raise SystemExit(f"bench: {folder} must hold two folders of images, not {len(names)}")
    rows = np.resize(_random().permutation(len(files)), count)
    x = np.empty((len(files), side, side, 3), np.uint8)
    for row in set(rows):
        with Image.open(files[row]) as image:
            x[row] = np.asarray(image.convert("RGB").resize((side, side)))
    return Samples(_to_unit_range(x[rows]), y[rows].astype(np.int64), "photos")


def masks(side: int, count: int) -> Samples:
    """Photographs, with each pixel in one of three classes by its brightness."""
    images = photos(side, count)
    return replace(images, y=np.digitize(images.x.mean(axis=3), [1 / 3, 2 / 3]))


def _imdb_reviews(table: Path, index: Path, count: int) -> tuple[list[Review], Array]:
    ranks = json.loads(index.read_bytes())

    def encode(sentence: str) -> Array:
        words = re.findall(r"(?:[^\W_]|')+", sentence)
        return np.array([ranks[word] for word in words if word in ranks], np.int64)

    with gzip.open(table, "rt", encoding="utf-8", newline="") as file:
        rows = list(islice(csv.DictReader(file), count))
    texts = [list(map(encode, re.split(r"(?<=[.!?]) ", row["text"].lower()))) for row in rows]
    return texts, np.array([row["label"] for row in rows], np.int64)


def _invented_reviews(count: int) -> tuple[list[Review], Array]:
    """Log-normal lengths, Zipf's word ranks and sentences of about 20 words, all near IMDB's."""
    random = _random()
    lengths = random.lognormal(np.log(180), 0.65, count).astype(int) + 1
    texts = [np.exp(random.uniform(0, np.log(30_000), n)).astype(np.int64) for n in lengths]
    sentences = [np.split(text, np.flatnonzero(random.random(len(text)) < 0.05)) for text in texts]
    return sentences, np.array([text[0] % 2 for text in texts])


def _padded_reviews(vocabulary: int, length: int, sentences: int | None, count: int) -> Samples:
    """The first sentences of each review, cut or padded at the end."""
    table, index = _find("imdb/train.csv.gz"), _find("imdb/imdb_word_index.json")
    if table and index:
        (texts, y), origin = _imdb_reviews(table, index, count), "imdb"
    else:
        (texts, y), origin = _invented_reviews(count), SYNTHETIC
    x = np.zeros((len(texts), length), np.int32)
    for row, text in zip(x, texts, strict=True):
        opening = np.append(START, np.concatenate(text[:sentences]) + RANK_OFFSET)[:length]
        row[: len(opening)] = np.where(opening < vocabulary, opening, UNKNOWN)
    rows = np.arange(count) % len(y)
    return Samples(x[rows], y[rows], origin)


def _for_keras_hub(tokens: Array) -> dict[str, Array]:
    return {"token_ids": tokens.copy(), "padding_mask": tokens != 0}


def reviews(vocabulary: int, length: int, count: int) -> Samples:
    """Film reviews, each reversed, then cut or padded at the front."""
    texts = _padded_reviews(vocabulary, length, None, count)
    return replace(texts, x=texts.x[:, ::-1].copy(), y=texts.y[:, None].astype(np.float32))


def openings(vocabulary: int, length: int, count: int) -> Samples:
    """The first two sentences of each review, so that most of a row is padding."""
    texts = _padded_reviews(vocabulary, length, 2, count)
    return replace(texts, x=_for_keras_hub(texts.x))


def answers(vocabulary: int, length: int, count: int) -> Samples:
    """Eight sentences of each review. The next token is scored only in their second half."""
    texts = _padded_reviews(vocabulary, length + 1, 8, count)
    following = texts.x[:, 1:].copy()
    ends = np.count_nonzero(following, axis=1, keepdims=True)
    is_answer = (ends // 2 <= np.arange(length)) & (np.arange(length) < ends)
    x = _for_keras_hub(texts.x[:, :-1])
    return Samples(x, following, texts.origin, is_answer.astype(np.float32))


def passages(vocabulary: int, length: int, count: int) -> Samples:
    """Reviews run together and cut into rows with no padding, in two arbitrary classes."""
    texts = _padded_reviews(vocabulary, 1000, None, 500)
    return Samples(
        np.resize(texts.x[texts.x != 0], (count, length)), np.arange(count) % 2, texts.origin
    )


def next_tokens(vocabulary: int, length: int, count: int) -> Samples:
    texts = passages(vocabulary, length + 1, count)
    return replace(texts, x=_for_keras_hub(texts.x[:, :-1]), y=texts.x[:, 1:].copy())


def clicks(users: int, items: int, count: int) -> Samples:
    """Pairs of a user and an item, whose popularity follows Zipf's law."""
    random = _random()
    x = {
        name: (random.zipf(1.1, count) % size).astype(np.int32)
        for name, size in (("user", users), ("item", items))
    }
    return Samples(x, random.integers(2, size=(count, 1)).astype(np.float32), SYNTHETIC)


def table(columns: int, count: int) -> Samples:
    """Normal noise; the label is the sign of the first three columns' product."""
    x = _random().standard_normal((count, columns), np.float32)
    return Samples(x, (x[:, :3].prod(axis=1, keepdims=True) > 0).astype(np.float32), SYNTHETIC)


def series(length: int, features: int, count: int) -> Samples:
    """Normal noise; the target is the mean of the first feature's last four steps."""
    x = _random().standard_normal((count, length, features), np.float32)
    return Samples(x, x[:, -4:, :1].mean(axis=1), SYNTHETIC)


def tokens(vocabulary: int, length: int, count: int) -> Samples:
    """Uniform tokens with no padding; the label is whether the last is odd."""
    x = _random().integers(1, vocabulary, (count, length), np.int32)
    return Samples(x, (x[:, -1:] % 2).astype(np.float32), SYNTHETIC)
