"""From a source to a manifest, without opening a video."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from ..core.arrays import is_true
from ..core.errors import AvshardsError
from ..core.settings import Given, differences, settings_from
from ..core.storage import Location, Place
from ..core.text import examples
from .datasets import folder, video_list
from .datasets.description import Description
from .datasets.listing import Listing, find_files, list_files
from .datasets.recognition import ADAPTERS, datasets_in, recognise
from .datasets.settings import ScanSettings
from .paths import AUDIO_SUFFIXES, VIDEO_SUFFIXES
from .people import with_source_folders
from .schema import DESCRIBED, MEASURED, STORED, UNUSED, conform, key_for, with_columns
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


@dataclass(frozen=True)
class Scan:
    manifest: pa.Table  # sorted by path
    root: Location  # what the paths are relative to
    dataset: str
    cropped: bool  # the dataset is known to consist of face crops
    notes: list[str]
    settings: ScanSettings = ScanSettings()  # that it was read with


def scan(source: Place, cache: Place, settings: ScanSettings | Given[ScanSettings] | None = None) -> Scan:
    """Scan `source` into `cache`, and return the stored manifest. A list's own split is applied at once.

    The cache remembers its settings. Deriving audio labels takes decoding, and is a step of its own:
    `avshards.pipeline.label_audio`.
    """
    location = Location.of(cache)
    found, record = scan_for_cache(source, location, settings, lambda: read_manifest(location))
    with cache_lock(location):
        stored = read_manifest(location) if (location / MANIFEST_FILE).exists() else None
        manifest = merge_scan(stored, found, trust_times=False)
        notes = found.notes + merge_notes(stored, found)
        if len(changed := changed_videos(manifest, found, trust_times=False)):
            notes.append(f"{len(changed):,} videos have changed; their rows stand until `preprocess` replaces them.")
        has_own_split = found.dataset == "list" and manifest["official_split"].null_count < len(manifest)
        if has_own_split or manifest["split"].null_count < len(manifest):
            split = extend_split(manifest)
            manifest, notes = split.manifest, notes + split.notes
        if (location / CACHE_FILE).exists():  # a build may have run during the scan
            built = read_record(location)
            record = replace(record, settings=built.settings, libraries=built.libraries)
        write_record(location, record)
        write_manifest(location, manifest)
    return replace(found, manifest=manifest, notes=notes)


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
    """
    given = Given.of(ScanSettings, asked)
    given = given.without(*(name for name, value in given.values.items() if value is None))
    if not (cache / CACHE_FILE).exists():
        found = scan_source(source, given.settings)
        return found, CacheRecord(found.root.uri, found.dataset, scan_settings=asdict(found.settings))

    before = read_record(cache)
    remembered = _remembered_settings(source, before, given, read_stored)
    found = scan_source(source, given.over(remembered))
    _refuse_other_dataset(cache, before, found)
    record = replace(before, dataset=found.dataset, scan_settings=asdict(found.settings))
    if found.root.uri != before.source_root:
        record = replace(record, source_root=found.root.uri, earlier_roots=before.roots)
    changes = differences(replace(found.settings, dataset=None), replace(remembered, dataset=None))
    if found.dataset != before.dataset:
        changes.append(f"dataset is {found.dataset!r}, not {before.dataset!r}")
    notes = [f"From now on the cache's {change}." for change in changes] + found.notes
    return replace(found, manifest=with_source_folders(found.manifest, record.roots), notes=notes), record


def _remembered_settings(
    source: Place, record: CacheRecord, given: Given[ScanSettings], read_stored: Callable[[], pa.Table]
) -> ScanSettings:
    if record.scan_settings is not None:
        settings = settings_from(ScanSettings, record.scan_settings)
        has_gained_list = settings.dataset == "folder" and Location.of(source).info().type == fs.FileType.File
        return replace(settings, dataset=None) if has_gained_list else settings
    stored = read_stored()
    return infer_scan_settings(stored, record.dataset, lambda settings: scan_source(source, settings).manifest, given)


def _refuse_other_dataset(cache: Location, record: CacheRecord, found: Scan) -> None:
    """A source may move, and a folder may gain a list or metadata; anything else is taken for a mistyped cache."""
    if record.dataset not in (found.dataset, "folder"):
        raise AvshardsError(
            f"{cache} was made from a {record.dataset} source in {record.source_root}, and this one is a "
            f"{found.dataset} source; give that source again, or a new cache."
        )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Rows hold no cycles, and Python's search for them would take a third of a large scan's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def scan_source(source: Place, settings: ScanSettings | None = None) -> Scan:
    """Read a dataset as released, a CSV or Parquet list, a folder of videos or one video."""
    settings = settings or ScanSettings()
    return replace(_scan_location(Location.of(source), settings), settings=settings)


