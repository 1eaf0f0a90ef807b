"""Following one face from frame to frame, forwards or backwards, for as long as it is plainly the same face.

Each step takes a tiny grey thumbnail of the place where the face was. While that hardly changes, the face is taken to
be still there, and no network runs. When it does change, and anyway a few times a second, O-Net finds the box anew;
such a frame is a keyframe. O-Net accepts anybody's face, so after any marked change, or with another face close by, the
appearance must match that in the frame before as well. Appearances are centred on the face, so movement alone does not
part them, and does not hide a cut either.

A follower gives up rather than guess. The face is then found again as a new tracklet, and `linking` joins the two.
"""

import enum

import cv2
import numpy as np

from ..media.picture import Picture, upright_transform
from .appearance import Appearance
from .boxes import centres, longer_sides, squares
from .detector import Detector, Face

# A face is kept down to this score. It takes more to start a tracklet, so a face at the limit does not come and go.
_MIN_KEEP_SCORE = 0.7

# The thumbnail's side in pixels: few enough to take one in every frame.
_THUMBNAIL_SIDE = 20
# The box sides that it covers, so that it holds the face's outline.
_THUMBNAIL_SCALE = 1.1
# Grey levels added to its contrast, so that noise in a flat thumbnail is no great change.
_CONTRAST_FLOOR = 2

# A change is the root-mean-square difference between two thumbnails, over the contrast of the keyframe's.
# From this much change since the keyframe, the face has moved, and O-Net runs before it is due.
_MOVED_CHANGE = 0.5
# A change from one frame to the next is marked above this, and could be a cut. Less is taken for noise.
_MARKED_CHANGE = 0.15
# A marked change is sudden if it is this many times the recent change, as steady movement is not.
_SUDDEN_OVER_RECENT = 2.5
# The recent change is the largest so far, fading by this factor a frame.
_RECENT_CHANGE_DECAY = 0.8

# From this speed, in box sides a frame, O-Net is pointed at where the face is heading.
_FAST_SPEED = 0.1
# O-Net undershoots a large movement. So it runs again from its own box if that has moved by this many box sides.
_LARGE_MOVE = 0.1
# It does not if its score is this low, which says that nothing like a face is near.
_HOPELESS_SCORE = 0.1


class Step(enum.Enum):
    """What became of the face in one frame."""

    UNCHANGED = enum.auto()  # still there, by its thumbnail; O-Net did not run
    REFINED = enum.auto()  # O-Net found it
    RELIT = enum.auto()  # O-Net found it, and its appearance differs only because the light has changed
    FADED = enum.auto()  # lost gradually, as by turning away or being covered
    LOST_SUDDENLY = enum.auto()  # lost at a sudden change or beside another face, so somebody else may be there now

    @property
    def is_lost(self) -> bool:
        return self in (Step.FADED, Step.LOST_SUDDENLY)

    @property
    def is_keyframe(self) -> bool:
        return self in (Step.REFINED, Step.RELIT)


class _Keyframe:
    """The last frame in which O-Net saw the face, as a thumbnail to compare the same place in later frames with."""

    def __init__(self, picture: Picture, face: Face) -> None:
        self.face = face
        left, top, right, _ = squares(face.box, _THUMBNAIL_SCALE)
        self._place = upright_transform(left, top, (right - left) / _THUMBNAIL_SIDE)
        self.thumbnail = self.same_place_in(picture)
        _, deviation = cv2.meanStdDev(self.thumbnail)
        # Dividing a norm by the side turns it into a root mean square.
        self._unit_of_change = (deviation.item() + _CONTRAST_FLOOR) * _THUMBNAIL_SIDE

    def same_place_in(self, picture: Picture) -> np.ndarray:
        return picture.grey_thumbnail(self._place, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE)

    def change_between(self, first: np.ndarray, second: np.ndarray) -> float:
        return cv2.norm(first, second) / self._unit_of_change


