"""One script, alone and under the real mpirun."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from hosts import MPIRUN


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun, from Open MPI")
def test_two_processes_give_what_one_gives_with_two_replicas(tmp_path):
    def run(name, *launcher):
        command = [*launcher, sys.executable, "-m", "python.job", name]
        env = os.environ | {
            "OMPI_MCA_orte_tmpdir_base": str(tmp_path),
        }
        env["KERAS_BACKEND"] = "numpy"  # Keras computes nothing here, so it need not compile.
        # A process that has failed does not close MPI, and the launcher then ends the others.
        env["OMPI_MCA_orte_abort_on_non_zero_status"] = "0"
        env["OMPI_MCA_orte_allowed_exit_without_sync"] = "1"
        env["PRTE_MCA_prte_allowed_exit_without_sync"] = "1"  # Open MPI 5.
        done = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("Epoch 1/3") == 1
        return [json.loads(file.read_text()) for file in sorted(tmp_path.glob(f"{name}*.json"))]

    (alone,) = run("alone")
    first, second = run("two", *MPIRUN, "-np", "2")
    assert second.pop("failure") == "KeyError: 'its own'"
    assert first.pop("failure").endswith("rank 1: KeyError: 'its own'")
    assert first == second
    for name in ("pair", "pair of shards"):
        losses = first[name]["history"]["loss"]
        assert len(losses) == 150
        assert losses[-1] < losses[0] / 100
    # A row moves its weight by 1 over the number of rows in its step: 4, 3 and 1, or 2 and 1.
    for kind in ("arrays", "stream"):
        uneven, empty = first["shards"][f"uneven {kind}"], first["shards"][f"empty {kind}"]
        assert uneven["weights"] == pytest.approx([1 / n for n in (4, 4, 3, 3, 1, 4, 4, 3)])
        assert empty["weights"] == [0.5, 0.5, 1, 0, 0, 0, 0, 0]
        assert empty["history"].pop("val_loss") == pytest.approx([0.5 / 3])
        assert empty["history"] == {"loss": [1], "rows": [3], "val_rows": [3]}
    assert len(alone["sync"]["history"]["loss"]) == 2
    assert alone["metric"]["history"]["rows"] == alone["metric"]["history"]["val_rows"] == [11] * 3
    for name, result in alone.items():
        assert first[name] == result, name
