"""What recovery, compaction and discarding share in comparing `shards/` with the manifest."""

import pyarrow as pa

from ..shards.records import shard_number

# The threads that read shards side by side. They are few, since each holds a part of a sample in memory, or the list
# of members of a shard that has no record.
SHARD_READERS = 4


def shards_named_in(manifest: pa.Table) -> set[str]:
    """The shards in which the manifest has at least one sample."""
    return set(manifest["shard"].unique().drop_null().to_pylist())


def is_built_shard(name: str) -> bool:
    """Whether a build gave a file this name. Any other tar in `shards/` is the user's, and is left alone."""
    return shard_number(name) >= 0
