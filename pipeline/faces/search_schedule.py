"""When and where to search for faces that are not being followed yet."""

import math

import cv2
import numpy as np

from ..media.picture import Picture, placed
from .boxes import squares

_CELLS = 48  # along the longer side of the map in which changes are noticed
_CHANGED_LEVELS = 12
_MIN_FRESH_CELLS = 6
_CUT_SHARE = 1 / 3
_SOONEST_S, _ROUTINE_S, _BUSY_S = 0.25, 1.0, 4.0
_WHOLE_S, _WHOLE_UNKNOWN_S, _LAST_RESORT_S = 15.0, 4.0, 30.0
# How many of a search's smallest faces span the frame, which fixes its cost: 111, 55 and 27 pixels at 1080p.
_COARSE_FACES, _FINE_FACES, _LAST_RESORT_FACES = 13, 26, 54
_SMALLEST_FACE_PX = 20


class Scout:
    """The whole frame is searched at the start, after a cut and now and then; otherwise only what has changed."""

    def __init__(self, picture: Picture, frame_step_s: float) -> None:
        self._frame_step_s = frame_step_s
        self._whole = np.array([0.0, 0.0, picture.width, picture.height])
        self._cell = max(picture.width, picture.height) / _CELLS
        self._size = (math.ceil(picture.width / self._cell), math.ceil(picture.height / self._cell))
        self._side = math.sqrt(picture.width * picture.height)
        self._seen = np.zeros(self._size[::-1], np.uint8)  # the picture at the last routine search
        self._busy_s = np.full(self._size[::-1], -math.inf)  # what keeps changing, such as hands, can wait its turn
        self._checked_s = self._routine_s = self._whole_s = self._last_resort_s = -math.inf

    def plan(
        self, number: int, picture: Picture, known: list[np.ndarray], *, final: bool = False
    ) -> tuple[np.ndarray, float] | None:
        """The region to search in this frame and the smallest face to look for, or None. `known` are followed boxes."""
        now_s = number * self._frame_step_s
        if now_s - self._checked_s < _SOONEST_S and not final:
            return None
        self._checked_s = now_s
        glimpse = picture.glimpse(placed(0, 0, self._cell), *self._size)
        levels = min(_CHANGED_LEVELS, 3 + glimpse.mean() / 6)
        changed: np.ndarray = (cv2.absdiff(glimpse, self._seen) > levels).astype(np.uint8)
        for box in known:
            left, top, right, bottom = np.maximum(squares(box, 1.5) / self._cell, 0).round().astype(int)
            changed[top:bottom, left:right] = 0
        changed = cv2.morphologyEx(changed, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
        fresh = changed * (now_s - self._busy_s > _BUSY_S)
        routine = final or now_s - self._routine_s >= _ROUTINE_S

        if not known and routine and now_s - self._last_resort_s >= _LAST_RESORT_S and (number or final):
            region, min_side = self._whole, self._side / _LAST_RESORT_FACES
            self._whole_s = self._last_resort_s = now_s
        elif now_s - self._whole_s >= (_WHOLE_S if known else _WHOLE_UNKNOWN_S) or fresh.mean() > _CUT_SHARE:
            region, min_side = self._whole, self._side / _FINE_FACES
            self._whole_s = now_s
        elif routine and (changed.any() or not known):
            region, min_side = self._around(changed) if known else self._whole, self._side / _COARSE_FACES
        elif fresh.sum() >= _MIN_FRESH_CELLS:
            region = self._around(fresh)
            min_side = max(self._side / _FINE_FACES, math.sqrt((region[2:] - region[:2]).prod()) / _COARSE_FACES)
        else:
            return None

        if number:
            self._busy_s[cv2.dilate(changed, np.ones((5, 5), np.uint8)) > 0] = now_s
        if routine:
            self._seen, self._routine_s = glimpse, now_s
        return region, max(min_side, _SMALLEST_FACE_PX)

    def _around(self, cells: np.ndarray) -> np.ndarray:
        left, top, width, height = cv2.boundingRect(cells)
        region = np.array([left - 2, top - 2, left + width + 2, top + height + 2]) * self._cell
        return np.clip(region, 0, np.tile(self._whole[2:], 2))