def _scan_location(location: Location, settings: ScanSettings) -> Scan:
    kind = location.info().type
    if kind == fs.FileType.NotFound:
        raise AvshardsError(
            f"{location} does not exist. The source is a dataset's folder, a list or a folder of videos."
        )
    if kind == fs.FileType.Directory:
        if settings.dataset == "list":
            raise AvshardsError(f"{location} is a folder; with --dataset list, give the CSV or Parquet file itself.")
        listing = list_files(location)
        if CACHE_FILE in listing.files and MANIFEST_FILE in listing.files and not listing.videos:
            raise AvshardsError(f"{location} is a cache; the source comes first, and the cache second.")
        return _scan_folder(listing, settings.dataset or recognise(listing) or "folder")
    alone = Listing(location.parent, {location.name: (location.info().size, location.info().mtime_ns)})
    if location.name.lower().endswith(VIDEO_SUFFIXES + AUDIO_SUFFIXES):
        return _scan_folder(alone, "folder")
    # A dataset's metadata file stands for the dataset.
    dataset = settings.dataset or recognise(alone) or "list"
    if dataset == "list":
        return _scan_list(location, settings)
    if dataset == "folder" or not (recognise(alone) == dataset or ADAPTERS[dataset].read(alone).rows):
        raise AvshardsError(
            f"--dataset {dataset} would pass over {location}; give a folder, or drop the flag to read it as a list."
        )
    return _scan_folder(list_files(location.parent), dataset)


def _scan_list(file: Location, settings: ScanSettings) -> Scan:
    description = video_list.read(file, settings)
    found = find_files(file.parent, (row["path"] for row in description.rows))
    for row in description.rows:
        for column in ("path", "original"):
            if row[column] in found:
                row[column] = found[row[column]][0]
    return _assemble(description, Listing(file.parent, dict(found.values())), "list")


def _scan_folder(listing: Listing, dataset: str) -> Scan:
    description = (folder if dataset == "folder" else ADAPTERS[dataset]).read(listing)
    if not description.rows:
        raise AvshardsError(f"{listing.root} lists no {dataset} videos; it needs {ADAPTERS[dataset].METADATA}.")
    if unlisted := set(listing.videos).difference(row["path"] for row in description.rows):
        note = f"Left out {len(unlisted):,} videos that the metadata does not list: {examples(unlisted)}."
        description.notes.append(note)
    if dataset == "folder" and (known := datasets_in(listing)):
        description.notes.append(f"This is read as a plain folder; to use its metadata, add --dataset {known[0]}.")
    return _assemble(description, listing, dataset)


def _assemble(description: Description, listing: Listing, dataset: str) -> Scan:
    rows = description.rows
    used = set().union(*rows)
    described = pa.array(rows, pa.struct([field for field in DESCRIBED if field.name in used]))
    columns = {field.name: described.field(field.name) for field in described.type}
    stamps = [listing.files.get(row["path"]) for row in rows]
    keys: dict[str, None] = {}
    for row in rows:
        key = key_for(name := row.get("name") or row["path"])
        # Two files whose names differ only in how an accent is encoded would share a key.
        keys[key_for(ascii(name)) if key in keys else key] = None
    columns |= {
        "key": pa.array(keys, pa.string()),
        "dataset": pa.repeat(dataset, len(rows)),
        "perturbed_by_avshards": pa.repeat(False, len(rows)),
        "source_bytes": pa.array([stamp and stamp[0] for stamp in stamps], pa.int64()),
        "source_mtime_ns": pa.array([stamp and stamp[1] for stamp in stamps], pa.int64()),
        "status": pa.array(["pending" if stamp else "missing" for stamp in stamps]),
        "error": pa.array([None if stamp else "there is no such file" for stamp in stamps], pa.string()),
    }
    table = pa.table(columns | description.own_columns)
    manifest = with_source_folders(conform(table.sort_by("path")), [listing.root.uri])
    return Scan(manifest, listing.root, dataset, description.cropped, listing.notes + description.notes)


