"""Finding the work that earlier runs have done, however they ended."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from ...manifests.errors import AvshardsError
from ...manifests.scanning import Scan
from ...manifests.schema import FIRST_PROCESSING_VERSION, manifest_from_rows
from ...manifests.storage import Location, with_retries
from ...manifests.store import MANIFEST_FILE, read_manifest
from ..hashing import content_hash
from .ledger import RESULT_COLUMNS, SOURCE_COLUMNS, as_pending, with_results
from .records import RECORDS_FOLDER, Row, committed_rows, shard_number, shard_sizes

_READERS = 16


def recover_manifest(cache: Location) -> tuple[pa.Table, list[str]]:
    """The stored manifest, with the shards committed since it was saved and without those that have gone."""
    sizes, notes = shard_sizes(cache), []
    if (cache / MANIFEST_FILE).exists():
        manifest = read_manifest(cache)
    elif sizes and not (cache / RECORDS_FOLDER).list():
        raise AvshardsError(f"{cache} has shards, but neither {MANIFEST_FILE} nor {RECORDS_FOLDER}/; restore either.")
    else:
        manifest = manifest_from_rows([])

    named = set(pc.unique(manifest["shard"]).drop_null().to_pylist())
    if gone := sorted(named - sizes.keys()):
        keys = manifest.filter(pc.field("shard").isin(gone))["key"].to_pylist()
        manifest = with_results(manifest, as_pending(keys))
        notes.append(
            f"{len(keys):,} videos are pending again, since {len(gone):,} shards have gone, such as {gone[0]}."
        )

    if unnamed := [name for name in sizes if name not in named and shard_number(name) >= 0]:
        with ThreadPoolExecutor(_READERS) as pool:
            records = pool.map(lambda name: with_retries(lambda: committed_rows(cache, name, sizes[name])), unnamed)
            found = {row["key"]: row for rows in records for row in rows}  # the newest shard counts
        listed = {row["key"]: row for row in manifest.select(["key", "status", "processing_version"]).to_pylist()}
        adopted = (row for key, row in found.items() if key in listed and _supersedes(row, listed[key]))
        manifest = with_results(manifest, adopted, RESULT_COLUMNS + SOURCE_COLUMNS)
        unlisted = manifest_from_rows(row for key, row in found.items() if key not in listed)
        manifest = pa.concat_tables([manifest, unlisted], promote_options="default")
    return manifest, notes


def _supersedes(committed: Row, listed: Row) -> bool:
    """Whether a shard's row is to replace the manifest's, which has no sample or an outdated one."""
    if listed["status"] != "ok":
        return True
    return committed["processing_version"] > (listed["processing_version"] or FIRST_PROCESSING_VERSION)


def with_new_times(stored: pa.Table, scan: Scan) -> pa.Table:
    """`stored` with the present time of each file that was only copied or touched, so that its result is kept."""
    old = stored.select(["key", "content_hash", *SOURCE_COLUMNS]).filter(pc.field("content_hash").is_valid())
    both = scan.manifest.select(["key", "path", *SOURCE_COLUMNS]).join(
        old, ["key", "source_bytes"], join_type="inner", right_suffix="_before"
    )
    touched = both.filter(pc.field("source_mtime_ns") != pc.field("source_mtime_ns_before")).to_pylist()

    def is_same(row: Row) -> bool:
        with (scan.root / row["path"]).open() as file:
            return content_hash(file) == row["content_hash"]

    with ThreadPoolExecutor(_READERS) as pool:
        same = list(pool.map(lambda row: with_retries(lambda: is_same(row)), touched))
    return with_results(stored, (row for row, kept in zip(touched, same, strict=True) if kept), SOURCE_COLUMNS)
