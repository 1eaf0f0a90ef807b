"""Whom and what a model has seen, and which videos of a cache that rules out of a fair test."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from .people import everyone_in, people_of, source_folders, with_aliases, without_folder


@dataclass(frozen=True)
class Seen:
    """The people and files of some videos, such as those that a model was trained on. A run's record stores it."""

    videos: int
    identities: list[str]  # in any role, in the form that compares across caches
    content_hashes: list[str]

    @classmethod
    def of(cls, tables: Sequence[pa.Table]) -> "Seen":
        """The people and files in `tables`, each of which holds rows of one manifest."""
        identities = set()
        hashes = set()
        for table in tables:
            identities.update(everyone_in(table))
            hashes.update(table["content_hash"].drop_null().to_pylist())
        num_videos = sum(len(table) for table in tables)
        return cls(num_videos, sorted(identities), sorted(hashes))

    def matches(self, other: "Seen") -> bool:
        """Whether both are of the same videos and people, even if a list of numbered people has moved since."""
        our_people = {without_folder(name) for name in self.identities}
        their_people = {without_folder(name) for name in other.identities}
        same_videos = self.videos == other.videos and self.content_hashes == other.content_hashes
        return same_videos and our_people == their_people

    def also_named(self, names: Iterable[str]) -> "Seen":
        """A copy that also has `names`, which are further names of the same people."""
        return replace(self, identities=sorted({*self.identities, *names}))


def seen_keys(manifest: pa.Table, seen_parts: Iterable[Seen]) -> set[str]:
    """Find the videos that would not be a fair test of a model.

    Args:
        manifest: The cache to test on, which need not be the one that was trained on.
        seen_parts: What the model has seen.

    Returns:
        The keys of the videos that involve a person who was seen, or that share a file, a person, a face group or an
        original with a video that was seen.
    """
    seen_hashes = set()
    seen_links = set()
    for part in seen_parts:
        seen_hashes.update(part.content_hashes)
        seen_links.update(with_aliases(part.identities, source_folders(manifest)))

    # Face groups and originals mean nothing outside their cache, so the seen files themselves say which were seen.
    links_of_videos = _links_of_videos(manifest)
    for links, content_hash in zip(links_of_videos, manifest["content_hash"].to_pylist(), strict=True):
        if content_hash in seen_hashes:
            seen_links.update(links)

    keys = manifest["key"].to_pylist()
    return {key for key, links in zip(keys, links_of_videos, strict=True) if not seen_links.isdisjoint(links)}


def _links_of_videos(manifest: pa.Table) -> list[list[str]]:
    """For each row, the names of all that ties it to other videos: its people, its original and its face group."""
    rows = zip(
        people_of(manifest),
        manifest["path"].to_pylist(),
        manifest["original"].to_pylist(),
        manifest["face_group"].to_pylist(),
        strict=True,
    )
    links_of_videos = []
    for people, path, original, face_group in rows:
        # A video that was made from no other is its own original.
        links = [*people, f"original {original or path}"]
        if face_group:
            links.append(f"face {face_group}")
        links_of_videos.append(links)
    return links_of_videos
