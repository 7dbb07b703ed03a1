import shutil

import numpy as np
import pytest
from strategy.jobs import LINEAR, NORMALIZING, RECURRENT, Job, launcher


@pytest.fixture(autouse=True)
def recipes(tmp_path):
    """linear.yaml, and normalizing.yaml and recurrent.yaml, whose last batch has two rows."""
    random = np.random.default_rng(0)
    x = random.normal(size=(113, 8, 8, 1)).astype("float32")
    np.savez(tmp_path / "images.npz", x=x, y=x[:, :3].mean(axis=(2, 3)).argmax(axis=1))
    tokens = random.integers(1, 3000, (113, 12)) * (
        np.arange(12) >= random.integers(0, 9, (113, 1))
    )
    np.savez(tmp_path / "tokens.npz", x=tokens, y=tokens[:, -1] % 2)
    points = random.normal(size=(256, 2)).astype("float32")
    np.savez(tmp_path / "linear.npz", x=points, y=points @ np.float32([3, -2]) + 1)
    (tmp_path / "linear.yaml").write_text(LINEAR)
    (tmp_path / "normalizing.yaml").write_text(NORMALIZING)
    (tmp_path / "recurrent.yaml").write_text(RECURRENT)


@pytest.fixture
def launch(tmp_path):
    """Starts a command in tmp_path. Whatever is left running is killed."""
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun, from Open MPI")
    jobs = []

    def start(*command, env=None):
        env = {"OMPI_MCA_orte_tmpdir_base": str(tmp_path), **(env or {})}
        jobs.append(Job(command, tmp_path, env))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()


@pytest.fixture
def train(launch, tahr):
    """train(3, "--epochs 2") starts that on three processes, by default with the folder `run`."""

    def start(processes, options="", *more, recipe="normalizing.yaml", env=None):
        words = ["train", recipe, "--json", "--run-dir", "run", *options.split(), *more]
        return launch(*launcher(processes), tahr, *words, env=env)

    return start
