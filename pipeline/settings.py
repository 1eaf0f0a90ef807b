"""The settings that decide what a cache stores. A cache keeps one set for life."""

from dataclasses import dataclass
from typing import Literal

from ..core.settings import check_settings, setting
from .perturb.plan import CHOICES, check_choice


@dataclass(frozen=True, kw_only=True)
class PreprocessSettings:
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
