"""The mean and deviation of a training split's log-mel, by which a model normalises its input."""

import functools
from typing import NamedTuple

import numpy as np

from ...manifests.rows import ManifestRow
from ...pipeline.shards.sample_reader import SampleReader
from .clip_starts import clip_times_s, jittered_start, usable_span_of
from .fetching import Fetcher
from .rates import AudioFormat
from .settings import ClipSettings
from .sound import cut_sound

# Two numbers need no more, and every rank reads these before training starts.
_MOST_VIDEOS = 2000
# Up to this variance the mel is as good as constant, and dividing by its deviation would only magnify rounding errors.
_NEGLIGIBLE_VARIANCE = 1e-6
# A CRC-32 divided by this is evenly spread over [0, 1).
_CRC_RANGE = 2**32


class _Sums(NamedTuple):
    """Over the values of a mel where there is sound."""

    num_values: int
    total: float
    total_of_squares: float


def measure_mels(fetcher: Fetcher, num_videos: int, settings: ClipSettings, audio: AudioFormat) -> tuple[float, float]:
    """The mean and standard deviation over one clip each from evenly spread videos; 0 and 1 without any sound."""
    evenly_spread = np.linspace(0, num_videos - 1, _MOST_VIDEOS)
    row_numbers = np.unique(evenly_spread.round().astype(int))
    sums_by_video = list(fetcher.map(functools.partial(_sum_one_clip, settings=settings, audio=audio), row_numbers))
    num_values, total, total_of_squares = np.sum(sums_by_video, axis=0)
    if num_values == 0:
        return 0.0, 1.0

    mean = total / num_values
    variance = total_of_squares / num_values - mean**2
    deviation = np.sqrt(variance) if variance > _NEGLIGIBLE_VARIANCE else 1.0
    return float(mean), float(deviation)


def _sum_one_clip(reader: SampleReader, row: ManifestRow, *, settings: ClipSettings, audio: AudioFormat) -> _Sums:
    span = usable_span_of(reader, row, settings)
    # The sample's checksum stands in for a random draw, so that the clip is jittered and yet depends on no seed.
    start_frame = jittered_start(span, settings, draw=row["index_crc"] / _CRC_RANGE)
    start_s, end_s = clip_times_s(reader, row, settings, start_frame)
    sound = cut_sound(reader, row, audio, span, start_s=start_s, end_s=end_s)
    heard = sound.mel[:, sound.mask].astype(np.float64)
    return _Sums(heard.size, heard.sum(), np.square(heard).sum())
