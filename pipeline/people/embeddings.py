"""One embedding per face track, from a few of its stored crops. They are kept in the cache."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tqdm import tqdm

from ...core.storage import Location
from ..settings import PreprocessSettings
from . import network

# Reading samples is slow to import, and most caches name everybody.
if TYPE_CHECKING:
    from ..shards.cache import Cache

EMBEDDINGS_FILE = "face_embeddings.parquet"
CROPS_PER_TRACK = 3
# A further track counts as a person once it is detected in this share of the frames.
MIN_PRESENCE = 0.2
_BOX_ASPECT = 0.75  # the usual width of MTCNN's box over its height
_BATCH_VIDEOS = 4
_SAVE_EVERY_S = 120
_SCHEMA = pa.schema(
    [("key", pa.string()), ("sample_crc", pa.uint32()), ("track", pa.int32()), ("embedding", pa.list_(pa.float16()))]
)

Embed = Callable[[Sequence[np.ndarray], network.Box], np.ndarray]


def embed_videos(cache: Location, videos: pa.Table, *, weights: str | None, progress: bool) -> tuple[pa.Table, int]:
    """The embeddings of `videos` in the order of their keys, and how many videos had none yet.

    Without `weights`, the kept embeddings stand, and further ones are made with the file that made those.
    """
    file = cache / EMBEDDINGS_FILE
    kept = _SCHEMA.empty_table()
    if file.exists():
        kept = pq.ParquetFile(pa.BufferReader(file.read_bytes())).read()
    made_with = {name.decode(): value.decode() for name, value in (kept.schema.metadata or {}).items()}
    missing = videos.filter(pc.invert(_is_among(videos, kept)))
    if weights or len(missing):
        weights = Location.of(weights).uri if weights else made_with.get("weights")
        content = network.read_weights(weights)
        if network.digest(content) != made_with.get("digest"):
            kept, missing = _SCHEMA.empty_table(), videos
        kept = kept.replace_schema_metadata({"weights": weights or "", "digest": network.digest(content)})
        if len(missing):
            kept = kept.filter(pc.invert(pc.is_in(kept["key"], missing["key"].combine_chunks())))
            kept = _extend(cache, kept, missing, network.FaceNetwork(content), progress)
    return kept.filter(_is_among(kept, videos)).sort_by([("key", "ascending"), ("track", "ascending")]), len(missing)


def vectors_of(embeddings: pa.Table) -> np.ndarray:
    """Float32 [tracks, dimensions]."""
    return pc.list_flatten(embeddings["embedding"]).to_numpy().reshape(len(embeddings), -1).astype(np.float32)


def _is_among(rows: pa.Table, others: pa.Table) -> pa.ChunkedArray:
    ours, theirs = (pc.binary_join_element_wise(t["key"], t["sample_crc"].cast("string"), "/") for t in (rows, others))
    return pc.is_in(ours, theirs.combine_chunks())


def _extend(cache: Location, kept: pa.Table, videos: pa.Table, embed: Embed, progress: bool) -> pa.Table:
    """`kept` and the videos' embeddings, stored now and then, so that an interrupted run goes on."""
    from ..shards.cache import open_cache

    samples, parts, saved = open_cache(cache), [kept], time.monotonic()

    def save() -> pa.Table:
        table = pa.concat_tables(parts)
        with (cache / EMBEDDINGS_FILE).create() as stream:
            pq.write_table(table.combine_chunks(), stream)
        return table

    bar = tqdm(desc="Embedding faces", total=len(videos), unit="video", disable=None if progress else True, leave=False)
    try:
        with bar:
            for batch in videos.select(["key", "sample_crc"]).to_batches(_BATCH_VIDEOS):
                parts.append(embed_rows(samples, batch.to_pylist(), embed).cast(kept.schema))
                bar.update(len(batch))
                if time.monotonic() - saved > _SAVE_EVERY_S:
                    parts, saved = [save()], time.monotonic()
    finally:
        table = save()
    return table


def embed_rows(cache: "Cache", rows: list[dict[str, Any]], embed: Embed) -> pa.Table:
    """For each track of these manifest rows, the mean direction of its crops' embeddings."""
    tracks = [(row, track, crops) for row in rows for track, crops in _crops(cache, row["key"])]
    vectors = iter(embed([crop for _, _, crops in tracks for crop in crops], _face_box(cache.settings)))
    means = np.stack([sum(itertools.islice(vectors, len(crops))) for _, _, crops in tracks])
    means = (means / np.linalg.norm(means, axis=1, keepdims=True)).astype(np.float16)
    columns = zip(*((row["key"], row["sample_crc"], track) for row, track, _ in tracks), strict=True)
    return pa.table([*map(list, columns), list(means)], schema=_SCHEMA)


def _crops(cache: "Cache", key: str) -> Iterator[tuple[int, list[np.ndarray]]]:
    """For each track, the best-scoring frame of each third of its time, brightened where it is dark."""
    from ..faces.detector import lifted
    from ..shards.sample_writer import FaceState

    with cache.reader(key) as (_, reader):
        scores = np.nan_to_num(reader.geometry()["scores"])
        for track, detected in enumerate(reader.states == FaceState.DETECTED):
            if track == 0 or detected.mean() >= MIN_PRESENCE:
                parts = np.array_split(np.flatnonzero(detected), min(CROPS_PER_TRACK, detected.sum()))
                frames = reader.frames([int(part[scores[track, part].argmax()]) for part in parts], track=track)
                yield track, [lifted(frame) for frame in frames]


def _face_box(settings: PreprocessSettings) -> network.Box:
    """Videos that were cropped already are taken to be framed as the defaults frame them."""
    framing = PreprocessSettings() if settings.cropped else settings
    height = 1 / framing.crop_scale
    centre, half = np.array([0.5, 0.5 - framing.crop_drop * height]), np.array([_BOX_ASPECT, 1]) * height / 2
    corners = np.round(np.concatenate([centre - half, centre + half]) * settings.crop_size).astype(int)
    return tuple(corners.clip([0, 0, 1, 1], settings.crop_size - np.array([1, 1, 0, 0])).tolist())
