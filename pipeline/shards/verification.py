"""Checking every stored byte against the manifest, in one pass.

Each body is checked against its row's CRC-32. Where a shard's name shows that it holds just the manifest's samples and
labels, the bytes between the bodies follow from the rows as well, and are compared with what they should be.
"""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm
from zlib_ng.zlib_ng import crc32

from ...core.errors import AvshardsError
from ...core.storage import Location, Place, with_retries
from ...manifests.results import as_lost, with_results
from ...manifests.rows import ManifestRow
from ...manifests.schema import Status
from ...manifests.store import cache_lock, read_manifest, write_manifest
from .records import body_end, is_current, rows_by_shard, shard_sizes
from .shard import SHARDS_FOLDER, TRAILER, labels_member

# Shards that are read side by side, so that waiting for storage overlaps with summing.
_READERS = 8
# What is summed at a time. It stays in the processor's cache between being read and being summed.
_PART_BYTES = 2**20
# What is fetched from S3 at a time, which wants few, large requests.
_S3_REQUEST_BYTES = 32 * 2**20

_OpenShard: TypeAlias = pa.NativeFile | io.BufferedReader


class Problem(StrEnum):
    """What is wrong with a sample, in the words that the user reads."""

    SHARD_MISSING = "its shard is missing"
    SHARD_CUT_SHORT = "its shard is cut short"
    WRONG_LABELS = "its labels are damaged"
    WRONG_BODY = "it fails its checksum"
    WRONG_TRAILER = "the end of its shard is damaged"


@dataclass(frozen=True)
class Damage:
    """A sample that cannot be relied on."""

    key: str
    path: str  # of its video
    shard: str
    problem: str  # the text of a `Problem`

    @property
    def is_absent(self) -> bool:
        """Whether the bytes are not there, rather than wrong."""
        return self.problem in (Problem.SHARD_MISSING, Problem.SHARD_CUT_SHORT)


@dataclass(frozen=True)
class Verification:
    """How much was checked, and what was found."""

    samples: int
    shards: int
    stored_bytes: int
    damage: list[Damage]  # at most one for a sample
    pending: int  # videos without a sample yet, those found damaged by an earlier check among them
    outdated: list[str]  # tars that hold something other than the manifest says, until the next build


def verify(cache: Place, *, progress: bool = False) -> Verification:
    """Read every shard and check it against the manifest. Nothing is changed.

    Args:
        cache: A folder or an `s3://` prefix.
        progress: Whether to show a bar.

    Returns:
        The findings. Damage is listed there, and not raised.
    """
    location = Location.of(cache)
    manifest = read_manifest(location)
    sizes = shard_sizes(location)
    rows_of = dict(rows_by_shard(manifest))
    outdated = [name for name in sizes if name not in rows_of or not is_current(name, rows_of[name])]
    stored_bytes = sum(sizes.get(name, 0) for name in rows_of)

    def damage_in(name: str) -> list[Damage]:
        rows = rows_of[name]
        if name not in sizes:
            return [_damage(row, Problem.SHARD_MISSING) for row in rows]
        shard = location / SHARDS_FOLDER / name
        return with_retries(lambda: _check_shard(shard, sizes[name], rows, check_framing=name not in outdated))

    damage = []
    bar = tqdm(total=stored_bytes, unit="B", unit_scale=True, disable=None if progress else True, leave=False)
    with bar, ThreadPoolExecutor(_READERS) as pool:
        for name, found in zip(rows_of, pool.map(damage_in, rows_of), strict=True):
            damage += found
            bar.update(sizes.get(name, 0))

    pending = manifest.select(["status"]).filter(pc.field("status") == Status.PENDING)
    return Verification(
        samples=sum(len(rows) for rows in rows_of.values()),
        shards=len(rows_of),
        stored_bytes=stored_bytes,
        damage=damage,
        pending=len(pending),
        outdated=outdated,
    )


def mark_for_rebuilding(cache: Place, damage: list[Damage]) -> int:
    """Make the damaged videos pending, so that the next build looks at just these.

    No file is touched but the manifest, and a build takes back each sample that it finds sound after all. Samples
    beyond the end of their shard are left alone: it may still be on its way, and a build sees that for itself.

    Args:
        cache: A folder or an `s3://` prefix.
        damage: What `verify` found in it.

    Returns:
        How many videos were marked.

    Raises:
        AvshardsError: A build holds the cache, or has moved one of these samples since the check.
    """
    location = Location.of(cache)
    with cache_lock(location):
        manifest = read_manifest(location)
        shard_of = dict(zip(manifest["key"].to_pylist(), manifest["shard"].to_pylist(), strict=True))
        if any(shard_of.get(found.key) != found.shard for found in damage):
            raise AvshardsError(f"{location} changed while it was being checked; run `avshards verify` again.")
        keys = [found.key for found in damage if not found.is_absent]
        if keys:
            damaged = manifest.filter(pc.field("key").isin(keys))
            write_manifest(location, with_results(manifest, as_lost(damaged)))
    return len(keys)


def _damage(row: ManifestRow, problem: Problem) -> Damage:
    return Damage(row["key"], row["path"], row["shard"], problem.value)


def _check_shard(shard: Location, size: int, rows: list[ManifestRow], *, check_framing: bool) -> list[Damage]:
    """Read a shard of `size` bytes from front to back. `rows` are in the order of storage.

    With `check_framing`, the rows account for every byte, so the labels and the trailer are checked too.
    """
    damage_by_key: dict[str, Damage] = {}  # of two problems in one sample, the later counts
    buffer = memoryview(bytearray(min(size, _PART_BYTES)))
    with _open(shard) as file:
        for row in rows:
            if body_end(row) > size:
                damage_by_key[row["key"]] = _damage(row, Problem.SHARD_CUT_SHORT)
                continue
            if check_framing and not _has_right_labels(file, row):
                damage_by_key[row["key"]] = _damage(row, Problem.WRONG_LABELS)
            if _crc_of_body(file, row, buffer, shard) != row["sample_crc"]:
                damage_by_key[row["key"]] = _damage(row, Problem.WRONG_BODY)

        last = rows[-1]
        if check_framing and body_end(last) <= size and not _ends_with_trailer(file):
            damage_by_key[last["key"]] = _damage(last, Problem.WRONG_TRAILER)
    return list(damage_by_key.values())


def _open(shard: Location) -> _OpenShard:
    if shard.is_s3:
        return io.BufferedReader(shard.open(), _S3_REQUEST_BYTES)
    return shard.open()


def _has_right_labels(file: _OpenShard, row: ManifestRow) -> bool:
    expected = labels_member(row)
    file.seek(row["sample_offset"] - len(expected))
    return file.read(len(expected)) == expected


def _crc_of_body(file: _OpenShard, row: ManifestRow, buffer: memoryview, shard: Location) -> int:
    """Sum a row's body through `buffer`, and leave `file` at the body's end."""
    file.seek(row["sample_offset"])
    crc = 0
    for start in range(0, row["sample_bytes"], len(buffer)):
        part = buffer[: row["sample_bytes"] - start]
        if file.readinto(part) != len(part):
            raise OSError(f"storage cut a read of {shard} short")
        crc = crc32(part, crc)
    return crc


def _ends_with_trailer(file: _OpenShard) -> bool:
    """Whether the rest of the file is the trailer. Asking for a byte more shows anything that follows it."""
    return file.read(len(TRAILER) + 1) == TRAILER
