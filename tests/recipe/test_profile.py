"""--profile and `tahr profile`. Only counts and sums are checked, never speeds."""

import contextlib
import json
import re
import sqlite3

import pytest

KINDS = ["input", "compute", "communication", "waiting", "other"]
HOSTILE = "x'); DROP TABLE spans; --\"\\"


def query(run, sql):
    with contextlib.closing(sqlite3.connect(run / "profile.sqlite")) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute(sql).fetchall()
        database.commit()
        return rows


def column(run, sql):
    return [row[0] for row in query(run, sql)]


def test_a_profile_names_the_layers_and_the_circumstances(train, tmp_path):
    run = tmp_path / "run"
    name = f"model.layers.0.Dense.name={json.dumps(HOSTILE)}"
    result = train("--profile --epochs 2 --validation-split 0.1 --set", name)
    *_, profile, last = map(json.loads, result.stdout.splitlines())
    assert (profile["event"], last["event"]) == ("profile", "evaluate")
    layers = {layer["layer"]: layer for layer in profile["layers"]}
    for layer in (HOSTILE, "dense"):
        assert layers[layer]["forward"] > 0 and layers[layer]["update"] > 0
    assert layers["dense"]["backward"] > 0
    assert {"load", "compile", "validate", "checkpoint"} <= {s["name"] for s in profile["stages"]}

    facts = dict(map(tuple, query(run, "SELECT * FROM metadata")))
    assert "train small.yaml" in facts["command"] and facts["cpu"] and facts["cores"] > 0
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", facts["time"])
    assert re.fullmatch("[0-9a-f]{40}|", facts["git_commit"] or "")

    trace = json.loads((run / "trace.json").read_text())["traceEvents"]
    spans = [event for event in trace if event["ph"] == "X"]
    assert [len(spans)] == column(run, "SELECT count(*) FROM spans")
    assert [span["args"]["step"] for span in spans if span["name"] == "step"] == [1, 2, 3, 4]
    assert any(span["name"].startswith(HOSTILE) for span in spans)
    (process,) = query(run, "SELECT * FROM processes")
    in_steps = sum(span["dur"] for span in spans if span["name"] == "step") / 1e6
    assert sum(process[kind] for kind in KINDS) == pytest.approx(in_steps)


def test_every_thread_is_traced(train, tmp_path):
    train("--profile --threads 2 --epochs 30 --set model.layers.0.Dense.units=20000")
    assert column(tmp_path / "run", "SELECT DISTINCT thread FROM spans WHERE pass NOT NULL") == [
        0,
        1,
    ]


def test_a_long_run_on_four_processes_leaves_a_bounded_trace(mpirun, tmp_path):
    run = tmp_path / "run"
    flags = ["--max-steps", 10_000, "--batch-size", 4, "--profile", "--run-dir", "run"]
    table = mpirun(4, "train", "small.yaml", *flags).stdout
    assert len(table.splitlines()) < 40 and all(kind in table for kind in KINDS)
    assert table.count("rank 3") == 1
    for name in ("trace.json", "profile.sqlite"):
        assert (run / name).stat().st_size < 12e6
    trace = json.loads((run / "trace.json").read_text())["traceEvents"]
    assert {event["pid"] for event in trace} == {0, 1, 2, 3}

    assert column(run, "SELECT count FROM totals WHERE name = 'step'") == [10_000] * 4
    for process in query(run, "SELECT * FROM processes"):
        assert all(process[kind] > 0 for kind in KINDS)
        sql = f"SELECT step FROM spans WHERE name = 'step' AND rank = {process['rank']}"
        assert column(run, sql) == list(range(1, 10_001, process["stride"]))


@pytest.mark.parametrize("strategy", ["sync", "pair"])
def test_a_job_over_tcp_is_profiled(mpirun, tmp_path, strategy):
    flags = ["--strategy", strategy, "--epochs", 3, "--profile", "--run-dir", "run"]
    mpirun(
        2,
        "train",
        "small.yaml",
        *flags,
        before=["--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo"],
    )
    first, second = query(tmp_path / "run", "SELECT * FROM processes")
    assert first["communication"] + second["communication"] > 0
    assert strategy == "pair" or first["communication"] == second["communication"]


def test_profiles_are_printed_and_compared(tahr, train, tmp_path):
    shown = tahr("train", "small.yaml", "--profile", "--run-dir", "a").stdout
    assert tahr("profile", "a").stdout in shown
    tahr("train", "small.yaml", "--profile", "--run-dir", "a", "--resume")
    assert tahr("profile", "a").stdout in shown

    tahr("bench", "small.yaml", "--profile", "--run-dir", "b", "--repeats", 2)
    query(tmp_path / "a", "UPDATE processes SET compute = 0.003")
    query(tmp_path / "b", "UPDATE processes SET compute = 0.009")
    compared = tahr("profile", "a", "b/profile.sqlite").stdout
    assert re.search(r"compute +1\.000 +1\.500 +\+50\.0%", compared) and "dense_1" in compared
    assert [e["processes"][0]["steps"] for e in tahr.events("profile", "a", "b")] == [3, 6]

    train()
    query(tmp_path / "b", "PRAGMA user_version = 2")
    (tmp_path / "cut").write_bytes((tmp_path / "a/profile.sqlite").read_bytes()[:5000])
    for name, words in {
        "run": "--profile",
        "none": "no such",
        "b": "version 2",
        "data.npz": "not a database",
        "cut": "malformed",
    }.items():
        errors = tahr("profile", "a", name, status=2).stderr
        assert name in errors and words in errors
