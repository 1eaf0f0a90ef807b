"""Committing shards: their names, and the record that is written after each.

A shard's name ends in a digest of its samples and their labels. So the manifest and a listing alone tell whether a
shard holds exactly what the manifest says, and no shard is opened to find out.

A record, `records/NAME.json`, holds the shard's size, its CRC-32 and its samples' rows. From it the next run adopts the
samples of a run that was killed before it saved the manifest.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from ...core.storage import Location
from ...manifests.rows import ManifestRow
from ...manifests.schema import FIRST_PROCESSING_VERSION
from .shard import LABEL_COLUMNS, SHARDS_FOLDER, TRAILER, Body, labels_json, write_shard

RECORDS_FOLDER = "records"
# Sorts a manifest's rows as their samples lie in the cache.
STORAGE_ORDER = (("shard", "ascending"), ("sample_offset", "ascending"))

_SHARD_NAME = re.compile(r"(?P<number>\d{6,})-[0-9a-f]{16}\.tar")
# What it takes to find a sample's body and to check it.
_PLACE_COLUMNS = ("key", "shard", "sample_offset", "sample_bytes", "sample_crc")


def shard_name(number: int, rows: Sequence[ManifestRow]) -> str:
    """The file name of shard `number` if it holds the samples of `rows` in this order, with their labels."""
    digest = hashlib.blake2b(digest_size=8)
    for row in rows:
        digest.update(f"{row['key']} {row['sample_crc']} ".encode())
        digest.update(labels_json(row))
    return f"{number:06d}-{digest.hexdigest()}.tar"


def shard_number(name: str) -> int:
    """The number that a shard's name starts with, higher for a later one; -1 for a file that no build wrote."""
    match = _SHARD_NAME.fullmatch(name)
    return int(match["number"]) if match else -1


def is_current(name: str, rows: Sequence[ManifestRow]) -> bool:
    """Whether the shard was written with just these samples and labels."""
    return name == shard_name(shard_number(name), rows)


def commit_shard(cache: Location, name: str, rows: Sequence[ManifestRow], bodies: Sequence[Body]) -> list[ManifestRow]:
    """Write a shard and then its record.

    Args:
        cache: The cache's folder.
        name: The `shard_name` of `rows`.
        rows: One for each sample.
        bodies: One for each row.

    Returns:
        The rows as the record holds them: with their `shard` and `sample_offset`, and without null columns.
    """
    samples = list(zip(rows, bodies, strict=True))
    written = write_shard(cache / SHARDS_FOLDER / name, samples)
    placed = [_placed(row, name, offset) for row, offset in zip(rows, written.sample_offsets, strict=True)]
    record = {"shard": name, "bytes": written.size, "crc32": written.crc, "rows": placed}
    record_of(cache, name).write_bytes(json.dumps(record).encode())
    return placed


def _placed(row: ManifestRow, shard: str, sample_offset: int) -> ManifestRow:
    known = {column: value for column, value in row.items() if value is not None}
    return cast(ManifestRow, known | {"shard": shard, "sample_offset": sample_offset})


def recorded_rows(cache: Location, name: str, size: int) -> list[ManifestRow]:
    """The rows in a shard's record; none unless the record is there, is whole and agrees with the shard's name.

    `size` is that of the shard now, in bytes. It may have been cut short since, but a longer one is not the record's.
    """
    defaults: ManifestRow = {"processing_version": FIRST_PROCESSING_VERSION}
    try:
        record = json.loads(record_of(cache, name).read_bytes())
        if record["bytes"] < size or not is_current(name, record["rows"]):
            return []
        return [defaults | row | {"shard": name} for row in record["rows"]]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []


def stale_shards(manifest: pa.Table, sizes: dict[str, int]) -> list[str]:
    """Those of the shards in `sizes` that hold other samples or labels than the manifest says, or have another size."""
    stale = []
    for name, rows in rows_by_shard(manifest):
        if name not in sizes:
            continue
        expected_size = body_end(rows[-1]) + len(TRAILER)
        if sizes[name] != expected_size or not is_current(name, rows):
            stale.append(name)
    return stale


def body_end(row: ManifestRow) -> int:
    """The offset in its shard just after a sample's body."""
    return row["sample_offset"] + row["sample_bytes"]


def record_of(cache: Location, name: str) -> Location:
    """Where the record of the shard `name` lies."""
    return cache / RECORDS_FOLDER / f"{name.removesuffix('.tar')}.json"


def has_records(cache: Location) -> bool:
    """Whether any shard has a record, even one that is itself not there."""
    return any(entry.extension == "json" for entry in (cache / RECORDS_FOLDER).list())


def shard_sizes(cache: Location) -> dict[str, int]:
    """The size in bytes of each tar in `shards/` by its name, oldest first."""
    tars = [entry for entry in (cache / SHARDS_FOLDER).list() if entry.extension == "tar"]
    tars.sort(key=lambda entry: shard_number(entry.base_name))
    return {entry.base_name: entry.size for entry in tars}


def rows_by_shard(manifest: pa.Table, *, also: Sequence[str] = ()) -> Iterator[tuple[str, list[ManifestRow]]]:
    """Each shard's name and its samples' rows, in the order of storage. They hold places, labels and columns `also`."""
    columns = list(dict.fromkeys([*_PLACE_COLUMNS, *LABEL_COLUMNS, *also]))
    stored = manifest.select(columns).filter(pc.field("shard").is_valid()).sort_by(STORAGE_ORDER)
    start = 0
    for tally in pc.value_counts(stored["shard"]).to_pylist():  # in the order in which the names first appear
        name = tally["values"]
        num_samples = tally["counts"]
        yield name, stored.slice(start, num_samples).to_pylist()
        start += num_samples
