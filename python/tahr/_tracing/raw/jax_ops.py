"""JAX's functions. Arrays that are not traced, and other threads, get the real ones."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.image
import jax.scipy.special
import keras
import numpy as np

from ..._nests import leaves
from ..._patching import Patches
from .. import gradients
from ..emit import is_traced, ops, traced
from ..escapes import while_recording
from ..library import draws
from ..library.indexing import At
from ..recorder import Refusal, active, current
from ..seeds import NextSeed
from .tables import (
    Table,
    by_position,
    checking_options,
    each,
    has_only_lengths,
    standing_in,
    variance_of,
    with_fixed_rows,
)


def _reduction(op: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        return op(a if dtype is None else ops.cast(a, dtype), axis, bool(keepdims))

    return reduce


def _sum(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Any:
    a = a if where is None else ops.where(where, a, 0)
    return _reduction(ops.sum)(a, axis, dtype, keepdims=keepdims)


def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Any:
    if where is None:
        return _reduction(ops.mean)(a, axis, dtype, keepdims=keepdims)
    total = functools.partial(_sum, axis=axis, keepdims=keepdims, where=where)
    return total(a) / total(ops.ones_like(a, "float32"))


def _argsort(a: Any, axis: int = -1, *, descending: bool = False) -> Any:
    return ops.argsort(ops.negative(a) if descending else a, axis)


def _softmax(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=-1, where=None: op(
        x if where is None else ops.where(where, x, -math.inf), axis
    )


def _standardize(x: Any, axis: Any = -1, *, epsilon: float = 1e-5) -> Any:
    mean, variance = ops.moments(x, axis, True)
    return (x - mean) * ops.rsqrt(variance + epsilon)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    scale: Any = None,
    is_causal: bool = False,
) -> Any:
    return ops.dot_product_attention(query, key, value, bias, mask, scale, is_causal)


def _from_keras_ops(name: str, original: Callable[..., Any]) -> Callable[..., Any] | None:
    """Keras's function of that name, since both follow NumPy. Options are matched by name."""
    function = getattr(keras.ops.numpy, name, None)
    if function is None:
        return None

    def call(*arguments: Any, **options: Any) -> Any:
        signature, own = inspect.signature(original), inspect.signature(function).parameters
        operands: list[Any] = []
        named = {}
        for key, value in signature.bind(*arguments, **options).arguments.items():
            parameter = signature.parameters[key]
            if parameter.default is parameter.empty:
                operands += value if parameter.kind == parameter.VAR_POSITIONAL else [value]
            else:
                named[key] = value
        optional = [p for p in signature.parameters.values() if p.default is not p.empty]
        named = {p.name: p.default for p in optional if p.name in own} | named
        return checking_options(f"jax.numpy.{name}", original, function)(*operands, **named)

    return call


