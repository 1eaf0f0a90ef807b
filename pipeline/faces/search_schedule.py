"""When and where to search for faces that are not being followed yet.

A search is costly, so most frames get none. A new face cannot appear without changing the picture, so a few times a
second a small grey thumbnail, whose pixels are called cells, is compared with an earlier one. Cells around the faces
that are being followed are left out. The first of these rules that applies then decides:

1. No face is known, though the video is under way: the whole frame, down to tiny faces. This is a rare last resort.
2. The video starts, there is a cut, or the whole frame has not been searched for long: the whole frame, finely.
3. The routine search is due, once a second and when a face is gone: all that has changed,
   or the whole frame if no face is known, coarsely.
4. Something has changed where all was quiet: that part, at once.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..media.picture import Picture, upright_transform
from .boxes import squares

# The time between two comparisons of thumbnails. The tracker holds more than this, to follow a new face back through.
_CHECK_INTERVAL_S = 0.25
# The time between routine searches, which also renew the thumbnail that later ones are compared with.
_ROUTINE_INTERVAL_S = 1.0
# The time between fine searches of the whole frame, which find what the others missed. It is shorter with no face.
_WHOLE_INTERVAL_S = 15.0
_WHOLE_INTERVAL_WITHOUT_FACES_S = 4.0
# The time between searches of last resort, each of which covers four times the pixels of a fine one.
_LAST_RESORT_INTERVAL_S = 30.0
# A cell is busy for this long after a change. What keeps changing, such as hands, waits for the routine search.
_BUSY_S = 4.0

# How many of a search's smallest faces span the frame, which fixes its cost whatever the resolution.
_COARSE_FACES_ACROSS = 13  # 111 pixels at 1080p
_FINE_FACES_ACROSS = 26  # 55 pixels
_LAST_RESORT_FACES_ACROSS = 54  # 27 pixels
# No search is for smaller faces than this, which is stock MTCNN's limit.
_SMALLEST_FACE_PX = 20

# The cells along the thumbnail's longer side. The smallest face of a fine search is then about one cell.
_CELLS_ACROSS = 48
# A cell has changed when it differs by more grey levels than noise explains. A dark picture has less contrast, so the
# threshold rises from the first of these to the second, by one level for every few levels of mean brightness.
_CHANGED_LEVELS_IN_BLACK = 3
_CHANGED_LEVELS_AT_MOST = 12
_BRIGHTNESS_PER_CHANGED_LEVEL = 6
# Changes within this many box sides around a known face are that head's own.
_HEAD_SCALE = 1.5
# A change that this block of cells does not fit into is a speck of noise.
_SMALLEST_CHANGE = np.ones((2, 2), np.uint8)
# The cells around a change become busy with it, since what moves will be there next.
_BUSY_NEIGHBOURHOOD = np.ones((5, 5), np.uint8)
# Fewer newly changed cells than this wait for the routine search.
_MIN_NEW_CELLS = 6
# When more than this share of all cells is newly changed, the shot has changed.
_CUT_SHARE = 1 / 3
# So it has when that many change between two comparisons, and this many times as many as between the two before.
_CUT_OVER_RECENT = 3
# The cells searched around a change, which may be only a part of the face.
_MARGIN_CELLS = 2


@dataclass(frozen=True)
class Search:
    """One search for the detector to make."""

    region: np.ndarray  # a box
    min_side: float  # of the smallest face to find, in pixels


class SearchScheduler:
    """Plans the searches of one video, whose frames have the size of `picture` and are `frame_step_s` apart."""

    def __init__(self, picture: Picture, frame_step_s: float) -> None:
        self._frame_step_s = frame_step_s
        self._whole_frame = np.array([0.0, 0.0, picture.width, picture.height])
        self._mean_side_px = math.sqrt(picture.width * picture.height)
        self._cell_px = max(picture.width, picture.height) / _CELLS_ACROSS
        self._columns = math.ceil(picture.width / self._cell_px)
        self._rows = math.ceil(picture.height / self._cell_px)
        # The thumbnail at the last routine search.
        self._reference = np.zeros((self._rows, self._columns), np.uint8)

        # At the last comparison: the thumbnail, the share of it that had changed since the one before, and the faces.
        self._last_thumbnail = self._reference
        self._last_changed_share = 0.0
        self._num_known = 0

        # When each thing last happened. At the start nothing has, so everything is due.
        self._cell_changed_at_s = np.full((self._rows, self._columns), -math.inf)
        self._checked_at_s = -math.inf
        self._routine_at_s = -math.inf
        self._whole_at_s = -math.inf
        self._last_resort_at_s = -math.inf

    def plan(self, frame: int, picture: Picture, known: list[np.ndarray], *, final: bool = False) -> Search | None:
        """Decide whether to search this frame, and note the search as made.

        Args:
            frame: The frame's number. Frames come in order.
            picture: Its picture.
            known: The boxes of the faces that are being followed.
            final: The video ends here, so a search that would otherwise wait is made now.

        Returns:
            The search to make, or None.
        """
        now_s = frame * self._frame_step_s
        if now_s - self._checked_at_s < _CHECK_INTERVAL_S and not final:
            return None
        self._checked_at_s = now_s

        thumbnail = picture.grey_thumbnail(upright_transform(0, 0, self._cell_px), self._columns, self._rows)
        changed = self._changed_cells(self._reference, thumbnail, known)
        was_quiet = now_s - self._cell_changed_at_s > _BUSY_S
        newly_changed = changed & was_quiet
        is_cut = self._changes_abruptly(thumbnail, known) or newly_changed.mean() > _CUT_SHARE

        is_under_way = frame > 0 or final
        # A face that is gone may have been cut from, and the next shot may be over within a second.
        face_is_gone = len(known) < self._num_known
        self._num_known = len(known)
        routine_is_due = final or face_is_gone or now_s - self._routine_at_s >= _ROUTINE_INTERVAL_S
        last_resort_is_due = routine_is_due and now_s - self._last_resort_at_s >= _LAST_RESORT_INTERVAL_S
        whole_interval_s = _WHOLE_INTERVAL_S if known else _WHOLE_INTERVAL_WITHOUT_FACES_S
        whole_is_due = now_s - self._whole_at_s >= whole_interval_s

        if last_resort_is_due and is_under_way and not known:
            search = self._search_of(self._whole_frame, _LAST_RESORT_FACES_ACROSS)
            self._last_resort_at_s = now_s
            self._whole_at_s = now_s
        elif whole_is_due or is_cut:
            search = self._search_of(self._whole_frame, _FINE_FACES_ACROSS)
            self._whole_at_s = now_s
        elif routine_is_due and not known:
            search = self._search_of(self._whole_frame, _COARSE_FACES_ACROSS)
        elif routine_is_due and changed.any():
            search = self._search_of(self._region_around(changed), _COARSE_FACES_ACROSS)
        elif newly_changed.sum() >= _MIN_NEW_CELLS:
            search = self._search_of_new_change(newly_changed)
        else:
            return None

        # The first frame is compared with black, which says nothing about what moves.
        if frame > 0:
            is_busy = cv2.dilate(changed, _BUSY_NEIGHBOURHOOD) > 0
            self._cell_changed_at_s[is_busy] = now_s
        if routine_is_due:
            self._reference = thumbnail
            self._routine_at_s = now_s
        return search

    def _changes_abruptly(self, thumbnail: np.ndarray, known: list[np.ndarray]) -> bool:
        """Compare a thumbnail with the last one, which finds a cut even while all cells are busy from another."""
        share = float(self._changed_cells(self._last_thumbnail, thumbnail, known).mean())
        is_abrupt = share > max(_CUT_SHARE, _CUT_OVER_RECENT * self._last_changed_share)
        self._last_thumbnail = thumbnail
        self._last_changed_share = share
        return is_abrupt

    def _changed_cells(self, earlier: np.ndarray, thumbnail: np.ndarray, known: list[np.ndarray]) -> np.ndarray:
        """A uint8 mask of the cells that differ from an earlier thumbnail, other than those around known faces."""
        threshold = _CHANGED_LEVELS_IN_BLACK + thumbnail.mean() / _BRIGHTNESS_PER_CHANGED_LEVEL
        threshold = min(_CHANGED_LEVELS_AT_MOST, threshold)
        changed = (cv2.absdiff(thumbnail, earlier) > threshold).astype(np.uint8)
        for box in known:
            head_in_cells = squares(box, _HEAD_SCALE) / self._cell_px
            left, top, right, bottom = np.maximum(head_in_cells, 0).round().astype(int)
            changed[top:bottom, left:right] = 0
        return cv2.morphologyEx(changed, cv2.MORPH_OPEN, _SMALLEST_CHANGE)

    def _region_around(self, mask: np.ndarray) -> np.ndarray:
        """The box, in pixels, that holds all the cells of `mask` and a margin."""
        left, top, width, height = cv2.boundingRect(mask)
        margin = _MARGIN_CELLS
        in_cells = np.array([left - margin, top - margin, left + width + margin, top + height + margin])
        frame_size = self._whole_frame[2:]
        return np.clip(in_cells * self._cell_px, 0, np.tile(frame_size, 2))

    def _search_of(self, region: np.ndarray, faces_across: int) -> Search:
        return Search(region, max(self._mean_side_px / faces_across, _SMALLEST_FACE_PX))

    def _search_of_new_change(self, mask: np.ndarray) -> Search:
        """A fine search, made coarser where it would cost more than a coarse one of the whole frame."""
        fine = self._search_of(self._region_around(mask), _FINE_FACES_ACROSS)
        left, top, right, bottom = fine.region
        affordable_side = math.sqrt((right - left) * (bottom - top)) / _COARSE_FACES_ACROSS
        return Search(fine.region, max(fine.min_side, affordable_side))
