"""Giving a video's damaged frames, which the search for faces never sees, their place in its tracks."""

import dataclasses

import numpy as np

from ..core.spool import Piece
from .settings import PreprocessSettings
from .shards.images import encode_image
from .shards.sample_writer import EncodedTrack, FaceState


def with_absent_frames(track: EncodedTrack, is_damaged: np.ndarray, settings: PreprocessSettings) -> EncodedTrack:
    """Spread a track of the intact frames out over all the frames of its video.

    Args:
        track: Made from the intact frames alone.
        is_damaged: bool [T], for all the frames.
        settings: These give the size and format of the black image that an absent face has.
    """
    black = encode_image(np.zeros((settings.crop_size, settings.crop_size, 3), np.uint8), settings)
    intact_images = iter(track.images)
    images: list[Piece] = [black if damaged else next(intact_images) for damaged in is_damaged]

    def spread(values: np.ndarray, absent: float) -> np.ndarray:
        all_values = np.full((len(is_damaged), *values.shape[1:]), absent, values.dtype)
        all_values[~is_damaged] = values
        return all_values

    return dataclasses.replace(
        track,
        images=images,
        states=spread(track.states, FaceState.ABSENT),
        face_boxes=spread(track.face_boxes, np.nan),
        landmarks=spread(track.landmarks, np.nan),
        scores=spread(track.scores, 0),
        crop_transforms=spread(track.crop_transforms, np.nan),
    )
