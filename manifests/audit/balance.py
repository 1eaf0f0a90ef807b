"""How many real and fake videos each split of each protocol holds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, encode, is_true
from ...core.text import counted
from ..protocols import Protocol, belongs
from ..schema import SPLITS
from ..splits.people_matrix import shown_in, split_codes
from .attrition import has_failed
from .findings import EXAMPLES, Finding


@dataclass(frozen=True)
class Balance:
    """Failed videos do not count."""

    protocol: str
    split: str
    real: int
    fake: int
    people: int  # on screen


def find_balance(manifest: pa.Table, protocols: list[Protocol]) -> list[Balance]:
    labels, people = split_codes(manifest["split"]), encode(shown_in(manifest))[0]
    real, fake = (is_true(pc.equal(manifest["label"], label)) for label in ("real", "fake"))
    usable, balance = ~has_failed(manifest), []
    for protocol in protocols:
        # With a single method, holding it out leaves nothing to train on, which is no fault of the split.
        if protocol.kind == "standard" or (protocol.held_out and protocol.trained_on):
            kept = usable & belongs(manifest, protocol)
            for number, split in enumerate(SPLITS):
                rows = kept & (labels == number)
                shown = int(np.count_nonzero(np.bincount(people[rows & (people != NONE)])))
                balance.append(Balance(protocol.name, split, int(real[rows].sum()), int(fake[rows].sum()), shown))
    return balance


def balance_findings(balance: list[Balance]) -> Iterator[Finding]:
    gaps = [
        f"{row.split} of {row.protocol} has no {'fake ' if row.real else 'real ' if row.fake else 'labelled '}videos"
        for row in balance
        if not (row.real and row.fake)
    ]
    if gaps:
        yield Finding(
            "warning",
            "balance",
            f"Training and AUC need both labels, and one is absent from {counted(len(gaps), 'split')}: {gaps[0]}.",
            "Add videos, or try another `--seed` or `--shares` with `avshards split`.",
            gaps[1 : 1 + EXAMPLES],
        )
