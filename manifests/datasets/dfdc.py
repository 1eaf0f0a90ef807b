"""DFDC: the training parts, Kaggle's sample, the validation and test sets and the Preview, alone or in one folder.

Each has metadata of its own:

- A training part, and Kaggle's sample: `metadata.json`, with labels and originals.
- The validation set: `labels.csv`, in which 1 means fake.
- The test set: `labels.csv`, and a `metadata.json` that adds each video's perturbations.
- The Preview: `dataset.json`, the only one that names people.

Some voices were converted without a label, so `audio_fake` is unknown, for real videos too.
"""

import functools
import json
import posixpath
import re
from collections.abc import Iterable

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.tables import read_table
from ...core.text import examples
from ..cells import parse_text
from ..paths import parse_path, parse_split
from ..people import person
from ..schema import Label, Split
from .description import Description, MetadataRow, made_by, name_of, showing
from .duplicates import deduplicate, unique_entries, unique_rows
from .entries import Entry, parse_field, read_entries
from .listing import Listing
from .values import parse_label, parse_optional_path, parse_video_path, required

METADATA = "metadata.json, labels.csv or dataset.json"

# A line that starts with a released name: ten letters, or in the validation set a number from 4000 to 7999.
_RELEASED_NAME = re.compile(rb"^\W*([a-z]{10}|[4-7]\d{3})\.mp4", re.MULTILINE)
# A user's own list may have a few such names by chance, but hardly this many.
_CONVINCING_NAME_COUNT = 100
# How an entry of metadata.json starts: `.mp4": {`.
_ENTRY_START = re.compile(rb'\.mp4\s*"\s*:\s*\{')
_SPLIT_BY_FOLDER = {"validation": Split.VAL, "val": Split.VAL, "test": Split.TEST}

_parse_label = required(functools.partial(parse_label, fake_label=1))
_parse_person = required(parse_text)


def find_metadata(listing: Listing) -> list[str]:
    """The files that are DFDC's by their content, since their names are common ones."""
    previews = [path for path in listing.named("dataset.json") if listing.mentions(path, "target_id", ".mp4")]
    label_files = [path for path in listing.named("labels.csv") if _has_released_names(listing, path)]
    return _entry_files(listing) + previews + label_files


def read(listing: Listing) -> Description:
    """A row for each video of every set that is present."""
    labelled = _read_full_release(listing)
    unique = _one_copy_each(labelled.rows, listing)
    rows = _with_originals_resolved(unique.rows)
    for path in listing.named("dataset.json"):
        rows += _read_preview(listing, path)
    return Description(rows, labelled.notes + unique.notes)


def _entry_files(listing: Listing) -> list[str]:
    """The files called metadata.json that are of a training part, of the sample or of the test set."""
    paths = []
    for path in listing.named("metadata.json"):
        if not _ENTRY_START.search(listing.start_of(path)):
            continue
        if listing.mentions(path, '"label"', '"split"') or listing.mentions(path, '"is_fake"'):
            paths.append(path)
    return paths


def _has_released_names(listing: Listing, path: str) -> bool:
    """Whether a labels.csv is DFDC's. Many a user's list has that name, and its 1 may not mean fake."""
    start = listing.start_of(path)
    if b"filename" not in start:
        return False
    released_count = len(_RELEASED_NAME.findall(start))
    if released_count >= _CONVINCING_NAME_COUNT:
        return True
    # An excerpt counts if it has only released names, and lies where the release has it.
    has_only_released = released_count > 0 and released_count == start.count(b".mp4")
    folder_name = (listing.root / path).parent.name.lower()
    return has_only_released and folder_name in _SPLIT_BY_FOLDER


def _read_full_release(listing: Listing) -> Description:
    """The videos of every metadata.json and labels.csv, with one row for each path."""
    entries = []
    for path in _entry_files(listing):
        describe = functools.partial(_describe_entry, posixpath.dirname(path))
        entries += read_entries(listing.root / path, describe)
    unique = unique_entries(entries)

    rows = unique.rows
    notes = list(unique.notes)
    for path in listing.named("labels.csv"):
        labelled = _read_labels(listing, path)
        rows = _with_labelled(rows, labelled.rows, listing.root / path)
        notes += labelled.notes
    return Description(rows, notes)


def _describe_video(path: str, label: Label, split: str | None) -> MetadataRow:
    is_fake = label == Label.FAKE
    return {"path": path, "label": label, "video_fake": is_fake, "donor_unnamed": is_fake, "official_split": split}


def _describe_entry(folder: str, name: str, entry: Entry) -> MetadataRow:
    prefix = f"{folder}/" if folder else ""
    path = prefix + parse_path(name.strip())
    if "is_fake" in entry:
        return _describe_test_entry(path, entry)

    original = parse_field(entry, "original", parse_optional_path)
    label = parse_field(entry, "label", _parse_label)
    split = parse_field(entry, "split", parse_split) or Split.TRAIN
    row = _describe_video(path, label, split)
    row["original"] = prefix + original if original else None
    return row


def _describe_test_entry(path: str, entry: Entry) -> MetadataRow:
    row = _describe_video(path, parse_field(entry, "is_fake", _parse_label), Split.TEST)
    perturbations = entry.get("augmentations")
    if perturbations:
        row["augmenter"] = _joined_names(perturbations.get("augmenter"))
        row["distractor"] = _joined_names(perturbations.get("distractor"))
        row["perturbation_parameters"] = json.dumps(perturbations, sort_keys=True)
    return row


