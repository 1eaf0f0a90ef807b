"""Making `shards/` hold exactly the manifest's samples, for readers that do not look at the manifest.

A shard is never changed in place. One is stale if it holds a sample that the manifest has dropped, or a label that has
since been corrected. Its wanted samples are then copied into a new shard, without decoding, and the old one is handed
to `discarding.py`. A kill in between leaves both, and the next build discards the one that the manifest does not name.
"""

import functools
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow.compute as pc

from ...core.partial_files import remove_partial_files
from ...core.storage import Location, with_retries
from ...core.text import counted
from ...manifests.results import RESULT_COLUMNS, SOURCE_COLUMNS, as_lost
from ...manifests.rows import ManifestRow
from ..shards.bodies import BodyReader
from ..shards.contents import intact
from ..shards.records import RECORDS_FOLDER, commit_shard, rows_by_shard, shard_name, shard_sizes, stale_shards
from ..shards.sample_reader import DamagedSampleError
from ..shards.shard import SHARDS_FOLDER
from .discarding import discard
from .manifest_writer import ManifestWriter
from .shard_listing import SHARD_READERS, shards_named_in

# Old shards are deleted once the saved manifest names the new ones, so this many are stored twice for a moment.
_SHARDS_PER_SAVE = 32


def tidy_shards(writer: ManifestWriter, *, suspect: Collection[str] = ()) -> list[str]:
    """Rewrite each shard that is stale or `suspect`, then discard all that the manifest does not use.

    Returns:
        Notes for the user.
    """
    sizes = shard_sizes(writer.cache)
    used = shards_named_in(writer.manifest)
    suspect_in_use = used.intersection(suspect, sizes)
    to_rewrite = sorted(suspect_in_use.union(stale_shards(writer.manifest, sizes)))

    num_damaged = 0
    for start in range(0, len(to_rewrite), _SHARDS_PER_SAVE):
        names = to_rewrite[start : start + _SHARDS_PER_SAVE]
        num_damaged += _rewrite(writer, names)
        discard(writer, names)
    discard(writer, sizes.keys() - used)

    notes = []
    if to_rewrite:
        notes.append(f"Rewrote {counted(len(to_rewrite), 'shard')} whose videos or labels had changed.")
    if num_damaged:
        notes.append(f"Damaged in them, and now pending: {counted(num_damaged, 'sample')}. Run the same command again.")
    return notes


def remove_half_written(cache: Location) -> None:
    """Delete the shards and records that a killed writer had begun. The caller holds the writer lock."""
    for folder in (SHARDS_FOLDER, RECORDS_FOLDER):
        remove_partial_files(cache / folder)


def _rewrite(writer: ManifestWriter, names: list[str]) -> int:
    """Copy the manifest's samples from these shards into new ones. Returns how many were too damaged to copy."""
    affected = writer.manifest.filter(pc.field("shard").isin(names))
    recorded_columns = ("dataset", *SOURCE_COLUMNS, *RESULT_COLUMNS)
    rows_of_shard = dict(rows_by_shard(affected, also=recorded_columns))
    new_numbers = [writer.next_shard_number() for _ in rows_of_shard]
    with ThreadPoolExecutor(SHARD_READERS) as pool:
        copies = pool.map(functools.partial(_copy_intact, writer.cache), rows_of_shard.values(), new_numbers)
        copied = [row for rows in copies for row in rows]
    # The last result for a key counts, so only the samples that were not copied end up as lost.
    writer.add([*as_lost(affected), *copied])
    return len(affected) - len(copied)


def _copy_intact(cache: Location, rows: list[ManifestRow], new_number: int) -> list[ManifestRow]:
    """Copy those of one shard's samples that are intact. Returns their rows, with their new places."""
    try:
        return _copy(cache, rows, new_number)
    except DamagedSampleError:  # rare, so the samples are not read an extra time beforehand
        old_name = rows[0]["shard"]
        intact_rows = intact(cache, old_name, rows)
        if not intact_rows:
            return []
        return _copy(cache, intact_rows, new_number)


def _copy(cache: Location, rows: list[ManifestRow], new_number: int) -> list[ManifestRow]:
    """Write these samples as a new shard. If one is damaged, this raises and no shard appears."""

    def attempt() -> list[ManifestRow]:
        with closing(BodyReader(cache)) as reader:
            bodies = [reader.parts(row) for row in rows]
            return commit_shard(cache, shard_name(new_number, rows), rows, bodies)

    return with_retries(attempt)
