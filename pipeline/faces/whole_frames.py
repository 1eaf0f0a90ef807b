"""The single track of a video that is a face crop already."""

from collections.abc import Iterable

import numpy as np

from ..media.picture import Picture, placed
from ..settings import PreprocessSettings
from ..shards.images import encode_image
from ..shards.sample_writer import EncodedTrack, FaceState
from ..spool import Spool


def whole_frame_track(pictures: Iterable[Picture], settings: PreprocessSettings, spool: Spool) -> EncodedTrack:
    """Each picture, scaled to fit the crop without distortion. The box is the whole frame; there are no landmarks."""
    images, size = [], settings.crop_size
    for picture in pictures:
        side = max(picture.width, picture.height)
        transform = placed((picture.width - side) / 2, (picture.height - side) / 2, side / size)
        fits = picture.width == picture.height == size
        rgb = picture.to_rgb() if fits else picture.cut(transform, size, size, tone_map=True)
        images.append(spool.keep(encode_image(rgb, settings)))

    def repeated(value: object) -> np.ndarray:
        return np.repeat(np.array(value, np.float32)[None], len(images), axis=0)

    return EncodedTrack(
        images,
        states=np.full(len(images), FaceState.DETECTED, np.uint8),
        face_boxes=repeated([0, 0, picture.width, picture.height]),
        landmarks=repeated(np.full((5, 2), np.nan)),
        scores=repeated(np.nan),
        crop_transforms=repeated(transform),
    )
