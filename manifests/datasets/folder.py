"""A plain folder of videos."""

from ...core.errors import AvshardsError
from ...core.text import examples
from ..paths import AUDIO_SUFFIXES
from .description import REAL, Description, Row
from .listing import Listing


def read(listing: Listing) -> Description:
    """Sound files get a row too, so that preprocessing refuses each by name rather than passing over it."""
    paths = listing.videos + [path for path in listing.others if path.lower().endswith(AUDIO_SUFFIXES)]
    lists = [path for path in listing.others if path.lower().endswith((".csv", ".parquet")) and "/" not in path]
    advice = f"To use a list's labels and identities, give the list as the source: {examples(lists)}."
    if not paths:
        zipped = any(path.lower().endswith((".zip", ".tar", ".gz")) for path in listing.others)
        remedy = advice if lists else "Unpack its archives first." if zipped else "Check the path."
        raise AvshardsError(f"{listing.root} holds no videos and no known dataset's metadata. {remedy}")
    rows: list[Row] = [{"path": path} for path in paths]
    notes = [advice] if lists else []
    labels = [{"real", "fake"}.intersection(path.lower().split("/")[:-1]) for path in paths]
    if {"real"} in labels and {"fake"} in labels:
        notes.append("Labels were taken from the folders named real and fake.")
        for row, label in zip(rows, labels, strict=True):
            row |= REAL if label == {"real"} else {"label": "fake"} if label == {"fake"} else {}
    return Description(rows, notes)
