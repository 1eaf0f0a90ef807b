"""How far a loader has come, and where it goes on from there."""

import enum
from dataclasses import dataclass


class Phase(enum.Enum):
    """How far the pass over an epoch is."""

    NOT_BEGUN = enum.auto()  # no batch has been asked for, though an iterator may have been made
    UNDER_WAY = enum.auto()  # or abandoned, which a loader cannot tell apart
    FINISHED = enum.auto()


@dataclass
class Position:
    """A place in an epoch's order. It is the same on every rank.

    A pass moves the position that it began from. Choosing an epoch, loading a state or beginning another pass gives
    the loader a new position, which an earlier pass cannot move.
    """

    epoch: int = 0
    clips_given: int = 0  # to all ranks together; above 0 before a pass only where a saved state was loaded
    phase: Phase = Phase.NOT_BEGUN

    def in_epoch(self, epoch: int) -> "Position":
        """The start of `epoch`, unless this position already waits in that epoch, as a loaded one does."""
        if self.phase is Phase.NOT_BEGUN and epoch == self.epoch:
            return self
        return Position(epoch)

    def for_next_pass(self, *, train: bool) -> "Position":
        """Where a new pass begins. Once one has begun, training goes on to the next epoch and evaluation repeats."""
        if self.phase is Phase.NOT_BEGUN:
            return self
        if train:
            return Position(self.epoch + 1)
        return Position(self.epoch)

    def for_resuming(self, *, train: bool) -> "Position":
        """Where a loader that is restored from this one begins: in the middle of this pass, or at the next."""
        if self.phase is Phase.FINISHED:
            return self.for_next_pass(train=train)
        return Position(self.epoch, self.clips_given)
