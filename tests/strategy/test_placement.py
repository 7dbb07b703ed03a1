"""Replicas define the result; processes and threads only place it."""

import json
import os

import numpy as np
import pytest
from strategy.jobs import launcher, outcome

from hosts import MPIRUN, NoHostsError, make_hosts
from scaling import count_messages, transfers


@pytest.mark.parametrize("strategy", ["sync", "sma"])
@pytest.mark.parametrize("recipe", ["normalizing.yaml", "recurrent.yaml"])
def test_four_replicas_give_the_same_bits_on_any_processes(train, tmp_path, recipe, strategy):
    outcomes = []
    for processes, threads in [(1, 1), (1, 3), (2, 2), (3, 1), (4, 1)]:
        run = f"run-{processes}-{threads}"
        options = f"--replicas 4 --strategy {strategy} --threads {threads} --run-dir {run}"
        job = train(processes, options, recipe=recipe).wait()
        assert [event["samples"] for event in job.events] == [90, 90]
        assert job.errors.count("Saved") == 1
        outcomes.append(outcome(tmp_path / run))
    assert all(found == outcomes[0] for found in outcomes)


@pytest.mark.parametrize(
    "distribute",
    [
        "{replicas: 5, compression: float16, monitor: true}",
        "{replicas: 7, accumulate: 2}",
        "{replicas: 3, strategy: adaptive}",
    ],
)
def test_so_do_the_other_settings_without_shared_memory(train, tmp_path, distribute):
    for processes in (1, 3):
        options = f"--run-dir run-{processes} --set"
        train(
            processes,
            options,
            f"distribute={distribute}",
            env={"OMPI_MCA_btl": "tcp,self", "OMPI_MCA_btl_tcp_if_include": "lo"},
        ).wait()
    assert outcome(tmp_path / "run-1") == outcome(tmp_path / "run-3")


def test_the_native_reduction_differs_only_by_rounding(train):
    ordered = train(1, "--replicas 4", recipe="recurrent.yaml").wait().events
    options = "--replicas 4 --run-dir native --set distribute.reduction=native"
    native = train(3, options, recipe="recurrent.yaml").wait().events
    assert native[-1]["val_loss"] == pytest.approx(ordered[-1]["val_loss"], rel=1e-5)


@pytest.mark.parametrize("strategy", ["sync", "pair"])
@pytest.mark.parametrize(("rows", "processes"), [(31, 3), (2, 4)])
def test_each_row_is_used_once_and_an_empty_share_weighs_nothing(
    train, tmp_path, rows, processes, strategy
):
    y = np.arange(rows, dtype="float32") + 1
    np.savez(tmp_path / "rows.npz", x=np.zeros((rows, 1), "float32"), y=y)
    (tmp_path / "fixed.yaml").write_text(
        "model: {input: [1], layers: [Dense: {units: 1}]}\n"
        "data: {source: rows.npz, validation: rows.npz}\nloss: mse\nlearning_rate: 0\n"
    )
    options = f"--batch-size 3 --epochs 2 --strategy {strategy}"
    for epoch in train(processes, options, recipe="fixed.yaml").wait().events:
        assert epoch["samples"] == rows
        assert [epoch["loss"], epoch["val_loss"]] == pytest.approx([np.mean(y**2)] * 2, rel=1e-6)


def test_early_stopping_is_one_decision_when_validation_shares_disagree(train, tmp_path):
    # Training raises the output. The first process's validation rows gain, and the second's lose.
    ones = np.ones((8, 1), "float32")
    np.savez(tmp_path / "up.npz", x=ones, y=ones)
    np.savez(tmp_path / "split.npz", x=ones, y=np.repeat([2.0, -1.0], 4))
    (tmp_path / "stop.yaml").write_text(
        "model: {input: [1], layers: [Dense: {units: 1, kernel_initializer: zeros}]}\n"
        "data: {source: up.npz, validation: split.npz}\nloss: mse\nepochs: 50\nbatch_size: 8\n"
        "optimizer: {SGD: {learning_rate: 0.05}}\ncallbacks: [EarlyStopping: {patience: 1}]\n"
    )
    losses = [event["val_loss"] for event in train(2, recipe="stop.yaml").wait().events]
    outputs = 1 - 0.8 ** np.arange(1, 5)
    assert losses == pytest.approx((outputs - 0.5) ** 2 + 2.25)


