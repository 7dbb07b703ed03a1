"""What the `seed` of a call of keras.random means for its draws.

A SeedGenerator, or none, gives new draws in each step. They follow from the run's seed and each
row's place, and two generators with one seed draw alike. A number gives the same draws every time,
which are then Keras's own.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NoReturn

import keras

from .._arrays import dtype_name, to_array
from .._nests import leaves
from .emit import dims_for, emit_all, is_traced, lengths_in, ops, traced, view
from .host_transform import input_from
from .recorder import BATCH, HostTransform, Refusal, current
from .rows import places, whole
from .tensor import RowCount, Traced

_MOST_DRAWS_FROM_ONE_ROW = 256


class NextSeed(Traced):
    """What a SeedGenerator's next() gives. Each call that it is passed to draws the same."""

    def __init__(self, generator: Any, ordered: bool = True) -> None:
        super().__init__(self._refuse, (2,), "uint32")
        self.generator = generator
        self.draws: dict[Any, Traced] = {}

    def _refuse(self) -> NoReturn:
        raise Refusal("a seed is used as a tensor; pass the SeedGenerator to keras.random")


def is_fixed(seed: Any) -> bool:
    return seed is not None and not isinstance(seed, keras.random.SeedGenerator | Traced)


def draws(distribution: str, shape: Any, seed: Any = None) -> Any:
    """Draws from the standard "uniform" or "normal" distribution."""
    if is_fixed(seed):
        draw = getattr(keras.random, distribution)
        return _fixed_draws(lambda lengths: draw(lengths, seed=seed), shape)
    dims, folded = dims_for(lengths_in(shape))
    if isinstance(seed, NextSeed):
        if (distribution, dims) not in seed.draws:
            seed.draws[distribution, dims] = draws(distribution, shape, seed.generator)
        return seed.draws[distribution, dims]
    if dims[:1] != (BATCH,):
        return _shared_draws(distribution, dims, seed)
    settings = {}
    if (number := getattr(seed, "_initial_seed", None)) is not None:
        settings = {"seed": int(number), "generator": current().name_for(seed, "generator")}
    return view(emit_all(distribution, [], "float32", shape=dims, **settings)[0], dims, folded)


def _shared_draws(distribution: str, dims: tuple[int, ...], seed: Any) -> Any:
    """Draws without a batch axis.

    The tape draws only for rows. So a few numbers are the first row's, and many are cut from all.
    """
    recorder, size = current(), math.prod(dims)
    if dims[:1] == (recorder.rows,) and recorder.rows > 1:
        recorder.fix_rows()
        return draws(distribution, [RowCount(), *dims[1:]], seed)
    if size <= _MOST_DRAWS_FROM_ONE_ROW:
        shared = ops.segment_sum(draws(distribution, [RowCount(), size], seed), places(), 1)
    else:
        parts = draws(distribution, [RowCount(), -(-size // recorder.fix_rows())], seed)
        shared = ops.ravel(whole(parts))[:size]
    return ops.reshape(shared, dims)


def _fixed_draws(draw: Callable[[tuple[int, ...]], Any], shape: Any) -> Any:
    """Fixed draws depend on a row's place in its batch, so Keras makes them beside each batch."""
    recorder, lengths = current(), lengths_in(shape)
    dims, folded = dims_for(lengths)
    if dims[:1] != (BATCH,):
        with recorder.eagerly():
            return draw(dims)

    @functools.lru_cache(8)
    def for_rows(rows: int) -> Any:
        first = lengths[0].times * rows
        return to_array(draw((first, *lengths[1:]))).reshape(rows, *dims[1:])

    recorder.plan.has_batchwise_inputs = True
    host_transform = HostTransform(lambda batch: for_rows(batch.rows.count))
    with recorder.eagerly():
        sample = recorder.sample[host_transform]
    given = input_from(host_transform, "the draws of a fixed seed", sample)
    return Traced(given.id, dims, dtype_name(sample), folded)


def with_fixed_seed(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """The result of a call of the back end's, if its seed is fixed and its op cannot heed that."""
    given = dict(inspect.signature(function).bind(*arguments, **options).arguments)
    if not is_fixed(given.get("seed")):
        return None
    if function.__name__ == "dropout" and not is_traced(given["rate"]):
        x = traced(given.pop("inputs"))
        wanted = given.pop("noise_shape", None) or [None] * x.ndim
        shape = [own if n is None else n for own, n in zip(x.lengths, wanted, strict=True)]
        return x * _fixed_draws(lambda n: function(keras.ops.ones(n), **given), shape)
    shape = given.pop("shape", None)
    if not is_traced(given):
        if shape is None:
            with current().eagerly():
                return function(**given)
        if all(isinstance(n, RowCount) or not is_traced(n) for n in leaves(lengths_in(shape))):
            return _fixed_draws(lambda lengths: function(lengths, **given), shape)
    if function.__name__ not in ("uniform", "normal"):
        raise Refusal(
            f"keras.random.{function.__name__} with a number as its seed draws the same in every "
            "step, which is not supported for tensors; pass a SeedGenerator"
        )
    return None
