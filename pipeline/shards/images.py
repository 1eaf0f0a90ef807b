"""Frames to JPEG or PNG bytes, and back."""

import cv2
import numpy as np
import simplejpeg

from ..settings import PreprocessSettings

# The ending of a frame's name in a shard, for each `image_format`.
SUFFIXES = {"jpeg": "jpg", "png": "png"}
# Colour keeps the resolution of brightness, so that storing a crop discards as little of it as the quality allows.
_NO_CHROMA_SUBSAMPLING = "444"


def encode_image(rgb: np.ndarray, settings: PreprocessSettings) -> bytes:
    """Encode a uint8 RGB [H, W, 3] frame in the format and at the quality of `settings`."""
    if settings.image_format == "jpeg":
        return simplejpeg.encode_jpeg(rgb, settings.jpeg_quality, colorsubsampling=_NO_CHROMA_SUBSAMPLING)
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _, png = cv2.imencode(".png", bgr)
    return png.tobytes()


def decode_image_into(rgb: np.ndarray, encoded: bytes | memoryview) -> None:
    """Decode a JPEG or PNG into `rgb`, a contiguous uint8 [H, W, 3].

    The caller gives the array for speed: a JPEG then goes straight into its place in a batch, without a copy.
    """
    if simplejpeg.is_jpeg(encoded):
        simplejpeg.decode_jpeg(encoded, buffer=rgb)
    else:
        rgb[:] = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB)
