"""The pictures of an audit's page: a few frames from typical tracks, and from the least certain ones."""

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import simplejpeg

from ...core.storage import Place
from ...manifests.audit.page import ContactSheet, Strip
from ...manifests.protocols import manipulation_array
from ..shards.cache import Cache, open_cache
from ..shards.sample_reader import DamagedSampleError

TRACKS = 8
FRAMES = 5
SIDE_PX = 112


def contact_sheets(cache: Place) -> list[ContactSheet]:
    opened = open_cache(cache)
    table = opened.manifest.append_column("__kind", manipulation_array(opened.manifest).fill_null("unlabelled"))
    # The key ends with a hash, so ties are not all settled in favour of one folder.
    table = table.filter(pc.equal(table["status"], "ok")).sort_by(
        [("detected_share", "ascending"), ("face_score", "ascending"), ("key", "ascending")]
    )
    kinds = table["__kind"].value_counts().to_pylist()
    kinds = sorted(kinds, key=lambda kind: (kind["values"] != "real", -kind["counts"], kind["values"]))[:TRACKS]
    typical = []
    for kind in kinds:
        rows, count = np.flatnonzero(pc.equal(table["__kind"], kind["values"])), TRACKS // len(kinds)
        typical += rows[max(0, (len(rows) - count) // 2) :][:count].tolist()
    sheets = [ContactSheet("Typical tracks", _strips(opened, table.take(typical)))]
    # Videos that were cropped already have no detector's score.
    if len(doubtful := table.filter(pc.is_valid(table["face_score"])).slice(0, TRACKS)):
        sheets.append(ContactSheet("The least certain tracks", _strips(opened, doubtful)))
    return sheets


def _strips(cache: Cache, table: pa.Table) -> list[Strip]:
    return [
        Strip(row["path"], row["__kind"], row["detected_share"], row["face_score"], _jpeg(cache, row["key"]))
        for row in table.to_pylist()
    ]


def _jpeg(cache: Cache, key: str) -> bytes | None:
    try:
        with cache.reader(key) as (_, reader):
            frames = reader.frames(np.linspace(0, len(reader.times_s) - 1, FRAMES).round().astype(int).tolist())
    except (DamagedSampleError, FileNotFoundError):
        return None
    small = [cv2.resize(frame, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA) for frame in frames]
    return simplejpeg.encode_jpeg(np.hstack(small), 85)
