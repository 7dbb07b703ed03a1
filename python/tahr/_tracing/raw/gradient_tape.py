"""Stands in for tf.GradientTape, and notes only where on Tahr's tape it was recording."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from ..._patching import Patches
from ..built_in import is_variable
from ..emit import ops, traced
from ..escapes import while_recording
from ..gradients import Span, gradients, jacobian, position
from ..recorder import current


class _Recording:
    def __init__(self, tape: Any) -> None:
        self._is_persistent = tape._persistent
        self._watches_all = tape._watch_accessed_variables
        self._watched: list[Any] = []
        self._spans: list[Span] = []
        self._since: int | None = None
        self._is_spent = False
        self._uses_before = 0

    def start(self) -> None:
        self._since = position()
        self._uses_before = len(current().uses)

    def stop(self) -> None:
        self._note_variables()
        self._spans, self._since = self._covered(), None

    def _covered(self) -> list[Span]:
        return self._spans if self._since is None else [*self._spans, (self._since, position())]

    def reset(self) -> None:
        self._spans, self._watched, self._is_spent = [], [], False
        self.start()

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()

    def watch(self, tensor: Any) -> None:
        self._watched += tf.nest.flatten(tensor)

    def _note_variables(self) -> None:
        if self._watches_all and self._since is not None:
            self._watched += [x for x in current().uses[self._uses_before :] if x.trainable]

    def watched_variables(self) -> tuple[Any, ...]:
        self._note_variables()
        return tuple({id(x): x for x in self._watched if is_variable(x)}.values())

    def _spend(self) -> None:
        if self._is_spent and not self._is_persistent:
            raise RuntimeError("a GradientTape that is not persistent gives gradients only once")
        self._is_spent = True

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = "none",
    ) -> Any:
        self._spend()
        flat = tf.nest.flatten(sources)
        found = gradients(target, flat, output_gradients, self._covered())
        wants_zeros = getattr(unconnected_gradients, "value", unconnected_gradients) == "zero"
        for place, source in enumerate(flat):
            is_unwatched = not self._watches_all and not any(source is x for x in self._watched)
            if found[place] is None or (is_variable(source) and is_unwatched):
                found[place] = ops.zeros_like(source) if wants_zeros else None
        return tf.nest.pack_sequence_as(sources, found)

    def jacobian(self, target: Any, sources: Any, **hints: Any) -> Any:
        self._spend()
        return tf.nest.map_structure(
            lambda x: jacobian(traced(target), x, 0, self._covered()), sources
        )

    def batch_jacobian(self, target: Any, source: Any, **hints: Any) -> Any:
        self._spend()
        return jacobian(traced(target), source, 1, self._covered())


def intercept_gradient_tapes(patches: Patches) -> None:
    recordings: dict[int, tuple[Any, _Recording]] = {}  # The tape is kept, so that its id is too.

    def method(name: str) -> Any:
        def call(tape: Any, *arguments: Any, **options: Any) -> Any:
            _, recording = recordings.setdefault(id(tape), (tape, _Recording(tape)))
            return getattr(recording, name)(*arguments, **options)

        return call

    def enter(tape: Any) -> Any:
        method("start")(tape)
        return tape

    methods = {"__enter__": enter, "__exit__": lambda tape, *_: method("stop")(tape)}
    for name in (
        "reset",
        "stop_recording",
        "watch",
        "watched_variables",
        "gradient",
        "jacobian",
        "batch_jacobian",
    ):
        methods[name] = method(name)
    for name, recorded in methods.items():
        patches.set(
            tf.GradientTape, name, while_recording(recorded, getattr(tf.GradientTape, name))
        )
