"""Sets each recorded function of keras.ops against Keras, on the numbers where formulas part.

A function that takes one or two tensors, and perhaps an axis, is found by its signature, so one
that is added to the recording is tried without a word here.
"""

import contextlib
import inspect
import os
import sys
import warnings
from unittest import mock

import keras
import numpy as np
from keras import ops

import tahr
from tahr._tracing import backend  # noqa: F401  It fills OPS.
from tahr._tracing.tensor import OPS

SEED = int(os.environ.get("TAHR_TEST_SEED", "0"))
ROWS, WIDTH = 96, 4
NAN = -12345.0  # tahr.predict refuses to give the real one.

FLOATS = [0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 3, -3, 6, 0.1, 0.3, 1e-6, 20, -20, 100, -100]
FLOATS += [1e9, -1e9, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, -1, 2, -2, 3, 7, -7, 255, 256, 2**24 + 1, -(2**24) - 1, 2**31 - 1, -(2**31) + 1]

# With arguments of their own. `places` holds indices from -WIDTH to WIDTH - 1.
CALLS = {
    "where": lambda a, b, places: ops.where(a > b, a, b),
    "clip": lambda a, b, places: ops.clip(a, -1, 3),
    "top_k": lambda a, b, places: ops.top_k(ops.where(ops.isnan(a), 0, a), 2)[0],
    "take": lambda a, b, places: ops.take(np.float32([np.inf, 1, 2, 3]), places),
    "take_along_axis": lambda a, b, places: ops.take_along_axis(a, places, 1),
    "one_hot": lambda a, b, places: ops.one_hot(ops.abs(places) * 2, WIDTH),
    "digitize": lambda a, b, places: ops.digitize(places, np.int32([-1, 0, 2])),
    "pad": lambda a, b, places: ops.pad(a, [[0, 0], [1, 2]], constant_values=3),
    "roll": lambda a, b, places: ops.roll(a, 5, 1),
    "repeat": lambda a, b, places: ops.repeat(a, 2, 1),
    "tile": lambda a, b, places: ops.tile(a, [1, 2]),
    "concatenate": lambda a, b, places: ops.concatenate([a, b], 1),
    "stack": lambda a, b, places: ops.stack([a, b], 1),
    "tril": lambda a, b, places: ops.tril(ops.stack([a, b], 1)),
    "triu": lambda a, b, places: ops.triu(ops.stack([a, b], 1)),
    "cast": lambda a, b, places: ops.cast(a, "bool"),
    "cast to 8 bits": lambda a, b, places: ops.cast(places * 100, "uint8"),
    "add in 8 bits": lambda a, b, places: ops.cast(places * 100, "int8") + 100,
    "exact gelu": lambda a, b, places: ops.gelu(a, approximate=False),
    "mish": lambda a, b, places: keras.activations.mish(a),
    "threshold": lambda a, b, places: ops.threshold(ops.cast(a, "float32"), 1.0, -2.0),
}

# They have no meaning within a row.
_NOT_OF_ROWS = ("shape", "ndim", "size", "is_tensor", "matmul", "dot", "tensordot", "outer")
_NOT_OF_ROWS += ("inner", "diagonal", "ravel", "squeeze", "trace", "transpose", "correlate")
_NOT_OF_INTEGERS = ("logical_and", "logical_or", "logical_xor")  # Tahr refuses these.

# Keras's back ends disagree on what the first make of NaN, and the others of infinity or 1e9.
_WITHOUT_NAN = ("argmax", "argmin", "sort", "argsort", "heaviside", "threshold")
_WITHOUT_NAN += ("soft_shrink", "hard_shrink")
_OF_ORDINARY_NUMBERS = ("softmax", "sparsemax", "rfft")
if keras.backend.backend() == "torch":  # It makes NaN of infinity, and rounds integers as floats.
    _OF_ORDINARY_NUMBERS += ("median", "exact gelu", "round")
_SUMS = ("sum", "mean", "average", "cumsum")


