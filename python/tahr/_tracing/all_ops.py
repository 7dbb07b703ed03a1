"""Importing this module completes OPS."""

from . import control_ops, gradients, library, nn_ops  # noqa: F401
from .rows import let_rows_mix

# They take functions, which may use traced values that are not among their arguments.
HIGHER_ORDER = (*control_ops.NAMES, "grad", "jvp", "remat")

let_rows_mix(left_alone=HIGHER_ORDER)
