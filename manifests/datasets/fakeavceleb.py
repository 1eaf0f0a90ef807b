"""FakeAVCeleb v1.2: `meta_data.csv` beside four folders of 224×224 face crops."""

import posixpath
import re

from ...core.tables import read_table
from ...core.text import examples
from ..cells import parse_choice
from ..people import VOXCELEB_ID, person
from .description import REAL, Description, Row, made_by, showing
from .listing import Listing
from .values import parse_video_path, required

METADATA = "meta_data.csv"
# Whether the video and the audio are fake, by folder.
TYPES = {
    "RealVideo-RealAudio": (False, False),
    "RealVideo-FakeAudio": (False, True),
    "FakeVideo-RealAudio": (True, False),
    "FakeVideo-FakeAudio": (True, True),
}
METHODS = ("real", "rtvc", "faceswap", "fsgan", "wav2lip", "faceswap-wav2lip", "fsgan-wav2lip")
RACES = ("African", "Asian (East)", "Asian (South)", "Caucasian (American)", "Caucasian (European)")
GENDERS = ("men", "women")


def find_metadata(listing: Listing) -> list[str]:
    return [path for path in listing.named(METADATA) if listing.mentions(path, "target1")]


def read(listing: Listing) -> Description:
    if not listing.named(METADATA):
        return Description([])
    metadata = [*find_metadata(listing), *listing.named(METADATA)][0]
    sheet = read_table(listing.root / metadata, required=["source", "method", "type", "race", "gender", "path"])

    def chosen(column: str, names: tuple[str, ...]) -> list[str]:
        return sheet.parsed(column, lambda cell: _one_of(cell, names))

    # The folder column is of no use: its top folder is not the one on disk, and copies rename the races.
    folders = {_plain(posixpath.dirname(path)): posixpath.dirname(path) for path in listing.videos}
    rows: dict[str, Row] = {}
    twice = []
    for index, (source, method, kind, race, gender, name) in enumerate(
        zip(
            sheet.parsed("source", _voxceleb_id),
            chosen("method", METHODS),
            chosen("type", tuple(TYPES)),
            chosen("race", RACES),
            chosen("gender", GENDERS),
            map(
                posixpath.basename,
                sheet.parsed("filename" if "filename" in sheet.columns else "path", parse_video_path),
            ),
            strict=True,
        )
    ):
        if (method == "real") != (not any(TYPES[kind])):
            raise sheet.error(index, f"the method {method} contradicts the type {kind}.")
        released = f"{kind}/{race}/{gender}/{source}"
        folder = posixpath.join(posixpath.dirname(metadata), released)
        path = f"{folders.get(_plain(folder), folder)}/{name}"
        row = {"path": path, "name": f"{released}/{name}", "race": race, "gender": gender}
        row |= _content(source, method, kind, name)
        if (earlier := rows.setdefault(path, row)) is not row:
            twice.append(path)
            if {earlier.get("method"), row.get("method")} == {"faceswap-wav2lip", "wav2lip"}:
                rows[path] = row if method == "faceswap-wav2lip" else earlier
            elif earlier != row:
                raise sheet.error(index, f"{path!r} is listed again with another method, {method}.")
    reals = {row["identity"]: path for path, row in rows.items() if row["label"] == "real"}
    for row in rows.values():
        row["original"] = reals.get(row["identity"]) if row["label"] == "fake" else None
    note = (
        f"{len(twice):,} files are listed twice; each duplicate counts once, as faceswap-wav2lip where its rows differ"
    )
    return Description(list(rows.values()), [f"{note}: {examples(twice)}."] if twice else [], cropped=True)


def _content(source: str, method: str, kind: str, name: str) -> Row:
    """Donors come from the file name, since the columns meant for them hold junk and leave people out."""
    donors = VOXCELEB_ID.findall(name)
    people = showing(person("voxceleb", source), [person("voxceleb", donor) for donor in donors])
    if method == "real":
        return people | REAL
    techniques = method.split("-")
    video_fake, audio_fake = TYPES[kind]
    unnamed = method != "rtvc" and len(donors) < len(techniques)
    labels = {"label": "fake", "video_fake": video_fake, "audio_fake": audio_fake, "donor_unnamed": unnamed}
    return people | labels | made_by(method, techniques=techniques)


def _plain(text: str) -> str:
    return re.sub(r"[ _()]", "", text).lower()


def _one_of(cell: str, names: tuple[str, ...]) -> str:
    choices = {_plain(name): name for name in names}
    return required(lambda text: parse_choice(text, choices, f"one of {', '.join(names)}"))(_plain(cell))


def _voxceleb_id(cell: str) -> str:
    if not VOXCELEB_ID.fullmatch(cell.lower()):
        raise ValueError("it must be a VoxCeleb id such as id00076.")
    return cell.lower()
