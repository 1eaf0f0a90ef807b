"""The trivial features: columns of the manifest that should say nothing about whether a video is fake."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, encode, is_true
from ..processing_versions import MIXED_VERSIONS_ADVICE, count_versions

# The most values of one feature that are each tried alone.
MAX_VALUES = 30
# A quantity's value is tried alone if it is this common, since fakes may sit between the reals rather than above them.
COMMON_SHARE = 0.1

_SILENCE = "Train with random starts (the default), and report the score with silence trimmed, as `evaluate` does."
_REENCODE = "Encode real and fake videos alike, or report the score on videos that agree in it (`evaluate --where`)."
_RATE = "Training brings all sound to the lowest common rate by default; do not use `--sample-rate native`."
_LENGTH = "Score clips of one length that start and end inside the video, and never pad one class alone."
_FACES = "Look at the least certain tracks: the detector or the forgery may favour some faces."
_PERTURBED = "Report the score without these videos too (`evaluate --where`)."
# Each column's name in words, and what to do when it is a shortcut.
FEATURES = {
    "leading_silence_s": ("Leading silence", _SILENCE),
    "trailing_silence_s": ("Trailing silence", _SILENCE),
    "peak_level": ("Peak level", "Bring all sound to one loudness, or vary the gain in training."),
    "duration_s": ("Duration", _LENGTH),
    "frame_rate": ("Frame rate", _REENCODE),
    "width": ("Width", _REENCODE),
    "height": ("Height", _REENCODE),
    "bit_rate": ("Bit rate", _REENCODE),
    "video_codec": ("Video codec", _REENCODE),
    "audio_codec": ("Audio codec", _REENCODE),
    "sample_rate": ("Sample rate", _RATE),
    "channels": ("Audio channels", _REENCODE),
    "audio_offset_s": ("Audio offset", _LENGTH),
    "audio_excess_s": ("Audio against video length", _LENGTH),
    "face_size_px": ("Face size", _FACES),
    "num_tracks": ("Number of faces", _FACES),
    "detected_share": ("Share of frames detected", _FACES),
    "augmenter": ("Recorded augmenter", _PERTURBED),
    "distractor": ("Recorded distractor", _PERTURBED),
    "processing_version": ("Processing version", MIXED_VERSIONS_ADVICE),
}
_PERTURBATIONS = ("augmenter", "distractor")
_OF_SOUND = ("audio_codec", "sample_rate", "channels")
_CATEGORIES = ("video_codec", *_OF_SOUND, *_PERTURBATIONS, "processing_version")
NO_SOUND = "no sound"
NO_SOUND_ADVICE = "Leave out the videos without sound: `--where 'sample_rate IS NOT NULL'`."


@dataclass(frozen=True)
class Feature:
    column: str
    levels: np.ndarray  # int [videos]: an index into `values`; NONE where it was not measured
    values: np.ndarray  # the distinct ones, in order
    ordered: bool  # a quantity, as opposed to a category

    def notable_levels(self) -> list[int]:
        """The values worth trying alone, chosen without a look at the labels."""
        counts = np.bincount(self.levels[self.levels != NONE])
        if len(counts) <= 2:
            # Either value says the same, but the lack of sound is what a reader needs to hear of.
            return [] if self.ordered else np.flatnonzero(self.values == NO_SOUND).tolist() or [int(counts.argmin())]
        commonest = np.argsort(-counts, kind="stable")[:MAX_VALUES]
        return [int(level) for level in commonest if not self.ordered or counts[level] >= COMMON_SHARE * counts.sum()]


def read_features(manifest: pa.Table) -> list[Feature]:
    """The features that some video has."""
    decoded, features = is_true(pc.equal(manifest["status"], "ok")), []
    # A dataset records perturbations for one of its official splits; elsewhere an empty cell means "not known".
    part = encode(manifest["official_split"])[0]
    recorded = np.isin(part, part[is_true(pc.is_valid(pc.coalesce(*(manifest[name] for name in _PERTURBATIONS))))])
    for name in FEATURES:
        column = manifest[name]
        if name == "processing_version":
            if len(count_versions(manifest)) < 2:
                continue
            column = pc.binary_join_element_wise("version", column.cast(pa.string()), " ")
        elif name in _CATEGORIES:
            column = column.cast(pa.string()).fill_null(NO_SOUND if name in _OF_SOUND else "none")
        elif pa.types.is_floating(column.type):
            # The noise of floating point may follow the label, but no model sees it. Adding 0 unsigns a zero.
            column = pc.add(pc.round(column, 4), 0.0)
        levels, values = encode(pc.if_else(recorded if name in _PERTURBATIONS else decoded, column, None), sort=True)
        if len(values):
            features.append(Feature(name, levels, values.to_numpy(zero_copy_only=False), name not in _CATEGORIES))
    return features
