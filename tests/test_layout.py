"""What each folder may include."""

import re

import pytest

# A room includes only itself and rooms in the rows above its own.
ROWS = [
    ["core"],
    ["graph", "storage", "collective"],
    ["backend", "nn", "data"],
    ["formats", "strategy"],
    ["train"],
    ["recipe"],
]
ROW_OF = {room: number for number, row in enumerate(ROWS) for room in row}


def includes(folder):
    """(file, opening bracket, included path) for the C++ files under the folder."""
    for file in sorted(folder.rglob("*")):
        if file.suffix in (".h", ".cc"):
            for found in re.finditer(r'^\s*#\s*include\s*([<"])([^>"]+)', file.read_text(), re.M):
                yield file, found[1], found[2]


def may_include(room, bracket, path):
    if bracket == "<" and not path.startswith("tahr/"):
        return path.split("/")[0] not in ROW_OF
    other = path.removeprefix("tahr/").split("/")[0]
    if other not in ROW_OF:
        return other == "hwy"  # Highway's per-target headers are included in quotes.
    return ".." not in path and (other == room or ROW_OF[other] < ROW_OF[room])


def test_the_rule_itself():
    assert may_include("nn", '"', "graph/ops.h")
    assert may_include("nn", "<", "tahr/nn/model.h")
    assert may_include("core", "<", "fmt/core.h")
    assert not may_include("nn", '"', "backend/backend.h")
    assert not may_include("core", "<", "tahr/train/fit.h")
    assert not may_include("core", "<", "graph/ops.h")
    assert not may_include("core", '"', "../graph/ops.h")
    assert not may_include("recipe", "<", "tahr/tahr.h")


@pytest.mark.parametrize("tree", ["src", "include/tahr"])
def test_rooms_include_only_from_rows_above(repository, tree):
    rooms = [folder for folder in (repository / tree).iterdir() if folder.is_dir()]
    assert rooms
    assert {room.name for room in rooms} <= set(ROW_OF)
    assert [
        f"{file.relative_to(repository)} includes {path}"
        for room in rooms
        for file, bracket, path in includes(room)
        if not may_include(room.name, bracket, path)
    ] == []


def test_public_headers_include_only_each_other_and_the_standard_library(repository):
    root = repository / "include"
    found = list(includes(root))
    assert found
    assert [
        f"{file.relative_to(repository)} includes {path}"
        for file, _, path in found
        if not re.fullmatch(r"[a-z_]+", path)
        and not (path.startswith("tahr/") and (root / path).is_file())
    ] == []
