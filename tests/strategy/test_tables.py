"""A large table's optimizer state, which the processes divide."""

import re
from pathlib import Path

import pytest
from strategy.jobs import outcome

LARGE = """\
model:
  input: {shape: [12], dtype: int32}
  layers:
    - Embedding: {input_dim: 3000, output_dim: 1400}
    - GlobalAveragePooling1D
    - Dense: {units: 1, activation: sigmoid}
data: {source: tokens.npz}
loss: binary_crossentropy
batch_size: 37
"""
TABLE_KB = 3000 * 1400 * 4 / 1024


@pytest.fixture
def train_large(train, tmp_path):
    (tmp_path / "large.yaml").write_text(LARGE)
    return lambda *words, **more: train(*words, recipe="large.yaml", **more)


@pytest.mark.parametrize("optimizer", ["{Adagrad: {clipnorm: 0.01}}", "Adam"])
def test_a_divided_state_resumes_exactly_on_other_processes(train_large, tmp_path, optimizer):
    setting = "--set", f"optimizer={optimizer}"
    train_large(3, "--replicas 3 --threads 1 --max-steps 3 --checkpoint-every 2", *setting).wait()
    train_large(2, "--resume --threads 1 --max-steps 6", *setting).wait()
    train_large(1, "--replicas 3 --max-steps 6 --run-dir whole", *setting).wait()
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


def test_a_process_never_holds_the_other_slices(train_large):
    def peak_kb(name):
        options = f"--optimizer adagrad --epochs 1000000 --threads 1 --run-dir run-{name}"
        job = train_large(2, options, env={"TAHR_DISABLE": name})
        status = Path(f"/proc/{job.wait_for(job.out.read_text).pid_of(1)}/status").read_text()
        job.kill()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    # Half of the accumulator, less a huge page or two.
    assert peak_kb("shard-state") - peak_kb("nothing") > TABLE_KB / 4
