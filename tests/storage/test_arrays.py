"""The .npy, .npz, pickle and JSON code against NumPy and Python."""

import gzip
import io
import json
import pickle
import pickletools
import struct
import zipfile

import numpy as np
import pytest
from data_probe.probe import npy_header, object_array

WIDENED = {
    "b1": "u1", "i1": "i4", "i2": "i4", "i4": "i4", "i8": "i8", "u1": "u1",
    "u2": "i4", "u4": "i8", "u8": "i8", "f2": "f4", "f4": "f4", "f8": "f8",
}  # fmt: skip


def sample(code, shape):
    """Random values over the whole range of the type, or of int64 if that is smaller."""
    random = np.random.default_rng(0)
    if code[0] == "f":
        return (random.normal(size=shape) * 100).astype(code)
    if code == "b1":
        return random.integers(0, 2, shape).astype(bool)
    limits = np.iinfo(code)
    return random.integers(limits.min, min(limits.max, 2**63 - 1), shape, endpoint=True).astype(
        code
    )


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def copied(probe, content):
    (probe.folder / "in.npy").write_bytes(content)
    probe("copy-npy", "in.npy", "out.npy")
    return np.load(probe.folder / "out.npy")


def assert_widened(got, array):
    np.testing.assert_array_equal(got, array.astype(WIDENED[array.dtype.str[1:]]), strict=True)


@pytest.mark.parametrize("code", WIDENED)
def test_npy_of_every_type_and_order(probe, code):
    for byte_order in "<>":
        for layout in "CF":
            array = sample(code, (37, 5, 211)).astype(byte_order + code, order=layout)
            assert_widened(copied(probe, npy_bytes(array)), array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_of_every_type_order_and_rank(probe, tmp_path, save):
    arrays = {
        f"{code} {byte_order} {layout} {shape} é": sample(code, shape).astype(
            byte_order + code, order=layout
        )
        for code in WIDENED
        for byte_order in "<>"
        for layout in "CF"
        for shape in [(), (0,), (3, 0, 2), (7,), (2, 3), (2, 1, 3, 4, 5)]
    }
    save(tmp_path / "in.npz", **arrays)
    probe("copy-npz", "in.npz", "out.npz")
    with np.load(tmp_path / "out.npz") as got:
        assert list(got) == list(arrays)
        for name, array in arrays.items():
            assert_widened(got[name], array)


def test_every_float16(probe):
    halves = np.arange(2**16, dtype="u2").view("f2")
    got = copied(probe, npy_bytes(halves))
    assert_widened(got, halves)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(halves))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_versions_plain_and_gzipped(probe, version):
    array = sample("f4", (3, 4))
    assert_widened(copied(probe, npy_bytes(array, version)), array)
    assert_widened(copied(probe, gzip.compress(npy_bytes(array, version))), array)


def test_python_2_header_and_unaligned_elements(probe):
    text = b"{'shape': (2L, 1L), 'fortran_order': False, 'descr': '<f8'}\n"
    content = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text
    assert len(content) % 8
    assert copied(probe, content + struct.pack("<2d", 1.5, -2)).tolist() == [[1.5], [-2]]


def test_npy_is_written_as_numpy_writes_it(probe, tmp_path):
    content = npy_bytes(sample("f4", (3, 4)))
    copied(probe, content)
    assert (tmp_path / "out.npy").read_bytes() == content


def test_zip64_records(probe, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    array = sample("i4", (50,))
    np.savez(tmp_path / "in.npz", a=array, b=array)
    assert b"PK\x06\x06" in (tmp_path / "in.npz").read_bytes()
    probe("copy-npz", "in.npz", "out.npz")
    with np.load(tmp_path / "out.npz") as got:
        assert_widened(got["b"], array)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(2, "c8"), "complex"),
        (np.array(["a"]), "strings"),
        (np.array([b"a"]), "strings"),
        (np.zeros(2, [("a", "f4")]), "structured"),
        (np.zeros(2, "M8[s]"), "dates"),
        (object_array([[1], [2, 3]]), "Python objects"),
        (np.array([2**63], "u8"), "too large for int64"),
    ],
)
def test_other_types_are_refused_by_name(probe, tmp_path, array, cause):
    np.savez(tmp_path / "in.npz", odd=array)
    message = probe.refusal("copy-npz", "in.npz", "out.npz")
    assert "in.npz: odd.npy" in message
    assert cause in message


