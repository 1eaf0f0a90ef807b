"""The files of a source, with their sizes and times, in a local folder or in a bucket."""

import functools
import os
import posixpath
import stat
import unicodedata
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from pyarrow import fs

from ...core.local_paths import is_utf8
from ...core.storage import S3, Location
from ...core.text import examples
from ..paths import VIDEO_SUFFIXES
from ..store import CACHE_FILE, MANIFEST_FILE

# Why a video or a folder is left out of a listing.
NOT_UTF8 = "its name is not UTF-8; rename it"
_NO_PERMISSION = "there is no permission to read this folder"

# How much of a file is read to recognise it: enough for a header and the first entries, and little to fetch.
_START_BYTES = 65536
# macOS keeps the attributes of `a.mp4` in `._a.mp4`, which is no video.
_MACOS_ATTRIBUTES_PREFIX = "._"


class Stamp(NamedTuple):
    """What tells, without opening a file, whether it has changed."""

    size_bytes: int
    mtime_ns: int | None


class FoundFile(NamedTuple):
    path: str  # as storage spells it
    stamp: Stamp


@dataclass(frozen=True)
class Listing:
    """The files below a folder. Paths are relative to `root`, with forward slashes."""

    root: Location
    files: dict[str, Stamp | None]  # None for a link that leads nowhere
    notes: list[str] = field(default_factory=list)
    # Why each video or folder that is not among the files could not be listed.
    left_out: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def videos(self) -> list[str]:
        """The files with a video's extension, sorted."""
        return sorted(path for path in self.files if path.lower().endswith(VIDEO_SUFFIXES))

    @functools.cached_property
    def others(self) -> list[str]:
        """The files other than videos, the shallowest first."""
        return sorted(self.files.keys() - self.videos, key=lambda path: (path.count("/"), path))

    def named(self, *names: str) -> list[str]:
        """The files, other than videos, with one of these lower-case names; the shallowest first."""
        return [path for path in self.others if posixpath.basename(path).lower() in names]

    def start_of(self, path: str) -> bytes:
        """Enough of a file to recognise it by, in lower case."""
        if self.files[path] is None:
            return b""
        with (self.root / path).open() as file:
            return file.read(_START_BYTES).lower()

    def mentions(self, path: str, *words: str) -> bool:
        """Whether the start of a file holds all of these lower-case words."""
        start = self.start_of(path)
        return all(word.encode() in start for word in words)


def list_files(root: Location) -> Listing:
    """Everything below `root`, but for hidden folders, caches and the `._*` files of macOS."""
    if root.is_s3:
        return _list_bucket(root)
    return _FolderWalk(root).run()


def find_files(root: Location, paths: Iterable[str]) -> dict[str, FoundFile]:
    """Look up the files that a list names.

    Args:
        root: The list's folder.
        paths: Each is relative to `root`, absolute or an s3:// address.

    Returns:
        The file for each of `paths` that has one.
    """
    # One request lists many of a bucket's files, so each folder is listed once instead of asking for each file.
    files_in_bucket_folder = functools.cache(_files_in)
    is_root_in_bucket = root.is_s3
    local_prefix = root.path + "/"

    def stamp_of(path: str) -> Stamp | None:
        if path.startswith("/"):
            return _local_stamp(path)
        if is_root_in_bucket or path.startswith(S3):
            file = root / path
            return files_in_bucket_folder(file.parent).get(file.name)
        return _local_stamp(local_prefix + path)

    found = {}
    for path in paths:
        for spelling in _spellings(path):
            stamp = stamp_of(spelling)
            if stamp:
                found[path] = FoundFile(spelling, stamp)
                break
    return found


def _spellings(path: str) -> list[str]:
    """The ways in which storage may spell `path`. macOS stores an accent apart from its letter, and others do not."""
    if path.isascii():
        return [path]
    return [path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]


def _files_in(folder: Location) -> dict[str, Stamp]:
    files = [info for info in folder.list() if info.type == fs.FileType.File]
    return {info.base_name: Stamp(info.size, info.mtime_ns) for info in files}


