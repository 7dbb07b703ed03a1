"""backward(), .grad and no_grad."""

import functools
import math
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from ..._nests import leaves
from ..._patching import Patches
from ..emit import is_traced, ops, read_detached, traced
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
        self._frozen: set[int] = set()  # The variables that the step has switched off.
        self.attributes: dict[str, Callable[..., Any]] = {
            "backward": lambda x: functools.partial(self._backward, x),
            "detach": lambda x: functools.partial(self.detached, x),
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

        def refuse_step(*arguments: Any) -> None:
            if active():
                raise Refusal("torch.optim keeps its state in Python; use one of keras.optimizers")

        hook = sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(refuse_step)
        patches.defer(hook.remove)
        patches.set(Traced, "grad", property(self._gradient_of, self._set_gradient))
        patches.set(Traced, "requires_grad", property(self._is_required, self._require))
        for owner, name, ours in (
            (torch.nn.utils, "clip_grad_norm_", self._clip_norm),
            (torch.nn.utils, "clip_grad_value_", self._clip_values),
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

    def _require(self, x: Traced, requires_grad: bool = True) -> Any:
        if x.variable is not None:
            (self._frozen.discard if requires_grad else self._frozen.add)(id(x.variable))
        elif requires_grad and not any(x is known for known in self._inputs):
            self._inputs.append(x)
        return x

    def _is_required(self, x: Traced) -> bool:
        return x.variable is None or (x.variable.trainable and id(x.variable) not in self._frozen)

    def detached(self, x: Traced) -> Traced:
        return ops.stop_gradient(x) if x.variable is None else read_detached(x.variable)

    def with_history_of(self, target: Traced, value: Traced) -> Traced:
        """A write under no_grad changes a tensor's value, and not where its gradient goes."""
        if self._since is not None or target.dtype != "float32":
            return value
        start = position()
        value = with_gradient(ops.stop_gradient(value), [target], lambda upstream: upstream)
        self._spans.append((start, position()))
        return value

    def _zero(self, module: Any, set_to_none: bool = True) -> None:
        for weight in getattr(module, "variables", None) or module.parameters():
            self._set_gradient(traced(weight), None)

    def _set_gradient(self, x: Traced, gradient: Any) -> None:
        key = id(x if x.variable is None else x.variable)
        self._cleared.add(key)
        self._gradients[key] = None if gradient is None else traced(gradient)

    def _change_gradients(self, parameters: Any, change: Callable[[list[Traced]], Any]) -> None:
        is_one = isinstance(parameters, Traced | torch.Tensor)
        given = map(traced, [parameters] if is_one else parameters)
        weights = [x for x in given if self._gradient_of(x) is not None]
        with torch.no_grad():
            for x, gradient in zip(weights, change([x.grad for x in weights]), strict=True):
                self._set_gradient(x, gradient)

    def _clip_norm(self, parameters: Any, max_norm: Any, norm_type: float = 2.0) -> Any:
        norms = []

        def clip(found: list[Traced]) -> list[Traced]:
            if norm_type == math.inf:
                norm = ops.max(ops.stack([ops.max(abs(x)) for x in found]))
            else:
                norm = sum(ops.sum(abs(x) ** norm_type) for x in found) ** (1 / norm_type)
            norms.append(norm)
            return [x * ops.minimum(max_norm / (norm + 1e-6), 1.0) for x in found]

        self._change_gradients(parameters, clip)
        return norms[0]

    def _clip_values(self, parameters: Any, clip_value: float) -> None:
        self._change_gradients(
            parameters, lambda found: [ops.clip(x, -clip_value, clip_value) for x in found]
        )

    def _backward(self, loss: Traced, gradient: Any = None, **hints: Any) -> None:
        if set(hints) - {"retain_graph", "create_graph"}:
            raise Refusal("backward() takes only gradient, retain_graph and create_graph")
        weights = current().variables.items()
        sources = [v for key, v in weights if v.trainable and key not in self._frozen]
        sources += self._inputs
        found = gradients(loss, sources, gradient, self._covered())
        for source, part in zip(sources, found, strict=True):
            if part is not None:
                part = part if hints.get("create_graph") else ops.copy(ops.stop_gradient(part))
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
        if any(self._gradients.get(key) is not None for key in self._read_uncleared):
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
