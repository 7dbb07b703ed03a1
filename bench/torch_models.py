"""The twins in PyTorch of modern_models.py, as someone who wants them fast would write them.

Attention and the optimizers are fused, a batch is cut to its longest row, only scored tokens get
logits, a large table's gradient is sparse, and images are channels-last.
"""

from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from workloads import ITEMS, USERS


def _descend(optimizer: Any, loss: Any) -> Any:
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()
    return loss.detach()


class _Twin(nn.Module):
    """A classifier, unless it has a loss of its own."""

    rate, decay = 1e-3, 0.0

    def trained(self) -> list[Any]:
        return [weight for weight in self.parameters() if weight.requires_grad]

    def count_parameters(self) -> int | None:
        return sum(weight.numel() for weight in self.trained())

    @cached_property
    def optimizer(self) -> Any:
        return torch.optim.AdamW(self.trained(), self.rate, weight_decay=self.decay, fused=True)

    def loss(self, x: Any, y: Any, _weights: Any) -> Any:
        return functional.cross_entropy(self(x), y)

    def step(self, x: Any, y: Any, weights: Any) -> Any:
        return _descend(self.optimizer, self.loss(x, y, weights))


def _heads(x: Any, width: int) -> Any:
    """From [batch, tokens, features] to [batch, heads, tokens, width]."""
    return x.view(*x.shape[:2], -1, width).transpose(1, 2)


def _joined(heads: Any) -> Any:
    return heads.transpose(1, 2).flatten(2)


def _longest(x: dict[str, Any]) -> slice:
    return slice(int(x["padding_mask"].any(0).sum()))


def _table(rows: int, width: int) -> Any:
    table = nn.Embedding(rows, width)
    nn.init.normal_(table.weight, std=0.02)
    return table


class _Block(nn.Module):
    """Normalizes what goes into each half."""

    def __init__(self, width: int, heads: int, is_causal: bool = False) -> None:
        super().__init__()
        self.head_width, self.is_causal = width // heads, is_causal
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.combine = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def attend(self, x: Any, mask: Any = None, dropout: float = 0.0) -> Any:
        parts = _heads(self.project(x), self.head_width).chunk(3, dim=1)
        heads = functional.scaled_dot_product_attention(*parts, mask, dropout, self.is_causal)
        return self.combine(_joined(heads))

    def feed_forward(self, x: Any) -> Any:
        return self.narrow(functional.gelu(self.widen(x)))

    def forward(self, x: Any) -> Any:
        x = x + self.attend(self.first_norm(x))
        return x + self.feed_forward(self.second_norm(x))


class _Bert(_Twin):
    rate, decay = 2e-5, 0.004

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = _table(30_522, 768), _table(512, 768)
        self.norm = nn.LayerNorm(768)
        self.blocks = nn.ModuleList([_Block(768, 12) for _ in range(6)])
        self.head = nn.Sequential(
            nn.Linear(768, 768), nn.ReLU(), nn.Dropout(0.2), nn.Linear(768, 2)
        )

    def forward(self, inputs: dict[str, Any]) -> Any:
        used = _longest(inputs)
        mask = inputs["padding_mask"][:, None, None, used]
        x = self.tokens(inputs["token_ids"][:, used]) + self.positions.weight[used]
        x = functional.dropout(self.norm(x), 0.1)
        for block in self.blocks:
            x = block.first_norm(x + functional.dropout(block.attend(x, mask, 0.1), 0.1))
            x = block.second_norm(x + functional.dropout(block.feed_forward(x), 0.1))
        return self.head(x[:, 0])


class _Gpt(_Twin):
    rate, decay = 3e-4, 0.004

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = _table(10_000, 256), _table(256, 256)
        blocks = [_Block(256, 4, is_causal=True) for _ in range(4)]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(256))

    def loss(self, x: Any, y: Any, _weights: Any) -> Any:
        states = self.body(self.tokens(x["token_ids"]) + self.positions.weight).flatten(0, 1)
        return functional.cross_entropy(states @ self.tokens.weight.T, y.view(-1).long())


def _frozen(inputs: int, outputs: int) -> Any:
    return nn.Linear(inputs, outputs, bias=False).requires_grad_(False)


class _Adapted(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.base = _frozen(inputs, outputs)
        self.down, self.up = nn.Linear(inputs, 8, bias=False), nn.Linear(8, outputs, bias=False)

    def forward(self, x: Any) -> Any:
        return self.base(x) + self.up(self.down(x))


class _LlamaBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value = _Adapted(512, 512), _frozen(512, 128), _Adapted(512, 128)
        self.combine = _frozen(512, 512)
        self.gate, self.widen = _frozen(512, 1376), _frozen(512, 1376)
        self.narrow = _frozen(1376, 512)

    def forward(self, x: Any, cos: Any, sin: Any) -> Any:
        def rotated(features: Any) -> Any:
            a, b = _heads(features, 64).chunk(2, dim=3)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=3)

        normal = functional.rms_norm(x, [512])
        query, key = rotated(self.query(normal)), rotated(self.key(normal))
        heads = functional.scaled_dot_product_attention(
            query, key, _heads(self.value(normal), 64), is_causal=True, enable_gqa=True
        )
        x = x + self.combine(_joined(heads))
        normal = functional.rms_norm(x, [512])
        return x + self.narrow(functional.silu(self.gate(normal)) * self.widen(normal))


