"""Finding the work that earlier runs have done, however they ended. Nothing is written.

The saved manifest and `shards/` can disagree in two ways, and a listing of the folder shows both:

- The manifest names a sample whose shard has gone or is cut short. The row is marked as lost: it is pending again, and
  keeps its checksum, so that the sample is recognised if it comes back.
- A shard holds samples that the manifest does not name, as after a kill between a shard's write and the manifest's
  next save. The shard's record, or else its own bytes, tell which they are. Each is read, checked against its
  checksum and adopted, unless the manifest has a later sample of the same video.

After a build that ended well the two agree, and no shard is opened.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...core.digests import content_hash
from ...core.storage import Location, with_retries
from ...core.text import counted
from ...manifests.results import IS_LOST, IS_STORED, SOURCE_COLUMNS, as_lost, has_key_in, with_results
from ...manifests.rows import ManifestRow
from ...manifests.schema import STORED, manifest_from_rows
from ...manifests.sources import Scan
from ...manifests.store import MANIFEST_FILE, read_manifest, read_record
from ..shards.contents import intact, samples_in
from ..shards.records import body_end, shard_number, shard_sizes, stale_shards
from ..shards.shard import LABEL_COLUMNS
from .new_samples import with_samples
from .shard_listing import SHARD_READERS, is_built_shard, shards_named_in

# The threads that hash source files. They mostly wait for storage, so there are more of them than cores.
_SOURCE_READERS = 16


@dataclass(frozen=True)
class Recovery:
    """What a cache holds at the start of a build."""

    manifest: pa.Table
    notes: list[str]
    is_tidy: bool  # `shards/` holds just what the manifest says
    # Shards that gave back a sample which was marked as damaged. The damage may lie beside it, so they are rewritten.
    suspect_shards: frozenset[str] = frozenset()

    def is_tidy_for(self, later: pa.Table) -> bool:
        """Whether `shards/` is known to hold just what a later manifest says, without going through its rows."""
        columns = ["key", *LABEL_COLUMNS, *STORED.names]
        return self.is_tidy and later.select(columns).equals(self.manifest.select(columns))


def recover_manifest(cache: Location) -> Recovery:
    """The saved manifest, with the samples that it lacks and the shards hold, and without those that have gone."""
    sizes = shard_sizes(cache)
    saved = read_manifest(cache) if (cache / MANIFEST_FILE).exists() else manifest_from_rows([])
    named = shards_named_in(saved)
    unnamed = {name for name in sizes if name not in named and is_built_shard(name)}
    to_search = sorted(unnamed.union(stale_shards(saved, sizes)), key=shard_number)
    are_all_present = named <= sizes.keys()
    if are_all_present and not to_search:
        return Recovery(saved, notes=[], is_tidy=True)

    gone = _rows_out_of_reach(saved, sizes)
    manifest = with_results(saved, as_lost(gone))
    adopted = _find_adoptable(cache, {name: sizes[name] for name in to_search}, manifest)
    adopted = _with_what_was_known(adopted, gone)
    manifest = _with_adopted(cache, manifest, adopted)

    keys_marked_lost = set(saved.filter(IS_LOST)["key"].to_pylist())
    suspect_shards = frozenset(row["shard"] for row in adopted if row["key"] in keys_marked_lost)
    return Recovery(manifest, notes=_notes(adopted, gone), is_tidy=False, suspect_shards=suspect_shards)


def _rows_out_of_reach(manifest: pa.Table, sizes: dict[str, int]) -> pa.Table:
    """The rows whose shards are missing, or end before their samples do."""
    places = manifest.select(["key", "shard", "sample_offset", "sample_bytes"]).filter(IS_STORED)
    keys = [row["key"] for row in places.to_pylist() if body_end(row) > sizes.get(row["shard"], 0)]
    return manifest.filter(has_key_in(keys))


def _find_adoptable(cache: Location, sizes: dict[str, int], manifest: pa.Table) -> list[ManifestRow]:
    """The checked samples in these shards that the manifest is to name, one for each video.

    `sizes` has the shards oldest first, and where several hold a video, the last counts.
    """
    stored = manifest.select(["key", "shard", "sample_crc", "processing_version"]).filter(IS_STORED)
    listed = {row["key"]: row for row in stored.to_pylist()}

    def adoptable_in(name: str) -> list[ManifestRow]:
        samples = samples_in(cache, name, sizes[name]) or []
        wanted = [row for row in samples if row["key"] not in listed or _supersedes(row, listed[row["key"]])]
        return intact(cache, name, wanted)

    with ThreadPoolExecutor(SHARD_READERS) as pool:
        latest = {row["key"]: row for rows in pool.map(adoptable_in, sizes) for row in rows}
    return list(latest.values())


def _supersedes(found: ManifestRow, listed: ManifestRow) -> bool:
    """Whether a shard's sample was made after the manifest's, as when a run was killed before it saved."""
    if found["processing_version"] != listed["processing_version"]:
        return found["processing_version"] > listed["processing_version"]
    if found["sample_crc"] == listed["sample_crc"]:
        return False  # it is a mere copy
    return shard_number(found["shard"]) > shard_number(listed["shard"])


def _with_what_was_known(adopted: list[ManifestRow], gone: pa.Table) -> list[ManifestRow]:
    """Give a sample that has only moved to another shard its old row, which says more than its bytes do."""
    old_rows = {(row["key"], row["sample_crc"]): row for row in gone.to_pylist()}
    completed = []
    for row in adopted:
        fullest = old_rows.get((row["key"], row["sample_crc"]), row)
        new_place = {name: value for name, value in row.items() if name in STORED.names}
        completed.append(fullest | new_place)
    return completed


def _with_adopted(cache: Location, manifest: pa.Table, adopted: list[ManifestRow]) -> pa.Table:
    """`manifest` with each adopted sample in its video's row, or in a new row where the video has none."""
    keys = set(manifest["key"].to_pylist())
    with_row = [row for row in adopted if row["key"] in keys]
    without_row = [row for row in adopted if row["key"] not in keys]
    manifest = with_samples(manifest, with_row)
    defaults = {"dataset": read_record(cache).dataset}  # a shard's own bytes do not name the dataset
    new_rows = manifest_from_rows(defaults | row for row in without_row)
    return pa.concat_tables([manifest, new_rows], promote_options="default")


