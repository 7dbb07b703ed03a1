"""A saved Keras model's twin in PyTorch, written as someone who wants it fast would write it.

Images stay channels-last in memory and sequences time-major, the layouts that oneDNN is fastest
on, and a sequence that is convolved is an image of one row. Activations work in place; the last one
is folded into the loss. On a GPU the data stays in its memory, products are in TF32, cuDNN picks
its fastest kernels, and a GraphRunner replays the whole step as one CUDA graph.

Only the layers and options that models.py uses are read.
"""

import json
import zipfile
from typing import Any

import torch
from torch import nn

from samples import Array

Config = dict[str, Any]  # As in a .keras file's config.json.

_LOSSES = {
    "sparse_categorical_crossentropy": nn.CrossEntropyLoss,
    "binary_crossentropy": nn.BCEWithLogitsLoss,
    "mean_squared_error": nn.MSELoss,
}


class _Recurrent(nn.Module):
    def __init__(self, features: int, config: Config, bidirectional: bool = False) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, config["units"], bidirectional=bidirectional)
        self.return_sequences = config["return_sequences"]

    def forward(self, x: Any) -> Any:
        sequence, (last, _) = self.lstm(x)
        return sequence if self.return_sequences else torch.cat(last.unbind(), dim=1)


class _Gru(nn.Module):
    def __init__(self, features: int, config: Config) -> None:
        super().__init__()
        self.gru = nn.GRU(features, config["units"])
        self.return_sequences = config["return_sequences"]

    def forward(self, x: Any) -> Any:
        sequence, last = self.gru(x)
        return sequence if self.return_sequences else last[0]


class _SelfAttention(nn.Module):
    """Without the scores among its results, PyTorch uses its fused kernel."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = nn.MultiheadAttention(
            config["num_heads"] * config["key_dim"], config["num_heads"]
        )

    def forward(self, x: Any) -> Any:
        return self.heads(x, x, x, need_weights=False)[0]


class _MeanOfSteps(nn.Module):
    def forward(self, x: Any) -> Any:
        return x.mean(0)


class _Residual(nn.Module):
    def __init__(self, branch: Any, shortcut: Any) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Any) -> Any:
        return self.branch(x) + self.shortcut(x)


class _Flatten(nn.Module):
    """Flattens an image in its memory's order, which needs no copy."""

    def forward(self, x: Any) -> Any:
        return x.movedim(1, -1).flatten(1)


class _RowEmbedding(nn.Module):
    """Turns tokens [batch, 1, steps] into an image of one row."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.table = nn.Embedding(config["input_dim"], config["output_dim"])

    def forward(self, x: Any) -> Any:
        return self.table(x).movedim(3, 1)


def _activation(name: str) -> Any:
    return {
        "relu": nn.ReLU(inplace=True),
        "softmax": nn.Softmax(dim=1),
        "sigmoid": nn.Sigmoid(),
        "linear": nn.Identity(),
    }[name]


def _convolution(config: Config, channels: int, filters: int, groups: int = 1) -> Any:
    window, strides, dilations = (
        (1, *config[key])[-2:] for key in ("kernel_size", "strides", "dilation_rate")
    )
    # With a stride, Keras may pad one side more. That would cost PyTorch a copy, and even padding
    # gives an odd kernel the same output size and arithmetic.
    padding = [
        dilation * (size // 2) if config["padding"] == "same" else 0
        for size, dilation in zip(window, dilations, strict=True)
    ]
    return nn.Conv2d(
        channels, filters, window, strides, padding, dilations, groups, config["use_bias"]
    )


def _module(kind: str, config: Config, x: Any) -> Any:
    match kind:
        case "Conv1D" | "Conv2D":
            return _convolution(config, x.shape[1], config["filters"])
        case "DepthwiseConv2D":
            return _convolution(config, x.shape[1], x.shape[1], groups=x.shape[1])
        case "Dense":
            return nn.Linear(x.shape[-1], config["units"])
        case "MaxPooling2D":
            padding = int(config["padding"] == "same")
            return nn.MaxPool2d(tuple(config["pool_size"]), tuple(config["strides"]), padding)
        case "Dropout":
            return nn.Dropout(config["rate"])
        case "Embedding" if x.ndim == 3:
            return _RowEmbedding(config)
        case "Embedding":
            return nn.Embedding(config["input_dim"], config["output_dim"])
        case "LSTM":
            return _Recurrent(x.shape[-1], config)
        case "Bidirectional" if config["layer"]["class_name"] == "LSTM":
            return _Recurrent(x.shape[-1], config["layer"]["config"], bidirectional=True)
        case "GRU":
            return _Gru(x.shape[-1], config)
        case "MultiHeadAttention":
            return _SelfAttention(config)
        case "LayerNormalization":
            return nn.LayerNorm(x.shape[-1], config["epsilon"])
        case "GlobalAveragePooling1D" if x.ndim == 3:
            return _MeanOfSteps()
        case "BatchNormalization":
            return nn.BatchNorm2d(x.shape[1], config["epsilon"], 1 - config["momentum"])
        case "Flatten":
            return _Flatten()
        case "GlobalAveragePooling1D" | "GlobalAveragePooling2D":
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        case "GlobalMaxPooling1D":
            return nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())
        case "ReLU" if config["max_value"] in (None, 6):
            return nn.ReLU6(inplace=True) if config["max_value"] else _activation("relu")
        case "Add":
            return _Residual(*(_chain(branch, x) for branch in config["branches"]))
    raise ValueError(f"the {kind} layer '{config['name']}' has no twin in PyTorch")


def _chain(layers: list[Config], x: Any) -> Any:
    """Runs `x` through the layers as they are made, to learn each one's input size."""
    chain = nn.Sequential()
    for layer in layers:
        config = layer["config"]
        module = _module(layer["class_name"], config, x)
        if constraint := config.get("kernel_constraint"):
            module.max_norm_of_weight = constraint["config"]["max_value"]
        chain.append(module)
        # A recurrent layer's tanh is inside its module.
        if config.get("activation", "linear") not in ("linear", "tanh"):
            chain.append(_activation(config["activation"]))
        x = module(x)
    return chain


