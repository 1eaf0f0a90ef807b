"""Merging a new scan into a cache's stored manifest, so that no work is lost.

Rows are matched by key. The scan gives each video's description. The stored row gives the results, the split, derived
audio labels and perturbations, each for as long as it still applies. Stored rows are of three kinds:

- *Changed*: the video has a sample, and its file is now another. The whole stored row stands, description included,
  until a build stores the replacement.
- *Unlisted*: the source no longer has or lists the video. The row stands if it has a sample, and is dropped otherwise.
- Any other is merged with the scan's row, column by column, in `_merge_rows`.

A file is known by its size and time. Without `trust_times`, a file with only a new time keeps its results and its old
time: it may merely have been copied, which preprocessing tells by its hash.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import equals, is_true
from ..core.text import examples
from .schema import MEASURED, STORED, Split, Status, with_columns
from .sources import Scan

# Each of these groups of columns is taken as a whole, from the stored row or from the scan's.
_RESULT_COLUMNS = (*MEASURED.names, *STORED.names, "source_bytes", "source_mtime_ns", "face_group")
_SPLIT_COLUMNS = ("split", "unused_reason")
_AUDIO_LABEL_COLUMNS = ("audio_fake", "audio_fake_basis")
_PERTURBATION_COLUMNS = ("augmenter", "distractor", "perturbation_parameters", "perturbed_by_avshards")


def merge_scan(stored: pa.Table | None, scan: Scan, *, trust_times: bool = True) -> pa.Table:
    """The manifest after a new scan: the scan's metadata, with the work already done.

    Args:
        stored: The cache's manifest, or None where it has none yet.
        scan: The new scan of the cache's source.
        trust_times: Whether a new modification time alone means that a file has changed.

    Returns:
        A row for each of the scan's videos and for each stored sample. A video that is new or restored is pending.
    """
    if stored is None:
        return scan.manifest

    # Without their new rows, changed videos count as unlisted, and so their stored rows stand.
    new = scan.manifest
    changed = changed_videos(stored, scan, trust_times=trust_times)
    if len(changed):
        new = new.filter(~pc.field("key").isin(changed))

    old = stored.take(pc.index_in(new["key"], stored["key"]))
    merged = _merge_rows(old, new, trust_times)
    standing = _with_samples(_unlisted(stored, new))
    if len(standing):
        merged = _with_rows_added(merged, standing)

    stored_metadata = stored.schema.metadata or {}
    return merged.replace_schema_metadata(stored_metadata | new.schema.metadata)


def changed_videos(stored: pa.Table, scan: Scan, *, trust_times: bool = True) -> pa.Array:
    """The keys of the samples whose files are there, and are not known to be those that they were made from."""
    stamp_columns = ["source_bytes", "source_mtime_ns"] if trust_times else ["source_bytes"]
    samples = stored.select(["key", *stamp_columns]).filter(_has_sample(stored))
    files = scan.manifest.select(stamp_columns).take(pc.index_in(samples["key"], scan.manifest["key"]))

    is_there = is_true(files["source_bytes"].is_valid())
    agreements = [is_true(pc.equal(samples[name], files[name])) for name in stamp_columns]
    is_same_file = np.all(agreements, axis=0)
    return samples["key"].filter(is_there & ~is_same_file).combine_chunks()


def merge_notes(stored: pa.Table | None, scan: Scan) -> list[str]:
    """What a user should know about the stored videos that the source no longer has or lists."""
    if stored is None:
        return []
    unlisted = _unlisted(stored, scan.manifest)
    has_sample = _has_sample(unlisted)
    paths_by_outcome = {
        "The cache keeps the samples of": unlisted["path"].filter(has_sample).to_pylist(),
        "The manifest drops the rows of": unlisted["path"].filter(~has_sample).to_pylist(),
    }
    return [
        f"{outcome} {len(paths):,} videos that the source no longer has or lists: {examples(paths)}."
        for outcome, paths in paths_by_outcome.items()
        if paths
    ]


def without_moved(manifest: pa.Table, scan: Scan) -> pa.Table:
    """`manifest` without the unlisted videos whose bytes are stored again under a listed path."""
    unlisted_samples = _with_samples(_unlisted(manifest, scan.manifest))
    if not len(unlisted_samples):
        return manifest
    is_listed = pc.field("key").isin(scan.manifest["key"].combine_chunks())
    is_ok = pc.field("status") == Status.OK.value
    # A sample that is about to be replaced cannot stand in for another.
    is_changed = pc.field("key").isin(changed_videos(manifest, scan))
    lasting = manifest.filter(is_listed & is_ok & ~is_changed)
    lasting_hashes = lasting["content_hash"].drop_null().combine_chunks()
    return manifest.filter(is_listed | ~pc.field("content_hash").isin(lasting_hashes))


def _merge_rows(old: pa.Table, new: pa.Table, trust_times: bool) -> pa.Table:
    """`new` with what still applies of `old`, which has the stored row of each video, or nulls for a new video."""
    keeps_results = _results_apply(old, new, trust_times)
    is_kept_by_group = {
        _RESULT_COLUMNS: keeps_results,
        _SPLIT_COLUMNS: _split_applies(old, new),
        _AUDIO_LABEL_COLUMNS: keeps_results & _derived_audio_label_applies(old, new),
        _PERTURBATION_COLUMNS: keeps_results & _was_perturbed_here(old),
    }
    columns = {}
    for names, is_kept in is_kept_by_group.items():
        for name in names:
            columns[name] = pc.if_else(is_kept, old[name], new[name])
    return with_columns(new, **columns)


def _results_apply(old: pa.Table, new: pa.Table, trust_times: bool) -> np.ndarray:
    """Which videos keep their results, as bool [videos]: those whose file is the same, and samples without a file."""
    is_same_file = ~_differs(old["source_bytes"], new["source_bytes"])
    if trust_times:
        is_same_file &= ~_differs(old["source_mtime_ns"], new["source_mtime_ns"])
    is_missing = equals(new["status"], Status.MISSING)
    was_missing = equals(old["status"], Status.MISSING)
    return np.where(is_missing, _has_sample(old), is_same_file & ~was_missing)


def _split_applies(old: pa.Table, new: pa.Table) -> np.ndarray:
    """Which videos keep their place in the split, as bool [videos].

    A model may have been trained on a video, so it does not leave its split when its description changes. There are two
    exceptions, which are placed again: a video that was unused, and another file under the same name.
    """
    was_unused = equals(old["split"], Split.UNUSED)
    is_other_file = is_true(pc.not_equal(old["source_bytes"], new["source_bytes"]))
    needs_placing = _split_inputs_differ(old, new) & (was_unused | is_other_file)
    return ~needs_placing


def _split_inputs_differ(old: pa.Table, new: pa.Table) -> np.ndarray:
    """Which videos have other people, another official split, or have gained or lost an original, as bool [videos]."""
    # A missing original is found in another place once it is unpacked, so its path does not count.
    original_differs = _only_one_is_null(old["original"], new["original"])
    # Arrow cannot compare lists, so they are joined with a character that no name holds.
    old_people = pc.binary_join(old["identities"], "\0")
    new_people = pc.binary_join(new["identities"], "\0")
    people_differ = _differs(old["identity"], new["identity"]) | _differs(old_people, new_people)
    return original_differs | people_differ | _differs(old["official_split"], new["official_split"])


def _derived_audio_label_applies(old: pa.Table, new: pa.Table) -> np.ndarray:
    """Which videos have a derived audio label, and still none in the metadata, as bool [videos]."""
    return is_true(old["audio_fake_basis"].is_valid()) & is_true(new["audio_fake"].is_null())


def _was_perturbed_here(old: pa.Table) -> np.ndarray:
    """Which videos were processed with perturbations of avshards' own, which no scan knows of, as bool [videos]."""
    was_processed = is_true(pc.not_equal(old["status"], Status.PENDING))
    return is_true(old["perturbed_by_avshards"]) & was_processed


