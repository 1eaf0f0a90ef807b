"""Scanning a source into a cache, which remembers how its source is read.

`sources.py` reads the source, and `merging.py` joins the result with the manifest that the cache already has.
"""

from collections.abc import Callable
from dataclasses import asdict, replace

import pyarrow as pa
from pyarrow import fs

from ..core.errors import AvshardsError
from ..core.settings import Given, differences, settings_from
from ..core.storage import Location, Place
from .datasets.settings import ScanSettings
from .merging import changed_videos, merge_notes, merge_scan
from .people import with_source_folders
from .sources import Scan, scan_source
from .splits.assign import extend_split
from .store import (
    CACHE_FILE,
    MANIFEST_FILE,
    CacheRecord,
    cache_lock,
    read_manifest,
    read_record,
    write_manifest,
    write_record,
)
from .unrecorded_settings import infer_scan_settings


def scan(source: Place, cache: Place, settings: ScanSettings | Given[ScanSettings] | None = None) -> Scan:
    """Write a cache's manifest from a source's metadata, keeping the samples and the split that the cache has.

    A list's own split is applied at once. Deriving audio labels takes decoding, and is a step of its own:
    `avshards.pipeline.label_audio`.

    Args:
        source: A dataset as released, a CSV or Parquet list, a folder of videos or one video.
        cache: A cache, or an empty or new folder.
        settings: How to read the source. The cache remembers them, and one that is None replaces nothing.

    Returns:
        The scan, with the manifest as it is now stored.

    Raises:
        AvshardsError: The source cannot be read, or `cache` is in use, is no cache or was made from another dataset.
    """
    location = Location.of(cache)
    found, record = scan_for_cache(source, location, settings, lambda: read_manifest(location))
    with cache_lock(location):
        stored = read_manifest(location) if (location / MANIFEST_FILE).exists() else None
        merged = _with_split_extended(_merged_with(stored, found))
        if (location / CACHE_FILE).exists():
            # A build may have run while the source was read, and its settings must stay.
            built = read_record(location)
            record = replace(record, settings=built.settings, libraries=built.libraries)
        write_record(location, record)
        write_manifest(location, merged.manifest)
    return merged


def _merged_with(stored: pa.Table | None, found: Scan) -> Scan:
    """`found` with the work that `stored` records. No file is opened, so a new time alone is not taken for a change."""
    manifest = merge_scan(stored, found, trust_times=False)
    notes = found.notes + merge_notes(stored, found)
    changed = changed_videos(manifest, found, trust_times=False)
    if len(changed):
        notes.append(f"{len(changed):,} videos have changed; their rows stand until `preprocess` replaces them.")
    return replace(found, manifest=manifest, notes=notes)


def _with_split_extended(found: Scan) -> Scan:
    """`found` with its new videos placed, if the cache has a split or the list brings its own."""
    manifest = found.manifest
    has_split = manifest["split"].null_count < len(manifest)
    list_gives_split = found.dataset == "list" and manifest["official_split"].null_count < len(manifest)
    if not (has_split or list_gives_split):
        return found
    split = extend_split(manifest)
    return replace(found, manifest=split.manifest, notes=found.notes + split.notes)


def scan_for_cache(
    source: Place,
    cache: Location,
    asked: ScanSettings | Given[ScanSettings] | None,
    read_stored: Callable[[], pa.Table],
) -> tuple[Scan, CacheRecord]:
    """Scan `source` as `cache` was scanned before, but for what is asked. Nothing is written.

    Args:
        source: As for `scan_source`.
        cache: A cache, or where one is to be.
        asked: Settings that replace the remembered ones. One that is None replaces nothing.
        read_stored: Returns the cache's manifest. It is needed only where the record holds no scan settings.

    Returns:
        The scan, and the cache's record brought up to date with it.

    Raises:
        AvshardsError: The source cannot be read, or the cache was made from another dataset.
    """
    given = Given.of(ScanSettings, asked)
    unset = [name for name, value in given.values.items() if value is None]
    given = given.without(*unset)
    if not (cache / CACHE_FILE).exists():
        found = scan_source(source, given.settings)
        return found, CacheRecord(found.root.uri, found.dataset, scan_settings=asdict(found.settings))

    before = read_record(cache)
    remembered = _remembered_settings(source, before, given, read_stored)
    found = scan_source(source, given.over(remembered))
    _refuse_other_dataset(cache, before, found)

    record = _updated_record(before, found)
    manifest = with_source_folders(found.manifest, record.roots)
    notes = _setting_notes(before, remembered, found) + found.notes
    return replace(found, manifest=manifest, notes=notes), record


def _remembered_settings(
    source: Place, record: CacheRecord, given: Given[ScanSettings], read_stored: Callable[[], pa.Table]
) -> ScanSettings:
    """The settings with which the cache was last scanned."""

    def read_source(settings: ScanSettings) -> pa.Table:
        return scan_source(source, settings).manifest

    if record.scan_settings is None:
        return infer_scan_settings(read_stored(), record.dataset, read_source, given)

    settings = settings_from(ScanSettings, record.scan_settings)
    has_gained_list = settings.dataset == "folder" and Location.of(source).info().type == fs.FileType.File
    if has_gained_list:
        return replace(settings, dataset=None)
    return settings


def _refuse_other_dataset(cache: Location, record: CacheRecord, found: Scan) -> None:
    """A source may move, and a folder may gain a list or metadata; anything else is taken for a mistyped cache."""
    if record.dataset not in (found.dataset, "folder"):
        raise AvshardsError(
            f"{cache} was made from a {record.dataset} source in {record.source_root}, and this one is a "
            f"{found.dataset} source; give that source again, or a new cache."
        )


def _updated_record(before: CacheRecord, found: Scan) -> CacheRecord:
    record = replace(before, dataset=found.dataset, scan_settings=asdict(found.settings))
    has_moved = found.root.uri != before.source_root
    if has_moved:
        return replace(record, source_root=found.root.uri, earlier_roots=before.roots)
    return record


def _setting_notes(before: CacheRecord, remembered: ScanSettings, found: Scan) -> list[str]:
    """A note for each setting that this scan changes for good."""
    # Naming the dataset that was recognised before changes nothing, so the result is compared and not the setting.
    changes = differences(replace(found.settings, dataset=None), replace(remembered, dataset=None))
    if found.dataset != before.dataset:
        changes.append(f"dataset is {found.dataset!r}, not {before.dataset!r}")
    return [f"From now on the cache's {change}." for change in changes]
