"""Carrying out a plan on one video.

The steps run in a fixed order as the video is decoded: frames are dropped, the distractor is drawn, and the augmenter
changes the result. A pasted face would be tracked like any other, so its boxes are remembered, and the tracks that
follow them are removed afterwards.
"""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from ..faces.boxes import centres
from ..media.picture import Picture
from ..shards.sample_writer import EncodedTrack, FaceState
from .augmenters import Frames, augmented, displacement
from .distractors import distracted
from .plan import Change, PerturbationPlan

# A track is of a pasted face if it usually lies within this share of a card's side from that card's centre. A real
# face that near would be hidden by the card.
_MAX_OFFSET_FROM_CARD = 0.2


class Perturbation:
    """The perturbing of one video: call `apply` before faces are tracked, and `without_pasted_faces` after."""

    def __init__(self, plan: PerturbationPlan) -> None:
        self.plan = plan
        self._source_size = (0, 0)  # width and height, once a frame has passed
        self._pasted_boxes: list[np.ndarray] = []  # for each frame so far, the boxes [cards, 4] of the pasted faces

    def apply(self, pictures: Iterator[Picture], frame_step_s: float) -> tuple[Iterator[Picture], float]:
        """Perturb a video's pictures as they are asked for. Muting is left to the caller.

        Args:
            pictures: The decoded video.
            frame_step_s: The usual time from one picture to the next.

        Returns:
            The perturbed pictures, each with the timestamp that it had, and the usual time between those.
        """
        pixel_augmenter = None
        match self.plan.augmenter:
            case Change("framerate_change", {"fps": fps}):
                kept_share = min(1, fps * frame_step_s)
                pictures = _thinned(pictures, kept_share)
                frame_step_s = frame_step_s / kept_share
            case augmenter if not self.plan.mutes:
                pixel_augmenter = augmenter
        if pixel_augmenter or self.plan.distractor:
            pictures = self._with_changed_pixels(pictures, pixel_augmenter, frame_step_s)
        return pictures, frame_step_s

    def without_pasted_faces(self, tracks: list[EncodedTrack]) -> list[EncodedTrack]:
        """Remove the tracks of the faces that the distractor pasted.

        The tracker tells most pasted faces by their stillness. Here their places are known, so none gets by.

        Args:
            tracks: Those found in all the pictures that `apply` gave.

        Returns:
            The other tracks, in their order.
        """
        if not self._pasted_boxes:
            return tracks
        card_boxes = np.stack(self._pasted_boxes)
        # The cards were pasted before the augmenter moved the pixels, and the faces were found after.
        to_source = np.linalg.inv(displacement(self.plan.augmenter, *self._source_size))
        return [track for track in tracks if not _follows_a_card(track, card_boxes, to_source)]

    def _with_changed_pixels(
        self, pictures: Iterator[Picture], augmenter: Change | None, frame_step_s: float
    ) -> Iterator[Picture]:
        # An encoder holds frames back, so each timestamp, and whether its frame is damaged, waits here until it is out.
        waiting: deque[tuple[float | None, bool]] = deque()

        def source_frames() -> Frames:
            for picture in pictures:
                waiting.append((picture.stamp_s, picture.is_damaged))
                self._source_size = (picture.width, picture.height)
                yield picture.to_rgb()

        distractor_random, augmenter_random = np.random.default_rng(self.plan.pixel_seed).spawn(2)
        frames = source_frames()
        if self.plan.distractor:
            frames = self._with_distractor(frames, self.plan.distractor, distractor_random, frame_step_s)
        if augmenter:
            frames = augmented(frames, augmenter, augmenter_random, frame_step_s)
        for frame in frames:
            stamp_s, is_damaged = waiting.popleft()
            yield Picture.from_rgb(frame, stamp_s, is_damaged=is_damaged)

    def _with_distractor(
        self, frames: Frames, distractor: Change, random: np.random.Generator, frame_step_s: float
    ) -> Frames:
        for frame in distracted(frames, distractor, random, frame_step_s):
            if distractor.name == "faces":
                self._pasted_boxes.append(frame.boxes)
            yield frame.pixels


def _thinned(pictures: Iterator[Picture], kept_share: float) -> Iterator[Picture]:
    """The first picture, and then the one nearest to each tick of a clock that runs at `kept_share` of their rate."""
    for number, picture in enumerate(pictures):
        ticks_before = math.floor((number - 0.5) * kept_share)
        ticks_after = math.floor((number + 0.5) * kept_share)
        if ticks_after > ticks_before:
            yield picture


def _follows_a_card(track: EncodedTrack, card_boxes: np.ndarray, to_source: np.ndarray) -> bool:
    """Whether a track usually lies at the centre of a pasted card.

    Args:
        track: A face in the perturbed frames.
        card_boxes: [frames, cards, 4], in pixels of the source. All cards have one size.
        to_source: The affine [3, 3] from a perturbed frame to the source.
    """
    is_detected = track.states == FaceState.DETECTED
    linear = to_source[:2, :2]
    shift = to_source[:2, 2]
    face_centres = centres(track.face_boxes[is_detected]) @ linear.T + shift  # [detections, 2]
    card_centres = centres(card_boxes[is_detected])  # [detections, cards, 2]
    distances = np.linalg.norm(card_centres - face_centres[:, None], axis=-1)
    usual_distance = np.median(distances.min(axis=1))

    left, _, right, _ = card_boxes[0, 0]
    return bool(usual_distance < _MAX_OFFSET_FROM_CARD * (right - left))
