"""Making `shards/` hold exactly the manifest's samples, for readers that do not look at the manifest."""

import functools
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow.compute as pc

from ...core.partial_files import remove_partial_files
from ...core.storage import Location, with_retries
from ...core.text import counted
from ...manifests.results import RESULT_COLUMNS, as_lost
from ..shards.bodies import BodyReader
from ..shards.contents import intact
from ..shards.records import RECORDS_FOLDER, Row, commit_shard, rows_by_shard, shard_name, shard_sizes, stale_shards
from ..shards.sample_reader import DamagedSampleError
from ..shards.shard import SHARDS_FOLDER
from .discarding import discard
from .manifest_writer import SOURCE_COLUMNS, Ledger

_COPIERS = 4
# Old shards are deleted once the manifest names the new ones, so this many are stored twice for a moment.
_SHARDS_PER_SAVE = 32


def tidy_shards(ledger: Ledger, *, suspect: Collection[str] = ()) -> list[str]:
    """Copy each shard that is stale or `suspect`, then discard all that the manifest does not use. Returns notes."""
    sizes = shard_sizes(ledger.cache)
    used = set(pc.unique(ledger.manifest["shard"]).to_pylist())
    stale = sorted({*stale_shards(ledger.manifest, sizes), *used.intersection(suspect, sizes)})
    lost = 0
    for start in range(0, len(stale), _SHARDS_PER_SAVE):
        names = stale[start : start + _SHARDS_PER_SAVE]
        lost += _rewrite(ledger, names)
        discard(ledger, names)
    discard(ledger, sizes.keys() - used)

    notes = [f"Rewrote {counted(len(stale), 'shard')} whose videos or labels had changed."] if stale else []
    if lost:
        notes.append(f"Damaged in them, and now pending: {counted(lost, 'sample')}. Run the same command again.")
    return notes


def remove_half_written(cache: Location) -> None:
    """Delete the shards and records that a killed writer had begun. The caller holds the writer lock."""
    for folder in (SHARDS_FOLDER, RECORDS_FOLDER):
        remove_partial_files(cache / folder)


def _rewrite(ledger: Ledger, names: list[str]) -> int:
    """Move the manifest's samples from these shards into new ones, without decoding. Returns how many were damaged."""
    affected = ledger.manifest.filter(pc.field("shard").isin(names))
    old = dict(rows_by_shard(affected, also=("dataset", *SOURCE_COLUMNS, *RESULT_COLUMNS)))
    numbers = [ledger.next_shard_number() for _ in old]
    with ThreadPoolExecutor(_COPIERS) as pool:
        copies = pool.map(functools.partial(_copy, ledger.cache), old.values(), numbers)
        copied = [row for rows in copies for row in rows]
    ledger.add([*as_lost(affected), *copied])
    return len(affected) - len(copied)


def _copy(cache: Location, rows: list[Row], number: int) -> list[Row]:
    """The rows whose bodies were intact, in their new places."""

    def commit(chosen: list[Row]) -> list[Row]:
        with closing(BodyReader(cache)) as bodies:
            return commit_shard(cache, shard_name(number, chosen), chosen, [bodies.parts(row) for row in chosen])

    try:
        return with_retries(lambda: commit(rows))
    except DamagedSampleError:
        sound = intact(cache, rows[0]["shard"], rows)
        return with_retries(lambda: commit(sound)) if sound else []
