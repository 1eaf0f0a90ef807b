"""Finding the subjects of samples that were stored before the manifest told them from bystanders."""

from contextlib import suppress

import pyarrow as pa
from tqdm import tqdm

from ...core.storage import Location
from ...manifests.results import with_results
from ...manifests.subjects import SUBJECT_COLUMNS, lacking_subjects
from ..faces.subjects import subject_columns


def with_subjects(cache: Location, manifest: pa.Table, *, progress: bool = False) -> tuple[pa.Table, list[str]]:
    """Fill in the roles of the tracks that lack them, from their stored boxes. No shard is changed.

    Args:
        cache: The cache, whose stored manifest locates every sample.
        manifest: Its manifest.
        progress: Whether to show a bar.

    Returns:
        The new manifest, and notes for the user. A damaged sample is passed over; `verify` reports it.
    """
    videos = lacking_subjects(manifest).to_pylist()
    if not videos:
        return manifest, []
    # These are slow to import, and most caches lack nothing.
    from ..shards.cache import open_cache
    from ..shards.sample_reader import DamagedSampleError

    opened = open_cache(cache)
    results = []
    disable_bar = None if progress else True  # with None, tqdm shows it on a terminal only
    for video in tqdm(videos, desc="Finding subjects", unit="video", disable=disable_bar, leave=False):
        with suppress(DamagedSampleError), opened.reader(video["key"]) as (_, reader):
            results.append(video | subject_columns(reader.geometry()["face_boxes"], video["duration_s"]))

    num_single = sum(result["num_subjects"] == 1 for result in results)
    note = (
        f"Of {len(videos):,} earlier samples with several faces, {num_single:,} have one subject, so new runs use them."
    )
    return with_results(manifest, results, SUBJECT_COLUMNS), [note] if num_single else []
