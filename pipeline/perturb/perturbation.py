"""A plan carried out on one video: frames are dropped, then drawn on, then changed as a whole."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from ..faces.boxes import centres
from ..media.picture import Picture
from ..shards.sample_writer import EncodedTrack, FaceState
from .augmenters import augmented, displacement
from .distractors import distracted
from .plan import Plan

# A face whose centre is within this share of a pasted picture's side from that picture's centre is the pasted one.
_ON_PICTURE = 0.2


class Perturbation:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._size = (0, 0)  # of the source
        self._drawn: list[np.ndarray] = []  # for each frame, the boxes [things, 4] of the pasted faces

    def apply(self, pictures: Iterator[Picture], frame_step_s: float) -> tuple[Iterator[Picture], float]:
        """The pictures, each with its own timestamp still, and the usual time from one to the next."""
        augmenter, distractor = None if self.plan.mutes else self.plan.augmenter, self.plan.distractor
        if augmenter and augmenter.name == "framerate_change":
            share = min(1, augmenter.parameters["fps"] * frame_step_s)
            pictures, frame_step_s, augmenter = _thinned(pictures, share), frame_step_s / share, None
        if not (augmenter or distractor):
            return pictures, frame_step_s

        stamps_s: deque[float | None] = deque()  # an encoder holds frames back

        def whole_frames() -> Iterator[np.ndarray]:
            for picture in pictures:
                stamps_s.append(picture.stamp_s)
                self._size = picture.width, picture.height
                yield picture.to_rgb()

        frames, (for_overlays, for_noise) = whole_frames(), np.random.default_rng(self.plan.pixel_seed).spawn(2)
        if distractor:
            drawn = distracted(frames, distractor, for_overlays, frame_step_s)
            frames = self._noting_faces(drawn) if distractor.name == "faces" else (frame for frame, _ in drawn)
        if augmenter:
            frames = augmented(frames, augmenter, for_noise, frame_step_s)
        return (Picture.from_rgb(frame, stamps_s.popleft()) for frame in frames), frame_step_s

    def without_pasted_faces(self, tracks: list[EncodedTrack]) -> list[EncodedTrack]:
        """The tracker tells most pasted faces by their stillness. Here their places are known, so none gets by."""
        if not self._drawn:
            return tracks
        pasted = np.stack(self._drawn)
        reach = _ON_PICTURE * (pasted[0, 0, 2] - pasted[0, 0, 0])
        back = np.linalg.inv(displacement(self.plan.augmenter, *self._size))

        def is_pasted(track: EncodedTrack) -> bool:
            seen = track.states == FaceState.DETECTED
            places = centres(track.face_boxes[seen]) @ back[:2, :2].T + back[:2, 2]
            nearest = np.linalg.norm(centres(pasted[seen]) - places[:, None], axis=-1).min(axis=1)
            return bool(np.median(nearest) < reach)

        return [track for track in tracks if not is_pasted(track)]

    def _noting_faces(self, drawn: Iterator[tuple[np.ndarray, np.ndarray]]) -> Iterator[np.ndarray]:
        for frame, boxes in drawn:
            self._drawn.append(boxes)
            yield frame


def _thinned(pictures: Iterator[Picture], share: float) -> Iterator[Picture]:
    """The first picture, and then those nearest to the slower rate's ticks."""
    for number, picture in enumerate(pictures):
        if math.floor((number + 0.5) * share) > math.floor((number - 0.5) * share):
            yield picture
