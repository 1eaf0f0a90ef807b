"""Telling whether two videos have the same sound, whatever their gain, their codec and a small shift.

Codecs keep the shape of the wave in the band of speech, even at low bit rates; voice conversion does not. So both
sounds are filtered to that band, aligned at the peak of their cross-correlation, and correlated in short segments,
which also finds a voice that is replaced for only part of the video.
"""

import math
from enum import Enum, auto

import numpy as np
from scipy import signal

from ..media.sound import Sound

# The band of speech that is compared.
_BAND_HZ = (150, 2500)
# The sample rate of the comparison: low, for speed, but well above twice the top of the band.
_RATE_HZ = 8000
_FILTER_ORDER = 4
_INT16_FULL_SCALE = 32768
# The largest shift that is looked for. Encoders delay sound by far less.
_MAX_SHIFT_S = 0.5
# About one syllable, so that a single replaced word shows.
_SEGMENT_S = 0.25
# A segment that is this far below the loudest in both sounds is a pause. Codecs do not keep the noise in those.
_PAUSE_DB = 20
# A segment that correlates less than this has changed.
_CHANGED_BELOW = 0.6
# So many changed segments make another sound. One alone may be a click or a cut.
_MIN_CHANGED_SEGMENTS = 2
# The sounds are the same only if the median segment correlates more than this.
_SAME_ABOVE = 0.9
# Keeps a segment of pure silence from dividing by zero.
_TINY_ENERGY = 1e-12


class Verdict(Enum):
    SAME = auto()
    DIFFERENT = auto()
    UNDECIDED = auto()


def speech_band(sound: Sound) -> np.ndarray:
    """Prepare a sound for `compare_sounds`.

    Returns:
        The band of speech as an analytic signal, complex [samples] at 8 kHz. The magnitude of the correlation of two
        such signals is not lowered by a shift of part of a sample.
    """
    common = math.gcd(_RATE_HZ, sound.sample_rate)
    samples = sound.waveform / _INT16_FULL_SCALE
    resampled = signal.resample_poly(samples, up=_RATE_HZ // common, down=sound.sample_rate // common)
    band_pass = signal.butter(_FILTER_ORDER, _BAND_HZ, "bandpass", fs=_RATE_HZ, output="sos")
    return signal.hilbert(signal.sosfilt(band_pass, resampled))


def compare_sounds(original: np.ndarray, other: np.ndarray) -> Verdict:
    """Decide whether two sounds are one recording.

    Args:
        original: A result of `speech_band`.
        other: Another, of any length. Only the time that the two share is compared.

    Returns:
        UNDECIDED where either is silent or too short, or they are neither clearly the same nor clearly different.
    """
    original_segments, other_segments = _in_segments(*_aligned(original, other))
    original_energy = _energy(original_segments)
    other_energy = _energy(other_segments)
    if not original_energy.any() or not other_energy.any():
        return Verdict.UNDECIDED

    products = (original_segments * other_segments.conj()).sum(axis=1)
    correlations = np.abs(products) / np.sqrt(original_energy * other_energy + _TINY_ENERGY)
    correlations = correlations[_is_loud(original_energy) | _is_loud(other_energy)]

    num_changed = np.count_nonzero(correlations < _CHANGED_BELOW)
    if num_changed >= _MIN_CHANGED_SEGMENTS:
        return Verdict.DIFFERENT
    if num_changed == 0 and np.median(correlations) > _SAME_ABOVE:
        return Verdict.SAME
    return Verdict.UNDECIDED


def _aligned(original: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both sounds, with the start cut from whichever comes later, so that they match best."""
    correlation = np.abs(signal.correlate(other, original, method="fft"))
    lags = signal.correlation_lags(len(other), len(original))
    is_allowed = np.abs(lags) <= _MAX_SHIFT_S * _RATE_HZ
    best = correlation[is_allowed].argmax()
    delay = int(lags[is_allowed][best])
    if delay >= 0:
        return original, other[delay:]
    return original[-delay:], other


def _in_segments(original: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The whole segments that both sounds have, each as [segments, samples]."""
    segment_length = round(_SEGMENT_S * _RATE_HZ)
    num_segments = min(len(original), len(other)) // segment_length
    length = num_segments * segment_length
    shape = (num_segments, segment_length)
    return original[:length].reshape(shape), other[:length].reshape(shape)


def _energy(segments: np.ndarray) -> np.ndarray:
    return np.square(np.abs(segments)).sum(axis=1)


def _is_loud(energy: np.ndarray) -> np.ndarray:
    """Which segments are no pause, as bool [segments]."""
    pause_energy = energy.max() / 10 ** (_PAUSE_DB / 10)
    return energy > pause_energy
