"""Lets TensorFlow's large variables use Tahr's memory, so that each value is held once."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from . import _native
from ._patching import Patches

LARGE = 2**15  # From so many floats on, a copy costs more than sharing does.
_SWEPT_FLOATS = 2**18  # The size of each tensor that sweeps TensorFlow's freed memory.


def is_large(variable: Any) -> bool:
    return math.prod(variable.shape) >= LARGE and "float32" in str(variable.dtype)


def eagerly() -> AbstractContextManager[Any]:
    """The caller may be building a graph, as when it writes a SavedModel."""
    return sys.modules["tensorflow.python.eager.context"].eager_mode()


def lend(native: _native.Variable) -> tuple[Any, _native.Loan]:
    """A tensor over the variable's memory. TensorFlow copies such a tensor before it writes."""
    capsule, loan = native.lend()
    with eagerly():
        return sys.modules["tensorflow"].experimental.dlpack.from_dlpack(capsule), loan


@contextmanager
def returning_freed_memory(variables: Iterable[Any]) -> Iterator[None]:
    """Gives the system the memory that TensorFlow held for these variables, and for drawing them.

    Its allocator keeps what is freed. So empty tensors are made in that space, and their pages are
    dropped.
    """
    floats = sum(math.prod(variable.shape) for variable in variables)

    def sweep() -> None:
        if not floats:
            return
        tf = sys.modules["tensorflow"]
        with eagerly(), tf.device("CPU:0"):
            count = 4 * floats // _SWEPT_FLOATS
            empty = [
                tf.raw_ops.Empty(shape=[_SWEPT_FLOATS], dtype=tf.float32) for _ in range(count)
            ]
        for tensor in empty:
            _native.discard(tensor._numpy())

    sweep()
    yield
    sweep()


def starting_as(keras: Any, slots: Sequence[_native.Variable]) -> Patches:
    """In it, an optimizer's large slots start as views of Tahr's, and take no memory."""
    views = (lend(slot)[0] for slot in slots if math.prod(slot.shape) >= LARGE)
    alike: dict[Any, Any] = {
        (tuple(view.shape), view._numpy().flat[0].tobytes()): view for view in views
    }
    patches = Patches()
    for kind in (keras.initializers.Zeros, keras.initializers.Constant) if alike else ():

        def initial(own: Any, shape: Any, dtype: Any = None, usual: Any = kind.__call__) -> Any:
            is_small = math.prod(shape) < LARGE
            key = is_small or (tuple(shape), usual(own, (), dtype).numpy().tobytes())
            view = alike.get(key)
            return usual(own, shape, dtype) if view is None else view

        patches.set(kind, "__call__", initial)
    return patches
