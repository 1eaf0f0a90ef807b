"""The files that a list names: its `path` and `original` columns."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass

from ...core.storage import S3, Location
from ...core.tables import Sheet
from ...core.text import examples
from ..cells import parse_text
from ..paths import PathMatcher, parse_path
from ..schema import Label


@dataclass(frozen=True)
class Videos:
    paths: list[str]  # of each row
    name_by_row: dict[int, str]  # for the few rows whose key is not made from their path


@dataclass(frozen=True)
class Originals:
    paths: list[str | None]  # of each row's original
    notes: list[str]


def read_paths(sheet: Sheet, folder: Location) -> Videos:
    """The path of each row's video: tidied, and relative to the list's `folder` where it lies below that.

    Tidying turns `link/../a.mp4` into `a.mp4`, which may be another file. Such a path stays as it is written. Its key
    is still made from the tidied path, unless another row has that key.
    """
    paths = sheet.parsed("path", _path_parser(folder))
    detours = _detours_through_links(sheet, folder, paths)
    if not detours:
        return Videos(paths, {})

    # For each tidied path, the path of the video that has its key.
    key_holders = {path: path for index, path in enumerate(paths) if index not in detours}
    name_by_row = {}
    for index, written in detours.items():
        tidied = paths[index]
        holder = key_holders.setdefault(tidied, written)
        if holder == written:
            name_by_row[index] = tidied
        paths[index] = written
    return Videos(paths, name_by_row)


def read_originals(sheet: Sheet, folder: Location, paths: list[str], labels: list[Label | None]) -> Originals:
    """Each row's original, spelt as its own row spells it, since a split keeps the two together by that path alone.

    Args:
        sheet: The list.
        folder: The list's folder.
        paths: The path of each row.
        labels: The label of each row.

    Raises:
        AvshardsError: An original fits several rows.
    """
    parse = _path_parser(folder)
    originals = sheet.parsed("original", lambda cell: parse(cell) if parse_text(cell) else None)
    inexact = {original for original in originals if original}.difference(paths)
    if not inexact:
        return Originals(originals, [])

    # A fake often has its original's name, in another folder, so fakes are no candidates.
    rows = zip(paths, labels, originals, strict=True)
    fakes = {path for path, label, original in rows if label == Label.FAKE or original}
    candidates_by_original = _candidates(inexact, paths, excluded=fakes)

    for index, original in enumerate(originals):
        if original not in candidates_by_original:
            continue
        candidates = candidates_by_original[original]
        if len(candidates) > 1:
            problem = f"original is {original!r}, which could be any of {examples(candidates)}"
            raise sheet.error(index, f"{problem}; give it with its folders.")
        if candidates:
            originals[index] = candidates[0]

    notes = []
    absent = inexact.intersection(originals)
    if absent:
        notes.append(f"{len(absent):,} originals have no row of their own: {examples(absent)}.")
    return Originals(originals, notes)


def _candidates(names: set[str], paths: list[str], *, excluded: set[str]) -> dict[str, list[str]]:
    """For each of `names`, the `paths` that it may mean."""
    distinct_paths = list(dict.fromkeys(paths))
    matcher = PathMatcher(distinct_paths)
    candidates = {}
    for name in names:
        fitting = [distinct_paths[row] for row in matcher.possible_rows(name)]
        candidates[name] = [path for path in fitting if path not in excluded]
    return candidates


def _path_parser(folder: Location) -> Callable[[str], str]:
    """A parser that tidies a path, and makes it relative where it lies below `folder`."""
    prefix = folder.uri.rstrip("/") + "/"
    return lambda cell: parse_path(cell).removeprefix(prefix)


def _detours_through_links(sheet: Sheet, folder: Location, tidied_paths: list[str]) -> dict[int, str]:
    """The paths as written, by row, that lead elsewhere than their tidied forms do."""
    detours = {}
    for index, cell in enumerate(sheet.column("path")):
        written = cell.replace("\\", "/")
        if "/../" not in written or not _is_local(folder, written):
            continue
        if _real_path(folder, written) != _real_path(folder, tidied_paths[index]):
            detours[index] = written
    return detours


def _is_local(folder: Location, path: str) -> bool:
    """Whether a path is on this machine. An absolute one is, even in a list on S3."""
    if posixpath.isabs(path):
        return True
    return not folder.is_s3 and not path.startswith(S3)


def _real_path(folder: Location, path: str) -> str:
    return os.path.realpath(posixpath.join(folder.path, path))
