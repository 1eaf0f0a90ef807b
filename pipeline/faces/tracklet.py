"""An unbroken run of frames in which one face was followed, with its smoothed path and its crops."""

import array
import bisect
from dataclasses import dataclass, field

import numpy as np

from ..spool import Piece
from .appearance import KeptLook
from .boxes import centres
from .detector import Face

# The centre follows the head closely. Size and landmarks, which O-Net gives with more noise, are smoothed for longer.
_CENTRE_SIGMA_S, _SHAPE_SIGMA_S = 0.05, 0.12
SMOOTHING_RADIUS_S = 0.2


@dataclass(frozen=True, slots=True)
class Crops:
    """Those of N frames in a row."""

    numbers: range
    images: list[Piece]
    points: np.ndarray  # float32 [N, 7, 2]: the box's two corners, then the five landmarks
    transforms: np.ndarray  # float32 [N, 2, 3]


class Faces:
    """A list of faces as plain numbers, in a sixth of the memory that their objects take."""

    _WIDTH = 15  # the box, the landmarks and the score

    def __init__(self) -> None:
        self._numbers = array.array("d")

    def insert(self, place: int, face: Face) -> None:
        start = place * self._WIDTH
        self._numbers[start:start] = array.array(
            "d", [*face.box.tolist(), *face.landmarks.ravel().tolist(), face.score]
        )

    def __len__(self) -> int:
        return len(self._numbers) // self._WIDTH

    def __getitem__(self, place: int) -> Face:
        start = range(len(self))[place] * self._WIDTH
        numbers = np.array(self._numbers[start : start + self._WIDTH])
        return Face(numbers[:4], numbers[4:-1].reshape(5, 2), float(numbers[-1]))

    @property
    def boxes(self) -> np.ndarray:
        return np.frombuffer(self._numbers).reshape(-1, self._WIDTH)[:, :4].copy()

    @property
    def scores(self) -> np.ndarray:
        return np.array(self._numbers[self._WIDTH - 1 :: self._WIDTH])


@dataclass(eq=False)
class Stretch:
    first: int
    last: int
    marks: list[int] = field(default_factory=list)  # the frames that O-Net saw, in order
    faces: Faces = field(default_factory=Faces)  # one for each mark
    looks: list[KeptLook] = field(default_factory=list)
    ends_suddenly: bool = False  # at a cut, say, and not by turning away or being covered
    starts_suddenly: bool = False
    # A stretch that ended here shortly before. The gap is cropped too, in case the two prove to be one person.
    before: "Stretch | None" = None
    crops: list[Crops] = field(default_factory=list)  # each all within the gap, or all after it

    def mark(self, number: int, face: Face) -> None:
        place = bisect.bisect(self.marks, number)
        self.marks.insert(place, number)
        self.faces.insert(place, face)

    def box_near(self, number: int) -> np.ndarray:
        return self.faces[min(bisect.bisect_left(self.marks, number), len(self.marks) - 1)].box

    def path(self, numbers: range, frame_step_s: float) -> np.ndarray:
        """Points [len(numbers), 7, 2], interpolated between marks and smoothed with a centred window."""
        radius = round(SMOOTHING_RADIUS_S / frame_step_s)
        start = max(bisect.bisect(self.marks, numbers.start - radius) - 1, 0)
        stop = bisect.bisect(self.marks, numbers.stop + radius) + 1
        marks = self.marks[start:stop]
        faces = [self.faces[start + place] for place in range(len(marks))]
        if self.before and numbers.start < self.first:
            marks, faces = [self.before.last, *marks], [self.before.faces[-1], *faces]

        points = np.array([np.vstack([face.box.reshape(2, 2), face.landmarks]) for face in faces])
        middles = centres(points.reshape(len(points), -1))[:, None]
        offsets = np.arange(-radius, radius + 1)
        # Row i holds each mark's share in the linear interpolation at each frame of the window around frame i.
        shares = np.stack([np.interp(np.add.outer(numbers, offsets), marks, unit) for unit in np.eye(len(marks))], -1)

        def smoothed(values: np.ndarray, sigma_s: float) -> np.ndarray:
            window = np.exp(-0.5 * (offsets * frame_step_s / sigma_s) ** 2)
            return np.einsum("nm,mpc->npc", window @ shares / window.sum(), values)

        return smoothed(middles, _CENTRE_SIGMA_S) + smoothed(points - middles, _SHAPE_SIGMA_S)
