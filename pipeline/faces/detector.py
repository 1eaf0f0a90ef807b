"""MTCNN's cascade, run on as few pixels as will do.

It can search part of a frame within a budget, brighten what it sees, and refine a known face with O-Net alone.
"""

import functools
import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..media.picture import Picture, placed
from .boxes import distinct, longer_sides, overlaps, squares
from .networks import Network

_CELL = 12  # the side of the face that P-Net looks for
_PYRAMID_FACTOR = 0.709
_PROPOSAL_SCORE, _REFINED_SCORE = 0.6, 0.7
# Caps on each stage's candidates, which bound the time that a heavily textured frame can take.
_MAX_CELLS, _MAX_PROPOSALS, _MAX_REFINED = 300, 48, 24
_DARK_MEAN, _LIFTED_MEAN = 0.3, 0.45


@dataclass(frozen=True)
class Face:
    box: np.ndarray  # [4]
    landmarks: np.ndarray  # [5, 2]
    score: float


class Detector:
    def __init__(self, device: str) -> None:
        self._pnet, self._rnet, self._onet = Network("pnet", device), Network("rnet", device), Network("onet", device)

    def refine(self, picture: Picture, boxes: np.ndarray) -> list[Face]:
        """O-Net's view of the face near each of `boxes` [N, 4], whatever its score."""
        around = squares(boxes)
        sides = longer_sides(around)
        scores, shifts, points = self._onet(_patches(picture, around))
        refined = around + shifts * sides[:, None]
        landmarks = around[:, None, :2] + points.reshape(-1, 2, 5).transpose(0, 2, 1) * sides[:, None, None]
        return [Face(*face) for face in zip(refined, landmarks, scores.tolist(), strict=True)]

    def search(
        self, picture: Picture, region: np.ndarray, *, min_side: float, min_score: float, known: list[np.ndarray]
    ) -> list[Face]:
        """The faces of `min_side` pixels or more within the box `region`, other than the `known` boxes."""
        # R-Net takes 24 pixels, so the region is cut at twice the size that P-Net needs.
        scale = min_side / (2 * _CELL)
        width, height = (math.ceil(side / scale) for side in region[2:] - region[:2])
        if min(width, height) < 2 * _CELL:
            return []
        image = lifted(picture.cut(placed(region[0], region[1], scale), width, height))
        origin = np.tile(region[:2], 2)

        boxes, scores = self._propose(image)
        for box in known:
            new = overlaps(boxes * scale + origin, box, of_smaller=True) < 0.6
            boxes, scores = boxes[new], scores[new]
        boxes = squares(boxes[distinct(boxes, scores, 0.6)[:_MAX_PROPOSALS]])
        if not len(boxes):
            return []

        patches = [
            cv2.resize(
                cv2.getRectSubPix(image, (round(x1 - x0),) * 2, ((x0 + x1 - 1) / 2, (y0 + y1 - 1) / 2)),
                (24, 24),
                interpolation=cv2.INTER_AREA,
            )
            for x0, y0, x1, y1 in boxes.tolist()
        ]
        scores, shifts = self._rnet(np.stack([lifted(patch) for patch in patches]))
        likely = scores > _REFINED_SCORE
        boxes = (boxes + shifts * longer_sides(boxes)[:, None])[likely] * scale + origin
        if not len(boxes):
            return []

        faces = self.refine(picture, boxes[distinct(boxes, scores[likely], 0.5)[:_MAX_REFINED]])
        faces = [face for face in faces if face.score > _PROPOSAL_SCORE]
        if not faces:
            return []
        # A second pass gives the box and score that following the face would settle on.
        faces = self.refine(picture, np.stack([face.box for face in faces]))
        faces = [face for face in faces if face.score >= min_score and self._survives_mirroring(picture, face)]
        boxes = np.array([*known, *(face.box for face in faces)]).reshape(-1, 4)
        ranks = np.array([2.0] * len(known) + [face.score for face in faces])
        return [
            faces[number - len(known)]
            for number in distinct(boxes, ranks, 0.5, of_smaller=True)
            if number >= len(known)
        ]

    def _survives_mirroring(self, picture: Picture, face: Face) -> bool:
        """A face is one in a mirror too; the lettering and clutter that fool O-Net mostly are not."""
        return self._onet(_patches(picture, squares(face.box[None]))[:, :, ::-1])[0][0] > _REFINED_SCORE

    def _propose(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P-Net's boxes and scores over a pyramid that starts at half the size of `image`."""
        height, width = image.shape[:2]
        level, scale, found = image, 0.5, []
        while min(width, height) * scale >= _CELL * _PYRAMID_FACTOR:
            size = (math.ceil(width * scale), math.ceil(height * scale))
            level = cv2.resize(level, size, interpolation=cv2.INTER_LINEAR)
            # The border lets a face that fills the frame, or runs over its edge, fit a cell.
            scores, shifts = self._pnet(cv2.copyMakeBorder(level, 2, 2, 2, 2, cv2.BORDER_REPLICATE)[None])
            rows, columns = np.nonzero(scores[0] > _PROPOSAL_SCORE)
            corners = np.column_stack([columns, rows, columns + _CELL / 2, rows + _CELL / 2]) * 2 - 2
            boxes = (corners + shifts[0][:, rows, columns].T * _CELL) * np.tile([width / size[0], height / size[1]], 2)
            found.append(np.column_stack([boxes, scores[0, rows, columns]]))
            scale *= _PYRAMID_FACTOR
        cells = np.concatenate(found)
        cells = cells[np.argsort(-cells[:, 4], kind="stable")[:_MAX_CELLS]]
        return cells[:, :4], cells[:, 4]


@functools.cache
def detector_on(device: str) -> Detector:
    return Detector(device)


def _patches(picture: Picture, squares: np.ndarray) -> np.ndarray:
    """O-Net's input, [N, 48, 48, 3]."""
    return np.stack([lifted(picture.cut(placed(x0, y0, (x1 - x0) / 48), 48, 48)) for x0, y0, x1, _ in squares.tolist()])


def lifted(image: np.ndarray) -> np.ndarray:
    """A dark image, brightened by a gamma curve. MTCNN misses faces in the dark, and dark-skinned faces first."""
    mean = round(sum(cv2.mean(image)) / 3)
    return cv2.LUT(image, _lift_table(mean)) if 0 < mean < _DARK_MEAN * 255 else image


@functools.cache
def _lift_table(mean: int) -> np.ndarray:
    gamma = math.log(_LIFTED_MEAN) / math.log(mean / 255)
    return np.round(np.linspace(0, 1, 256) ** gamma * 255).astype(np.uint8)
