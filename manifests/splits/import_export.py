"""A split as a small file with no media: ours to give away, and other people's to take in."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...core.tables import save_csv
from ...core.text import examples
from ..schema import UNUSED, with_columns
from ..store import read_manifest
from .assign import LISTED_UNUSED, SplitResult, compute_split
from .matching import PathMatcher
from .official import CARVED_VAL
from .path_lists import Entry, read_entries
from .record import SplitRecord, split_fingerprint, with_record
from .settings import SplitSettings

NOT_LISTED = "the imported list does not name it"


def export_split(cache: Place, file: Place) -> str:
    """Write a CSV of `path` and `split`, and return the split's fingerprint."""
    manifest, target = read_manifest(cache, columns=["key", "path", "split"]), Location.of(file)
    if manifest["split"].null_count == len(manifest):
        raise AvshardsError(f"{Location.of(cache)} has no split to export; run `avshards split` on it first.")
    if not target.name.lower().endswith((".csv", ".txt")):
        raise AvshardsError(f"A split is exported as CSV, and {target} does not end in .csv.")
    if target.exists() and target.read_bytes()[:11] != b"path,split\n":
        raise AvshardsError(f"{target} exists and is not an exported split; give another name.")
    save_csv(target, manifest.select(["path", "split"]))
    return split_fingerprint(manifest)


def with_listed_split(manifest: pa.Table, lists: Sequence[Place], *, carve_val: bool = False) -> SplitResult:
    """`manifest` with the labels that `lists` give, leaks and all. Each is a file, `SPLIT=FILE`, or a folder of files.

    Videos that no list names are unused. Where the lists give no train, they are left for `extend_split` to divide.
    """
    entries = [entry for place in lists for entry in read_entries(place)]
    found, unknown = _match(manifest, entries)
    given = {entry.split for entry in found.values()}
    splits = np.full(len(manifest), UNUSED if "train" in given else None, object)
    reasons = np.full(len(manifest), NOT_LISTED if "train" in given else None, object)
    for row, entry in found.items():
        splits[row], reasons[row] = entry.split, LISTED_UNUSED if entry.split == UNUSED else None
    if carve_val and "train" in given:
        if "val" in given:
            raise AvshardsError("The lists give a val split already; leave out --carve-val.")
        training = splits == "train"
        own = with_columns(manifest.filter(training), official_split=splits[training].tolist())
        carved = compute_split(own, SplitSettings(policy="official")).manifest
        splits[training], reasons[training] = carved["split"].to_pylist(), carved["unused_reason"].to_pylist()

    # Somebody else's test set stays as it is when videos are added.
    val = 0 if "val" in given and "train" not in given else round(100 * CARVED_VAL)
    record = SplitRecord("imported", shares=f"{100 - val}/{val}/0" if "test" in given else None, official=False)
    manifest = with_record(with_columns(manifest, split=splits.tolist(), unused_reason=reasons.tolist()), record)
    note = f"The cache does not have {len(unknown):,} of the listed files: {examples(unknown)}."
    return SplitResult(manifest, [note] if unknown else [], complete=not unknown)


def _match(manifest: pa.Table, entries: list[Entry]) -> tuple[dict[int, Entry], set[str]]:
    """The entry of each listed row, and the paths that match none."""
    paths = manifest["path"]
    matcher = PathMatcher(paths.to_pylist(), manifest["key"].to_pylist())
    found: dict[int, Entry] = {}
    unknown = set()
    for entry in entries:
        rows = next(filter(None, map(matcher.rows, entry.readings)), [])
        if not rows:
            unknown.add(entry.readings[0])
        elif len(rows) > 1:
            raise AvshardsError(
                f"{entry.where}: {entry.readings[0]!r} could be any of {len(rows):,} videos, such as "
                f"{paths[rows[0]].as_py()!r} and {paths[rows[1]].as_py()!r}; list it with its folders."
            )
        elif (first := found.setdefault(rows[0], entry)).split != entry.split:
            raise AvshardsError(
                f"{entry.where}: {paths[rows[0]].as_py()!r} is listed as {entry.split or 'having no split'}, and in "
                f"{first.where} as {first.split or 'having no split'}; remove one of the two."
            )
    if not found:
        raise AvshardsError(
            f"The lists name files such as {min(unknown, default=None)!r}, and none of the cache's videos, such as "
            f"{pc.min(paths).as_py()!r}."
        )
    return found, unknown
