"""One pass over a video's pictures: find faces, follow them, and crop each frame a moment later.

Only the last few pictures are held: enough to smooth with a centred window, to follow a new face back to where it
appeared, and to crop across a short gap.
"""

from collections import deque

import numpy as np

from ..media.picture import Picture
from ..settings import PreprocessSettings
from ..shards.images import encode_image
from ..spool import Spool
from .appearance import RIGIDITY_LOOKS, KeptLook, Look
from .boxes import longer_sides, overlaps, squares
from .detector import Detector, Face
from .follower import Follower
from .framing import crop_transforms
from .search_schedule import Scout
from .tracklet import SMOOTHING_RADIUS_S, Crops, Stretch

MAX_GAP_S = 1.2
_START_SCORE = 0.9
_REFINE_S, _LOOK_S, _LOOKOUT_S = 0.27, 0.5, 0.15
_MAX_HELD_BYTES = 200 * 2**20
_BATCH = 8  # frames cropped at a time
_SPARE_FOLLOWERS = 4  # beyond max_faces, since some faces prove brief or only pictures
_MIN_DRIFT_COLOUR = 0.7


class Tracker:
    def __init__(self, detector: Detector, settings: PreprocessSettings, frame_step_s: float, spool: Spool) -> None:
        self._detector, self._settings, self._frame_step_s = detector, settings, frame_step_s
        self._spool = spool
        self._scout: Scout | None = None
        self._held: deque[Picture] = deque()
        self._number = -1  # of the newest picture
        self._following: dict[Stretch, Follower] = {}
        self._recent: list[Stretch] = []  # those that may still need crops or be continued
        self._stretches: list[Stretch] = []
        self._refine_every, self._look_every, self._lookout_every, self._max_gap, radius = (
            max(1, round(seconds / frame_step_s))
            for seconds in (_REFINE_S, _LOOK_S, _LOOKOUT_S, MAX_GAP_S, SMOOTHING_RADIUS_S)
        )
        self._usual_delay = self._refine_every + radius

    def add(self, picture: Picture) -> None:
        self._number += 1
        self._held.append(picture)
        self._follow(picture)
        lost = self._lost()
        for stretch in lost:
            if (self._number - stretch.last - 1) % self._lookout_every == 0:
                box = stretch.faces[-1].box
                self._search(squares(box, 2.5), 0.6 * float(longer_sides(box)))
        self._scout = self._scout or Scout(picture, self._frame_step_s)
        if plan := self._scout.plan(self._number, picture, self._known()):
            self._search(*plan)

        delay = self._usual_delay + (self._max_gap if lost or not self._following else 0)
        if len(self._held) >= min(delay, max(2, _MAX_HELD_BYTES // picture.nbytes - _BATCH)) + _BATCH:
            self._crop_oldest(_BATCH)

    def finish(self) -> list[Stretch]:
        if (
            self._scout
            and not self._stretches
            and (plan := self._scout.plan(self._number, self._held[-1], [], final=True))
        ):
            self._search(*plan)
        for stretch in list(self._following):
            self._end(stretch, suddenly=False)
        self._crop_oldest(len(self._held))
        return self._stretches

    def _known(self) -> list[np.ndarray]:
        return [follower.face.box for follower in self._following.values()]

    def _lost(self) -> list[Stretch]:
        """Stretches that ended a moment ago, and that nothing has taken up. A face of one frame is not waited for."""
        continued = [stretch.before for stretch in self._recent]
        ended = (stretch for stretch in self._recent if 0 < self._number - stretch.last <= self._max_gap + 1)
        return [s for s in ended if s not in continued and (s.before or s.first < s.last)]

    def _follow(self, picture: Picture) -> None:
        for stretch, follower in list(self._following.items()):
            others = [other.face.box for other in self._following.values() if other is not follower]
            nearest = overlaps(np.array(others), follower.face.box, of_smaller=True).max() if others else 0
            if not follower.step(picture, crowded=nearest > 0):
                self._end(stretch, suddenly=follower.lost_suddenly)
                continue
            if follower.age == 0:
                due = self._number // self._look_every > stretch.marks[-1] // self._look_every
                if due or follower.relit or nearest > 0.6 or len(stretch.looks) < RIGIDITY_LOOKS:
                    look = Look.at(picture, follower.face.box)
                    previous = stretch.looks[-1].load()
                    # Another face can also take this one's place gradually, by passing in front or in a dissolve.
                    taken = (
                        not look.is_like(previous)
                        if nearest > 0.6
                        else look.colour_likeness(previous) < _MIN_DRIFT_COLOUR
                    )
                    if taken and not follower.relit:
                        self._end(stretch, suddenly=True)
                        continue
                    stretch.looks.append(look.kept_in(self._spool))
                stretch.mark(self._number, follower.face)
            stretch.last = self._number

    def _end(self, stretch: Stretch, *, suddenly: bool) -> None:
        del self._following[stretch]
        stretch.ends_suddenly = suddenly
        if (back := self._number - stretch.last) < len(self._held):
            stretch.looks.append(self._kept_look(self._held[-1 - back], stretch.faces[-1].box))

    def _kept_look(self, picture: Picture, box: np.ndarray) -> KeptLook:
        return Look.at(picture, box).kept_in(self._spool)

    def _search(self, region: np.ndarray, min_side: float) -> None:
        faces = self._detector.search(
            self._held[-1], region, min_side=min_side, min_score=_START_SCORE, known=self._known()
        )
        for face in sorted(faces, key=lambda face: -longer_sides(face.box)):
            if len(self._following) < self._settings.max_faces + _SPARE_FOLLOWERS:
                self._start(face)

    def _start(self, face: Face) -> None:
        picture = self._held[-1]
        stretch = Stretch(self._number, self._number, looks=[self._kept_look(picture, face.box)])
        stretch.mark(self._number, face)
        self._follow_back(stretch)
        oldest = self._number - len(self._held) + 1
        earlier = [
            (overlaps(squares(other.faces[-1].box, 1.5), squares(stretch.faces[0].box, 1.5)), other)
            for other in self._recent
            if max(oldest - 1, stretch.first - 1 - self._max_gap) <= other.last < stretch.first
        ]
        closeness, before = max(earlier, key=lambda pair: (pair[0] > 0.25, pair[1].last, pair[0]), default=(0, None))
        stretch.before = before if closeness > 0.25 else None
        self._following[stretch] = Follower(self._detector, picture, face, refine_every=self._refine_every)
        self._recent.append(stretch)
        self._stretches.append(stretch)

    def _follow_back(self, stretch: Stretch) -> None:
        follower = Follower(self._detector, self._held[-1], stretch.faces[0], refine_every=self._refine_every)
        for back in range(1, len(self._held)):
            number = self._number - back
            taken = [other.box_near(number) for other in self._recent if other.first <= number <= other.last]
            start = follower.face
            found = follower.step(self._held[-1 - back])
            # A fast face can step onto a stretch of its own that it was clear of a frame later.
            if any(overlaps(box, face.box, of_smaller=True) > 0.5 for box in taken for face in (start, follower.face)):
                break
            if not found:
                stretch.starts_suddenly = follower.lost_suddenly
                break
            stretch.first = number
            if follower.age == 0:
                stretch.mark(number, follower.face)
        if stretch.first < self._number:
            stretch.looks.insert(0, self._kept_look(self._held[stretch.first - self._number - 1], stretch.faces[0].box))

    def _crop_oldest(self, count: int) -> None:
        oldest = self._number - len(self._held) + 1
        pictures = [self._held.popleft() for _ in range(count)]
        for stretch in self._recent:
            start = stretch.before.last + 1 if stretch.before else stretch.first
            for low, high in ((start, stretch.first), (stretch.first, stretch.last + 1)):
                if numbers := range(max(low, oldest), min(high, oldest + count)):
                    shown = pictures[numbers.start - oldest : numbers.stop - oldest]
                    stretch.crops.append(self._crops(stretch, numbers, shown))
        self._recent = [stretch for stretch in self._recent if stretch.last >= oldest + count - 1]

    def _crops(self, stretch: Stretch, numbers: range, pictures: list[Picture]) -> Crops:
        size = self._settings.crop_size
        path = stretch.path(numbers, self._frame_step_s)
        transforms = crop_transforms(path, self._settings)
        images = []
        for picture, transform in zip(pictures, transforms, strict=True):
            rgb = picture.cut(transform, size, size, tone_map=True)
            images.append(self._spool.keep(encode_image(rgb, self._settings)))
        return Crops(numbers, images, path.astype(np.float32), transforms.astype(np.float32))
