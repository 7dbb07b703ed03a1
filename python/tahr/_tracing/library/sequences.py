"""Frames, spectra, and connectionist temporal classification."""

from typing import Any

import numpy as np

from ..emit import op, ops, traced
from ..recorder import Refusal, current
from .indexing import add_along

_IMPOSSIBLE = -1e5  # The logarithm that stands for a chance of 0, as in Keras.


@op()
def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Any:
    starts = np.arange(0, int(ops.shape(x)[-1]) - sequence_length + 1, sequence_stride)
    return ops.take(x, starts[:, None] + np.arange(sequence_length), -1)


@op()
def correlate(x1: Any, x2: Any, mode: str = "valid") -> Any:
    if ops.ndim(x1) > 1 or ops.ndim(x2) > 1:  # Keras's back ends disagree on those.
        raise Refusal("correlate is supported only for two vectors")
    first, second = int(ops.size(x1)), int(ops.size(x2))
    padded = ops.pad(ops.reshape(x1, [first]), [[second - 1] * 2])
    full = _times(extract_sequences(padded, second, 1), ops.reshape(x2, [second]))
    shorter, longer = sorted((first, second))
    if mode == "same":
        return full[(shorter - (first >= second)) // 2 :][:longer]
    return full if mode == "full" else full[shorter - 1 : longer]


def _times(x: Any, matrix: Any) -> Any:
    return ops.tensordot(ops.cast(x, "float32"), matrix, [[-1], [0]])


@op()
def rfft(x: Any, fft_length: int | None = None) -> tuple[Any, Any]:
    waves = np.fft.rfft(np.eye(int(ops.shape(x)[-1])), fft_length)
    return _times(x, waves.real), _times(x, waves.imag)


@op()
def irfft(x: tuple[Any, Any], fft_length: int | None = None) -> Any:
    units = np.eye(int(ops.shape(x[0])[-1]))
    cosines, sines = np.fft.irfft(units, fft_length), np.fft.irfft(1j * units, fft_length)
    return _times(x[0], cosines) + _times(x[1], sines)


@op()
def ifft2(x: tuple[Any, Any]) -> tuple[Any, Any]:
    real, imaginary = ops.fft2((x[0], -traced(x[1])))
    count = real.lengths[-1] * real.lengths[-2]
    return real / count, -imaginary / count


def _window(window: Any, length: int, fft_length: int) -> Any:
    if window is None:
        return np.ones(fft_length, "float32")
    if isinstance(window, str):
        if window not in ("hann", "hamming"):
            raise Refusal(f"the window '{window}' is not supported")
        window = (np.hanning if window == "hann" else np.hamming)(length + 1)[:-1]
    before = (fft_length - length) // 2
    return ops.pad(ops.cast(window, "float32"), [[before, fft_length - length - before]])


@op()
def stft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> Any:
    if center:
        x = ops.pad(x, [[0, 0]] * (ops.ndim(x) - 1) + [[fft_length // 2] * 2], "reflect")
    frames = extract_sequences(x, fft_length, sequence_stride)
    return rfft(frames * _window(window, sequence_length, fft_length))


@op()
def istft(
    x: tuple[Any, Any],
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Any:
    weights = traced(_window(window, sequence_length, fft_length))
    frames = irfft(x, fft_length) * weights
    *others, count, _ = frames.lengths
    places = (np.arange(count)[:, None] * sequence_stride + np.arange(fft_length)).ravel()
    total = int(places[-1]) + 1
    flat = ops.reshape(frames, [*others, places.size])
    signal = add_along(flat, ops.broadcast_to(places, flat.lengths), total)
    overlap = ops.segment_sum(ops.tile(weights * weights, [count]), places, total)
    if current().framework == "tensorflow":  # It treats the ends as the middle.
        phases = np.arange(total) % sequence_stride
        overlap = ops.segment_sum(weights * weights, phases[:fft_length], sequence_stride)[phases]
    signal = signal / ops.where(overlap > 1e-10, overlap, 1.0)
    start = fft_length // 2 if center else 0
    return signal[..., start : total - start if length is None else start + length]


@op()
def ctc_loss(
    target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0
) -> Any:
    """Graves's forward recursion, over the labels with a blank before each and after the last."""
    scores = ops.log_softmax(ops.cast(output, "float32"))
    rows, steps, classes = scores.lengths
    labels = ops.cast(target, "int32")
    label_count = ops.cast(ops.reshape(target_length, [-1, 1]), "int32")
    step_count = ops.cast(ops.reshape(output_length, [-1, 1]), "int32")
    blank = mask_index % classes
    labels = ops.where(np.arange(labels.lengths[1]) < label_count, labels, blank)
    path = ops.reshape(ops.stack([ops.full_like(labels, blank), labels], -1), [rows, -1])
    path = ops.pad(path, [[0, 0], [0, 1]], constant_values=blank)
    places = np.arange(path.lengths[1])

    def shifted(x: Any, by: int, filling: float) -> Any:
        return ops.pad(x[:, :-by], [[0, 0], [by, 0]], constant_values=filling)

    may_skip = (places % 2 == 1) & (path != shifted(path, 2, -1))
    emissions = ops.take_along_axis(scores, path[:, None, :], -1)

    def turn(alpha: Any, given: tuple[Any, Any]) -> tuple[Any, None]:
        emitted, step = given
        reached = ops.logaddexp(alpha, shifted(alpha, 1, _IMPOSSIBLE))
        skipping = ops.where(may_skip, shifted(alpha, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        return ops.where(step < step_count, ops.logaddexp(reached, skipping) + emitted, alpha), None

    first = ops.broadcast_to(np.where(places == 0, 0.0, _IMPOSSIBLE), path.lengths)
    sequences = (ops.swapaxes(emissions, 0, 1), traced(np.arange(steps)))
    alpha, _ = ops.scan(turn, first, sequences)
    ends = (places == 2 * label_count) | (places == 2 * label_count - 1)
    return -ops.logsumexp(ops.where(ends, alpha, 2 * _IMPOSSIBLE * steps), -1)
