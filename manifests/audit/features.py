"""The trivial features: columns of the manifest that should say nothing about whether a video is fake."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, encode, equals, has_values, is_true
from ..processing_versions import MIXED_VERSIONS_ADVICE, count_versions
from ..schema import Status

# The most values of one feature that are each tried alone. Each costs time, and weakens the tests of the others.
_MAX_VALUES = 30
# A quantity's value is tried alone if it is this common, since fakes may sit between the reals rather than above them.
_COMMON_SHARE = 0.1
# Quantities are rounded to this many decimals: the noise of floating point may follow the label, but no model sees it.
_DECIMALS = 4

# The value of a sound format in a video that has no sound.
NO_SOUND = "no sound"
NO_SOUND_ADVICE = "Leave out the videos without sound: `--where 'sample_rate IS NOT NULL'`."

_SILENCE = "Train with random starts (the default), and report the score with silence trimmed, as `evaluate` does."
_LOUDNESS = "Bring all sound to one loudness, or vary the gain in training."
_REENCODE = "Encode real and fake videos alike, or report the score on videos that agree in it (`evaluate --where`)."
_RATE = "Training brings all sound to the lowest common rate by default; do not use `--sample-rate native`."
_LENGTH = "Score clips of one length that start and end inside the video, and never pad one class alone."
_FACES = "Look at the least certain tracks: the detector or the forgery may favour some faces."
_FAULTY = "Report the score without the faulty recordings too (`evaluate --where`)."
_PERTURBED = "Report the score without these videos too (`evaluate --where`)."


class Kind(Enum):
    """How a column is read. All but quantities are categories, whose values have no order."""

    QUANTITY = auto()  # null is "not measured"
    VIDEO_FORMAT = auto()
    SOUND_FORMAT = auto()  # null is a value of its own, NO_SOUND
    PERTURBATION = auto()  # from the metadata, so it is known before a video is decoded
    VERSION = auto()  # a feature only where it varies


@dataclass(frozen=True)
class FeatureSpec:
    """How the audit reads a column, and how it speaks of it."""

    title: str
    advice: str  # what to do where it is a shortcut
    kind: Kind = Kind.QUANTITY
    unit: str | None = None


FEATURE_SPECS = {
    "leading_silence_s": FeatureSpec("Leading silence", _SILENCE, unit="s"),
    "trailing_silence_s": FeatureSpec("Trailing silence", _SILENCE, unit="s"),
    "peak_level": FeatureSpec("Peak level", _LOUDNESS),
    "duration_s": FeatureSpec("Duration", _LENGTH, unit="s"),
    "frame_rate": FeatureSpec("Frame rate", _REENCODE),
    "width": FeatureSpec("Width", _REENCODE),
    "height": FeatureSpec("Height", _REENCODE),
    "bit_rate": FeatureSpec("Bit rate", _REENCODE),
    "video_codec": FeatureSpec("Video codec", _REENCODE, Kind.VIDEO_FORMAT),
    "audio_codec": FeatureSpec("Audio codec", _REENCODE, Kind.SOUND_FORMAT),
    "sample_rate": FeatureSpec("Sample rate", _RATE, Kind.SOUND_FORMAT),
    "channels": FeatureSpec("Audio channels", _REENCODE, Kind.SOUND_FORMAT),
    "damaged_frames": FeatureSpec("Damaged frames", _FAULTY),
    "antiphase_share": FeatureSpec("Share of sound in antiphase", _FAULTY),
    "audio_offset_s": FeatureSpec("Audio offset", _LENGTH, unit="s"),
    "audio_excess_s": FeatureSpec("Audio against video length", _LENGTH, unit="s"),
    "face_size_px": FeatureSpec("Face size", _FACES),
    "num_tracks": FeatureSpec("Number of faces", _FACES),
    "num_subjects": FeatureSpec("Number of subjects", _FACES),
    "detected_share": FeatureSpec("Share of frames detected", _FACES),
    "augmenter": FeatureSpec("Recorded augmenter", _PERTURBED, Kind.PERTURBATION),
    "distractor": FeatureSpec("Recorded distractor", _PERTURBED, Kind.PERTURBATION),
    "processing_version": FeatureSpec("Processing version", MIXED_VERSIONS_ADVICE, Kind.VERSION),
}


@dataclass(frozen=True)
class Feature:
    """One column of a manifest, with its values numbered. A value's number is its level."""

    column: str
    levels: np.ndarray  # int [videos]: an index into `values`; NONE where it was not measured
    values: np.ndarray  # the distinct ones, sorted

    @property
    def spec(self) -> FeatureSpec:
        return FEATURE_SPECS[self.column]

    @property
    def is_quantity(self) -> bool:
        return self.spec.kind is Kind.QUANTITY

    def levels_to_try_alone(self) -> list[int]:
        """The levels for which to test whether a video has just that value, chosen without a look at the labels."""
        counts = np.bincount(self.levels[self.levels != NONE])
        if len(counts) > 2:
            commonest = np.argsort(-counts, kind="stable")[:_MAX_VALUES]
            if self.is_quantity:
                commonest = commonest[counts[commonest] >= _COMMON_SHARE * counts.sum()]
            return commonest.tolist()

        if self.is_quantity:
            return []  # the order of two values already says all
        # Either value of two says the same, but the lack of sound is what a reader needs to hear of.
        if NO_SOUND in self.values:
            return [self.values.tolist().index(NO_SOUND)]
        return [int(counts.argmin())]


