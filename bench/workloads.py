"""What is timed. A function of its name in models.py or modern_models.py makes each model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import samples

USERS, ITEMS = 1_000_000, 200_000


@dataclass(frozen=True)
class Workload:
    name: str
    description: str
    load: Callable[[int], samples.Samples]
    batch_size: int
    steps: int  # In an epoch.
    is_stack: bool = True  # Its model is in models.py, and PyTorch's twin is made from its layers.
    absent: tuple[str, ...] = ()  # The peers that have no version of it.
    uses_hub: bool = False
    job_epochs: int = 0  # If set, a whole job of this many epochs is timed, with its compilation.
    augment: Mapping[str, float] = field(default_factory=dict)  # For ImageDataGenerator.

    @property
    def rows(self) -> int:
        return self.batch_size * self.steps


_REVIEWS = partial(samples.reviews, 10_000, 500)
_PYTORCH = "torch", "torch-graph"
_SHIFTS = {"width_shift_range": 0.08, "height_shift_range": 0.08}

# JAX's convolutions are slow on a CPU, so it runs only the first few convolutional nets.
_without_jax = partial(Workload, absent=("keras-jax",))

_MODERN = (
    Workload(
        "bert",
        "DistilBERT classifier, on short reviews padded to 128 tokens",
        partial(samples.openings, 30_522, 128),
        batch_size=8,
        steps=2,
        is_stack=False,
        uses_hub=True,
    ),
    Workload(
        "gpt",
        "GPT-2 of 4 blocks, on 256 tokens with no padding",
        partial(samples.next_tokens, 10_000, 256),
        batch_size=8,
        steps=2,
        is_stack=False,
        uses_hub=True,
    ),
    Workload(
        "lora",
        "Llama of 4 blocks with LoRA; only the answers are scored",
        partial(samples.answers, 32_000, 256),
        batch_size=4,
        steps=2,
        is_stack=False,
        uses_hub=True,
    ),
    Workload(
        "long",
        "Encoder on 2,048 tokens",
        partial(samples.passages, 10_000, 2048),
        2,
        2,
        is_stack=False,
    ),
    Workload(
        "vit", "Vision transformer on 64x64", partial(samples.photos, 64), 32, 2, is_stack=False
    ),
    Workload(
        "unet", "U-Net with BatchNorm on 128x128", partial(samples.masks, 128), 8, 2, is_stack=False
    ),
    Workload(
        "recsys",
        "Recommender with 1.2 million embedding rows, Adagrad",
        partial(samples.clicks, USERS, ITEMS),
        batch_size=1024,
        steps=16,
        is_stack=False,
    ),
    Workload(
        "dcgan",
        "GAN with its own `train_step`",
        samples.unlabelled_digits,
        batch_size=64,
        steps=4,
        is_stack=False,
        absent=("keras-jax",),
    ),
    Workload(
        "transfer",
        "Head on a frozen MobileNetV2; a whole job of ten epochs",
        partial(samples.photos, 96),
        batch_size=32,
        steps=12,
        is_stack=False,
        absent=_PYTORCH,
        job_epochs=10,
    ),
    Workload("tabular", "Perceptron 30-64-64-1", partial(samples.table, 30), 32, 500),
)

_REFERENCE = (
    Workload("cnn128", "Convolutional net on digits, Adadelta", samples.digits, 128, 8),
    Workload(
        "augmented",
        "The same, with random rotations, shifts, shears and zooms",
        samples.digits,
        batch_size=128,
        steps=8,
        absent=("keras-jax", *_PYTORCH),
        augment={"rotation_range": 8, "shear_range": 0.3, "zoom_range": 0.08, **_SHIFTS},
    ),
    _without_jax("cnn512", "Convolutional net on digits, Adam", samples.digits, 512, 2),
    Workload("rgb", "Two convolutions, Dense 512, MaxNorm", partial(samples.photos, 32), 32, 16),
    Workload("lstm", "LSTM on reviews padded to 500 tokens", _REVIEWS, 1024, 2),
    Workload("bilstm", "The same, bidirectional", _REVIEWS, 1024, 2),
    Workload("mlp", "Perceptron 784-512-512-10", samples.digits, 128, 200),
    Workload("resnet8", "Small ResNet on 32x32", partial(samples.photos, 32), 128, 4),
)

# From Keras's examples, and keras.applications.
_EXAMPLES = (
    Workload("gru", "Two GRUs of 64 on 60 steps", partial(samples.series, 60, 8), 128, 16),
    Workload("attention", "One block on 200 tokens", partial(samples.reviews, 10_000, 200), 32, 16),
    _without_jax("mobilenet", "MobileNetV2 on 96x96", partial(samples.photos, 96), 32, 2),
    _without_jax("resnet50", "ResNet50 on 64x64", partial(samples.photos, 64), 32, 2),
    _without_jax("text_cnn", "Two Conv1D on 500 tokens", _REVIEWS, 32, 8),
    _without_jax("series_cnn", "Three Conv1D, BatchNorm", partial(samples.series, 500, 1), 32, 16),
)

# These show whether speed carries over to other shapes. They were picked before any kernel was
# tuned, and mean nothing if they are changed to suit one.
_UNTUNED = (
    _without_jax("lenet", "5x5 convolutions of 6 and 16 filters", samples.digits, 64, 64),
    _without_jax("vgg", "Five 3x3 convolutions on 48x48", partial(samples.photos, 48), 50, 8),
    _without_jax("strided", "7x7, 5x5 and 3x3, stride 2", partial(samples.photos, 64), 24, 32),
    _without_jax(
        "spectrogram", "4x10, then dilated", partial(samples.noise, (40, 100, 1), 12), 100, 8
    ),
    Workload("series", "LSTM of 100 on 80 steps", partial(samples.series, 80, 9), 64, 16),
    Workload("stacked", "Two LSTMs on 120 tokens", partial(samples.tokens, 3000, 120), 200, 4),
)

WORKLOADS = {workload.name: workload for workload in (*_MODERN, *_REFERENCE, *_EXAMPLES, *_UNTUNED)}
