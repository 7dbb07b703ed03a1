"""The arguments of one call of fit or train_on_batch: checked, and agreed on by the processes."""

import numbers
import os
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import _native
from .._arguments import capped_by_config, check_types, count, unknown_arguments
from .._arrays import to_json
from .._data.feeds import Reading
from .._data.sources import as_stream, is_path, nothing_like
from .._engine import Placement
from .._errors import InputError
from .._keras.hooks import has_callback, own_callbacks, roles_of
from .._keras.strategies import count_mirrors, strategy_of
from .._live import LiveModel
from .._processes import gathered, on_every_process
from .._wrapped_optimizers import distribution_of

# Only the first process writes, so a script may give these to it alone. Scripts often seed each
# process by its rank, but all must draw one order of the rows.
_OF_FIRST_PROCESS = ("run_dir", "resume", "checkpoint_every", "profile", "seed")
_OF_ANY_PROCESS = ("allows_nan", "is_backed_up")
_OF_ALL_PROCESSES = (
    *("epochs", "batch_size", "batch_size_per_replica", "shuffle", "sharded", "distribute"),
    *("validation_split", "validation_freq", "the kind of data"),
)
_OF_EACH_SHARD = ("steps_per_epoch", "validation_steps", "the kind of validation data")


@dataclass
class FitSetup:
    placement: Placement
    recipe: dict[str, Any]  # With a recipe's keys, and `time_limit` and `timeout`.
    readings: tuple[Reading, Reading]
    problems: list[str] = field(default_factory=list)


def resolve_arguments(live: LiveModel, given: dict[str, Any]) -> FitSetup:
    """Checks `given`, which has all the arguments of tahr.fit, and fills in this call's values."""
    _check(given)
    given["distribute"] = keys = _distribution(given)
    _follow_wrappers(live, given)
    given["epochs"] = max(0, capped_by_config(live, "epochs", int(given["epochs"])))
    given["seed"] = (live.seed() if given["seed"] is None else int(given["seed"])) % 2**64
    given["run_dir"] = None if given["run_dir"] is None else os.fspath(given["run_dir"])
    given["sharded"] = bool(given["sharded"]) and _native.size() > 1
    given["allows_nan"] = has_callback(live, given["callbacks"], "TerminateOnNaN")
    given["is_backed_up"] = has_callback(live, given["callbacks"], "BackupAndRestore")
    for name in ("batch_size", "batch_size_per_replica", "checkpoint_every"):
        given[name] = count(name, given[name])
    for name in ("steps_per_epoch", "validation_steps"):
        steps = capped_by_config(live, "steps_per_epoch", count(name, given[name]))
        # Keras always finishes a group of steps_per_execution steps, so the count is rounded up.
        given[name] = steps and steps + -steps % live.steps_per_execution()
    if _native.size() > 1:
        _agree(live, given)
    for name in ("resume", "checkpoint_every", "profile"):
        if given[name] and given["run_dir"] is None:
            raise InputError(f"{name} needs a run_dir")

    placement = Placement(
        given["device"],
        given["precision"] or "",
        given["threads"] or 0,
        given["seed"],
        to_json(keys) if keys else "{}",
        keys.get("devices"),
        given["sharded"],
    )
    names = ("epochs", "batch_size", "batch_size_per_replica", "steps_per_epoch", "distribute")
    recipe = {
        key: given[key] for key in (*names, "time_limit", "timeout") if given[key] is not None
    }
    recipe |= {"initial_epoch": int(given["initial_epoch"]), "shuffle": bool(given["shuffle"])}
    problems = unknown_arguments(given["others"])
    if given["shuffle"] == "batch":
        problems.append("shuffle='batch' is not supported")
    return FitSetup(placement, recipe, _readings(live, given), problems)