def read_features(manifest: pa.Table) -> list[Feature]:
    """The features that some video of the manifest has, in the order of `FEATURE_SPECS`."""
    is_decoded = equals(manifest["status"], Status.OK)
    has_perturbation_record = _has_perturbation_record(manifest)

    features = []
    for name, spec in FEATURE_SPECS.items():
        if spec.kind is Kind.VERSION and len(count_versions(manifest)) < 2:
            continue
        is_known = has_perturbation_record if spec.kind is Kind.PERTURBATION else is_decoded
        column = _comparable(_column_of(manifest, name), spec.kind)
        levels, values = encode(pc.if_else(is_known, column, None), sort=True)
        if len(values):
            features.append(Feature(name, levels, values.to_numpy(zero_copy_only=False)))
    return features


def _column_of(manifest: pa.Table, name: str) -> pa.ChunkedArray:
    """A feature's column, in which samples from before damaged frames were counted have none.

    A damaged video was refused then. Once such videos are retried, they alone have a count.
    """
    column = manifest[name]
    if name == "damaged_frames" and has_values(column):
        return column.fill_null(0)
    return column


def _has_perturbation_record(manifest: pa.Table) -> np.ndarray:
    """Where an empty augmenter or distractor means "none" rather than "not known", as bool [videos].

    A dataset records perturbations for some of its official splits only, as DFDC does for its test set.
    """
    official_splits, _ = encode(manifest["official_split"])
    perturbation = pc.coalesce(manifest["augmenter"], manifest["distractor"])
    is_perturbed = is_true(perturbation.is_valid())
    return np.isin(official_splits, official_splits[is_perturbed])


def _comparable(column: pa.ChunkedArray, kind: Kind) -> pa.ChunkedArray:
    """The column as it is compared: a quantity rounded, and a category as the text that a finding shows."""
    if kind is Kind.QUANTITY:
        if not pa.types.is_floating(column.type):
            return column
        # Adding 0 turns -0.0 into 0.0, which would otherwise be two values.
        return pc.add(pc.round(column, _DECIMALS), 0.0)

    text = column.cast(pa.string())
    if kind is Kind.VERSION:
        return pc.binary_join_element_wise("version", text, " ")
    if kind is Kind.SOUND_FORMAT:
        return text.fill_null(NO_SOUND)
    return text.fill_null("none")
