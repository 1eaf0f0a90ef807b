"""How many real and fake videos each split of each protocol holds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...core.arrays import NONE, encode, equals
from ...core.text import counted
from ..protocols import Protocol, belongs
from ..schema import SPLITS, Label
from ..splits.people_matrix import shown_in
from .attrition import has_failed
from .findings import MAX_EXAMPLES, Finding


@dataclass(frozen=True)
class Balance:
    """The videos and people in one split of one protocol. Failed videos do not count."""

    protocol: str
    split: str
    real: int
    fake: int
    people: int  # on screen


def find_balance(manifest: pa.Table, protocols: list[Protocol]) -> list[Balance]:
    """Count train, val and test under the standard protocol, and under each that can be trained with a hold-out."""
    is_usable = ~has_failed(manifest)
    is_real = equals(manifest["label"], Label.REAL)
    is_fake = equals(manifest["label"], Label.FAKE)
    is_in_split = {split: equals(manifest["split"], split) for split in SPLITS}
    person_codes, _ = encode(shown_in(manifest))

    balance = []
    for protocol in filter(_is_worth_counting, protocols):
        is_in_protocol = is_usable & belongs(manifest, protocol)
        for split in SPLITS:
            is_counted = is_in_protocol & is_in_split[split]
            balance.append(
                Balance(
                    protocol=protocol.name,
                    split=split,
                    real=int(is_real[is_counted].sum()),
                    fake=int(is_fake[is_counted].sum()),
                    people=_count_people(person_codes[is_counted]),
                )
            )
    return balance


def balance_findings(balance: list[Balance]) -> Iterator[Finding]:
    """One warning for all the splits that lack real or fake videos, if any does."""
    gaps = [_describe_gap(entry) for entry in balance if entry.real == 0 or entry.fake == 0]
    if not gaps:
        return
    first, *others = gaps
    yield Finding(
        "warning",
        "balance",
        f"Training and AUC need both labels, and one is absent from {counted(len(gaps), 'split')}: {first}.",
        "Add videos, or try another `--seed` or `--shares` with `avshards split`.",
        others[:MAX_EXAMPLES],
    )


def _is_worth_counting(protocol: Protocol) -> bool:
    if protocol.kind == "standard":
        return True
    # With a single method, holding it out leaves nothing to train on, which is no fault of the split.
    return bool(protocol.held_out and protocol.trained_on)


def _count_people(person_codes: np.ndarray) -> int:
    videos_per_person = np.bincount(person_codes[person_codes != NONE])
    return int(np.count_nonzero(videos_per_person))


def _describe_gap(entry: Balance) -> str:
    if entry.real:
        absent = "fake"
    elif entry.fake:
        absent = "real"
    else:
        absent = "labelled"
    return f"{entry.split} of {entry.protocol} has no {absent} videos"
