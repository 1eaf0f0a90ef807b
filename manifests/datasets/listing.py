"""The files of a source, with their sizes and times."""

import functools
import os
import posixpath
import stat
import unicodedata
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from pyarrow import fs

from ...core.local_paths import is_utf8
from ...core.storage import S3, Location
from ...core.text import examples
from ..paths import VIDEO_SUFFIXES
from ..store import CACHE_FILE, MANIFEST_FILE

NOT_UTF8 = "its name is not UTF-8; rename it"

# Bytes and modification time in nanoseconds.
Stamp = tuple[int, int | None]


@dataclass(frozen=True)
class Listing:
    root: Location
    files: dict[str, Stamp | None]  # by relative path; None for a link that leads nowhere
    notes: list[str] = field(default_factory=list)
    # Why each video or folder that is not among the files could not be listed, by relative path.
    left_out: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def videos(self) -> list[str]:
        return sorted(path for path in self.files if path.lower().endswith(VIDEO_SUFFIXES))

    @functools.cached_property
    def others(self) -> list[str]:
        return sorted(self.files.keys() - self.videos, key=lambda path: (path.count("/"), path))

    def named(self, *names: str) -> list[str]:
        """The files, other than videos, with one of these lower-case names; the shallowest first."""
        return [path for path in self.others if posixpath.basename(path).lower() in names]

    def start_of(self, path: str) -> bytes:
        """Enough of a file to recognise it by, in lower case."""
        if self.files[path] is None:
            return b""
        with (self.root / path).open() as file:
            return file.read(65536).lower()

    def mentions(self, path: str, *words: str) -> bool:
        start = self.start_of(path)
        return all(word.encode() in start for word in words)


def list_files(root: Location) -> Listing:
    """Everything below `root`, but for hidden folders, caches and the `._*` files of macOS."""
    return _list_bucket(root) if root.is_s3 else _list_folder(root)


def find_files(root: Location, paths: Iterable[str]) -> dict[str, tuple[str, Stamp]]:
    """For each of `paths` that is a file: its spelling in storage, and its stamp."""
    found, in_bucket = {}, functools.cache(_files_in)
    folder, is_s3 = root.path + "/", root.is_s3
    for path in paths:
        # macOS stores an accent apart from its letter, and a list typed elsewhere does not.
        forms = [] if path.isascii() else [unicodedata.normalize(form, path) for form in ("NFC", "NFD")]
        for spelling in [path, *forms]:
            if spelling.startswith(S3) or (is_s3 and not posixpath.isabs(spelling)):
                file = root / spelling
                stamp = in_bucket(file.parent).get(file.name)
            else:
                stamp = _stamp(spelling if spelling[0] == "/" else folder + spelling)
            if stamp:
                found[path] = spelling, stamp
                break
    return found


def _files_in(folder: Location) -> dict[str, Stamp]:
    return {info.base_name: (info.size, info.mtime_ns) for info in folder.list() if info.type == fs.FileType.File}


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def _is_skipped_folder(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _list_bucket(root: Location) -> Listing:
    files: dict[str, Stamp | None] = {}
    for info in root.list(recursive=True):
        *folders, name = (path := info.path[len(root.path) + 1 :]).split("/")
        if info.type == fs.FileType.File and not name.startswith("._") and not any(map(_is_skipped_folder, folders)):
            files[path] = info.size, info.mtime_ns
    caches = tuple(
        prefix
        for path in files
        if path.endswith(f"/{CACHE_FILE}") and (prefix := path.removesuffix(CACHE_FILE)) + MANIFEST_FILE in files
    )
    return Listing(root, {path: stamp for path, stamp in files.items() if not path.startswith(caches)})


def _list_folder(root: Location) -> Listing:
    """Links are followed. A folder is read once, under its own name where it has one, so that loops end."""
    files: dict[str, Stamp | None] = {}
    forbidden = []
    misnamed = []
    left_out = {}
    seen = set()
    queue = deque([""])
    while queue:
        prefix = queue.popleft()
        real = os.path.realpath(posixpath.join(root.path, prefix))
        # A link to a folder above the source would bring in all of its neighbours.
        if real in seen or (prefix and os.path.realpath(root.path).startswith(real.rstrip("/") + "/")):
            continue
        seen.add(real)
        try:
            entries = {entry.name: entry for entry in os.scandir(real)}
        except PermissionError:
            if not prefix:
                raise
            forbidden.append(prefix)
            left_out[prefix] = "there is no permission to read this folder"
            continue
        if prefix and CACHE_FILE in entries and MANIFEST_FILE in entries:
            continue
        for name, entry in sorted(entries.items()):
            stamp = _stamp(entry.path)
            if not is_utf8(name):
                misnamed.append(prefix + name)
                if _may_hold_video(entry):
                    left_out[prefix + name] = NOT_UTF8
            elif stamp is None and os.path.isdir(entry.path):  # noqa: PTH112 (Path.is_dir raises on a loop)
                if not _is_skipped_folder(name):
                    (queue.append if entry.is_symlink() else queue.appendleft)(f"{prefix}{name}/")
            elif not name.startswith("._"):
                files[prefix + name] = stamp
    problems = {"folders that may not be read": forbidden, "names that are not UTF-8; rename them": misnamed}
    notes = [f"Left out {len(names):,} {what}: {examples(names)}." for what, names in problems.items() if names]
    return Listing(root, files, notes, left_out)


def _may_hold_video(entry: os.DirEntry[str]) -> bool:
    if os.path.isdir(entry.path):  # noqa: PTH112 (Path.is_dir raises on a loop)
        return not _is_skipped_folder(entry.name)
    return entry.name.lower().endswith(VIDEO_SUFFIXES) and not entry.name.startswith("._")
