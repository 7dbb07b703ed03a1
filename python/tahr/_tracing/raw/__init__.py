"""The frameworks' own functions, by table onto those of keras.ops, and their gradients."""

import importlib
import sys

from ..._patching import Patches

_MODULES = {"tensorflow": "tensorflow_ops", "jax": "jax_ops", "torch": "torch_ops"}


def intercept_frameworks(patches: Patches) -> None:
    """Intercepts the frameworks that the program has imported."""
    for framework, module in _MODULES.items():
        if sys.modules.get(framework):
            importlib.import_module(f".{module}", __name__).intercept(patches)