@pytest.mark.parametrize("shape", [(10**9,), (10**6, 10**6), (2**62, 2**62), (0, 2**62, 4), (1,)])
@pytest.mark.parametrize("method", [None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_header_that_lies(probe, tmp_path, shape, method):
    content = npy_header("<f4", shape) + bytes(64)
    if method is None:
        (tmp_path / "lie").write_bytes(content)
    else:
        with zipfile.ZipFile(tmp_path / "lie", "w", method) as archive:
            archive.writestr("x.npy", content)
    message = probe.refusal("copy-npy" if method is None else "copy-npz", "lie", "out")
    assert message.startswith("lie: ")
    assert "header" in message


@pytest.mark.parametrize("stated", [100, 1000, 2**31])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_index_that_lies(probe, tmp_path, stated, method):
    with zipfile.ZipFile(tmp_path / "in.npz", "w", method) as archive:
        archive.writestr("x.npy", npy_bytes(sample("f4", (100,))))
        archive.filelist[0].file_size = stated
    assert probe.refusal("copy-npz", "in.npz", "out.npz").startswith("in.npz: ")


def test_a_compression_bomb(probe, tmp_path):
    np.savez_compressed(tmp_path / "in.npz", x=np.zeros(110_000_000, "u1"))
    assert "compression bomb" in probe.refusal("copy-npz", "in.npz", "out.npz")


def test_other_zip_methods_are_refused(probe, tmp_path):
    with zipfile.ZipFile(tmp_path / "in.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", npy_bytes(np.zeros(3)))
    assert "method 12" in probe.refusal("copy-npz", "in.npz", "out.npz")


def write_pickle(probe, rows, content):
    (probe.folder / "in.npy").write_bytes(npy_header("|O", (rows,)) + content)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickle_protocols(probe, protocol):
    shared = [5, 6]
    rows = [[], [7], [0, 255, 256, 65535, 65536, -1, 2**31 - 1, -(2**31)], shared, shared]
    rows += [list(range(40_000)), *([i] for i in range(1200))]
    rows.append(rows[-1])  # Recalled by a four-byte key.
    content = pickle.dumps(object_array(rows), protocol)
    for variant in (content, pickletools.optimize(content)):
        write_pickle(probe, len(rows), variant)
        assert probe("lists", "in.npy") == rows


def test_pickle_as_python_2_writes_it(probe):
    content = (
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\nq\x01cnumpy\nndarray\nq\x02K\x00\x85U\x01b"
        b"\x87Rq\x03(K\x01\x8a\x01\x02\x85cnumpy\ndtype\nq\x04U\x02O8K\x00K\x01\x87Rq\x05(K\x03"
        b"U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK?tb\x89]q\x06(]q\x07(M\xeeYK\x06\x8a\x00"
        b"\x8a\x01\xfeJ\xcf \x01\x00e]q\x08K\tae" + b"tb."
    )
    expected = pickle.loads(content, encoding="latin1").tolist()
    assert expected == [[23022, 6, 0, -2, 73935], [9]]
    write_pickle(probe, 2, content)
    assert probe("lists", "in.npy") == expected


def test_a_pickle_is_never_run(probe, tmp_path):
    write_pickle(probe, 1, b"\x80\x02cos\nmkdir\nX\x03\x00\x00\x00ran\x85R.")
    assert "'os.mkdir'" in probe.refusal("lists", "in.npy")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("rows", "stated", "cause"),
    [
        ([[1], [2.5]], 2, "not an array of lists of integers"),
        ([[1], [[2]]], 2, "not an array of lists of integers"),
        ([[1], "text"], 2, "not an array of lists of integers"),
        ([[2**40]], 1, "more than 32 bits"),
        ([[1]], 10**12, "the header says 1000000000000"),
        ([[1] * 100_000] * 10_000, 10_000, "over 25000000 integers"),
    ],
)
def test_other_pickles_are_refused(probe, rows, stated, cause):
    write_pickle(probe, stated, pickle.dumps(object_array(rows), 4))
    assert cause in probe.refusal("lists", "in.npy")


@pytest.mark.parametrize("unit", [b"]", b"(", b"N", b"(" + b"N" * 1000 + b"t"], ids=len)
def test_a_pickle_of_endless_objects(probe, unit):
    write_pickle(probe, 1, unit * (2_000_000 // len(unit)))
    assert "over 500000 objects" in probe.refusal("lists", "in.npy")


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_json_agrees_with_python(probe, tmp_path, ensure_ascii):
    random = np.random.default_rng(0)
    value = {
        "z": [float("nan"), float("inf"), float("-inf"), -0.0, 1.0, 1e22, 5e-324, -(2**63)],
        "a": {"NaN": 'Infinity "E" \\', "é😀\n\x00": [None, True, {}, []]},
        "floats": np.frombuffer(random.bytes(8000), "f8").tolist(),
    }
    (tmp_path / "in.json").write_text(json.dumps(value, ensure_ascii=ensure_ascii), "utf-8")
    assert json.dumps(probe("json", "in.json")) == json.dumps(value)
