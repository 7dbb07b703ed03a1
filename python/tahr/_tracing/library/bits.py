"""Shifts of integers, as products and quotients."""

from typing import Any

from ..emit import op, ops, traced


@op("bitwise_left_shift")
def left_shift(x: Any, y: Any) -> Any:
    return ops.cast(ops.cast(x, "int32") * ops.power(2, ops.cast(y, "int32")), traced(x).dtype)


@op("bitwise_right_shift")
def right_shift(x: Any, y: Any) -> Any:
    halved = ops.cast(x, "int32") // ops.power(2, ops.minimum(ops.cast(y, "int32"), 30))
    return ops.cast(ops.where(ops.greater(y, 30), halved // 2, halved), traced(x).dtype)
