"""Walks a Keras's API, so that a method, an argument or a setting that is new gets noticed."""

import inspect

from tahr import _methods
from tahr._tracing.built_in import is_built_in, is_keras_class, replaced_methods
from tahr._wrapping import wrap


def _public_methods(kind):
    def is_method(name):
        member = inspect.getattr_static(kind, name)
        return inspect.isroutine(member) or isinstance(member, property)

    return {name for name in dir(kind) if not name.startswith("_") and is_method(name)}


def assert_every_name_is_decided(keras):
    of_model = _public_methods(keras.Model) & _methods.trainer_methods(keras.Model)
    undecided = of_model - _methods.HONOURED - _methods.UNCONCERNED - _methods.REFUSED.keys()
    undecided -= _methods.OF_JAX_STEPS.keys()
    assert not undecided, f"_methods.py does not list the model's {undecided}"
    arguments = set(inspect.signature(keras.Model.compile).parameters) - {"self", "kwargs"}
    assert arguments <= _methods.COMPILE_ARGUMENTS, arguments - _methods.COMPILE_ARGUMENTS
    readers = {
        name
        for name in dir(getattr(keras, "config", None))
        if not name.startswith(("_", "set_", "enable_", "disable_"))
    }
    settings = _methods.HONOURED_SETTINGS | _methods.UNCONCERNED_SETTINGS
    assert readers <= settings | _methods.REQUIRED_SETTINGS.keys(), readers - settings


def assert_overrides_are_noticed(keras):
    """On a class or on an instance. An optimizer with any method of a user's is not Tahr's."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    for name in _methods.REFUSED.keys() & {"make_train_function", "make_test_function"}:
        vars(model)[name] = lambda: None
        assert any(name in line for line in wrap(model).static_problems("train", "test")), name
        del vars(model)[name]
    assert wrap(model).static_problems("train", "test", "predict") == []
    optimizer = model.optimizer
    kind = type(optimizer)
    for name in _public_methods(kind) - _methods.UNCONCERNED:
        inherited = vars(kind).get(name)
        setattr(kind, name, lambda *arguments: None)
        try:
            assert not is_built_in(optimizer), name
        finally:
            delattr(kind, name) if inherited is None else setattr(kind, name, inherited)
    assert is_built_in(optimizer)


def assert_kerass_own_classes_pass_for_its_own(keras):
    """One that did not would lose its fast kernels, and no result would show it."""
    rooms = keras.layers, keras.losses, keras.metrics, keras.optimizers, keras.constraints
    rooms += keras.regularizers, keras.optimizers.schedules, keras.models
    for room in rooms:
        for kind in filter(inspect.isclass, vars(room).values()):
            if not inspect.isabstract(kind):
                assert is_keras_class(kind), kind
                assert not list(replaced_methods(object.__new__(kind))), kind


CHECKS = [
    assert_every_name_is_decided,
    assert_overrides_are_noticed,
    assert_kerass_own_classes_pass_for_its_own,
]
