"""Bringing a cache up to date with its source: the steps of a build, in order.

A build holds the cache's writer lock throughout, and goes through these steps:

1. Plan (`planning.py`). Find out what the cache holds and what the source offers, and choose the videos to process.
   Nothing is written, so a build that is refused leaves the cache as it was.
2. Save `cache.json` and the manifest, in which each video that has yet to be processed is pending.
3. Process (`processing.py`). Ray's workers turn videos into samples, and write those into new shards.
4. Group unnamed people by face, and give each new video a split.
5. Compact (`compaction.py`). Take out of `shards/` whatever the manifest no longer names.

There is no separate way to resume, since every build starts by finding the work that is done. A shard appears whole or
not at all, its record follows it, and the manifest learns of it at its next save. So wherever a build is killed, the
shards are at worst ahead of the manifest, and the next build takes their samples in (`recovery.py`). Only the videos
that were not yet in a shard are processed again.

A shard may be the only copy of its samples, since users remove their sources. So steps 1 to 4 only add shards, and
step 5 deletes one only after it has checked a copy or a replacement of every sample in it (`discarding.py`).
"""

import logging
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...core.lock import Lease
from ...core.settings import Given
from ...core.storage import Location, Place
from ...core.torch_addons import check_addon
from ...manifests.datasets.settings import ScanSettings
from ...manifests.merging import merge_notes, without_moved
from ...manifests.results import has_key_in
from ...manifests.schema import Status
from ...manifests.splits.assign import extend_split
from ...manifests.store import cache_lock, write_record
from ..people.grouping import group_by_face
from ..people.stored_subjects import with_subjects
from ..settings import PreprocessSettings
from .compaction import compact_shards, remove_half_written
from .discarding import set_aside_notes
from .manifest_writer import ManifestWriter
from .outdated import version_notes, would_mix
from .planning import BuildPlan, BuildRequest, describe_videos, plan_build
from .processing import ProcessFunction, Throughput, process_videos
from .settings import JobSettings
from .summary import Summary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Assignment:
    """The outcome of assigning splits."""

    manifest: pa.Table
    notes: list[str]
    num_moved: int  # videos whose old rows were dropped, since they are now stored under another path


def preprocess(
    source: Place,
    cache: Place,
    *,
    settings: PreprocessSettings | Given[PreprocessSettings] | None = None,
    scan_settings: ScanSettings | Given[ScanSettings] | None = None,
    job_settings: JobSettings | None = None,
    progress: bool = False,
) -> Summary:
    """Bring `cache` up to date with `source`. Running it again resumes.

    Ray starts only if there is a video to process. A Ray session that is open already is used as it is.

    Args:
        source: A dataset as released, a CSV or Parquet list, or a folder of videos.
        cache: A folder or an `s3://` prefix.
        settings: What is stored. Without them a cache goes on with its own, and once it has samples it refuses others.
        scan_settings: How the source is read. The cache remembers these too.
        job_settings: How this run goes about it.
        progress: Whether to show a bar.

    Returns:
        What this run did and what the cache now holds. A video that fails is reported here, and raises nothing.

    Raises:
        AvshardsError: The source or the settings do not fit the cache, the run would put stored samples at risk, or
            storage or Ray failed. Finished shards are kept.
    """
    check_addon("torchaudio")
    request = BuildRequest(
        source=source,
        cache=Location.of(cache),
        settings=settings,
        scan_settings=scan_settings,
        job=job_settings or JobSettings(),
        show_progress=progress,
    )
    return run_build(request)


def run_build(request: BuildRequest, *, process: ProcessFunction | None = None) -> Summary:
    """Carry out a build. Tests and benchmarks enter here, to give the workers a `process` that decodes nothing."""
    with cache_lock(request.cache) as lease:
        plan = plan_build(request)
        writer = _save_plan(plan, lease)

        throughput = _process_and_replace(plan, writer, process)
        audio_notes = _describe_replaced_videos(plan, writer)
        assignment = _assign_splits(plan, writer)
        # This comes last, so that every replacement is stored before its old sample goes.
        compaction_notes = _compact(plan, writer)

        notes = [
            *plan.scan.notes,
            *plan.recovery.notes,
            *audio_notes,
            *assignment.notes,
            *compaction_notes,
            *_notes_on_unlisted_videos(plan, assignment),
            *_notes_on_old_samples(plan, writer),
        ]

    unfinished = _count_still_pending(plan.videos, assignment.manifest)
    return Summary(
        manifest=writer.manifest,
        processed=len(plan.videos) - unfinished,
        processing_s=throughput.seconds,
        workers=throughput.workers,
        unfinished=unfinished,
        notes=notes,
        not_renewed=len(writer.failed_replacements) + plan.num_unrenewable,
    )


