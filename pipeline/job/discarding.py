"""The only way out of `shards/`.

A shard is deleted once each sample in it has a copy or a replacement that the saved manifest names, and that has just
been read back and checked. Any other shard is set aside, and only the user deletes it there.
"""

import functools
import shutil
import time
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from ...core.storage import Location, with_retries
from ...core.text import counted
from ..shards.bodies import crc_of_span
from ..shards.contents import intact, samples_in
from ..shards.records import Row, record_of, rows_by_shard, shard_number, shard_sizes
from ..shards.shard import SHARDS_FOLDER
from .manifest_writer import Ledger

SET_ASIDE_FOLDER = "set-aside"
# Each holds a part of a sample in memory, or the list of members of a shard that has no record.
_READERS = 4
_COPY_BYTES = 16 * 2**20  # at a time, since a long video's shard is gigabytes


def discard(ledger: Ledger, names: Iterable[str]) -> None:
    """Take those of these shards out of `shards/` that a build wrote and that the manifest does not use."""
    cache = ledger.cache
    sizes = shard_sizes(cache)
    used = set(pc.unique(ledger.manifest["shard"]).to_pylist())
    unused = [name for name in names if name in sizes and name not in used and shard_number(name) >= 0]
    if not unused:
        return
    ledger.save()
    with ThreadPoolExecutor(_READERS) as pool:
        contents = list(pool.map(lambda name: samples_in(cache, name, sizes[name]), unused))
    successors = _Successors(ledger, [sample for samples in contents for sample in samples or ()])

    # A folder of its own each time, since a shard of the same name may have been set aside before.
    aside = cache / SET_ASIDE_FOLDER / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    for name, samples in zip(unused, contents, strict=True):
        ledger.lease.check()
        shard = cache / SHARDS_FOLDER / name
        if samples is not None and all(map(successors.exist_for, samples)):
            shard.delete()
            record_of(cache, name).delete()
        else:
            with_retries(functools.partial(_move, shard, aside / name))  # its record stays, for its return


def set_aside_notes(cache: Location) -> list[str]:
    """Tells of the shards that are set aside, for as long as there are any."""
    folder = cache / SET_ASIDE_FOLDER
    sizes = [entry.size for entry in folder.list(recursive=True) if entry.extension == "tar"]
    if not sizes:
        return []
    return [
        f"Set aside in {folder}: {counted(len(sizes), 'shard')} ({sum(sizes) / 1e6:,.1f} MB) that may hold the only "
        f"copy of a sample. Move one into {SHARDS_FOLDER}/ to have it read again, or delete the folder to free the "
        "space."
    ]


class _Successors:
    """The manifest's samples that could stand for some old ones, as far as they pass their checksums."""

    def __init__(self, ledger: Ledger, old: list[Row]) -> None:
        self._replaced = ledger.replaced_samples
        keys = pa.array([sample["key"] for sample in old], pa.string())
        hashes = pa.array([sample.get("content_hash") for sample in old], pa.string()).drop_null()
        related = ledger.manifest.filter(pc.field("key").isin(keys) | pc.field("content_hash").isin(hashes))
        shards = dict(rows_by_shard(related, also=("content_hash", "processing_version")))
        with ThreadPoolExecutor(_READERS) as pool:
            found = pool.map(functools.partial(intact, ledger.cache), shards, shards.values())
            checked = [row for rows in found for row in rows]
        self._crc_by_key = {row["key"]: row["sample_crc"] for row in checked}
        self._version_by_hash = {
            row["content_hash"]: row["processing_version"] for row in checked if row["content_hash"]
        }

    def exist_for(self, sample: Row) -> bool:
        key = sample["key"]
        is_copied = self._crc_by_key.get(key) == sample["sample_crc"]
        is_made_again = self._version_by_hash.get(sample.get("content_hash"), 0) >= sample["processing_version"]
        # Of two samples that only share a name, just the ledger's note of a replacement tells which is the later.
        is_replaced = key in self._crc_by_key and (key, sample["sample_crc"]) in self._replaced
        return is_copied or is_made_again or is_replaced


def _move(source: Location, target: Location) -> None:
    """A rename on a disk. S3 has none, and another disk may be mounted in between, so there a copy comes first."""
    if not source.exists():  # an attempt that seemed to fail
        return
    if not source.is_s3:
        source.filesystem.create_dir(target.parent.path)
    try:
        source.filesystem.move(source.path, target.path)
    except OSError:
        with source.open() as file, target.create(large=True) as copy:
            shutil.copyfileobj(file, copy, _COPY_BYTES)
        if _size_and_crc(target) != _size_and_crc(source):
            raise
        source.delete()


def _size_and_crc(shard: Location) -> tuple[int, int]:
    with shard.open() as file:
        return file.size(), crc_of_span(file, 0, file.size())
