import warnings

import numpy as np
import pytest
import torch
import torchaudio
from hypothesis import given
from hypothesis import strategies as st

from avshards.pipeline.media.mel import SILENT_MEL, log_mel


def torchaudio_mel(waveform, rate, max_hz=None):
    with warnings.catch_warnings(action="ignore"):
        transform = torchaudio.transforms.MelSpectrogram(rate, 321, hop_length=160, n_mels=64, f_max=max_hz)
    return (transform(torch.from_numpy(waveform)) + torch.finfo(torch.float32).eps).log().numpy()


@pytest.mark.parametrize("rate", [16000, 44100, 48000])
@pytest.mark.parametrize("max_hz", [None, 6800.0])
def test_equals_torchaudio_within_float16(rate, max_hz):
    times = np.arange(rate) / rate
    voice = sum(0.3 / n**2 * np.sin(2 * np.pi * 140 * n * times) for n in range(1, 30)) * (times > 0.2)
    noise = np.random.default_rng(0).normal(0, 1, rate) * np.geomspace(1e-4, 0.1, rate) * (times > 0.1)
    waveform = (voice + noise).astype(np.float32)
    np.testing.assert_allclose(
        log_mel(waveform, rate, max_hz=max_hz), torchaudio_mel(waveform, rate, max_hz), rtol=2**-11, atol=2**-11
    )


@given(st.integers(161, 3000))
def test_ends_are_reflected_at_any_length(length):
    waveform = np.random.default_rng(length).normal(0, 0.1, length).astype(np.float32)
    np.testing.assert_allclose(log_mel(waveform, 16000), torchaudio_mel(waveform, 16000), atol=5e-3)


@pytest.mark.parametrize("length", [0, 1, 160])
def test_audio_too_short_for_torchaudio(length):
    mel = log_mel(np.zeros(length), 16000)
    assert mel.shape == (64, min(length, 1))
    np.testing.assert_allclose(mel, SILENT_MEL)
