"""One series of tars per split, for readers that know nothing of the manifest.

Bodies are copied and checked, and none is decoded. Each gets its labels anew from the manifest.
"""

import itertools
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs
from tqdm import tqdm

from ...core.errors import AvshardsError
from ...core.lock import is_left_by_writer, writer_lock
from ...core.storage import Location, Place, with_retries
from ...manifests.protocols import select
from ...manifests.rows import ManifestRow
from ...manifests.schema import SPLITS, STORED, Status, with_columns
from ...manifests.store import read_manifest, write_manifest
from .bodies import BodyReader
from .records import STORAGE_ORDER
from .shard import LABEL_COLUMNS, WrittenShard, write_shard

# Tars that are written side by side. One for S3 waits in memory until it is whole, so there are few.
_COPIERS = 4
# The same limit as on a cache's shards.
_MAX_TAR_MEGABYTES = 4096
_TAR_NAME = re.compile(r"[a-z]+-\d{6,}\.tar")


@dataclass(frozen=True)
class Series:
    """The tars of one split."""

    split: str
    videos: int
    stored_bytes: int
    pattern: str  # the tars' addresses in the brace notation of webdataset


@dataclass(frozen=True)
class Export:
    """What was written, and what was left out."""

    series: list[Series]
    pending: int  # chosen videos that have yet to be processed
    notes: list[str]


@dataclass(frozen=True)
class _Tar:
    """A tar that is to be written."""

    name: str
    rows: pa.Table  # of its samples, in order, with their places in the cache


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
    """Write `out/train-000000.tar` and so on, and last a manifest of their samples. A failure leaves no tar behind.

    Args:
        cache: A folder or an `s3://` prefix.
        out: An empty or new folder, or an `s3://` prefix.
        protocol: Narrows the splits; one of those that `avshards protocols` lists.
        splits: Any of train, val and test. By default all three.
        where: An SQL condition on the manifest's columns.
        shard_megabytes: The size of a tar. A sample is never divided, so a long video's tar may be larger.
        progress: Whether to show a bar.

    Returns:
        A series for each split that has a processed video, and notes on the videos that were left out.

    Raises:
        AvshardsError: There is nothing to export, `out` holds something, or a sample is damaged.
    """
    source = Location.of(cache)
    target = Location.of(out)
    if not 0 < shard_megabytes <= _MAX_TAR_MEGABYTES:
        raise AvshardsError(
            f"shard_megabytes is {shard_megabytes}; it must be above 0 and at most {_MAX_TAR_MEGABYTES}."
        )

    manifest = select(read_manifest(source), protocol=protocol, where=where)
    rows_by_split = {split: select(manifest, split=split) for split in splits or SPLITS}
    tars_by_split = {split: _plan_tars(split, rows, shard_megabytes * 1e6) for split, rows in rows_by_split.items()}
    all_tars = list(itertools.chain.from_iterable(tars_by_split.values()))
    if not all_tars:
        raise AvshardsError(f"There is nothing to export: {_why_empty(manifest, list(rows_by_split))}.")

    _refuse_other_files(target)  # before the lock, which writes into the folder
    with writer_lock(target):
        if _names_in(target):  # they may as well be the first to arrive of a copy, so they are not deleted
            raise AvshardsError(f"{target} holds tars of an unfinished export; delete them, or give a new folder.")
        written = _write_all(source, target, all_tars, progress=progress)

    series = [_series(target, split, tars, written) for split, tars in tars_by_split.items() if tars]
    empty_splits = [split for split, tars in tars_by_split.items() if not tars]
    in_splits = _count_statuses(pa.concat_tables(rows_by_split.values()))
    without_split = _count_statuses(manifest.filter(pc.field("split").is_null()))
    pending = in_splits[Status.PENDING] + without_split[Status.PENDING]
    return Export(series, pending, _notes(empty_splits, in_splits, without_split.total()))


def _plan_tars(split: str, rows: pa.Table, tar_bytes: float) -> list[_Tar]:
    """Share a split's samples among tars of nearly one size. They keep the cache's order, which is shuffled."""
    stored = rows.filter(pc.field("status") == Status.OK).sort_by(STORAGE_ORDER)
    if not len(stored):
        return []

    # The samples, end to end, are cut into equal shares, and each goes with the share that holds its middle.
    sizes = stored["sample_bytes"].to_numpy()
    total_bytes = sizes.sum()
    num_shares = np.ceil(total_bytes / tar_bytes)
    middles = np.cumsum(sizes) - sizes / 2
    share_of_sample = middles * num_shares // total_bytes
    # A long sample can cover whole shares, which then get no tar.
    _, first_samples = np.unique(share_of_sample, return_index=True)
    bounds = [*first_samples.tolist(), len(stored)]
    return [
        _Tar(f"{split}-{number:06d}.tar", stored[start:stop])
        for number, (start, stop) in enumerate(itertools.pairwise(bounds))
    ]