def merge_scan(stored: pa.Table | None, scan: Scan, *, trust_times: bool = True) -> pa.Table:
    """The manifest after a new scan: the scan's metadata, with the work already done.

    A video that is new or restored becomes pending. A sample outlives its file and its row in the metadata, and where
    its file has changed, its whole row stands until a build stores the replacement. No video leaves its split, but an
    unused one whose description has changed is placed again, and so is another file of other people.
    Without `trust_times`, a file with only a new time keeps its result and its old time: it may merely have been
    copied, which preprocessing tells by its hash.
    """
    if stored is None:
        return scan.manifest
    new = scan.manifest
    if len(changed := changed_videos(stored, scan, trust_times=trust_times)):
        new = new.filter(~pc.field("key").isin(changed))
    old = stored.take(pc.index_in(new["key"], stored["key"]))

    def differs(name: str) -> np.ndarray:
        one, other = (t[name] if name != "identities" else pc.binary_join(t[name], "\0") for t in (old, new))
        return is_true(pc.not_equal(one, other)) | (is_true(one.is_null()) != is_true(other.is_null()))

    gone = is_true(pc.equal(new["status"], "missing"))
    unchanged = ~gone & ~differs("source_bytes") & ~(differs("source_mtime_ns") & trust_times)
    was_away = is_true(pc.equal(old["status"], "missing"))
    keep = np.where(gone, _has_sample(old), unchanged & ~was_away)
    # A missing original is found in another place once it is unpacked, so only gaining or losing one counts.
    same_link = is_true(old["original"].is_null()) == is_true(new["original"].is_null())
    same_cast = same_link & ~(differs("identity") | differs("identities") | differs("official_split"))
    is_other_file = is_true(pc.not_equal(old["source_bytes"], new["source_bytes"]))
    settled = same_cast | ~(is_true(pc.equal(old["split"], UNUSED)) | is_other_file)
    derived = keep & is_true(old["audio_fake_basis"].is_valid()) & is_true(new["audio_fake"].is_null())
    perturbed = keep & is_true(old["perturbed_by_avshards"]) & is_true(pc.not_equal(old["status"], "pending"))
    from_stored = {
        **dict.fromkeys([*MEASURED.names, *STORED.names, "source_bytes", "source_mtime_ns", "face_group"], keep),
        **dict.fromkeys(["split", "unused_reason"], settled),
        **dict.fromkeys(["audio_fake", "audio_fake_basis"], derived),
        **dict.fromkeys(["augmenter", "distractor", "perturbation_parameters", "perturbed_by_avshards"], perturbed),
    }
    merged = with_columns(new, **{name: pc.if_else(mask, old[name], new[name]) for name, mask in from_stored.items()})
    if len(unlisted := _unlisted(stored, new, done=True)):
        # The list's own columns may have changed their types; those of the scan win.
        shared = [field.name for field in merged.schema if field in list(unlisted.schema)]
        merged = pa.concat_tables([merged, unlisted.select(shared)], promote_options="default").sort_by("path")
    return merged.replace_schema_metadata((stored.schema.metadata or {}) | new.schema.metadata)


def changed_videos(stored: pa.Table, scan: Scan, *, trust_times: bool = True) -> pa.Array:
    """The keys of the samples whose files are there, and are not known to be those that they were made from."""
    stamps = ["source_bytes", "source_mtime_ns"] if trust_times else ["source_bytes"]
    sampled = stored.select(["key", *stamps]).filter(_has_sample(stored))
    files = scan.manifest.select(stamps).take(pc.index_in(sampled["key"], scan.manifest["key"]))
    is_same = np.all([is_true(pc.equal(sampled[name], files[name])) for name in stamps], axis=0)
    return sampled["key"].filter(is_true(files["source_bytes"].is_valid()) & ~is_same).combine_chunks()


def merge_notes(stored: pa.Table | None, scan: Scan) -> list[str]:
    """What a user should know about `merge_scan`'s result."""
    if stored is None:
        return []
    notes = []
    for done, what in ((True, "The cache keeps the samples of"), (False, "The manifest drops the rows of")):
        if paths := _unlisted(stored, scan.manifest, done=done)["path"].to_pylist():
            notes.append(f"{what} {len(paths):,} videos that the source no longer has or lists: {examples(paths)}.")
    return notes


def without_moved(manifest: pa.Table, scan: Scan) -> pa.Table:
    """`manifest` without the unlisted videos whose bytes are stored again under a listed path."""
    unlisted = _unlisted(manifest, scan.manifest, done=True)
    if not len(unlisted):
        return manifest
    listed = pc.field("key").isin(scan.manifest["key"].combine_chunks())
    is_lasting = (pc.field("status") == "ok") & ~pc.field("key").isin(changed_videos(manifest, scan))
    hashes = manifest.filter(listed & is_lasting)["content_hash"].drop_null().combine_chunks()
    return manifest.filter(listed | ~pc.field("content_hash").isin(hashes))


def _unlisted(stored: pa.Table, scanned: pa.Table, *, done: bool) -> pa.Table:
    listed = is_true(pc.is_in(stored["key"], scanned["key"].combine_chunks()))
    return stored.filter(~listed & (_has_sample(stored) == done))


def _has_sample(rows: pa.Table) -> np.ndarray:
    """A sample that is lost counts, since its shard may come back."""
    return is_true(pc.equal(rows["status"], "ok")) | is_true(rows["sample_crc"].is_valid())
