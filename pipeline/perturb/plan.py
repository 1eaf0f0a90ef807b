"""What befalls each video. It follows from the seed and the key alone, so neither label nor pixels can sway it.

Names and levels are those of DFDC's test set.
"""

import random
from dataclasses import dataclass
from typing import Any

from ...core.errors import AvshardsError

MIX = "dfdc"
AUGMENTER_SHARE, DISTRACTOR_SHARE = 0.7, 0.3

_EITHER = (False, True)
AUGMENTERS: dict[str, dict[str, tuple[Any, ...]]] = {
    "blur": {"sigma": (1, 2)},
    "brightness": {"level": (-0.15, 0.15)},
    "contrast": {"level": (1.3, 2.1)},
    "framerate_change": {"fps": (10, 15, 20)},
    "greyscale": {},
    "hflip": {},
    "no_audio": {},
    "noise": {"level": (25, 40)},
    "quality_level_change": {"quality": (35, 40)},
    "resolution_change": {"resolution": ("half", "quarter")},
    "rotate": {"degrees": (-15, -10, -5, 5, 10, 15)},
}
DISTRACTORS: dict[str, dict[str, tuple[Any, ...]]] = {
    "dots": {"num_dots": (50, 100, 200), "dot_type": ("blur", "colored")},
    "faces": {"num_faces": (1, 2), "random_faces": _EITHER},
    "imgs": {"num_imgs": (1, 2), "random_imgs": _EITHER},
    "shapes": {"num_shapes": (1, 2, 3)},
    "text": {"text_len": (12, 14, 16), "text_change_nth": (0, 2, 5)},
}
CHOICES = (MIX, *AUGMENTERS, *DISTRACTORS)
_STEADY_MOVEMENTS = ("still", "horizontal", "vertical")


@dataclass(frozen=True)
class Change:
    name: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Plan:
    augmenter: Change | None
    distractor: Change | None
    pixel_seed: int  # for the noise, and for the look and the path of overlays

    @property
    def mutes(self) -> bool:
        return self.augmenter is not None and self.augmenter.name == "no_audio"


def check_choice(choice: str) -> None:
    if choice not in CHOICES:
        raise AvshardsError(f"perturb is {choice!r}; it must be one of {', '.join(CHOICES)}.")


def plan_for(key: str, choice: str, seed: int) -> Plan:
    """`choice` is the mix, in which augmenter and distractor are drawn independently, or one name for every video."""
    draws = random.Random(f"{seed} {key}")

    def pick(options: tuple[Any, ...]) -> Any:
        return options[int(draws.random() * len(options))]  # only random() is the same in every Python

    def change(kinds: dict[str, dict[str, tuple[Any, ...]]], share: float) -> Change | None:
        name = pick(tuple(kinds)) if choice == MIX and draws.random() < share else choice
        return Change(name, {what: pick(levels) for what, levels in kinds[name].items()}) if name in kinds else None

    augmenter, distractor = change(AUGMENTERS, AUGMENTER_SHARE), change(DISTRACTORS, DISTRACTOR_SHARE)
    if distractor:
        jumps = pick(_EITHER)
        distractor.parameters.update(random_movement=jumps, movement="jumping" if jumps else pick(_STEADY_MOVEMENTS))
    return Plan(augmenter, distractor, int(draws.random() * 2**53))
