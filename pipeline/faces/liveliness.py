"""Whether a face is alive, or only a picture such as a portrait on the wall or a pasted photograph.

A picture is rigid: however it or the camera moves, an affine transform takes any of its appearances onto the others.
A living face talks, blinks and turns, so the best such fit leaves a difference, which is called the residual.
"""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .appearance import Appearance, KeptAppearance, sample_evenly
from .boxes import overlaps

# The appearances that are judged. Each costs one fit for each reference that is tried.
_MAX_APPEARANCES = 17
# This many appearances span about a second. Anybody can hold still for less.
_MIN_APPEARANCES = 5
# Where in time the references lie. One alone could be a picture that is half covered, or half out of the frame.
_REFERENCE_POSITIONS = (0.25, 0.5, 0.75)

# A portrait filmed by a noisy, shaking camera usually leaves a residual under this. A speaker leaves 0.23 to 0.6.
_PORTRAIT_RESIDUAL = 0.2
# A picture that drifts across the frame is dropped even when it is alone, so it must leave less. A pasted photograph
# usually leaves under 0.13, and a silent person before a panning camera 0.19 or more.
_PASTED_RESIDUAL = 0.15
# A face that leaves under this hardly moves.
_QUIET_RESIDUAL = 0.3
# Noise leaves about as much in every frame. A listener who sits still leaves far more on blinking or nodding: a
# residual that passes this, and is also several times that of the quiet frames.
_MIN_STIR_RESIDUAL = 0.15
_STIR_OVER_NOISE = 2.5
# A difference reaches the face's outline if it has this share of its full size there.
_OUTLINE_SHARE = 0.5

# Where the eyes, nose and mouth lie in an appearance's patch, in pixels. The outline is left out, since what lies
# behind a pasted face changes as it drifts.
_FACE_LEFT = 21
_FACE_TOP = 20
_FACE_WIDTH = 22
_FACE_HEIGHT = 26
# A fit starts close to its answer, so it stops after 20 rounds, or once a round gains next to nothing.
_FIT_ENDS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)


class Liveliness(enum.Enum):
    """How surely a face is alive."""

    LIVELY = enum.auto()
    UNCERTAIN = enum.auto()  # it hardly moves, or was seen too briefly to tell
    PROBABLY_PASTED = enum.auto()  # it drifts across the frame, mostly unchanged
    PICTURE = enum.auto()  # it changes only with the camera


class _Residual(NamedTuple):
    size: float
    reaches_outline: bool


def drifts(appearances: Sequence[KeptAppearance]) -> bool:
    """Whether a face gets clear of the place where it was first seen."""
    boxes = np.array([appearance.box for appearance in appearances])
    return bool((overlaps(boxes[0], boxes) == 0).any())


def liveliness(appearances: Sequence[KeptAppearance]) -> Liveliness:
    """Judge a face by its appearances, which are in the order of time."""
    if len(appearances) < _MIN_APPEARANCES:
        return Liveliness.UNCERTAIN

    residuals = _sorted_residuals(sample_evenly(appearances, _MAX_APPEARANCES))
    noise = residuals[len(residuals) // 4].size
    median = residuals[len(residuals) // 2].size
    # The very largest may be somebody passing in front. That comes in over the outline, as a single blink does not.
    *_, second_largest, largest = residuals
    peak = second_largest.size if largest.reaches_outline else largest.size

    is_drifting = drifts(appearances)
    stirs = peak > max(_MIN_STIR_RESIDUAL, _STIR_OVER_NOISE * noise)
    picture_residual = _PASTED_RESIDUAL if is_drifting else _PORTRAIT_RESIDUAL
    if peak < picture_residual and not stirs:
        return Liveliness.PICTURE
    # A pasted picture is also disturbed by what it crosses, so a person who moves as far must change more often.
    if is_drifting and median < _QUIET_RESIDUAL:
        return Liveliness.PROBABLY_PASTED
    if peak < _QUIET_RESIDUAL:
        return Liveliness.UNCERTAIN
    return Liveliness.LIVELY


def _sorted_residuals(appearances: list[Appearance]) -> list[_Residual]:
    """The residuals from one of the appearances to all the others, for the reference that fits them best."""
    trials = []
    for position in _REFERENCE_POSITIONS:
        others = list(appearances)
        reference = others.pop(int(position * len(others)))
        trials.append(sorted(_residual(reference, other) for other in others))
    return min(trials, key=lambda residuals: residuals[len(residuals) // 2])


def _residual(first: Appearance, second: Appearance) -> _Residual:
    """The largest local difference left in the face after the best affine fit, over the face's contrast."""
    face = first.grey[_FACE_TOP : _FACE_TOP + _FACE_HEIGHT, _FACE_LEFT : _FACE_LEFT + _FACE_WIDTH]
    same_place = np.array([[1, 0, _FACE_LEFT], [0, 1, _FACE_TOP]], np.float32)
    try:
        # The last two arguments ask for no mask and no further blur.
        _, fit = cv2.findTransformECC(face, second.grey, same_place, cv2.MOTION_AFFINE, _FIT_ENDS, None, 1)  # type: ignore[call-overload]
    except cv2.error:  # the two have nothing in common
        return _Residual(math.inf, reaches_outline=True)
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    fitted = cv2.warpAffine(second.grey, fit, (_FACE_WIDTH, _FACE_HEIGHT), flags=flags)
    difference = _standardised(face) - _standardised(fitted)
    local_difference = cv2.blur(difference, (3, 3))
    sizes = np.abs(local_difference)
    outline = np.concatenate([sizes[0], sizes[-1], sizes[:, 0], sizes[:, -1]])
    size = float(sizes.max())
    return _Residual(size, reaches_outline=bool(outline.max() > _OUTLINE_SHARE * size))


def _standardised(grey: np.ndarray) -> np.ndarray:
    """Take out brightness and contrast. The added level keeps a flat patch from dividing by zero."""
    return (grey - grey.mean()) / (grey.std() + 1)
