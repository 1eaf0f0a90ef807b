"""The videos of one cache that an evaluation judges, and an account of the rest."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import equals, is_in
from ...core.errors import AvshardsError
from ...core.text import listed
from ...manifests.people import people_of
from ...manifests.protocols import manipulations, select
from ...manifests.schema import Status
from .settings import EvaluationSettings

# The reason for leaving out a video that involves someone whom the model has seen.
SEEN = "seen in training"
# The manifest's columns that the table of scores repeats as they are.
_COPIED_COLUMNS = ("key", "path", "label", "num_tracks", "augmenter", "distractor")


@dataclass
class Candidates:
    """A cache's videos in the split that is judged. They are narrowed step by step, and each step is counted."""

    cache: str
    rows: pa.Table  # of the manifest: the videos that are still in
    total: int  # in the split, under the protocol and the condition
    left_out: Counter[str] = field(default_factory=Counter)  # by reason
    notes: list[str] = field(default_factory=list)  # what a reader of the figures must know

    @classmethod
    def of(cls, cache: str, manifest: pa.Table, settings: EvaluationSettings, protocol: str) -> "Candidates":
        """Begin with all the videos of the settings' split that belong to `protocol` and meet the SQL condition."""
        split = None if settings.split == "all" else settings.split
        rows = select(manifest, split=split, protocol=protocol, where=settings.where)
        return cls(cache, rows, total=len(rows))

    def leave_out(self, reason: str, keys: Collection[str]) -> None:
        """Drop the videos that have one of `keys`, and count them under `reason`."""
        self._drop(reason, is_in(self.rows["key"], keys))

    def leave_out_unprocessed(self) -> None:
        """Drop the videos that have no sample, and count them under their status."""
        statuses = set(self.rows["status"].to_pylist())
        for status in sorted(statuses - {Status.OK}):
            self._drop(status, equals(self.rows["status"], status))
        if Status.PENDING in statuses:
            self.notes.append(f"{self.cache} is unfinished; run `avshards preprocess` again to score the rest.")

    def _drop(self, reason: str, is_dropped: np.ndarray) -> None:
        if is_dropped.any():
            self.rows = self.rows.filter(~is_dropped)
            self.left_out[reason] += int(is_dropped.sum())

    def handle_seen(self, seen: set[str], *, paper_policy: bool, keep: bool) -> None:
        """Leave out the videos that involve someone seen in training, or else keep them and note the leak.

        Args:
            seen: The keys of those videos.
            paper_policy: The split is the paper's, which is scored whole so that the figures compare with the paper's.
            keep: The user asked to score them.
        """
        if paper_policy:
            self._note_leak(seen, why="as the paper policy allows")
        elif keep:
            self._note_leak(seen, why="as asked")
        else:
            self.leave_out(SEEN, seen)

    def _note_leak(self, seen: set[str], *, why: str) -> None:
        leaked = len(seen.intersection(self.rows["key"].to_pylist()))
        if leaked:
            self.notes.append(
                f"Leak: {leaked} of {len(self.rows)} videos ({leaked / len(self.rows):.0%}) involve someone seen in "
                f"training and are scored, {why}. These figures overstate how the model does on new people."
            )

    def described(self) -> pa.Table:
        """The columns of the table of scores that come from the manifest."""
        columns = {name: self.rows[name] for name in _COPIED_COLUMNS}
        columns["manipulation"] = pa.array(manipulations(self.rows), pa.string())
        columns["identity"] = pa.array(self._person_of_each_video(), pa.string())
        columns["cache"] = pa.array([self.cache] * len(self.rows), pa.string())
        return pa.table(columns)

    def _person_of_each_video(self) -> list[str]:
        """Whose video each one counts as when people are resampled: the first person that it names."""
        # Without a name, a face group or an original and its fakes are the best guess at one person.
        guesses = pc.coalesce(self.rows["face_group"], self.rows["original"], self.rows["path"]).to_pylist()
        return [
            names[0] if names else f"{self.cache}:{guess}"
            for names, guess in zip(people_of(self.rows), guesses, strict=True)
        ]


def left_out_of_all(candidates: Sequence[Candidates]) -> Counter[str]:
    """How many videos several caches left out together, by reason."""
    left_out: Counter[str] = Counter()
    for of_cache in candidates:
        left_out += of_cache.left_out
    return left_out


def refuse_empty(candidates: Sequence[Candidates], settings: EvaluationSettings) -> None:
    """Raise, with the cause, if no cache has a video left to score.

    One of several may well have none, as when it was added for training alone.
    """
    if any(len(of_cache.rows) for of_cache in candidates):
        return
    caches = ", ".join(of_cache.cache for of_cache in candidates)
    left_out = left_out_of_all(candidates)
    if not left_out:
        raise AvshardsError(_describe_empty_split(caches, settings))
    sentences = [f"No video of {caches} is left to score: {listed(left_out)}."]
    if SEEN in left_out:
        sentences.append("--keep-seen scores those seen.")
    for of_cache in candidates:
        sentences += of_cache.notes
    raise AvshardsError(" ".join(sentences))


def _describe_empty_split(caches: str, settings: EvaluationSettings) -> str:
    problem = f"{caches} has no video in the split {settings.split}"
    if settings.where:
        return f"{problem} where {settings.where}."
    if settings.split == "all":
        return f"{problem}."
    return f"{problem}; see `avshards split`, or use --split all."
