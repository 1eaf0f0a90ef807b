"""The only way out of `shards/`.

A shard is deleted once each sample in it has a successor: a copy or a replacement that the saved manifest names, and
that has just been read back and checked. Any other shard is set aside, and only the user deletes it there.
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
from ...manifests.results import has_key_in
from ...manifests.rows import ManifestRow
from ..shards.bodies import crc_of_span
from ..shards.contents import intact, samples_in
from ..shards.records import record_of, rows_by_shard, shard_sizes
from ..shards.shard import SHARDS_FOLDER
from .manifest_writer import ManifestWriter, SampleId
from .shard_listing import SHARD_READERS, is_built_shard, shards_named_in

SET_ASIDE_FOLDER = "set-aside"
# How much of a shard is copied at a time, since a long video's is gigabytes.
_COPY_BYTES = 16 * 2**20


def discard(writer: ManifestWriter, names: Iterable[str]) -> None:
    """Take those of these shards out of `shards/` that a build wrote and that the manifest does not use."""
    cache = writer.cache
    sizes = shard_sizes(cache)
    used = shards_named_in(writer.manifest)
    unused = [name for name in names if name in sizes and name not in used and is_built_shard(name)]
    if not unused:
        return

    writer.save()  # before anything goes, so that the saved manifest never names a shard that has gone
    with ThreadPoolExecutor(SHARD_READERS) as pool:
        # None stands for a shard of which nothing tells what it holds.
        contents = list(pool.map(lambda name: samples_in(cache, name, sizes[name]), unused))
    old_samples = [sample for samples in contents if samples is not None for sample in samples]
    successors = _Successors(writer, old_samples)

    set_aside_folder = _new_set_aside_folder(cache)
    for name, samples in zip(unused, contents, strict=True):
        writer.lease.check()
        shard = cache / SHARDS_FOLDER / name
        if samples is not None and all(successors.exist_for(sample) for sample in samples):
            shard.delete()
            record_of(cache, name).delete()
        else:
            # Its record stays, for the day when the user moves it back.
            with_retries(functools.partial(_move, shard, set_aside_folder / name))


def set_aside_notes(cache: Location) -> list[str]:
    """Tell of the shards that are set aside, for as long as there are any."""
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

    def __init__(self, writer: ManifestWriter, old_samples: list[ManifestRow]) -> None:
        checked = _read_back(writer.cache, _related_rows(writer.manifest, old_samples))
        self._replaced_samples = writer.replaced_samples
        self._crc_by_key = {row["key"]: row["sample_crc"] for row in checked}
        self._version_by_hash = {
            row["content_hash"]: row["processing_version"] for row in checked if row["content_hash"]
        }

    def exist_for(self, old: ManifestRow) -> bool:
        """Whether an old sample can be deleted without loss."""
        return self._is_copied(old) or self._is_made_again(old) or self._is_replaced(old)

    def _is_copied(self, old: ManifestRow) -> bool:
        """Whether the very same bytes are stored under its key."""
        return self._crc_by_key.get(old["key"]) == old["sample_crc"]

    def _is_made_again(self, old: ManifestRow) -> bool:
        """Whether the same video has a sample under any key, made by the same processing version or a later one."""
        content_hash = old.get("content_hash")
        if content_hash is None:
            return False
        new_version = self._version_by_hash.get(content_hash)
        return new_version is not None and new_version >= old["processing_version"]

    def _is_replaced(self, old: ManifestRow) -> bool:
        """Whether a build has replaced it on purpose. Of two samples that only share a key, nothing else tells that."""
        has_new_sample = old["key"] in self._crc_by_key
        return has_new_sample and SampleId(old["key"], old["sample_crc"]) in self._replaced_samples


def _related_rows(manifest: pa.Table, samples: list[ManifestRow]) -> pa.Table:
    """The rows that have the key of one of `samples`, or were made from the same video."""
    hashes = pa.array([sample.get("content_hash") for sample in samples], pa.string()).drop_null()
    has_same_key = has_key_in(sample["key"] for sample in samples)
    return manifest.filter(has_same_key | pc.field("content_hash").isin(hashes))


def _read_back(cache: Location, rows: pa.Table) -> list[ManifestRow]:
    """Read the samples of these rows from storage, and return those that pass their checksums."""
    rows_of_shard = dict(rows_by_shard(rows, also=("content_hash", "processing_version")))
    with ThreadPoolExecutor(SHARD_READERS) as pool:
        found = pool.map(functools.partial(intact, cache), rows_of_shard.keys(), rows_of_shard.values())
        return [row for intact_rows in found for row in intact_rows]


def _new_set_aside_folder(cache: Location) -> Location:
    """Name a folder that does not exist yet, since a shard of the same name may have been set aside before."""
    return cache / SET_ASIDE_FOLDER / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"


def _move(source: Location, target: Location) -> None:
    """Move a shard. Where storage cannot, as onto another disk, copy it, check the copy, and only then delete it."""
    if not source.exists():  # an earlier attempt only seemed to fail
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
