"""Keras 3 on TensorFlow, tf.data, strings and tf-keras, in the environment that has them."""

import json
import os
import subprocess
from pathlib import Path

import pytest


def test_the_cases_that_need_tensorflow(repository, tmp_path):
    python = Path(os.environ.get("TAHR_TF_PYTHON") or repository / ".cache/tf-keras/bin/python")
    if not python.exists():
        pytest.skip(f"needs TensorFlow in {python}: run ./dev test, or set TAHR_TF_PYTHON")
    done = subprocess.run(
        [python, "-m", "python.with_tensorflow"],
        cwd=tmp_path,
        env=os.environ | {"KERAS_BACKEND": "tensorflow"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(results) == 55
    failures = [f"{result['case']}: {result['failure']}" for result in results if result["failure"]]
    assert not failures, "\n".join(failures)
