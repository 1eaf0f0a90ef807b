"""How a manifest's split was made. The record lies in the Parquet metadata, so it is written with the split itself."""

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

_RECORD_KEY = b"avshards.split"


@dataclass(frozen=True)
class SplitRecord:
    """The settings that made a split, by which it is also extended when videos are added."""

    policy: Literal["strict", "paper", "official", "imported"] = "strict"
    seed: int = 0
    shares: str | None = None  # as in SplitSettings; None is the default
    official: bool = True  # whether the dataset's own split, where it has one, is followed

    @property
    def admits_no_new_leaks(self) -> bool:
        """Whether a video that would leak in any way is left out. An imported split keeps only its lists' own leaks."""
        return self.policy in ("strict", "imported")


def split_record(manifest: pa.Table) -> SplitRecord | None:
    """The record of a manifest's split, or None where it has none."""
    metadata = manifest.schema.metadata or {}
    stored = metadata.get(_RECORD_KEY)
    if not stored:
        return None
    return SplitRecord(**json.loads(stored))


def with_record(manifest: pa.Table, record: SplitRecord) -> pa.Table:
    """`manifest` with `record` in place of any earlier one."""
    metadata = manifest.schema.metadata or {}
    return manifest.replace_schema_metadata(metadata | {_RECORD_KEY: json.dumps(asdict(record))})


def split_policy(manifest: pa.Table) -> str | None:
    """The policy that made a manifest's split, or None where no split is recorded."""
    record = split_record(manifest)
    return record.policy if record else None


def split_fingerprint(manifest: pa.Table) -> str:
    """Identify a split, so that two people can tell whether they have the same one.

    Args:
        manifest: The videos, with the columns `key` and `split`. Those without a split do not count.

    Returns:
        Sixteen hex digits, equal for two manifests that put the same videos in the same splits, in any order.
    """
    lines = pc.binary_join_element_wise(manifest["key"], manifest["split"], "=")
    text = "\n".join(lines.drop_null().sort().to_pylist())
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
