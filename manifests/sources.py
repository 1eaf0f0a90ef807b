"""Reading a source into a manifest, without opening a video and without writing anything.

The source's files are listed, a reader in `datasets/` turns its metadata into one row for each video, and the rows are
joined with what the listing knows about each file.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa
from pyarrow import fs

from ..core.errors import AvshardsError
from ..core.storage import Location, Place
from ..core.text import examples
from .datasets import folder, video_list
from .datasets.description import Description, MetadataRow, name_of
from .datasets.listing import Listing, Stamp, find_files, list_files
from .datasets.recognition import ADAPTERS, datasets_in, recognise
from .datasets.settings import ScanSettings
from .paths import AUDIO_SUFFIXES, VIDEO_SUFFIXES
from .people import with_source_folders
from .schema import DESCRIBED, Status, conform, key_for
from .store import CACHE_FILE, MANIFEST_FILE


@dataclass(frozen=True)
class Scan:
    """What was found in a source."""

    manifest: pa.Table  # sorted by path
    root: Location  # what the paths are relative to
    dataset: str
    cropped: bool  # the dataset is known to consist of face crops
    notes: list[str]  # what a user should know about how the source was read
    settings: ScanSettings = ScanSettings()  # that it was read with


def scan_source(source: Place, settings: ScanSettings | None = None) -> Scan:
    """Read a source into a manifest. Nothing is written.

    Args:
        source: A dataset as released, a CSV or Parquet list, a folder of videos or one video.
        settings: How to read it. By default its files tell what it is.

    Returns:
        The scan. Each video is pending, or missing where its file is absent.

    Raises:
        AvshardsError: The source does not exist, holds no videos, or its metadata is damaged or ambiguous.
    """
    settings = settings or ScanSettings()
    location = Location.of(source)
    file_type = location.info().type
    if file_type == fs.FileType.NotFound:
        raise AvshardsError(
            f"{location} does not exist. The source is a dataset's folder, a list or a folder of videos."
        )
    with _garbage_collector_paused():
        if file_type == fs.FileType.Directory:
            found = _scan_folder(location, settings)
        else:
            found = _scan_file(location, settings)
    return replace(found, settings=settings)


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Rows hold no cycles, and Python's search for them would take a third of a large scan's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _scan_folder(root: Location, settings: ScanSettings) -> Scan:
    """Read a dataset's folder, or a plain folder of videos."""
    if settings.dataset == "list":
        raise AvshardsError(f"{root} is a folder; with --dataset list, give the CSV or Parquet file itself.")
    listing = list_files(root)
    is_cache = CACHE_FILE in listing.files and MANIFEST_FILE in listing.files
    if is_cache and not listing.videos:
        raise AvshardsError(f"{root} is a cache; the source comes first, and the cache second.")
    dataset = settings.dataset or recognise(listing) or "folder"
    return _scan_listing(listing, dataset)


def _scan_file(file: Location, settings: ScanSettings) -> Scan:
    """Read one video, a list, or a dataset's metadata file, which stands for the dataset's folder."""
    info = file.info()
    file_alone = Listing(file.parent, {file.name: Stamp(info.size, info.mtime_ns)})
    if file.name.lower().endswith(VIDEO_SUFFIXES + AUDIO_SUFFIXES):
        return _scan_listing(file_alone, "folder")

    dataset = settings.dataset or recognise(file_alone) or "list"
    if dataset == "list":
        return _scan_list(file, settings)
    if not _is_metadata_of(dataset, file_alone):
        raise AvshardsError(
            f"--dataset {dataset} would pass over {file}; give a folder, or drop the flag to read it as a list."
        )
    return _scan_listing(list_files(file.parent), dataset)


def _is_metadata_of(dataset: str, file_alone: Listing) -> bool:
    if dataset == "folder":
        return False
    return recognise(file_alone) == dataset or bool(ADAPTERS[dataset].read(file_alone).rows)


def _scan_list(file: Location, settings: ScanSettings) -> Scan:
    """Read a list. Its videos may lie anywhere, so each is looked up, and no folder is searched."""
    description = video_list.read(file, settings)
    found = find_files(file.parent, (row["path"] for row in description.rows))
    # A file's accents may be encoded otherwise than the list's, and only the file's spelling opens it.
    for row in description.rows:
        if row["path"] in found:
            row["path"] = found[row["path"]].path
        if row["original"] in found:
            row["original"] = found[row["original"]].path
    listing = Listing(file.parent, {video.path: video.stamp for video in found.values()})
    return _assemble(description, listing, "list")


def _scan_listing(listing: Listing, dataset: str) -> Scan:
    """Read the listed files as one of the known datasets, or as a plain "folder"."""
    reader = folder if dataset == "folder" else ADAPTERS[dataset]
    description = reader.read(listing)
    if not description.rows:
        raise AvshardsError(f"{listing.root} lists no {dataset} videos; it needs {ADAPTERS[dataset].METADATA}.")

    notes = list(description.notes)
    unlisted = set(listing.videos).difference(row["path"] for row in description.rows)
    if unlisted:
        notes.append(f"Left out {len(unlisted):,} videos that the metadata does not list: {examples(unlisted)}.")
    if dataset == "folder":
        recognised = datasets_in(listing)
        if recognised:
            notes.append(f"This is read as a plain folder; to use its metadata, add --dataset {recognised[0]}.")
    return _assemble(replace(description, notes=notes), listing, dataset)


def _assemble(description: Description, listing: Listing, dataset: str) -> Scan:
    """Make the manifest from what the metadata says about the videos and what the listing says about their files."""
    rows = description.rows
    columns = {
        **_metadata_columns(rows),
        **_file_columns(rows, listing),
        "key": _keys(rows),
        "dataset": pa.repeat(dataset, len(rows)),
        "perturbed_by_avshards": pa.repeat(False, len(rows)),
        **description.own_columns,
    }
    manifest = conform(pa.table(columns).sort_by("path"))
    manifest = with_source_folders(manifest, [listing.root.uri])
    return Scan(manifest, listing.root, dataset, description.cropped, listing.notes + description.notes)


def _metadata_columns(rows: list[MetadataRow]) -> dict[str, pa.Array]:
    """The rows as Arrow columns. To save time, a column that no row has is left for `conform` to add."""
    used_names = set().union(*rows)
    fields = [field for field in DESCRIBED if field.name in used_names]
    structs = pa.array(rows, pa.struct(fields))
    return {field.name: structs.field(field.name) for field in fields}


def _file_columns(rows: list[MetadataRow], listing: Listing) -> dict[str, pa.Array]:
    """The size and time of each row's file, and the status that follows from whether it is there."""
    stamps = [listing.files.get(row["path"]) for row in rows]
    return {
        "source_bytes": pa.array([stamp.size_bytes if stamp else None for stamp in stamps], pa.int64()),
        "source_mtime_ns": pa.array([stamp.mtime_ns if stamp else None for stamp in stamps], pa.int64()),
        "status": pa.array([Status.PENDING if stamp else Status.MISSING for stamp in stamps], pa.string()),
        "error": pa.array([None if stamp else "there is no such file" for stamp in stamps], pa.string()),
    }


def _keys(rows: list[MetadataRow]) -> pa.Array:
    """A key of its own for each row."""
    keys = []
    taken = set()
    for row in rows:
        name = name_of(row)
        key = key_for(name)
        if key in taken:
            # A folder may hold two files whose names differ only in how an accent is encoded. Escapes tell them apart.
            key = key_for(ascii(name))
        taken.add(key)
        keys.append(key)
    return pa.array(keys, pa.string())
