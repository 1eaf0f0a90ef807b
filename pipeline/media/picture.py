"""A decoded frame, addressed as a player shows it, from which small pieces are cut without converting the whole.

Coordinates lie on pixel edges: a frame covers 0 to width and 0 to height. A transform is an affine [2, 3].
"""

import math

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from .colour import YuvColour


class Display:
    """How a stream's frames are shown: turned, mirrored, stretched to square pixels, and fitted into `size`."""

    def __init__(self, frame: av.VideoFrame, *, pixel_aspect: float = 1, size: tuple[int, int] | None = None) -> None:
        self._form = _form(frame)
        self.colour = YuvColour(frame) if YuvColour.suits(frame) else None
        self.converter = VideoReformatter()

        turn = np.eye(2)
        if (side_data := frame.side_data.get("DISPLAYMATRIX")) is not None:
            tagged = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].T.astype(float)
            if np.linalg.det(tagged):
                turn = tagged / np.linalg.norm(tagged, axis=0)
        linear, coded = turn * (pixel_aspect, 1), np.array([frame.width, frame.height])
        extent = np.abs(linear) @ coded
        self.size = size or (max(1, round(extent[0])), max(1, round(extent[1])))
        inverse = np.linalg.inv(linear * (min(size / extent) if size else 1))
        self.to_coded = np.column_stack([inverse, coded / 2 - inverse @ self.size / 2])
        self.is_plain = np.allclose(self.to_coded, np.eye(2, 3))

    def suits(self, frame: av.VideoFrame) -> bool:
        return _form(frame) == self._form


class Picture:
    def __init__(self, frame: av.VideoFrame, display: Display) -> None:
        self.stamp_s: float | None = frame.time
        self.width, self.height = display.size
        self._frame, self._display = frame, display
        if display.colour:
            dtype = display.colour.dtype
            # Views of the decoder's own memory, which later frames are predicted from: never write to them.
            self._planes = [np.frombuffer(p, dtype).reshape(p.height, -1)[:, : p.width] for p in frame.planes]  # type: ignore[call-overload]
        else:
            self._planes = [self._converted()]

    @classmethod
    def from_rgb(cls, rgb: np.ndarray, stamp_s: float | None) -> "Picture":
        frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(rgb), format="rgb24")
        picture = cls(frame, Display(frame))
        picture.stamp_s = stamp_s
        return picture

    @property
    def nbytes(self) -> int:
        return sum(plane.nbytes for plane in self._planes)

    def to_rgb(self) -> np.ndarray:
        """The whole picture, uint8 [height, width, 3]."""
        if self._display.is_plain and not (self._display.colour and self._display.colour.hdr):
            return self._converted()
        return self.cut(np.eye(2, 3), self.width, self.height, tone_map=True)

    def cut(self, transform: np.ndarray, width: int, height: int, *, tone_map: bool = False) -> np.ndarray:
        """uint8 RGB [height, width, 3]. `transform` takes its points to the picture's; the edges repeat outwards."""
        coded = self._to_coded(transform)
        if not self._display.colour:
            return _resample(self._planes[0], coded, width, height)
        luma, blue, red = self._planes
        across, down = round(luma.shape[1] / blue.shape[1]), round(luma.shape[0] / blue.shape[0])
        chroma = [value / (across if place < 3 else down) for place, value in enumerate(coded)]
        planes = [_resample(plane, at, width, height) for plane, at in ((luma, coded), (blue, chroma), (red, chroma))]
        return self._display.colour.to_rgb(planes, tone_map=tone_map)

    def glimpse(self, transform: np.ndarray, width: int, height: int) -> np.ndarray:
        """Like `cut`, but grey and rough: four points a pixel, whatever the scale. For noticing change."""
        a, b, x, c, d, y = self._to_coded(transform)
        grey = _warp(self._planes[0], [a / 2, b / 2, x, c / 2, d / 2, y], 2 * width, 2 * height)
        grey = cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)
        if not self._display.colour:
            return cv2.cvtColor(grey, cv2.COLOR_RGB2GRAY)
        return grey if grey.dtype == np.uint8 else cv2.convertScaleAbs(grey, alpha=255 / self._display.colour.peak)

    def _to_coded(self, transform: np.ndarray) -> list[float]:
        if not self._display.is_plain:
            transform = self._display.to_coded @ np.vstack([transform, (0, 0, 1)])
        return transform.ravel().tolist()

    def _converted(self) -> np.ndarray:
        return np.ascontiguousarray(
            self._display.converter.reformat(self._frame, format="rgb24", threads=1).to_ndarray()
        )


def placed(left: float, top: float, scale: float) -> np.ndarray:
    """The transform of an upright piece whose pixels are `scale` of the picture's."""
    return np.array([[scale, 0, left], [0, scale, top]])


def _form(frame: av.VideoFrame) -> tuple[int, int, str, int, int]:
    return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range


def _resample(plane: np.ndarray, transform: list[float], width: int, height: int) -> np.ndarray:
    """Bilinear, after removing the detail that a reduction would alias."""
    a, b, x, c, d, y = transform
    reduction = min(math.hypot(a, c), math.hypot(b, d))
    if reduction < 1.1:
        return _warp(plane, transform, width, height)

    unit = 2 ** int(math.log2(reduction))
    limits = []
    for start, across, down, length in (
        (x, a * width, b * height, plane.shape[1]),
        (y, c * width, d * height, plane.shape[0]),
    ):
        # On a fixed grid, so that a slowly moving crop does not shimmer.
        low = int(start + min(across, 0) + min(down, 0)) // unit - 3
        high = int(start + max(across, 0) + max(down, 0)) // unit + 4
        low = max(0, min(low, length // unit - 1))
        limits.append((low * unit, max(low + 1, min(high, length // unit)) * unit))
    (left, right), (top, bottom) = limits
    piece = plane[top:bottom, left:right]
    if min(piece.shape[:2]) < unit:
        return _warp(plane, transform, width, height)
    for _ in range(int(math.log2(unit))):
        piece = cv2.resize(piece, (piece.shape[1] // 2, piece.shape[0] // 2), interpolation=cv2.INTER_AREA)
    if (rest := reduction / unit) >= 1.1:
        piece = cv2.GaussianBlur(piece, (3, 3), math.sqrt((rest**2 - 1) / 5), borderType=cv2.BORDER_REPLICATE)
    return _warp(piece, [value / unit for value in (a, b, x - left, c, d, y - top)], width, height)


def _warp(plane: np.ndarray, transform: list[float], width: int, height: int) -> np.ndarray:
    a, b, x, c, d, y = transform
    # OpenCV counts from pixel centres.
    centred = np.array([[a, b, x + (a + b - 1) / 2], [c, d, y + (c + d - 1) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(plane, centred, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
