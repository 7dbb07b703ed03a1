"""Writes a first corpus for each fuzzer: python tests/fuzz/seeds.py FOLDER."""

import base64
import gzip
import io
import json
import pickle
import struct
import sys
import zlib
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


def saved(save, *arrays, **options):
    file = io.BytesIO()
    save(file, *arrays, **options)
    return file.getvalue()


def npy():
    values = np.arange(12).reshape(2, 3, 2)
    types = "? i1 u1 <i2 >u2 <i4 >u4 <i8 <u8 <f2 <f4 >f8 <c8 S2 i4,f4"
    for dtype in types.split():
        yield saved(np.save, values.astype(dtype))
    for version in (1, 2, 3):
        yield saved(np.lib.format.write_array, values.T, version=(version, 0))
    yield gzip.compress(saved(np.save, values))
    yield saved(np.savez, x=values, y=values[:, 0, 0])
    yield saved(np.savez_compressed, x=values)


def idx():
    for code, dtype in {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}.items():
        plain = struct.pack(">HBBII", 0, code, 2, 2, 3) + np.arange(6).astype(dtype).tobytes()
        yield from (plain, gzip.compress(plain))


def pickles():
    repeated = [7, 300]
    lists = np.array([[1, 70000, -2], [], repeated, repeated], dtype=object)
    header = {"descr": "|O", "fortran_order": False, "shape": lists.shape}
    for protocol in (2, 3, 4, 5):
        yield saved(np.lib.format.write_array_header_1_0, header) + pickle.dumps(lists, protocol)


def csv():
    tables = [
        "Title,,\n\n,a,b,label\r\n0,1.5,-2e3,cat\r\n1,2.125,True,Dog\r\n2,3,4,dog\r\n3,3,4,eel\r\n",
        "day;a;b;y\n" + "2024-01-31;1.234,5;1 000;1,250\n" * 6 + "31 Jan 2024 9:30 PM;1;2;3\n",
        'text\tlabel\n"Café, ""ΟΔΟΣ""\nİ"\t1\n"Jaws" is long\t0\nfine\t2\n',
    ]
    for table in tables:
        for choice in (0, 3, 4, 8, 0x50, 0x63, 0xA0, 0xD4):
            yield bytes([choice]) + table.encode()
        yield b"\0" + table.encode("utf-16")
        yield b"\0" + gzip.compress(table.encode("cp1252", "replace"))


def recipe():
    yield from (path.read_bytes() for path in sorted(ROOT.glob("recipes/*.yaml")))
    text = "a: &a {b: [1, 1/2, 0x1f, '3', ~]}\nc: {<<: *a, d: '${D:-é}'}\ne: !!str |\n  $${f}\n"
    yield from (text.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252"))


def aws_profile():
    text = "[default]\r\nregion=a\r\n# b\n[ profile work ]\nRegion = c\ns3 =\n  style = path"
    yield from (text.encode(encoding) for encoding in ("utf-8-sig", "utf-16"))


def small_parsers():
    heap = b"GCOL\1\0\0\0" + struct.pack("<QHHIQ8s", 56, 1, 0, 0, 5, b"dense") + bytes(16)
    columns = [
        {"name": "a", "kind": "category", "flag": True, "values": ["blue", "red"]},
        {"name": "b", "kind": "date", "order": "dmy", "values": ["year", "month"], "median": 9},
    ]
    packed = b"2." + base64.urlsafe_b64encode(zlib.compress(b"{}")).rstrip(b"=")
    heap_file = 2 * struct.pack("<IQI", 5, 32, 1) + heap
    url = b"s3://user:key@bucket/a//b/../c%20d/"
    seeds = (
        heap_file,
        bytes(16),
        packed,
        b"tahr_preprocessing_0." + packed,
        json.dumps(columns).encode(),
        url,
    )
    yield from (bytes([choice]) + seed for choice, seed in enumerate(seeds))


def keras_config():
    """Old configs. A corpus gains from the config.json of any .keras file, with its version."""

    def layer(kind, *inputs, **options):
        config = {"name": kind, "trainable": True, **options}
        calls = [[[name, 0, 0, {}] for name in inputs]] if inputs else []
        return {"class_name": kind, "name": kind, "config": config, "inbound_nodes": calls}

    def model(version, kind, config):
        optimizer = {"class_name": "RMSprop", "config": {"lr": 0.1, "decay": 0.5}}
        compiled = {"optimizer_config": optimizer, "loss": "mse", "metrics": ["acc"]}
        whole = {"class_name": kind, "config": config, "compile_config": compiled}
        return json.dumps({**whole, "keras_version": version}).encode()

    shape = {"batch_input_shape": [None, 4, 2]}
    gru = layer("GRU", units=2, recurrent_activation="hard_sigmoid", return_sequences=True)
    dense = layer("Dense", units=2, activation=layer("LeakyReLU", alpha=0.1))
    chain = [layer("Bidirectional", layer=gru, **shape), layer("TimeDistributed", layer=dense)]
    yield model("2.1.2", "Sequential", chain)
    node = {"op": "Mean", "attr": {"keep_dims": {"b": True}}}
    layers = [
        layer("InputLayer", **shape),
        layer("Sequential", "InputLayer", layers=chain),
        layer("TFOpLambda", "Sequential", function="nn.relu"),
        layer("TensorFlowOpLayer", "TFOpLambda", node_def=node, constants={"1": 1}),
        layer("Merge", "TensorFlowOpLayer", "InputLayer", mode="concat", concat_axis=1),
    ]
    ends = {"input_layers": [["InputLayer", 0, 0]], "output_layers": [["Merge", 0, 0]]}
    yield model("2.3.0-tf", "Model", {"layers": layers, **ends})


if __name__ == "__main__":
    fuzzers = {"csv": csv, "idx": idx, "npy": npy, "pickle": pickles, "recipe": recipe}
    fuzzers |= {"aws_profile": aws_profile, "keras_config": keras_config}
    fuzzers |= {"small_parsers": small_parsers}
    for name, seeds in fuzzers.items():
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (folder / f"seed-{number}").write_bytes(seed)
