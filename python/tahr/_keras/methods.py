"""What becomes of each of Keras's methods that a user overrides, and of its settings.

Whatever is not listed here is refused by name, so a release of Keras that adds a method is safe.
tests/python/keras_api.py finds those.
"""

from typing import Any

from .._tracing.built_in import OUTSIDE_STEPS, is_keras_class, replaced_methods
from .._tracing.recorder import Phase

# Tahr calls these methods, or records them, as model.fit would.
HONOURED = frozenset(
    (
        *("__call__", "call", "build", "compile", "layers", "metrics", "reset_metrics"),
        *("compute_loss", "_compute_loss", "_aggregate_additional_loss", "compute_metrics"),
        *("get_metrics_result", "_get_metrics_result_or_logs", "_flatten_metrics_in_order"),
        *("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch"),
        *("run_eagerly", "steps_per_execution", "__setattr__", "weights", "trainable_weights"),
        *("non_trainable_weights", "loss", "train_step", "test_step", "predict_step"),
    )
)

# Keras itself still runs these methods, and no step's result depends on them.
UNCONCERNED = OUTSIDE_STEPS | {
    *("get_layer", "summary", "save", "save_weights", "load_weights", "export", "get_weights"),
    *("get_config", "to_json", "to_yaml", "build_from_config", "metrics_names", "save_spec"),
    *("get_compile_config", "compile_from_config", "get_state_tree", "set_state_tree"),
    *("get_weight_paths", "quantize", "quantization_summary", "get_quantization_layer_structure"),
    *("jit_compile", "autotune_steps_per_execution", "reset_states", "state_updates"),
    *("fit_generator", "evaluate_generator", "predict_generator", "state_sync", "jax_state_sync"),
    *("_trackable_children", "_post_quantize", "_get_variable_map", "_get_own_metrics"),
    *("distribute_strategy", "distribute_reduction_method", "compiled_loss", "compiled_metrics"),
}

# These two tables list the phases that Keras runs each method in.
REFUSED: dict[str, tuple[Phase, ...]] = {
    "make_train_function": ("train",),
    "make_test_function": ("test",),
    "make_predict_function": ("predict",),
}
OF_JAX_STEPS: dict[str, tuple[Phase, ...]] = {  # With one of these, the whole step is recorded.
    "compute_loss_and_updates": ("train", "test"),
    "stateless_compute_loss": ("train", "test"),
    "stateless_call": ("train", "test", "predict"),
}

# The readers in keras.config that must give one of these values.
REQUIRED_SETTINGS: dict[str, tuple[Any, ...]] = {
    "floatx": ("float32", "float64"),  # Layers whose weights are float64 are refused as such.
    "is_nnx_enabled": (False,),
    "x64_mode": ("off", "explicit_x64", None),
}


def trainer_methods(kind: type) -> set[str]:
    """The methods that Keras gives a model beyond a layer's, which run as the layer is recorded."""
    bases = filter(is_keras_class, kind.__mro__)
    return {
        name
        for base in bases
        if base.__name__.endswith(("Trainer", "Model"))
        for name in vars(base)
    }


def refused_methods(model: Any, phases: tuple[Phase, ...]) -> list[str]:
    of_trainers = trainer_methods(type(model))
    return [
        f"the model has a custom {name}, which is not supported"
        for name in dict.fromkeys(replaced_methods(model))
        if name in of_trainers - HONOURED - UNCONCERNED - set(OF_JAX_STEPS)
        and set(phases) & set(REFUSED.get(name, phases))
    ]


def refused_settings(config: Any) -> list[str]:
    return [
        f"keras.config.{name}() is {value!r}, which is not supported"
        for name, allowed in REQUIRED_SETTINGS.items()
        if hasattr(config, name) and (value := getattr(config, name)()) not in allowed
    ]
