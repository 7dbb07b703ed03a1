"""Nests of lists, tuples and dicts, as Keras takes for several inputs or outputs."""

from collections.abc import Callable, Iterator
from typing import Any


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest, with the function applied to each leaf but None."""
    if isinstance(nest, dict):
        return {key: map_leaves(function, item) for key, item in nest.items()}
    if isinstance(nest, list):
        return [map_leaves(function, item) for item in nest]
    if isinstance(nest, tuple):
        items = [map_leaves(function, item) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else tuple(items)
    return None if nest is None else function(nest)


def named_leaves(nest: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The leaves in the order of map_leaves, each with a name such as x['age']."""
    if isinstance(nest, dict | list | tuple):
        for key, item in nest.items() if isinstance(nest, dict) else enumerate(nest):
            yield from named_leaves(item, f"{name}[{key!r}]")
    elif nest is not None:
        yield name, nest


def leaves(nest: Any) -> list[Any]:
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, list | tuple):
        return [leaf for item in nest for leaf in leaves(item)]
    return [] if nest is None else [nest]
