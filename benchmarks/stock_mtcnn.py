"""facenet-pytorch's own MTCNN, as published pipelines use it and as the reference for our boxes."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from facenet_pytorch import MTCNN

from avshards.pipeline.media.decoding import decode_pictures

_DARK_MEAN, _LIFTED_MEAN = 0.3, 0.45
_SURE_SCORE = 0.95
_TRUST_VARIABLE = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


def strided_recipe(video: Path) -> None:
    """FastMTCNN: half size, every fourth frame, a pyramid factor of 0.6."""
    _crop_faces(video, _stock_mtcnn(factor=0.6), stride=4)


def every_frame_recipe(video: Path) -> None:
    """The settings of the DFDC winner: half size, every frame, high thresholds."""
    _crop_faces(video, _stock_mtcnn(thresholds=[0.85, 0.95, 0.95]), stride=1)


def reference_boxes(video: Path) -> list[np.ndarray]:
    """Each frame's boxes [N, 4] that score over 0.95. HD is searched at half size; dark frames are brightened."""
    mtcnn = _stock_mtcnn()
    found = []
    for frame in _frames(video):
        reduction = 2 if min(frame.shape[:2]) >= 720 else 1
        image = _reduced(frame, reduction)
        if 0 < (mean := image.mean() / 255) < _DARK_MEAN:
            gamma = np.log(_LIFTED_MEAN) / np.log(mean)
            image = cv2.LUT(image, (np.linspace(0, 1, 256) ** gamma * 255).round().astype(np.uint8))
        boxes, scores = mtcnn.detect(image)
        found.append(np.zeros((0, 4)) if boxes is None else boxes[scores > _SURE_SCORE].astype(float) * reduction)
    return found


def _stock_mtcnn(**options: Any) -> MTCNN:
    """torch 2.16 opens the old files in facenet-pytorch's wheel only on trust, which is given for this call alone."""
    os.environ[_TRUST_VARIABLE] = "1"
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return MTCNN(**options)
    finally:
        del os.environ[_TRUST_VARIABLE]


def _crop_faces(video: Path, mtcnn: MTCNN, *, stride: int) -> None:
    """Detect, crop and encode; the recipes are spared the sound and the writing."""
    for number, frame in enumerate(_frames(video)):
        if number % stride == 0:
            boxes, _ = mtcnn.detect(_reduced(frame, 2))
        for box in [] if boxes is None else boxes[:1]:
            left, top, right, bottom = np.maximum(2 * box, 0).astype(int)
            if (face := frame[top:bottom, left:right]).size:
                cv2.imencode(".jpg", cv2.resize(face, (224, 224)))


def _frames(video: Path) -> Iterator[np.ndarray]:
    with video.open("rb") as file:
        yield from (picture.to_rgb() for picture in decode_pictures(file))


def _reduced(frame: np.ndarray, times: int) -> np.ndarray:
    return cv2.resize(frame, None, fx=1 / times, fy=1 / times, interpolation=cv2.INTER_AREA)
