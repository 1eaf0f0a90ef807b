"""What a user should know about a split: what it leaves out, what leaks, and what nobody could check."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, encode, is_true, tally
from ..protocols import manipulation_array
from ..schema import SPLITS, UNUSED, USABLE_STATUSES
from .leaks import describe_leaks
from .official import plan_split
from .people_matrix import TEST, TRAIN, VAL, footage_groups, in_a_split, lacks_donor, shown_in, split_codes
from .record import SplitRecord, split_record
from .settings import parse_shares


def describe_split(manifest: pa.Table) -> list[str]:
    if not len(manifest):
        return []
    record, labels = split_record(manifest) or SplitRecord(), split_codes(manifest["split"])
    unused = Counter(manifest["unused_reason"].drop_null().to_pylist())
    return [
        *_own_split(manifest, record, labels),
        *(f"Unused: {_videos(count)} ({reason})." for reason, count in sorted(unused.items())),
        *_unknown_people(manifest, labels),
        *_gaps(manifest, record, labels),
        *describe_leaks(manifest),
    ]


def awaiting_split(manifest: pa.Table) -> int:
    """How many videos have no split, of those that are usable or may become so."""
    usable = pc.is_in(manifest["status"].fill_null("pending"), pa.array(USABLE_STATUSES))
    return int(is_true(pc.and_(usable, manifest["split"].is_null())).sum())


def count_splits(manifest: pa.Table) -> list[tuple[str | None, int, int, int, int | None]]:
    """For each label in use: its videos, reals, fakes, and the people or face groups on screen."""
    table, counts = pa.table({"label": manifest["label"], "shown": shown_in(manifest)}), []
    labels = split_codes(manifest["split"])
    for number, split in [*enumerate([*SPLITS, UNUSED]), (NONE, None)]:
        if len(rows := table.filter(labels == number)):
            reals, fakes = (int(is_true(pc.equal(rows["label"], label)).sum()) for label in ("real", "fake"))
            people = pc.count_distinct(rows["shown"]).as_py() if split in SPLITS else 0
            counts.append((split, len(rows), reals, fakes, people or None))
    return counts


def _own_split(manifest: pa.Table, record: SplitRecord, labels: np.ndarray) -> Iterator[str]:
    plan = plan_split(manifest, record)
    if (plan.given != NONE).any() or record.policy == "official":
        carved = [SPLITS[split] for split in np.unique(labels[in_a_split(labels)]) if split not in (TRAIN, *plan.own)]
        yield "The dataset's own split is kept" + (f", with {' and '.join(carved)} carved out." if carved else ".")
    differing = in_a_split(labels) & (plan.given != NONE) & (labels != plan.given)
    if differing.any():
        yield (
            f"The dataset now lists {_videos(differing.sum())} under another split than the stored one, which stands; "
            "`avshards split CACHE` starts anew."
        )


def _unknown_people(manifest: pa.Table, labels: np.ndarray) -> Iterator[str]:
    kin = footage_groups(manifest)
    known = np.isin(kin, kin[is_true(pc.is_valid(shown_in(manifest)))])
    if waiting := awaiting_split(manifest):
        yield (
            f"No split for {_videos(waiting)}: nothing tells who is on screen. Name them in a list's `identity` "
            "column, or let `avshards preprocess` group them by face."
        )
    if (unchecked := in_a_split(labels) & ~known).any():
        yield f"Nobody is named in {_videos(unchecked.sum())}, so their split is not known to be identity-disjoint."
    if (lent := in_a_split(labels) & lacks_donor(manifest) & is_true(manifest["identity"].is_valid())).any():
        yield f"The donor is not named for {_videos(lent.sum())}, and may be in another split."
    groups = manifest["face_group"].filter(in_a_split(labels)).drop_null()
    if len(groups):
        counts = np.bincount(encode(groups)[0])
        plural = "s" if len(counts) > 1 else ""
        yield f"{_videos(len(groups))} in {len(counts):,} face group{plural}: disjoint by face, donors unknown."
        share = counts.max() / in_a_split(labels).sum()
        if share > 0.5 or (share > 0.2 and counts.max() > 10 * np.median(counts)):
            yield (
                f"One face group holds {share:.0%} of the videos, too many to split around. If they show several "
                "people, raise `avshards split --face-similarity` or name them in a list's `identity` column."
            )


def _gaps(manifest: pa.Table, record: SplitRecord, labels: np.ndarray) -> Iterator[str]:
    if not in_a_split(labels).any():
        return
    methods, names = encode(manipulation_array(manifest), sort=True)
    counts = tally(methods, np.where(in_a_split(labels), labels, NONE), (len(names), TEST + 1)).toarray()
    for number, (split, share) in enumerate(zip(SPLITS, parse_shares(record.shares), strict=True)):
        lacking = names.filter((counts[:, number] == 0) & (counts.sum(axis=1) > 0)).to_pylist()
        if share and number == VAL and VAL not in labels and record.policy == "imported":
            yield "The lists give no val split, which training needs; --carve-val takes one from train."
        elif share and number not in labels:
            yield f"The {split} split is empty: there are too few separate people, or none is listed for it."
        elif share and lacking:
            yield f"The {split} split has no video of: {', '.join(lacking[:8])}{', ...' if lacking[8:] else '.'}"


def _videos(count: int) -> str:
    return f"{count:,} video{'' if count == 1 else 's'}"
