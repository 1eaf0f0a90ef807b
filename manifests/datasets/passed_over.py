"""Telling the user about the files of a plain folder that got no row, since some of them may hold videos."""

import posixpath
from collections import Counter
from collections.abc import Iterable

from ...core.text import counted, examples

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".avif")
# Enough to show what the bulk is, and few enough for one line.
_MOST_SUFFIXES_NAMED = 3


def notes_on_passed_over(paths: Iterable[str]) -> list[str]:
    """Count these files by kind, each with what to do if it was meant to be read. Hidden files do not count."""
    archives = []
    images = []
    others = []
    for path in sorted(paths):
        name = posixpath.basename(path).lower()
        if _is_archive(name):
            archives.append(path)
        elif name.endswith(_IMAGE_SUFFIXES):
            images.append(path)
        elif not name.startswith("."):
            others.append(path)

    notes = []
    if archives:
        notes.append(f"Left out {counted(len(archives), 'archive')}: {examples(archives)}. Unpack archives first.")
    if images:
        folders = {posixpath.dirname(path) or "." for path in images}
        notes.append(
            f"Left out {counted(len(images), 'image')} in {counted(len(folders), 'folder')}: {examples(folders)}. "
            "If they are frames, encode each video first, as with `ffmpeg -framerate 25 -i %04d.png video.mp4`."
        )
    if others:
        notes.append(
            f"Left out {counted(len(others), 'other file')} ({_commonest_suffixes(others)}): {examples(others)}. "
            "If any are videos, give them a video's extension, or name them in a list."
        )
    return notes


def _is_archive(name: str) -> bool:
    """Whether this names an archive or a numbered part of one, such as `train.zip.001`."""
    stem, suffix = posixpath.splitext(name)
    whole_name = stem if suffix[1:].isdigit() else name
    return whole_name.endswith(_ARCHIVE_SUFFIXES)


def _commonest_suffixes(paths: list[str]) -> str:
    counts = Counter(posixpath.splitext(path)[1].lower() or "without an extension" for path in paths)
    return ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common(_MOST_SUFFIXES_NAMED))
