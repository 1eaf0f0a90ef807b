"""The videos of one cache that an evaluation judges, and an account of the rest."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...core.text import listed
from ...manifests.people import people_of
from ...manifests.protocols import manipulations, select
from .settings import EvaluationSettings

SEEN = "seen in training"
_CARRIED = ("key", "path", "label", "num_tracks", "augmenter", "distractor")


@dataclass
class Candidates:
    cache: str
    rows: pa.Table
    total: int  # in the split, under the protocol and the condition
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, cache: str, manifest: pa.Table, settings: EvaluationSettings, protocol: str) -> "Candidates":
        split = None if settings.split == "all" else settings.split
        rows = select(manifest, split=split, protocol=protocol, where=settings.where)
        return cls(cache, rows, len(rows))

    def leave_out(self, reason: str, keys: Collection[str]) -> None:
        before = len(self.rows)
        self.rows = self.rows.filter(pc.invert(pc.is_in(self.rows["key"], pa.array(list(keys), pa.string()))))
        self.left_out += Counter({reason: before - len(self.rows)})

    def leave_out_unprocessed(self) -> None:
        for status in sorted(set(self.rows["status"].to_pylist()) - {"ok"}):
            self.leave_out(status, self.rows.filter(pc.field("status") == status)["key"].to_pylist())
        if "pending" in self.left_out:
            self.notes.append(f"{self.cache} is unfinished; run `avshards preprocess` again to score the rest.")

    def handle_seen(self, seen: set[str], *, paper_policy: bool, keep: bool) -> None:
        """Leave out people seen in training, or else report the leak."""
        if not (paper_policy or keep):
            return self.leave_out(SEEN, seen)
        if count := len(seen.intersection(self.rows["key"].to_pylist())):
            why = "as the paper policy allows" if paper_policy else "as asked"
            self.notes.append(
                f"Leak: {count} of {len(self.rows)} videos ({count / len(self.rows):.0%}) involve someone seen in "
                f"training and are scored, {why}. These figures overstate how the model does on new people."
            )

    def described(self) -> pa.Table:
        """The columns of the scores table that come from the manifest."""
        rows = self.rows
        unnamed = pc.coalesce(rows["face_group"], rows["original"], rows["path"]).to_pylist()
        # Without a name, a face group or an original and its fakes are the best guess at one person.
        people = [
            names[0] if names else f"{self.cache}:{other}"
            for names, other in zip(people_of(rows), unnamed, strict=True)
        ]
        own = {"manipulation": manipulations(rows), "identity": people, "cache": [self.cache] * len(rows)}
        return pa.table({name: rows[name] for name in _CARRIED} | {n: pa.array(v, pa.string()) for n, v in own.items()})


def refuse_empty(candidates: Sequence[Candidates], settings: EvaluationSettings) -> None:
    """One of several caches may have nothing to score, as when it was added for training alone."""
    if any(len(one.rows) for one in candidates):
        return
    caches = ", ".join(one.cache for one in candidates)
    if not (left_out := sum((one.left_out for one in candidates), Counter[str]())):
        condition = f" where {settings.where}" if settings.where else ""
        remedy = "; see `avshards split`, or use --split all" if settings.split != "all" and not condition else ""
        raise AvshardsError(f"{caches} has no video in the split {settings.split}{condition}{remedy}.")
    remedy = " --keep-seen scores those seen." if SEEN in left_out else ""
    notes = [note for one in candidates for note in one.notes]
    raise AvshardsError(" ".join([f"No video of {caches} is left to score: {listed(left_out)}.{remedy}", *notes]))
