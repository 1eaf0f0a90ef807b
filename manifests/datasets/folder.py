"""A plain folder of videos."""

from ...core.errors import AvshardsError
from ...core.text import examples
from ..paths import AUDIO_SUFFIXES
from ..schema import Label
from .description import Description, MetadataRow, wholly_real
from .listing import Listing

_LIST_SUFFIXES = (".csv", ".parquet")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz")


def read(listing: Listing) -> Description:
    """A row for each video, with a label where there are folders named real and fake.

    Sound files get a row too, so that preprocessing refuses each by name rather than passing over it.

    Raises:
        AvshardsError: There are no videos.
    """
    sound_files = [path for path in listing.others if path.lower().endswith(AUDIO_SUFFIXES)]
    paths = listing.videos + sound_files
    if not paths:
        raise AvshardsError(f"{listing.root} holds no videos and no known dataset's metadata. {_remedy(listing)}")

    advice = _advice_on_lists(listing)
    notes = [advice] if advice else []
    labels = [_label_of_folders(path) for path in paths]
    # One such folder alone may have its name for another reason.
    if Label.REAL not in labels or Label.FAKE not in labels:
        return Description([{"path": path} for path in paths], notes)

    notes.append("Labels were taken from the folders named real and fake.")
    return Description([_describe(path, label) for path, label in zip(paths, labels, strict=True)], notes)


def _describe(path: str, label: Label | None) -> MetadataRow:
    """A fake's folder does not tell whether its picture or its sound is the fake part."""
    row: MetadataRow = {"path": path, "label": label}
    if label == Label.REAL:
        row |= wholly_real()
    return row


def _label_of_folders(path: str) -> Label | None:
    """The label that one of the folders in `path` has for its name, or None for neither and for both."""
    *folders, _ = path.lower().split("/")
    is_under_real = "real" in folders
    is_under_fake = "fake" in folders
    if is_under_real == is_under_fake:
        return None
    return Label.REAL if is_under_real else Label.FAKE


def _advice_on_lists(listing: Listing) -> str | None:
    """Where lists lie at the top of the folder, the user may have meant one of those."""
    lists = [path for path in listing.others if path.lower().endswith(_LIST_SUFFIXES) and "/" not in path]
    if not lists:
        return None
    return f"To use a list's labels and identities, give the list as the source: {examples(lists)}."


def _remedy(listing: Listing) -> str:
    """What to do about a folder without videos."""
    advice = _advice_on_lists(listing)
    if advice:
        return advice
    if any(path.lower().endswith(_ARCHIVE_SUFFIXES) for path in listing.others):
        return "Unpack its archives first."
    return "Check the path."
