"""A cache's samples as a webdataset pipeline.

webdataset's own source of shards does not suit a cache. It would read every split to deliver one, share out whole
shards and so leave ranks unequal, take an address for a pattern or a shell command, and pass over the end of a
truncated tar. So the source here shares out single samples, and hands each to webdataset as a checked tar of its own.
"""

import functools
import io
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import webdataset
from webdataset.tariterators import group_by_keys, tar_file_expander
from webdataset.utils import pytorch_worker_info

from ...core.errors import AvshardsError
from ...core.storage import Location, with_retries
from ...core.text import listed
from ...manifests.rows import ManifestRow
from ...manifests.schema import STORED, Status
from .bodies import BodyReader
from .following import SampleFollower
from .images import SUFFIXES
from .sample_writer import tar_framing
from .shard import LABEL_COLUMNS, SHARDS_FOLDER, TRAILER

# What a streamed sample's `json` holds.
_JSON_COLUMNS = (*LABEL_COLUMNS, "split")
# All that a sample holds. `.decode()` would unpickle some other members, which a stranger's cache might bring.
_MEMBER_SUFFIXES = tuple(f".{suffix}" for suffix in ("json", "safetensors", "npz", "npy", *SUFFIXES.values()))
# For the shuffle that decides which rank gets which sample. Any number will do, so long as every rank has the same;
# torch's seed often differs from rank to rank.
_SHARING_SEED = 0


def stream_samples(
    cache: Location, rows: pa.Table, *, train: bool, rank: int | None, world_size: int | None
) -> webdataset.FluidWrapper:
    """Make the pipeline of `Cache.webdataset`, over those of the manifest's `rows` that have a sample."""
    stored = rows.filter(pc.field("status") == Status.OK).select(["key", *_JSON_COLUMNS, *STORED.names])
    if len(stored) == 0:
        raise AvshardsError(f"{cache} has no video to load: {_why_empty(rows)}.")
    ordered = stored.sort_by([("shard", "ascending"), ("sample_offset", "ascending")])
    if train:
        # Shards hold the kinds of video in turn, so taking every n-th sample could give a worker nothing but fakes.
        shuffled = np.random.default_rng(_SHARING_SEED).permutation(len(ordered))
        ordered = ordered.take(shuffled)

    source = _RowSource(ordered, train, given_share=_given_share(rank, world_size), share_when_made=_share_in_group())
    return webdataset.FluidWrapper(source).compose(
        functools.partial(_open_tars, cache=cache, follower=SampleFollower(cache)),
        functools.partial(tar_file_expander, select_files=_is_plain_member),
        group_by_keys,
    )


@dataclass(frozen=True)
class _Share:
    """Which of the samples a process takes: every `world_size`-th, from number `rank`."""

    rank: int
    world_size: int


class _OpenTar(TypedDict):
    """What webdataset's `tar_file_expander` takes."""

    url: str
    stream: io.BytesIO


@dataclass(frozen=True)
class _RowSource:
    """The pipeline's first stage: called once a pass in each worker of each rank, it yields that worker's rows."""

    rows: pa.Table
    train: bool
    given_share: _Share | None  # from the caller's `rank` and `world_size`
    share_when_made: _Share  # from the process group, when the pipeline was made

    def __call__(self) -> Iterator[ManifestRow]:
        positions_of_worker = webdataset.split_by_worker(self._positions_of_rank())
        positions = np.fromiter(positions_of_worker, int)
        if self.train:
            # Workers are copies, so an epoch counted here would not advance. torch seeds them anew for each pass.
            positions = positions[torch.randperm(len(positions)).numpy()]
        for position in positions:
            (row,) = self.rows.slice(position, 1).to_pylist()
            yield row

    def _positions_of_rank(self) -> np.ndarray:
        share = self._share()
        num_rows = len(self.rows)
        if not self.train:
            return np.arange(share.rank, num_rows, share.world_size)
        # A rank with fewer steps would leave the others waiting, so the first rows come again to even them out.
        rows_per_rank = math.ceil(num_rows / share.world_size)
        return np.arange(share.rank, rows_per_rank * share.world_size, share.world_size) % num_rows

    def _share(self) -> _Share:
        """The share that was given, or else that in the process group.

        The group is asked both now and when the pipeline is made: it may start later than that, and a spawned worker
        does not inherit it.
        """
        if self.given_share is not None:
            return self.given_share
        share_now = _share_in_group()
        return share_now if share_now.world_size > 1 else self.share_when_made


def _share_in_group() -> _Share:
    rank, world_size, _worker, _workers = pytorch_worker_info()
    return _Share(rank, world_size)


def _given_share(rank: int | None, world_size: int | None) -> _Share | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise AvshardsError(
            f"rank is {rank} and world_size is {world_size}; give neither, or both with 0 <= rank < world_size."
        )
    return _Share(rank, world_size)


def _open_tars(rows: Iterable[ManifestRow], *, cache: Location, follower: SampleFollower) -> Iterator[_OpenTar]:
    """Read each row's sample as a tar in memory. This takes the place of webdataset's `url_opener`."""
    for row in rows:
        tar = with_retries(functools.partial(_tar_of, cache, row, follower))
        yield {"url": str(cache / SHARDS_FOLDER / row["shard"]), "stream": io.BytesIO(tar)}


def _tar_of(cache: Location, row: ManifestRow, follower: SampleFollower) -> bytes:
    """A tar of the manifest's labels and the sample's body. The shard's labels may be older, and have no split."""
    labels = json.dumps({name: row.get(name) for name in _JSON_COLUMNS}).encode()
    header, padding = tar_framing(f"{row['key']}.json", len(labels))
    tar = io.BytesIO()
    tar.writelines([header, labels, padding])
    with closing(BodyReader(cache, follower)) as bodies:
        tar.writelines(bodies.parts(row))
    tar.write(TRAILER)
    return tar.getvalue()


def _is_plain_member(name: str) -> bool:
    return name.endswith(_MEMBER_SUFFIXES)


def _why_empty(rows: pa.Table) -> str:
    if len(rows) == 0:
        return (
            "no row of the manifest matches the split, the protocol and the condition; "
            "see `avshards split` and `avshards protocols`"
        )
    statuses = Counter(rows["status"].to_pylist())
    return f"the chosen videos are {listed(statuses)}; see `avshards preprocess`"
