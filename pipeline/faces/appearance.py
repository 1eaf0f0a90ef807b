"""Whether two sightings within one video show the same person.

An appearance is a small patch around a face. Two are compared in colour, by a histogram each for the hair, the skin and
the clothes, which hold when the head turns; and in shape, by the correlation of the head's edges, which tells apart
people of like colours. The background is left out of both, since it changes behind one person and is shared by two.
This is not face recognition, and does not carry across videos.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ...core.spool import Spool, SpooledBytes
from ..media.picture import Picture, upright_transform
from .boxes import squares

# The patch has this side in pixels, and covers this many box sides. So the face fills rows 16 to 48.
_PATCH_SIDE = 64
_PATCH_SCALE = 2
# The rows and columns of each part of a person. The parts count equally, or the face's many pixels would decide alone.
_HAIR = np.s_[10:20, 22:42]
_FACE = np.s_[20:46, 22:42]
_CLOTHES = np.s_[52:64, 14:50]
_PARTS = (_HAIR, _FACE, _CLOTHES)
# The head, whose shape is compared, and the same with 4 pixels to spare on each side, within which it is sought.
_HEAD = np.s_[10:52, 17:47]
_AROUND_HEAD = np.s_[6:56, 13:51]
# Margins are counted up to this many pixels, which leaves the middle of the face.
_MAX_MARGIN = 24
# Exposure is judged on the middle of the face, so that nothing behind the head or beside it has a say.
_MID_FACE = np.s_[22:42, 24:40]
# There, the means of red, green and blue are scaled to add up to this: a middle grey.
_EVEN_EXPOSURE = 330
# The memory that an appearance takes, with all that comparing it derives from its pixels.
_APPEARANCE_BYTES = 64_000

# Each colour channel is counted in bins of this many levels, wide enough to ignore noise and slight shading.
_BIN_LEVELS = 32
_BINS = 9
# There are two grids of bins, half a bin apart, so that a flat colour on the edge of a bin does not decide alone.
_GRID_SHIFTS = (0, 16)
# Edges are the detail between two Gaussian blurs, in pixels: finer is noise, and coarser is lighting.
_NOISE_SIGMA = 0.8
_LIGHTING_SIGMA = 3

# Likeness is that in colour plus this much of that in shape. So the better the colours agree, the more the head may
# have turned.
_SHAPE_WEIGHT = 0.25
# Two people in one pose before one studio backdrop reach 1.04. One person passes this in 98% of fast-moving frames.
MIN_MATCH_LIKENESS = 1.06
# A loose match needs only this likeness in colour, which leaves room for a turned head or a hand.
_MIN_LOOSE_COLOUR_LIKENESS = 0.8
# A part is unseen if the picture's edge leaves it fewer rows than this.
_MIN_PART_ROWS = 5
# Unseen hair, as in many a close-up, counts as this in colour, which speaks neither for a match nor against one.
_UNSEEN_HAIR_LIKENESS = 0.8
# In black and white, or one tint, everybody agrees in colour, and without the clothes many do. Colour then counts
# as this at most, and the shape decides.
_WEAK_COLOUR_LIKENESS = 0.85
# A patch is monochrome if its colours stray from one line by less than this many levels, as rounding makes them do.
_MAX_MONOCHROME_LEVELS = 1.5
# Two people reach 0.8 in shape. One person keeps this from one frame to the next, whatever the light does.
_MIN_RELIT_SHAPE_LIKENESS = 0.85
# Light varies smoothly over a patch: what is left by a blur of this many pixels. Hair, skin and clothes vary faster.
_ILLUMINATION_SIGMA = 16
# A face alone, without hair or clothes, says little: two people can pass this likeness in its colour.
_MIN_SKIN_LIKENESS = 0.9

# These bound the cost of comparing two long lists: how many of each are compared roughly, and how many pairs go on.
_MAX_COMPARED = 64
_MAX_PAIRS = 16


class Margins(NamedTuple):
    """How many of a patch's rows and columns lie beyond each edge of the picture, and only repeat that edge."""

    left: int
    top: int
    right: int
    bottom: int


