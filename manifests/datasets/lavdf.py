"""LAV-DF: a few words of each fake are replaced by SV2TTS, by Wav2Lip or by both. It names nobody."""

import posixpath
from typing import Any

from ..paths import parse_path, parse_split
from .description import Description, Row, partly_faked
from .entries import field, read_entries, without_repeats
from .listing import Listing
from .values import parse_flag, parse_optional_path, required

METADATA = "metadata.min.json"
_flag = required(parse_flag)


def find_metadata(listing: Listing) -> list[str]:
    """The short file first: the full one adds only transcripts."""
    paths = [*listing.named(METADATA), *listing.named("metadata.json")]
    return [path for path in paths if listing.mentions(path, "fake_periods")]


def read(listing: Listing) -> Description:
    if not (found := find_metadata(listing)):
        return Description([])
    folder = posixpath.dirname(found[0])

    def describe(_: int, entry: dict[str, Any]) -> Row:
        video, audio = (field(entry, name, _flag) for name in ("modify_video", "modify_audio"))
        periods, original = entry.get("fake_periods"), field(entry, "original", parse_optional_path)
        return {
            "path": posixpath.join(folder, field(entry, "file", parse_path)),
            "original": original and posixpath.join(folder, original),
            "official_split": field(entry, "split", parse_split),
        } | partly_faked(video=("wav2lip", periods) if video else None, audio=("sv2tts", periods) if audio else None)

    notes: list[str] = []
    return Description(without_repeats(read_entries(listing.root / found[0], describe), notes), notes)
