"""FaceForensics++ with its DeepFakeDetection actors. Paths say who is in a video; there is no audio."""

import posixpath
import re
from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa

from ..people import person
from .description import Description, MetadataRow, label_for, made_by, showing
from .entries import read_entries
from .listing import Listing

METADATA = "original_sequences, manipulated_sequences or splits/train.json"

# The methods of the first release, each of which was applied to every pair in both directions.
_ORIGINAL_METHODS = ("Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures")
# Such as manipulated_sequences/Face2Face/c23/videos/634_660.mp4.
_VIDEO_PATH = re.compile(
    r"""
    (?P<top>(?:.*/)?)
    (?P<kind>original|manipulated)_sequences/ (?P<method>[^/]+)/ (?P<compression>raw|c\d+)/ videos/
    (?P<on_screen>\d+)
    (?:_(?P<donor>\d+))?
    (?P<scene>__.+?)?     # only in the actors' videos
    (?:__[A-Z0-9]{8})?    # the random tag of a fake of an actor
    \.mp4
    """,
    re.VERBOSE,
)
# How a split's file starts: `[["953", "974"]`.
_PAIRS_START = re.compile(rb'[^\w{]*\[\s*\[\s*"\d{3}"\s*,\s*"\d{3}"\s*\]')

# The numbers of two real videos whose faces were swapped with each other.
_Pair = tuple[str, str]


def find_metadata(listing: Listing) -> list[str]:
    """The splits' files, or else one video whose path is in the release's form."""
    split_files = _split_files(listing)
    if split_files:
        return split_files
    videos = [path for path in listing.videos if "_sequences/" in path and _VIDEO_PATH.fullmatch(path)]
    return videos[:1]


def read(listing: Listing) -> Description:
    """A row for each video that is present. Where none is, the splits' files tell which videos there would be."""
    split_by_pair = _read_splits(listing)
    videos = _parse_paths(listing.videos)
    notes = []
    if split_by_pair and not videos:
        videos = _parse_paths(_released_paths(split_by_pair))
        notes.append(f"No videos are present, so the manifest lists the c23 release: {', '.join(_ORIGINAL_METHODS)}.")

    split_by_number = {number: split for pair, split in split_by_pair.items() for number in pair}
    rows = []
    for video in videos:
        row = _describe(video)
        row["official_split"] = split_by_number.get(video["on_screen"])
        rows.append(row)
    compressions = pa.array([video["compression"] for video in videos], pa.string())
    return Description(rows, notes, own_columns={"compression": compressions})


def _split_files(listing: Listing) -> list[str]:
    paths = listing.named("train.json", "val.json", "test.json")
    return [path for path in paths if _PAIRS_START.match(listing.start_of(path))]


def _read_splits(listing: Listing) -> dict[_Pair, str]:
    split_by_pair = {}
    for path in _split_files(listing):
        split = posixpath.basename(path).lower().removesuffix(".json")
        for pair in read_entries(listing.root / path, _parse_pair):
            split_by_pair[pair] = split
    return split_by_pair


def _parse_pair(_number: int, entry: Any) -> _Pair:
    """Two numbers as file names spell them, with three digits."""
    if len(entry) != 2:
        raise ValueError("it must be a pair of numbers")
    first, second = (int(str(number)) for number in entry)
    return f"{first:03d}", f"{second:03d}"


def _released_paths(pairs: Collection[_Pair]) -> list[str]:
    """The paths that the c23 release has for these pairs: the real videos, and the fakes of the original methods."""
    paths = [f"original_sequences/youtube/c23/videos/{number}.mp4" for pair in pairs for number in pair]
    for method in _ORIGINAL_METHODS:
        folder = f"manipulated_sequences/{method}/c23/videos"
        for first, second in pairs:
            paths.append(f"{folder}/{first}_{second}.mp4")
            paths.append(f"{folder}/{second}_{first}.mp4")
    return list(dict.fromkeys(paths))


def _parse_paths(paths: Iterable[str]) -> list[re.Match[str]]:
    """The parts of each path that is in the release's form."""
    matches = map(_VIDEO_PATH.fullmatch, paths)
    return [match for match in matches if match]


def _describe(video: re.Match[str]) -> MetadataRow:
    is_fake = video["kind"] == "manipulated"
    is_of_actor = video["scene"] is not None
    corpus = "deepfakedetection" if is_of_actor else "faceforensics"
    donors = [person(corpus, video["donor"])] if video["donor"] else []
    row: MetadataRow = {
        "path": video.string,
        "label": label_for(is_fake=is_fake),
        "video_fake": is_fake,
        "donor_unnamed": is_fake and not donors,
    }
    row |= showing(person(corpus, video["on_screen"]), donors)
    if is_fake:
        collection = "actors" if is_of_actor else "youtube"
        folder = f"{video['top']}original_sequences/{collection}/{video['compression']}/videos"
        scene = video["scene"] or ""
        row["original"] = f"{folder}/{video['on_screen']}{scene}.mp4"
        row |= made_by(video["method"].lower())
    return row
