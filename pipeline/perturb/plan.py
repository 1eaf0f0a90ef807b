"""Which perturbations a video gets.

The plan follows from the seed and the video's key alone, so neither label nor pixels can sway it. It also means that
the worker that perturbs a video and the driver that fills the manifest arrive at the same plan by themselves.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

from ..settings import AUGMENTERS, DISTRACTORS, MIX, Levels

T = TypeVar("T")

# The share of videos that get an augmenter under the mix, as in the DFDC paper.
AUGMENTER_SHARE = 0.7
# The share that get a distractor, whether or not they have an augmenter.
DISTRACTOR_SHARE = 0.3
# `random()` has 53 bits, so multiplying by this gives a whole number and loses none of them.
_PIXEL_SEEDS = 2**53


class Movement(StrEnum):
    """How a distractor moves from frame to frame."""

    STILL = "still"
    HORIZONTAL = "horizontal"
    VERTICAL = "vertical"
    JUMPING = "jumping"  # to a random place in every frame


_STEADY_MOVEMENTS = (Movement.STILL, Movement.HORIZONTAL, Movement.VERTICAL)


@dataclass(frozen=True)
class Change:
    """One augmenter or distractor, with the level that was drawn for each of its parameters."""

    name: str
    parameters: dict[str, Any]  # as they are stored in the manifest's JSON


@dataclass(frozen=True)
class PerturbationPlan:
    """All that is done to one video."""

    augmenter: Change | None
    distractor: Change | None
    pixel_seed: int  # for the noise, and for the appearance and the paths of overlays

    @property
    def mutes(self) -> bool:
        """Whether the video loses its sound."""
        return self.augmenter is not None and self.augmenter.name == "no_audio"


def plan_for(key: str, choice: str, seed: int) -> PerturbationPlan:
    """Draw the perturbations of one video.

    Args:
        key: The video's key in the manifest.
        choice: `MIX`, under which augmenter and distractor are drawn independently, or the name of the one
            perturbation that every video gets.
        seed: The cache's `perturb_seed`.

    Returns:
        The plan, which is the same on every machine and in every run.
    """
    draws = random.Random(f"{seed} {key}")
    augmenter = _draw_change(draws, choice, AUGMENTERS, AUGMENTER_SHARE)
    distractor = _draw_change(draws, choice, DISTRACTORS, DISTRACTOR_SHARE)
    if distractor:
        distractor = Change(distractor.name, distractor.parameters | _draw_movement(draws))
    pixel_seed = int(draws.random() * _PIXEL_SEEDS)
    return PerturbationPlan(augmenter, distractor, pixel_seed)


def _draw_change(draws: random.Random, choice: str, candidates: dict[str, Levels], share: float) -> Change | None:
    """One of `candidates` with its levels, or None where the video gets none of them."""
    if choice in candidates:
        name = choice
    elif choice == MIX and draws.random() < share:
        name = _pick(draws, list(candidates))
    else:
        return None
    parameters = {parameter: _pick(draws, levels) for parameter, levels in candidates[name].items()}
    return Change(name, parameters)


def _draw_movement(draws: random.Random) -> dict[str, Any]:
    """The parameters that say how a distractor moves. DFDC has `random_movement`; `movement` is ours."""
    jumps = _pick(draws, (False, True))
    movement = Movement.JUMPING if jumps else _pick(draws, _STEADY_MOVEMENTS)
    return {"random_movement": jumps, "movement": movement.value}


def _pick(draws: random.Random, options: Sequence[T]) -> T:
    """As `draws.choice`, but by `random()`, whose sequence alone is the same in every version of Python."""
    return options[int(draws.random() * len(options))]
