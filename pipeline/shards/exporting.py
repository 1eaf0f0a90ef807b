"""One series of tars per split, for readers that know nothing of the manifest. No sample is decoded."""

import itertools
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs
from tqdm import tqdm

from ...core.errors import AvshardsError
from ...core.lock import is_left_by_writer, writer_lock
from ...core.storage import Location, Place, with_retries
from ...manifests.protocols import select
from ...manifests.schema import SPLITS, STORED, with_columns
from ...manifests.store import read_manifest, write_manifest
from .bodies import BodyReader
from .shard import LABEL_COLUMNS, WrittenShard, write_shard

_COPIERS = 4
_TAR_NAME = re.compile(r"[a-z]+-\d{6,}\.tar")


@dataclass(frozen=True)
class Series:
    split: str
    videos: int
    stored_bytes: int
    pattern: str  # the tars' addresses in the brace notation of webdataset


@dataclass(frozen=True)
class Export:
    series: list[Series]
    pending: int  # chosen videos that have yet to be processed
    notes: list[str]


def export(
    cache: Place,
    out: Place,
    *,
    protocol: str = "standard",
    splits: Sequence[str] | None = None,
    where: str | None = None,
    shard_megabytes: float = 256,
    progress: bool = False,
) -> Export:
    """Write `out/train-000000.tar` and so on, and last a manifest of their samples. A failure leaves no tar behind."""
    source, target = Location.of(cache), Location.of(out)
    if not 0 < shard_megabytes <= 4096:
        raise AvshardsError(f"shard_megabytes is {shard_megabytes}; it must be above 0 and at most 4096.")
    manifest = select(read_manifest(source), protocol=protocol, where=where)
    chosen = {split: select(manifest, split=split) for split in splits or SPLITS}
    left_out = Counter(status for rows in chosen.values() for status in rows["status"].to_pylist() if status != "ok")
    unsplit = manifest.filter(pc.field("split").is_null())["status"].to_pylist()
    pending = left_out["pending"] + unsplit.count("pending")
    tars = {split: _tars(split, rows, shard_megabytes * 1e6) for split, rows in chosen.items()}
    if not any(tars.values()):
        raise AvshardsError(f"There is nothing to export: {_why_empty(manifest, list(chosen))}.")
    if target.info().type == fs.FileType.File or not all(map(_TAR_NAME.fullmatch, _names_in(target))):
        raise AvshardsError(f"{target} holds something already; give an empty or a new folder.")

    with writer_lock(target):
        if _names_in(target):  # they may as well be the first to arrive of a copy, so they are not deleted
            raise AvshardsError(f"{target} holds tars of an unfinished export; delete them, or give a new folder.")
        all_tars = {name: rows for series in tars.values() for name, rows in series.items()}
        sizes = _copy(source, target, all_tars, progress)
    series = [_series(target, split, own, sizes) for split, own in tars.items() if own]
    notes = [f"The {split} split has no processed video, and so no tar." for split, own in tars.items() if not own]
    notes += [f"Left out {count:,} videos whose status is {status}." for status, count in sorted(left_out.items())]
    if unsplit:
        notes.append(f"Left out {len(unsplit):,} videos that have no split.")
    return Export(series, pending, notes)


def _names_in(folder: Location) -> list[str]:
    return [entry.base_name for entry in folder.list() if not is_left_by_writer(entry.base_name)]


def _why_empty(manifest: pa.Table, splits: list[str]) -> str:
    if not len(manifest):
        return "no video meets the protocol and the condition"
    if "ok" not in manifest["status"].to_pylist():
        return "no chosen video has been processed; run `avshards preprocess`"
    return f"no processed video is in {' or '.join(splits)}; run `avshards split`"


def _tars(split: str, rows: pa.Table, tar_bytes: float) -> dict[str, pa.Table]:
    """Each tar's rows. They keep the cache's order, which is shuffled, and the tars are of nearly one size."""
    rows = rows.filter(pc.field("status") == "ok").sort_by([("shard", "ascending"), ("sample_offset", "ascending")])
    if not len(rows):
        return {}
    sizes = rows["sample_bytes"].to_numpy()
    numbers = (np.cumsum(sizes) - sizes / 2) * np.ceil(sizes.sum() / tar_bytes) // sizes.sum()
    bounds = [*np.unique(numbers, return_index=True)[1].tolist(), len(rows)]
    return {f"{split}-{n:06d}.tar": rows[start:stop] for n, (start, stop) in enumerate(itertools.pairwise(bounds))}


def _copy(cache: Location, target: Location, tars: dict[str, pa.Table], progress: bool) -> dict[str, int]:
    """Returns the size of each tar."""
    stopped = threading.Event()
    total = sum(pc.sum(rows["sample_bytes"]).as_py() for rows in tars.values())
    bar = tqdm(total=total, unit="B", unit_scale=True, disable=None if progress else True, leave=False)

    def write(name: str) -> WrittenShard:
        written = with_retries(lambda: _write_tar(cache, target / name, tars[name], stopped))
        bar.update(written.size)
        return written

    pool = ThreadPoolExecutor(_COPIERS)
    try:
        with bar:
            written = dict(zip(tars, pool.map(write, tars), strict=True))
        names = [name for name, rows in tars.items() for _ in range(len(rows))]
        offsets = [offset for tar in written.values() for offset in tar.sample_offsets]
        write_manifest(target, with_columns(pa.concat_tables(tars.values()), shard=names, sample_offset=offsets))
    except BaseException:
        # Part of a series looks like a whole one.
        stopped.set()
        pool.shutdown(cancel_futures=True)
        for name in {entry.base_name for entry in target.list()} & tars.keys():
            (target / name).delete()
        raise
    pool.shutdown()
    return {name: tar.size for name, tar in written.items()}


def _write_tar(cache: Location, tar: Location, rows: pa.Table, stopped: threading.Event) -> WrittenShard:
    needed = rows.select(["key", *LABEL_COLUMNS, *STORED.names]).to_pylist()
    with closing(BodyReader(cache)) as bodies:

        def parts(row: dict[str, Any]) -> Iterator[memoryview]:
            for part in bodies.parts(row):
                if stopped.is_set():
                    raise CancelledError
                yield part

        return write_shard(tar, [(row, parts(row)) for row in needed])


def _series(target: Location, split: str, tars: dict[str, pa.Table], sizes: dict[str, int]) -> Series:
    numbers = f"{{000000..{len(tars) - 1:06d}}}" if len(tars) > 1 else "000000"
    videos = sum(map(len, tars.values()))
    return Series(split, videos, sum(sizes[name] for name in tars), f"{target}/{split}-{numbers}.tar")
