"""FakeAVCeleb v1.2: `meta_data.csv` beside four folders of 224×224 face crops."""

import posixpath
import re
from collections.abc import Callable, Collection

from ...core.tables import Sheet, read_table
from ...core.text import examples
from ..cells import parse_choice
from ..people import VOXCELEB_ID, person
from ..schema import Label
from .description import Description, MetadataRow, made_by, name_of, showing, wholly_real
from .duplicates import deduplicate, disagreement
from .listing import Listing
from .values import parse_video_path, required

METADATA = "meta_data.csv"

# A video's type is also the name of its top folder.
_REAL_TYPE = "RealVideo-RealAudio"
_TYPES = (_REAL_TYPE, "RealVideo-FakeAudio", "FakeVideo-RealAudio", "FakeVideo-FakeAudio")
_METHODS = ("real", "rtvc", "faceswap", "fsgan", "wav2lip", "faceswap-wav2lip", "fsgan-wav2lip")
_RACES = ("African", "Asian (East)", "Asian (South)", "Caucasian (American)", "Caucasian (European)")
_GENDERS = ("men", "women")


def find_metadata(listing: Listing) -> list[str]:
    """The files called meta_data.csv that have the release's header."""
    return [path for path in listing.named(METADATA) if listing.mentions(path, "target1")]


def read(listing: Listing) -> Description:
    """A row for each file that the metadata lists."""
    # Where the user names the dataset, a copy that has lost the `target` columns serves too.
    candidates = find_metadata(listing) or listing.named(METADATA)
    if not candidates:
        return Description([])
    metadata = candidates[0]
    sheet = read_table(listing.root / metadata, required=["source", "method", "type", "race", "gender", "path"])
    unique = _one_row_each(_read_rows(sheet, listing, posixpath.dirname(metadata)), sheet)

    # Each person has one real video, from which all their fakes were made.
    real_by_person = {row["identity"]: row["path"] for row in unique.rows if row["label"] == Label.REAL}
    for row in unique.rows:
        if row["label"] == Label.FAKE:
            row["original"] = real_by_person.get(row["identity"])
    return Description(unique.rows, unique.notes, cropped=True)


def _read_rows(sheet: Sheet, listing: Listing, top_folder: str) -> list[MetadataRow]:
    """One row for each of the sheet's.

    Paths are built from the type, race, gender and person. The sheet's folder column is of no use: its top folder is
    not the one on disk, and copies rename the races.
    """
    people = sheet.parsed("source", _parse_voxceleb_id)
    methods = sheet.parsed("method", _parser_of(_METHODS))
    types = sheet.parsed("type", _parser_of(_TYPES))
    races = sheet.parsed("race", _parser_of(_RACES))
    genders = sheet.parsed("gender", _parser_of(_GENDERS))
    # The release has the file's name under `path`. Some copies call that `filename`, and the folder `path`.
    name_column = "filename" if "filename" in sheet.columns else "path"
    file_names = [posixpath.basename(path) for path in sheet.parsed(name_column, parse_video_path)]
    folders = [posixpath.dirname(path) for path in listing.videos]
    folder_on_disk = {_loosely(folder): folder for folder in folders}

    rows = []
    columns = zip(people, methods, types, races, genders, file_names, strict=True)
    for index, (on_screen, method, video_type, race, gender, file_name) in enumerate(columns):
        if (method == "real") != (video_type == _REAL_TYPE):
            raise sheet.error(index, f"the method {method} contradicts the type {video_type}.")
        released_folder = f"{video_type}/{race}/{gender}/{on_screen}"
        expected_folder = posixpath.join(top_folder, released_folder)
        folder = folder_on_disk.get(_loosely(expected_folder), expected_folder)
        row: MetadataRow = {
            "path": f"{folder}/{file_name}",
            "name": f"{released_folder}/{file_name}",
            "race": race,
            "gender": gender,
        }
        rows.append(row | _people_and_labels(on_screen, method, video_type, file_name))
    return rows


def _people_and_labels(on_screen: str, method: str, video_type: str, file_name: str) -> MetadataRow:
    # Donors come from the file name, since the columns meant for them hold junk and leave people out.
    donors = [person("voxceleb", donor) for donor in VOXCELEB_ID.findall(file_name)]
    people = showing(person("voxceleb", on_screen), donors)
    if method == "real":
        return people | wholly_real()

    techniques = method.split("-")
    # Each technique takes a face or voice from one donor, except that RTVC clones the person's own voice.
    expected_donors = 0 if method == "rtvc" else len(techniques)
    labels: MetadataRow = {
        "label": Label.FAKE,
        "video_fake": video_type.startswith("FakeVideo"),
        "audio_fake": video_type.endswith("FakeAudio"),
        "donor_unnamed": len(donors) < expected_donors,
    }
    return people | labels | made_by(method, techniques=techniques)


def _one_row_each(rows: list[MetadataRow], sheet: Sheet) -> Description:
    """Count each file once. The release lists 22 as both faceswap-wav2lip and wav2lip, and they are the former."""

    def choose(kept: int, duplicate: int) -> int:
        kept_method = rows[kept].get("method", "real")
        method = rows[duplicate].get("method", "real")
        if {kept_method, method} == {"faceswap-wav2lip", "wav2lip"}:
            return duplicate if method == "faceswap-wav2lip" else kept
        if disagreement(rows[kept], rows[duplicate]):
            raise sheet.error(duplicate, f"{rows[duplicate]['path']!r} is listed again with another method, {method}.")
        return kept

    chosen = deduplicate(map(name_of, rows), choose)
    notes = []
    repeated = [rows[index]["path"] for index in chosen.duplicates]
    if repeated:
        notes.append(
            f"{len(repeated):,} files are listed twice; each duplicate counts once, as faceswap-wav2lip where its rows "
            f"differ: {examples(repeated)}."
        )
    return Description([rows[index] for index in chosen.kept], notes)


def _loosely(text: str) -> str:
    """One spelling for `Asian (East)` and a copy's `Asian_East`."""
    return re.sub(r"[ _()]", "", text).lower()


def _parser_of(names: Collection[str]) -> Callable[[str], str]:
    """A parser for a cell that must be one of `names`, however loosely it is spelt."""
    choices = {_loosely(name): name for name in names}
    allowed = f"one of {', '.join(names)}"
    return required(lambda cell: parse_choice(_loosely(cell), choices, allowed))


def _parse_voxceleb_id(cell: str) -> str:
    if not VOXCELEB_ID.fullmatch(cell.lower()):
        raise ValueError("it must be a VoxCeleb id such as id00076.")
    return cell.lower()
