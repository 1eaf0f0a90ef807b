"""A plain folder of videos."""

from ...core.errors import AvshardsError
from ...core.text import examples
from ..paths import AUDIO_SUFFIXES
from ..schema import Label
from .description import Description, MetadataRow, wholly_real
from .listing import Listing
from .passed_over import notes_on_passed_over

_LIST_SUFFIXES = (".csv", ".parquet")


def read(listing: Listing) -> Description:
    """A row for each video, with a label where there are folders named real and fake.

    Sound files get a row too, so that preprocessing refuses each by name rather than passing over it.

    Raises:
        AvshardsError: There are no videos.
    """
    sound_files = [path for path in listing.others if path.lower().endswith(AUDIO_SUFFIXES)]
    paths = listing.videos + sound_files
    notes = _notes_on_the_rest(listing, taken=sound_files)
    if not paths:
        remedy = " ".join(notes) or "Check the path."
        raise AvshardsError(f"{listing.root} holds no videos and no known dataset's metadata. {remedy}")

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


def _notes_on_the_rest(listing: Listing, *, taken: list[str]) -> list[str]:
    """What to do about the files that are neither videos nor `taken`."""
    notes = []
    # Where lists lie at the top of the folder, the user may have meant one of those.
    lists = [path for path in listing.others if path.lower().endswith(_LIST_SUFFIXES) and "/" not in path]
    if lists:
        notes.append(f"To use a list's labels and identities, give the list as the source: {examples(lists)}.")
    return notes + notes_on_passed_over(set(listing.others).difference(taken, lists))
