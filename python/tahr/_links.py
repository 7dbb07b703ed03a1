"""Keeps a Keras variable and Tahr's copy of it the same, and copies only what is looked at.

While Tahr's copy is the newer, the attribute that holds the variable's own is taken away. Whatever
then reads it meets a descriptor on the class, which puts it back, up to date.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from . import _native
from ._arrays import Array, to_array
from ._errors import Error
from ._patching import Patches
from ._sharing import eagerly, is_large, lend

_LINK = "_tahr_link"
WHOLE_FLOATS = 2**24  # Up to here, float32 holds every integer.


def variable_name(variable: Any) -> str:
    return getattr(variable, "path", variable.name)


def _stored_value(variable: Any) -> Array:
    # Keras 3 wraps the back end's tensor, and its numpy() would copy it.
    return to_array(variable._value if hasattr(variable, "_direct_assign") else variable.numpy())


def read_variable(variable: Any) -> Array:
    return np.asarray(_stored_value(variable), np.float32, order="C")


class Number:
    """The optimizer's count of steps, or one of its scalars, as a native variable."""

    def __init__(self, holder: _native.Holder, scalar: str | None = None) -> None:
        self._holder = holder
        self._scalar = scalar

    @property
    def version(self) -> float:
        return self._holder.scalar(self._scalar) if self._scalar else self._holder.iterations

    def read(self) -> Array:
        return np.array(self.version)

    def update(self, value: Array) -> None:
        if not self._scalar:
            self._holder.iterations = int(value)
        elif np.float32(self.version) != value:  # Tahr's own is the more exact.
            self._holder.set_scalar(self._scalar, float(value))


Native = _native.Variable | Number


class _Hidden:
    """A descriptor with no __set__, so asked only for an attribute that the instance lacks."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None or not vars(instance).get(_LINK):
            raise AttributeError(self._name)
        attributes = vars(instance)
        while self._name not in attributes:  # Another thread's steps may hide it again.
            attributes[_LINK].show()
        return attributes[self._name]


def _state_to_copy(variable: Any) -> dict[str, Any]:
    """A copy or a pickle of a variable gets its present value, and no link."""
    state = vars(variable) | {"_value": variable._value}
    state.pop(_LINK, None)
    return state


class Link:
    """The general link, which serves any variable: it hides nothing, and compares whole values."""

    outlasts_call = False  # Whether the variable may stay hidden when Tahr returns.
    _attribute = _LINK  # What the variable lacks while it is hidden.

    def __init__(self, variable: Any, native: Native) -> None:
        self.variable = variable
        self.native = native
        self._version: float | None = None  # The native version that the Keras variable also holds.
        self.attributes = self._home(variable)
        self.attributes[_LINK] = self
        self._copy_in()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the variable gets no link."""
        return type(None), ()

    @staticmethod
    def _home(variable: Any) -> dict[str, Any]:
        return vars(variable)

    def _read(self) -> Array:
        return _stored_value(self.variable)

    def _write(self, value: Array) -> None:
        self.variable.assign(value)

    def _copy_in(self) -> None:
        # An equal value changes nothing: assigning it would reset every replica's own copy.
        value = self._read()
        is_number = isinstance(self.native, Number)
        self.native.update(value if is_number else np.asarray(value, np.float32, order="C"))
        self._version = self.native.version

    def reclaim(self) -> None:
        """Takes the variable back from the link of another model that has the same optimizer."""
        self.attributes[_LINK].show()
        self.attributes[_LINK] = self

    def take(self, hides: bool) -> None:
        """Before Tahr's steps: copies in what Python has changed."""
        self._copy_in()

    def offer(self) -> None:
        """After Tahr's steps: sees to it that Python finds what they have changed."""
        self.show()

    def show(self) -> None:
        if self._version != self.native.version:
            self._version = self.native.version
            value = self.native.read()
            holds_integers = "int" in str(self.variable.dtype) and value.dtype == np.float32
            self._write(np.asarray(value.round()) if holds_integers else value)
            if holds_integers and np.abs(value).max(initial=0) >= WHOLE_FLOATS:
                raise Error(
                    f"the weight '{variable_name(self.variable)}' has reached {WHOLE_FLOATS:,}, "
                    "from where its float32 copy cannot count"
                )


class _HidingLink(Link):
    _attribute = "_value"

    def __init__(self, variable: Any, native: Native) -> None:
        self._held = self._home(variable)[self._attribute]
        super().__init__(variable, native)

    def _write(self, value: Array) -> None:
        # Bypasses any scope that would only note the assignment.
        variable = self.variable
        variable._direct_assign(variable._convert_to_tensor(value, variable.dtype))

    def take(self, hides: bool) -> None:
        if self._attribute in self.attributes:
            self._copy_in()
            if hides:
                self._held = self.attributes.pop(self._attribute)

    def offer(self) -> None:
        if self._attribute in self.attributes:
            super().show()

    def show(self) -> None:
        self.attributes.setdefault(self._attribute, self._held)
        super().show()


class _JaxLink(_HidingLink):
    """A link for JAX, whose arrays never change and are reached only through their variables."""

    outlasts_call = True

    def __init__(self, variable: Any, native: Native) -> None:
        super().__init__(variable, native)
        if is_large(variable):
            self._hide()

    def _hide(self) -> None:
        self._version = self._held = None
        self.attributes.pop("_value", None)

    def _write(self, value: Array) -> None:
        with sys.modules["jax"].ensure_compile_time_eval():  # The reader may be under jax.jit.
            array = self.variable._convert_to_tensor(value, self.variable.dtype)
        self._held = self.attributes["_value"] = array

    def take(self, hides: bool) -> None:
        if (value := self.attributes.get("_value", self._held)) is not self._held:
            self._held = value
            self._copy_in()

    def offer(self) -> None:
        if self._version == self.native.version:
            return
        if self.attributes.get("_value", self._held) is not self._held:
            self.take(hides=False)  # Python has assigned it since it was hidden.
        else:
            self._hide()

    def show(self) -> None:
        if "_value" not in self.attributes:
            self._version = None
            Link.show(self)


