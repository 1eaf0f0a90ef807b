"""Following one face from frame to frame, forwards or backwards, for as long as it is plainly the same face."""

import cv2
import numpy as np

from ..media.picture import Picture, placed
from .appearance import Look
from .boxes import centres, longer_sides, squares
from .detector import Detector, Face

_KEEP_SCORE = 0.7
_GLIMPSE = 20
_FAST = 0.1  # box sides a frame, from which O-Net looks where the face is heading
# Changes are root-mean-square differences between glimpses, over the glimpse's contrast.
_MOVED = 0.5  # since O-Net last ran
_SUDDEN, _SUDDEN_OVER_USUAL, _VIOLENT = 0.15, 2.5, 0.6  # since the frame before


class Follower:
    """Every frame is compared with the last that O-Net saw. O-Net runs again on a change, or when it is due."""

    age: int  # frames since O-Net ran
    _window: np.ndarray
    _reference: np.ndarray
    _latest: np.ndarray
    _contrast: float

    def __init__(self, detector: Detector, picture: Picture, face: Face, *, refine_every: int) -> None:
        self._detector, self._refine_every = detector, refine_every
        self._usual_change = 0.0
        self._velocity = np.zeros(2)  # pixels a frame
        self.lost_suddenly = False
        self.relit = False  # in the last step
        self._anchor(picture, face)

    def step(self, picture: Picture, *, crowded: bool = False) -> bool:
        """Whether the face is still there. `crowded` says that another is close enough to be mistaken for it."""
        glimpse = picture.glimpse(self._window, _GLIMPSE, _GLIMPSE)
        change = cv2.norm(glimpse, self._latest) / self._contrast
        sudden = change > max(_SUDDEN, _SUDDEN_OVER_USUAL * self._usual_change)
        self._usual_change = max(change, 0.8 * self._usual_change)
        self.age, self.relit = self.age + 1, False
        if (
            not sudden
            and self.age < self._refine_every
            and cv2.norm(glimpse, self._reference) / self._contrast < _MOVED
        ):
            self._picture, self._latest = picture, glimpse
            return True

        box = self.face.box
        expected = box + np.tile(self._velocity, 2) if np.abs(self._velocity).max() > _FAST * longer_sides(box) else box
        (face,) = self._detector.refine(picture, expected[None])
        if face.score < _KEEP_SCORE and expected is not box:
            (face,), expected = self._detector.refine(picture, box[None]), box
        # O-Net undershoots a large movement.
        if face.score > 0.1 and np.abs(centres(face.box) - centres(expected)).max() > 0.1 * longer_sides(box):
            (face,) = self._detector.refine(picture, face.box[None])
        found = face.score >= _KEEP_SCORE
        if found and (sudden or crowded or change > _VIOLENT):
            before, after = Look.at(self._picture, box), Look.at(picture, face.box)
            # Amid waving hands or a fast turn, shapes differ from frame to frame and only the colours hold.
            found = before.is_like(after) if sudden or crowded else before.could_be(after)
            if not found:
                found = self.relit = before.is_relit(Look.at(picture, box))
        if not found:
            self.lost_suddenly = sudden or crowded
            return False
        self._velocity = (centres(face.box) - centres(box)) / self.age
        self._anchor(picture, face)
        return True

    def _anchor(self, picture: Picture, face: Face) -> None:
        self.face = face
        self.age = 0
        left, top, right, _ = squares(face.box, 1.1)
        self._window = placed(left, top, (right - left) / _GLIMPSE)
        self._picture = picture
        self._reference = self._latest = picture.glimpse(self._window, _GLIMPSE, _GLIMPSE)
        self._contrast = (cv2.meanStdDev(self._reference)[1].item() + 2) * _GLIMPSE
