"""Checking every stored byte against the manifest, in one pass."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm
from zlib_ng.zlib_ng import crc32

from ...core.errors import AvshardsError
from ...core.storage import Location, Place, with_retries
from ...manifests.results import as_lost, with_results
from ...manifests.store import cache_lock, read_manifest, write_manifest
from .records import Row, is_current, rows_by_shard, shard_sizes
from .shard import SHARDS_FOLDER, TRAILER, labels_member

_MISSING = "its shard is missing"
_CUT_SHORT = "its shard is cut short"
_READERS = 8
# A piece stays in the processor's cache between being read and being summed. S3 wants few, large requests instead.
_LOCAL_PIECE_BYTES, _S3_PIECE_BYTES = 1 << 20, 32 << 20


@dataclass(frozen=True)
class Damage:
    key: str
    path: str
    shard: str
    problem: str

    @property
    def is_absent(self) -> bool:
        """Whether the bytes are not there, rather than wrong."""
        return self.problem in (_MISSING, _CUT_SHORT)


@dataclass(frozen=True)
class Verification:
    samples: int
    shards: int
    stored_bytes: int
    damage: list[Damage]
    pending: int  # videos without a sample yet, those found damaged by an earlier check among them
    outdated: list[str]  # tars that hold something other than the manifest says, until the next build


def verify(cache: Place, *, progress: bool = False) -> Verification:
    """Read every shard, and change nothing."""
    location = Location.of(cache)
    manifest, sizes = read_manifest(location), shard_sizes(location)
    shards = dict(rows_by_shard(manifest))
    outdated = [name for name in sizes if name not in shards or not is_current(name, shards[name])]
    stored_bytes = sum(sizes.get(name, 0) for name in shards)

    def check(name: str) -> list[Damage]:
        rows, shard = shards[name], location / SHARDS_FOLDER / name
        problems = [(row, _MISSING) for row in rows]
        if name in sizes:
            problems = with_retries(lambda: list(_problems(shard, sizes[name], rows, whole=name not in outdated)))
        return list({row["key"]: Damage(row["key"], row["path"], name, text) for row, text in problems}.values())

    damage = []
    bar = tqdm(total=stored_bytes, unit="B", unit_scale=True, disable=None if progress else True, leave=False)
    with bar, ThreadPoolExecutor(_READERS) as pool:
        for name, found in zip(shards, pool.map(check, shards), strict=True):
            damage += found
            bar.update(sizes.get(name, 0))
    pending = len(manifest.select(["status"]).filter(pc.field("status") == "pending"))
    return Verification(sum(map(len, shards.values())), len(shards), stored_bytes, damage, pending, outdated)


def mark_for_rebuilding(cache: Place, damage: list[Damage]) -> int:
    """Make the damaged videos pending, so that the next build looks at just these. Returns how many.

    No file is touched but the manifest, and a build takes back each sample that it finds sound after all. Samples
    beyond the end of their shard are left alone: it may still be on its way, and a build sees that for itself.
    """
    location = Location.of(cache)
    with cache_lock(location):
        manifest = read_manifest(location)
        shards = dict(zip(manifest["key"].to_pylist(), manifest["shard"].to_pylist(), strict=True))
        if any(shards.get(found.key) != found.shard for found in damage):
            raise AvshardsError(f"{location} changed while it was being checked; run `avshards verify` again.")
        keys = [found.key for found in damage if not found.is_absent]
        if keys:
            damaged = manifest.filter(pc.field("key").isin(keys))
            write_manifest(location, with_results(manifest, as_lost(damaged)))
    return len(keys)


def _problems(shard: Location, size: int, rows: list[Row], *, whole: bool) -> Iterator[tuple[Row, str]]:
    """With `whole`, the rows account for every byte, so what lies between their bodies is checked too."""
    piece = memoryview(bytearray(min(size, _LOCAL_PIECE_BYTES)))
    with _open(shard) as file:
        for row in rows:
            if row["sample_offset"] + row["sample_bytes"] > size:
                yield row, _CUT_SHORT
                continue
            labels = labels_member(row) if whole else b""
            file.seek(row["sample_offset"] - len(labels))
            if file.read(len(labels)) != labels:
                yield row, "its labels are damaged"
            crc = 0
            for left in range(row["sample_bytes"], 0, -len(piece)):
                part = piece[:left]
                if file.readinto(part) != len(part):
                    raise OSError(f"storage cut a read of {shard} short")
                crc = crc32(part, crc)
            if crc != row["sample_crc"]:
                yield row, "it fails its checksum"
        if whole and row["sample_offset"] + row["sample_bytes"] <= size and file.read(len(TRAILER) + 1) != TRAILER:
            yield row, "the end of its shard is damaged"


def _open(shard: Location) -> pa.NativeFile | io.BufferedReader:
    return io.BufferedReader(shard.open(), _S3_PIECE_BYTES) if shard.is_s3 else shard.open()