def _joined_names(names: Iterable[str] | None) -> str | None:
    """Several perturbations as one cell, such as `blur+noise`."""
    return "+".join(sorted(names or ())) or None


def _read_labels(listing: Listing, path: str) -> Description:
    file = listing.root / path
    sheet = read_table(file, required=["filename", "label"])
    names = sheet.parsed("filename", parse_video_path)
    labels = sheet.parsed("label", _parse_label)
    split = _split_of_labels(file, names)
    folder = posixpath.dirname(path)
    rows = [
        _describe_video(posixpath.join(folder, name), label, split) for name, label in zip(names, labels, strict=True)
    ]
    return unique_rows(rows, sheet)


def _split_of_labels(file: Location, names: list[str]) -> Split:
    """Whether a labels.csv is of the validation or the test set."""
    folder_name = file.parent.name.lower()
    if folder_name in _SPLIT_BY_FOLDER:
        return _SPLIT_BY_FOLDER[folder_name]
    # The validation set's videos are numbered, which tells the two apart in a renamed folder.
    is_numbered = all(name[0].isdigit() for name in names)
    return Split.VAL if is_numbered else Split.TEST


def _with_labelled(known: list[MetadataRow], labelled: list[MetadataRow], file: Location) -> list[MetadataRow]:
    """Add the rows of a labels.csv. A test video keeps its row from metadata.json, which says more."""
    rows = known + labelled

    def keep_first(first: int, duplicate: int) -> int:
        if rows[first]["label"] != rows[duplicate]["label"]:
            raise AvshardsError(f"{file} and its metadata.json disagree on {rows[duplicate]['path']!r}.")
        return first

    chosen = deduplicate(map(name_of, rows), keep_first)
    return [rows[index] for index in chosen.kept]


def _one_copy_each(rows: list[MetadataRow], listing: Listing) -> Description:
    """Count once the videos of the parts that Kaggle's sample repeats. A copy whose file is present is preferred."""
    rows = sorted(rows, key=lambda row: (row["path"] not in listing.files, row["path"]))

    def keep_first(first: int, duplicate: int) -> int:
        kept = rows[first]
        copy = rows[duplicate]
        if kept["label"] != copy["label"]:
            raise AvshardsError(f"{kept['path']!r} is {kept['label']}, but its copy {copy['path']!r} is not.")
        return first

    names = [_name_in_release(row["official_split"], row["path"]) for row in rows]
    chosen = deduplicate(names, keep_first)
    notes = []
    copies = [rows[index]["path"] for index in chosen.duplicates]
    if copies:
        notes.append(f"{len(copies):,} videos are duplicates from another folder, and count once: {examples(copies)}.")
    return Description([rows[index] for index in chosen.kept], notes)


def _with_originals_resolved(rows: list[MetadataRow]) -> list[MetadataRow]:
    """Point each fake at its original's row, in whichever folder. The sample's originals may lie only in the parts."""
    path_by_name = {_name_in_release(row["official_split"], row["path"]): row["path"] for row in rows}
    resolved = []
    for row in rows:
        original = row.get("original")
        if original:
            name = _name_in_release(row["official_split"], original)
            # Fakes in two folders that share an absent original must name it alike, so the first spelling is kept.
            row = row | {"original": path_by_name.setdefault(name, original)}
        resolved.append(row)
    return resolved


def _name_in_release(split: str | None, path: str) -> str:
    """What copies of a video in different folders have in common."""
    _, _, file_name = path.rpartition("/")
    return f"{split}/{file_name}"


def _read_preview(listing: Listing, metadata: str) -> list[MetadataRow]:
    describe = functools.partial(_describe_preview_entry, posixpath.dirname(metadata))
    rows = read_entries(listing.root / metadata, describe)
    real_by_clip = {_preview_clip(row): row["path"] for row in rows if row["label"] == Label.REAL}
    for row in rows:
        if row["label"] == Label.FAKE:
            row["original"] = real_by_clip.get(_preview_clip(row))
    return rows


def _describe_preview_entry(folder: str, name: str, entry: Entry) -> MetadataRow:
    path = parse_path(name.strip())
    label = parse_field(entry, "label", _parse_label)
    split = parse_field(entry, "set", parse_split)
    on_screen = parse_field(entry, "target_id", _parse_person)
    donor = parse_field(entry, "swapped_id", parse_text)

    row = _describe_video(posixpath.join(folder, path), label, split)
    donors = [person("dfdc", donor)] if donor else []
    row |= showing(person("dfdc", on_screen), donors)
    row["augmenter"] = _joined_names(entry.get("augmentations"))
    if label == Label.FAKE:
        method_folder, _, _ = path.partition("/")
        row |= made_by(method_folder.lower(), family="face-swap")
        row["donor_unnamed"] = donor is None
    return row


def _preview_clip(row: MetadataRow) -> tuple[str | None, ...]:
    """What a fake shares with its original: the person, and the recording and clip that end its name, as in `A_001`."""
    _, *recording_and_clip = row["path"].rsplit("_", 2)
    return (row["identity"], *recording_and_clip)
