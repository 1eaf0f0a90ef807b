"""Who is in each video, in a form that can be compared between caches.

A list's identities are stored as typed, so they get their corpus here. A name means the same person in any list, and
one such as id00076 is VoxCeleb's. A bare number means the same person only among lists of one folder, since every
corpus has a "12". Its corpus is that folder, which may move: such a person has a name for each place it has been in.
"""

import json
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa

from ..core.storage import S3

VOXCELEB_ID = re.compile(r"id\d{5}")
# The keys under which a manifest's Arrow metadata holds the folder that its videos first came from, and later ones.
SOURCE_KEY = b"avshards.source"
_LATER_SOURCES_KEY = b"avshards.later_sources"


def person(corpus: str, name: str) -> str:
    """An identity that carries its corpus, as the adapters store it: `voxceleb:id00076`."""
    return f"{corpus}:{name}"


def people_of(manifest: pa.Table) -> list[list[str]]:
    """Everyone named in each row, the person on screen first. Numbered people go by the source's first folder."""
    folder = source_folders(manifest)[0]

    def comparable(name: str) -> str:
        name = name.casefold()
        corpus = "voxceleb" if VOXCELEB_ID.fullmatch(name) else folder if name.isdecimal() else "list"
        return name if ":" in name else person(corpus, name)

    return [
        list(dict.fromkeys(comparable(name) for name in [on_screen, *(everyone or ())] if name is not None))
        for on_screen, everyone in zip(
            manifest["identity"].to_pylist(), manifest["identities"].to_pylist(), strict=True
        )
    ]


def everyone_in(manifest: pa.Table) -> set[str]:
    """The people of all rows, under every name that they have had."""
    names = {name for names in people_of(manifest) for name in names}
    return with_aliases(names, source_folders(manifest))


def with_aliases(names: Iterable[str], folders: Sequence[str]) -> set[str]:
    """`names`, and for a numbered person of one of a source's `folders`, their name in each of the others."""
    found = set(names)
    for name in list(found):
        corpus, _, number = name.rpartition(":")
        if corpus in folders and number.isdecimal():
            found.update(person(folder, number) for folder in folders)
    return found


def without_folder(name: str) -> str:
    """A numbered person's bare number; any other name as it is."""
    corpus, _, number = name.rpartition(":")
    return number if corpus.startswith(("/", S3)) else name


def source_folders(manifest: pa.Table) -> list[str]:
    """Every folder in which the manifest's source has lain, the first one first."""
    metadata = manifest.schema.metadata or {}
    return [metadata.get(SOURCE_KEY, b"list").decode(), *json.loads(metadata.get(_LATER_SOURCES_KEY, "[]"))]


def with_source_folders(manifest: pa.Table, folders: Sequence[str]) -> pa.Table:
    first, *later = folders
    metadata = manifest.schema.metadata or {}
    return manifest.replace_schema_metadata(metadata | {SOURCE_KEY: first, _LATER_SOURCES_KEY: json.dumps(later)})
