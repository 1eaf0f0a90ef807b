"""Whether a face is alive, or only a picture such as a portrait on the wall or a pasted photograph.

A picture is rigid: however it or the camera moves, an affine transform takes its first appearance onto each later one.
A living face talks, blinks and turns, so the best such fit leaves a difference, which is called the residual.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from .appearance import Appearance, KeptAppearance, sample_evenly
from .boxes import overlaps

# The verdicts. Each is the weight of a face in the choice of the main one.
_LIVELY = 1.0
_UNCERTAIN = 0.5  # it hardly moves, or was seen too briefly to tell
_PROBABLY_PASTED = 0.1
_PICTURE = 0.0

# The appearances that are judged, the first included. Each of the others costs one fit.
_MAX_APPEARANCES = 17
# This many later appearances span about a second. Anybody can hold still for less.
_MIN_LATER_APPEARANCES = 4

# A portrait filmed by a noisy, shaking camera usually leaves a residual under this. A speaker leaves 0.23 to 0.6.
_PORTRAIT_RESIDUAL = 0.2
# A pasted picture that drifts across the frame leaves under this.
_QUIET_RESIDUAL = 0.3
# Noise leaves about as much in every frame. A listener who sits still leaves far more on blinking or nodding: a
# residual that passes this, and is also several times that of the quiet frames.
_MIN_STIR_RESIDUAL = 0.15
_STIR_OVER_NOISE = 2.5

# Where the face itself lies in an appearance's patch, in pixels.
_FACE_LEFT = 18
_FACE_TOP = 16
_FACE_WIDTH = 28
_FACE_HEIGHT = 32
# A fit starts close to its answer, so it stops after 20 rounds, or once a round gains next to nothing.
_FIT_ENDS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)


def liveliness(appearances: Sequence[KeptAppearance]) -> float:
    """Judge how surely a face is alive.

    Args:
        appearances: One person's, in the order of time.

    Returns:
        From 1 for a face that plainly moves, to 0 for one that changes only with the camera, as a picture does.
    """
    first, *later = sample_evenly(appearances, _MAX_APPEARANCES)
    if len(later) < _MIN_LATER_APPEARANCES:
        return _UNCERTAIN

    residuals = sorted(_residual(first, appearance) for appearance in later)
    noise = residuals[len(residuals) // 4]
    median = residuals[len(residuals) // 2]
    # The very largest may be somebody passing in front.
    peak = residuals[-2]

    drifts = any(overlaps(first.box, appearance.box) == 0 for appearance in later)
    stirs = peak > max(_MIN_STIR_RESIDUAL, _STIR_OVER_NOISE * noise)
    picture_residual = _QUIET_RESIDUAL if drifts else _PORTRAIT_RESIDUAL
    if peak < picture_residual and not stirs:
        return _PICTURE
    # A pasted picture is also disturbed by what it crosses, so a person who moves as far must change more often.
    if drifts and median < _QUIET_RESIDUAL:
        return _PROBABLY_PASTED
    if peak < _QUIET_RESIDUAL:
        return _UNCERTAIN
    return _LIVELY


def _residual(first: Appearance, second: Appearance) -> float:
    """The largest local difference left in the face after the best affine fit, over the face's contrast."""
    face = first.grey[_FACE_TOP : _FACE_TOP + _FACE_HEIGHT, _FACE_LEFT : _FACE_LEFT + _FACE_WIDTH]
    same_place = np.array([[1, 0, _FACE_LEFT], [0, 1, _FACE_TOP]], np.float32)
    try:
        # The last two arguments ask for no mask and no further blur.
        _, fit = cv2.findTransformECC(face, second.grey, same_place, cv2.MOTION_AFFINE, _FIT_ENDS, None, 1)  # type: ignore[call-overload]
    except cv2.error:  # the two have nothing in common
        return math.inf
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    fitted = cv2.warpAffine(second.grey, fit, (_FACE_WIDTH, _FACE_HEIGHT), flags=flags)
    difference = _standardised(face) - _standardised(fitted)
    local_difference = cv2.blur(difference, (3, 3))
    return float(np.abs(local_difference).max())


def _standardised(grey: np.ndarray) -> np.ndarray:
    """Take out brightness and contrast. The added level keeps a flat patch from dividing by zero."""
    return (grey - grey.mean()) / (grey.std() + 1)
