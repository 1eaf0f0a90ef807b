"""A split as a small file with no media: ours to give away, and other people's to take in."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import equals, has_values
from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...core.tables import save_csv
from ...core.text import examples
from ..paths import PathMatcher
from ..schema import Split, with_columns
from ..store import read_manifest
from .assign import SplitResult, compute_split
from .official import CARVED_VAL_SHARE
from .path_lists import Entry, read_entries
from .reasons import UnusedReason
from .record import SplitRecord, split_fingerprint, with_record
from .settings import SplitSettings

# Only a file that starts so is overwritten by an export.
_EXPORTED_HEADER = b"path,split\n"


def export_split(cache: Place, file: Place) -> str:
    """Write a cache's split as a CSV file with the columns `path` and `split`.

    Args:
        cache: The cache whose split is written.
        file: Where to write it. An earlier export there is replaced.

    Returns:
        The split's fingerprint.

    Raises:
        AvshardsError: The cache has no split, `file` is not named as CSV, or it exists and holds something else.
    """
    manifest = read_manifest(cache, columns=["key", "path", "split"])
    target = Location.of(file)
    if not has_values(manifest["split"]):
        raise AvshardsError(f"{Location.of(cache)} has no split to export; run `avshards split` on it first.")
    if not target.name.lower().endswith((".csv", ".txt")):
        raise AvshardsError(f"A split is exported as CSV, and {target} does not end in .csv.")
    if target.exists() and not target.read_bytes().startswith(_EXPORTED_HEADER):
        raise AvshardsError(f"{target} exists and is not an exported split; give another name.")
    save_csv(target, manifest.select(["path", "split"]))
    return split_fingerprint(manifest)


def with_listed_split(manifest: pa.Table, lists: Sequence[Place], *, carve_val: bool = False) -> SplitResult:
    """Give a manifest the split that somebody's lists describe, leaks and all.

    Videos that no list names become unused. Where the lists give no train, they are left for `extend_split` to divide.

    Args:
        manifest: The videos. Any split that they have is replaced.
        lists: Each is a file, `SPLIT=FILE`, or a folder of files.
        carve_val: Whether to take a val split from the listed train.

    Returns:
        The manifest with its new split. The result is not complete if the lists name files that it does not have.

    Raises:
        AvshardsError: A list is unreadable or ambiguous, or the lists name none of the videos.
    """
    entries = [entry for place in lists for entry in read_entries(place)]
    entry_by_row, unknown_paths = _match_entries(manifest, entries)
    listed_splits = {entry.split for entry in entry_by_row.values()}
    lists_train = Split.TRAIN in listed_splits

    manifest = _with_entries(manifest, entry_by_row, leave_out_unlisted=lists_train)
    if carve_val and lists_train:
        if Split.VAL in listed_splits:
            raise AvshardsError("The lists give a val split already; leave out --carve-val.")
        manifest = _with_carved_val(manifest)
    record = SplitRecord("imported", shares=_shares_of_unlisted(listed_splits), official=False)

    notes = []
    if unknown_paths:
        notes.append(f"The cache does not have {len(unknown_paths):,} of the listed files: {examples(unknown_paths)}.")
    return SplitResult(with_record(manifest, record), notes, complete=not unknown_paths)


def _with_entries(manifest: pa.Table, entry_by_row: dict[int, Entry], *, leave_out_unlisted: bool) -> pa.Table:
    """`manifest` with each listed row in its entry's split. The other rows are unused, or else have no split."""
    splits = np.full(len(manifest), None, object)
    reasons = np.full(len(manifest), None, object)
    if leave_out_unlisted:
        splits[:] = Split.UNUSED.value
        reasons[:] = UnusedReason.NOT_LISTED.value
    for row, entry in entry_by_row.items():
        splits[row] = entry.split
        reasons[row] = UnusedReason.LISTED_AS_UNUSED.value if entry.split == Split.UNUSED else None
    return with_columns(manifest, split=splits.tolist(), unused_reason=reasons.tolist())


def _with_carved_val(manifest: pa.Table) -> pa.Table:
    """`manifest` with its training videos divided into train and val, as the policy `official` would divide them."""
    is_training = equals(manifest["split"], Split.TRAIN)
    training = manifest.filter(is_training)
    as_official = with_columns(training, official_split=training["split"])
    carved = compute_split(as_official, SplitSettings(policy="official")).manifest
    columns = {
        name: pc.replace_with_mask(manifest[name].combine_chunks(), is_training, carved[name].combine_chunks())
        for name in ("split", "unused_reason")
    }
    return with_columns(manifest, **columns)


def _shares_of_unlisted(listed_splits: Collection[str | None]) -> str | None:
    """The shares that divide the videos without a split, now and when more are added. None is the default."""
    if Split.TEST not in listed_splits:
        return None
    # Somebody else's test set never grows. Neither does their val, where the videos that remain are meant as train.
    if Split.VAL in listed_splits and Split.TRAIN not in listed_splits:
        return "100/0/0"
    val_percent = round(100 * CARVED_VAL_SHARE)
    return f"{100 - val_percent}/{val_percent}/0"


def _match_entries(manifest: pa.Table, entries: list[Entry]) -> tuple[dict[int, Entry], set[str]]:
    """The entry of each listed row, and the listed paths that match no row."""
    paths = manifest["path"].to_pylist()
    matcher = PathMatcher(paths, manifest["key"].to_pylist())
    entry_by_row: dict[int, Entry] = {}
    unknown_paths = set()
    for entry in entries:
        rows = _rows_of(entry, matcher)
        if not rows:
            unknown_paths.add(entry.path)
            continue
        row = rows[0]
        if len(rows) > 1:
            other_row = rows[1]
            raise AvshardsError(
                f"{entry.where}: {entry.path!r} could be any of {len(rows):,} videos, such as "
                f"{paths[row]!r} and {paths[other_row]!r}; list it with its folders."
            )
        earlier = entry_by_row.setdefault(row, entry)
        if earlier.split != entry.split:
            raise AvshardsError(
                f"{entry.where}: {paths[row]!r} is listed as {entry.split or 'having no split'}, and in "
                f"{earlier.where} as {earlier.split or 'having no split'}; remove one of the two."
            )
    if not entry_by_row:
        raise AvshardsError(
            f"The lists name files such as {min(unknown_paths, default=None)!r}, and none of the cache's videos, "
            f"such as {min(paths, default=None)!r}."
        )
    return entry_by_row, unknown_paths


def _rows_of(entry: Entry, matcher: PathMatcher) -> list[int]:
    """The rows that fit the first of an entry's readings that any row fits."""
    for reading in entry.readings:
        rows = matcher.best_rows(reading)
        if rows:
            return rows
    return []