def _why_empty(manifest: pa.Table, splits: list[str]) -> str:
    if not len(manifest):
        return "no video meets the protocol and the condition"
    if Status.OK not in _count_statuses(manifest):
        return "no chosen video has been processed; run `avshards preprocess`"
    return f"no processed video is in {' or '.join(splits)}; run `avshards split`"


def _refuse_other_files(target: Location) -> None:
    """Raise if `target` is a file, or holds anything that an unfinished export would not have left."""
    is_file = target.info().type == fs.FileType.File
    if is_file or not all(_TAR_NAME.fullmatch(name) for name in _names_in(target)):
        raise AvshardsError(f"{target} holds something already; give an empty or a new folder.")


def _names_in(folder: Location) -> list[str]:
    """What a folder holds, apart from a writer's lease and partial files."""
    return [entry.base_name for entry in folder.list() if not is_left_by_writer(entry.base_name)]


def _write_all(cache: Location, target: Location, tars: list[_Tar], *, progress: bool) -> dict[str, WrittenShard]:
    """Write the tars and then their manifest, or else nothing. Returns each tar by its name."""
    stopped = threading.Event()
    total_bytes = sum(pc.sum(tar.rows["sample_bytes"]).as_py() for tar in tars)
    bar = tqdm(total=total_bytes, unit="B", unit_scale=True, disable=None if progress else True, leave=False)

    def write(tar: _Tar) -> WrittenShard:
        shard = with_retries(lambda: _write_tar(cache, target / tar.name, tar.rows, stopped))
        bar.update(shard.size)
        return shard

    names = [tar.name for tar in tars]
    pool = ThreadPoolExecutor(_COPIERS)
    try:
        with bar:
            written = dict(zip(names, pool.map(write, tars), strict=True))
        write_manifest(target, _manifest_of(tars, written))
    except BaseException:
        # Part of a series looks like a whole one, so all of it goes, once no thread can add to it.
        stopped.set()
        pool.shutdown(cancel_futures=True)
        for name in set(_names_in(target)).intersection(names):
            (target / name).delete()
        raise
    pool.shutdown()
    return written


def _write_tar(cache: Location, file: Location, rows: pa.Table, stopped: threading.Event) -> WrittenShard:
    """Copy the samples of `rows` into `file`. Once `stopped` is set, it gives up at the next part."""
    samples = rows.select(["key", *LABEL_COLUMNS, *STORED.names]).to_pylist()
    with closing(BodyReader(cache)) as bodies:

        def parts_until_stopped(row: ManifestRow) -> Iterator[memoryview]:
            for part in bodies.parts(row):
                if stopped.is_set():
                    raise CancelledError
                yield part

        return write_shard(file, [(row, parts_until_stopped(row)) for row in samples])


def _manifest_of(tars: list[_Tar], written: dict[str, WrittenShard]) -> pa.Table:
    """The exported rows, with their places in the tars."""
    names = []
    offsets = []
    for tar in tars:
        names += [tar.name] * len(tar.rows)
        offsets += written[tar.name].sample_offsets
    rows = pa.concat_tables(tar.rows for tar in tars)
    return with_columns(rows, shard=names, sample_offset=offsets)


def _series(target: Location, split: str, tars: list[_Tar], written: dict[str, WrittenShard]) -> Series:
    numbers = "000000"
    if len(tars) > 1:
        numbers = f"{{000000..{len(tars) - 1:06d}}}"
    return Series(
        split=split,
        videos=sum(len(tar.rows) for tar in tars),
        stored_bytes=sum(written[tar.name].size for tar in tars),
        pattern=f"{target}/{split}-{numbers}.tar",
    )


def _count_statuses(rows: pa.Table) -> Counter[str]:
    return Counter(rows["status"].to_pylist())


def _notes(empty_splits: list[str], statuses_in_splits: Counter[str], num_without_split: int) -> list[str]:
    """Tell the user what was left out."""
    notes = [f"The {split} split has no processed video, and so no tar." for split in empty_splits]
    for status, count in sorted(statuses_in_splits.items()):
        if status != Status.OK:
            notes.append(f"Left out {count:,} videos whose status is {status}.")
    if num_without_split:
        notes.append(f"Left out {num_without_split:,} videos that have no split.")
    return notes
