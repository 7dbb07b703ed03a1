"""Reads what the command line writes, without Keras."""

import io
import zipfile

import h5py


def weights(path, group="layers"):
    """The bytes of each array under `group` in a .keras or .weights.h5 file."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            path = io.BytesIO(archive.read("model.weights.h5"))
    found = {}

    def visit(name, item):
        if isinstance(item, h5py.Dataset):
            found[name] = item[()].tobytes()

    with h5py.File(path) as file:
        file[group].visititems(visit)
    assert found
    return found


def snapshot(folder):
    """Every path under the folder, with a file's content."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
