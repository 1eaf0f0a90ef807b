"""A clip's sound: the stored mel where that is the model's format, otherwise one made from the waveform."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import scipy.fft

from ...core.torch_addons import load_addon
from ...pipeline.media.mel import HOP, N_MELS, SILENT_MEL, log_mel
from ...pipeline.shards.sample_reader import SampleReader
from .clip_starts import Row, Stretch
from .rates import AudioFormat

# Read on either side of a resampled span, so that the ringing at the cut has died down within it.
_MARGIN_S = 0.03


@dataclass(frozen=True)
class ClipSound:
    mel: np.ndarray  # float32 [64, columns]; that of silence where masked
    mask: np.ndarray  # bool [columns]: there is sound
    waveform: np.ndarray | None  # float32 [160 columns]; 0 where masked


def check_mels_can_be_made(rows: pa.Table, audio: AudioFormat) -> None:
    """Raise now if one of these videos needs a new mel and torchaudio does not load. Stored mels do without it."""
    own_rates = rows["sample_rate"].drop_null().unique().to_pylist()
    if not all(audio.is_stored_at(rate) for rate in own_rates):
        load_addon("torchaudio")


def cut_sound(
    reader: SampleReader,
    row: Row,
    audio: AudioFormat,
    stretch: Stretch,
    *,
    start_s: float,
    end_s: float,
    waveform: bool = False,
) -> ClipSound:
    own_rate = row["sample_rate"]
    rate = audio.sample_rate or own_rate or 0
    per_second = rate / HOP
    first, count = round(start_s * per_second), round((end_s - start_s) * per_second)
    if stretch.start_s > 0:  # a column reaches one hop back, and must hear nothing of the trimmed silence
        first = max(first, math.ceil(stretch.start_s * per_second) + 1)
    mel, mask = np.full((N_MELS, count), SILENT_MEL, np.float32), np.zeros(count, bool)
    samples = np.zeros(count * HOP, np.float32) if waveform else None
    if not reader.num_samples:
        return ClipSound(mel, mask, samples)

    heard_until_s = min(reader.num_samples / own_rate, stretch.end_s)
    start = max(first, math.ceil(row["audio_offset_s"] * per_second - 1e-6))
    stop = min(first + count, math.ceil(heard_until_s * per_second - 1e-6))
    if start >= stop:
        return ClipSound(mel, mask, samples)
    heard = slice(start - first, stop - first)
    mask[heard] = True
    stored = audio.is_stored_at(own_rate)
    if stored:
        mel[:, heard] = reader.mel(start, stop)
    if not stored or samples is not None:
        before = min(start, 1)  # a column of context, so that the clip's mel is a slice of the whole video's
        context = _waveform_at(reader, own_rate, rate, (start - before) * HOP, stop * HOP + 1)
        if not stored:
            mel[:, heard] = log_mel(context, rate, max_hz=audio.max_hz)[:, before : before + stop - start]
        if samples is not None:
            own = context[before * HOP :][: (stop - start) * HOP]
            samples[heard.start * HOP :][: len(own)] = own
    return ClipSound(mel, mask, samples)


def _waveform_at(reader: SampleReader, own_rate: int, rate: int, start: int, stop: int) -> np.ndarray:
    """Those of the samples `start:stop` that exist, as if the whole waveform had been brought to `rate`.

    Resampling in the frequency domain leaves no roll-off of its own.
    """
    if rate == own_rate:
        return reader.waveform(start, stop)
    blocks_per_second = math.gcd(rate, own_rate)  # the two grids of samples meet at the start of each block
    up, down = rate // blocks_per_second, own_rate // blocks_per_second
    stop = min(stop, -(-reader.num_samples * up // down))
    margin = round(_MARGIN_S * rate)
    first, last = max(start - margin, 0) // up, -(-(stop + margin) // up)
    blocks = scipy.fft.next_fast_len(last - first, real=True)
    spectrum = scipy.fft.rfft(reader.waveform(first * down, last * down), blocks * down, norm="forward")
    return scipy.fft.irfft(spectrum, blocks * up, norm="forward")[start - first * up : stop - first * up]