class Follower:
    """Follows `face`, which was found in `picture`. O-Net runs at least once in `refine_every` frames."""

    # These begin anew at each keyframe.
    _keyframe: _Keyframe
    _frames_since_keyframe: int
    _previous_picture: Picture
    _previous_thumbnail: np.ndarray

    def __init__(self, detector: Detector, picture: Picture, face: Face, *, refine_every: int) -> None:
        self._detector = detector
        self._refine_every = refine_every
        self._recent_change = 0.0
        self._velocity = np.zeros(2)  # pixels a frame, between the last two keyframes
        self._start_from(picture, face)

    @property
    def face(self) -> Face:
        """The face as O-Net last saw it."""
        return self._keyframe.face

    def step(self, picture: Picture, *, crowded: bool = False) -> Step:
        """Follow the face into one more frame. A follower that has lost its face is not used again.

        Args:
            picture: The frame next to the last one given, on either side of it.
            crowded: Another face is close enough to be mistaken for this one.
        """
        self._frames_since_keyframe += 1
        thumbnail = self._keyframe.same_place_in(picture)
        change = self._keyframe.change_between(thumbnail, self._previous_thumbnail)
        is_sudden = change > max(_MARKED_CHANGE, _SUDDEN_OVER_RECENT * self._recent_change)
        self._recent_change = max(change, _RECENT_CHANGE_DECAY * self._recent_change)

        is_due = self._frames_since_keyframe >= self._refine_every
        if not (is_sudden or is_due or self._has_moved(thumbnail)):
            self._previous_picture = picture
            self._previous_thumbnail = thumbnail
            return Step.UNCHANGED

        face = self._locate(picture)
        step = self._judge(picture, face, may_be_another=change > _MARKED_CHANGE or crowded)
        if step is Step.FADED and (is_sudden or crowded):
            step = Step.LOST_SUDDENLY
        if not step.is_lost:
            self._velocity = (centres(face.box) - centres(self.face.box)) / self._frames_since_keyframe
            self._start_from(picture, face)
        return step

    def _start_from(self, picture: Picture, face: Face) -> None:
        self._keyframe = _Keyframe(picture, face)
        self._frames_since_keyframe = 0
        self._previous_picture = picture
        self._previous_thumbnail = self._keyframe.thumbnail

    def _has_moved(self, thumbnail: np.ndarray) -> bool:
        return self._keyframe.change_between(thumbnail, self._keyframe.thumbnail) >= _MOVED_CHANGE

    def _locate(self, picture: Picture) -> Face:
        """O-Net's best guess at the face in `picture`, however low its score."""
        last_box = self.face.box
        side = longer_sides(last_box)
        is_fast = np.abs(self._velocity).max() > _FAST_SPEED * side

        expected_box = last_box + np.tile(self._velocity, 2) if is_fast else last_box
        face = self._refine(picture, expected_box)
        if is_fast and face.score < _MIN_KEEP_SCORE:
            # It may have stopped.
            expected_box = last_box
            face = self._refine(picture, expected_box)

        distance = np.abs(centres(face.box) - centres(expected_box)).max()
        if distance > _LARGE_MOVE * side and face.score > _HOPELESS_SCORE:
            face = self._refine(picture, face.box)
        return face

    def _refine(self, picture: Picture, box: np.ndarray) -> Face:
        (face,) = self._detector.refine(picture, box[None])
        return face

    def _judge(self, picture: Picture, face: Face, *, may_be_another: bool) -> Step:
        """Decide whether what O-Net found is a face, and the same one as in the frame before."""
        if face.score < _MIN_KEEP_SCORE:
            return Step.FADED
        if not may_be_another:
            return Step.REFINED

        before = Appearance.at(self._previous_picture, self.face.box)
        if before.matches(Appearance.at(picture, face.box)):
            return Step.REFINED
        # A flash or a hand upsets O-Net's box, and the appearance with it, though the head has stayed where it was.
        in_same_place = Appearance.at(picture, self.face.box)
        if before.matches(in_same_place):
            return Step.REFINED
        if before.differs_only_in_light(in_same_place):
            return Step.RELIT
        return Step.LOST_SUDDENLY
