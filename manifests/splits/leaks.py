"""What a split lets through from one side to another."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import encode, incidence, is_true, positions
from .people_matrix import TEST, TRAIN, in_a_split, one_hot, people_by_video, split_codes

EXAMPLES = 5


@dataclass(frozen=True)
class Leak:
    # on_screen: people seen in two splits. donor: people who reach a second split only by lending a face or voice.
    # original: fakes parted from their original or from its other fakes. duplicate: identical files.
    # shared_people and shared_files: also in a second cache.
    kind: Literal["on_screen", "donor", "original", "duplicate", "shared_people", "shared_files"]
    count: int  # of people or of videos
    examples: list[str]  # names or paths
    message: str


def find_leaks(manifest: pa.Table) -> list[Leak]:
    """The leaks among train, val and test, worst first; none for a disjoint split. Face groups count as people."""
    labels = split_codes(manifest["split"])
    sides, cast = one_hot(labels), people_by_video(manifest)
    leaks = []

    def report(kind: Literal["on_screen", "donor", "original", "duplicate"], found: list[str], what: str) -> None:
        if found:
            examples = sorted(found)[:EXAMPLES]
            leaks.append(Leak(kind, len(found), examples, f"{what}: {len(found):,}, such as {examples[0]}."))

    def in_two_splits(groups: np.ndarray, count: int) -> np.ndarray:
        return (incidence(groups, np.arange(len(groups)), (count, len(groups))) @ sides > 0).sum(axis=1) > 1

    seen_twice = in_two_splits(cast.on_screen, len(cast.names))
    involved_twice = (cast.involved.T @ sides > 0).sum(axis=1) > 1
    report("on_screen", [cast.names[n] for n in np.flatnonzero(seen_twice)], "People on screen in two splits")
    donors = [cast.names[n] for n in np.flatnonzero(involved_twice & ~seen_twice)]
    report("donor", donors, "People who lend a face or voice to another split")

    def paths(rows: np.ndarray) -> list[str]:
        return manifest["path"].filter(rows & in_a_split(labels)).to_pylist()

    original_labels = np.append(labels, -1)[positions(manifest["original"], manifest["path"])]
    originals, distinct = encode(manifest["original"])
    scattered = np.append(in_two_splits(originals, len(distinct)), False)[originals]
    parted = np.where(in_a_split(original_labels), original_labels != labels, scattered)
    report("original", paths(parted), "Fakes parted from their original or its other fakes")
    hashes, distinct = encode(manifest["content_hash"])
    copied = np.append(in_two_splits(hashes, len(distinct)), False)[hashes]
    report("duplicate", paths(copied), "Videos with an identical copy in another split")
    return leaks


def leaked_test_fakes(manifest: pa.Table) -> str | None:
    """A sentence on how many test fakes involve somebody who is on screen in training; None where none does."""
    labels, cast = split_codes(manifest["split"]), people_by_video(manifest)
    trained = np.isin(np.arange(len(cast.names)), cast.on_screen[labels == TRAIN])
    fakes = (labels == TEST) & is_true(pc.equal(manifest["label"], "fake"))
    leaked = (cast.involved @ trained.astype(np.int64) > 0)[fakes]
    if not leaked.any():
        return None
    return f"{leaked.mean():.0%} of test fakes ({leaked.sum():,} of {len(leaked):,}) involve a training identity."


def describe_leaks(manifest: pa.Table) -> list[str]:
    """One line per leak, after the share of test fakes that it touches."""
    lines = [f"Leak. {leak.message}" for leak in find_leaks(manifest)]
    reach = leaked_test_fakes(manifest) if lines else None
    return [f"Leak: {reach}", *lines] if reach else lines