def _variance(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return variance_of(a, axis, keepdims, ddof)


def _array(object: Any, dtype: Any = None, copy: Any = None) -> Any:
    return ops.convert_to_tensor(object, dtype)


def _leading(a: Any, rank: int) -> Any:
    return ops.expand_dims(a, list(range(max(0, rank - ops.ndim(a)))))


_UNARY = (
    "abs absolute negative sign square sqrt reciprocal exp exp2 expm1 log log1p log2 log10 sin cos "
    "tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint:round "
    "logical_not isnan isinf isfinite ravel copy shape ndim size sinc real"
)
_BINARY = (
    "add subtract multiply divide true_divide floor_divide mod remainder:mod power pow:power "
    "maximum minimum equal not_equal less less_equal greater greater_equal logical_and logical_or "
    "logical_xor logaddexp arctan2 matmul dot outer inner vdot kron"
)

_NUMPY: Table = {
    **by_position(_UNARY, "x"),
    **by_position(_BINARY, "x1", "x2"),
    **by_position("reshape", "a", "shape"),
    **by_position("broadcast_to", "array", "shape"),
    **by_position("expand_dims", "a", "axis"),
    **by_position("swapaxes", "a", "axis1", "axis2"),
    **by_position("moveaxis", "a", "source", "destination"),
    **by_position("tile", "A", "reps"),
    **by_position("astype:cast", "x", "dtype"),
    **by_position("hstack vstack column_stack", "tup"),
    **each("prod max min amax amin any all argmax argmin", _reduction),
    **each("zeros ones", lambda op: lambda shape, dtype=None: op(shape, dtype)),
    **each("zeros_like ones_like", lambda op: lambda a, dtype=None: op(a, dtype)),
    **each("squeeze flip cumsum cumprod", lambda op: lambda a, axis=None: op(a, axis)),
    "sum": _sum,
    "mean": _mean,
    "sort": lambda a, axis=-1: ops.sort(a, axis),
    "argsort": _argsort,
    "fill_diagonal": lambda a, val, inplace: ops.where(
        np.eye(*map(int, ops.shape(a)), dtype=bool), val, a
    ),
    **each("tril triu diag", lambda op: lambda m, k=0: op(m, k)),
    **each(
        "concatenate concat:concatenate stack", lambda op: lambda arrays, axis=0: op(arrays, axis)
    ),
    **each(
        "diagonal trace",
        lambda op: lambda a, offset=0, axis1=0, axis2=1: op(a, offset, axis1, axis2),
    ),
    "array": _array,
    "asarray": lambda a, dtype=None: _array(a, dtype),
    "var": _variance,
    "std": lambda *given, **named: ops.sqrt(_variance(*given, **named)),
    "median": lambda a, axis=None, *, keepdims=False: ops.median(a, axis, keepdims),
    "quantile": lambda a, q, axis=None, *, keepdims=False: ops.quantile(
        a, q, axis, keepdims=keepdims
    ),
    "average": lambda a, axis=None, weights=None: ops.average(a, axis, weights),
    "count_nonzero": lambda a, axis=None: ops.count_nonzero(a, axis),
    "full": lambda shape, fill_value, dtype=None: ops.full(
        shape, fill_value, dtype or traced(fill_value).dtype
    ),
    "full_like": lambda a, fill_value, dtype=None: ops.full_like(a, fill_value, dtype),
    "arange": lambda start, stop=None, step=None, dtype=None: ops.arange(start, stop, step, dtype),
    "where": lambda condition, x=None, y=None: ops.where(condition, x, y),
    "clip": lambda arr, min=None, max=None: ops.clip(arr, min, max),
    "round": lambda a, decimals=0: ops.round(a, decimals),
    "nan_to_num": lambda x, *, nan=0.0, posinf=None, neginf=None: ops.nan_to_num(
        x, nan, posinf, neginf
    ),
    "isclose": lambda a, b, rtol=1e-5, atol=1e-8: ops.isclose(a, b, rtol, atol),
    "transpose": lambda a, axes=None: ops.transpose(a, axes),
    "atleast_1d": lambda a: _leading(a, 1),
    "atleast_2d": lambda a: _leading(a, 2),
    "split": lambda ary, indices_or_sections, axis=0: ops.split(ary, indices_or_sections, axis),
    "repeat": lambda a, repeats, axis=None: ops.repeat(a, repeats, axis),
    "roll": lambda a, shift, axis=None: ops.roll(a, shift, axis),
    "diff": lambda a, n=1, axis=-1: ops.diff(a, n, axis),
    "pad": lambda array, pad_width, mode="constant", constant_values=None: ops.pad(
        array, pad_width, mode, constant_values
    ),
    "take": lambda a, indices, axis=None: ops.take(a, indices, axis),
    "take_along_axis": lambda arr, indices, axis=-1: ops.take_along_axis(arr, indices, axis),
    "tensordot": lambda a, b, axes=2: ops.tensordot(a, b, axes),
    "einsum": lambda subscripts, *operands, optimize=None: ops.einsum(subscripts, *operands),
    "meshgrid": lambda *xi, indexing="xy": ops.meshgrid(*xi, indexing=indexing),
}

_LINALG: Table = {
    **by_position("inv det cholesky slogdet", "a"),
    **by_position("solve", "a", "b"),
    "norm": lambda x, ord=None, axis=None, keepdims=False: ops.norm(x, ord, axis, keepdims),
}

_NN: Table = {
    **by_position(
        "relu relu6 sigmoid log_sigmoid hard_sigmoid silu swish:silu hard_silu "
        "hard_swish:hard_silu softplus soft_sign:softsign selu tanh hard_tanh sparse_plus",
        "x",
    ),
    **each("softmax log_softmax", _softmax),
    "glu": lambda x, axis=-1: ops.glu(x, axis),
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "squareplus": lambda x, b=4: ops.squareplus(x, b),
    "standardize": _standardize,
    "dot_product_attention": _attention,
    **each("elu celu", lambda op: lambda x, alpha=1.0: op(x, alpha)),
    "leaky_relu": lambda x, negative_slope=0.01: ops.leaky_relu(x, negative_slope),
    "gelu": lambda x, approximate=True: ops.gelu(x, approximate),
    "logsumexp": lambda a, axis=None, *, keepdims=False: ops.logsumexp(a, axis, keepdims),
    "one_hot": lambda x, num_classes, *, dtype=None, axis=-1: ops.one_hot(
        x, num_classes, axis, dtype
    ),
}

_LAX: Table = {
    **by_position("rsqrt erf exp log log1p sqrt square tanh abs sign logistic:sigmoid", "x"),
    **by_position("add sub:subtract mul:multiply max:maximum min:minimum pow:power", "x", "y"),
    "clamp": lambda min, x, max: ops.clip(x, min, max),
    "dynamic_slice_in_dim": lambda operand, start_index, slice_size, axis=0: ops.slice(
        operand,
        [start_index if a == axis % operand.ndim else 0 for a in range(operand.ndim)],
        [slice_size if a == axis % operand.ndim else n for a, n in enumerate(operand.lengths)],
    ),
    **by_position("select:where", "pred", "on_true", "on_false"),
    **by_position("top_k", "operand", "k"),
    **by_position("dynamic_slice:slice", "operand", "start_indices", "slice_sizes"),
    "stop_gradient": lambda x: keras.tree.map_structure(ops.stop_gradient, x),
    "dynamic_update_slice": lambda operand, update, start_indices: ops.slice_update(
        operand, start_indices, update
    ),
}

_SEGMENTS: Table = each(
    "segment_sum segment_max segment_min segment_prod",
    lambda op: (
        lambda data, segment_ids, num_segments=None, indices_are_sorted=False: op(
            data, segment_ids, num_segments
        )
    ),
)

# The functions given to these may use traced values that are not among their arguments.
_CONTROL: Table = {
    "cond": lambda pred, true_fun, false_fun, *operands: ops.cond(
        pred, lambda: true_fun(*operands), lambda: false_fun(*operands)
    ),
    "scan": lambda f, init, xs=None, length=None, reverse=False, unroll=1: ops.scan(
        f, init, xs, length, reverse
    ),
    "fori_loop": lambda lower, upper, body_fun, init_val: ops.fori_loop(
        lower, upper, body_fun, init_val
    ),
    "while_loop": lambda cond_fun, body_fun, init_val: ops.while_loop(
        cond_fun, lambda value: (body_fun(value),), (init_val,)
    )[0],
    "map": lambda f, xs: ops.map(f, xs),
    "switch": lambda index, branches, *operands: ops.switch(index, branches, *operands),
}

_SPECIAL: Table = {
    **by_position("erf erfc erfinv expit:sigmoid", "x"),
    "logsumexp": _NN["logsumexp"],
    "xlogy": lambda x, y: x * ops.log(ops.where(ops.equal(x, 0), 1.0, y)),
}


def _resize(image: Any, shape: Any, method: str, antialias: bool = True) -> Any:
    if ops.ndim(image) != 4 or (shape[0], shape[3]) != (image.lengths[0], image.lengths[3]):
        raise Refusal("jax.image.resize is supported for the two middle axes of a batch of images")
    method = {"linear": "bilinear", "cubic": "bicubic"}.get(method, method)
    return ops.resize(image, shape[1:3], "channels_last", interpolation=method, antialias=antialias)


def _key(key: Any) -> NextSeed:
    if not isinstance(key, NextSeed):
        raise Refusal("a key for jax.random must come from a keras.random.SeedGenerator's next()")
    return key


def _categorical(key: Any, logits: Any, axis: int = -1) -> Any:
    logits = ops.moveaxis(logits, axis, -1)
    return draws.choose(logits, logits.lengths, _key(key))


def _permutation(key: Any, x: Any, axis: int = 0) -> Any:
    return draws.permuted(ops.arange(x) if ops.ndim(x) == 0 else x, axis, _key(key))


_RANDOM: Table = {
    "split": lambda key, num=2: [NextSeed(_key(key).generator) for _ in range(num)],
    "fold_in": lambda key, data: NextSeed(_key(key).generator),
    "normal": lambda key, shape=(), dtype=None: ops.normal(shape, seed=_key(key)),
    "uniform": lambda key, shape=(), dtype=None, minval=0.0, maxval=1.0: ops.uniform(
        shape, minval, maxval, seed=_key(key)
    ),
    "randint": lambda key, shape, minval, maxval, dtype="int32": ops.randint(
        shape, minval, maxval, dtype, _key(key)
    ),
    "bernoulli": lambda key, p=0.5, shape=None: (
        ops.uniform(ops.shape(p) if shape is None else shape, seed=_key(key)) < p
    ),
    "categorical": _categorical,
    "permutation": _permutation,
}


def _vmap(fun: Callable[..., Any], in_axes: Any = 0, out_axes: int = 0) -> Callable[..., Any]:
    def mapped(*arguments: Any) -> Any:
        axes = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(arguments)
        sequences = {
            place: keras.tree.map_structure(lambda x, axis=axis: ops.moveaxis(x, axis, 0), given)
            for place, (given, axis) in enumerate(zip(arguments, axes, strict=True))
            if axis is not None
        }
        results = ops.map(
            lambda own: fun(*(own.get(*pair) for pair in enumerate(arguments))), sequences
        )
        return keras.tree.map_structure(lambda y: ops.moveaxis(y, 0, out_axes), results)

    return mapped


def _grad(fun: Callable[..., Any], argnums: Any = 0, has_aux: bool = False) -> Callable[..., Any]:
    def gradient(*arguments: Any, **options: Any) -> Any:
        result, found = gradients.value_and_grad(fun, argnums, has_aux)(*arguments, **options)
        return (found, result[1]) if has_aux else found

    return gradient


def _vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    inputs = keras.tree.map_structure(gradients.distinct_source, primals)
    output, *aux = fun(*inputs) if has_aux else [fun(*inputs)]

    def pull_back(cotangent: Any) -> Any:
        sources = keras.tree.flatten(inputs)
        found = gradients.gradients(keras.tree.flatten(output), sources, cotangent)
        filled = [
            ops.zeros_like(x) if g is None else g for x, g in zip(sources, found, strict=True)
        ]
        return keras.tree.pack_sequence_as(inputs, filled)

    return output, pull_back, *aux


def _jacobian(fun: Callable[..., Any]) -> Callable[..., Any]:
    def run(x: Any, *others: Any) -> Any:
        x = gradients.distinct_source(x)
        return gradients.jacobian(traced(fun(x, *others)), x)

    return run


# By the name of the function that a transformation makes: the transformation, and its arguments.
_MADE = {
    "value_and_grad_f": ("value_and_grad", ("fun", "argnums", "has_aux")),
    "vmap_f": ("vmap", ("fun", "in_axes", "out_axes")),
}

_TRANSFORMS: Table = {
    "grad": _grad,
    "value_and_grad": lambda fun, argnums=0, has_aux=False: gradients.value_and_grad(
        fun, argnums, has_aux
    ),
    "vmap": _vmap,
    **dict.fromkeys(("jacfwd", "jacrev", "jacobian"), _jacobian),
    "checkpoint": lambda fun, **hints: fun,
    "remat": lambda fun, **hints: fun,
}


_METHOD_NAMES = (
    "sum mean prod max min any all argmax argmin var std squeeze swapaxes ravel clip cumsum "
    "cumprod dot repeat take round astype copy argsort diagonal trace"
)
_ATTRIBUTES: Table = {
    **{name: functools.partial(functools.partial, _NUMPY[name]) for name in _METHOD_NAMES.split()},
    "flatten": lambda x: lambda: ops.ravel(x),
    "transpose": lambda x: lambda *axes: ops.transpose(x, leaves(axes) or None),
    "size": lambda x: ops.size(x),
    "mT": lambda x: ops.swapaxes(x, -1, -2),
    "at": At,
}


def _unknown(name: str, original: Callable[..., Any], like: Any = None) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        if has_only_lengths((arguments, options)):
            return with_fixed_rows(original, arguments, options)
        if like is not None:
            return like(*arguments, **options)
        raise Refusal(f"{name} is not supported: write it with the functions of keras.ops")

    return call


def _when_called(original: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    """A transformation, whose result may also be called later, or on real arrays."""

    def transform(*given: Any, **named: Any) -> Any:
        if not active():
            return original(*given, **named)
        return while_recording(ours(*given, **named), original(*given, **named))

    return transform


def _draw(original: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def draw(key: Any, *arguments: Any, **options: Any) -> Any:
        if is_traced(key):
            return ours(key, *arguments, **options)
        # With a real key, JAX too draws the same in every step.
        return _unknown("jax.random with a key of no SeedGenerator's", original)(
            key, *arguments, **options
        )

    return draw


@functools.cache
def _replacements() -> list[tuple[Any, str, Any]]:
    tables: tuple[tuple[Any, Table], ...] = (
        (jax.numpy, _NUMPY),
        (jax.numpy.linalg, _LINALG),
        (jax.numpy.fft, {}),
        (jax.debug, {}),
        (jax.nn, _NN),
        (jax.scipy.special, _SPECIAL),
        (jax.image, {"resize": _resize}),
        (jax.ops, _SEGMENTS),
        (jax.lax, _LAX | _CONTROL),
        (jax.random, _RANDOM),
    )
    found = []
    for module, table in tables:
        for name, original in list(vars(module).items()):
            is_ufunc = isinstance(original, jax.numpy.ufunc)
            if name.startswith("_") or not callable(original) or isinstance(original, type):
                continue
            path = f"{module.__name__}.{name}"
            if name in table:
                ours = checking_options(path, original, table[name])
            else:
                ours = _unknown(
                    path, original, _from_keras_ops(name, original) if module is jax.numpy else None
                )
            ours = _draw(original, ours) if module is jax.random and name in table else ours
            replacement = standing_in(original, ours, module is jax.lax and name in _CONTROL)
            for method in ("reduce", "accumulate", "at", "outer") if is_ufunc else ():
                setattr(replacement, method, getattr(original, method))
            found.append((module, name, replacement))
    transforms = [(jax, n, _when_called(getattr(jax, n), f)) for n, f in _TRANSFORMS.items()]
    transforms += [
        (jax, "vjp", standing_in(jax.vjp, _vjp)),
        (jax, "jvp", standing_in(jax.jvp, ops.jvp)),
    ]
    return found + transforms


def _refuse_jvp(*arguments: Any, **options: Any) -> None:
    raise Refusal("jax.custom_jvp is not supported; use keras.ops.custom_gradient")


def intercept(patches: Patches) -> None:
    if current().framework != "jax":
        return
    for module, name, function in _replacements():
        patches.set(module, name, function)
    current().attributes = _ATTRIBUTES
    for function, put in current().functions:  # Those that were transformed before the step.
        if made := _MADE.get(getattr(getattr(function, "__code__", None), "co_name", "")):
            held = inspect.getclosurevars(function).nonlocals
            put(while_recording(_TRANSFORMS[made[0]](*map(held.get, made[1])), function))
            patches.defer(functools.partial(put, function))
    # As in jnp.float32(x).
    scalar_type = type(jax.numpy.float32)
    convert = standing_in(scalar_type.__call__, lambda dtype, x: ops.cast(x, dtype))
    patches.set(scalar_type, "__call__", convert)
    with_jvp = jax.custom_jvp.__call__
    patches.set(jax.custom_jvp, "__call__", standing_in(with_jvp, _refuse_jvp))
    call = jax.custom_vjp.__call__

    def call_with_rule(function: Any, *arguments: Any) -> Any:
        if not active() or not is_traced(arguments):
            return call(function, *arguments)
        if function.fwd.__qualname__.startswith("custom_gradient."):
            own = inspect.getclosurevars(function.fwd).nonlocals["fun"]
            return gradients.custom_gradient(own, arguments, {})
        if function.nondiff_argnums:
            raise Refusal("jax.custom_vjp with nondiff_argnums is not supported")
        output, kept = function.fwd(*arguments)
        return gradients.with_gradient(output, leaves(arguments), lambda dy: function.bwd(kept, dy))

    patches.set(jax.custom_vjp, "__call__", call_with_rule)