def _local_stamp(path: str) -> Stamp | None:
    """The stamp of a regular file, through links, or None for anything else."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return Stamp(status.st_size, status.st_mtime_ns)


def _is_skipped_folder(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_skipped_file(name: str) -> bool:
    return name.startswith(_MACOS_ATTRIBUTES_PREFIX)


def _list_bucket(root: Location) -> Listing:
    files = {}
    for info in root.list(recursive=True):
        path = info.path.removeprefix(f"{root.path}/")
        *folders, name = path.split("/")
        is_skipped = _is_skipped_file(name) or any(map(_is_skipped_folder, folders))
        if info.type == fs.FileType.File and not is_skipped:
            files[path] = Stamp(info.size, info.mtime_ns)

    with_record = [path.removesuffix(CACHE_FILE) for path in files if path.endswith(f"/{CACHE_FILE}")]
    caches = tuple(prefix for prefix in with_record if prefix + MANIFEST_FILE in files)
    return Listing(root, {path: stamp for path, stamp in files.items() if not path.startswith(caches)})


class _FolderWalk:
    """Lists a local folder, through links too.

    Each folder is read once, so that loops of links end. Links wait until every real folder has been read, so a folder
    goes by its own name where it has one. A folder is known by its prefix: its relative path and a slash, or "" for the
    root.
    """

    def __init__(self, root: Location) -> None:
        self._root = root
        self._real_root = os.path.realpath(root.path)
        self._waiting = deque([""])
        self._visited: set[str] = set()  # real paths
        self._files: dict[str, Stamp | None] = {}
        self._left_out: dict[str, str] = {}
        self._forbidden: list[str] = []
        self._misnamed: list[str] = []

    def run(self) -> Listing:
        while self._waiting:
            prefix = self._waiting.popleft()
            for entry in self._enter(prefix):
                self._add(prefix + entry.name, entry)
        return Listing(self._root, self._files, self._notes(), self._left_out)

    def _enter(self, prefix: str) -> list[os.DirEntry[str]]:
        """The entries of a folder by name, or none where the folder is not to be listed."""
        is_root = prefix == ""
        real_path = os.path.realpath(posixpath.join(self._root.path, prefix))
        # A link to a folder above the source would bring in all of the source's neighbours.
        is_above_root = not is_root and self._real_root.startswith(real_path.rstrip("/") + "/")
        if is_above_root or real_path in self._visited:
            return []
        self._visited.add(real_path)

        try:
            entries = {entry.name: entry for entry in os.scandir(real_path)}
        except PermissionError:
            if is_root:
                raise
            self._forbidden.append(prefix)
            self._left_out[prefix] = _NO_PERMISSION
            return []
        is_cache = CACHE_FILE in entries and MANIFEST_FILE in entries
        if is_cache and not is_root:
            return []
        return [entries[name] for name in sorted(entries)]

    def _add(self, path: str, entry: os.DirEntry[str]) -> None:
        """Record a file, or put a folder in the queue."""
        if not is_utf8(entry.name):
            self._misnamed.append(path)
            if _may_hold_video(entry):
                self._left_out[path] = NOT_UTF8
            return

        stamp = _local_stamp(entry.path)
        if stamp is None and _is_folder(entry):
            self._queue_folder(f"{path}/", entry)
        elif not _is_skipped_file(entry.name):
            self._files[path] = stamp

    def _queue_folder(self, prefix: str, entry: os.DirEntry[str]) -> None:
        if _is_skipped_folder(entry.name):
            return
        if entry.is_symlink():
            self._waiting.append(prefix)
        else:
            self._waiting.appendleft(prefix)

    def _notes(self) -> list[str]:
        paths_by_problem = {
            "folders that may not be read": self._forbidden,
            "names that are not UTF-8; rename them": self._misnamed,
        }
        return [
            f"Left out {len(paths):,} {problem}: {examples(paths)}."
            for problem, paths in paths_by_problem.items()
            if paths
        ]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path)  # noqa: PTH112 (Path.is_dir raises on a loop)


def _may_hold_video(entry: os.DirEntry[str]) -> bool:
    """Whether an entry is a video, or a folder that would be searched for videos."""
    if _is_folder(entry):
        return not _is_skipped_folder(entry.name)
    return entry.name.lower().endswith(VIDEO_SUFFIXES) and not _is_skipped_file(entry.name)
