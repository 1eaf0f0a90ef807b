"""The log-mel spectrogram. Preprocessing and the loader share this one definition.

It equals the log of torchaudio's `MelSpectrogram(n_fft=321, hop_length=160, n_mels=64)`. 321 is 3 × 107, a slow size
for an FFT, so the transform is two matrix products instead. The Hann window is 0 at its first sample and symmetric over
the other 320, so each window of sound folds in two: the sum of its halves gives the real part of the spectrum, and
their difference the imaginary part. A half is exactly one hop long, so the halves are views of the waveform.
"""

import functools
import math
import threading
import warnings
from collections.abc import Iterator

import numpy as np

from ...core.torch_addons import load_addon
from .waveform import FULL_SCALE, Waveform

# The SIMBA paper's spectrogram: samples in a window, samples from one column to the next, and bands.
N_FFT = 321
HOP = 160
N_MELS = 64
# Added to the power, so that silence has a logarithm.
_EPSILON = np.finfo(np.float32).eps
SILENT_MEL = float(np.log(_EPSILON))

_HALF_WINDOW = N_FFT // 2
_NUM_BINS = N_FFT // 2 + 1
# Columns per matrix product: so few that BLAS stays on the calling thread, and does not wake one for every core.
_BLOCK_COLUMNS = 16
# Blocks per pass, which keeps the working arrays in the processor's cache.
_PASS_BLOCKS = 8
_PASS_COLUMNS = _PASS_BLOCKS * _BLOCK_COLUMNS
# Columns of a long waveform that are computed at a time: 27 seconds at 48 kHz.
_SPAN_COLUMNS = 64 * _PASS_COLUMNS
# The warning filters are the whole process's, and the loader's threads would restore each other's.
_WARNING_FILTERS_LOCK = threading.Lock()


def log_mel(waveform: np.ndarray, sample_rate: int, *, max_hz: float | None = None) -> np.ndarray:
    """The log-mel spectrogram of a waveform that is in memory.

    Args:
        waveform: Mono float [S], where 1 is full scale.
        sample_rate: In hertz.
        max_hz: Where the highest band ends; by default at half the sample rate.

    Returns:
        float32 [64, ceil(S / 160)]. Column `c` is centred on sample `160 c`.
    """
    num_columns = math.ceil(len(waveform) / HOP)
    num_blocks = math.ceil(num_columns / _BLOCK_COLUMNS)
    first_halves, reversed_second_halves = _window_halves(waveform, num_blocks)
    cosines, sines = _bases()
    bands = _bands(sample_rate, max_hz)

    blocks = np.empty((num_blocks, _BLOCK_COLUMNS, N_MELS), np.float32)
    for start in range(0, num_blocks, _PASS_BLOCKS):
        this_pass = slice(start, start + _PASS_BLOCKS)
        first = first_halves[this_pass]
        second = reversed_second_halves[this_pass].copy()  # reversed once, for the two uses below
        power = np.square((first + second) @ cosines)
        power += np.square((first - second) @ sines)
        np.matmul(power, bands, out=blocks[this_pass])

    mel = blocks.reshape(-1, N_MELS)
    mel += _EPSILON
    np.log(mel, out=mel)
    return mel[:num_columns].T


def log_mel_spans(waveform: Waveform | np.ndarray, sample_rate: int) -> Iterator[np.ndarray]:
    """Exactly the columns of `log_mel` for int16 samples of any length, as float32 [64, columns] a span at a time."""
    num_columns = math.ceil(len(waveform) / HOP)
    for span_start in range(0, num_columns, _SPAN_COLUMNS):
        # A whole pass on each side leaves every column at its place in the matrix products, so it rounds the same.
        context_start = max(span_start - _PASS_COLUMNS, 0)
        context_stop = span_start + _SPAN_COLUMNS + _PASS_COLUMNS
        samples = waveform[context_start * HOP : context_stop * HOP]
        mel = log_mel(samples / np.float32(FULL_SCALE), sample_rate)
        skipped = span_start - context_start
        yield mel[:, skipped : skipped + _SPAN_COLUMNS]


def _window_halves(waveform: np.ndarray, num_blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """Samples 1 to 160 of every column's window, and samples 320 down to 161. Both are float32 [blocks, 16, 160]."""
    length = num_blocks * _BLOCK_COLUMNS * HOP
    padded = _reflected_at_ends(waveform, length + 2 * N_FFT)
    shape = (num_blocks, _BLOCK_COLUMNS, HOP)
    first_halves = padded[1 : 1 + length].reshape(shape)
    second_halves = padded[1 + HOP : 1 + HOP + length].reshape(shape)
    return first_halves, second_halves[..., ::-1]


def _reflected_at_ends(waveform: np.ndarray, length: int) -> np.ndarray:
    """float32 [length]: the waveform with half a window mirrored about each end, and then zeros."""
    padded = np.zeros(length, np.float32)
    first = _HALF_WINDOW
    padded[first : first + len(waveform)] = waveform
    # Mirroring needs more than half a window, so a shorter waveform counts as going on in silence.
    last = first + max(len(waveform) - 1, _HALF_WINDOW)
    padded[:first] = padded[first + _HALF_WINDOW : first : -1]
    padded[last + 1 : last + 1 + _HALF_WINDOW] = padded[last - 1 : last - 1 - _HALF_WINDOW : -1]
    return padded


@functools.cache
def _bases() -> tuple[np.ndarray, np.ndarray]:
    """The cosines and sines that take samples 1 to 160 of a window to its bins, Hann-weighted. Both are [160, 161]."""
    sample_numbers = np.arange(1, _HALF_WINDOW + 1)[:, None]
    phases = 2 * np.pi * sample_numbers / N_FFT
    hann = (1 - np.cos(phases)) / 2
    angles = phases * np.arange(_NUM_BINS)
    cosines = hann * np.cos(angles)
    sines = hann * np.sin(angles)
    return cosines.astype(np.float32), sines.astype(np.float32)


@functools.cache
def _bands(sample_rate: int, max_hz: float | None) -> np.ndarray:
    """The mel filter bank, [161, 64]. Importing torch waits until here, since reading stored mels does not need it."""
    highest_hz = max_hz or sample_rate // 2
    with _WARNING_FILTERS_LOCK:
        load_addon("torchaudio")
        from torchaudio.functional import melscale_fbanks

        with warnings.catch_warnings():
            # The paper's short window leaves a few low bands empty at 44.1 and 48 kHz.
            warnings.filterwarnings("ignore", "At least one mel filterbank")
            bands = melscale_fbanks(_NUM_BINS, f_min=0, f_max=highest_hz, n_mels=N_MELS, sample_rate=sample_rate)
    return bands.numpy()
