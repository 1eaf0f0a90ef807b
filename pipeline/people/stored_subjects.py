"""Finding the subjects of samples that were stored before the manifest told them from bystanders."""

import pyarrow as pa
from tqdm.contrib.concurrent import thread_map

from ...core.storage import Location, with_retries
from ...core.text import counted
from ...manifests.results import with_results
from ...manifests.rows import ManifestRow
from ...manifests.subjects import SUBJECT_COLUMNS, lacking_subjects

# The threads that read boxes. Each sample takes a few small requests, so they mostly wait for storage.
_READERS = 16


def with_subjects(cache: Location, manifest: pa.Table, *, progress: bool = False) -> tuple[pa.Table, list[str]]:
    """Fill in the roles of the tracks that lack them, from their stored boxes. No shard is changed.

    Args:
        cache: The cache, whose stored manifest locates every sample.
        manifest: Its manifest.
        progress: Whether to show a bar.

    Returns:
        The new manifest, and notes for the user. A damaged sample is passed over, and counted in a note.
    """
    videos = lacking_subjects(manifest).to_pylist()
    if not videos:
        return manifest, []
    # These are slow to import, and most caches lack nothing.
    from ..faces.subjects import subject_columns
    from ..shards.cache import open_cache
    from ..shards.sample_reader import DamagedSampleError

    opened = open_cache(cache)

    def with_roles(video: ManifestRow) -> ManifestRow | None:
        try:
            with opened.reader(video["key"]) as (_, reader):
                return video | subject_columns(reader.geometry()["face_boxes"], video["duration_s"])
        except DamagedSampleError:
            return None

    outcomes = thread_map(
        lambda video: with_retries(lambda: with_roles(video)),
        videos,
        max_workers=_READERS,
        desc="Finding subjects",
        unit="video",
        disable=None if progress else True,  # with None, tqdm shows it on a terminal only
        leave=False,
    )
    results = [outcome for outcome in outcomes if outcome is not None]
    return with_results(manifest, results, SUBJECT_COLUMNS), _notes(results, num_damaged=len(videos) - len(results))


def _notes(results: list[ManifestRow], *, num_damaged: int) -> list[str]:
    if num_damaged:
        return [
            f"Damage hides the subjects of {counted(num_damaged, 'earlier sample')}, so runs still leave out every "
            "video with several faces. Run `avshards verify`, then `avshards preprocess` again."
        ]
    num_single = sum(result["num_subjects"] == 1 for result in results)
    if not num_single:
        return []
    return [
        f"Of {len(results):,} earlier samples with several faces, {num_single:,} have one subject, "
        "so new runs use them."
    ]
