"""Whom and what a model has seen, and which videos of a cache that rules out of a fair test."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from .people import everyone_in, people_of, source_folders, with_aliases, without_folder


@dataclass(frozen=True)
class Exposure:
    videos: int
    identities: list[str]  # in any role, in the form that compares across caches
    content_hashes: list[str]

    @classmethod
    def of(cls, tables: Sequence[pa.Table]) -> "Exposure":
        """`tables` are rows of one manifest each."""
        identities = {name for table in tables for name in everyone_in(table)}
        hashes = {value for table in tables for value in table["content_hash"].drop_null().to_pylist()}
        return cls(sum(map(len, tables)), sorted(identities), sorted(hashes))

    def matches(self, other: "Exposure") -> bool:
        """Whether both are of the same videos and people, wherever a list of numbered people lay."""
        same_people = set(map(without_folder, self.identities)) == set(map(without_folder, other.identities))
        return same_people and (self.videos, self.content_hashes) == (other.videos, other.content_hashes)

    def also_named(self, names: Iterable[str]) -> "Exposure":
        """With further names of the same people."""
        return replace(self, identities=sorted({*self.identities, *names}))


def seen_keys(manifest: pa.Table, exposures: Iterable[Exposure]) -> set[str]:
    """The videos that involve a person who was seen, or that share a file, a face or an original with a seen video."""
    hashes, seen = set(), set()
    for exposure in exposures:
        hashes.update(exposure.content_hashes)
        seen.update(with_aliases(exposure.identities, source_folders(manifest)))
    columns = (manifest[name].to_pylist() for name in ("face_group", "original", "path"))
    # Face groups and originals mean nothing outside their cache, so the seen files themselves say which were seen.
    links = [
        [*people, f"original {original or path}", *([f"face {group}"] if group else [])]
        for people, group, original, path in zip(people_of(manifest), *columns, strict=True)
    ]
    for own, content_hash in zip(links, manifest["content_hash"].to_pylist(), strict=True):
        if content_hash in hashes:
            seen.update(own)
    return {key for key, own in zip(manifest["key"].to_pylist(), links, strict=True) if not seen.isdisjoint(own)}
