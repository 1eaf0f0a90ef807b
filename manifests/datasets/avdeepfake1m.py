"""AV-Deepfake1M: VoxCeleb2 clips with a few words changed, listed in one JSON file per split."""

import functools
import posixpath

from ..cells import parse_choice
from ..paths import parse_path, parse_split
from ..people import VOXCELEB_ID, person
from .description import Description, Edit, MetadataRow, partly_faked, showing
from .duplicates import unique_entries
from .entries import Entry, parse_field, read_entries
from .listing import Listing
from .values import parse_lower_text, parse_optional_path, required

METADATA = "train_metadata.json or val_metadata.json"

# What is fake in each `modify_type`.
_FAKED_BY_TYPE = {
    "real": (),
    "visual_modified": ("video",),
    "audio_modified": ("audio",),
    "both_modified": ("video", "audio"),
}
# The techniques of an entry that names no model.
_DEFAULT_VIDEO_TECHNIQUE = "talklip"
_DEFAULT_AUDIO_TECHNIQUE = "tts"

_parse_split = required(parse_split)
_parse_modify_type = required(functools.partial(parse_choice, choices=_FAKED_BY_TYPE))


def find_metadata(listing: Listing) -> list[str]:
    """The files of the train and val splits."""
    paths = listing.named("train_metadata.json", "val_metadata.json")
    return [path for path in paths if listing.mentions(path, "modify_type")]


def read(listing: Listing) -> Description:
    """A row for each entry of each split's file."""
    rows = []
    for path in find_metadata(listing):
        describe = functools.partial(_describe, posixpath.dirname(path))
        rows += read_entries(listing.root / path, describe)
    return unique_entries(rows)


def _describe(folder: str, _number: int, entry: Entry) -> MetadataRow:
    file = parse_field(entry, "file", parse_path)
    split = parse_field(entry, "split", _parse_split)
    faked = parse_field(entry, "modify_type", _parse_modify_type)
    row: MetadataRow = {"path": posixpath.join(folder, split, file), "official_split": split}

    # A real video's `original` is the VoxCeleb2 file that it was copied from, which is no part of this dataset.
    original = parse_field(entry, "original", parse_optional_path) if faked else None
    if original:
        row["original"] = posixpath.join(folder, split, original)

    speaker = VOXCELEB_ID.search(file)
    if speaker:
        row |= showing(person("voxceleb", speaker.group()))

    video_edit = None
    if "video" in faked:
        technique = parse_field(entry, "video_model", parse_lower_text) or _DEFAULT_VIDEO_TECHNIQUE
        video_edit = Edit(technique, entry.get("visual_fake_segments"))
    audio_edit = None
    if "audio" in faked:
        technique = parse_field(entry, "audio_model", parse_lower_text) or _DEFAULT_AUDIO_TECHNIQUE
        audio_edit = Edit(technique, entry.get("audio_fake_segments"))
    return row | partly_faked(video=video_edit, audio=audio_edit)
