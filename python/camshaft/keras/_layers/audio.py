"""Spectrograms, as convolutions with sinusoids."""

import math
from typing import Any

import numpy as np

from camshaft import weights
from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply
from camshaft.keras._call import Call, converts
from camshaft.keras._formulas import arctan2
from camshaft.keras._layers.spatial import is_channels_first, to_channels_last
from camshaft.keras._network import Tensor, Window
from camshaft.weights import Array

_KERAS_EPSILON = 1e-7
_WINDOWS = {"hann": np.hanning, "hamming": np.hamming}


def _filtered(x: Tensor, filters: Array, stride: int, part: str, is_padded: bool = False) -> Tensor:
    """From [..., samples] and filters of [count, length] to [..., frames, count]."""
    length = filters.shape[1]
    window = Window([length], [stride], [1], [(0, 0)])
    if is_padded:
        margin = apply("maximum", length - 1 - (x.length(-1) - 1) % stride, 0)
        x = arrays.pad_axis(x, -1, margin // 2, margin - margin // 2)
    signals = arrays.merge_axes(x, 0, x.ndim - 1)[..., None]
    y = x.network.conv(signals, filters[:, None].astype(np.float32), None, window, 1, part)
    return arrays.split_axis(y, 0, x.lengths()[:-1])


def _taper(window: Any, length: int, fft_length: int) -> Any:
    if window is None:
        window = np.ones(length)
    elif isinstance(window, str):
        window = _WINDOWS[window](length + 1)[:-1]
    margin = fft_length - length
    return np.pad(arrays.known(window, "the window"), (margin // 2, margin - margin // 2))


def stft(
    x: Tensor, sequence_length: int, sequence_stride: int, fft_length: int, window: Any = "hann", center: bool = True
) -> list[Tensor]:
    """The real and imaginary parts."""
    waves = np.fft.rfft(np.diag(_taper(window, sequence_length, fft_length)), axis=0)
    x = arrays.pad_axis(x, -1, fft_length // 2, fft_length // 2, "reflect") if center else x
    return [_filtered(x, waves.real, sequence_stride, "real"), _filtered(x, waves.imag, sequence_stride, "imaginary")]


def _overlapped(frames: Tensor, filters: Array, stride: int, part: str) -> Tensor:
    """From [..., frames, count] and filters of [count, length] to [..., samples]."""
    window, kernel = Window([filters.shape[1]], [stride], [1], [(0, 0)]), filters[:, None].astype(np.float32)
    y = frames.network.conv_transpose(arrays.merge_axes(frames, 0, frames.ndim - 2), kernel, None, window, part)
    return arrays.split_axis(y[..., 0], 0, frames.lengths()[:-2])


def istft(
    call: Call,
    xs: list[Tensor],
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Tensor:
    parts, basis = arrays.concatenate(xs, -1), np.eye(arrays.fixed(xs[0], -1))
    waves = np.concatenate([np.fft.irfft(basis * unit, fft_length) for unit in (1, 1j)])
    taper = _taper(window, sequence_length, fft_length)
    if window is None:
        y = _overlapped(parts, waves, sequence_stride, "waves")
    elif call.backend == "torch" and center and sequence_length == fft_length:
        # PyTorch alone allows for the fewer frames that overlap at the ends.
        envelope = _overlapped(apply("full_like", parts[..., :1], 1), taper[None] ** 2, sequence_stride, "envelope")
        y = _overlapped(parts, waves * taper, sequence_stride, "waves") / envelope
    else:
        phase = np.arange(fft_length) % sequence_stride
        y = _overlapped(parts, waves * taper / np.bincount(phase, taper**2)[phase], sequence_stride, "waves")
    start = fft_length // 2 if center else 0
    return y[..., start : (-start or None) if length is None else start + length]


def _mel_filters(call: Call, bins: int) -> Array:
    """Triangles that are evenly spaced on the mel scale, as [bands, bins]."""

    def mel(hertz: Any) -> Any:
        return np.log1p(hertz / 700)

    nyquist = call.get("sampling_rate") / 2
    edges = np.linspace(mel(call.get("min_freq")), mel(call.get("max_freq", nyquist)), call.get("num_mel_bins") + 2)
    pitches = mel(np.linspace(0, nyquist, bins))
    filters = np.maximum(1 - np.abs(pitches - edges[1:-1, None]) / (edges[1] - edges[0]), 0)
    filters[:, 0] = 0
    return np.asarray(filters, np.float32)


@converts("MelSpectrogram")
def _mel_spectrogram(call: Call, x: Tensor) -> Tensor:
    length = call.get("fft_length")
    framing = call.get("sequence_length", length), call.get("sequence_stride"), length, call.get("window", None)
    real, imaginary = stft(call.floats(x), *framing)
    power = (real * real + imaginary * imaginary) ** (call.get("mag_exp") / 2)
    y = call.network.dense(power, _mel_filters(call, length // 2 + 1), None, "mel")
    least, reference, depth = call.get("min_power"), abs(call.get("ref_power")), call.get("top_db")
    if call.get("power_to_db", False):
        y = apply("log", apply("maximum", y, least) / max(reference, least)) * (10 / math.log(10))
        y = apply("maximum", y, arrays.largest(y) - depth)  # Keras takes the loudest of the whole batch.
    return arrays.moveaxis(y, -1, -2)


def _spectrum(mode: str, parts: list[Tensor]) -> Any:
    if len(parts) == 1:
        return parts[0]
    real, imaginary = parts
    power = real * real + imaginary * imaginary
    magnitude = apply("sqrt", apply("maximum", power, _KERAS_EPSILON))
    match mode:
        case "angle":
            return arctan2(imaginary, real)
        case "stft":
            return arrays.concatenate(parts, -1)
        case "psd":
            return power + arrays.pad_axis(power[..., 1:-1], -1, 1, 1)
    return magnitude if mode == "magnitude" else apply("log", magnitude)


@converts("STFTSpectrogram")
def _stft_spectrogram(call: Call, x: Tensor) -> Tensor:
    call.ignore("fft_length", "window", "periodic", "scaling")  # The weights hold these.
    mode = call.choice("mode", "log", "magnitude", "psd", "real", "imag", "angle", "stft")
    length, is_padded = call.get("frame_length"), call.choice("padding", "valid", "same") == "same"
    signals = arrays.moveaxis(to_channels_last(call, call.floats(x)), 1, 2)
    parts = [
        _filtered(
            signals,
            weights.to_torch(call.weight(length, 1, None))[:, 0],
            call.get("frame_step", length // 2 + 1),
            name,
            is_padded,
        )
        for name in ("real", "imag")
        if mode == name or mode not in ("real", "imag")
    ]
    y: Tensor = _spectrum(mode, parts)  # [batch, channels, frames, frequencies]
    if call.get("expand_dims", False):
        return y if is_channels_first(call) else arrays.moveaxis(y, 1, -1)
    y = arrays.merge_axes(arrays.moveaxis(y, 2, 3), 1, 3)
    return y if is_channels_first(call) else arrays.moveaxis(y, 1, 2)
