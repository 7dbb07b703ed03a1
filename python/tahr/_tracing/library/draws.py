"""More distributions, from uniform and normal draws."""

import math
from typing import Any

import keras

from ..emit import is_traced, lengths_in, op, ops, traced
from ..recorder import Refusal

_GAMMA_TRIES = 6  # Each try succeeds 19 times in 20.
_MOST_TRIALS = 1024


@op()
def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Any:
    edge = math.erf(2 / math.sqrt(2))
    draws = ops.erfinv(ops.uniform(shape, -edge, edge, seed=seed)) * math.sqrt(2)
    return ops.clip(draws, -2.0, 2.0) * stddev + mean


def choose(logits: Any, shape: Any, seed: Any = None) -> Any:
    """A class for each element of `shape` but its last axis, by Gumbel's trick."""
    return ops.argmax(logits - ops.log(-ops.log(ops.uniform(shape, seed=seed))), -1)


@op()
def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Any = None) -> Any:
    rows, classes = ops.shape(logits)
    chosen = choose(traced(logits)[:, None, :], [rows, num_samples, classes], seed)
    return ops.cast(chosen, dtype or "int32")


def permuted(x: Any, axis: int = 0, seed: Any = None) -> Any:
    return ops.take(x, ops.argsort(ops.uniform([ops.shape(x)[axis]], seed=seed)), axis)


@op()
def shuffle(x: Any, axis: int = 0, seed: Any = None) -> Any:
    if keras.backend.backend() == "tensorflow":
        return permuted(x, axis, seed)
    # The other back ends shuffle each line by itself.
    return ops.take_along_axis(x, ops.argsort(ops.uniform(ops.shape(x), seed=seed), axis), axis)


def _log_gamma(alpha: Any, normals: Any, uniforms: Any) -> Any:
    """The logarithm of a gamma draw.

    It uses Marsaglia and Tsang's method for alpha + 1, whose result a uniform draw then lowers.
    """
    alpha = ops.cast(alpha, "float32")
    chosen = base = alpha + 2 / 3
    for i in range(_GAMMA_TRIES):
        normal = normals[..., i]
        cube = ops.maximum(1 + normal / ops.sqrt(9 * base), 1e-6) ** 3
        bound = normal * normal / 2 + base * (1 - cube + ops.log(cube))
        chosen = ops.where(ops.log(uniforms[..., i]) < bound, base * cube, chosen)
    return ops.log(chosen) + ops.log1p(-uniforms[..., -1]) / alpha


def _tries(shape: Any, count: int, seed: Any) -> Any:
    """The draws for `count` calls of _log_gamma."""
    lengths = [*lengths_in(shape), count, _GAMMA_TRIES + 1]
    both = ops.normal(lengths, seed=seed), ops.uniform(lengths, seed=seed)
    return [[draws[..., i, :] for draws in both] for i in range(count)]


@op()
def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Any = None) -> Any:
    return ops.exp(_log_gamma(alpha, *_tries(shape, 1, seed)[0]))


@op()
def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Any = None) -> Any:
    first, second = _tries(shape, 2, seed)
    return ops.sigmoid(_log_gamma(alpha, *first) - _log_gamma(beta, *second))


@op()
def binomial(
    shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Any = None
) -> Any:
    most = math.inf if is_traced(counts) else int(keras.ops.max(counts))
    if most > _MOST_TRIALS:
        raise Refusal(f"binomial() needs counts that are fixed numbers, up to {_MOST_TRIALS}")
    trials = ops.uniform([*lengths_in(shape), max(most, 1)], seed=seed)
    is_made = keras.ops.arange(max(most, 1)) < traced(counts)[..., None]
    successes = ops.sum(is_made & (trials < traced(probabilities)[..., None]), -1)
    return ops.cast(successes, dtype or "float32")
