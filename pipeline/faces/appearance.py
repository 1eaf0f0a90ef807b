"""Whether two sightings within one video show the same person, and whether a face is only a picture.

This compares hair, skin and clothes as filmed. It is not face recognition, and does not carry across videos.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..media.picture import Picture, placed
from ..spool import Spool, SpooledBytes
from .boxes import overlaps, squares

_SIDE = 64  # pixels across twice the face's box
_LOOK_BYTES = 64_000  # its pixels, and all that comparing it derives from them
_MIN_COLOUR = 0.9
# The better the colours agree, the more the head may have turned: 0.87 in shape at 0.9 in colour, 0.57 at 0.96.
# Two speakers before one studio backdrop reach a total of 1.055; one speaker's sightings, 1.09 and more.
_SHAPE_WEIGHT, _MIN_TOTAL = 0.2, 1.075
_MIN_LOOSE_COLOUR = 0.8
# In black and white, or one tint, everybody agrees in colour. It then counts as this, and the shape decides.
_MONOCHROME_COLOUR, _MAX_MONOCHROME_LEVELS = 0.92, 1.5
# Two people reach 0.75 in shape, and one person keeps these under another light.
_RELIT_SHAPE, _RELIT_CORRELATION = 0.9, 0.985
_LOOKS_COMPARED, _PAIRS_TRIED = 64, 16
# A portrait filmed by a noisy, shaking camera usually leaves under 0.2, and a pasted picture that drifts across the
# frame under 0.3. A speaker's face leaves 0.23 to 0.6.
_RIGID_RESIDUAL, _QUIET_RESIDUAL = 0.2, 0.3
# Noise leaves about as much in every frame. A listener who sits still leaves far more on blinking or nodding.
_MIN_STIR, _STIR_OVER_NOISE = 0.15, 2.5
RIGIDITY_LOOKS, _MOTION_LOOKS = 9, 17
_MIN_EVIDENCE = 4  # later looks, about a second of them: anybody can hold still for less


class Look:
    """A head and its surroundings, small, with the exposure evened out."""

    def __init__(self, box: np.ndarray, rgb: np.ndarray) -> None:
        self.box = box
        self._rgb = rgb

    @classmethod
    def at(cls, picture: Picture, box: np.ndarray) -> "Look":
        left, top, right, _ = squares(box, 2)
        rgb = picture.cut(placed(left, top, (right - left) / _SIDE), _SIDE, _SIDE)
        # Exposure is judged above the mouth, since hands come and go below it.
        return cls(box, cv2.convertScaleAbs(rgb, alpha=330 / max(sum(cv2.mean(rgb[:36])), 1)))

    def kept_in(self, spool: Spool) -> "KeptLook":
        """This look while the spool's budget lasts, and then one whose pixels are in its file."""
        return self if spool.reserve(_LOOK_BYTES) else SpooledLook(self.box, spool.write(self._rgb.tobytes()))

    def load(self) -> "Look":
        return self

    @functools.cached_property
    def grey(self) -> np.ndarray:
        return cv2.GaussianBlur(cv2.cvtColor(self._rgb, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 0.8)

    def colour_likeness(self, other: "Look") -> float:
        """From 0 to 1, and little affected by pose."""
        return float(self._colours @ other._colours)

    def could_be(self, other: "Look") -> bool:
        """The weaker test, for when nothing suggests another person."""
        return self.colour_likeness(other) >= _MIN_LOOSE_COLOUR

    def is_like(self, other: "Look") -> bool:
        colour = self.colour_likeness(other)
        if colour < _MIN_COLOUR:
            return False
        if self._is_monochrome and other._is_monochrome:
            colour = min(colour, _MONOCHROME_COLOUR)
        return colour + _SHAPE_WEIGHT * self._shape_likeness(other) >= _MIN_TOTAL

    def is_relit(self, other: "Look") -> bool:
        """Whether the same place in the next frame differs only in its light, which scales each colour evenly."""
        channels = zip(cv2.split(self._rgb), cv2.split(other._rgb), strict=True)
        return self._shape_likeness(other) >= _RELIT_SHAPE and all(
            _correlation(*pair) >= _RELIT_CORRELATION for pair in channels
        )

    def _shape_likeness(self, other: "Look") -> float:
        return _correlation(self._edges, other._edges)

    @functools.cached_property
    def _is_monochrome(self) -> bool:
        """Whether the colours lie along one line."""
        return np.linalg.eigvalsh(np.cov(self._rgb[::4, ::4].reshape(-1, 3).T))[1] < _MAX_MONOCHROME_LEVELS**2

    @functools.cached_property
    def _edges(self) -> np.ndarray:
        return self.grey - cv2.GaussianBlur(self.grey, (0, 0), 3)

    @functools.cached_property
    def _colours(self) -> np.ndarray:
        # Two grids, half a bin apart, so that a flat colour on the edge of a bin does not decide alone.
        person = np.ascontiguousarray(self._rgb[10:60, 18:46])
        counts = np.ravel(
            [cv2.calcHist([person], [0, 1, 2], None, [13] * 3, [-shift, 273 - shift] * 3) for shift in (0, 10)]
        )
        return np.sqrt(counts / counts.sum())


@dataclass(frozen=True, slots=True)
class SpooledLook:
    box: np.ndarray
    pixels: SpooledBytes

    def load(self) -> Look:
        return Look(self.box, np.frombuffer(bytes(self.pixels), np.uint8).reshape(_SIDE, _SIDE, 3))


KeptLook = Look | SpooledLook


def spread(looks: Sequence[KeptLook], count: int) -> list[Look]:
    """At most `count` of `looks`, evenly, with the first and the last."""
    numbers = np.linspace(0, len(looks) - 1, min(count, len(looks))).round().astype(int)
    return [looks[number].load() for number in numbers]


def closest_pairs(earlier: Sequence[KeptLook], later: Sequence[KeptLook]) -> list[tuple[Look, Look]]:
    """The few pairs, one look from each list, that agree best in colour."""
    first = spread(earlier, _LOOKS_COMPARED)
    second = spread(later, _LOOKS_COMPARED)
    likeness = np.stack([look._colours for look in first]) @ np.stack([look._colours for look in second]).T
    best = np.argsort(-likeness, axis=None, kind="stable")[:_PAIRS_TRIED].tolist()
    return [(first[number // len(second)], second[number % len(second)]) for number in best]


def liveliness(looks: Sequence[KeptLook]) -> float:
    """From 1 for a face that plainly moves, to 0 for one that changes only with the camera, as a picture does."""
    first, *others = spread(looks, _MOTION_LOOKS)
    if len(others) < _MIN_EVIDENCE:
        return 0.5
    residuals = sorted(_residual(first, other) for other in others)
    # The very largest may be somebody passing in front.
    large, usual, noise = residuals[-2:][0], residuals[len(residuals) // 2], residuals[len(residuals) // 4]
    drifts = not all(overlaps(first.box, other.box) for other in others)
    stirs = large > max(_MIN_STIR, _STIR_OVER_NOISE * noise)
    if large < (_QUIET_RESIDUAL if drifts else _RIGID_RESIDUAL) and not stirs:
        return 0
    # A pasted picture is also disturbed by what it crosses, so a person who moves as far must change more often.
    if drifts and usual < _QUIET_RESIDUAL:
        return 0.1
    return 0.5 if large < _QUIET_RESIDUAL else 1


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """At the best small shift."""
    return float(cv2.matchTemplate(first[6:-6, 6:-6], second[10:-10, 10:-10], cv2.TM_CCOEFF_NORMED).max())


def _residual(first: Look, second: Look) -> float:
    """The largest local difference left in the face after the best affine fit, over the face's contrast."""
    face, guess = first.grey[16:48, 18:46], np.array([[1, 0, 18], [0, 1, 16]], np.float32)
    try:
        until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)
        _, fit = cv2.findTransformECC(face, second.grey, guess, cv2.MOTION_AFFINE, until, None, 1)  # type: ignore[call-overload]
    except cv2.error:  # the two have nothing in common
        return np.inf
    fitted = cv2.warpAffine(second.grey, fit, face.shape[::-1], flags=cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP)
    difference = (face - face.mean()) / (face.std() + 1) - (fitted - fitted.mean()) / (fitted.std() + 1)
    return float(np.abs(cv2.blur(difference, (3, 3))).max())
