"""The settings that decide what a cache stores. A cache keeps one set for life."""

from dataclasses import dataclass
from typing import Any, Literal

from ..core.errors import AvshardsError
from ..core.settings import check_settings, setting

# For each parameter of a perturbation, the values from which a video gets one.
Levels = dict[str, tuple[Any, ...]]

# The names and levels are those of DFDC's test set; docs/robustness.md says what each does. Videos draw from these
# tables by position, so another order would give every video another perturbation.
AUGMENTERS: dict[str, Levels] = {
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
DISTRACTORS: dict[str, Levels] = {
    "dots": {"num_dots": (50, 100, 200), "dot_type": ("blur", "colored")},
    "faces": {"num_faces": (1, 2), "random_faces": (False, True)},
    "imgs": {"num_imgs": (1, 2), "random_imgs": (False, True)},
    "shapes": {"num_shapes": (1, 2, 3)},
    "text": {"text_len": (12, 14, 16), "text_change_nth": (0, 2, 5)},
}
# The value of `perturb` under which each video draws its own perturbations, as in DFDC's test set.
MIX = "dfdc"
# Every value that `perturb` can take.
CHOICES = (MIX, *AUGMENTERS, *DISTRACTORS)


@dataclass(frozen=True, kw_only=True)
class PreprocessSettings:
    """How videos become samples: the framing of the face crops, their encoding, and any perturbation.

    Raises:
        AvshardsError: If a value has the wrong type or is out of range.
    """

    cropped: bool = setting(False, "The videos are face crops already: skip detection.")
    crop_size: int = setting(224, "The side of a stored frame, in pixels.", minimum=16, maximum=1024)
    crop_scale: float = setting(1.36, "The crop's side over the face box's longer side.", minimum=0.5, maximum=4)
    crop_drop: float = setting(
        0.23, "How far the crop's centre lies below the box's, in box sides.", minimum=-1, maximum=1
    )
    align: bool = setting(False, "Align crops by the triangle of eyes and nose.")
    max_faces: int = setting(4, "The most face tracks kept per video.", minimum=1, maximum=32)
    image_format: Literal["jpeg", "png"] = setting("jpeg", "How frames are stored; png is lossless.")
    jpeg_quality: int = setting(96, "The JPEG quality, with full chroma.", minimum=1, maximum=100)
    perturb: str | None = setting(
        None, f"Perturb frames before detection, by DFDC's mix or in one way: {', '.join(CHOICES)}."
    )
    perturb_seed: int = setting(0, "Seeds the perturbations, together with each video's key.", minimum=0)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.perturb is not None:
            check_choice(self.perturb)


def check_choice(choice: str) -> None:
    """Raise unless `choice` names the mix or one perturbation."""
    if choice not in CHOICES:
        raise AvshardsError(f"perturb is {choice!r}; it must be one of {', '.join(CHOICES)}.")
