"""The log-mel spectrogram. Preprocessing and the loader share this one definition.

It equals the log of torchaudio's `MelSpectrogram(n_fft=321, hop_length=160, n_mels=64)`. 321 is 3 × 107, a slow size
for an FFT, so the transform is two matrix products instead.
"""

import functools
import threading
import warnings
from collections.abc import Iterator

import numpy as np

from ...core.torch_addons import load_addon
from ..waveform import Waveform

N_FFT = 321
HOP = 160
N_MELS = 64
_EPSILON = np.finfo(np.float32).eps
SILENT_MEL = float(np.log(_EPSILON))

_HALF = N_FFT // 2
# Columns per matrix product: so few that BLAS stays on the calling thread, and does not wake one for every core.
_BLOCK = 16
# Columns per pass, which keeps the working arrays in the processor's cache.
_PASS = 8 * _BLOCK
# Columns of a long waveform that are computed at a time: 27 seconds at 48 kHz.
_SPAN = 64 * _PASS
_WARNING_FILTERS = threading.Lock()


def log_mel(waveform: np.ndarray, sample_rate: int, *, max_hz: float | None = None) -> np.ndarray:
    """Float32 [64, ceil(S / 160)] from mono float [S]. Column `c` is centred on sample `160 c`."""
    columns = -(-len(waveform) // HOP)
    mel = np.empty((-(-columns // _BLOCK) * _BLOCK, N_MELS), np.float32)
    padded = np.zeros(len(mel) * HOP + 2 * N_FFT, np.float32)
    padded[_HALF : _HALF + len(waveform)] = waveform
    # The ends are padded by reflection, which needs more than half a window.
    last = _HALF + max(len(waveform) - 1, _HALF)
    padded[:_HALF] = padded[2 * _HALF : _HALF : -1]
    padded[last + 1 : last + 1 + _HALF] = padded[last - 1 : last - 1 - _HALF : -1]

    # The window is 0 at its first sample and symmetric over the rest, so a frame folds in two: the sum of its halves
    # gives the real part of the spectrum, and their difference the imaginary part.
    cosines, sines = _bases()
    bands = _bands(sample_rate, max_hz)
    forwards = padded[1 : 1 + len(mel) * HOP].reshape(-1, _BLOCK, HOP)
    backwards = padded[1 + HOP : 1 + HOP + len(mel) * HOP].reshape(-1, _BLOCK, HOP)[..., ::-1]
    blocks = mel.reshape(-1, _BLOCK, N_MELS)
    for start in range(0, len(blocks), _PASS // _BLOCK):
        part = slice(start, start + _PASS // _BLOCK)
        first, second = forwards[part], backwards[part].copy()
        power = np.square((first + second) @ cosines)
        power += np.square((first - second) @ sines)
        np.matmul(power, bands, out=blocks[part])
    mel += _EPSILON
    return np.log(mel, out=mel)[:columns].T


def log_mel_spans(waveform: Waveform | np.ndarray, sample_rate: int) -> Iterator[np.ndarray]:
    """Exactly the columns of `log_mel` for int16 samples, a span at a time."""
    for first in range(0, -(-len(waveform) // HOP), _SPAN):
        # A whole pass on each side leaves every column at its place in the matrix products, so it rounds the same.
        before = min(first, _PASS)
        samples = waveform[(first - before) * HOP : (first + _SPAN + _PASS) * HOP]
        yield log_mel(samples / np.float32(32768), sample_rate)[:, before : before + _SPAN]


@functools.cache
def _bases() -> tuple[np.ndarray, np.ndarray]:
    """[160, 161] each: from samples 1 to 160 of a frame to its bins, with the Hann window applied."""
    turns = 2 * np.pi * np.arange(1, _HALF + 1)[:, None] / N_FFT
    window, angles = (1 - np.cos(turns)) / 2, turns * np.arange(_HALF + 1)
    return (window * np.cos(angles)).astype(np.float32), (window * np.sin(angles)).astype(np.float32)


@functools.cache
def _bands(sample_rate: int, max_hz: float | None) -> np.ndarray:
    """[161, 64]. Importing torch waits until here, since reading stored mels does not need it."""
    with _WARNING_FILTERS:
        load_addon("torchaudio")
        from torchaudio.functional import melscale_fbanks

        with warnings.catch_warnings():
            # The paper's short window leaves a few low bands empty at 44.1 and 48 kHz.
            warnings.filterwarnings("ignore", "At least one mel filterbank")
            return melscale_fbanks(_HALF + 1, 0, max_hz or sample_rate // 2, N_MELS, sample_rate).numpy()
