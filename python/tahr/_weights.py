"""The variables that tapes read."""

from collections.abc import Iterable
from typing import Any

from . import _native
from ._arrays import to_json
from ._links import Link, link_of, variable_name


class Weights:
    """The tapes' variables. Those in `trainable` come first, in the optimizer's order."""

    def __init__(self, trainable: Iterable[Any], undecayed: Iterable[Any] = ()) -> None:
        self.holder = _native.Holder()
        self.links: list[Link] = []
        self._places: dict[int, int] = {}
        self._trainable = {id(variable) for variable in trainable}
        self._undecayed = {id(variable) for variable in undecayed}

    def place(self, variable: Any, constraint: Any = None) -> int:
        """The variable's index among the holder's weights, to which it is added when first met."""
        if id(variable) not in self._places:
            link = link_of(variable)
            assert isinstance(link.native, _native.Variable)
            trainable = id(variable) in self._trainable
            decays = id(variable) not in self._undecayed
            self._places[id(variable)] = self.holder.add(
                variable_name(variable), link.native, trainable, decays, to_json(constraint)
            )
            self.links.append(link)
        return self._places[id(variable)]
