"""What a model could have seen of its test set: leaks, and warnings where one cannot be ruled out."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, encode, equals, is_in, is_true
from ...core.text import counted
from ..people import everyone_in, people_of, source_folders, with_aliases
from ..protocols import Protocol, manipulation_array
from ..schema import SPLITS, Split
from ..splits.leaks import Leak, find_leaks, leaked_test_fakes
from ..splits.people_matrix import footage_groups, lacks_donor, shown_in
from .findings import MAX_EXAMPLES, Finding, example_paths

# The kind of the warning that nothing tells who is on screen. It also qualifies the audit's verdict.
NOBODY_NAMED = "nobody_named"

_LEAKS_OF_PEOPLE = ("on_screen", "donor")
_LEAKS_BETWEEN_CACHES = ("shared_people", "shared_files")


def leaks_within(manifest: pa.Table) -> list[Leak]:
    """The leaks among train, val and test, worst first. A leak of people says how many test fakes it touches."""
    leaks = find_leaks(manifest)
    if not leaks:
        return []
    worst, *others = leaks
    if worst.kind in _LEAKS_OF_PEOPLE:
        extent = leaked_test_fakes(manifest)
        if extent:
            worst = replace(worst, message=f"{worst.message} {extent}")
    return [worst, *others]


def leaks_between(manifest: pa.Table, other: pa.Table) -> Iterator[Leak]:
    """The people and files that two caches share. Videos that a split left unused do not count."""
    ours = _without_unused(manifest)
    theirs = _without_unused(other)

    our_people = {name for names in people_of(ours) for name in names}
    their_people = with_aliases(everyone_in(theirs), source_folders(ours))
    shared = sorted(our_people & their_people)
    if shared:
        message = (
            f"People who are also in the second cache: {len(shared):,} of {len(our_people):,}, such as {shared[0]}."
        )
        yield Leak("shared_people", len(shared), shared[:MAX_EXAMPLES], message)

    their_hashes = theirs["content_hash"].drop_null().combine_chunks()
    has_copy = pc.is_in(ours["content_hash"], their_hashes)
    paths = ours["path"].filter(has_copy).to_pylist()
    if paths:
        message = f"Videos with an identical copy in the second cache: {len(paths):,}, such as {paths[0]}."
        yield Leak("shared_files", len(paths), paths[:MAX_EXAMPLES], message)


def leak_finding(leak: Leak) -> Finding:
    """A leak with the advice that fits it."""
    if leak.kind in _LEAKS_BETWEEN_CACHES:
        advice = "Leave them out of one side before a cross-dataset score; `evaluate` drops people seen in training."
    else:
        advice = "Split again with `avshards split CACHE --policy strict`, or report the leak beside the score."
    return Finding("leak", leak.kind, leak.message, advice, leak.examples)


def unknown_people_findings(manifest: pa.Table) -> Iterator[Finding]:
    """Warnings of the videos in train, val or test whose person on screen, or whose donor, is not known."""
    is_in_a_split = is_in(manifest["split"], SPLITS)

    rows = _rows_with_nobody_named(manifest, among=is_in_a_split)
    if len(rows):
        videos = counted(len(rows), "video")
        yield Finding(
            "warning",
            NOBODY_NAMED,
            f"Nothing tells who is on screen in {videos}, so the split is not known to be identity-disjoint.",
            "Name them in a list's `identity` column, or let `avshards preprocess` group them by face.",
            example_paths(manifest, rows),
        )

    rows = np.flatnonzero(is_in_a_split & lacks_donor(manifest))
    if len(rows):
        videos = counted(len(rows), "video")
        yield Finding(
            "warning",
            "donor_unnamed",
            f"The donor of the face or voice is not named for {videos}, and may be in another split.",
            "Call the split disjoint by the person on screen, with these donors unknown.",
            example_paths(manifest, rows),
        )


def held_out_technique_findings(manifest: pa.Table, protocols: list[Protocol]) -> Iterator[Finding]:
    """One warning for all the protocols that train on the technique that they hold out, if any does.

    `method:wav2lip` is one where the data has `fsgan-wav2lip`, which counts as a method of FSGAN.
    """
    techniques_of = _techniques_by_manipulation(manifest)
    cases = []
    for protocol in protocols:
        if protocol.kind == "method":
            held_out = {protocol.subject}
        elif protocol.kind == "established":
            held_out = techniques_of[protocol.held_out[0]]
        else:
            continue  # a family protocol holds out the combinations too, and the others hold out nothing
        overlapping = [name for name in protocol.trained_on if techniques_of[name] & held_out]
        if overlapping:
            cases.append(f"{protocol.name} trains on {', '.join(overlapping)}")

    if not cases:
        return
    first, *others = cases
    yield Finding(
        "warning",
        "held_out_technique",
        f"A held-out technique is still in training under {counted(len(cases), 'protocol')}: {first}.",
        "Use a family protocol to claim that a detector generalises to an unseen technique.",
        others[:MAX_EXAMPLES],
    )


def _without_unused(manifest: pa.Table) -> pa.Table:
    return manifest.filter(~equals(manifest["split"], Split.UNUSED))


def _rows_with_nobody_named(manifest: pa.Table, *, among: np.ndarray) -> np.ndarray:
    """The row numbers, where bool [videos] `among` is true, whose whole footage group names nobody on screen."""
    is_named = is_true(shown_in(manifest).is_valid())
    if is_named[among].all():
        return np.array([], np.intp)  # which spares finding the footage groups
    footage_group = footage_groups(manifest)
    is_in_named_group = np.isin(footage_group, footage_group[is_named])
    return np.flatnonzero(among & ~is_in_named_group)


def _techniques_by_manipulation(manifest: pa.Table) -> dict[str, set[str]]:
    """The techniques of each manipulation, as its first row lists them."""
    codes, names = encode(manipulation_array(manifest))
    distinct_codes, first_rows = np.unique(codes, return_index=True)
    listed = manifest["techniques"].take(first_rows).to_pylist()
    return {
        names[code].as_py(): set(techniques or ())
        for code, techniques in zip(distinct_codes, listed, strict=True)
        if code != NONE
    }
