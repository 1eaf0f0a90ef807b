"""The whole job: scan, process, group by face, split. Running it again resumes."""

import dataclasses
import importlib.metadata
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...core.settings import Given, differences, settings_from
from ...core.storage import Location, Place
from ...core.torch_addons import check_addon
from ...manifests.datasets.settings import ScanSettings
from ...manifests.results import as_pending, overlay, with_results
from ...manifests.scanning import Scan, merge_notes, merge_scan, scan_for_cache, without_moved
from ...manifests.splits.assign import extend_split
from ...manifests.store import CACHE_FILE, CacheRecord, cache_lock, read_record, write_record
from ..cluster.connection import ray_session
from ..people.grouping import group_by_face
from ..people.stored_subjects import with_subjects
from ..perturb.columns import with_perturbations
from ..settings import PreprocessSettings
from ..shards.records import has_records
from ..shards.shard import LABEL_COLUMNS
from .compaction import remove_half_written, tidy_shards
from .discarding import set_aside_notes
from .manifest_writer import SOURCE_COLUMNS, Ledger
from .ordering import videos_to_process
from .outdated import outdated_samples, version_notes, would_mix
from .progress import Progress
from .recovery import recover_manifest, with_new_times
from .replacing import Replacing
from .settings import JobSettings
from .summary import Summary

# Those that decide what a sample holds.
_LIBRARIES = ("avshards", "av", "facenet-pytorch", "opencv-python-headless", "simplejpeg", "torch", "torchaudio")

logger = logging.getLogger(__name__)


def preprocess(
    source: Place,
    cache: Place,
    *,
    settings: PreprocessSettings | Given[PreprocessSettings] | None = None,
    scan_settings: ScanSettings | Given[ScanSettings] | None = None,
    job_settings: JobSettings | None = None,
    progress: bool = False,
    process: Callable[..., Any] | None = None,
) -> Summary:
    """Bring `cache` up to date with `source`. Ray starts only if a video is pending; an open session is used.

    Args:
        source: A dataset as released, a CSV or Parquet list, or a folder of videos.
        cache: A folder or an `s3://` prefix.
        settings: What is stored. Without them a cache goes on with its own, and once it has samples it refuses others.
        scan_settings: How the source is read. The cache remembers these too.
        job_settings: How this run goes about it.
        progress: Whether to show a bar.
        process: Takes the place of `process_video` on the workers.
    """
    check_addon("torchaudio")
    location, job = Location.of(cache), job_settings or JobSettings()
    with cache_lock(location) as lease:
        before = read_record(location) if (location / CACHE_FILE).exists() else None
        recovery = recover_manifest(location)
        stored = recovery.manifest
        scan, record = scan_for_cache(source, location, scan_settings, lambda: stored)
        if scan.manifest["identity"].null_count:  # such videos are grouped by face, after all the processing
            check_addon("torchvision")
        # A record without its shard tells of samples that may yet come back, and must then fit the settings.
        has_samples = stored["sample_crc"].null_count < len(stored) or has_records(location)
        chosen = _choose_settings(location, before, scan, settings, has_samples=has_samples)
        libraries = record.libraries if has_samples else _library_versions()
        record = dataclasses.replace(record, settings=dataclasses.asdict(chosen), libraries=libraries)

        # A video that failed under other settings may succeed under these.
        stored = _reopen(stored, job.retry if chosen == _settings_of(before) else ("all",))
        stored = with_new_times(stored, scan)
        replacing = Replacing.of(stored, scan)
        if not job.replace:
            is_usual_source = before is None or before.source_root == record.source_root
            replacing.refuse_unless_slight(location, scan, is_usual_source=is_usual_source)
        stored = replacing.without_given_up(stored)
        manifest, audio_notes = _described(stored, scan, chosen)

        ledger = Ledger(location, manifest, lease)
        write_record(location, record)
        ledger.save()
        remove_half_written(location)

        renewing = "outdated" in job.retry
        renewable, without_video = outdated_samples(manifest, scan)
        outdated = set(renewable["key"].to_pylist()) if renewing else set()
        differing = replacing.changed.keys() | replacing.unmatched.keys()
        again = outdated | differing
        videos = _as_scanned(videos_to_process(manifest, limit=job.limit, again=again), differing, scan)
        if len(videos) and not renewing and would_mix(manifest):
            logger.warning("This avshards makes samples otherwise than the one that began %s.", location)
        with ledger.keeping_samples(again, yielding=differing if job.replace else ()) as failures:
            workers, seconds = _process(videos, scan, chosen, ledger, job, progress, process)
        if differing:  # their rows stood as they were until now
            manifest, audio_notes = _described(ledger.manifest, scan, chosen)
            ledger.replace(manifest)

        manifest, subject_notes = with_subjects(location, ledger.manifest, progress=progress)
        manifest, face_notes = group_by_face(location, manifest, weights=job.face_weights, progress=progress)
        split = extend_split(manifest)
        notes = scan.notes + recovery.notes + audio_notes + subject_notes + face_notes + split.notes
        # Only now, so that a moved video has taken its old row's split, as any identical copy does.
        manifest = without_moved(split.manifest, scan)
        ledger.replace(manifest)
        if moved := len(split.manifest) - len(manifest):
            notes += [f"{moved:,} videos were moved or renamed, and are now stored under their new paths alone."]
            stored = stored.filter(pc.field("key").isin(manifest["key"].combine_chunks()))
        # Only now, so that every replacement is stored before its old sample goes.
        if len(videos) or not recovery.is_tidy_for(manifest):
            notes += tidy_shards(ledger, suspect=recovery.suspect)
            remove_half_written(location)
        ledger.forget_replaced()

        still_outdated = [failure for failure in failures if failure["key"] not in differing]
        notes += merge_notes(stored, scan) + version_notes(ledger.manifest, scan, still_outdated)
        notes += replacing.kept_notes(failures) + set_aside_notes(location)
    pending = manifest.filter(pc.field("status") == "pending")
    unfinished = len(pending.filter(pc.field("key").isin(videos["key"].combine_chunks())))
    not_renewed = len(failures) + (len(without_video) if renewing else 0)
    return Summary(ledger.manifest, len(videos) - unfinished, seconds, workers, unfinished, notes, not_renewed)


