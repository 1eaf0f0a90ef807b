"""The rule that gives a model one sample rate, so that a video's own rate cannot give its label away.

A mel band means another frequency at each sample rate, and a recording at a low rate has no high frequencies to give.
So the model takes the lowest rate that is not rare in its training videos. Unless they all have that rate, every mel is
made anew, with bands that end below the frequencies in which resampling leaves a trace.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A low rate is rare while it holds less than this share of all videos. A few must not cost the rest their high bands.
RARE_SHARE = 0.05
# It must also hold less than this share of each class, since a rate that marks a small class gives its label away.
RARE_SHARE_OF_CLASS = 2 * RARE_SHARE
# Where the bands end, as a share of the Nyquist frequency. Above it lies the roll-off of whatever resampler a
# recording has been through.
BAND_LIMIT = 0.85
# Where no training video has sound, those scored later still need one rate. This is the usual one for speech.
_RATE_WITHOUT_SOUND = 16000


@dataclass(frozen=True)
class AudioFormat:
    """What a model's mels mean. Keep it with the model, and give it to every loader that feeds that model."""

    sample_rate: int | None  # None: each video's own
    max_hz: float | None = None  # where the bands end; None: at the Nyquist frequency, as in the stored mel

    def is_stored_at(self, own_rate: int) -> bool:
        """Whether the stored mel of a video with this sample rate has this format."""
        return self.sample_rate in (None, own_rate) and self.max_hz is None


def choose_audio_format(rows: pa.Table, sample_rate: str | int | None = None) -> AudioFormat:
    """Choose the format for a model.

    Args:
        rows: The manifest's rows of its training videos.
        sample_rate: As in `ClipSettings`: a rate in Hz, native, or None to let these videos decide.

    Returns:
        The rate, with a limit on the bands unless every video already has that rate.
    """
    if sample_rate == "native":
        return AudioFormat(None)
    with_sound = rows.select(["sample_rate", "label"]).filter(pc.field("sample_rate").is_valid())
    rate = _lowest_common_rate(with_sound) if sample_rate is None else int(sample_rate)
    own_rates = with_sound["sample_rate"].to_numpy()
    if (own_rates == rate).all():
        return AudioFormat(rate)
    return AudioFormat(rate, max_hz=BAND_LIMIT * rate / 2)


def _lowest_common_rate(with_sound: pa.Table) -> int:
    """The lowest of these videos' rates that is not rare."""
    if len(with_sound) == 0:
        return _RATE_WITHOUT_SOUND
    candidates = [_rate_above_lowest(RARE_SHARE, with_sound)]
    for label in ("real", "fake"):
        of_class = with_sound.filter(pc.field("label") == label)
        if len(of_class) > 0:
            candidates.append(_rate_above_lowest(RARE_SHARE_OF_CLASS, of_class))
    return min(candidates)


def _rate_above_lowest(share: float, rows: pa.Table) -> int:
    """The lowest rate that is left once the `share` of videos with the lowest rates is set aside."""
    ascending = np.sort(rows["sample_rate"].to_numpy())
    num_set_aside = int(share * len(ascending))
    return int(ascending[num_set_aside])
