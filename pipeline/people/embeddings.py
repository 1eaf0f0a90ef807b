"""One embedding for each subject of a video: the mean direction of the embeddings of a few stored crops."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...manifests.rows import ManifestRow
from ...manifests.schema import TrackRole
from ..faces.subjects import subject_columns
from ..settings import PreprocessSettings
from .network import Box

# What reads samples is slow to import, and most caches name everybody. So it is imported where it is used.
if TYPE_CHECKING:
    from ..shards.cache import Cache

# `sample_crc` tells which sample of the video an embedding was made from.
EMBEDDINGS_SCHEMA = pa.schema(
    [("key", pa.string()), ("sample_crc", pa.uint32()), ("track", pa.int32()), ("embedding", pa.list_(pa.float16()))]
)
# A few crops from different times even out pose and blur. Each costs one pass through the network.
_CROPS_PER_TRACK = 3
# The usual width of MTCNN's box over its height.
_BOX_ASPECT = 0.75

# From uint8 RGB crops, and the box of the face in each, to unit vectors [crops, dimensions].
Embed = Callable[[Sequence[np.ndarray], Box], np.ndarray]


@dataclass(frozen=True)
class _TrackCrops:
    video: ManifestRow
    track: int
    crops: list[np.ndarray]


def embed_rows(cache: "Cache", rows: list[ManifestRow], embed: Embed) -> pa.Table:
    """Embed the face tracks of some videos, in one call of the network.

    Args:
        cache: Holds their samples.
        rows: The `key` and `sample_crc` of each video.
        embed: The network.

    Returns:
        A table of `EMBEDDINGS_SCHEMA`, with a unit vector for each subject's track.
    """
    tracks = [track for video in rows for track in _read_tracks(cache, video)]
    crops = [crop for track in tracks for crop in track.crops]
    crop_vectors = iter(embed(crops, _face_box(cache.settings)))
    sums = np.stack([sum(itertools.islice(crop_vectors, len(track.crops))) for track in tracks])
    directions = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    columns = {
        "key": [track.video["key"] for track in tracks],
        "sample_crc": [track.video["sample_crc"] for track in tracks],
        "track": [track.track for track in tracks],
        "embedding": list(directions.astype(np.float16)),
    }
    return pa.table(columns, schema=EMBEDDINGS_SCHEMA)


def vectors_of(embeddings: pa.Table) -> np.ndarray:
    """The embeddings in a table of `EMBEDDINGS_SCHEMA`, as float32 [tracks, dimensions]."""
    values = pc.list_flatten(embeddings["embedding"]).to_numpy()
    return values.reshape(len(embeddings), -1).astype(np.float32)


def _read_tracks(cache: "Cache", video: ManifestRow) -> list[_TrackCrops]:
    """The best crops of each subject, brightened where they are dark."""
    from ..faces.detector import brightened_if_dark
    from ..shards.sample_writer import FaceState

    tracks = []
    with cache.reader(video["key"]) as (row, reader):
        geometry = reader.geometry()
        scores = np.nan_to_num(geometry["scores"])  # [tracks, frames]
        roles = row["track_roles"] or subject_columns(geometry["face_boxes"], row["duration_s"])["track_roles"]
        for track, role in enumerate(roles or []):
            if role == TrackRole.SUBJECT:
                is_detected = reader.states[track] == FaceState.DETECTED
                frames = reader.frames(_best_frames(is_detected, scores[track]), track=track)
                tracks.append(_TrackCrops(video, track, [brightened_if_dark(frame) for frame in frames]))
    return tracks


def _best_frames(is_detected: np.ndarray, scores: np.ndarray) -> list[int]:
    """Divide a track's detections into equal periods, and give the number of the best-scoring frame in each."""
    detections = np.flatnonzero(is_detected)
    periods = np.array_split(detections, min(_CROPS_PER_TRACK, len(detections)))
    return [int(period[scores[period].argmax()]) for period in periods]


def _face_box(settings: PreprocessSettings) -> Box:
    """Where the detector's box lies in a stored crop, by undoing the framing.

    Videos that were cropped already are taken to be framed as the defaults frame them.
    """
    framing = PreprocessSettings() if settings.cropped else settings
    # In shares of the crop's side, as (x, y).
    height = 1 / framing.crop_scale
    half_size = np.array([_BOX_ASPECT, 1]) * height / 2
    centre = np.array([0.5, 0.5 - framing.crop_drop * height])

    # The box keeps at least one pixel, however tight the framing is.
    side = settings.crop_size
    left, top = np.round((centre - half_size) * side).clip(0, side - 1)
    right, bottom = np.round((centre + half_size) * side).clip(1, side)
    return int(left), int(top), int(right), int(bottom)
