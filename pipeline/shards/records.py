"""Committing shards: their names, and the record that is written after each.

A shard's name ends in a digest of its samples and their labels. So the manifest and a listing alone tell whether a
shard holds exactly what the manifest says, and no shard is opened to find out.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...core.storage import Location
from ...manifests.schema import FIRST_PROCESSING_VERSION
from .shard import LABEL_COLUMNS, SHARDS_FOLDER, TRAILER, labels_json, write_shard

Row = dict[str, Any]

RECORDS_FOLDER = "records"
SHARD_NAME = re.compile(r"(\d{6,})-[0-9a-f]{16}\.tar")
_PLACE_COLUMNS = ("key", "shard", "sample_offset", "sample_bytes", "sample_crc")


def shard_name(number: int, rows: Sequence[Row]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for row in rows:
        digest.update(f"{row['key']} {row['sample_crc']} ".encode() + labels_json(row))
    return f"{number:06d}-{digest.hexdigest()}.tar"


def shard_number(name: str) -> int:
    """-1 for a file that no build wrote."""
    match = SHARD_NAME.fullmatch(name)
    return int(match[1]) if match else -1


def is_current(name: str, rows: Sequence[Row]) -> bool:
    """Whether the shard was written with just these samples and labels."""
    return name == shard_name(shard_number(name), rows)


def commit_shard(cache: Location, name: str, rows: Sequence[Row], bodies: Sequence[Any]) -> list[Row]:
    """Write a shard and then its record. Returns the rows with their places."""
    written = write_shard(cache / SHARDS_FOLDER / name, list(zip(rows, bodies, strict=True)))
    placed = [
        {column: value for column, value in row.items() if value is not None} | {"shard": name, "sample_offset": offset}
        for row, offset in zip(rows, written.sample_offsets, strict=True)
    ]
    record = {"shard": name, "bytes": written.size, "crc32": written.crc, "rows": placed}
    record_of(cache, name).write_bytes(json.dumps(record).encode())
    return placed


def recorded_rows(cache: Location, name: str, size: int) -> list[Row]:
    """The rows of a shard of `size` bytes, which may be cut short; none unless its record is whole and agrees."""
    try:
        record = json.loads(record_of(cache, name).read_bytes())
        if record["bytes"] < size or not is_current(name, record["rows"]):
            return []
        defaults = {"processing_version": FIRST_PROCESSING_VERSION}
        return [defaults | row | {"shard": name} for row in record["rows"]]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []


def stale_shards(manifest: pa.Table, sizes: dict[str, int]) -> list[str]:
    """The manifest's shards that hold other samples or labels than it says, or are of another length."""
    return [
        name
        for name, rows in rows_by_shard(manifest)
        if name in sizes and (not is_current(name, rows) or sizes[name] != body_end(rows[-1]) + len(TRAILER))
    ]


def body_end(row: Row) -> int:
    return row["sample_offset"] + row["sample_bytes"]


def record_of(cache: Location, name: str) -> Location:
    return cache / RECORDS_FOLDER / f"{name.removesuffix('.tar')}.json"


def has_records(cache: Location) -> bool:
    return any(entry.extension == "json" for entry in (cache / RECORDS_FOLDER).list())


def shard_sizes(cache: Location) -> dict[str, int]:
    """The shards in storage, oldest first."""
    entries = [entry for entry in (cache / SHARDS_FOLDER).list() if entry.extension == "tar"]
    return {entry.base_name: entry.size for entry in sorted(entries, key=lambda entry: shard_number(entry.base_name))}


def rows_by_shard(manifest: pa.Table, *, also: Sequence[str] = ()) -> Iterator[tuple[str, list[Row]]]:
    """The place and labels of every stored sample, in the order of storage."""
    columns = dict.fromkeys([*_PLACE_COLUMNS, *LABEL_COLUMNS, *also])
    stored = manifest.select(list(columns)).filter(pc.field("shard").is_valid())
    stored = stored.sort_by([("shard", "ascending"), ("sample_offset", "ascending")])
    start = 0
    for run in pc.value_counts(stored["shard"]).to_pylist():
        yield run["values"], stored.slice(start, run["counts"]).to_pylist()
        start += run["counts"]
