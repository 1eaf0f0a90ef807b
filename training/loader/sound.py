"""A clip's sound: the stored mel where that is the model's format, otherwise one made from the waveform.

Everything is placed in mel columns at the model's rate, counted from the video's first frame: column `c` is centred on
sample `160 c`. A clip has the columns of its time. Those in which the video has sound are read or made, and the rest
are masked. A mel that is made for a clip equals the same columns of one made for the whole video.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import scipy.fft

from ...core.torch_addons import load_addon
from ...manifests.rows import ManifestRow
from ...pipeline.media.mel import HOP, N_MELS, SILENT_MEL, log_mel
from ...pipeline.shards.sample_reader import SampleReader
from .clip_starts import UsableSpan
from .rates import AudioFormat

# Read on either side of a resampled span, so that the ringing at the cut has died down within it.
_MARGIN_S = 0.03
# In columns. A time that falls on a column must not move to the next through a rounding error.
_COLUMN_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ClipSound:
    mel: np.ndarray  # float32 [64, columns]; that of silence where masked
    mask: np.ndarray  # bool [columns]: there is sound
    waveform: np.ndarray | None  # float32 [160 columns]; 0 where masked


@dataclass(frozen=True)
class _Excerpt:
    """The sound of consecutive columns."""

    mel: np.ndarray  # float32 [64, columns]
    waveform: np.ndarray | None  # float32 [160 columns], or shorter where the audio ends within the last


def check_mels_can_be_made(rows: pa.Table, audio: AudioFormat) -> None:
    """Raise now if one of these videos needs a new mel and torchaudio does not load. Stored mels do without it."""
    own_rates = rows["sample_rate"].drop_null().unique().to_pylist()
    if not all(audio.is_stored_at(rate) for rate in own_rates):
        load_addon("torchaudio")


def cut_sound(
    reader: SampleReader,
    row: ManifestRow,
    audio: AudioFormat,
    span: UsableSpan,
    *,
    start_s: float,
    end_s: float,
    waveform: bool = False,
) -> ClipSound:
    """Read the sound of a clip.

    Args:
        reader: Reads the video's sample.
        row: The video's measured columns.
        audio: The format of the mel.
        span: What the clip is cut from. Sound outside it is masked.
        start_s: When the clip begins.
        end_s: When it ends.
        waveform: Add the waveform, at the rate of the mel.

    Returns:
        As many columns as the clip lasts; none for a mute video where each video keeps its own rate.
    """
    own_rate = row["sample_rate"]
    rate = audio.sample_rate or own_rate or 0
    columns_per_s = rate / HOP
    columns = _columns_of_clip(span, start_s, end_s, columns_per_s)
    sound = _silence(len(columns), waveform=waveform)
    if own_rate is None or reader.num_samples == 0:
        return sound

    sound_start_s = row["audio_offset_s"] or 0.0
    sound_end_s = min(reader.num_samples / own_rate, span.end_s)
    heard = range(
        max(columns.start, _first_column_from(sound_start_s, columns_per_s)),
        min(columns.stop, _first_column_from(sound_end_s, columns_per_s)),
    )
    if not heard:
        return sound

    excerpt = _read_excerpt(reader, heard, audio, own_rate, waveform=waveform)
    within_clip = slice(heard.start - columns.start, heard.stop - columns.start)
    sound.mask[within_clip] = True
    sound.mel[:, within_clip] = excerpt.mel
    if sound.waveform is not None and excerpt.waveform is not None:
        first_sample = within_clip.start * HOP
        sound.waveform[first_sample : first_sample + len(excerpt.waveform)] = excerpt.waveform
    return sound


def _columns_of_clip(span: UsableSpan, start_s: float, end_s: float, columns_per_s: float) -> range:
    first = round(start_s * columns_per_s)
    if span.start_s > 0:
        # A column reaches one hop back, and must hear nothing of the trimmed silence.
        first = max(first, math.ceil(span.start_s * columns_per_s) + 1)
    count = round((end_s - start_s) * columns_per_s)
    return range(first, first + count)


def _first_column_from(time_s: float, columns_per_s: float) -> int:
    return math.ceil(time_s * columns_per_s - _COLUMN_TOLERANCE)


def _silence(num_columns: int, *, waveform: bool) -> ClipSound:
    return ClipSound(
        mel=np.full((N_MELS, num_columns), SILENT_MEL, np.float32),
        mask=np.zeros(num_columns, bool),
        waveform=np.zeros(num_columns * HOP, np.float32) if waveform else None,
    )


def _read_excerpt(
    reader: SampleReader, columns: range, audio: AudioFormat, own_rate: int, *, waveform: bool
) -> _Excerpt:
    """Read or make these columns of the mel. The waveform is read only if it is asked for, or the mel needs it."""
    mel = None
    if audio.is_stored_at(own_rate):
        mel = reader.mel(columns.start, columns.stop)
        if not waveform:
            return _Excerpt(mel, None)

    # A column hears one hop to either side of its centre, so the samples begin a column early where there is one.
    rate = audio.sample_rate or own_rate
    columns_before = min(columns.start, 1)
    start = (columns.start - columns_before) * HOP
    stop = columns.stop * HOP + 1
    samples = _waveform_at(reader, own_rate, rate, start, stop)

    wanted = slice(columns_before, columns_before + len(columns))
    if mel is None:
        mel = log_mel(samples, rate, max_hz=audio.max_hz)[:, wanted]
    return _Excerpt(mel, samples[wanted.start * HOP : wanted.stop * HOP])


def _waveform_at(reader: SampleReader, own_rate: int, rate: int, start: int, stop: int) -> np.ndarray:
    """Those of the samples `start:stop` that exist, as if the whole waveform had been brought to `rate`.

    The spectrum is cut or padded with zeros, which leaves no roll-off of its own. It is taken over whole periods, at
    whose starts the samples of the two rates fall on the same moment, so that the result is not shifted in time.
    """
    if rate == own_rate:
        return reader.waveform(start, stop)
    periods_per_s = math.gcd(rate, own_rate)
    old_per_period = own_rate // periods_per_s
    new_per_period = rate // periods_per_s
    resampled_length = math.ceil(reader.num_samples * new_per_period / old_per_period)
    stop = min(stop, resampled_length)

    margin = round(_MARGIN_S * rate)
    first_period = max(start - margin, 0) // new_per_period
    stop_period = math.ceil((stop + margin) / new_per_period)
    original = reader.waveform(first_period * old_per_period, stop_period * old_per_period)

    padded_periods = scipy.fft.next_fast_len(stop_period - first_period, real=True)
    spectrum = scipy.fft.rfft(original, padded_periods * old_per_period, norm="forward")
    resampled = scipy.fft.irfft(spectrum, padded_periods * new_per_period, norm="forward")
    skipped = first_period * new_per_period
    return resampled[start - skipped : stop - skipped]
