"""backward(), .grad and no_grad."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from ..._nests import leaves
from ..._patching import Patches
from ..emit import is_traced, ops, traced
from ..escapes import while_recording
from ..gradients import Span, gradients, position, with_gradient
from ..recorder import Refusal, active, current
from ..tensor import Traced


class Autograd:
    """What PyTorch would keep during one step."""

    def __init__(self, patches: Patches) -> None:
        self._spans: list[Span] = []
        self._since: int | None = 0  # While gradients are enabled.
        self._inputs: list[Traced] = []  # The inputs that require a gradient.
        self._gradients: dict[int, Any] = {}  # These three are by the id of a variable or an input.
        self._cleared: set[int] = set()
        self._read_uncleared: set[int] = set()
        self.attributes: dict[str, Callable[..., Any]] = {
            "backward": lambda x: functools.partial(self._backward, x),
            "grad": self._gradient_of,
            "requires_grad": lambda x: x.variable.trainable if x.variable is not None else True,
            "requires_grad_": lambda x: functools.partial(self._require, x),
            "retain_grad": lambda x: functools.partial(self._require, x),
        }
        switch = torch._C._set_grad_enabled

        def set_enabled(is_enabled: bool) -> None:
            if active():
                self._spans, self._since = self._covered(), position() if is_enabled else None
            switch(is_enabled)

        def refuse_inference(*arguments: Any) -> None:
            raise Refusal("torch.inference_mode is not supported: use torch.no_grad")

        for owner, name, ours in (
            (torch.autograd, "grad", self._grad),
            (torch.nn.Module, "zero_grad", self._zero),
            (torch.inference_mode, "__enter__", refuse_inference),
        ):
            patches.set(owner, name, while_recording(ours, getattr(owner, name)))
        patches.set(torch._C, "_set_grad_enabled", set_enabled)
        patches.set(
            torch.autograd.Function, "apply", classmethod(_applying(torch.autograd.Function))
        )
        current().last_checks.append(self._check_nothing_carries_over)

    def _covered(self) -> list[Span]:
        return self._spans if self._since is None else [*self._spans, (self._since, position())]

    def _require(self, x: Traced, requires_grad: bool = True) -> Traced:
        if requires_grad:
            self._inputs.append(x)
        return x

    def _zero(self, module: Any, set_to_none: bool = True) -> None:
        for key in map(id, module.variables):
            self._cleared.add(key)
            self._gradients.pop(key, None)

    def _backward(self, loss: Traced, gradient: Any = None, **hints: Any) -> None:
        if set(hints) - {"retain_graph", "create_graph"}:
            raise Refusal("backward() takes only gradient, retain_graph and create_graph")
        sources = [v for v in current().variables.values() if v.trainable] + self._inputs
        found = gradients(loss, sources, gradient, self._covered())
        for source, part in zip(sources, found, strict=True):
            if part is not None:
                part = part if hints.get("create_graph") else ops.stop_gradient(part)
                known = self._gradients.get(id(source))
                self._gradients[id(source)] = part if known is None else known + part

    def _gradient_of(self, x: Traced) -> Any:
        key = id(x if x.variable is None else x.variable)
        if x.variable is not None and key not in self._cleared:
            self._read_uncleared.add(key)
        return self._gradients.get(key)

    def _grad(
        self,
        outputs: Any,
        inputs: Any,
        grad_outputs: Any = None,
        retain_graph: Any = None,
        create_graph: bool = False,
        only_inputs: bool = True,
        allow_unused: Any = None,
    ) -> tuple[Any, ...]:
        sources = [current().owners.get(id(x), x) for x in leaves(inputs)]
        found = gradients(outputs, sources, grad_outputs, self._covered())
        return tuple(x if x is None or create_graph else ops.stop_gradient(x) for x in found)

    def _check_nothing_carries_over(self) -> None:
        if self._read_uncleared & set(self._gradients):
            raise Refusal(
                "its gradients would add up from one step to the next; call self.zero_grad() "
                "before backward(), and give the optimizer gradient_accumulation_steps if need be"
            )


def _applying(base: Any) -> Callable[..., Any]:
    original = base.apply.__func__

    def apply(kind: Any, *arguments: Any, **options: Any) -> Any:
        if not active() or not is_traced(arguments):
            return original(kind, *arguments, **options)
        context = SimpleNamespace(needs_input_grad=(True,) * len(arguments))
        context.save_for_backward = lambda *kept: vars(context).update(saved_tensors=kept)
        given = [traced(x) if is_traced(x) else x for x in arguments]
        output = kind.forward(context, *given, **options)

        def backward(upstream: Traced) -> list[Any]:
            found = kind.backward(context, upstream)
            pairs = zip(given, found if isinstance(found, tuple) else (found,), strict=False)
            return [gradient for x, gradient in pairs if isinstance(x, Traced)]

        return with_gradient(output, [x for x in given if isinstance(x, Traced)], backward)

    return apply
