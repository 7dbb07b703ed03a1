"""Fixtures for every test, and an environment that keeps tests away from the user's files."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def has_sanitizers():
    return Path(os.environ.get("TAHR_BIN", "")).parent.name == "sanitizers"


def pytest_configure(config):
    # Not a fixture: Keras reads these when it is imported, while tests are being collected.
    home = tempfile.mkdtemp(prefix="tahr-home-")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    for name in ("TAHR_BIN", "TAHR_DATA"):
        if os.environ.get(name):
            os.environ[name] = str(Path(os.environ[name]).resolve())
    # No test may find the user's own object store.
    for name in [name for name in os.environ if name.startswith(("AWS_", "S3_", "MODEL_BASE_"))]:
        del os.environ[name]
    os.environ.update(
        HOME=home,
        XDG_CACHE_HOME=f"{home}/.cache",
        KERAS_HOME=f"{home}/.keras",
        KERAS_BACKEND="jax",
        JAX_PLATFORMS="cpu",
    )
    if has_sanitizers():
        os.environ.update(
            ASAN_OPTIONS="allocator_may_return_null=1",  # HDF5 asks for what a damaged file names.
            LSAN_OPTIONS=f"suppressions={ROOT}/tests/leaks.supp:print_suppressions=0",
            # Open MPI leaks in modules that it then unloads, which no suppression can name.
            OMPI_MCA_orte_fork_agent="env LSAN_OPTIONS=detect_leaks=0",
        )
    # libcurl refuses a proxy of an unknown scheme before it opens a connection, so only a test's
    # own loopback server can be downloaded from.
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        os.environ[name] = "offline://tests"
    os.environ["no_proxy"] = "127.0.0.1,localhost"


class Program:
    """Runs a built program. `status` is the exit status to insist on, or None for any."""

    def __init__(self, path, folder):
        self.path = path
        self.folder = folder

    def __fspath__(self):
        return str(self.path)

    def __str__(self):
        return str(self.path)

    def __call__(self, *arguments, status=0, env=None, cwd=None, timeout=600):
        result = subprocess.run(
            [self.path, *map(str, arguments)],
            cwd=cwd or self.folder,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if status is not None:
            assert result.returncode == status, f"{result.args}\n{result.stdout}\n{result.stderr}"
        return result

    def events(self, *arguments, **options):
        """Runs with --json, and returns the parsed lines."""
        lines = self(*arguments, "--json", **options).stdout.splitlines()
        return [json.loads(line) for line in lines]


@pytest.fixture(scope="session")
def repository():
    return ROOT


@pytest.fixture(scope="session")
def bin_folder():
    return Path(os.environ.get("TAHR_BIN") or ROOT / "build/release/bin")


@pytest.fixture(scope="session")
def without_sanitizers():
    """For tests that limit a program's memory, or load the library into another program."""
    if has_sanitizers():
        pytest.skip("cannot run with the sanitizers")


@pytest.fixture(scope="session")
def program(bin_folder, tmp_path_factory):
    """program("name") is that built program, run in a temporary folder."""

    def find(name, folder=None):
        path = bin_folder / name
        if not path.is_file():
            pytest.fail(f"{path} is not built: run ./dev test, or set TAHR_BIN", pytrace=False)
        return Program(path, folder or tmp_path_factory.mktemp(name))

    return find


@pytest.fixture
def tahr(program, tmp_path):
    """The command line, run in the test's tmp_path: tahr("summary", model).stdout."""
    return program("tahr", tmp_path)


@pytest.fixture(scope="session")
def data_folder():
    """data_folder("mnist") is that part of $TAHR_DATA. The test is skipped without it."""

    def find(name=""):
        root = os.environ.get("TAHR_DATA")
        if not root:
            pytest.skip(f"needs '{name}' from a data folder, and TAHR_DATA is not set")
        if not (Path(root) / name).exists():
            pytest.skip(f"TAHR_DATA ({root}) has no '{name}'")
        return Path(root) / name

    return find
