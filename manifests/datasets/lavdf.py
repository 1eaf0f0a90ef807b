"""LAV-DF: a few words of each fake are replaced by SV2TTS, by Wav2Lip or by both. It names nobody."""

import functools
import posixpath

from ..paths import parse_path, parse_split
from .description import Description, Edit, MetadataRow, partly_faked
from .duplicates import unique_entries
from .entries import Entry, parse_field, read_entries
from .listing import Listing
from .values import parse_flag, parse_optional_path, required

METADATA = "metadata.min.json"

_parse_flag = required(parse_flag)


def find_metadata(listing: Listing) -> list[str]:
    """The files that list the videos. The short one comes first, since the full one adds only transcripts."""
    paths = listing.named(METADATA) + listing.named("metadata.json")
    return [path for path in paths if listing.mentions(path, "fake_periods")]


def read(listing: Listing) -> Description:
    """A row for each entry of the first metadata file."""
    paths = find_metadata(listing)
    if not paths:
        return Description([])
    metadata = paths[0]
    describe = functools.partial(_describe, posixpath.dirname(metadata))
    return unique_entries(read_entries(listing.root / metadata, describe))


def _describe(folder: str, _number: int, entry: Entry) -> MetadataRow:
    is_video_fake = parse_field(entry, "modify_video", _parse_flag)
    is_audio_fake = parse_field(entry, "modify_audio", _parse_flag)
    original = parse_field(entry, "original", parse_optional_path)
    file = parse_field(entry, "file", parse_path)
    row: MetadataRow = {
        "path": posixpath.join(folder, file),
        "original": posixpath.join(folder, original) if original else None,
        "official_split": parse_field(entry, "split", parse_split),
    }

    periods = entry.get("fake_periods")
    video_edit = Edit("wav2lip", periods) if is_video_fake else None
    audio_edit = Edit("sv2tts", periods) if is_audio_fake else None
    return row | partly_faked(video=video_edit, audio=audio_edit)
