"""What a model could have seen of its test set: leaks, and what may be one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import encode, is_true
from ...core.text import counted
from ..people import everyone_in, people_of, source_folders, with_aliases
from ..protocols import Protocol, manipulation_array
from ..schema import UNUSED
from ..splits.leaks import Leak, find_leaks, leaked_test_fakes
from ..splits.people_matrix import footage_groups, in_a_split, lacks_donor, shown_in, split_codes
from .findings import EXAMPLES, Finding

_SPLIT_AGAIN = "Split again with `avshards split CACHE --policy strict`, or report the leak beside the score."
_ELSEWHERE = "Leave them out of one side before a cross-dataset score; `evaluate` drops people seen in training."


def leak_finding(leak: Leak) -> Finding:
    advice = _ELSEWHERE if leak.kind.startswith("shared_") else _SPLIT_AGAIN
    return Finding("leak", leak.kind, leak.message, advice, leak.examples)


def leaks_within(manifest: pa.Table) -> list[Leak]:
    leaks = find_leaks(manifest)
    if leaks and leaks[0].kind in ("on_screen", "donor") and (reach := leaked_test_fakes(manifest)):
        leaks[0] = replace(leaks[0], message=f"{leaks[0].message} {reach}")
    return leaks


def leaks_between(manifest: pa.Table, other: pa.Table) -> Iterator[Leak]:
    """Among the videos that either cache may use."""
    ours, theirs = (table.filter(~is_true(pc.equal(table["split"], UNUSED))) for table in (manifest, other))
    here = {name for names in people_of(ours) for name in names}
    there = with_aliases(everyone_in(theirs), source_folders(ours))
    if people := sorted(here & there):
        message = f"People who are also in the second cache: {len(people):,} of {len(here):,}, such as {people[0]}."
        yield Leak("shared_people", len(people), people[:EXAMPLES], message)
    copied = pc.is_in(ours["content_hash"], theirs["content_hash"].drop_null().combine_chunks())
    if paths := ours["path"].filter(copied).to_pylist():
        message = f"Videos with an identical copy in the second cache: {len(paths):,}, such as {paths[0]}."
        yield Leak("shared_files", len(paths), paths[:EXAMPLES], message)


def unknown_people(manifest: pa.Table) -> Iterator[Finding]:
    """Videos in a split whose people nobody could check."""
    used = in_a_split(split_codes(manifest["split"]))

    def warning(kind: str, rows: np.ndarray, message: str, advice: str) -> Iterator[Finding]:
        if len(found := np.flatnonzero(used & rows)):
            examples = manifest["path"].take(found[:EXAMPLES]).to_pylist()
            yield Finding("warning", kind, message.format(counted(len(found), "video")), advice, examples)

    shown = is_true(pc.is_valid(shown_in(manifest)))
    if not shown[used].all():
        kin = footage_groups(manifest)
        yield from warning(
            "nobody_named",
            ~np.isin(kin, kin[shown]),
            "Nothing tells who is on screen in {}, so the split is not known to be identity-disjoint.",
            "Name them in a list's `identity` column, or let `avshards preprocess` group them by face.",
        )
    yield from warning(
        "donor_unnamed",
        lacks_donor(manifest),
        "The donor of the face or voice is not named for {}, and may be in another split.",
        "Call the split disjoint by the person on screen, with these donors unknown.",
    )


def held_out_techniques(manifest: pa.Table, protocols: list[Protocol]) -> Iterator[Finding]:
    """Protocols that train on the technique that they are named for. A family protocol never does."""
    kinds, names = encode(manipulation_array(manifest))
    present, first = np.unique(kinds, return_index=True)
    listed = manifest["techniques"].take(first).to_pylist()
    techniques = {names[kind].as_py(): set(own or ()) for kind, own in zip(present, listed, strict=True) if kind >= 0}
    cases = []
    for protocol in protocols:
        if protocol.kind == "method":
            held = {protocol.name.partition(":")[2]}
        else:
            held = techniques[protocol.held_out[0]] if protocol.kind == "established" else set()
        if through := [name for name in protocol.trained_on if techniques[name] & held]:
            cases.append(f"{protocol.name} trains on {', '.join(through)}")
    if cases:
        yield Finding(
            "warning",
            "held_out_technique",
            f"A held-out technique is still in training under {counted(len(cases), 'protocol')}: {cases[0]}.",
            "Use a family protocol to claim that a detector generalises to an unseen technique.",
            cases[1 : 1 + EXAMPLES],
        )
