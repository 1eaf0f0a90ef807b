"""Which videos have one subject, as opposed to one face. `pipeline/faces/subjects.py` has the rule."""

import pyarrow as pa
import pyarrow.compute as pc

from .schema import Status

SUBJECT_COLUMNS = ("num_subjects", "track_roles", "track_foreground_s")

# Until a sample's subjects have been found, each of its faces is taken for one. As an expression, and in SQL.
HAS_ONE_SUBJECT = pc.coalesce(pc.field("num_subjects"), pc.field("num_tracks")) == 1
HAS_ONE_SUBJECT_SQL = "coalesce(num_subjects, num_tracks) = 1"


def lacking_subjects(manifest: pa.Table) -> pa.Table:
    """The key and length of each sample with several faces whose subjects have not been found yet."""
    rows = manifest.select(["key", "duration_s", "status", "num_tracks", "num_subjects"])
    has_several_faces = (pc.field("status") == Status.OK) & (pc.field("num_tracks") > 1)
    return rows.filter(has_several_faces & pc.field("num_subjects").is_null()).select(["key", "duration_s"])


def has_bystander_videos(manifest: pa.Table) -> bool:
    """Whether any video has one subject among several faces."""
    counts = manifest.select(["num_tracks", "num_subjects"])
    return len(counts.filter(HAS_ONE_SUBJECT & (pc.field("num_tracks") > 1))) > 0