def _by_signature(name):
    function = getattr(ops, name, None)
    if function is None or name in _NOT_OF_ROWS:
        return None
    parameters = inspect.signature(function).parameters
    required = [key for key, given in parameters.items() if given.default is given.empty]
    options = {"axis": -1} if "axis" in parameters else {}
    if required in (["x"], ["a"], ["variable"]):
        return lambda a, b, places: function(a, **options)
    if required == ["x1", "x2"]:
        return lambda a, b, places: function(a, b, **options)
    return None


def functions():
    found = {name: call for name in sorted(OPS) if (call := _by_signature(name))}
    return found | CALLS


def edge_rows(numbers, dtype, seed):
    random = np.random.default_rng(seed)
    a, b = random.choice(np.array(numbers, dtype), (2, ROWS, WIDTH))
    b[::4], a[1::4, 1] = a[::4], a[1::4, 0]  # Ties, between the two and within a row.
    return [a, b, random.integers(-WIDTH, WIDTH, (ROWS, WIDTH), "int32")]


def _call(name, function, a, b, places):
    if name in _WITHOUT_NAN:
        a, b = (ops.where(ops.isnan(x), 2, x) for x in (a, b))
    if name in _OF_ORDINARY_NUMBERS:
        a, b = (ops.where(ops.logical_and(x > -1000, x < 1000), x, 2) for x in (a, b))
    if name in ("power", "ldexp") and "int" in str(a.dtype):
        b = ops.abs(places)
    if name in ("mod", "floor_divide") and "int" in str(a.dtype):
        b = ops.where(b == 0, 5, b)

    def without_nan(x):
        is_float = "float" in keras.backend.standardize_dtype(x.dtype)
        return ops.where(ops.isnan(x), NAN, x) if is_float else ops.cast(x, "int32")

    return list(map(without_nan, keras.tree.flatten(function(a, b, places))))


def _in_keras(rows):
    """The results of the functions that take such numbers."""

    def run(rows):
        results = {}
        for name, function in functions().items():
            with contextlib.suppress(Exception):
                results[name] = _call(name, function, *rows)
        return results

    if keras.backend.backend() == "jax":
        run = sys.modules["jax"].jit(run)  # Op by op, it would compile for a minute.
    return keras.tree.map_structure(ops.convert_to_numpy, run(list(map(ops.array, rows))))


def assert_functions_agree(dtype):
    rows = edge_rows(FLOATS if dtype == "float32" else INTEGERS, dtype, SEED)
    with warnings.catch_warnings(action="ignore"):
        expected = _in_keras(rows)
    if dtype == "int32":
        expected = {name: want for name, want in expected.items() if name not in _NOT_OF_INTEGERS}
    expected = {
        k: want for k, want in expected.items() if all(x.shape[:1] == (ROWS,) for x in want)
    }
    assert len(expected) > 90, f"only {len(expected)} functions ran in Keras"
    calls = functions()

    class Calling(keras.Model):
        def call(self, rows):
            ops.isnan(rows[0])  # Then Tahr lets NaN and infinity in.
            return {name: _call(name, calls[name], *rows) for name in expected}

    model = Calling()
    model.built = True
    with mock.patch("tahr._live.first_difference", return_value=None):  # It would stop at one.
        results = tahr.predict(model, rows, ROWS, verbose=0)
    largest = np.abs(np.nan_to_num(rows[0].astype(float), posinf=0, neginf=0)).max(axis=1)
    faults = []
    for name, wanted in expected.items():
        for got, want in zip(results[name], wanted, strict=True):
            assert got.shape == want.shape, f"{name}: {got.shape}, not {want.shape}"
            # A sum's rounding goes by its largest term.
            slack = 1e-6 * (1 + largest.reshape(-1, *[1] * (got.ndim - 1)) * (name in _SUMS))
            is_close = np.isclose(got, want, 2e-4, slack) if want.dtype.kind == "f" else got == want
            for place in np.argwhere(~is_close)[:1]:
                row, place = place[0], tuple(place)
                faults.append(
                    f"{name} of {rows[0][row]}, {rows[1][row]} at {place[1:]}: "
                    f"{got[place]}, not {want[place]}"
                )
    assert not faults, f"with the seed {SEED}:\n" + "\n".join(faults)