class _Lora(_Twin):
    rate, decay = 1e-4, 0.004

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.head = _table(32_000, 512).requires_grad_(False), _frozen(512, 32_000)
        self.blocks = nn.ModuleList([_LlamaBlock() for _ in range(4)])
        angles = torch.outer(torch.arange(256), 10_000 ** -(torch.arange(32) / 32))
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def count_parameters(self) -> None:
        """None to compare: Keras gives each head an adapter of its own, which is more."""

    def loss(self, x: Any, y: Any, weights: Any) -> Any:
        used = _longest(x)
        states = self.tokens(x["token_ids"][:, used])
        for block in self.blocks:
            states = block(states, self.cos[used], self.sin[used])
        scored = weights.nonzero(as_tuple=True)
        logits = self.head(functional.rms_norm(states[scored], [512]))
        return functional.cross_entropy(logits, y[scored].long())


class _Long(_Twin):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(_table(10_000, 128), *[_Block(128, 4) for _ in range(2)])
        self.head = nn.Linear(128, 2)

    def forward(self, x: Any) -> Any:
        return self.head(self.body(x).mean(dim=1))


class _Vit(_Twin):
    decay = 0.004

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, 192, kernel_size=8, stride=8)
        self.body = nn.Sequential(*[_Block(192, 3) for _ in range(6)])
        self.head = nn.Linear(192, 2)

    def forward(self, x: Any) -> Any:
        patches = self.embed(x.movedim(3, 1)).movedim(1, 3).flatten(1, 2)
        return self.head(self.body(patches).mean(dim=1))


def _convolutions(*channels: int) -> Any:
    stack = nn.Sequential()
    for inputs, outputs in pairwise(channels):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        stack.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
    return stack


class _Level(nn.Module):
    """One size of a U-Net's images, around the smaller ones."""

    def __init__(self, inputs: int, width: int, levels: int) -> None:
        super().__init__()
        wider = 2 * width
        inner = (
            _Level(width, wider, levels - 1) if levels > 1 else _convolutions(width, wider, wider)
        )
        self.before = _convolutions(inputs, width, width)
        self.inner = nn.Sequential(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(wider, width, 2, 2))
        self.after = _convolutions(wider, width, width)

    def forward(self, x: Any) -> Any:
        x = self.before(x)
        return self.after(torch.cat([self.inner(x), x], dim=1))


class _Unet(_Twin):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(_Level(3, 16, levels=3), nn.Conv2d(16, 3, 1))

    def forward(self, x: Any) -> Any:
        return self.body(x.movedim(3, 1))


class _Recommender(_Twin):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.items = _table(USERS, 32), _table(ITEMS, 32)
        self.users.sparse = self.items.sparse = True
        relu = nn.ReLU(inplace=True)
        self.head = nn.Sequential(
            nn.Linear(64, 128), relu, nn.Linear(128, 64), relu, nn.Linear(64, 1)
        )

    @cached_property
    def optimizer(self) -> Any:
        return torch.optim.Adagrad(self.trained(), 0.05, initial_accumulator_value=0.1)

    def loss(self, x: Any, y: Any, _weights: Any) -> Any:
        pairs = torch.cat([self.users(x["user"]), self.items(x["item"])], dim=1)
        return functional.binary_cross_entropy_with_logits(self.head(pairs), y)


class _Gan(_Twin):
    def __init__(self) -> None:
        super().__init__()
        leaky, halving = nn.LeakyReLU(0.2, inplace=True), (4, 2, 1)
        self.artist = nn.Sequential(nn.Linear(64, 64 * 7 * 7), leaky, nn.Unflatten(1, (64, 7, 7)))
        for inputs, outputs in pairwise([64, 64, 32]):
            self.artist.extend([nn.ConvTranspose2d(inputs, outputs, *halving), leaky])
        self.artist.extend([nn.Conv2d(32, 1, 5, padding=2), nn.Sigmoid()])
        self.critic = nn.Sequential()
        for inputs, outputs in pairwise([1, 32, 64]):
            self.critic.extend([nn.Conv2d(inputs, outputs, *halving), leaky])
        self.critic.extend([nn.Flatten(), nn.Linear(64 * 7 * 7, 1)])

    @cached_property
    def optimizers(self) -> list[Any]:
        parts = self.critic, self.artist
        return [torch.optim.Adam(part.parameters(), 2e-4, fused=True) for part in parts]

    def step(self, x: Any, _y: None, _weights: None) -> Any:
        def invent() -> Any:
            return self.artist(torch.randn(len(x), 64, device=x.device))

        def error(images: Any, labels: Any) -> Any:
            return functional.binary_cross_entropy_with_logits(self.critic(images), labels)

        real, fake = x.new_ones(len(x), 1), x.new_zeros(len(x), 1)
        with torch.no_grad():
            mixed = torch.cat([x.movedim(3, 1), invent()])
        _descend(self.optimizers[0], error(mixed, torch.cat([real, fake])))
        return _descend(self.optimizers[1], error(invent(), real))


TWINS: dict[str, type[_Twin]] = {
    "bert": _Bert,
    "gpt": _Gpt,
    "lora": _Lora,
    "long": _Long,
    "vit": _Vit,
    "unet": _Unet,
    "recsys": _Recommender,
    "dcgan": _Gan,
}
