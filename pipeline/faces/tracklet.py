"""A tracklet: an unbroken run of frames in which one face was followed, with its smoothed path and its crops.

O-Net sees the face only in some of those frames, the keyframes. Its path through the others is interpolated.
"""

import array
import bisect
from dataclasses import dataclass, field

import numpy as np

from ...core.spool import Piece
from .appearance import KeptAppearance
from .boxes import centres
from .detector import Face

# The Gaussian that smooths the face's centre is narrow, so that the crop follows the head closely.
_CENTRE_SIGMA_S = 0.05
# Size and landmarks, which O-Net gives with more noise, are smoothed for longer.
_SHAPE_SIGMA_S = 0.12
# Both are cut off this far to either side, so a frame's crop must wait this long for later frames.
SMOOTHING_RADIUS_S = 0.2


@dataclass(frozen=True)
class Path:
    """Where a face is in each of N frames in a row."""

    boxes: np.ndarray  # [N, 4]
    landmarks: np.ndarray  # [N, 5, 2]


@dataclass(frozen=True, slots=True)
class Crops:
    """The encoded crops of N frames in a row, and where they were cut."""

    frames: range
    images: list[Piece]
    boxes: np.ndarray  # float32 [N, 4]
    landmarks: np.ndarray  # float32 [N, 5, 2]
    transforms: np.ndarray  # float32 [N, 2, 3], from a point of the crop to the picture


class Keyframes:
    """The faces that O-Net saw in a tracklet, in the order of their frames.

    They are held as rows of plain numbers, in a sixth of the memory that their objects take.
    """

    # The columns of a row.
    _BOX = slice(0, 4)
    _LANDMARKS = slice(4, 14)
    _SCORE = 14
    _ROW_LENGTH = 15

    def __init__(self) -> None:
        self.frames: list[int] = []
        self._rows = array.array("d")

    def add(self, frame: int, face: Face) -> None:
        """Record a face, which may be earlier than the others, since faces are followed backwards too."""
        index = bisect.bisect(self.frames, frame)
        self.frames.insert(index, frame)
        row = array.array("d", [*face.box.tolist(), *face.landmarks.ravel().tolist(), face.score])
        start = index * self._ROW_LENGTH
        self._rows[start:start] = row

    def face(self, index: int) -> Face:
        """The face in `frames[index]`."""
        start = index * self._ROW_LENGTH
        row = np.array(self._rows[start : start + self._ROW_LENGTH])
        return Face(row[self._BOX], row[self._LANDMARKS].reshape(5, 2), float(row[self._SCORE]))

    @property
    def first_face(self) -> Face:
        return self.face(0)

    @property
    def last_face(self) -> Face:
        return self.face(len(self.frames) - 1)

    def face_near(self, frame: int) -> Face:
        """The face in the first keyframe from `frame` on, or else in the last."""
        index = bisect.bisect_left(self.frames, frame)
        return self.face(min(index, len(self.frames) - 1))

    def indices_around(self, start: int, stop: int) -> range:
        """The indices of the keyframes from frame `start` to frame `stop`, and of the nearest beyond each end."""
        first = bisect.bisect(self.frames, start) - 1
        last = bisect.bisect(self.frames, stop)
        return range(max(first, 0), min(last + 1, len(self.frames)))

    @property
    def boxes(self) -> np.ndarray:
        return self._table()[:, self._BOX].copy()

    @property
    def scores(self) -> np.ndarray:
        return self._table()[:, self._SCORE].copy()

    def _table(self) -> np.ndarray:
        """A view of all the rows. The array cannot grow while a view lives, so only copies are handed out."""
        return np.frombuffer(self._rows).reshape(-1, self._ROW_LENGTH)


@dataclass(eq=False)
class Tracklet:
    """One face from `first_frame` to `last_frame`, both included. `Tracker` fills it in as the video goes by."""

    first_frame: int
    last_frame: int
    keyframes: Keyframes = field(default_factory=Keyframes)
    appearances: list[KeptAppearance] = field(default_factory=list)  # in the order of time
    crops: list[Crops] = field(default_factory=list)

    # At a cut, say, where somebody else may take the face's place; not by turning away or being covered.
    starts_suddenly: bool = False
    ends_suddenly: bool = False

    # A tracklet that ended in this place shortly before. Whether it is the same person is decided only at the video's
    # end, when the pictures are gone, so the gap between the two is cropped in case.
    predecessor: "Tracklet | None" = None
    gap_crops: list[Crops] = field(default_factory=list)

    @property
    def frames(self) -> range:
        return range(self.first_frame, self.last_frame + 1)

    @property
    def gap_frames(self) -> range:
        """The frames between the predecessor and this tracklet. Without a predecessor there are none."""
        if self.predecessor is None:
            return range(0)
        return range(self.predecessor.last_frame + 1, self.first_frame)

    def path(self, frames: range, frame_step_s: float) -> Path:
        """The face's place in each frame, interpolated between keyframes and smoothed with a centred window.

        Args:
            frames: Some of the tracklet's own frames, or some of its gap's.
            frame_step_s: The time from one frame to the next.
        """
        radius = round(SMOOTHING_RADIUS_S / frame_step_s)
        indices = self.keyframes.indices_around(frames.start - radius, frames.stop + radius)
        known_frames = [self.keyframes.frames[index] for index in indices]
        faces = [self.keyframes.face(index) for index in indices]
        if self.predecessor is not None and frames.start < self.first_frame:
            known_frames.insert(0, self.predecessor.last_frame)
            faces.insert(0, self.predecessor.keyframes.last_face)

        # Each face is seven points: its box's two corners, then its landmarks. Its shape is these less its centre.
        points = np.array([np.vstack([face.box.reshape(2, 2), face.landmarks]) for face in faces])
        face_centres = centres(np.array([face.box for face in faces]))[:, None]
        shapes = points - face_centres

        offsets = np.arange(-radius, radius + 1)
        weights = _interpolation_weights(np.add.outer(frames, offsets), known_frames)
        offsets_s = offsets * frame_step_s
        smooth_centres = _smoothed(face_centres, weights, offsets_s, _CENTRE_SIGMA_S)
        smooth_shapes = _smoothed(shapes, weights, offsets_s, _SHAPE_SIGMA_S)
        smooth_points = smooth_centres + smooth_shapes
        return Path(boxes=smooth_points[:, :2].reshape(-1, 4), landmarks=smooth_points[:, 2:])


def _interpolation_weights(frames: np.ndarray, known_frames: list[int]) -> np.ndarray:
    """The weight of each of K known frames in a linear interpolation at each of `frames`, as a further axis of K."""
    one_hot_rows = np.eye(len(known_frames))
    return np.stack([np.interp(frames, known_frames, one_hot) for one_hot in one_hot_rows], axis=-1)


def _smoothed(points: np.ndarray, weights: np.ndarray, offsets_s: np.ndarray, sigma_s: float) -> np.ndarray:
    """Interpolate and smooth in one product, since both are linear.

    Args:
        points: [K, P, 2], in K keyframes.
        weights: [N, W, K], which interpolate the keyframes at the W places of the window around each of N frames.
        offsets_s: [W], the time of each place from the window's centre.
        sigma_s: The width of the Gaussian window.

    Returns:
        The points [N, P, 2].
    """
    window = np.exp(-0.5 * (offsets_s / sigma_s) ** 2)
    keyframe_weights = window @ weights / window.sum()
    return np.einsum("nk,kpc->npc", keyframe_weights, points)