def _layers_in_line(model: Config) -> list[Config]:
    """A functional model's layers, with the two branches of each Add moved into its config."""
    source, *layers = model["layers"]
    paths: dict[str, list[Config]] = {source["name"]: []}  # From the input to each layer.
    for layer in layers:
        argument = layer["inbound_nodes"][0]["args"][0]
        if layer["class_name"] == "Add":
            left, right = (paths[x["config"]["keras_history"][0]] for x in argument)
            fork = sum(a is b for a, b in zip(left, right, strict=False))
            layer["config"]["branches"] = left[fork:], right[fork:]
            before = left[:fork]
        else:
            before = paths[argument["config"]["keras_history"][0]]
        paths[layer["name"]] = [*before, layer]
    return paths[layers[-1]["name"]]


def _optimizer(optimizer: Config, weights: Any, capturable: bool) -> Any:
    """Fused, wherever PyTorch has a fused version."""
    config = optimizer["config"]
    rate = config["learning_rate"]
    options = {"eps": config.get("epsilon"), "capturable": capturable}
    match optimizer["class_name"]:
        case "Adadelta":
            return torch.optim.Adadelta(weights, rate, rho=config["rho"], **options)
        case "Adam":
            return torch.optim.Adam(weights, rate, fused=True, **options)
        case "RMSprop":
            return torch.optim.RMSprop(weights, rate, alpha=config["rho"], **options)
        case "SGD":
            return torch.optim.SGD(weights, rate, momentum=config["momentum"], fused=True)
    raise ValueError(f"the optimizer {optimizer['class_name']} has no twin in PyTorch")


def _arrange(batch: Any) -> Any:
    if batch.ndim == 3 and not batch.is_floating_point():
        return batch  # Tokens in a row.
    return batch.movedim(3, 1) if batch.ndim == 4 else batch.transpose(0, 1)


class Runner:
    capturable = False

    def __init__(self, model_file: str, x: Array, y: Array, batch_size: int, device: str) -> None:
        torch.manual_seed(0)
        torch.set_flush_denormal(True)
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.matmul.allow_tf32 = True
        with zipfile.ZipFile(model_file) as archive:
            model = json.loads(archive.read("config.json"))
        layers, compiled = _layers_in_line(model["config"]), model["compile_config"]
        if any(layer["class_name"] == "Conv1D" for layer in layers):
            x = x[:, None]
        self._last_activation = _activation(layers[-1]["config"].pop("activation"))
        with torch.no_grad():
            first_rows = _arrange(torch.from_numpy(x[:2]))
            self._net = _chain(layers, first_rows)
        self._net.to(device, memory_format=torch.channels_last)
        self._x, self._y = (torch.from_numpy(array).to(device) for array in (x, y))
        self._batch_size = batch_size
        self._loss = _LOSSES[compiled["loss"]]()
        self._optimizer = _optimizer(compiled["optimizer"], self._net.parameters(), self.capturable)
        self._limited = [m for m in self._net.modules() if getattr(m, "max_norm_of_weight", None)]
        # PyTorch's LSTM splits its bias into two that are added; Keras's count has one.
        self.parameters = sum(
            weight.numel()
            for name, weight in self._net.named_parameters()
            if "lstm.bias_hh" not in name
        )

    def _step(self, rows: Any) -> Any:
        self._optimizer.zero_grad()
        x, y = _arrange(self._x.index_select(0, rows)), self._y.index_select(0, rows)
        loss = self._loss(self._net(x), y)
        loss.backward()
        self._optimizer.step()
        for module in self._limited:
            module.weight.data.renorm_(p=2, dim=0, maxnorm=module.max_norm_of_weight)
        return loss.detach()

    def train(self) -> None:
        self._net.train()
        for rows in torch.randperm(len(self._x), device=self._x.device).split(self._batch_size):
            loss = self._step(rows)
        loss.item()  # Waits for the device.

    def predict(self) -> None:
        self._net.eval()
        with torch.inference_mode():
            batches = self._x.split(self._batch_size)
            torch.cat([self._last_activation(self._net(_arrange(x))) for x in batches]).cpu()


class GraphRunner(Runner):
    """Needs a GPU, and batches that are all of one size."""

    capturable = True
    _graph: Any = None

    def _capture(self, rows: Any) -> None:
        self._rows, self._graph = rows.clone(), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):  # Tuning and the optimizer's first allocations cannot be captured.
                super()._step(self._rows)
        with torch.cuda.graph(self._graph, stream=stream):
            self._last_loss = super()._step(self._rows)

    def _step(self, rows: Any) -> Any:
        if self._graph is None:
            self._capture(rows)
        self._rows.copy_(rows)
        self._graph.replay()
        return self._last_loss