def _check(given: dict[str, Any]) -> None:
    def check(kind: Any, what: str, *names: str) -> None:
        check_types(kind, what, **{name: given[name] for name in names if given[name] is not None})

    check(str, "a string", "device", "strategy", "precision")
    check((int, numbers.Real), "a number", "epochs", "initial_epoch", "timeout", "time_limit")
    check(numbers.Integral, "a whole number", "replicas", "threads", "seed")
    check(Mapping, "a dict from class to weight", "class_weight")
    check(Mapping, "a dict of the keys of a recipe's distribute", "distribute")
    if not isinstance(given["validation_freq"], Container):
        count("validation_freq", given["validation_freq"])
    if given["batch_size"] is not None and given["batch_size_per_replica"] is not None:
        raise InputError("give batch_size or batch_size_per_replica, not both")


def _distribution(given: dict[str, Any]) -> dict[str, Any]:
    """The `distribute` settings, merged with the two of them that are also arguments of fit."""
    keys = dict(given["distribute"] or {})
    for name, default in (("replicas", None), ("strategy", "sync")):
        if given[name] != default and keys.setdefault(name, given[name]) != given[name]:
            raise InputError(f"{name} is {given[name]!r}, and in distribute it is {keys[name]!r}")
    return keys


def _follow_wrappers(live: LiveModel, given: dict[str, Any]) -> None:
    """Applies the settings of a Horovod or KungFu wrapper, or of a tf.distribute strategy."""
    keys = given["distribute"]
    if wrapping := distribution_of(live.model):
        keys |= wrapping.keys
        given["sharded"] = True
        # Horovod counts batches as steps, so accumulation divides the count.
        if (steps := count("steps_per_epoch", given["steps_per_epoch"])) and "accumulate" in keys:
            given["steps_per_epoch"] = -(-steps // keys["accumulate"])
    if (mirrors := count_mirrors(strategy_of(live.model))) > 1:
        keys.setdefault("replicas", mirrors * _native.size())


def _kind(live: LiveModel, data: Any) -> str | None:
    if data is None or is_path(data):
        return data and "a path"
    return "a stream" if as_stream(data, live, False) else "arrays"


def _agree(live: LiveModel, given: dict[str, Any]) -> None:
    validation = given["validation_data"]
    given["the kind of data"] = _kind(live, given["x"])
    given["the kind of validation data"] = kind = _kind(
        live, next(iter(validation), None) if isinstance(validation, tuple | list) else validation
    )
    names = (*_OF_FIRST_PROCESS, *_OF_ANY_PROCESS, *_OF_ALL_PROCESSES, *_OF_EACH_SHARD)
    everyone = gathered(
        {name: given[name] for name in names} | {"roles": roles_of(live, given["callbacks"])}
    )
    given["callbacks"] = own_callbacks(
        given["callbacks"],
        [other["roles"] for other in everyone],
        bool(distribution_of(live.model)),
    )
    given |= {name: everyone[0][name] for name in _OF_FIRST_PROCESS}
    given |= {name: any(other[name] for other in everyone) for name in _OF_ANY_PROCESS}
    if all(other["sharded"] for other in everyone):
        for name in _OF_EACH_SHARD:
            given[name] = max(filter(None, (other[name] for other in everyone)), default=None)
        if kind is None and given["the kind of validation data"]:
            given["validation_data"] = nothing_like(given["the kind of validation data"])
    with on_every_process():
        _native.check_processes_agree(
            to_json({name: str(given[name]) for name in _OF_ALL_PROCESSES + _OF_EACH_SHARD})
        )


def _readings(live: LiveModel, given: dict[str, Any]) -> tuple[Reading, Reading]:
    train = Reading("the data", given["batch_size"], given["steps_per_epoch"])
    train.shuffle, train.class_weight = bool(given["shuffle"]), given["class_weight"]
    if class_weight := train.class_weight:
        train.weigh = lambda rows: rows.weighted_by_class(class_weight, live.output_rank)
    size = count("validation_batch_size", given["validation_batch_size"] or given["batch_size"])
    validation = Reading("the validation data", size, given["validation_steps"], "validate")
    for reading in (train, validation):
        reading.seed, reading.is_sharded = given["seed"], given["sharded"]
        reading.allows_nan = given["allows_nan"]
    return train, validation
