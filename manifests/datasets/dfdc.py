"""DFDC: the training parts, Kaggle's sample, the validation and test sets and the Preview, alone or in one folder.

Some voices were converted without a label, so `audio_fake` is unknown, for real videos too.
"""

import functools
import json
import posixpath
import re
from typing import Any

from ...core.errors import AvshardsError
from ...core.tables import read_table
from ...core.text import examples
from ..cells import parse_text
from ..paths import parse_path, parse_split
from ..people import person
from .description import Description, Row, made_by, showing, unique_rows
from .entries import field, read_entries
from .listing import Listing
from .values import parse_label, parse_optional_path, parse_video_path, required

METADATA = "metadata.json, labels.csv or dataset.json"
_RELEASED_NAME = re.compile(rb"^\W*([a-z]{10}|[4-7]\d{3})\.mp4", re.MULTILINE)
_SPLIT_OF_FOLDER = {"validation": "val", "val": "val", "test": "test"}
_name = required(parse_text)
_label = required(functools.partial(parse_label, fake_label=1))


def find_metadata(listing: Listing) -> list[str]:
    return [
        *_video_metadata(listing),
        *(path for path in listing.named("dataset.json") if listing.mentions(path, "target_id", ".mp4")),
        *(path for path in listing.named("labels.csv") if _has_released_names(listing, path)),
    ]


def read(listing: Listing) -> Description:
    notes: list[str] = []
    rows: dict[str, Row] = {}
    for path in _video_metadata(listing):
        entries = read_entries(listing.root / path, functools.partial(_entry, path.removesuffix(_base(path))))
        rows |= {row["path"]: row for row in entries}
    for path in listing.named("labels.csv"):
        for row in _labelled(listing, path, notes):
            if rows.setdefault(row["path"], row)["label"] != row["label"]:
                raise AvshardsError(f"{listing.root / path} and its metadata.json disagree on {row['path']!r}.")
    released = _one_copy_each(list(rows.values()), listing, notes)
    previews = [row for path in listing.named("dataset.json") for row in _preview(listing, path)]
    return Description(released + previews, notes)


def _has_released_names(listing: Listing, path: str) -> bool:
    """Many a user's list is called labels.csv, and its 1 may not mean fake: only DFDC's own names count."""
    start = listing.start_of(path)
    found = len(_RELEASED_NAME.findall(start))
    is_excerpt = (listing.root / path).parent.name.lower() in _SPLIT_OF_FOLDER and 0 < found == start.count(b".mp4")
    return b"filename" in start and (found >= 100 or is_excerpt)


def _video_metadata(listing: Listing) -> list[str]:
    return [
        path
        for path in listing.named("metadata.json")
        if re.search(rb'\.mp4\s*"\s*:\s*\{', listing.start_of(path))
        and (listing.mentions(path, '"label"', '"split"') or listing.mentions(path, '"is_fake"'))
    ]


def _video(path: str, label: str, split: str | None) -> Row:
    fake = label == "fake"
    return {"path": path, "label": label, "video_fake": fake, "donor_unnamed": fake, "official_split": split}


def _base(path: str) -> str:
    return path.rpartition("/")[2]


def _entry(prefix: str, name: str, entry: dict[str, Any]) -> Row:
    path = prefix + parse_path(name.strip())
    if "is_fake" not in entry:
        original = field(entry, "original", parse_optional_path)
        row = _video(path, field(entry, "label", _label), field(entry, "split", parse_split) or "train")
        return row | {"original": original and prefix + original}
    changes = entry.get("augmentations") or {}
    names = {kind: "+".join(sorted(changes.get(kind) or ())) or None for kind in ("augmenter", "distractor")}
    parameters = {"perturbation_parameters": json.dumps(changes, sort_keys=True) if changes else None}
    return _video(path, field(entry, "is_fake", _label), "test") | names | parameters


def _labelled(listing: Listing, path: str, notes: list[str]) -> list[Row]:
    file = listing.root / path
    sheet = read_table(file, required=["filename", "label"])
    names = sheet.parsed("filename", parse_video_path)
    # The validation set's videos are numbered, which tells the two apart in a renamed folder.
    by_names = "val" if all(name[0].isdigit() for name in names) else "test"
    split = _SPLIT_OF_FOLDER.get(file.parent.name.lower(), by_names)
    rows = [
        _video(posixpath.join(posixpath.dirname(path), name), label, split)
        for name, label in zip(names, sheet.parsed("label", _label), strict=True)
    ]
    return unique_rows(rows, sheet, notes)


def _one_copy_each(rows: list[Row], listing: Listing, notes: list[str]) -> list[Row]:
    """Kaggle's sample repeats videos of the parts, and its originals may lie only there."""
    chosen: dict[tuple[str, str], Row] = {}
    repeated = []
    for row in sorted(rows, key=lambda row: (row["path"] not in listing.files, row["path"])):
        earlier = chosen.setdefault((row["official_split"], _base(row["path"])), row)
        if earlier["label"] != row["label"]:
            raise AvshardsError(f"{earlier['path']!r} is {earlier['label']}, but its copy {row['path']!r} is not.")
        if earlier is not row:
            repeated.append(row["path"])
    # Fakes in two folders that share an absent original must name it alike.
    originals = {name: row["path"] for name, row in chosen.items()}
    for row in chosen.values():
        if original := row.get("original"):
            row["original"] = originals.setdefault((row["official_split"], _base(original)), original)
    if repeated:
        notes.append(
            f"{len(repeated):,} videos are duplicates from another folder, and count once: {examples(repeated)}."
        )
    return list(chosen.values())


def _preview(listing: Listing, metadata: str) -> list[Row]:
    def describe(name: str, entry: dict[str, Any]) -> Row:
        name = parse_path(name.strip())
        path = posixpath.join(posixpath.dirname(metadata), name)
        row = _video(path, field(entry, "label", _label), field(entry, "set", parse_split))
        on_screen, donor = field(entry, "target_id", _name), field(entry, "swapped_id", parse_text)
        row |= showing(person("dfdc", on_screen), [person("dfdc", donor)] if donor else [])
        row["augmenter"] = "+".join(sorted(entry.get("augmentations") or ())) or None
        if row["label"] == "fake":
            row |= {"donor_unnamed": donor is None} | (made_by(name.partition("/")[0].lower(), family="face-swap"))
        return row

    rows = read_entries(listing.root / metadata, describe)
    # A name ends with the recording's letter and the clip's number, which a fake shares with its original.
    clips = [(row["identity"], *row["path"].rsplit("_", 2)[1:]) for row in rows]
    reals = {clip: row["path"] for clip, row in zip(clips, rows, strict=True) if row["label"] == "real"}
    for clip, row in zip(clips, rows, strict=True):
        row["original"] = reals.get(clip) if row["label"] == "fake" else None
    return rows
