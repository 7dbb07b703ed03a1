"""Walks a Keras's API, so that a method, an argument or a setting that is new gets noticed."""

import inspect

from tahr._keras import methods
from tahr._keras.wrapping import wrap
from tahr._tracing.built_in import is_built_in, is_keras_class, replaced_methods

# The arguments of compile(). The last three change how Keras computes, and not what.
COMPILE_ARGUMENTS = frozenset(
    (
        *("optimizer", "loss", "loss_weights", "metrics", "weighted_metrics", "run_eagerly"),
        *("steps_per_execution", "jit_compile", "auto_scale_loss", "pss_evaluation_shards"),
    )
)

# The readers in keras.config that may give any value.
HONOURED_SETTINGS = frozenset(
    ("backend", "epsilon", "image_data_format", "dtype_policy", "max_epochs", "max_steps_per_epoch")
)
UNCONCERNED_SETTINGS = frozenset(
    f"is_{name}_enabled"
    for name in ("flash_attention", "interactive_logging", "traceback_filtering")
)


def _public_methods(kind):
    def is_method(name):
        member = inspect.getattr_static(kind, name)
        return inspect.isroutine(member) or isinstance(member, property)

    return {name for name in dir(kind) if not name.startswith("_") and is_method(name)}


def assert_every_name_is_decided(keras):
    of_model = _public_methods(keras.Model) & methods.trainer_methods(keras.Model)
    undecided = of_model - methods.HONOURED - methods.UNCONCERNED - methods.REFUSED.keys()
    undecided -= methods.OF_JAX_STEPS.keys()
    assert not undecided, f"methods.py does not list the model's {undecided}"
    arguments = set(inspect.signature(keras.Model.compile).parameters) - {"self", "kwargs"}
    assert arguments <= COMPILE_ARGUMENTS, arguments - COMPILE_ARGUMENTS
    readers = {
        name
        for name in dir(getattr(keras, "config", None))
        if not name.startswith(("_", "set_", "enable_", "disable_"))
    }
    settings = HONOURED_SETTINGS | UNCONCERNED_SETTINGS
    assert readers <= settings | methods.REQUIRED_SETTINGS.keys(), readers - settings


def assert_overrides_are_noticed(keras):
    """On a class or on an instance. An optimizer with any method of a user's is not Tahr's."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    for name in methods.REFUSED.keys() & {"make_train_function", "make_test_function"}:
        vars(model)[name] = lambda: None
        assert any(name in line for line in wrap(model).static_problems("train", "test")), name
        del vars(model)[name]
    assert wrap(model).static_problems("train", "test", "predict") == []
    optimizer = model.optimizer
    kind = type(optimizer)
    for name in _public_methods(kind) - methods.UNCONCERNED:
        inherited = vars(kind).get(name)
        setattr(kind, name, lambda *arguments: None)
        try:
            assert not is_built_in(optimizer), name
        finally:
            delattr(kind, name) if inherited is None else setattr(kind, name, inherited)
    assert is_built_in(optimizer)


def assert_kerass_own_classes_pass_for_its_own(keras):
    """One that did not would lose its fast kernels, and no result would show it."""
    modules = keras.layers, keras.losses, keras.metrics, keras.optimizers, keras.constraints
    modules += keras.regularizers, keras.optimizers.schedules, keras.models
    for module in modules:
        for kind in filter(inspect.isclass, vars(module).values()):
            if not inspect.isabstract(kind):
                assert is_keras_class(kind), kind
                assert not list(replaced_methods(object.__new__(kind))), kind


CHECKS = [
    assert_every_name_is_decided,
    assert_overrides_are_noticed,
    assert_kerass_own_classes_pass_for_its_own,
]
