"""Finding faces in a picture with MTCNN, on as few pixels as will do.

MTCNN is a cascade of three networks, each larger than the last and given fewer candidates. P-Net slides over an image
pyramid and proposes boxes. R-Net rejects most of them. O-Net gives the final box, five landmarks and a score.

`Detector.search` runs the whole cascade on one region, scaled down until the smallest face wanted is only just large
enough. `Detector.refine` runs O-Net alone where a face is known to be, which is far cheaper, and is how faces are
followed.
"""

import functools
import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..media.picture import Picture, upright_transform
from .boxes import longer_sides, non_maximum_suppression, overlaps, squares
from .networks import Network

# The side of the face that each network takes, in pixels. P-Net judges a cell of its size at every second pixel.
_PNET_SIDE = 12
_PNET_STRIDE = 2
_RNET_SIDE = 24
_ONET_SIDE = 48
# Pixels added around each level of the pyramid, so that a face that fills the frame, or overruns it, fits a cell.
_PNET_BORDER = 2
# Each level of the pyramid has half the area of the last, as in stock MTCNN.
_PYRAMID_FACTOR = 0.709

# The scores that a candidate must pass, in P-Net and R-Net as in stock MTCNN.
_MIN_PNET_SCORE = 0.6
_MIN_RNET_SCORE = 0.7
# O-Net's first pass sees a box that is still rough, so it only weeds out. The caller's threshold is for the second.
_MIN_ROUGH_ONET_SCORE = 0.6
# A face is one in a mirror too. The lettering and clutter that fool O-Net mostly are not.
_MIN_MIRRORED_SCORE = 0.7

# Caps on each stage's candidates, which bound the time that a heavily textured frame can take.
_MAX_PNET_CELLS = 300
_MAX_RNET_CANDIDATES = 48
_MAX_ONET_CANDIDATES = 24

# Boxes that overlap by more than this are one face. P-Net's boxes are rough, so more of them get a chance.
_MAX_PROPOSAL_OVERLAP = 0.6
_MAX_FACE_OVERLAP = 0.5

# An image whose mean is under this share of white is dark.
_DARK_MEAN = 0.3
# It is brightened by the curve that takes its mean to this share, near a middle grey.
_LIFTED_MEAN = 0.45


@dataclass(frozen=True)
class Face:
    """What O-Net says of one face, in pixels of the picture."""

    box: np.ndarray  # [4]
    landmarks: np.ndarray  # [5, 2]: x and y of the eyes, the nose and the corners of the mouth
    score: float


@dataclass(frozen=True)
class _ScaledRegion:
    """The part of a picture that is searched, at the size that P-Net and R-Net work on."""

    image: np.ndarray  # uint8 RGB
    corner: np.ndarray  # [2]: where its top left lies in the picture
    scale: float  # pixels of the picture in one of the image

    def to_picture(self, boxes: np.ndarray) -> np.ndarray:
        return boxes * self.scale + np.tile(self.corner, 2)


