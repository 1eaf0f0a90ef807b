"""What a study needs to know of its caches, with the digests that tell whether one has changed."""

import re
from dataclasses import dataclass

import pyarrow as pa

from ...core.digests import digest_of
from ...core.errors import AvshardsError
from ...core.settings import defining_values, settings_from
from ...core.storage import Location
from ...manifests.protocols import list_protocols, select
from ...manifests.schema import ADDED_COLUMNS, Split, without_added_columns
from ...manifests.splits.record import split_policy
from ...manifests.store import CacheRecord, read_manifest, read_record
from ...manifests.subjects import has_bystander_videos, lacking_subjects
from ...pipeline.settings import PreprocessSettings
from ..loader.rates import choose_audio_format

# Two builds of the same cache differ in these, so no digest counts them.
# A result may depend on any other column, if only through an SQL condition.
_INCIDENTAL_COLUMNS = ["shard", "sample_offset", "processing_s", "source_mtime_ns", "error"]


@dataclass(frozen=True)
class StudiedCache:
    """A cache that a study trains or tests on."""

    location: Location
    name: str  # in tables
    dataset: str
    policy: str | None  # of its split
    videos: int
    protocols: tuple[str, ...]
    sample_rate: int | None  # that a model trained on it takes by default
    tells_subjects: bool  # of every sample
    has_bystander_videos: bool  # with one subject among several faces
    digest: str  # of its settings, and of the columns that the first release had
    added_digests: tuple[tuple[str, str], ...]  # the name and digest of each later column

    def digests_for(self, where: str | None) -> list[str]:
        """The digests on which a result depends, given the SQL condition that chose its videos.

        A column that was added after the first release counts only where the condition names it. So a release that
        adds one leaves the folders of earlier studies their names.
        """
        words = re.findall(r"\w+", (where or "").lower())
        of_named_columns = [digest for column, digest in self.added_digests if column in words]
        return [self.digest, *of_named_columns]


def read_caches(locations: list[Location]) -> list[StudiedCache]:
    """Describe the caches at `locations`.

    Raises:
        AvshardsError: One is not a cache, or has no video to train on.
    """
    records = [read_record(location) for location in locations]
    names = _distinct_names(locations)
    return [
        _read_cache(location, record, name) for location, record, name in zip(locations, records, names, strict=True)
    ]


def _distinct_names(locations: list[Location]) -> list[str]:
    """The folders' names, or their whole paths where two names are the same."""
    names = [location.name for location in locations]
    if len(set(names)) == len(names):
        return names
    return [str(location) for location in locations]


def _read_cache(location: Location, record: CacheRecord, name: str) -> StudiedCache:
    manifest = read_manifest(location)
    training_videos = select(manifest, split=Split.TRAIN)
    if not len(training_videos):
        raise AvshardsError(f"{location} has no video in the split train; see `avshards split`.")
    policy = split_policy(manifest)
    sorted_manifest = manifest.sort_by("key")
    return StudiedCache(
        location=location,
        name=name,
        dataset=record.dataset,
        policy=policy,
        videos=len(manifest),
        protocols=tuple(protocol.name for protocol in list_protocols(manifest)),
        sample_rate=choose_audio_format(training_videos).sample_rate,
        tells_subjects=not len(lacking_subjects(manifest)),
        has_bystander_videos=has_bystander_videos(manifest),
        digest=_cache_digest(record, policy, sorted_manifest),
        added_digests=tuple((column, digest_of(sorted_manifest.select([column]))) for column in ADDED_COLUMNS),
    )


def _cache_digest(record: CacheRecord, policy: str | None, sorted_manifest: pa.Table) -> str:
    """A digest that a copied or rebuilt cache shares, and that any change to its videos or its split alters."""
    preprocessing = record.settings  # a cache that is only scanned has none
    if preprocessing:
        preprocessing = defining_values(settings_from(PreprocessSettings, preprocessing))
    defining_columns = without_added_columns(sorted_manifest).drop_columns(_INCIDENTAL_COLUMNS)
    return digest_of(preprocessing, policy, defining_columns)
