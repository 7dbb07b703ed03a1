"""The manual's examples run as they are written, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from recipe.test_object_store import store  # noqa: F401

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
ROWS = 12

# tests/packages/check installs the packages.
NOT_RUN = {"install.md"}

Block = namedtuple("Block", "language code line")


def blocks_of(page, *languages):
    text = PAGES[page].read_text()
    return [
        Block(found[1], found[2], text.count("\n", 0, found.start()) + 2)
        for found in FENCE.finditer(text)
        if found[1] in languages or not languages
    ]


def pages_with(*languages):
    return [page for page in PAGES if page not in NOT_RUN and blocks_of(page, *languages)]


# By key, so that it can complete a part of a recipe.
RECIPE = {
    "model": "{input: [8, 8, 3], layers: [Flatten, {Dense: {units: 1, activation: sigmoid}}]}",
    "data": "{source: pets, scale: 1/255}",
    "loss": "binary_crossentropy",
}

PERCEPTRON = """\
model: {input: [8], layers: [{Dense: {units: 3, activation: softmax}}]}
data: rows.npz
loss: sparse_categorical_crossentropy
"""

VGG = """\
model:
  input: [null, null, 3]
  layers:
    - Conv2D: {filters: 2, kernel_size: 3, strides: 4, name: block5_conv1}
    - MaxPooling2D: {name: block5_pool}
    - GlobalMaxPooling2D
    - Dense: {units: 1}
data: {source: pets, scale: 1/255}
loss: mse
"""


def as_yaml(keys):
    return "".join(f"{key}: {value}\n" for key, value in keys.items())


def write_named_sets(folder, random):
    images = random.integers(256, size=(ROWS, 28, 28), dtype="uint8")
    reviews = np.empty(ROWS, object)
    reviews[:] = [random.integers(1, 12000, size=5 + row).tolist() for row in range(ROWS)]
    for name, x in (("mnist", images), ("fashion-mnist", images), ("imdb", reviews)):
        y = np.arange(ROWS) % 2
        (folder / name).mkdir(parents=True)
        np.savez(folder / name / f"{name}.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    (folder / "imdb/imdb_word_index.json").write_text('{"the": 1, "film": 2}')


def write_data(folder, random):
    x, y = random.normal(size=(60, 8)).astype("float32"), np.arange(60) % 3
    np.savez(folder / "rows.npz", x=x, y=y)
    np.save(folder / "new.npy", x)

    for name in ("pets/cats", "pets/dogs", "new-photos"):
        (folder / name).mkdir(parents=True)
        for number in range(ROWS // 2):
            pixels = random.integers(256, size=(16, 16, 3), dtype="uint8")
            Image.fromarray(pixels).save(folder / name / f"{number}.jpg")

    species = np.array(["setosa", "versicolor", "virginica"])[y]
    reviews = [("A dull film", "negative"), ("A wonderful film", "positive")] * (ROWS // 2)
    for name, header, rows in (
        ("iris.csv", "a,b,c,d,species", np.column_stack([x[:, :4], species])),
        ("table.csv", "a,b,c,d,e,f,g,h,kind", np.column_stack([x, species])),
        ("load.csv", "load,heat,wind", x[:, :3]),
        ("reviews.csv", "review,sentiment", reviews),
        ("more-reviews.csv", "review,sentiment", reviews),
    ):
        np.savetxt(folder / name, rows, "%s", ",", header=header, comments="")


def write_models(tahr, folder):
    for recipe, output in ((PERCEPTRON, "model.keras"), (VGG, "vgg16.h5")):
        (folder / "recipe.yaml").write_text(recipe)
        tahr("train", "recipe.yaml", "--output", output)
    shutil.rmtree(folder / "runs")
    (folder / "recipe.yaml").write_text(as_yaml(RECIPE))
    tahr("export", "model.keras", "--to", "old.h5")
    tahr("export", "model.keras", "--format", "weights", "--to", "weights.h5")
    with zipfile.ZipFile(folder / "model.keras") as archive:
        (folder / "model.json").write_bytes(archive.read("config.json"))


@pytest.fixture(scope="module")
def stand_ins(program, tmp_path_factory):
    """Tiny versions of the files that the pages suppose a reader to have."""
    folder = tmp_path_factory.mktemp("reader")
    random = np.random.default_rng(0)
    write_named_sets(folder / "named", random)
    write_data(folder, random)
    write_models(program("tahr", folder), folder)
    shutil.copytree(ROOT / "recipes", folder / "recipes")
    return folder


@pytest.fixture
def desk(stand_ins, bin_folder, tmp_path, monkeypatch):
    """Makes a copy of those the current folder, with tahr and this Python on the path."""
    shutil.copytree(stand_ins, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for folder in Path(sys.executable).parent, bin_folder:
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(bin_folder.parent / "python"))
    monkeypatch.syspath_prepend(bin_folder.parent / "python")
    for name, value in {
        "TAHR_DATA": tmp_path / "named",
        "TAHR_OFFLINE": 1,
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
        "OMPI_MCA_orte_tmpdir_base": tmp_path,
    }.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def bucket(request, monkeypatch):
    running = request.getfixturevalue("store")
    running.client().make_bucket(bucket_name="models")
    for name, value in running.environment.items():
        monkeypatch.setenv(name, value)


def run(*command):
    """An example must not even draw a warning."""
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0 and "warning" not in result.stderr.lower(), (
        f"{command}\n{result.stdout}\n{result.stderr}"
    )


def run_shell(code):
    if "mpirun" in code and not shutil.which("mpirun"):
        pytest.skip("needs mpirun, from Open MPI")
    run("bash", "-e", "-o", "pipefail", "-c", code)


def run_yaml(code):
    if named := re.match(r"# (\S+\.yaml)\n", code):
        Path(named[1]).write_text(code)
        return
    keys = re.findall(r"^(\w+):", code, re.M)
    if "model" in keys and "data" not in keys:
        Path("example.yaml").write_text(code)
        run("tahr", "summary", "example.yaml")
    else:
        lacking = {key: value for key, value in RECIPE.items() if key not in keys}
        Path("example.yaml").write_text(code + as_yaml(lacking))
        run("tahr", "train", "example.yaml", "--epochs", "1")


@pytest.fixture
def script(without_sanitizers, desk):
    """The names that a reader's own script has by the time that it trains."""
    import jax
    import keras

    jax.config.update("jax_disable_most_optimizations", True)  # Each program runs once.
    rows = np.load("rows.npz")
    yield {"model": keras.saving.load_model("model.keras"), "x": rows["x"], "y": rows["y"]}
    jax.config.update("jax_disable_most_optimizations", False)


