"""Finding the work that earlier runs have done, however they ended. Nothing is written."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...core.digests import content_hash
from ...core.storage import Location, with_retries
from ...core.text import counted
from ...manifests.results import as_lost, with_results
from ...manifests.schema import STORED, manifest_from_rows
from ...manifests.sources import Scan
from ...manifests.store import MANIFEST_FILE, read_manifest, read_record
from ..shards.contents import intact, samples_in
from ..shards.records import Row, body_end, shard_number, shard_sizes, stale_shards
from ..shards.shard import LABEL_COLUMNS
from .manifest_writer import IS_LOST, SOURCE_COLUMNS, with_samples

_READERS = 16
# Each holds a part of a sample in memory, or the list of members of a shard that has no record.
_SHARD_READERS = 4


@dataclass(frozen=True)
class Recovery:
    manifest: pa.Table
    notes: list[str]
    is_tidy: bool  # `shards/` holds just what the manifest says
    suspect: frozenset[str] = frozenset()  # shards in which damage was once found beside a sound sample

    def is_tidy_for(self, later: pa.Table) -> bool:
        """Whether `shards/` is known to hold just what a later manifest says, without going through its rows."""
        columns = ["key", *LABEL_COLUMNS, *STORED.names]
        return self.is_tidy and later.select(columns).equals(self.manifest.select(columns))


def recover_manifest(cache: Location) -> Recovery:
    """The stored manifest, with the samples that it lacks and the shards hold, and without those that have gone."""
    sizes = shard_sizes(cache)
    manifest = read_manifest(cache) if (cache / MANIFEST_FILE).exists() else manifest_from_rows([])
    named = set(pc.unique(manifest["shard"]).drop_null().to_pylist())
    unnamed = {name for name in sizes if name not in named and shard_number(name) >= 0}
    doubtful = sorted(unnamed.union(stale_shards(manifest, sizes)), key=shard_number)
    if not doubtful and named <= sizes.keys():
        return Recovery(manifest, [], is_tidy=True)

    marked = set(manifest.filter(IS_LOST)["key"].to_pylist())
    gone = _out_of_reach(manifest, sizes)
    recovered = with_results(manifest, as_lost(gone))
    adopted = _adoptable(cache, {name: sizes[name] for name in doubtful}, recovered)
    adopted = _with_what_was_known(adopted, gone)
    recovered = _with_adopted(cache, recovered, adopted)

    notes = []
    if unrecorded := sum(row.get("source_bytes") is None for row in adopted):
        notes.append(
            f"Took {counted(unrecorded, 'sample')} from shards that have no record. Nothing tells which files those "
            "were made from, so each is made again once its video is there."
        )
    adopted_keys = pa.array([row["key"] for row in adopted], pa.string())
    if shards := gone.filter(~pc.field("key").isin(adopted_keys))["shard"].to_pylist():
        notes.append(f"The shards have gone, or are cut short, of {counted(len(shards), 'sample')}: {min(shards)}.")
    suspect = frozenset(row["shard"] for row in adopted if row["key"] in marked)
    return Recovery(recovered, notes, is_tidy=False, suspect=suspect)


def _out_of_reach(manifest: pa.Table, sizes: dict[str, int]) -> pa.Table:
    """The rows whose shards are missing, or end before their samples do."""
    places = manifest.select(["key", "shard", "sample_offset", "sample_bytes"]).filter(pc.field("shard").is_valid())
    keys = [row["key"] for row in places.to_pylist() if body_end(row) > sizes.get(row["shard"], 0)]
    return manifest.filter(pc.field("key").isin(pa.array(keys, pa.string())))


def _adoptable(cache: Location, sizes: dict[str, int], manifest: pa.Table) -> list[Row]:
    """The checked samples in these shards, oldest first, that the manifest is to name. The last for a key counts."""
    stored = manifest.select(["key", "shard", "sample_crc", "processing_version"]).filter(pc.field("shard").is_valid())
    listed = {row["key"]: row for row in stored.to_pylist()}

    def adoptable_in(name: str) -> list[Row]:
        samples = samples_in(cache, name, sizes[name]) or []
        wanted = [row for row in samples if row["key"] not in listed or _supersedes(row, listed[row["key"]])]
        return intact(cache, name, wanted)

    with ThreadPoolExecutor(_SHARD_READERS) as pool:
        latest = {row["key"]: row for rows in pool.map(adoptable_in, sizes) for row in rows}
    return list(latest.values())


def _supersedes(found: Row, listed: Row) -> bool:
    """Whether a shard's sample was made after the manifest's, as when a run was killed before it saved."""
    if found["sample_crc"] == listed["sample_crc"] and found["processing_version"] <= listed["processing_version"]:
        return False
    if found["processing_version"] != listed["processing_version"]:
        return found["processing_version"] > listed["processing_version"]
    return shard_number(found["shard"]) > shard_number(listed["shard"])


def _with_what_was_known(adopted: list[Row], gone: pa.Table) -> list[Row]:
    """A sample that has only moved to another shard keeps its row, which says more than its bytes do."""
    known = {(row["key"], row["sample_crc"]): row for row in gone.to_pylist()}
    return [
        known.get((row["key"], row["sample_crc"]), row) | {name: row[name] for name in STORED.names} for row in adopted
    ]


def _with_adopted(cache: Location, manifest: pa.Table, adopted: list[Row]) -> pa.Table:
    listed = set(manifest["key"].to_pylist())
    manifest = with_samples(manifest, [row for row in adopted if row["key"] in listed])
    defaults = {"dataset": read_record(cache).dataset}
    unlisted = manifest_from_rows(defaults | row for row in adopted if row["key"] not in listed)
    return pa.concat_tables([manifest, unlisted], promote_options="default")


def with_new_times(stored: pa.Table, scan: Scan) -> pa.Table:
    """`stored` with the present time of each file that was only copied or touched, so that its result is kept."""
    old = stored.select(["key", "content_hash", *SOURCE_COLUMNS]).filter(pc.field("content_hash").is_valid())
    both = scan.manifest.select(["key", "path", *SOURCE_COLUMNS]).join(
        old, ["key", "source_bytes"], join_type="inner", right_suffix="_before"
    )
    touched = both.filter(pc.field("source_mtime_ns") != pc.field("source_mtime_ns_before")).to_pylist()

    def is_same(row: Row) -> bool:
        try:
            with (scan.root / row["path"]).open() as file:
                return content_hash(file) == row["content_hash"]
        except (PermissionError, FileNotFoundError):
            return False  # a worker then tries it, and reports this video alone

    with ThreadPoolExecutor(_READERS) as pool:
        same = list(pool.map(lambda row: with_retries(lambda: is_same(row)), touched))
    return with_results(stored, (row for row, kept in zip(touched, same, strict=True) if kept), SOURCE_COLUMNS)
