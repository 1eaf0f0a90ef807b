"""AV-Deepfake1M: VoxCeleb2 clips with a few words changed, listed in one JSON file per split."""

import functools
import posixpath
from typing import Any

from ..cells import parse_choice, parse_text
from ..paths import parse_path, parse_split
from ..people import VOXCELEB_ID, person
from .description import Description, Row, partly_faked, showing
from .entries import field, read_entries, without_repeats
from .listing import Listing
from .values import parse_optional_path, required

METADATA = "train_metadata.json or val_metadata.json"
# Whether the video and the audio are fake.
TYPES = {
    "real": (False, False),
    "visual_modified": (True, False),
    "audio_modified": (False, True),
    "both_modified": (True, True),
}
_split = required(parse_split)
_modify_type = required(functools.partial(parse_choice, choices=TYPES))


def find_metadata(listing: Listing) -> list[str]:
    paths = listing.named("train_metadata.json", "val_metadata.json")
    return [path for path in paths if listing.mentions(path, "modify_type")]


def read(listing: Listing) -> Description:
    rows, notes = [], list[str]()
    for path in find_metadata(listing):
        rows += read_entries(listing.root / path, functools.partial(_describe, posixpath.dirname(path)))
    return Description(without_repeats(rows, notes), notes)


def _describe(root: str, _: int, entry: dict[str, Any]) -> Row:
    file, split = field(entry, "file", parse_path), field(entry, "split", _split)
    video, audio = field(entry, "modify_type", _modify_type)
    # A real video's original is the VoxCeleb2 file that it was copied from.
    original = field(entry, "original", parse_optional_path) if video or audio else None
    speaker = VOXCELEB_ID.search(file)
    lips = (field(entry, "video_model", parse_text) or "talklip").lower(), entry.get("visual_fake_segments")
    voice = (field(entry, "audio_model", parse_text) or "tts").lower(), entry.get("audio_fake_segments")
    return (
        {
            "path": posixpath.join(root, split, file),
            "original": original and posixpath.join(root, split, original),
            "official_split": split,
        }
        | showing(person("voxceleb", speaker[0]) if speaker else None)
        | partly_faked(video=lips if video else None, audio=voice if audio else None)
    )
