"""A user's own CSV or Parquet list of videos."""

import functools
import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

import pyarrow as pa

from ...core.errors import AvshardsError
from ...core.storage import S3, Location
from ...core.tables import Sheet, read_table
from ...core.text import examples
from ..cells import parse_text
from ..paths import PATH_ALIASES, PathMatcher, parse_path, parse_split
from ..people import person
from ..schema import own_column_name
from .description import FAMILIES, Description, Row, first_mentions, made_by, showing
from .settings import ScanSettings
from .values import parse_flag, parse_label

COLUMNS = (
    *("path", "label", "identity", "donors", "method", "family", "video_fake", "audio_fake", "split"),
    *("original", "donor_unnamed", "race", "gender"),
)
_ALIASES = {
    **PATH_ALIASES,
    **{"donor": "donors", "videofake": "video_fake", "audiofake": "audio_fake"},
    # Rows of a manifest make a list too, and its donors must not be lost.
    "identities": "donors",
}


def read(file: Location, settings: ScanSettings) -> Description:
    sheet = read_table(file, required=["path"], aliases=_ALIASES)
    if not len(sheet):
        raise AvshardsError(f"{file} lists no videos: it has a header and no rows.")
    notes: list[str] = []
    folder = file.parent.uri.rstrip("/") + "/"

    def relative(cell: str) -> str:
        return parse_path(cell).removeprefix(folder)

    columns = {
        "path": sheet.parsed("path", relative),
        "label": sheet.parsed("label", functools.partial(parse_label, fake_label=settings.fake_label)),
        "video_fake": sheet.parsed("video_fake", parse_flag),
        "audio_fake": sheet.parsed("audio_fake", parse_flag),
        "donor_unnamed": sheet.parsed("donor_unnamed", parse_flag),
        "official_split": sheet.parsed("split", parse_split),
        "original": sheet.parsed("original", lambda cell: parse_text(cell) and relative(cell)),
        **{name: sheet.parsed(name, _lower_text) for name in ("method", "race", "gender")},
    }
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    for index, (row, people) in enumerate(zip(rows, _people(sheet, settings.corpus, notes), strict=True)):
        row |= people | _labels(row, sheet, index)
    _keep_detours_through_links(rows, sheet, file.parent)
    _add_methods(rows, sheet, notes)
    _link_originals(rows, sheet, notes)

    own = [name for name in sheet.columns if name not in COLUMNS]
    # A column without a name holds pandas' row numbers.
    named = [name for name in own if not re.fullmatch(r"(column|unnamed:)_\d+", name)]
    absent = [name for name in ("label", "identity", "donors", "method", "split") if name not in sheet.columns]
    if named and absent:
        notes.append(
            f"The list has no {', '.join(absent)}. Its other columns are kept, but not read: {examples(named)}."
        )
    kept = first_mentions(rows, sheet, notes, named)
    return Description([rows[index] for index in kept], notes, _own_columns(sheet, own, kept, notes))


def _keep_detours_through_links(rows: list[Row], sheet: Sheet, folder: Location) -> None:
    """Put back each `link/..` that leads elsewhere than its tidied path does. The key stays that of the tidied one."""
    owners: dict[str, str] = {}  # for each tidied path, the path that has its key
    detours = []
    for row, cell in zip(rows, sheet.column("path"), strict=True):
        written = cell.replace("\\", "/")
        is_local = posixpath.isabs(written) or not (folder.is_s3 or written.startswith(S3))
        if is_local and "/../" in written and _real(folder, written) != _real(folder, row["path"]):
            detours.append((row, written))
        else:
            owners[row["path"]] = row["path"]
    for row, written in detours:
        if owners.setdefault(row["path"], written) == written:
            row["name"] = row["path"]
        row["path"] = written


def _real(folder: Location, path: str) -> str:
    return os.path.realpath(posixpath.join(folder.path, path))


def _lower_text(cell: str) -> str | None:
    return (parse_text(cell) or "").lower() or None


def _labels(row: Row, sheet: Sheet, index: int) -> Row:
    """The label and the two flags, each completed from the others."""
    label, video, audio = row["label"], row["video_fake"], row["audio_fake"]
    implied = "fake" if video or audio else "real" if video is False and audio is False else None
    if label and implied and label != implied:
        raise sheet.error(index, f"label is {label}, but video_fake and audio_fake say that it is {implied}.")
    label = label or implied
    if label == "real":
        video = audio = False
    elif label == "fake":
        video, audio = True if audio is False else video, True if video is False else audio
    return {"label": label, "video_fake": video, "audio_fake": audio}


