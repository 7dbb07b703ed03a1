"""The frameworks' own functions, by table onto those of keras.ops, and their gradients."""

import importlib
import sys
from functools import partial

from ..._patching import Patches
from ..recorder import current

_MODULES = {"tensorflow": "tensorflow_patches", "jax": "jax_ops", "torch": "torch_ops"}


def intercept_frameworks(patches: Patches) -> None:
    """Intercepts the frameworks that the program has imported."""
    patches.enter(own := Patches())
    for framework, module in _MODULES.items():
        if sys.modules.get(framework):
            importlib.import_module(f".{module}", __name__).intercept(own)
    # As after `from jax import grad`, or in Dense(activation=jax.nn.gelu).
    for function, put in current().functions:
        if id(function) in own.stand_ins:
            put(own.stand_ins[id(function)])
            own.defer(partial(put, function))
