"""A manifest's rows as dictionaries. `schema.py` says what each column means; a missing key stands for null."""

from typing import TypedDict


class Span(TypedDict):
    """A part of a video that is faked."""

    start_s: float
    end_s: float


class DescribedRow(TypedDict, total=False):
    """What a source's metadata says about one video."""

    key: str
    path: str
    dataset: str
    label: str | None
    video_fake: bool | None
    audio_fake: bool | None
    audio_fake_basis: str | None
    method: str | None
    techniques: list[str] | None
    families: list[str] | None
    identity: str | None
    identities: list[str] | None
    donor_unnamed: bool | None
    original: str | None
    video_fake_spans: list[Span] | None
    audio_fake_spans: list[Span] | None
    race: str | None
    gender: str | None
    official_split: str | None
    augmenter: str | None
    distractor: str | None
    perturbation_parameters: str | None
    perturbed_by_avshards: bool | None
    source_bytes: int | None
    source_mtime_ns: int | None


class ManifestRow(DescribedRow, total=False):
    """A whole row, or any part of one. The types are those of a video that has a sample."""

    split: str | None
    unused_reason: str | None
    face_group: str | None

    status: str
    error: str | None
    content_hash: str | None
    num_frames: int
    damaged_frames: int | None
    duration_s: float
    frame_rate: float
    width: int | None
    height: int | None
    bit_rate: int | None
    video_codec: str | None
    num_tracks: int
    num_subjects: int | None
    track_roles: list[str] | None
    track_foreground_s: list[float] | None
    face_size_px: float | None
    face_score: float | None
    detected_share: float
    audio_codec: str | None
    sample_rate: int | None
    channels: int | None
    antiphase_share: float | None
    audio_offset_s: float | None
    audio_excess_s: float | None
    peak_level: float | None
    leading_silence_s: float | None
    trailing_silence_s: float | None
    processing_s: float | None
    processing_version: int

    shard: str
    sample_offset: int
    sample_bytes: int
    index_bytes: int
    index_crc: int
    sample_crc: int
