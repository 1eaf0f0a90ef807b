"""Local paths as the operating system reads them."""

import os
import posixpath


def without_detours(path: str) -> str:
    """An absolute path without `.` and `..`, to the file that the system opens for `path`.

    After a link, `..` is the folder above the link's target. Links keep their names wherever that is the same folder.
    """
    as_text = posixpath.normpath(path)
    detour, found, rest = f"{path}/".rpartition("/../")
    if not found:
        return as_text
    reached = os.path.realpath(detour + found)
    if reached == os.path.realpath(posixpath.normpath(detour + found)):
        return as_text
    return posixpath.normpath(f"{reached.rstrip('/')}/{rest.lstrip('/')}")


def is_utf8(name: str) -> bool:
    """Whether a name can be stored. Python hands over other bytes as lone surrogates, which Arrow refuses."""
    return name.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in name)


def printable(name: str) -> str:
    """`name`, with each byte that is not UTF-8 written as `\\xe9`."""
    return os.fsencode(name).decode(errors="backslashreplace")
