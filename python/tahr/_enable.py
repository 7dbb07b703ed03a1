"""tahr.enable: Keras's own methods go through Tahr."""

import gc
import importlib.abc
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from . import _native
from ._arrays import to_array
from ._data.carriers import preprocessing_of
from ._data.feeds import WHOLE
from ._data.preprocessing import is_frame_of_numbers
from ._data.sources import rereadable
from ._data.streams import for_keras
from ._engine import kept_by
from ._errors import InputError, UnsupportedError
from ._keras.overrides import defining_class, replacement
from ._keras.wrapping import wrap
from ._patching import Patches
from ._scoring.inference import evaluate, predict
from ._tracing.recorder import active
from ._training.fit import fit, train_on_batch
from ._wrapped_optimizers import distribution_of

_PACKAGES = ("keras", "tf_keras")
_OF_WHOLE_RUN = {
    *("run_dir", "resume", "checkpoint_every", "time_limit", "profile", "batch_size_per_replica")
}

# These skip a model's override, which has already run when Keras's method is called.
_fit = inspect.unwrap(fit)
_evaluate = inspect.unwrap(evaluate)
_predict = inspect.unwrap(predict)


def _fit_as_keras(model: Any, x: Any = None, y: Any = None, *arguments: Any, **options: Any) -> Any:
    """Takes a DataFrame of numbers as an array, as Keras does.

    Remembering its columns would add layers to the files that an unchanged script saves.
    """
    may_hold_labels = y is None and getattr(model, "loss", None)
    if not may_hold_labels and is_frame_of_numbers(x) and not preprocessing_of(wrap(model)):
        x = to_array(x)
    return _fit(model, x, y, *arguments, **options)


def _test_on_batch(
    model: Any,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    return_dict: bool = False,
    **own: Any,
) -> Any:
    return _evaluate(model, x, y, WHOLE, 0, sample_weight, return_dict=return_dict, **own)


def _predict_on_batch(model: Any, x: Any, **own: Any) -> Any:
    return _predict(model, x, WHOLE, 0, **own)


def _own_arguments(function: Callable[..., Any]) -> set[str]:
    return set(inspect.getfullargspec(function).kwonlyargs)


# For each method: what takes its place, and which of Tahr's options that has.
_METHODS: dict[str, tuple[Callable[..., Any], set[str]]] = {
    "fit": (_fit_as_keras, _own_arguments(_fit)),
    "evaluate": (_evaluate, _own_arguments(_evaluate)),
    "predict": (_predict, _own_arguments(_predict)),
    "train_on_batch": (train_on_batch, _own_arguments(_fit) - _OF_WHOLE_RUN),
    "test_on_batch": (_test_on_batch, _own_arguments(_evaluate)),
    "predict_on_batch": (_predict_on_batch, _own_arguments(_predict)),
}


class _Enabled(importlib.abc.MetaPathFinder):
    """Patches Keras when it is imported, so that a script can still choose its back end."""

    def __init__(self, options: dict[str, Any], takes_all_models: bool) -> None:
        self.takes_all_models = takes_all_models
        self.options = options
        self.patches = Patches()
        self._is_finding = False
        self._warned: set[str] = set()

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _PACKAGES or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            if self in sys.meta_path:
                self.patch(module)
                # Keras's clear_session() collects garbage, and KerasTuner calls it for each trial.
                # That would walk the million objects of the imports every time.
                gc.freeze()

        vars(spec.loader)["exec_module"] = execute_and_patch
        return spec

    def patch(self, keras: Any) -> None:
        for name in _METHODS:
            owner = defining_class(keras.Model, name)
            self.patches.set(owner, name, self._method(name, vars(owner)[name]))

    def _method(self, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        function, takes = _METHODS[name]
        defaults = {key: value for key, value in self.options.items() if key in takes}
        must_train = name in ("fit", "train_on_batch")
        may_fall_back = defaults.pop("fallback", True)

        def method(model: Any, *arguments: Any, **options: Any) -> Any:
            if not self.takes_all_models and not (must_train and distribution_of(model)):
                return original(model, *arguments, **options)
            if must_train and not self.options and _trains_alone(model):
                return original(model, *arguments, **options)
            # Keras's own fit passes `_use_cached_eval_dataset` when it validates.
            if "_use_cached_eval_dataset" in options or active() or _is_refused(model, name):
                return original(model, *arguments, **options)
            if name.endswith("on_batch") and len(arguments) > 2:  # Keras 2 has another order.
                names = list(inspect.signature(original).parameters)[3:]
                arguments, options = (
                    arguments[:2],
                    dict(zip(names, arguments[2:], strict=False)) | options,
                )
            if name.endswith("on_batch") and "reset_metrics" in options:
                if not options["reset_metrics"]:
                    return original(model, *arguments, **options)
                del options["reset_metrics"]
            arguments = tuple(map(rereadable, arguments))
            options = {key: rereadable(value) for key, value in options.items()}
            try:
                return function(model, *arguments, **defaults | options)
            except UnsupportedError as error:
                if error.has_begun or not may_fall_back or (must_train and _native.size() > 1):
                    raise
                self._warn(error, name)
                kept_by(model).refusals[name] = wrap(model).recording_key()
            options = {key: for_keras(v) for key, v in options.items() if key not in takes}
            return original(model, *map(for_keras, arguments), **options)

        return replacement(original, method)

    def _warn(self, error: UnsupportedError, name: str) -> None:
        if not self._warned.issuperset(error.problems):
            self._warned.update(error.problems)
            warnings.warn(f"{error}\nKeras runs its {name}.", stacklevel=3)


def _trains_alone(model: Any) -> bool:
    """In a script for Horovod or KungFu, only a wrapped optimizer joins the processes."""
    return "tahr._peers" in sys.modules and _native.size() > 1 and not distribution_of(model)


def _is_refused(model: Any, name: str) -> bool:
    """Whether Tahr has refused this method before.

    Checking again would slow a loop of small calls.
    """
    refusals = kept_by(model).refusals
    return name != "fit" and name in refusals and refusals[name] == wrap(model).recording_key()


def enable(**options: Any) -> None:
    """Has `fit`, `evaluate`, `predict` and their `_on_batch` forms go through Tahr, for all models.

    What Tahr cannot do is left to Keras, with a warning. Under mpirun, training raises instead.

    Args:
        options: Defaults for those of `tahr.fit`'s arguments that `model.fit` does not have.
    """
    if unknown := sorted(options.keys() - _METHODS["fit"][1]):
        known = ", ".join(sorted(_METHODS["fit"][1]))
        raise InputError(f"tahr.enable has no option '{unknown[0]}'; it has {known}")
    _uninstall()
    _install(_Enabled(options, takes_all_models=True))


def enable_for_wrapped_optimizers() -> None:
    """Enables Tahr for wrapped optimizers, which Keras would train on each process alone."""
    if not any(isinstance(finder, _Enabled) for finder in sys.meta_path):
        _install(_Enabled({}, takes_all_models=False))


def _install(enabled: _Enabled) -> None:
    sys.meta_path.insert(0, enabled)
    for name in _PACKAGES:
        if module := sys.modules.get(name):
            enabled.patch(module)


def disable() -> None:
    """Gives Keras its own methods back, but for models with an optimizer of Horovod or KungFu."""
    _uninstall()
    if "tahr._peers" in sys.modules:
        enable_for_wrapped_optimizers()


def _uninstall() -> None:
    for finder in list(sys.meta_path):
        if isinstance(finder, _Enabled):
            sys.meta_path.remove(finder)
            finder.patches.__exit__()