def _people(sheet: Sheet, corpus: str | None, notes: list[str]) -> list[Row]:
    on_screen = sheet.parsed("identity", parse_text)
    known = {_folded(name) for name in set(on_screen) if name}
    donors = sheet.parsed("donors", lambda cell: _donors(cell, known))
    # Two spellings of one name would put that person in two splits.
    counts = Counter(filter(None, on_screen))
    names = sorted({*counts, *(name for names in donors for name in names)}, key=lambda name: (-counts[name], name))
    usual: dict[str, str] = {}
    spelling = {name: usual.setdefault(_folded(name), name) for name in names}
    if others := [name for name in names if spelling[name] != name]:
        notes.append(f"Identities that differ only in letter case were taken as one person: {examples(others)}.")
    if corpus:
        spelling = {name: chosen if ":" in chosen else person(corpus, chosen) for name, chosen in spelling.items()}
    return [
        showing(name and spelling[name], [spelling[donor] for donor in lent])
        for name, lent in zip(on_screen, donors, strict=True)
    ]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _donors(cell: str, known: Collection[str]) -> list[str]:
    """Names between `;`, `|` or `,`, or between spaces where that gives a person of the list."""
    names = []
    for part in re.split(r"[;|]", cell):
        for piece in [part] if _folded(part.strip()) in known else part.split(","):
            piece = piece.strip(" []'\"")
            words = [word.strip("'\"") for word in piece.split()]
            several = _folded(piece) not in known and any(_folded(word) in known for word in words)
            names += words if several else [piece]
    return [name for name in map(parse_text, names) if name]


def _add_methods(rows: list[Row], sheet: Sheet, notes: list[str]) -> None:
    if on_reals := {row["method"] for row in rows if row["label"] == "real"} - {None, "real", "original"}:
        notes.append(f"A real video has no method, so these were ignored on real rows: {examples(on_reals)}.")
    for row in rows:
        if row["label"] == "real" or row["method"] == "real":
            row["method"] = None
    families = FAMILIES | _given_families(rows, sheet, notes)
    methods = {row["method"] for row in rows} - {None}
    described = {}
    for method in methods:
        parts = [part.strip() for part in re.split(r"[+-]", method)]
        if not all(part in methods or part in FAMILIES for part in parts):
            parts = (
                [part.strip() for part in method.split("+")] if re.fullmatch(r"[^+]+(\+[^+]+)+", method) else [method]
            )
        named = [families[name] for name in [*parts, method] if name in families]
        of_parts = dict.fromkeys(part.strip() for name in named for part in re.split(r"[+;|]", name))
        described[method] = made_by(method, techniques=parts) | {"families": list(of_parts) or None}
    for row in rows:
        row |= described.get(row["method"], {})


def _given_families(rows: list[Row], sheet: Sheet, notes: list[str]) -> dict[str, str]:
    """Each method's family. A fake with a family and no method takes the family for its method."""
    given, first, stand_ins = sheet.parsed("family", _lower_text), dict[str, int](), set()
    families = {}
    for index, (row, family) in enumerate(zip(rows, given, strict=True)):
        if family and row["label"] == "fake" and not row["method"]:
            row["method"] = family
            stand_ins.add(family)
        if family and (method := row["method"]):
            families[method], earlier = family, first.setdefault(method, index)
            if given[earlier] != family:
                other = f"{given[earlier]!r} in row {sheet.row_numbers[earlier]}"
                raise sheet.error(index, f"the family of {method!r} is {family!r}, but {other}; a method has one.")
    if stand_ins:
        notes.append(f"Fakes without a method have their family in its place: {examples(stand_ins)}.")
    return families


def _link_originals(rows: list[Row], sheet: Sheet, notes: list[str]) -> None:
    """Spell each original as its own row does, since a fake is kept with it by that path alone."""
    paths = list(dict.fromkeys(row["path"] for row in rows))
    unlisted = {row["original"] for row in rows}.difference(paths, [None])
    if not unlisted:
        return
    matcher = PathMatcher(paths)
    fits = {original: [paths[number] for number in matcher.possible_rows(original)] for original in unlisted}
    fakes = {row["path"] for row in rows if row["label"] == "fake" or row["original"]}
    for index, row in enumerate(rows):
        # A fake often has its original's name, in another folder.
        found = [path for path in fits.get(row["original"], ()) if path not in fakes]
        if len(found) > 1:
            choices = f"could be any of {examples(found)}"
            raise sheet.error(index, f"original is {row['original']!r}, which {choices}; give it with its folders.")
        row["original"] = found[0] if found else row["original"]
    if absent := unlisted.intersection(row["original"] for row in rows):
        notes.append(f"{len(absent):,} originals have no row of their own: {examples(absent)}.")


def _own_columns(sheet: Sheet, names: list[str], kept: list[int], notes: list[str]) -> dict[str, pa.Array]:
    columns = {}
    for name in names:
        texts = pa.array([cell or None for cell in sheet.columns[name]], pa.string())
        stored_name = own_column_name(name, names)
        columns[stored_name] = (texts if sheet.typed is None else sheet.typed[name].combine_chunks()).take(kept)
    if renamed := columns.keys() - names:
        notes.append(f"Columns whose names the manifest uses itself are kept as {examples(renamed)}.")
    return columns
