"""The pictures on an audit's page: a few frames from typical face tracks, and from the least certain ones."""

from collections import Counter

import cv2
import numpy as np
import pyarrow as pa
import simplejpeg

from ...core.arrays import equals
from ...core.storage import Place
from ...manifests.audit.page import ContactSheet, Strip
from ...manifests.protocols import manipulation_array
from ...manifests.schema import Label, Status
from ..shards.cache import Cache, open_cache
from ..shards.sample_reader import DamagedSampleError

# The pictures are embedded in the page, so they are few and small.
_TRACKS_PER_SHEET = 8
_FRAMES_PER_TRACK = 5
_FRAME_SIDE_PX = 112
_JPEG_QUALITY = 85
# A working column. The underscores keep it apart from a list's own columns.
_MANIPULATION = "__kind"


def contact_sheets(cache: Place) -> list[ContactSheet]:
    """Choose the tracks that an audit shows, and read their frames.

    Args:
        cache: A folder or an `s3://` prefix.

    Returns:
        A sheet of typical tracks and, unless the videos were face crops already, one of the least certain tracks.
    """
    opened = open_cache(cache)
    videos = _least_certain_first(opened.manifest)
    sheets = [ContactSheet("Typical tracks", _strips(opened, _typical(videos)))]
    # Videos that were cropped already have no detector's score.
    scored = videos.filter(videos["face_score"].is_valid())
    if len(scored):
        least_certain = scored.slice(0, _TRACKS_PER_SHEET)
        sheets.append(ContactSheet("The least certain tracks", _strips(opened, least_certain)))
    return sheets


def _least_certain_first(manifest: pa.Table) -> pa.Table:
    """The videos that have a sample, each with its manipulation, by how surely their main face was detected."""
    videos = manifest.append_column(_MANIPULATION, manipulation_array(manifest).fill_null("unlabelled"))
    videos = videos.filter(equals(videos["status"], Status.OK))
    # The key ends with a hash, so ties are not all settled in favour of one folder.
    return videos.sort_by([("detected_share", "ascending"), ("face_score", "ascending"), ("key", "ascending")])


def _typical(videos: pa.Table) -> pa.Table:
    """For each manipulation that is shown, equally many videos from the middle of the sorted `videos`."""
    manipulations = _shown_manipulations(videos)
    chosen = []
    for manipulation in manipulations:
        rows = np.flatnonzero(equals(videos[_MANIPULATION], manipulation))
        count = _TRACKS_PER_SHEET // len(manipulations)
        start = max(0, (len(rows) - count) // 2)
        chosen += rows[start : start + count].tolist()
    return videos.take(chosen)


def _shown_manipulations(videos: pa.Table) -> list[str]:
    """As many as fit on a sheet: real first, then the commonest."""
    counts = Counter(videos[_MANIPULATION].to_pylist())
    ranked = sorted(counts, key=lambda name: (name != Label.REAL, -counts[name], name))
    return ranked[:_TRACKS_PER_SHEET]


def _strips(cache: Cache, videos: pa.Table) -> list[Strip]:
    return [
        Strip(
            path=row["path"],
            manipulation=row[_MANIPULATION],
            detected_share=row["detected_share"],
            face_score=row["face_score"],
            jpeg=_strip_jpeg(cache, row["key"]),
        )
        for row in videos.to_pylist()
    ]


def _strip_jpeg(cache: Cache, key: str) -> bytes | None:
    """Evenly spaced frames of the main track, side by side. None where the sample cannot be read."""
    try:
        with cache.reader(key) as (_, reader):
            last_frame = len(reader.times_s) - 1
            numbers = np.linspace(0, last_frame, _FRAMES_PER_TRACK).round().astype(int)
            frames = reader.frames(numbers.tolist())
    except (DamagedSampleError, FileNotFoundError):
        return None
    size = (_FRAME_SIDE_PX, _FRAME_SIDE_PX)
    thumbnails = [cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames]
    return simplejpeg.encode_jpeg(np.hstack(thumbnails), _JPEG_QUALITY)
