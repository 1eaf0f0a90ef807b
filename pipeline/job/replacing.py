"""The samples that a run would replace or do without, and when that takes the user's order.

Corrections touch a few videos, whereas a wrong source or an absent disk touches most. So a run goes on by itself where
few samples are at odds with their videos. Where many are, or where one would be gone for good, it stops before it has
written anything, and asks for `--replace`.
"""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.text import counted, examples
from ...manifests.merging import changed_videos
from ...manifests.results import (
    HAS_HAD_SAMPLE,
    IS_LOST,
    RESULT_COLUMNS,
    as_pending,
    has_key_in,
    has_video_in,
    with_results,
)
from ...manifests.schema import ASSIGNED
from ...manifests.sources import Scan
from ..shards.shard import SHARDS_FOLDER
from .discarding import SET_ASIDE_FOLDER
from .manifest_writer import FailedReplacement

# More than this share of a cache's samples is many.
_MANY_SHARE = 0.1
# In a small cache one shard is more than that share, so this number is still few while it is at most half the cache.
_FEW_SAMPLES = 20
# This number passes even where it is the whole cache, since one or two videos are somebody trying things out.
_TRIAL_SAMPLES = 2

PathsByKey = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Replacing:
    """The ways in which a cache's samples and a source's videos are at odds."""

    num_samples: int  # that the cache has, or had until they were lost
    num_with_video: int  # those among them whose paths hold a file in this source

    # The sample is stored, and:
    changed: PathsByKey  # the file is not the one that it was made from
    unmatched: PathsByKey  # it came from a shard without a record, so nothing tells whether the file is the one

    # The sample has gone or is damaged:
    lost: PathsByKey
    irreplaceable: PathsByKey  # those of the lost whose files have gone or changed
    lost_and_differing: set[str]  # the keys of those whose files are there, and are changed or unmatched

    @classmethod
    def of(cls, stored: pa.Table, scan: Scan) -> Self:
        """Compare the manifest `stored` with the files that `scan` found."""
        rows = stored.select(["key", "path", "shard", "sample_crc", "source_bytes"])
        has_video = has_video_in(scan.manifest)
        differs = has_key_in(changed_videos(stored, scan))
        has_known_origin = pc.field("source_bytes").is_valid()

        differing = rows.filter(differs & ~IS_LOST)
        lost = rows.filter(IS_LOST)
        irreplaceable = {}
        if len(lost):  # the filter goes through all the source's keys, even for no rows
            irreplaceable = _paths(lost.filter((differs & has_known_origin) | ~has_video))
        return cls(
            num_samples=len(rows) - rows["sample_crc"].null_count,
            num_with_video=len(rows.filter(HAS_HAD_SAMPLE & has_video)),
            changed=_paths(differing.filter(has_known_origin)),
            unmatched=_paths(differing.filter(~has_known_origin)),
            lost=_paths(lost),
            irreplaceable=irreplaceable,
            lost_and_differing=set(lost.filter(differs)["key"].to_pylist()),
        )

    @property
    def differing_keys(self) -> set[str]:
        """The videos whose stored samples are not known to be of their present files, and so are made again."""
        return self.changed.keys() | self.unmatched.keys()

    def refuse_unless_slight(self, cache: Location, scan: Scan, *, is_usual_source: bool) -> None:
        """Stop a run that would replace much of the cache, or give up a sample that it cannot make again.

        Args:
            cache: For the messages.
            scan: The source that the run was given.
            is_usual_source: Whether it lies where the last run's did. One elsewhere gets no benefit of the doubt.

        Raises:
            AvshardsError: Going on takes `--replace`.
        """
        self._refuse_many_changed(cache, scan, is_usual_source=is_usual_source)
        self._refuse_losses(cache)

    def without_given_up(self, stored: pa.Table) -> pa.Table:
        """`stored` with no trace of the lost samples that no file matches."""
        stored = with_results(stored, as_pending(self.irreplaceable.keys() | self.lost_and_differing))
        # Another video has taken the name of each of these, and must not inherit its split.
        taken_over = self.irreplaceable.keys() & self.lost_and_differing
        return with_results(stored, as_pending(taken_over), (*RESULT_COLUMNS, *ASSIGNED.names))

    def kept_notes(self, failures: list[FailedReplacement]) -> list[str]:
        """Tell of the videos among `differing_keys` that have failed, and so kept their old samples."""
        if not failures:
            return []
        example = failures[0]
        paths = self.changed | self.unmatched
        return [
            f"Kept the old samples of {counted(len(failures), 'video')} whose files differ and now fail, such as "
            f"{paths[example.key]!r}: {example.error}. Each run tries them again; put the files right or remove "
            "them, or add --replace to set those samples aside."
        ]

    def _refuse_many_changed(self, cache: Location, scan: Scan, *, is_usual_source: bool) -> None:
        if is_usual_source:
            doubted = self.changed
            if len(doubted) <= _TRIAL_SAMPLES:
                return
        else:
            doubted = self.changed | self.unmatched
        # Only the samples that have a file here tell whose source it is: a small dataset may meet a large cache.
        if _is_many(len(doubted), among=self.num_with_video):
            raise AvshardsError(
                f"Nothing was changed: of the {counted(self.num_samples, 'sample')} in {cache}, {len(doubted):,} "
                f"would be replaced, since their videos in {scan.root} differ or cannot be compared: "
                f"{examples(doubted.values())}. Give the cache's own source, or a new cache, or add --replace."
            )

    def _refuse_losses(self, cache: Location) -> None:
        restore = f"Put them back in {cache / SHARDS_FOLDER} (see {SET_ASIDE_FOLDER}/ too), or let a copy finish"
        if self.irreplaceable:
            samples = counted(len(self.irreplaceable), "sample")
            raise AvshardsError(
                f"Nothing was changed: shards are missing or damaged, with {samples} whose videos have gone or "
                f"changed: {examples(self.irreplaceable.values())}. {restore}; or add --replace to go on without them."
            )
        if len(self.lost) > _TRIAL_SAMPLES and _is_many(len(self.lost), among=self.num_samples):
            raise AvshardsError(
                f"Nothing was changed: shards are missing or damaged, with {len(self.lost):,} of the cache's "
                f"{counted(self.num_samples, 'sample')}. {restore}; or add --replace to make them again."
            )


def _is_many(count: int, *, among: int) -> bool:
    is_most = count > among / 2
    is_large_share = count > _FEW_SAMPLES and count > among * _MANY_SHARE
    return is_most or is_large_share


def _paths(rows: pa.Table) -> PathsByKey:
    return dict(zip(rows["key"].to_pylist(), rows["path"].to_pylist(), strict=True))
