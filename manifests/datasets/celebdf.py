"""Celeb-DF v2: three folders, and a list of the test videos in which 1 means real."""

import posixpath
import re

from ...core.errors import AvshardsError
from ...core.tables import read_text
from ..people import person
from .description import Description, Row, made_by, showing
from .listing import Listing

METADATA = "List_of_testing_videos.txt"
# The person on screen comes first, then the donor of the face.
_VIDEO = re.compile(
    r"(?P<top>(?:.*/)?)(?:YouTube-real/[^/]+"
    r"|Celeb-(?:real|synthesis)/(?P<on_screen>id\d+)_(?:(?P<donor>id\d+)_)?(?P<clip>\d+))\.mp4"
)


def find_metadata(listing: Listing) -> list[str]:
    return listing.named(METADATA.lower()) or [p for p in listing.videos if "Celeb-" in p and _VIDEO.fullmatch(p)][:1]


def read(listing: Listing) -> Description:
    tested = {path for metadata in listing.named(METADATA.lower())[:1] for path in _test_videos(listing, metadata)}
    rest = "train" if tested else None
    return Description(
        [
            _describe(video) | {"official_split": "test" if path in tested else rest}
            for path in tested.union(listing.videos)
            if (video := _VIDEO.fullmatch(path))
        ]
    )


def _test_videos(listing: Listing, metadata: str) -> list[str]:
    file, paths = listing.root / metadata, []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        label, *rest = line.replace("\\", "/").split(maxsplit=1)
        video = _VIDEO.fullmatch(posixpath.join(posixpath.dirname(metadata), "".join(rest).strip()))
        if not video or label != ("0" if video["donor"] else "1"):
            raise AvshardsError(
                f"{file}, row {number}: {line[:80]!r} must be 1 and the path of a real video, or 0 and that of a fake."
            )
        paths.append(video[0])
    return paths


def _describe(video: re.Match[str]) -> Row:
    fake = video["donor"] is not None
    row = {"path": video[0], "label": "fake" if fake else "real", "video_fake": fake, "donor_unnamed": False}
    if video["on_screen"]:
        row |= showing(person("celebdf", video["on_screen"]), [person("celebdf", video["donor"])] if fake else [])
    if fake:
        row |= made_by("celeb-synthesis", family="face-swap")
        row["original"] = f"{video['top']}Celeb-real/{video['on_screen']}_{video['clip']}.mp4"
    return row
