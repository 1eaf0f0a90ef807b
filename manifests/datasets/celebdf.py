"""Celeb-DF v2: three folders, and a list of the test videos in which 1 means real."""

import posixpath
import re

from ...core.errors import AvshardsError
from ...core.tables import read_text
from ..people import person
from ..schema import Split
from .description import Description, MetadataRow, label_for, made_by, showing
from .listing import Listing

METADATA = "List_of_testing_videos.txt"

# Such as YouTube-real/00170.mp4, Celeb-real/id1_0007.mp4 or Celeb-synthesis/id1_id0_0007.mp4.
_VIDEO_PATH = re.compile(
    r"""
    (?P<top>(?:.*/)?)
    (?:
        YouTube-real/[^/]+
        | Celeb-(?:real|synthesis)/ (?P<on_screen>id\d+)_ (?:(?P<donor>id\d+)_)? (?P<clip>\d+)
    )
    \.mp4
    """,
    re.VERBOSE,
)
# How much of a bad line an error quotes.
_QUOTED_CHARACTERS = 80


def find_metadata(listing: Listing) -> list[str]:
    """The list of test videos, or else one video whose path is in the release's form."""
    lists = listing.named(METADATA.lower())
    if lists:
        return lists
    videos = [path for path in listing.videos if "Celeb-" in path and _VIDEO_PATH.fullmatch(path)]
    return videos[:1]


def read(listing: Listing) -> Description:
    """A row for each video that is present or is in the test list. With that list, all the others are for training."""
    lists = listing.named(METADATA.lower())
    test_paths = _read_test_paths(listing, lists[0]) if lists else set()
    rows = []
    for path in sorted(test_paths.union(listing.videos)):
        video = _VIDEO_PATH.fullmatch(path)
        if not video:
            continue
        row = _describe(video)
        if test_paths:
            row["official_split"] = Split.TEST if path in test_paths else Split.TRAIN
        rows.append(row)
    return Description(rows)


def _read_test_paths(listing: Listing, metadata: str) -> set[str]:
    """The paths in the test list, whose lines are a label and a path."""
    file = listing.root / metadata
    folder = posixpath.dirname(metadata)
    paths = set()
    for number, line in enumerate(read_text(file).splitlines(), 1):
        words = line.strip().replace("\\", "/").split(maxsplit=1)
        if not words:
            continue
        label = words[0]
        path = posixpath.join(folder, words[-1])
        if label != _expected_label(path):
            raise AvshardsError(
                f"{file}, row {number}: {line[:_QUOTED_CHARACTERS]!r} must be 1 and the path of a real video, "
                "or 0 and that of a fake."
            )
        paths.add(path)
    return paths


def _expected_label(path: str) -> str | None:
    """How the test list labels the video at `path`, or None where the path is not in the release's form."""
    video = _VIDEO_PATH.fullmatch(path)
    if not video:
        return None
    return "0" if video["donor"] else "1"


def _describe(video: re.Match[str]) -> MetadataRow:
    is_fake = video["donor"] is not None
    row: MetadataRow = {
        "path": video.string,
        "label": label_for(is_fake=is_fake),
        "video_fake": is_fake,
        "donor_unnamed": False,
    }
    if video["on_screen"]:
        donors = [person("celebdf", video["donor"])] if is_fake else []
        row |= showing(person("celebdf", video["on_screen"]), donors)
    if is_fake:
        row |= made_by("celeb-synthesis", family="face-swap")
        row["original"] = f"{video['top']}Celeb-real/{video['on_screen']}_{video['clip']}.mp4"
    return row
