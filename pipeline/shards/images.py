"""Frames to JPEG or PNG bytes, and back."""

import cv2
import numpy as np
import simplejpeg

from ..settings import PreprocessSettings

SUFFIXES = {"jpeg": "jpg", "png": "png"}


def encode_image(rgb: np.ndarray, settings: PreprocessSettings) -> bytes:
    if settings.image_format == "jpeg":
        return simplejpeg.encode_jpeg(rgb, settings.jpeg_quality, colorsubsampling="444")
    return cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()


def decode_image(encoded: bytes | memoryview, out: np.ndarray) -> None:
    """Decode into `out`, a contiguous uint8 RGB [H, W, 3]."""
    if simplejpeg.is_jpeg(encoded):
        simplejpeg.decode_jpeg(encoded, buffer=out)
    else:
        out[:] = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB)
