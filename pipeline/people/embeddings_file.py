"""A cache's `face_embeddings.parquet`, which spares every later split the embedding of the same faces.

An embedding stands for as long as its video's sample and the network's weights stay the same. The file's metadata
holds the place and the digest of those weights.
"""

import time
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tqdm import tqdm

from ...core.storage import Location
from . import network
from .embeddings import EMBEDDINGS_SCHEMA, Embed, embed_rows

EMBEDDINGS_FILE = "face_embeddings.parquet"
_WEIGHTS_KEY = b"weights"
_DIGEST_KEY = b"digest"
# How many videos' crops go through the network at once.
_VIDEOS_PER_BATCH = 4
# The most work that a killed run loses. Each save writes the whole file, so saving more often would slow a large cache.
_SAVE_EVERY_S = 120


@dataclass(frozen=True)
class Embeddings:
    tracks: pa.Table  # of EMBEDDINGS_SCHEMA, sorted by key and track
    num_new_videos: int  # how many videos had to be embedded for it


def embed_videos(cache: Location, videos: pa.Table, *, weights: str | None, progress: bool) -> Embeddings:
    """Give the embeddings of some videos, computing and storing those that the cache lacks.

    Args:
        cache: The cache, whose writer lock the caller holds.
        videos: Manifest rows that have a sample.
        weights: The network's weights file. If the stored embeddings were made with other weights, all are made anew.
            Without it they stand, and further ones are made with the file that made those.
        progress: Whether to show a bar.

    Raises:
        NoWeightsError: If the weights are needed and cannot be had.
    """
    stored = _read(cache)
    missing = videos.filter(pc.invert(_has_sample_in(videos, stored)))
    if weights or len(missing):
        metadata = stored.schema.metadata or {}
        weights_uri = Location.of(weights).uri if weights else metadata.get(_WEIGHTS_KEY, b"").decode()
        weights_bytes = network.read_weights(weights_uri)
        digest = network.digest(weights_bytes).encode()
        if digest != metadata.get(_DIGEST_KEY):  # the embeddings of two networks cannot be compared
            stored = EMBEDDINGS_SCHEMA.empty_table()
            missing = videos
        stored = stored.replace_schema_metadata({_WEIGHTS_KEY: weights_uri, _DIGEST_KEY: digest})
        if len(missing):
            stored = _embed_and_store(cache, stored, missing, network.FaceNetwork(weights_bytes), progress)

    tracks = stored.filter(_has_sample_in(stored, videos))
    return Embeddings(tracks.sort_by([("key", "ascending"), ("track", "ascending")]), num_new_videos=len(missing))


def _has_sample_in(rows: pa.Table, others: pa.Table) -> pa.ChunkedArray:
    """For each of `rows`, whether one of `others` is of the same video and the same sample."""
    return pc.is_in(_sample_ids(rows), _sample_ids(others).combine_chunks())


def _sample_ids(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["key"], rows["sample_crc"].cast("string"), "/")


def _embed_and_store(cache: Location, stored: pa.Table, videos: pa.Table, embed: Embed, progress: bool) -> pa.Table:
    """`stored` with new embeddings for `videos`. It is saved now and then, so that an interrupted run can go on."""
    from ..shards.cache import open_cache  # slow to import, and most caches name everybody

    opened = open_cache(cache)
    is_outdated = pc.is_in(stored["key"], videos["key"].combine_chunks())
    parts = [stored.filter(pc.invert(is_outdated))]
    last_saved = time.monotonic()
    disable_bar = None if progress else True  # with None, tqdm shows it on a terminal only
    try:
        with tqdm(desc="Embedding faces", total=len(videos), unit="video", disable=disable_bar, leave=False) as bar:
            for batch in videos.select(["key", "sample_crc"]).to_batches(_VIDEOS_PER_BATCH):
                parts.append(embed_rows(opened, batch.to_pylist(), embed).cast(stored.schema))
                bar.update(len(batch))
                if time.monotonic() - last_saved > _SAVE_EVERY_S:
                    _write(cache, pa.concat_tables(parts))
                    last_saved = time.monotonic()
    finally:
        embeddings = pa.concat_tables(parts)
        _write(cache, embeddings)
    return embeddings


def _read(cache: Location) -> pa.Table:
    file = cache / EMBEDDINGS_FILE
    if not file.exists():
        return EMBEDDINGS_SCHEMA.empty_table()
    return pq.ParquetFile(pa.BufferReader(file.read_bytes())).read()


def _write(cache: Location, embeddings: pa.Table) -> None:
    with (cache / EMBEDDINGS_FILE).create() as stream:
        pq.write_table(embeddings.combine_chunks(), stream)