def _notes(adopted: list[ManifestRow], gone: pa.Table) -> list[str]:
    notes = []
    unrecorded = [row for row in adopted if row.get("source_bytes") is None]
    if unrecorded:
        notes.append(
            f"Took {counted(len(unrecorded), 'sample')} from shards that have no record. Nothing tells which files "
            "those were made from, so each is made again once its video is there."
        )
    still_gone = gone.filter(~has_key_in(row["key"] for row in adopted))
    if len(still_gone):
        first_shard = min(still_gone["shard"].to_pylist())
        notes.append(f"The shards have gone, or are cut short, of {counted(len(still_gone), 'sample')}: {first_shard}.")
    return notes


def with_new_times(stored: pa.Table, scan: Scan) -> pa.Table:
    """`stored` with the present time of each file that was only copied or touched, so that its result is kept.

    Such a file has its old size and a new time, and its hash tells that the content is the same.
    """
    hashed = stored.select(["key", "content_hash", *SOURCE_COLUMNS]).filter(pc.field("content_hash").is_valid())
    files = scan.manifest.select(["key", "path", *SOURCE_COLUMNS])
    of_same_size = files.join(hashed, ["key", "source_bytes"], join_type="inner", right_suffix="_before")
    touched = of_same_size.filter(pc.field("source_mtime_ns") != pc.field("source_mtime_ns_before")).to_pylist()

    with ThreadPoolExecutor(_SOURCE_READERS) as pool:
        verdicts = list(pool.map(functools.partial(_has_same_content, scan.root), touched))
    unchanged = [row for row, is_same in zip(touched, verdicts, strict=True) if is_same]
    return with_results(stored, unchanged, SOURCE_COLUMNS)


def _has_same_content(root: Location, row: ManifestRow) -> bool:
    def compare() -> bool:
        try:
            with (root / row["path"]).open() as file:
                return content_hash(file) == row["content_hash"]
        except (PermissionError, FileNotFoundError):
            return False  # a worker then tries it, and reports this video alone

    return with_retries(compare)
