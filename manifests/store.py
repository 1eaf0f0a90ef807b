"""A cache's two small files: `cache.json`, which says what it is, and `manifest.parquet`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from ..core.errors import AvshardsError
from ..core.lock import LEASE_PREFIXES, Lease, writer_lock
from ..core.records import load_record, write_json
from ..core.storage import Location, Place
from .schema import has_every_column, upgraded

# Format 2 adds `scan_settings` and `earlier_roots` to the record.
FORMAT_VERSION = 2
CACHE_FILE = "cache.json"
MANIFEST_FILE = "manifest.parquet"
# What systems leave in a folder that nobody has used.
_LITTER = (*LEASE_PREFIXES, f".{CACHE_FILE}.", ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found", ".nfs")


@dataclass(frozen=True)
class CacheRecord:
    """What `cache.json` holds."""

    source_root: str  # what the manifest's paths are relative to
    dataset: str
    settings: dict[str, Any] | None = None  # what the shards were made with; None while the cache is only scanned
    libraries: dict[str, str] = field(default_factory=dict)
    scan_settings: dict[str, Any] | None = None  # how the source is read; None where format 1 did not record it
    earlier_roots: list[str] = field(default_factory=list)  # where the source lay before, the first place first
    format_version: int = FORMAT_VERSION

    @property
    def roots(self) -> list[str]:
        """Every folder in which the source has lain, the first one first."""
        return list(dict.fromkeys([*self.earlier_roots, self.source_root]))


@contextmanager
def cache_lock(cache: Place) -> Iterator[Lease]:
    """Hold the right to write `cache`, which is a cache already, an empty folder or absent.

    Raises:
        AvshardsError: `cache` holds something else, or another process is writing it.
    """
    location = Location.of(cache)
    _refuse_other_content(location)
    with writer_lock(location) as lease:
        yield lease


def _refuse_other_content(location: Location) -> None:
    """Guard a user's files against a mistyped path."""
    if location.info().type == fs.FileType.File:
        raise AvshardsError(f"{location} is a file; a cache is a folder.")
    names = sorted(entry.base_name for entry in location.list() if not entry.base_name.startswith(_LITTER))
    if CACHE_FILE in names:
        read_record(location)  # raises for another program's file of that name, and for a newer format
    elif names:
        raise AvshardsError(
            f"{location} is not a cache and holds something else ({names[0]!r}); give an empty or a new folder."
        )


def read_record(cache: Place) -> CacheRecord:
    """Read a cache's record.

    Raises:
        AvshardsError: There is no record, it is damaged, or it is of a newer format.
    """
    location = Location.of(cache)
    try:
        stored = json.loads((location / CACHE_FILE).read_bytes())
        version = stored["format_version"]
        if version > FORMAT_VERSION:
            raise AvshardsError(
                f"{location} has cache format {version}, and this avshards reads up to {FORMAT_VERSION}; upgrade it."
            )
        return load_record(CacheRecord, stored)
    except (FileNotFoundError, NotADirectoryError):
        raise AvshardsError(
            f"{location} is not a cache: it has no {CACHE_FILE}. Make one with `avshards preprocess SOURCE CACHE`."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise AvshardsError(f"{location / CACHE_FILE} is not the record of a cache: {error!r}.") from error


def write_record(cache: Place, record: CacheRecord) -> None:
    """Replace a cache's record. It is written in today's format, whichever it was read in."""
    stored = asdict(record) | {"format_version": FORMAT_VERSION}
    write_json(Location.of(cache) / CACHE_FILE, stored)


def read_manifest(cache: Place, *, columns: list[str] | None = None) -> pa.Table:
    """Read a cache's manifest, with today's columns whichever release stored it.

    Args:
        cache: The cache's folder, local or on S3.
        columns: The columns to read. By default all are.

    Returns:
        One row for each of the source's videos, processed or not.

    Raises:
        AvshardsError: `cache` is not a cache, or its manifest is missing or damaged.
    """
    with _open_manifest(cache) as file:
        if has_every_column(file.schema_arrow.names):
            return file.read(columns)
        manifest = upgraded(file.read())
    return manifest if columns is None else manifest.select(columns)


def stores_every_column(cache: Place) -> bool:
    """Whether the manifest's file holds all that `read_manifest` returns."""
    with _open_manifest(cache) as file:
        return has_every_column(file.schema_arrow.names)


@contextmanager
def _open_manifest(cache: Place) -> Iterator[pq.ParquetFile]:
    """Open the manifest's file. A fault in it gets a remedy, also where it shows only as the caller reads."""
    read_record(cache)  # raises where this is no cache, or one of a newer format
    location = Location.of(cache) / MANIFEST_FILE
    try:
        with location.open() as file:
            yield pq.ParquetFile(file)
    except FileNotFoundError:
        raise AvshardsError(f"{location} is missing; run `avshards preprocess` on this cache again.") from None
    except pa.ArrowInvalid as error:
        raise AvshardsError(
            f"{location} is damaged ({error}). Restore it, or delete it and run `avshards preprocess` again, which "
            "keeps the samples and makes a new split."
        ) from error


def write_manifest(cache: Place, manifest: pa.Table) -> None:
    """Replace a cache's manifest."""
    with (Location.of(cache) / MANIFEST_FILE).create() as stream:
        pq.write_table(manifest, stream, compression="zstd")
