"""Who is in each video, in a form that can be compared between caches.

People are compared as `corpus:name`. The datasets' adapters store them so. A list's identities are stored as typed, and
get their corpus here:

- an ID such as id00076 is VoxCeleb's, on which several datasets draw: `voxceleb:id00076`;
- any other name means the same person in every list: `list:alice`;
- a bare number means the same person only among the lists of one folder, since every corpus has a "12". Its corpus is
  that folder: `/data/talks:12`. A folder may move, so a numbered person has an alias for each of its places.
"""

import json
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa

from ..core.storage import S3

VOXCELEB_ID = re.compile(r"id\d{5}")
# The key under which a manifest's Arrow metadata holds the folder that its videos first came from.
SOURCE_KEY = b"avshards.source"
# The key of the folders to which the source has moved since, as a JSON list.
_LATER_SOURCES_KEY = b"avshards.later_sources"
# The corpus of a list's named people. It also stands in for the folder where a manifest records none.
_LIST_CORPUS = "list"


def person(corpus: str, name: str) -> str:
    """An identity that carries its corpus, as the adapters store it: `voxceleb:id00076`."""
    return f"{corpus}:{name}"


def people_of(manifest: pa.Table) -> list[list[str]]:
    """Everyone named in each row, the person on screen first. Numbered people go by the source's first folder."""
    first_folder = source_folders(manifest)[0]
    rows = zip(manifest["identity"].to_pylist(), manifest["identities"].to_pylist(), strict=True)
    people_of_rows = []
    for on_screen, everyone in rows:
        names = [on_screen, *(everyone or ())]
        people = [_with_corpus(name, first_folder) for name in names if name is not None]
        people_of_rows.append(list(dict.fromkeys(people)))
    return people_of_rows


def everyone_in(manifest: pa.Table) -> set[str]:
    """The people of all rows, under every name that they have had."""
    names = {name for people in people_of(manifest) for name in people}
    return with_aliases(names, source_folders(manifest))


def with_aliases(names: Iterable[str], folders: Sequence[str]) -> set[str]:
    """Add the other names of numbered people.

    Args:
        names: People, each with their corpus.
        folders: Every place of one source, as `source_folders` gives.

    Returns:
        `names`, and for each numbered person of one of these folders, their name in each of the others.
    """
    given = set(names)
    aliases: set[str] = set()
    for name in given:
        corpus, _, number = name.rpartition(":")
        if corpus in folders and number.isdecimal():
            aliases.update(person(folder, number) for folder in folders)
    return given | aliases


def without_folder(name: str) -> str:
    """A numbered person's bare number, or any other name as it is."""
    corpus, _, number = name.rpartition(":")
    is_folder = corpus.startswith(("/", S3))
    return number if is_folder else name


def source_folders(manifest: pa.Table) -> list[str]:
    """Every folder in which the manifest's source has been, the earliest first."""
    metadata = manifest.schema.metadata or {}
    first = metadata[SOURCE_KEY].decode() if SOURCE_KEY in metadata else _LIST_CORPUS
    later = json.loads(metadata.get(_LATER_SOURCES_KEY, "[]"))
    return [first, *later]


def with_source_folders(manifest: pa.Table, folders: Sequence[str]) -> pa.Table:
    """The manifest with `folders` recorded for `source_folders` to read."""
    first, *later = folders
    metadata = manifest.schema.metadata or {}
    return manifest.replace_schema_metadata(metadata | {SOURCE_KEY: first, _LATER_SOURCES_KEY: json.dumps(later)})


def _with_corpus(name: str, folder: str) -> str:
    """A stored identity as it is compared, by the rules at the top of this module. Letter case does not count."""
    name = name.casefold()
    if ":" in name:
        return name
    if VOXCELEB_ID.fullmatch(name):
        return person("voxceleb", name)
    if name.isdecimal():
        return person(folder, name)
    return person(_LIST_CORPUS, name)
