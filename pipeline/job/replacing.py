"""The samples that a run would replace or do without, and when that takes the user's order."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.text import counted, examples
from ...manifests.merging import changed_videos
from ...manifests.results import RESULT_COLUMNS, as_pending, with_results
from ...manifests.schema import ASSIGNED
from ...manifests.sources import Scan
from ..shards.records import Row
from ..shards.shard import SHARDS_FOLDER
from .discarding import SET_ASIDE_FOLDER
from .manifest_writer import IS_LOST

# Corrections touch a few videos; a wrong source or an absent disk touches most. More than this share is much,
_MUCH_SHARE = 0.1
# but in a small cache, where one shard is more than that, so many samples pass while they are at most half of it.
_FEW_SAMPLES = 20
# So many pass even where they are all, since a cache of one or two videos is somebody trying things out.
_TRIAL_SAMPLES = 2


@dataclass(frozen=True)
class Replacing:
    """Paths by key, for each way in which a sample and its video can be at odds."""

    samples: int  # that the cache has, or had until they were lost
    with_video: int  # those among them whose paths hold a file in this source
    changed: dict[str, str]  # the sample is stored, and the file is not the one it was made from
    unmatched: dict[str, str]  # the sample is stored, and nothing tells whether the file is the one
    lost: dict[str, str]  # the sample is gone or damaged
    irreplaceable: dict[str, str]  # those of the lost whose files have gone or changed
    lost_and_changed: list[str]

    @classmethod
    def of(cls, stored: pa.Table, scan: Scan) -> "Replacing":
        rows = stored.select(["key", "path", "shard", "sample_crc", "source_bytes"])
        differs = pc.field("key").isin(changed_videos(stored, scan))
        present = scan.manifest.select(["key", "status"]).filter(pc.field("status") != "missing")
        has_video = pc.field("key").isin(present["key"].combine_chunks())
        is_matched = pc.field("source_bytes").is_valid()
        lost = rows.filter(IS_LOST)
        differing = rows.filter(differs & ~IS_LOST)
        return cls(
            samples=len(rows) - rows["sample_crc"].null_count,
            with_video=len(rows.filter(pc.field("sample_crc").is_valid() & has_video)),
            changed=_paths(differing.filter(is_matched)),
            unmatched=_paths(differing.filter(~is_matched)),
            lost=_paths(lost),
            irreplaceable=_paths(lost.filter((differs & is_matched) | ~has_video)) if len(lost) else {},
            lost_and_changed=lost.filter(differs)["key"].to_pylist(),
        )

    def refuse_unless_slight(self, cache: Location, scan: Scan, *, is_usual_source: bool) -> None:
        """Raise if the run would replace much of the cache, or give up a sample that it cannot make again.

        Args:
            cache: For the messages.
            scan: The source that the run was given.
            is_usual_source: Whether it lies where the last run's did. One elsewhere gets no benefit of the doubt.
        """
        doubted = self.changed if is_usual_source else self.changed | self.unmatched
        is_trial = is_usual_source and len(doubted) <= _TRIAL_SAMPLES
        # Only the samples that have a file here tell whose source it is: a small dataset may meet a large cache.
        if _is_much(len(doubted), of=self.with_video) and not is_trial:
            raise AvshardsError(
                f"Nothing was changed: of the {counted(self.samples, 'sample')} in {cache}, {len(doubted):,} would "
                f"be replaced, since their videos in {scan.root} differ or cannot be compared: "
                f"{examples(doubted.values())}. Give the cache's own source, or a new cache, or add --replace."
            )

        restore = f"Put them back in {cache / SHARDS_FOLDER} (see {SET_ASIDE_FOLDER}/ too), or let a copy finish"
        if self.irreplaceable:
            samples = counted(len(self.irreplaceable), "sample")
            raise AvshardsError(
                f"Nothing was changed: shards are missing or damaged, with {samples} whose videos have gone or "
                f"changed: {examples(self.irreplaceable.values())}. {restore}; or add --replace to go on without them."
            )
        if _is_much(len(self.lost), of=self.samples) and len(self.lost) > _TRIAL_SAMPLES:
            raise AvshardsError(
                f"Nothing was changed: shards are missing or damaged, with {len(self.lost):,} of the cache's "
                f"{counted(self.samples, 'sample')}. {restore}; or add --replace to make them again."
            )

    def without_given_up(self, stored: pa.Table) -> pa.Table:
        """`stored` with no trace of the lost samples that no file matches. Another video takes no split from one."""
        stored = with_results(stored, as_pending(self.irreplaceable))
        stored = with_results(stored, as_pending(self.lost_and_changed))
        other_videos = self.irreplaceable.keys() & self.lost_and_changed
        return with_results(stored, as_pending(other_videos), (*RESULT_COLUMNS, *ASSIGNED.names))

    def kept_notes(self, failures: list[Row]) -> list[str]:
        """Tells of the `failures` that left a changed video with its old sample."""
        paths = self.changed | self.unmatched
        kept = [failure for failure in failures if failure["key"] in paths]
        if not kept:
            return []
        return [
            f"Kept the old samples of {counted(len(kept), 'video')} whose files differ and now fail, such as "
            f"{paths[kept[0]['key']]!r}: {kept[0]['error']}. Each run tries them again; put the files right or remove "
            "them, or add --replace to set those samples aside."
        ]


def _is_much(count: int, *, of: int) -> bool:
    return count > of / 2 or count > max(_FEW_SAMPLES, of * _MUCH_SHARE)


def _paths(rows: pa.Table) -> dict[str, str]:
    return dict(zip(rows["key"].to_pylist(), rows["path"].to_pylist(), strict=True))
