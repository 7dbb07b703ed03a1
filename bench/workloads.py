"""What is timed. The function of the same name in models.py makes a workload's model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import samples


@dataclass(frozen=True)
class Workload:
    name: str
    load: Callable[[int], samples.Samples]
    batch_size: int
    steps: int  # In an epoch.

    @property
    def rows(self) -> int:
        return self.batch_size * self.steps


_REVIEWS = partial(samples.reviews, 10_000, 500)

_REFERENCE = (
    Workload("cnn128", samples.digits, 128, 16),
    Workload("cnn512", samples.digits, 512, 16),
    Workload("rgb", partial(samples.photos, 32), 32, 32),
    Workload("lstm", _REVIEWS, 1024, 2),
    Workload("bilstm", _REVIEWS, 1024, 2),
    Workload("mlp", samples.digits, 128, 400),
    Workload("resnet8", partial(samples.photos, 32), 128, 16),
)

# These show whether speed carries over to other shapes. They were picked before any kernel was
# tuned, and mean nothing if they are changed to suit one.
_UNTUNED = (
    Workload("lenet", samples.digits, 64, 32),
    Workload("vgg", partial(samples.photos, 48), 50, 16),
    Workload("strided", partial(samples.photos, 64), 24, 32),
    Workload("spectrogram", partial(samples.noise, (40, 100, 1), 12), 100, 16),
    Workload("series", partial(samples.series, 80, 9), 64, 32),
    Workload("stacked", partial(samples.tokens, 3000, 120), 200, 16),
)

# The one-dimensional nets of Keras's examples, and two of keras.applications.
_CONVOLUTIONAL = (
    Workload("text_cnn", _REVIEWS, 32, 16),
    Workload("series_cnn", partial(samples.series, 500, 1), 32, 16),
    Workload("mobilenet", partial(samples.photos, 96), 32, 4),
    Workload("resnet50", partial(samples.photos, 64), 32, 2),
)

_SEQUENCES = (
    Workload("gru", partial(samples.series, 60, 8), 128, 16),
    Workload("attention", partial(samples.reviews, 10_000, 200), 32, 16),
)

WORKLOADS = {
    workload.name: workload for workload in (*_REFERENCE, *_UNTUNED, *_CONVOLUTIONAL, *_SEQUENCES)
}
