"""Deciding what a build will do, from what the cache holds and what the source offers. Nothing is written."""

import dataclasses
import importlib.metadata
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...core.settings import Given, differences, settings_from
from ...core.storage import Location, Place
from ...core.torch_addons import check_addon
from ...manifests.datasets.settings import ScanSettings
from ...manifests.merging import merge_scan
from ...manifests.results import SOURCE_COLUMNS, as_pending, has_key_in, overlay, with_results
from ...manifests.scanning import scan_for_cache
from ...manifests.schema import USABLE_STATUSES
from ...manifests.sources import Scan
from ...manifests.store import CACHE_FILE, CacheRecord, read_record
from ..perturb.columns import with_perturbations
from ..settings import PreprocessSettings
from ..shards.records import has_records
from ..shards.shard import LABEL_COLUMNS
from .ordering import videos_to_process
from .outdated import outdated_samples
from .recovery import Recovery, recover_manifest, with_new_times
from .replacing import Replacing
from .settings import Cause, JobSettings

# The libraries that decide what a sample holds. `cache.json` records their versions.
_LIBRARIES = ("avshards", "av", "facenet-pytorch", "opencv-python-headless", "simplejpeg", "torch", "torchaudio")


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    """What the user asked for. `preprocess` describes each field."""

    source: Place
    cache: Location
    settings: PreprocessSettings | Given[PreprocessSettings] | None = None
    scan_settings: ScanSettings | Given[ScanSettings] | None = None
    job: JobSettings = JobSettings()
    show_progress: bool = False


@dataclass(frozen=True, kw_only=True)
class BuildPlan:
    """What a build has found, and what it is going to do."""

    request: BuildRequest
    recovery: Recovery  # what the cache holds
    scan: Scan  # what the source offers
    replacing: Replacing  # where the two are at odds
    settings: PreprocessSettings  # that samples are made with
    record: CacheRecord  # the new `cache.json`
    earlier_manifest: pa.Table  # the cache's rows, before the scan was merged in
    manifest: pa.Table  # and after
    audio_notes: list[str]
    videos: pa.Table  # the rows to process, in order
    keys_to_redo: set[str]  # of the videos that have a sample and need a new one
    num_unrenewable: int  # outdated samples that the user wants made again, and whose videos have gone


def plan_build(request: BuildRequest) -> BuildPlan:
    """Compare the cache with its source, and choose the videos to process. The caller holds the writer lock.

    Raises:
        AvshardsError: The source or the settings do not fit the cache, or the build would put samples at risk.
    """
    cache = request.cache
    job = request.job
    old_record = read_record(cache) if (cache / CACHE_FILE).exists() else None
    recovery = recover_manifest(cache)
    scan, record = scan_for_cache(request.source, cache, request.scan_settings, lambda: recovery.manifest)
    if scan.manifest["identity"].null_count:
        check_addon("torchvision")  # needed to group these videos by face, which would fail only after hours of work

    has_samples = _has_samples(cache, recovery.manifest)
    settings = _choose_settings(request, old_record, scan, has_samples=has_samples)
    record = dataclasses.replace(record, settings=dataclasses.asdict(settings))
    if not has_samples:
        record = dataclasses.replace(record, libraries=_library_versions())

    retry = job.retry
    if settings != _settings_of(old_record):
        retry = ("all",)  # a video that failed under other settings may succeed under these
    earlier_manifest = _with_failures_pending(recovery.manifest, retry)
    earlier_manifest = with_new_times(earlier_manifest, scan)

    replacing = Replacing.of(earlier_manifest, scan)
    if not job.replace:
        is_usual_source = old_record is None or old_record.source_root == record.source_root
        replacing.refuse_unless_slight(cache, scan, is_usual_source=is_usual_source)
    earlier_manifest = replacing.without_given_up(earlier_manifest)
    manifest, audio_notes = describe_videos(earlier_manifest, scan, settings)

    keys_to_redo = replacing.differing_keys
    num_unrenewable = 0
    if job.renews_outdated:
        outdated = outdated_samples(manifest, scan)
        keys_to_redo = keys_to_redo.union(outdated.renewable["key"].to_pylist())
        num_unrenewable = len(outdated.without_video)
    videos = videos_to_process(manifest, limit=job.limit, again=keys_to_redo)

    return BuildPlan(
        request=request,
        recovery=recovery,
        scan=scan,
        replacing=replacing,
        settings=settings,
        record=record,
        earlier_manifest=earlier_manifest,
        manifest=manifest,
        audio_notes=audio_notes,
        videos=_as_scanned(videos, replacing.differing_keys, scan),
        keys_to_redo=keys_to_redo,
        num_unrenewable=num_unrenewable,
    )


