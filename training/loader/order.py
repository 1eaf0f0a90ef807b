"""An epoch's one global order, and each rank's share of it.

Every rank computes the same order of all clips, from the seed and the epoch. The order is cut into steps of
`batch_size * world_size` clips, and each step into one consecutive share for each rank. So ranks need not talk to each
other, and one number, how far along the order they are, resumes an epoch on any number of ranks.
"""

import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...core.arrays import equals
from ...core.errors import AvshardsError
from .settings import ClipSettings, Delivery


@dataclass(frozen=True)
class ClipRequest:
    """A clip that a batch is to hold."""

    row: int  # the video's, in the loader's rows
    track: int
    clip: int  # which of the track's clips
    draw: float | None  # uniform in [0, 1), to place a jittered clip; None without jitter


@dataclass(frozen=True)
class Step:
    """One rank's part in one step."""

    requests: list[ClipRequest]
    end: int  # how far along the order all ranks are after this step

    @property
    def rows(self) -> np.ndarray:
        """The row of each request's video, as int64 [requests]."""
        return np.array([request.row for request in self.requests], np.int64)


class Sampler:
    """Decides which clips a rank gets at each step of an epoch. It reads no sample and keeps no position.

    Args:
        rows: The videos.
        clips: int64 [clips, 3], the row, track and clip number of each. In training it lists one for each video.
        settings: Says whether to balance and to jitter.
        train: Whether to do either, and to shuffle.
    """

    def __init__(self, rows: pa.Table, clips: np.ndarray, settings: ClipSettings, *, train: bool) -> None:
        self._keys = rows["key"]
        self._clips = clips
        self._shuffle = train
        self._jitter = train and settings.jitter
        self._is_fake: np.ndarray | None = None  # bool [videos], where the classes are balanced
        self._epoch_length = len(clips)
        if train and settings.balance:
            self._is_fake = equals(rows["label"], "fake")
            num_fake = int(self._is_fake.sum())
            num_real = len(rows) - num_fake
            if num_fake == 0 or num_real == 0:
                raise AvshardsError(f"balance needs both classes, and all {len(rows)} videos are {rows['label'][0]}.")
            self._epoch_length = 2 * max(num_fake, num_real)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of what the order is drawn from. Saved states hold it, so its bytes must stay as they are."""
        digest = hashlib.blake2b(digest_size=8)
        digest.update("\n".join(self._keys.to_pylist()).encode())
        digest.update(self._clips.tobytes())
        if self._is_fake is not None:
            digest.update(self._is_fake.tobytes())
        return digest.hexdigest()

    def num_steps(self, delivery: Delivery) -> int:
        """The steps of a whole epoch."""
        return len(self._step_ends(delivery, start=0))

    def steps(self, delivery: Delivery, *, epoch: int, start: int) -> Iterator[Step]:
        """This rank's steps from `start`, a place in the epoch's order, to its end."""
        random = np.random.default_rng([delivery.seed, epoch])
        order = self._order(random)
        draws = random.random(self._epoch_length) if self._jitter else None

        def request_at(place: int) -> ClipRequest:
            row, track, clip = self._clips[order[place]].tolist()
            return ClipRequest(row, track, clip, draw=None if draws is None else draws[place])

        for end in self._step_ends(delivery, start=start):
            places: Sequence[int] = share_of(start, end, rank=delivery.rank, world_size=delivery.world_size)
            if delivery.train and not places:  # gradients need a clip on every rank, so one is repeated
                places = [delivery.rank % self._epoch_length]
            yield Step([request_at(place) for place in places], end)
            start = end

    def _order(self, random: np.random.Generator) -> np.ndarray:
        """For each place in an epoch, the number of its clip."""
        if self._is_fake is not None:
            return balanced_order(self._is_fake, random)
        if self._shuffle:
            return random.permutation(self._epoch_length)
        return np.arange(self._epoch_length)

    def _step_ends(self, delivery: Delivery, *, start: int) -> list[int]:
        return step_ends(
            start,
            self._epoch_length,
            batch_size=delivery.batch_size,
            world_size=delivery.world_size,
            drop_last=delivery.drop_last and delivery.train,
        )


def balanced_order(is_fake: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Video numbers in pairs of a real and a fake one. The larger class appears once, and the smaller is repeated."""
    reals = np.flatnonzero(~is_fake)
    fakes = np.flatnonzero(is_fake)
    num_pairs = max(len(reals), len(fakes))
    drawn_reals = _repeated_shuffles(reals, num_pairs, random)
    drawn_fakes = _repeated_shuffles(fakes, num_pairs, random)
    pairs = np.stack([drawn_reals, drawn_fakes], axis=1)
    return random.permuted(pairs, axis=1).ravel()  # either of a pair may come first


def _repeated_shuffles(members: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Draw `count` of `members`, so that none comes again before all have come."""
    num_rounds = math.ceil(count / len(members))
    rounds = np.tile(members, (num_rounds, 1))
    return random.permuted(rounds, axis=1).ravel()[:count]


def step_ends(start: int, total: int, *, batch_size: int, world_size: int, drop_last: bool) -> list[int]:
    """Where each step from `start` ends, in an order of `total` clips. A step takes clips for all ranks together.

    `drop_last` skips a last step that is not full, unless the whole epoch is shorter than one step.
    """
    step_size = batch_size * world_size
    ends = list(range(start + step_size, total + 1, step_size))
    left_over = (total - start) % step_size
    if left_over == 0:
        return ends
    if drop_last and total >= step_size:
        return ends

    leaves_a_rank_empty = left_over < world_size
    if leaves_a_rank_empty and ends and batch_size > 1:
        # The last full step ends early, and so leaves a clip for every rank.
        ends[-1] = total - world_size
    return [*ends, total]


def share_of(start: int, end: int, *, rank: int, world_size: int) -> range:
    """One rank's places within the step `start:end`. Where they do not divide evenly, the first ranks get one more."""
    size, num_larger_shares = divmod(end - start, world_size)
    first = start + rank * size + min(rank, num_larger_shares)
    if rank < num_larger_shares:
        size += 1
    return range(first, first + size)