class _TensorFlowLink(_HidingLink):
    """Hides the handle of the tf.Variable, which users may hold without Keras's wrapper."""

    _attribute = "_handle"

    @staticmethod
    def _home(variable: Any) -> dict[str, Any]:
        return vars(vars(variable).get("_value", variable))

    def __init__(self, variable: Any, native: Native) -> None:
        self._tf = sys.modules["tensorflow"]
        self._dtype = self._tf.as_dtype(variable.dtype)
        super().__init__(variable, native)
        self.handle = self._held

    def _read(self) -> Array:
        tensor = self._tf.raw_ops.ReadVariableOp(resource=self._held, dtype=self._dtype)
        return tensor._numpy()

    def _write(self, value: Array) -> None:
        self._assign(value.astype(self._dtype.as_numpy_dtype, copy=False))

    def _assign(self, value: Any) -> None:
        with eagerly():
            self._tf.raw_ops.AssignVariableOp(resource=self._held, value=value)


class _SharingLink(_TensorFlowLink):
    """Has a large tf.Variable use the native variable's memory."""

    native: _native.Variable
    _loan: _native.Loan | None = None

    def _lend(self) -> None:
        tensor, self._loan = lend(self.native)
        self._assign(tensor)
        self._version = self.native.version

    def _copy_in(self) -> None:
        earlier = self._loan
        if is_shared := self.native.is_viewed_by(self._read()):
            self._lend()  # This ends the variable's own hold on the earlier loan.
        if earlier and earlier.is_held:  # By a tensor that was read, and must keep its value.
            self.native.relocate()
        elif is_shared:
            return
        self.native.update(self._read())
        self._lend()

    def show(self) -> None:
        self.attributes.setdefault(self._attribute, self._held)
        if self._version != self.native.version:
            self._lend()


def _kind_of_link(variable: Any) -> type[Link]:
    inner = vars(variable).get("_value", variable)
    packages = {kind.__module__.split(".")[0] for kind in type(variable).__mro__}
    framework = type(inner).__module__.split(".")[0]
    kind: type[_HidingLink]
    if framework == "tensorflow" and "_handle" in vars(inner):
        kind = _SharingLink if is_large(variable) and "CPU" in inner.device else _TensorFlowLink
    elif inner is variable or framework == "tensorflow" or "flax" in packages:
        return Link
    else:
        kind, inner = _JaxLink if framework.startswith("jax") else _HidingLink, variable
    if kind._attribute not in vars(type(inner)):
        setattr(type(inner), kind._attribute, _Hidden(kind._attribute))
        if inner is variable and not issubclass(kind, _TensorFlowLink):
            setattr(type(variable), "__getstate__", _state_to_copy)  # noqa: B010
    return kind


def _existing_link(variable: Any) -> Link | None:
    inner = vars(variable).get("_value")
    return vars(variable).get(_LINK) or getattr(inner, "__dict__", {}).get(_LINK)


def unshared(variables: Iterable[Any]) -> list[Any]:
    """Those that will give up TensorFlow's memory when they are linked."""
    new = (v for v in variables if is_large(v) and not _existing_link(v))
    return [variable for variable in new if _kind_of_link(variable) is _SharingLink]


def link_of(variable: Any) -> Link:
    """A variable has one native copy, which all the models that it is in share."""
    if link := _existing_link(variable):
        link.take(hides=False)
        return link
    native = _native.Variable(variable_name(variable), tuple(variable.shape))
    return _kind_of_link(variable)(variable, native)


def link_to(variable: Any, native: Native) -> Link:
    """A link for the state of an optimizer, whose native copies Tahr's optimizer makes."""
    if earlier := _existing_link(variable):
        if earlier.native is native:
            return earlier
        earlier.show()
    return _kind_of_link(variable)(variable, native)


class Mirror:
    """The links of one call. Python may look at the model, and change it, between Tahr's steps."""

    def __init__(self, *groups: list[Link], hides: bool = False) -> None:
        """The lists may grow. Hiding pays where Python runs between many steps."""
        self.groups = groups
        self._hides = hides

    def take(self) -> None:
        for links in self.groups:
            for link in links:
                if link.attributes[_LINK] is not link:
                    link.reclaim()
                if link._attribute in link.attributes:
                    link.take(self._hides)

    def offer(self) -> None:
        for links in self.groups:
            for link in links:
                if link._attribute in link.attributes:
                    link.offer()

    def show(self, only: Callable[[Link], bool]) -> None:
        for links in self.groups:
            for link in filter(only, links):
                link.show()

    def close(self) -> None:
        self.offer()
        self.show(lambda link: not link.outlasts_call)

    def show_captured(self, tensors: Iterable[Any]) -> None:
        """What TensorFlow has compiled holds its variables' handles, and reads them unseen."""
        if handles := {id(tensor) for tensor in tensors}:
            self.show(lambda link: id(getattr(link, "handle", None)) in handles)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with Patches() as patches:
            if any(isinstance(link, _TensorFlowLink) for link in self.groups[0][:1]):
                function = sys.modules["tensorflow.python.eager.function"].ConcreteFunction
                call = function._call_flat

                def call_with_values(own: Any, *arguments: Any, **options: Any) -> Any:
                    self.show_captured(own.captured_inputs)
                    return call(own, *arguments, **options)

                patches.set(function, "_call_flat", call_with_values)
            try:
                yield
            finally:
                self.close()