class Appearance:
    """A head and its surroundings in one frame, small, with the exposure evened out."""

    def __init__(self, box: np.ndarray, rgb: np.ndarray, margins: Margins) -> None:
        self.box = box  # the face's, in the picture
        self._rgb = rgb
        self._margins = margins

    @classmethod
    def at(cls, picture: Picture, box: np.ndarray) -> "Appearance":
        """The appearance of the face that has this box in `picture`."""
        left, top, right, bottom = squares(box, _PATCH_SCALE)
        scale = (right - left) / _PATCH_SIDE
        rgb = picture.cut(upright_transform(left, top, scale), _PATCH_SIDE, _PATCH_SIDE)
        overruns = np.array([-left, -top, right - picture.width, bottom - picture.height]) / scale
        margins = Margins(*overruns.clip(0, _MAX_MARGIN).astype(int).tolist())
        exposure = sum(cv2.mean(rgb[_MID_FACE]))
        gain = _EVEN_EXPOSURE / max(exposure, 1)
        return cls(box, cv2.convertScaleAbs(rgb, alpha=gain), margins)

    def kept_in(self, spool: Spool) -> "KeptAppearance":
        """Keep this appearance until the video ends: in memory while the spool's budget lasts, then in its file."""
        if spool.reserve(_APPEARANCE_BYTES):
            return self
        return SpooledAppearance(self.box, spool.write(self._rgb.tobytes()), self._margins)

    def load(self) -> "Appearance":
        """This appearance itself, so that callers need not know where one was kept."""
        return self

    def matches(self, other: "Appearance") -> bool:
        """Whether the two are one person, by colour and shape. This is the test for when they may well not be."""
        return self.likeness(other) >= MIN_MATCH_LIKENESS

    def likeness(self, other: "Appearance") -> float:
        """How alike the two are in colour and shape together, in what both show: 1.25 at most."""
        margins = Margins(*map(max, self._margins, other._margins))
        ours = self._cut_to(margins)
        theirs = other._cut_to(margins)
        colour = ours.colour_likeness(theirs)
        if not ours._shows(_CLOTHES) or (ours._is_monochrome and theirs._is_monochrome):
            colour = min(colour, _WEAK_COLOUR_LIKENESS)
        return colour + _SHAPE_WEIGHT * ours._shape_likeness(theirs)

    def matches_loosely(self, other: "Appearance") -> bool:
        """Whether the two could be one person, by colour alone. This is the test for when nothing suggests another."""
        return self.colour_likeness(other) >= _MIN_LOOSE_COLOUR_LIKENESS

    def has_skin_of(self, other: "Appearance") -> bool:
        """Whether the faces alone agree in colour. That can rule a person out, but never show that two are one."""
        part = _PARTS.index(_FACE)
        return float(self._colours_by_part[part] @ other._colours_by_part[part]) >= _MIN_SKIN_LIKENESS

    def differs_only_in_light(self, other: "Appearance") -> bool:
        """Whether `other`, the same place a moment later, is this under another light, of any colour."""
        if self._shape_likeness(other) < _MIN_RELIT_SHAPE_LIKENESS:
            return False
        gains = _illumination(other._rgb) / _illumination(self._rgb)
        relit = Appearance(self.box, cv2.convertScaleAbs(self._rgb * gains), self._margins)
        return relit.matches(other)

    def colour_likeness(self, other: "Appearance") -> float:
        """The mean Bhattacharyya coefficient of the parts' histograms: from 0 to 1, whatever the pose."""
        hair, face, clothes = np.einsum("pb,pb->p", self._colours_by_part, other._colours_by_part).tolist()
        if not (self._shows(_HAIR) and other._shows(_HAIR)):
            hair = _UNSEEN_HAIR_LIKENESS
        if not (self._shows(_CLOTHES) and other._shows(_CLOTHES)):
            return (hair + face) / 2
        return (hair + face + clothes) / 3

    @property
    def signature(self) -> np.ndarray:
        """A vector whose product with another's is roughly their `likeness`, so that many are compared at once."""
        colours = self._colours_by_part.ravel() / math.sqrt(len(_PARTS))
        shape = cv2.normalize(self._edges[_HEAD], None, alpha=math.sqrt(_SHAPE_WEIGHT))
        return np.concatenate([colours, shape.ravel()])

    @functools.cached_property
    def _colours_by_part(self) -> np.ndarray:
        return np.stack([_root_histogram(self._rgb[part]) for part in _PARTS])

    @functools.cached_property
    def grey(self) -> np.ndarray:
        """The patch in grey with its noise smoothed away, float32 [64, 64]."""
        grey = cv2.cvtColor(self._rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
        return cv2.GaussianBlur(grey, (0, 0), _NOISE_SIGMA)

    def _shows(self, part: tuple[slice, slice]) -> bool:
        """Whether enough of a part's rows lie within the picture."""
        rows, _ = part
        first = max(rows.start, self._margins.top)
        stop = min(rows.stop, _PATCH_SIDE - self._margins.bottom)
        return stop - first >= _MIN_PART_ROWS

    def _cut_to(self, margins: Margins) -> "Appearance":
        """This appearance as a tighter shot would show it, with the hair or the clothes beyond the picture's edge."""
        if margins == self._margins:
            return self
        left, top, right, bottom = margins
        inside = self._rgb[top : _PATCH_SIDE - bottom, left : _PATCH_SIDE - right]
        return Appearance(self.box, cv2.copyMakeBorder(inside, top, bottom, left, right, cv2.BORDER_REPLICATE), margins)

    def _shape_likeness(self, other: "Appearance") -> float:
        return _correlation(self._edges, other._edges)

    @functools.cached_property
    def _edges(self) -> np.ndarray:
        return self.grey - cv2.GaussianBlur(self.grey, (0, 0), _LIGHTING_SIGMA)

    @functools.cached_property
    def _is_monochrome(self) -> bool:
        """Whether the colours lie along one line, so that their second principal component is next to nothing."""
        some_pixels = self._rgb[::4, ::4].reshape(-1, 3)
        _, second_variance, _ = np.linalg.eigvalsh(np.cov(some_pixels.T))
        return second_variance < _MAX_MONOCHROME_LEVELS**2


@dataclass(frozen=True, slots=True)
class SpooledAppearance:
    """An appearance whose pixels wait in a spool's file."""

    box: np.ndarray
    pixels: SpooledBytes
    margins: Margins

    def load(self) -> Appearance:
        rgb = np.frombuffer(bytes(self.pixels), np.uint8).reshape(_PATCH_SIDE, _PATCH_SIDE, 3)
        return Appearance(self.box, rgb, self.margins)


KeptAppearance = Appearance | SpooledAppearance


def sample_evenly(appearances: Sequence[KeptAppearance], count: int) -> list[Appearance]:
    """Load at most `count` of `appearances`, evenly spaced, with the first and the last."""
    count = min(count, len(appearances))
    indices = np.linspace(0, len(appearances) - 1, count).round().astype(int)
    return [appearances[index].load() for index in indices]


def closest_pairs(
    earlier: Sequence[KeptAppearance], later: Sequence[KeptAppearance]
) -> list[tuple[Appearance, Appearance]]:
    """The few pairs, of one appearance from each list, that seem most alike. The best comes first."""
    earlier_sample = sample_evenly(earlier, _MAX_COMPARED)
    later_sample = sample_evenly(later, _MAX_COMPARED)
    earlier_signatures = np.stack([appearance.signature for appearance in earlier_sample])
    later_signatures = np.stack([appearance.signature for appearance in later_sample])
    likeness = earlier_signatures @ later_signatures.T
    best = np.argsort(-likeness, axis=None, kind="stable")[:_MAX_PAIRS]
    rows, columns = np.unravel_index(best, likeness.shape)
    return [(earlier_sample[row], later_sample[column]) for row, column in zip(rows, columns, strict=True)]


def _root_histogram(rgb: np.ndarray) -> np.ndarray:
    """The square root of a patch's colour histogram, which makes it a unit vector."""
    histograms = []
    for shift in _GRID_SHIFTS:
        level_range = [-shift, _BINS * _BIN_LEVELS - shift]
        histograms.append(cv2.calcHist([rgb], [0, 1, 2], None, [_BINS] * 3, level_range * 3))
    counts = np.ravel(histograms)
    return np.sqrt(counts / counts.sum())


def _illumination(rgb: np.ndarray) -> np.ndarray:
    """The light on a patch in each channel. The added level keeps black from dividing by zero."""
    return cv2.GaussianBlur(rgb.astype(np.float32), (0, 0), _ILLUMINATION_SIGMA) + 1


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """The normalised correlation of the heads in two patches, at the best small shift."""
    return float(cv2.matchTemplate(first[_AROUND_HEAD], second[_HEAD], cv2.TM_CCOEFF_NORMED).max())