def _save_plan(plan: BuildPlan, lease: Lease) -> ManifestWriter:
    """Make the build's first writes, and return the writer through which the manifest changes from now on."""
    cache = plan.request.cache
    writer = ManifestWriter(cache, plan.manifest, lease)
    write_record(cache, plan.record)  # first, since a folder with other files and no `cache.json` is refused
    writer.save()
    remove_half_written(cache)
    return writer


def _process_and_replace(plan: BuildPlan, writer: ManifestWriter, process: ProcessFunction | None) -> Throughput:
    """Process the plan's videos. One that has a sample already keeps it until the new one is in a shard."""
    if len(plan.videos) == 0:
        return Throughput(workers=0, seconds=0.0)
    request = plan.request
    if not request.job.renews_outdated and would_mix(plan.manifest):
        logger.warning("This avshards makes samples otherwise than the one that began %s.", request.cache)

    expendable_keys = plan.replacing.differing_keys if request.job.replace else set()
    with writer.keeping_samples(plan.keys_to_redo, expendable=expendable_keys):
        return process_videos(plan, writer, process)


def _describe_replaced_videos(plan: BuildPlan, writer: ManifestWriter) -> list[str]:
    """Give the videos whose files had changed their present labels. Returns the notes on audio labels.

    Until now each of their rows has described the old sample, in case the new file gave none.
    """
    if not plan.replacing.differing_keys:
        return plan.audio_notes
    manifest, audio_notes = describe_videos(writer.manifest, plan.scan, plan.settings)
    writer.replace(manifest)
    return audio_notes


def _assign_splits(plan: BuildPlan, writer: ManifestWriter) -> _Assignment:
    """Group unnamed people by face, place the new videos in splits, and save the manifest."""
    request = plan.request
    with_roles, subject_notes = with_subjects(request.cache, writer.manifest, progress=request.show_progress)
    grouped, face_notes = group_by_face(
        request.cache, with_roles, weights=request.job.face_weights, progress=request.show_progress
    )
    split = extend_split(grouped)
    # A moved video's old row goes only now, after the new one has taken its split as any identical copy does.
    manifest = without_moved(split.manifest, plan.scan)
    writer.replace(manifest)

    notes = subject_notes + face_notes + split.notes
    num_moved = len(split.manifest) - len(manifest)
    if num_moved:
        notes.append(f"{num_moved:,} videos were moved or renamed, and are now stored under their new paths alone.")
    return _Assignment(manifest, notes, num_moved)


def _compact(plan: BuildPlan, writer: ManifestWriter) -> list[str]:
    """Leave just the manifest's samples in `shards/`. Returns notes for the user."""
    notes = []
    may_have_stale_shards = len(plan.videos) > 0 or not plan.recovery.is_compact_for(writer.manifest)
    if may_have_stale_shards:
        notes = compact_shards(writer, suspect=plan.recovery.suspect_shards)
        remove_half_written(writer.cache)
    writer.forget_replaced()
    return notes


def _notes_on_unlisted_videos(plan: BuildPlan, assignment: _Assignment) -> list[str]:
    """Tell of the videos that the source no longer has, other than those that have merely moved."""
    earlier_rows = plan.earlier_manifest
    if assignment.num_moved:
        earlier_rows = earlier_rows.filter(has_key_in(assignment.manifest["key"]))
    return merge_notes(earlier_rows, plan.scan)


def _notes_on_old_samples(plan: BuildPlan, writer: ManifestWriter) -> list[str]:
    """Tell of the samples that are outdated, that were to be replaced and stay, or that are set aside."""
    differing_keys = plan.replacing.differing_keys
    of_changed_files = [failure for failure in writer.failed_replacements if failure.key in differing_keys]
    of_outdated = [failure for failure in writer.failed_replacements if failure.key not in differing_keys]
    return [
        *version_notes(writer.manifest, plan.scan, of_outdated),
        *plan.replacing.kept_notes(of_changed_files),
        *set_aside_notes(writer.cache),
    ]


def _count_still_pending(videos: pa.Table, manifest: pa.Table) -> int:
    pending = manifest.filter(pc.field("status") == Status.PENDING)
    return len(pending.filter(has_key_in(videos["key"])))
