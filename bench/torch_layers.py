"""The twin in PyTorch of a model in models.py, written as someone who wants it fast would write it.

Images stay channels-last in memory and sequences time-major, the layouts that oneDNN is fastest
on, and a sequence that is convolved is an image of one row. Activations work in place; the last one
is folded into the loss.

Only the layers and options that models.py uses are read.
"""

from typing import Any

import torch
from torch import nn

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


class Twin(nn.Module):
    def __init__(self, model: Config, x: Any, capturable: bool) -> None:
        """`x` is some rows, on the device."""
        super().__init__()
        layers, compiled = _layers_in_line(model["config"]), model["compile_config"]
        self._is_row = any(layer["class_name"] == "Conv1D" for layer in layers)
        self._last_activation = _activation(layers[-1]["config"].pop("activation"))
        with torch.no_grad():
            self._net = _chain(layers, self._arrange(x.cpu()))
        self._net.to(x.device, memory_format=torch.channels_last)
        self._loss = _LOSSES[compiled["loss"]]()
        self._optimizer = _optimizer(compiled["optimizer"], self._net.parameters(), capturable)
        self._limited = [m for m in self._net.modules() if getattr(m, "max_norm_of_weight", None)]

    def _arrange(self, batch: Any) -> Any:
        if self._is_row:
            batch = batch[:, None]
        if batch.ndim == 4:
            return batch.movedim(3, 1)
        is_sequence = batch.ndim == (3 if batch.is_floating_point() else 2)
        return batch.transpose(0, 1) if is_sequence else batch

    def count_parameters(self) -> int:
        # PyTorch's LSTM splits its bias into two that are added; Keras's count has one.
        return sum(w.numel() for name, w in self.named_parameters() if "lstm.bias_hh" not in name)

    def forward(self, x: Any) -> Any:
        return self._last_activation(self._net(self._arrange(x)))

    def step(self, x: Any, y: Any, _weights: None) -> Any:
        self._optimizer.zero_grad()
        loss = self._loss(self._net(self._arrange(x)), y)
        loss.backward()
        self._optimizer.step()
        for module in self._limited:
            module.weight.data.renorm_(p=2, dim=0, maxnorm=module.max_norm_of_weight)
        return loss.detach()