def save_script(name, code):
    # Keras would refuse a tiny mnist.npz for its hash.
    tiny = "[(numpy.ones((4, 28, 28), 'uint8'), numpy.arange(4))] * 2"
    Path(name).write_text("import numpy\n" + code.replace("keras.datasets.mnist.load_data()", tiny))


@pytest.mark.parametrize("page", pages_with("sh", "yaml", "python"))
def test_the_examples_run(page, desk, request):
    if any("s3://" in block.code for block in blocks_of(page, "sh")):
        request.getfixturevalue("bucket")
    for language, code, line in blocks_of(page):
        if language == "sh":
            run_shell(code)
        elif language == "yaml":
            run_yaml(code)
        elif language == "python" and (named := re.match(r"# (\S+\.py)\n", code)):
            request.getfixturevalue("without_sanitizers")
            save_script(named[1], code)
        elif language == "python":
            names = request.getfixturevalue("script")
            exec(compile("\n" * (line - 1) + code, PAGES[page], "exec"), names)


def as_branch_of_main(page):
    """Each block opens a scope inside that of the one before."""
    blocks = blocks_of(page, "cpp")
    body = "".join(f'{{\n#line {line} "{page}"\n{code}' for _, code, line in blocks)
    return f'if (page == "{page}") {body} return 0; {"}" * len(blocks)}\n'


@pytest.fixture(scope="module")
def cpp_examples(without_sanitizers, bin_folder, tmp_path_factory):
    """One program for all the pages, since most of the cost is in parsing the headers."""
    folder = tmp_path_factory.mktemp("cpp")
    (folder / "main.cc").write_text(
        "#include <tahr/tahr.h>\n#include <algorithm>\n#include <cmath>\n#include <iostream>\n"
        "using namespace tahr;\n"
        "int main(int, char** words) { const std::string page = words[1];\n"
        f"{''.join(map(as_branch_of_main, pages_with('cpp')))} return 1; }}"
    )
    lib = bin_folder.parent / "lib"
    flags = ["-std=c++20", f"-I{ROOT}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-ltahr"]
    flags.append("-Wl,--allow-shlib-undefined")  # Its oneDNN may need a newer libstdc++.
    run(os.environ.get("CXX", "c++"), folder / "main.cc", *flags, "-o", folder / "main")
    return folder / "main"


@pytest.mark.parametrize("page", pages_with("cpp"))
def test_the_cpp_examples_run(page, cpp_examples, desk):
    run(cpp_examples, page)


def test_no_example_escapes_by_its_fence():
    languages = {block.language for page in pages_with() for block in blocks_of(page)}
    assert languages == {"sh", "yaml", "python", "cpp"}


def prose_of(path):
    return FENCE.sub("", path.read_text())


def links_of(path):
    prose = re.sub(r"`[^`\n]*`|^    .*", "", prose_of(path), flags=re.M)
    return re.findall(r'(?:\]\(|src=")([^)"]+)', prose)


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.M)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


def resolves(link, page):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_link_resolves():
    links = [(link, page) for page in PAGES.values() for link in links_of(page)]
    assert any("#" in link for link, _ in links)
    assert [
        f"{page.name}: {link}"
        for link, page in links
        if "://" not in link and not resolves(link, page)
    ] == []


def test_the_readme_lists_every_page():
    listed = {Path(link).name for link in links_of(PAGES["README.md"])}
    assert set(PAGES) - listed == {"README.md"}
