"""Where Keras's back ends compute different things, a recording follows the model's own."""

from typing import Any

from .emit import emit, emit_all, emit_elementwise, traced
from .recorder import current
from .tensor import Traced


def _logits_on_tape(p: Traced) -> Traced | None:
    found = emit_all("logits", [("x", p)], "float32")
    return found[0] if found else None


def note_activation(p: Traced) -> None:
    """Notes that `p` is the result of a layer's final softmax or sigmoid."""
    if current().framework == "tensorflow":
        p.logits = lambda: _logits_on_tape(p)


def logits_behind(output: Traced, its_op: str | None = None) -> Traced | None:
    """The logits that a cross-entropy would take in place of `output`.

    On TensorFlow, Keras's softmax and sigmoid leave their logits on their result, and every
    cross-entropy takes those, whatever `from_logits` says. In a graph it also looks behind a raw op
    of its own kind. The other back ends clip the probabilities.
    """
    recorder = current()
    if recorder.framework != "tensorflow":
        return None
    logits: Traced | None = vars(output).get("_keras_logits")  # From keras.activations.
    is_seen = output.raw_op is None or (output.raw_op == its_op and not recorder.is_eager)
    return output.logits() if logits is None and output.logits and is_seen else logits


def for_crossentropy(output: Any, from_logits: bool, kind: str) -> tuple[Traced, bool]:
    """What the cross-entropy of that name works from, and whether that is logits."""
    output, recorder = traced(output), current()
    logits = logits_behind(output, "sigmoid" if kind.startswith("binary") else "softmax")
    if logits is not None or from_logits:
        return output if logits is None else logits, True
    if kind.startswith("sparse") and recorder.framework == "tensorflow":
        # It clips before it normalizes, and the others do so after.
        raised = extreme("maximum", output, recorder.epsilon, is_clip=True)
        return emit("log", extreme("minimum", raised, 1 - recorder.epsilon, is_clip=True)), True
    return as_probabilities(output), False


def as_probabilities(p: Traced) -> Traced:
    """The same values, in which Tahr's cross-entropies do not look for logits."""
    if _logits_on_tape(p) is None:
        return p
    return emit_elementwise("maximum", [("x1", p), ("x2", 0.0)], None)


def _first_where_equal(x1: Any, x2: Any, otherwise: Traced) -> Traced:
    is_tie = emit_elementwise("equal", [("x1", x1), ("x2", x2)], "bool")
    return emit_elementwise(
        "where", [("condition", is_tie), ("x1", x1), ("x2", otherwise)], "float32"
    )


def extreme(function: str, x1: Any, x2: Any, is_clip: bool = False) -> Traced:
    """A maximum or a minimum. A tie halves the gradient, or gives it all to the first."""
    result = emit_elementwise(function, [("x1", x1), ("x2", x2)], None)
    favours_first = current().framework in (("tensorflow", "torch") if is_clip else ("tensorflow",))
    is_float = result.dtype == "float32"
    return _first_where_equal(x1, x2, result) if favours_first and is_float else result


def absolute(x: Any) -> Traced:
    """The absolute value, whose slope at 0 is 1 on JAX, and 0 elsewhere."""
    result = emit("abs", x)
    is_steep = current().framework == "jax" and result.dtype == "float32"
    return _first_where_equal(x, 0.0, result) if is_steep else result


def leaky_relu(x: Any, negative_slope: float = 0.2) -> Traced:
    """Leaky ReLU, whose slope at 0 is 1 on JAX, and the negative slope elsewhere."""
    x = traced(x)
    if current().framework == "jax":
        return emit("leaky_relu", x, "float32", negative_slope=negative_slope)
    branches = [("condition", x > 0), ("x1", x), ("x2", x * float(negative_slope))]
    return emit_elementwise("where", branches, "float32")
