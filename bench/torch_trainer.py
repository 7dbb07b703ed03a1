"""PyTorch as a contestant.

On a GPU the rows stay in its memory, products are in TF32 and cuDNN picks its fastest kernels.
`torch-graph` replays the whole step as one CUDA graph.
"""

from collections.abc import Callable
from typing import Any

import torch

import torch_layers
import torch_models
from samples import Samples
from turns import Clock, Task

Step = Callable[[Any], Any]  # From the numbers of a batch's rows to its loss.


def _each(function: Callable[[Any], Any], arrays: Any) -> Any:
    if isinstance(arrays, dict):
        return {name: function(array) for name, array in arrays.items()}
    return None if arrays is None else function(arrays)


def _captured(step: Step, rows: Any) -> Step:
    """Needs a GPU, and batches that are all of one size."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # Tuning and the optimizer's first allocations cannot be captured.
            step(rows)
    with torch.cuda.graph(graph, stream=stream):
        loss = step(rows)

    def replay(chosen: Any) -> Any:
        rows.copy_(chosen)
        graph.replay()
        return loss

    return replay


def _train(twin: Any, data: list[Any], count: int, task: Task, clock: Clock) -> None:
    def eager(rows: Any) -> Any:
        return twin.step(*(_each(lambda array: array.index_select(0, rows), part) for part in data))

    step: Step = eager
    if task.trainer == "torch-graph":
        step = _captured(eager, torch.arange(task.batch_size, device=task.device))
    while True:
        for rows in torch.randperm(count, device=task.device).split(task.batch_size):
            loss = step(rows)
        if not loss.isfinite():  # This also waits for the device.
            raise ValueError(f"the loss is {loss}")
        clock.end_pass()


def _predict(twin: Any, x: Any, task: Task, clock: Clock) -> None:
    twin.eval()
    with torch.inference_mode():
        while True:
            torch.cat([twin(batch) for batch in x.split(task.batch_size)]).cpu()
            clock.end_pass()


def run(task: Task, rows: Samples, clock: Clock) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True
    parts = rows.x, rows.y, rows.weights
    data = [_each(lambda array: torch.from_numpy(array).to(task.device), part) for part in parts]
    twin: Any
    if task.layers:
        twin = torch_layers.Twin(task.layers, data[0][:2], task.trainer == "torch-graph")
    else:
        twin = torch_models.TWINS[task.workload]().to(
            task.device, memory_format=torch.channels_last
        )
    clock.facts = {"parameters": twin.count_parameters(), "versions": {"torch": torch.__version__}}
    if task.predicts:
        _predict(twin, data[0], task, clock)
    else:
        _train(twin, data, len(rows.x if rows.y is None else rows.y), task, clock)
