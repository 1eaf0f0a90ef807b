"""Putting a sample into a row that may have had another, and deciding how much of the old row still holds."""

from collections.abc import Sequence

import pyarrow as pa

from ...manifests.results import HAS_HAD_SAMPLE, RESULT_COLUMNS, SOURCE_COLUMNS, Result, has_key_in, with_results
from ...manifests.schema import ASSIGNED
from ..shards.shard import LABEL_COLUMNS

# What was true of a video, and says nothing of other content under its name.
_CONTENT_COLUMNS = (*LABEL_COLUMNS, "audio_fake_basis")
# What a split rests on.
_PEOPLE_COLUMNS = ("identity", "identities", "official_split")
# A match in either shows the same video. A sample that was read from its own bytes has only the second.
_CHECKSUM_COLUMNS = ("content_hash", "sample_crc")


def with_samples(manifest: pa.Table, results: Sequence[Result]) -> pa.Table:
    """`manifest` with these results, and with the sizes and times of the files that they came from.

    Where a row had a sample of other content, it takes the result's labels too. It then keeps its split only if the
    new content is known to show the same people.
    """
    rows = manifest.select(["key", *_CHECKSUM_COLUMNS, *_PEOPLE_COLUMNS])
    rows = rows.filter(has_key_in([result["key"] for result in results]) & HAS_HAD_SAMPLE)
    old_rows = {row["key"]: row for row in rows.to_pylist()}

    of_other_content = []
    of_other_people = []
    for result in results:
        old = old_rows.get(result["key"])
        if old is None or _is_same_video(old, result):
            continue
        of_other_content.append(result)
        if not _shows_same_people(old, result):
            of_other_people.append(result)

    manifest = with_results(manifest, of_other_content, _CONTENT_COLUMNS)
    manifest = with_results(manifest, of_other_people, ASSIGNED.names)  # a result has no split, so this clears it
    return with_results(manifest, results, RESULT_COLUMNS + SOURCE_COLUMNS)


def _is_same_video(old: Result, new: Result) -> bool:
    return any(old[name] is not None and old[name] == new.get(name) for name in _CHECKSUM_COLUMNS)


def _shows_same_people(old: Result, new: Result) -> bool:
    return old["identity"] is not None and all(old[name] == new.get(name) for name in _PEOPLE_COLUMNS)
