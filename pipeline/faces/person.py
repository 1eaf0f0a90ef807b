"""The tracklets that show one person, and the track that is stored for them."""

import itertools
from dataclasses import dataclass

import numpy as np

from ...core.spool import Piece
from ..settings import PreprocessSettings
from ..shards.images import encode_image
from ..shards.sample_writer import EncodedTrack, FaceState
from .appearance import KeptAppearance
from .boxes import longer_sides
from .tracklet import Crops, Tracklet


@dataclass(eq=False)
class Person:
    """Somebody in one video."""

    tracklets: list[Tracklet]  # at least one; in the order of time, and no two share a frame

    def absorb(self, other: "Person") -> None:
        """Take over the tracklets of `other`, who has proved to be the same person."""
        self.tracklets = sorted(self.tracklets + other.tracklets, key=lambda tracklet: tracklet.first_frame)

    def is_ever_seen_with(self, other: "Person") -> bool:
        """Whether the two share a frame, which proves that they are two."""
        in_order = sorted(self.tracklets + other.tracklets, key=lambda tracklet: tracklet.first_frame)
        return any(later.first_frame <= earlier.last_frame for earlier, later in itertools.pairwise(in_order))

    @property
    def appearances(self) -> list[KeptAppearance]:
        return [appearance for tracklet in self.tracklets for appearance in tracklet.appearances]

    @property
    def frames_seen(self) -> int:
        return sum(len(tracklet.frames) for tracklet in self.tracklets)

    @property
    def median_score(self) -> float:
        scores = np.concatenate([tracklet.keyframes.scores for tracklet in self.tracklets])
        return float(np.median(scores))

    @property
    def median_side_px(self) -> float:
        boxes = np.concatenate([tracklet.keyframes.boxes for tracklet in self.tracklets])
        return float(np.median(longer_sides(boxes)))


def track_of(person: Person, num_frames: int, settings: PreprocessSettings) -> EncodedTrack:
    """Lay a person's tracklets out over all the frames of the video.

    The face is detected within a tracklet, bridged in the gap between a tracklet and its predecessor, and absent in
    every other frame. An absent face has a black image and NaN for its geometry.

    Args:
        person: Whose track it is.
        num_frames: The video's length.
        settings: These give the size and format of the black image.
    """
    black = np.zeros((settings.crop_size, settings.crop_size, 3), np.uint8)
    images: list[Piece] = [encode_image(black, settings)] * num_frames
    states = np.full(num_frames, FaceState.ABSENT, np.uint8)
    boxes = np.full((num_frames, 4), np.nan, np.float32)
    landmarks = np.full((num_frames, 5, 2), np.nan, np.float32)
    transforms = np.full((num_frames, 2, 3), np.nan, np.float32)
    scores = np.zeros(num_frames, np.float32)

    def fill(batches: list[Crops], state: FaceState) -> None:
        for crops in batches:
            span = slice(crops.frames.start, crops.frames.stop)
            images[span] = crops.images
            states[span] = state
            boxes[span] = crops.boxes
            landmarks[span] = crops.landmarks
            transforms[span] = crops.transforms

    previous = None
    for tracklet in person.tracklets:
        # The gap's crops are of no use if the predecessor proved to be somebody else.
        if tracklet.predecessor is previous:
            fill(tracklet.gap_crops, FaceState.BRIDGED)
        fill(tracklet.crops, FaceState.DETECTED)
        frames = np.array(tracklet.frames)
        scores[frames] = np.interp(frames, tracklet.keyframes.frames, tracklet.keyframes.scores)
        previous = tracklet
    return EncodedTrack(images, states, boxes, landmarks, scores, transforms)