def describe_videos(stored: pa.Table, scan: Scan, settings: PreprocessSettings) -> tuple[pa.Table, list[str]]:
    """Merge into `stored` all that the source and the settings say of each video.

    Returns:
        The manifest, and notes on the audio labels if those were derived.
    """
    manifest = with_perturbations(merge_scan(stored, scan), settings)
    if not scan.settings.derive_audio_labels:
        return manifest, []
    from ..people.audio_labels import derive_audio_labels  # loads PyAV

    return derive_audio_labels(manifest, scan.root)


def _has_samples(cache: Location, manifest: pa.Table) -> bool:
    """Whether samples were ever stored. A record without its shard counts, since the shard may yet come back."""
    return manifest["sample_crc"].null_count < len(manifest) or has_records(cache)


def _choose_settings(
    request: BuildRequest, old_record: CacheRecord | None, scan: Scan, *, has_samples: bool
) -> PreprocessSettings:
    """The cache's own settings, but for those asked. Raises if it holds samples that were made with others."""
    asked = request.settings
    given = Given.of(PreprocessSettings, asked)
    if scan.cropped and isinstance(asked, PreprocessSettings) and not asked.cropped:
        given = given.without("cropped")  # an object's default does not overrule what is known of the dataset

    stored = _settings_of(old_record)
    own = stored or PreprocessSettings()
    if has_samples:
        changes = differences(own, given.over(own))
        if changes:
            raise AvshardsError(
                f"{request.cache} was built with other settings: {'; '.join(changes)}. "
                "Leave those out, or give a new cache."
            )
        return own

    is_first_build = stored is None
    is_other_dataset = old_record is not None and old_record.dataset != scan.dataset
    if scan.cropped and (is_first_build or is_other_dataset):
        own = dataclasses.replace(own, cropped=True)
    return given.over(own)


def _settings_of(record: CacheRecord | None) -> PreprocessSettings | None:
    """The settings of the last build, or None for a cache that is new or only scanned."""
    if record is None or record.settings is None:
        return None
    return settings_from(PreprocessSettings, record.settings)


def _library_versions() -> dict[str, str]:
    """The version of each of `_LIBRARIES` that is installed."""
    versions = {}
    for name in _LIBRARIES:
        for package in importlib.metadata.distributions(name=name):
            versions[package.name] = package.version
    return versions


def _with_failures_pending(manifest: pa.Table, causes: tuple[Cause, ...]) -> pa.Table:
    """`manifest` with the videos that failed for these causes pending again."""
    if "all" in causes:
        is_retried = ~pc.field("status").isin(USABLE_STATUSES)
    else:
        is_retried = pc.field("status").isin(pa.array(causes, pa.string()))
    retried_keys = manifest.filter(is_retried)["key"].to_pylist()
    return with_results(manifest, as_pending(retried_keys))


def _as_scanned(videos: pa.Table, keys: set[str], scan: Scan) -> pa.Table:
    """`videos` in which the rows of `keys` describe the present files, and not their old samples."""
    if not keys:
        return videos
    files = scan.manifest.select(["key", "official_split", *LABEL_COLUMNS, *SOURCE_COLUMNS])
    return overlay(videos, files.filter(has_key_in(keys)))
