"""How loud a waveform is: its peak, and the silence at its ends."""

import numpy as np

from .waveform import FULL_SCALE, Waveform, spans_of

# Sound counts as silence where it is this far under the loudest stretch of `MIN_SILENCE_S`.
SILENCE_DB = 20
# A shorter silence counts as none.
MIN_SILENCE_S = 0.02
# The resolution of a silence's length.
_LEVEL_STEP_S = 0.005
_MIN_SILENCE_STEPS = round(MIN_SILENCE_S / _LEVEL_STEP_S)


def peak_level(waveform: Waveform) -> float:
    """The loudest sample, as a share of full scale."""
    peak = 0
    for samples in spans_of(waveform):
        peak = max(peak, int(samples.max()), -int(samples.min()))
    return peak / FULL_SCALE


def edge_silence_s(waveform: Waveform | np.ndarray, sample_rate: int) -> tuple[float, float]:
    """How long the start and the end stay 20 dB under the loudest 20 ms.

    Args:
        waveform: Mono samples [S], at least one.
        sample_rate: In hertz.

    Returns:
        The leading and the trailing silence in seconds; 0 for one of less than 20 ms. Where there is no sound at all,
        all of it is leading silence.
    """
    step_samples = max(1, round(_LEVEL_STEP_S * sample_rate))
    loud_steps = _loud_steps(waveform, step_samples)
    if not len(loud_steps):
        return len(waveform) / sample_rate, 0.0

    def silence_s(num_samples: int) -> float:
        if num_samples < _MIN_SILENCE_STEPS * step_samples:
            return 0.0
        return num_samples / sample_rate

    sound_start = int(loud_steps[0]) * step_samples
    sound_stop = (int(loud_steps[-1]) + 1) * step_samples
    return silence_s(sound_start), silence_s(len(waveform) - sound_stop)


def _loud_steps(waveform: Waveform | np.ndarray, step_samples: int) -> np.ndarray:
    """The numbers of the steps that are not silent, in order."""
    spans = spans_of(waveform, multiple_of=step_samples)
    energies = np.concatenate([_step_energies(samples, step_samples) for samples in spans])
    moving_average = np.ones(_MIN_SILENCE_STEPS) / _MIN_SILENCE_STEPS
    loudest = np.convolve(energies, moving_average).max()
    threshold = loudest / 10 ** (SILENCE_DB / 10)
    return np.flatnonzero(energies > threshold)


def _step_energies(samples: np.ndarray, step_samples: int) -> np.ndarray:
    """The sum of squares of each step, float32 [steps]. The last step is filled with zeros."""
    filling = -len(samples) % step_samples
    steps = np.pad(samples, (0, filling)).reshape(-1, step_samples)
    return np.einsum("ij,ij->i", steps, steps, dtype=np.float32, casting="unsafe")