def _described(stored: pa.Table, scan: Scan, settings: PreprocessSettings) -> tuple[pa.Table, list[str]]:
    """`stored` with all that the source and the settings say of each video, and notes for the user."""
    manifest = with_perturbations(merge_scan(stored, scan), settings)
    if not scan.settings.derive_audio_labels:
        return manifest, []
    from ..people.audio_labels import derive_audio_labels

    return derive_audio_labels(manifest, scan.root)


def _as_scanned(videos: pa.Table, keys: set[str], scan: Scan) -> pa.Table:
    """`videos` in which the rows of `keys` describe the present files, and not their old samples."""
    if not keys:
        return videos
    files = scan.manifest.select(["key", "official_split", *LABEL_COLUMNS, *SOURCE_COLUMNS])
    return overlay(videos, files.filter(pc.field("key").isin(list(keys))))


def _process(
    videos: pa.Table,
    scan: Scan,
    settings: PreprocessSettings,
    ledger: Ledger,
    job: JobSettings,
    show_progress: bool,
    process: Callable[..., Any] | None,
) -> tuple[int, float]:
    """Returns the number of workers, and the seconds from Ray being ready to the last shard being written."""
    if not len(videos):
        return 0, 0.0
    with ray_session(job.address, workers=job.workers):
        from .dispatch import Dispatcher
        from .nodes import check_nodes
        from .tasks import Work

        started = time.monotonic()
        work = Work(scan.root, settings, job.device, process)
        check_nodes(ledger.lease.file, work.root / videos["path"][0].as_py(), job)
        batches = videos.select(["key", "dataset", "official_split", *LABEL_COLUMNS, *SOURCE_COLUMNS]).to_batches(1024)
        rows = (row for batch in batches for row in batch.to_pylist())
        # Videos that failed before are expected to fail again.
        progress = Progress(len(videos), give_up_after=0 if job.retry else job.give_up_after, shown=show_progress)
        dispatcher = Dispatcher(rows, work, ledger, job, progress)
        try:
            with progress.bar:
                dispatcher.run()
        except BaseException:
            with suppress(OSError, AvshardsError):  # the next run finds the shards by their records
                ledger.save_once()
            raise
        seconds = time.monotonic() - started
        ledger.save()
    return dispatcher.slots, seconds


def _choose_settings(
    cache: Location,
    before: CacheRecord | None,
    scan: Scan,
    asked: PreprocessSettings | Given[PreprocessSettings] | None,
    *,
    has_samples: bool,
) -> PreprocessSettings:
    """The cache's own settings, but for those asked. Raises if it holds samples that were made with others."""
    given = Given.of(PreprocessSettings, asked)
    if scan.cropped and isinstance(asked, PreprocessSettings) and not asked.cropped:
        given = given.without("cropped")  # an object's default does not overrule what is known of the dataset

    stored = _settings_of(before)
    own = stored or PreprocessSettings()
    if has_samples:
        if changes := differences(own, given.over(own)):
            raise AvshardsError(
                f"{cache} was built with other settings: {'; '.join(changes)}. Leave those out, or give a new cache."
            )
        return own
    is_new_dataset = stored is None or (before is not None and before.dataset != scan.dataset)
    if scan.cropped and is_new_dataset:
        own = dataclasses.replace(own, cropped=True)
    return given.over(own)


def _settings_of(record: CacheRecord | None) -> PreprocessSettings | None:
    """None for a cache that is new or only scanned."""
    if record is None or record.settings is None:
        return None
    return settings_from(PreprocessSettings, record.settings)


def _library_versions() -> dict[str, str]:
    found = (package for name in _LIBRARIES for package in importlib.metadata.distributions(name=name))
    return {package.name: package.version for package in found}


def _reopen(manifest: pa.Table, causes: tuple[str, ...]) -> pa.Table:
    """`manifest` with the videos that failed for these causes pending again."""
    status = pc.field("status")
    chosen = ~status.isin(["ok", "pending", "missing"]) if "all" in causes else status.isin(pa.array(causes, "string"))
    return with_results(manifest, as_pending(manifest.filter(chosen)["key"].to_pylist()))