def _with_rows_added(merged: pa.Table, stored_rows: pa.Table) -> pa.Table:
    """Both tables' rows, sorted by path. A list's own column that has changed its type is null in `stored_rows`."""
    stored_fields = list(stored_rows.schema)
    shared = [field.name for field in merged.schema if field in stored_fields]
    joined = pa.concat_tables([merged, stored_rows.select(shared)], promote_options="default")
    return joined.sort_by("path")


def _unlisted(stored: pa.Table, scanned: pa.Table) -> pa.Table:
    """The rows of `stored` that have none in `scanned`."""
    is_listed = is_true(pc.is_in(stored["key"], scanned["key"].combine_chunks()))
    return stored.filter(~is_listed)


def _with_samples(rows: pa.Table) -> pa.Table:
    return rows.filter(_has_sample(rows))


def _has_sample(rows: pa.Table) -> np.ndarray:
    """Which rows have a sample, as bool [rows]. One that is lost counts, since its shard may come back."""
    return equals(rows["status"], Status.OK) | is_true(rows["sample_crc"].is_valid())


def _differs(one: pa.ChunkedArray, other: pa.ChunkedArray) -> np.ndarray:
    """Where two columns differ, as bool [rows]. A null differs from any value, and not from another null."""
    return is_true(pc.not_equal(one, other)) | _only_one_is_null(one, other)


def _only_one_is_null(one: pa.ChunkedArray, other: pa.ChunkedArray) -> np.ndarray:
    return is_true(one.is_null()) != is_true(other.is_null())