def test_evaluate_and_predict_cover_each_row_once(train, launch, tahr, tmp_path):
    train(1).wait()
    seen = []
    for processes in (1, 3):
        words = ["run/model.keras", "--data", "images.npz", "--batch-size", 10]
        scores = launch(*launcher(processes), tahr, "evaluate", *words, "--json").wait().events
        rows = launch(*launcher(processes), tahr, "predict", *words).wait().out.read_text()
        seen.append((scores, rows))
    assert seen[0] == seen[1]
    assert [event["samples"] for event in seen[1][0]] == [113]
    assert len(seen[1][1].splitlines()) == 114


def test_what_a_callback_does_on_one_process_holds_for_all(launch, program, tmp_path):
    def seen(processes):
        launch(*launcher(processes), program("job_probe"), "callbacks").wait()
        return [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(processes)]

    ((alone, reordered),) = seen(1)
    assert alone == reordered
    assert (alone["steps"], alone["rate"]) == (10, 0.0625 / 8)
    assert [epoch["own_loss"] for epoch in alone["epochs"]] == [7] * 4
    assert seen(3) == [[alone, alone]] * 3


def test_an_embeddings_traffic_follows_the_rows_touched(launch, program, tmp_path):
    launch(*launcher(4), program("job_probe"), "traffic").wait()
    sent = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(4)]
    sparse, crowded = np.sum(sent, axis=0)
    others = 6 * (40 * 64 + 64) * 4  # The Dense layer and the loss, to their owner and back.
    # Each of at most 257 rows goes to its owner once for each process that has it, then to three.
    assert 256 * 64 * 4 < sparse <= (260 + 3 * 257) * 65 * 4 + others
    assert crowded <= 6 * 400 * 64 * 4 + others


@pytest.mark.parametrize("processes", [8, 16])
def test_a_step_sends_what_the_scaling_model_counts(launch, program, tmp_path, processes):
    launch(*launcher(processes), program("job_probe"), "messages").wait()
    for rank in range(processes):
        counted = json.loads((tmp_path / f"{rank}.json").read_text())
        for on_host, (sent, messages) in zip((1, 2, 4), counted, strict=True):
            # Slices end on cache lines, and the loss travels with the gradient.
            expected = transfers(processes, on_host, [260 * 256])
            assert sent == pytest.approx(sum(expected), rel=0.003)
            assert messages == count_messages(expected)


@pytest.mark.parametrize(
    ("options", "is_kept"),
    [("", False), ("--map-by ppr:1:node", False), ("--bind-to core", True)],
)
def test_only_a_binding_that_was_asked_for_is_kept(launch, program, tmp_path, options, is_kept):
    launch(*MPIRUN, "-np", 1, *options.split(), program("job_probe"), "cores").wait()
    _, processors = json.loads((tmp_path / "0.json").read_text())
    if is_kept:
        assert processors <= 2  # A core's hardware threads.
    else:
        assert processors == len(os.sched_getaffinity(0))


def test_a_launcher_that_gives_no_size_is_recognized(launch, program, tmp_path):
    # As Open MPI 5's prterun, which sets only PMIx's variables.
    launch(*launcher(2), "env", "-u", "OMPI_COMM_WORLD_SIZE", program("job_probe"), "cores").wait()
    assert json.loads((tmp_path / "1.json").read_text())[0] == 2


def test_local_processes_divide_the_cores_and_say_so(train):
    errors = train(4).wait().errors
    assert "the 4 processes on this machine divide its cores" in errors
    threads = int(errors.split(", with ")[1].split()[0])
    assert threads <= max(1, len(os.sched_getaffinity(0)) // 4)


def test_every_strategy_works_between_hosts(train, launch, tahr, tmp_path):
    env = {"SYNCHRONIZED": "false"}
    try:
        with make_hosts(4, tmp_path) as hosts:
            for strategy in ("sync", "sma", "adaptive", "pair"):
                options = f"--strategy {strategy} --replicas 4 --epochs 3"
                words = [*hosts.mpirun(4), "-x", "SYNCHRONIZED", tahr, "train", "normalizing.yaml"]
                job = launch(*words, *options.split(), "--json", "--run-dir", strategy, env=env)
                events = job.wait().events
                assert [event["samples"] for event in events] == [90] * 3
                assert events[-1]["loss"] < events[0]["loss"]
                if strategy != "pair":
                    train(1, f"{options} --run-dir {strategy}-alone", env=env).wait()
                    assert outcome(tmp_path / strategy) == outcome(tmp_path / f"{strategy}-alone")
    except NoHostsError as error:
        pytest.skip(f"cannot make network namespaces: {error}")
