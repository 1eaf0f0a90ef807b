"""The single track of a video that is a face crop already."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ...core.spool import Spool
from ..media.picture import Picture, upright_transform
from ..settings import PreprocessSettings
from ..shards.images import encode_image
from ..shards.sample_writer import EncodedTrack, FaceState


def whole_frame_track(pictures: Iterable[Picture], settings: PreprocessSettings, spool: Spool) -> EncodedTrack:
    """Make a track of the pictures themselves, each scaled to fit the crop without distortion.

    Args:
        pictures: Every frame, in order. There is at least one, and all have one size.
        settings: These give the crop's size and format.
        spool: Keeps the crops until they are stored.

    Returns:
        A track whose box is the whole frame. No detector runs, so its landmarks and scores are NaN.
    """
    size = settings.crop_size
    images = []
    for picture in pictures:
        transform = _square_around(picture, size)
        if picture.width == picture.height == size:
            rgb = picture.to_rgb()
        else:
            rgb = picture.cut(transform, size, size, tone_map=True)
        images.append(spool.keep(encode_image(rgb, settings)))

    def in_every_frame(value: ArrayLike) -> np.ndarray:
        return np.repeat(np.array(value, np.float32)[None], len(images), axis=0)

    return EncodedTrack(
        images,
        states=np.full(len(images), FaceState.DETECTED, np.uint8),
        face_boxes=in_every_frame([0, 0, picture.width, picture.height]),
        landmarks=in_every_frame(np.full((5, 2), np.nan)),
        scores=in_every_frame(np.nan),
        crop_transforms=in_every_frame(transform),
    )


def _square_around(picture: Picture, size: int) -> np.ndarray:
    """The transform of a crop of `size` pixels that just holds the picture, in its middle."""
    side = max(picture.width, picture.height)
    left = (picture.width - side) / 2
    top = (picture.height - side) / 2
    return upright_transform(left, top, side / size)