class Detector:
    """MTCNN on a torch device. It remembers nothing from one picture to the next."""

    def __init__(self, device: str) -> None:
        self._pnet = Network("pnet", device)
        self._rnet = Network("rnet", device)
        self._onet = Network("onet", device)

    def search(
        self, picture: Picture, region: np.ndarray, *, min_side: float, min_score: float, known: list[np.ndarray]
    ) -> list[Face]:
        """Find the new faces in a part of a picture.

        Args:
            picture: The picture to search.
            region: The box to search within.
            min_side: The side of the smallest face wanted, in pixels. Halving it makes P-Net's work four times as much.
            min_score: The lowest score from O-Net that counts as a face.
            known: The boxes of faces that are not to be found again.

        Returns:
            The faces, with the highest score first.
        """
        scaled = _scaled_region(picture, region, min_side)
        if scaled is None:
            return []
        proposals = self._propose_with_pnet(scaled, known)
        if len(proposals) == 0:
            return []
        candidates = self._filter_with_rnet(scaled, proposals)
        if len(candidates) == 0:
            return []
        faces = self._confirm_with_onet(picture, candidates, min_score)
        return _without_duplicates(faces, known)

    def refine(self, picture: Picture, boxes: np.ndarray) -> list[Face]:
        """Ask O-Net where exactly a face lies, given where it roughly does.

        Args:
            picture: The picture that holds the faces.
            boxes: [N, 4].

        Returns:
            One face for each box, however low its score.
        """
        windows = squares(boxes)
        sides = longer_sides(windows)
        scores, shifts, points = self._onet(_onet_patches(picture, windows))
        refined = windows + shifts * sides[:, None]
        relative_landmarks = points.reshape(-1, 2, 5).transpose(0, 2, 1)
        top_left = windows[:, None, :2]
        landmarks = top_left + relative_landmarks * sides[:, None, None]
        return [Face(*fields) for fields in zip(refined, landmarks, scores.tolist(), strict=True)]

    def _propose_with_pnet(self, scaled: _ScaledRegion, known: list[np.ndarray]) -> np.ndarray:
        """Squares [N, 4] that may hold a new face, in pixels of the scaled region."""
        boxes, scores = self._scan_pyramid(scaled.image)
        for known_box in known:
            is_new = overlaps(scaled.to_picture(boxes), known_box, of_smaller=True) < _MAX_PROPOSAL_OVERLAP
            boxes = boxes[is_new]
            scores = scores[is_new]
        best = non_maximum_suppression(boxes, scores, _MAX_PROPOSAL_OVERLAP)[:_MAX_RNET_CANDIDATES]
        return squares(boxes[best])

    def _scan_pyramid(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The boxes [N, 4] and scores [N] of P-Net's best cells, over ever smaller copies of `image`."""
        height, width = image.shape[:2]
        boxes_by_level = []
        scores_by_level = []
        level = image
        scale = _PNET_SIDE / _RNET_SIDE
        while min(width, height) * scale >= _PNET_SIDE * _PYRAMID_FACTOR:
            level_width = math.ceil(width * scale)
            level_height = math.ceil(height * scale)
            level = cv2.resize(level, (level_width, level_height), interpolation=cv2.INTER_LINEAR)
            boxes, scores = self._scan_level(level)
            boxes_by_level.append(boxes * np.tile([width / level_width, height / level_height], 2))
            scores_by_level.append(scores)
            scale *= _PYRAMID_FACTOR
        boxes = np.concatenate(boxes_by_level)
        scores = np.concatenate(scores_by_level)
        best = np.argsort(-scores, kind="stable")[:_MAX_PNET_CELLS]
        return boxes[best], scores[best]

    def _scan_level(self, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The boxes and scores of the cells that P-Net takes for a face, in pixels of `level`."""
        border = _PNET_BORDER
        padded = cv2.copyMakeBorder(level, border, border, border, border, cv2.BORDER_REPLICATE)
        (scores,), (shifts,) = self._pnet(padded[None])
        rows, columns = np.nonzero(scores > _MIN_PNET_SCORE)
        lefts = columns * _PNET_STRIDE - border
        tops = rows * _PNET_STRIDE - border
        cells = np.column_stack([lefts, tops, lefts + _PNET_SIDE, tops + _PNET_SIDE])
        return cells + shifts[:, rows, columns].T * _PNET_SIDE, scores[rows, columns]

    def _filter_with_rnet(self, scaled: _ScaledRegion, proposals: np.ndarray) -> np.ndarray:
        """The proposals that R-Net accepts, as it corrects them, in pixels of the picture."""
        scores, shifts = self._rnet(_rnet_patches(scaled.image, proposals))
        corrected = proposals + shifts * longer_sides(proposals)[:, None]
        is_likely = scores > _MIN_RNET_SCORE
        boxes = scaled.to_picture(corrected[is_likely])
        best = non_maximum_suppression(boxes, scores[is_likely], _MAX_FACE_OVERLAP)[:_MAX_ONET_CANDIDATES]
        return boxes[best]

    def _confirm_with_onet(self, picture: Picture, candidates: np.ndarray, min_score: float) -> list[Face]:
        rough_boxes = [face.box for face in self.refine(picture, candidates) if face.score > _MIN_ROUGH_ONET_SCORE]
        if not rough_boxes:
            return []
        # A second pass gives the box and score that following the face would settle on.
        faces = self.refine(picture, np.stack(rough_boxes))
        return [face for face in faces if face.score >= min_score and self._is_face_when_mirrored(picture, face)]

    def _is_face_when_mirrored(self, picture: Picture, face: Face) -> bool:
        patches = _onet_patches(picture, squares(face.box[None]))
        scores, _, _ = self._onet(np.flip(patches, axis=2))
        return scores[0] > _MIN_MIRRORED_SCORE


@functools.cache
def detector_on(device: str) -> Detector:
    """This process's one detector for a torch device, such as `cpu`, loaded at the first call."""
    return Detector(device)


def brightened_if_dark(image: np.ndarray) -> np.ndarray:
    """Brighten a dark uint8 RGB image by a gamma curve, and return any other as it is.

    MTCNN misses faces in the dark, and dark-skinned faces first.
    """
    mean_level = round(sum(cv2.mean(image)) / 3)
    if 0 < mean_level < _DARK_MEAN * 255:
        return cv2.LUT(image, _gamma_table(mean_level))
    return image


@functools.cache
def _gamma_table(mean_level: int) -> np.ndarray:
    gamma = math.log(_LIFTED_MEAN) / math.log(mean_level / 255)
    return np.round(np.linspace(0, 1, 256) ** gamma * 255).astype(np.uint8)


def _scaled_region(picture: Picture, region: np.ndarray, min_side: float) -> _ScaledRegion | None:
    """Cut out `region` so that a face of `min_side` just fills R-Net's input. None if no such face fits in it."""
    left, top, right, bottom = region
    scale = min_side / _RNET_SIDE
    width = math.ceil((right - left) / scale)
    height = math.ceil((bottom - top) / scale)
    if min(width, height) < _RNET_SIDE:
        return None
    image = picture.cut(upright_transform(left, top, scale), width, height)
    return _ScaledRegion(brightened_if_dark(image), region[:2], scale)


def _rnet_patches(image: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """R-Net's input [N, 24, 24, 3], from square boxes in `image`."""
    patches = []
    for left, top, right, bottom in windows.tolist():
        side = round(right - left)
        # OpenCV counts from pixel centres.
        centre = ((left + right - 1) / 2, (top + bottom - 1) / 2)
        patch = cv2.getRectSubPix(image, (side, side), centre)
        patches.append(brightened_if_dark(cv2.resize(patch, (_RNET_SIDE, _RNET_SIDE), interpolation=cv2.INTER_AREA)))
    return np.stack(patches)


def _onet_patches(picture: Picture, windows: np.ndarray) -> np.ndarray:
    """O-Net's input [N, 48, 48, 3], from square boxes in the picture at its full resolution."""
    patches = []
    for left, top, right, _ in windows.tolist():
        transform = upright_transform(left, top, (right - left) / _ONET_SIDE)
        patches.append(brightened_if_dark(picture.cut(transform, _ONET_SIDE, _ONET_SIDE)))
    return np.stack(patches)


def _without_duplicates(faces: list[Face], known: list[np.ndarray]) -> list[Face]:
    """Drop each face that overlaps a known box or a better face."""
    boxes = np.array(known + [face.box for face in faces]).reshape(-1, 4)
    # A known box outranks every new face.
    ranks = np.array([math.inf] * len(known) + [face.score for face in faces])
    kept = non_maximum_suppression(boxes, ranks, _MAX_FACE_OVERLAP, of_smaller=True)
    return [faces[index - len(known)] for index in kept if index >= len(known)]
