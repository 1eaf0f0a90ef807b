"""The rule that gives a model one sample rate, so that a video's own rate cannot give its label away."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A low rate is rare while it holds less than this share of all videos, and less than twice that of either class.
RARE_SHARE = 0.05
# Of the Nyquist frequency. Above it lies the roll-off of whatever resampler a recording has been through.
BAND_LIMIT = 0.85


@dataclass(frozen=True)
class AudioFormat:
    """What a model's mels mean. Keep it with the model, and give it to every loader that feeds that model."""

    sample_rate: int | None  # None: each video's own
    max_hz: float | None = None  # where the bands end; None: at the Nyquist frequency, as in the stored mel

    def is_stored_at(self, own_rate: int) -> bool:
        """Whether the stored mel of a video with this sample rate has this format."""
        return self.sample_rate in (None, own_rate) and self.max_hz is None


def choose_audio_format(rows: pa.Table, sample_rate: str | int | None = None) -> AudioFormat:
    """The format for a model trained on these manifest rows. `sample_rate` is `ClipSettings.sample_rate`."""
    if sample_rate == "native":
        return AudioFormat(None)
    rows = rows.select(["sample_rate", "label"]).filter(pc.field("sample_rate").is_valid())
    rates = rows["sample_rate"].to_numpy()
    if sample_rate is not None:
        rate = int(sample_rate)
    elif len(rates):
        classes = [rows.filter(pc.field("label") == label)["sample_rate"].to_numpy() for label in ("real", "fake")]
        shares = [(rates, RARE_SHARE), *((members, 2 * RARE_SHARE) for members in classes if len(members))]
        rate = min(int(np.sort(members)[int(share * len(members))]) for members, share in shares)
    else:
        rate = 16000  # no training video has sound, and those scored later still need one rate
    return AudioFormat(rate, None if (rates == rate).all() else BAND_LIMIT * rate / 2)
