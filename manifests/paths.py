"""How a list names videos and their splits, and which of a manifest's videos a name from another machine means.

Lists of videos, split lists and files of scores are all read with the headers and the matcher of this module, so that
they agree.
"""

import functools
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core.storage import S3
from .cells import parse_choice
from .schema import Split, key_for

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".flv", ".wmv"),
    *(".asf", ".ogv", ".3gp", ".3g2", ".mxf", ".vob", ".y4m", ".nut", ".f4v", ".qt", ".dv", ".h264", ".h265", ".hevc"),
    *(".gif", ".m2v", ".ivf", ".rm", ".rmvb", ".divx", ".ogm"),
)
AUDIO_SUFFIXES = (".mp3", ".wav", ".flac", ".m4a", ".aac", ".ogg", ".opus", ".wma", ".aiff")
_MEDIA_SUFFIXES = VIDEO_SUFFIXES + AUDIO_SUFFIXES

# Other headers of the column `path`. Of several in one table, the first here is taken.
PATH_ALIASES = dict.fromkeys(["video_path", "file_path", "filepath", "filename", "file_name", "file", "video"], "path")
# A table about a cache's videos may name them by key instead. That comes last, since it may be somebody else's key.
PATH_OR_KEY_ALIASES = PATH_ALIASES | {"key": "path"}

_SPLIT_BY_SPELLING = {
    **dict.fromkeys(["train", "training"], Split.TRAIN.value),
    **dict.fromkeys(["val", "valid", "validation", "dev"], Split.VAL.value),
    **dict.fromkeys(["test", "testing"], Split.TEST.value),
    "unused": Split.UNUSED.value,
}
# The characters that people rename away, to spare themselves quotes in a shell.
_SPACES_AND_BRACKETS = re.compile(r"[ _()]+")


def parse_split(cell: Any) -> str | None:
    """The split that a cell names, or None for an empty one. Raises ValueError with what is allowed."""
    return parse_choice(cell, _SPLIT_BY_SPELLING, "train, val, test or empty")


def parse_path(cell: str) -> str:
    """The tidy path in a cell that must hold one. Raises ValueError with what is allowed."""
    if not cell or "\0" in cell:
        raise ValueError("every row needs the path of its video.")
    if "://" in cell and not cell.startswith(S3):
        raise ValueError("it must be a file's path or an s3:// address.")
    return tidy_path(cell)


def tidy_path(path: str) -> str:
    """`path` with forward slashes and without `.` or `..`, so that one file has one spelling."""
    if path.startswith(S3):
        return path
    return posixpath.normpath(path.replace("\\", "/"))


@dataclass(frozen=True)
class _LooseIndex:
    """A manifest's rows by the loose spelling of their paths."""

    by_path: dict[str, list[int]]
    by_ending: dict[str, list[int]]  # without one or more of the leading folders


class PathMatcher:
    """Finds the rows of a manifest that a name from somebody's list may mean.

    A name is tried in three ways, and the first that fits counts:

    1. It is a row's path or key, perhaps after further leading folders.
    2. It is a row's path or the end of one, spelt loosely: without regard to letter case, the extension, spaces and
       brackets.
    3. It is such a loosely spelt path after further leading folders.

    Args:
        paths: The path of each row.
        keys: The key of each row, where the rows have keys.
    """

    def __init__(self, paths: Sequence[str], keys: Sequence[str] = ()) -> None:
        self._paths = paths
        self._row_by_path = {path: row for row, path in enumerate(paths)}
        self._row_by_key = {key: row for row, key in enumerate(keys)}

    def best_rows(self, name: str) -> list[int]:
        """The row that `name` means. The list is empty for an unknown name, and longer for an ambiguous one.

        Where `name` fits several rows loosely, those that are spelt just as it is are preferred.
        """
        if name in self._row_by_path:
            return [self._row_by_path[name]]
        path = tidy_path(name)
        return self._exact_rows(path) or self._rows_that_end_in(path) or self._loose_rows(path)

    def possible_rows(self, path: str) -> list[int]:
        """Every row that a tidy `path` fits, for a caller that has its own way to choose among them."""
        return self._exact_rows(path) or self._loose_rows(path)

    def _exact_rows(self, path: str) -> list[int]:
        for ending in _endings(path):
            if ending in self._row_by_path:
                return [self._row_by_path[ending]]
            if ending in self._row_by_key:
                return [self._row_by_key[ending]]
            # A dataset's keys come from its released names, however a copy's folders are arranged.
            key = key_for(ending)
            if key in self._row_by_key:
                return [self._row_by_key[key]]
        return []

    def _rows_that_end_in(self, path: str) -> list[int]:
        """Of several rows that `path` fits loosely, those whose paths end in its very spelling."""
        loose = _loosely(path)
        index = self._loose_index
        rows = index.by_path.get(loose, []) + index.by_ending.get(loose, [])
        if len(rows) == 1:
            return rows
        return [row for row in rows if _ends_in(self._paths[row], path)]

    def _loose_rows(self, path: str) -> list[int]:
        loose = _loosely(path)
        index = self._loose_index
        if loose in index.by_path:
            return index.by_path[loose]
        if loose in index.by_ending:
            return index.by_ending[loose]
        for ending in _endings(loose):
            if ending in index.by_path:
                return index.by_path[ending]
        return []

    @functools.cached_property
    def _loose_index(self) -> _LooseIndex:
        """Built when a name first needs it, since most lists give exact paths."""
        index = _LooseIndex(by_path=defaultdict(list), by_ending=defaultdict(list))
        for row, path in enumerate(self._paths):
            whole, *shorter = _endings(_loosely(path))
            index.by_path[whole].append(row)
            for ending in shorter:
                index.by_ending[ending].append(row)
        return index


def _endings(path: str) -> list[str]:
    """The path, then the path without its first folder, and so on: a/b/c, b/c, c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _ends_in(path: str, ending: str) -> bool:
    """Whether `ending` is the last parts of `path`, with or without its extension."""
    path = unicodedata.normalize("NFC", f"/{path}")
    ending = unicodedata.normalize("NFC", f"/{ending}")
    without_extension, _ = posixpath.splitext(path)
    return path.endswith(ending) or without_extension.endswith(ending)


def _loosely(path: str) -> str:
    """`path` without letter case, the file's extension, or spaces and brackets."""
    path = unicodedata.normalize("NFC", path).casefold()
    if path.endswith(_MEDIA_SUFFIXES):
        path, _, _ = path.rpartition(".")
    return _SPACES_AND_BRACKETS.sub("_", path).replace("_/", "/")
