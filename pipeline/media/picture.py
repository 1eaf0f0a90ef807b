"""A decoded frame, addressed as a player shows it, from which small pieces are cut without converting the whole.

A frame as coded may lie on its side, be mirrored or have oblong pixels, and is usually YUV. To put all that right for
a whole frame would be wasted on a face. So a piece is asked for by a transform into the frame as displayed, which is
carried on into the frame as coded. Only that piece is then resampled from the decoder's planes, and converted to RGB.

Coordinates lie on pixel edges: a frame covers 0 to width and 0 to height. A transform is an affine [2, 3].
"""

from collections.abc import Iterable, Iterator

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from .colour import YuvColour
from .resampling import Affine, resample, warp


class Display:
    """How a stream's frames are shown: turned, mirrored, stretched to square pixels, and fitted into a size.

    Args:
        frame: One of the frames.
        pixel_aspect: A coded pixel's width over its height.
        size: The width and height to fit the frames into, without distortion. By default they keep their own.
    """

    def __init__(self, frame: av.VideoFrame, *, pixel_aspect: float = 1, size: tuple[int, int] | None = None) -> None:
        self._layout = _layout_of(frame)
        self.colour = YuvColour(frame) if YuvColour.suits(frame) else None
        self.converter = VideoReformatter()  # for whole frames

        coded_size = np.array([frame.width, frame.height])
        to_displayed = _orientation_of(frame) * (pixel_aspect, 1)
        own_size = np.abs(to_displayed) @ coded_size
        if size is None:
            own_width, own_height = own_size
            size = (max(1, round(own_width)), max(1, round(own_height)))
        else:
            to_displayed = to_displayed * min(size / own_size)
        self.size = size

        linear = np.linalg.inv(to_displayed)
        # The centre of the displayed frame is the centre of the coded one.
        shift = coded_size / 2 - linear @ size / 2
        self.to_coded = np.column_stack([linear, shift])
        self.is_as_coded = np.allclose(self.to_coded, np.eye(2, 3))

    def suits(self, frame: av.VideoFrame) -> bool:
        """Whether `frame` has the size and colour format that this was made for. A stream can change them midway."""
        return _layout_of(frame) == self._layout


class Picture:
    """One decoded frame. Its `width` and `height` are as displayed, and `stamp_s` is its timestamp, if it has one.

    Where `is_damaged` is set, it only holds the place of a frame that was lost, and its pixels are no footage.
    """

    def __init__(self, frame: av.VideoFrame, display: Display, stamp_s: float | None) -> None:
        self.stamp_s = stamp_s
        self.is_damaged = False
        self.width, self.height = display.size
        self._frame = frame
        self._display = display
        # Y, U and V where `YuvColour` can convert them, and otherwise one plane of RGB.
        if display.colour:
            self._planes = [_view_of(plane, display.colour.dtype) for plane in frame.planes]
        else:
            self._planes = [self._coded_rgb()]

    @classmethod
    def from_rgb(cls, rgb: np.ndarray, stamp_s: float | None, *, is_damaged: bool = False) -> "Picture":
        """A picture of uint8 RGB [H, W, 3], with this timestamp."""
        frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(rgb), format="rgb24")
        picture = cls(frame, Display(frame), stamp_s)
        picture.is_damaged = is_damaged
        return picture

    @property
    def nbytes(self) -> int:
        """The memory that its pixels take."""
        return sum(plane.nbytes for plane in self._planes)

    def to_rgb(self) -> np.ndarray:
        """The whole picture, uint8 [height, width, 3]."""
        colour = self._display.colour
        if self._display.is_as_coded and (colour is None or colour.is_as_ffmpeg_converts):
            return self._coded_rgb()
        return self.cut(np.eye(2, 3), self.width, self.height, tone_map=True)

    def cut(self, transform: np.ndarray, width: int, height: int, *, tone_map: bool = False) -> np.ndarray:
        """Cut out a piece. Where it runs over the picture's edge, the edge is repeated.

        Args:
            transform: From a point of the piece to the picture; `upright_transform` makes an upright one.
            width: The piece's, in pixels.
            height: The piece's, in pixels.
            tone_map: Bring HDR into BT.709, as a piece that is stored or shown needs.

        Returns:
            uint8 RGB [height, width, 3].
        """
        to_coded = self._to_coded(transform)
        colour = self._display.colour
        if colour is None:
            return resample(self._planes[0], to_coded, width, height)

        luma, blue, red = self._planes
        luma_height, luma_width = luma.shape
        chroma_height, chroma_width = blue.shape
        to_chroma = to_coded.into_reduced(round(luma_width / chroma_width), round(luma_height / chroma_height))
        pieces = [
            resample(luma, to_coded, width, height),
            resample(blue, to_chroma, width, height),
            resample(red, to_chroma, width, height),
        ]
        return colour.to_rgb(pieces, tone_map=tone_map)

    def grey_thumbnail(self, transform: np.ndarray, width: int, height: int) -> np.ndarray:
        """Like `cut`, but grey and rough, for noticing change: uint8 [height, width].

        Each pixel is the mean of four points, whatever the scale, so the cost does not grow with the area covered.
        """
        points = warp(self._planes[0], self._to_coded(transform).at_double_size(), 2 * width, 2 * height)
        thumbnail = cv2.resize(points, (width, height), interpolation=cv2.INTER_AREA)
        colour = self._display.colour
        if colour is None:
            return cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)
        if thumbnail.dtype == np.uint8:
            return thumbnail
        return cv2.convertScaleAbs(thumbnail, alpha=255 / colour.peak)

    def _to_coded(self, transform: np.ndarray) -> Affine:
        """Carry a transform into the displayed frame on into the coded one."""
        if not self._display.is_as_coded:
            transform = self._display.to_coded @ np.vstack([transform, (0, 0, 1)])
        return Affine(*transform.ravel().tolist())

    def _coded_rgb(self) -> np.ndarray:
        """The whole frame as coded, converted by FFmpeg."""
        converted = self._display.converter.reformat(self._frame, format="rgb24", threads=1)
        return np.ascontiguousarray(converted.to_ndarray())


def damaged_pictures(size: tuple[int, int], stamps_s: Iterable[float | None]) -> Iterator[Picture]:
    """Black pictures of this width and height, for the lost frames with these timestamps."""
    width, height = size
    black = np.zeros((height, width, 3), np.uint8)
    for stamp_s in stamps_s:
        yield Picture.from_rgb(black, stamp_s, is_damaged=True)


def upright_transform(left: float, top: float, scale: float) -> np.ndarray:
    """The transform of an upright piece with this top left corner, whose pixels are `scale` of the picture's wide."""
    return np.array([[scale, 0, left], [0, scale, top]])


def _layout_of(frame: av.VideoFrame) -> tuple[object, ...]:
    """All that two frames must have in common to share a display."""
    return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range


def _orientation_of(frame: av.VideoFrame) -> np.ndarray:
    """The matrix [2, 2] that turns and mirrors a frame as its tag asks. A missing or degenerate tag asks nothing."""
    tag = frame.side_data.get("DISPLAYMATRIX")
    if tag is None:
        return np.eye(2)
    # FFmpeg's matrix is 3 by 3, in fixed point, and multiplies a row vector.
    display_matrix = np.frombuffer(bytes(tag), np.int32).reshape(3, 3)
    linear = display_matrix[:2, :2].T.astype(float)
    if np.linalg.det(linear) == 0:
        return np.eye(2)
    return linear / np.linalg.norm(linear, axis=0)


def _view_of(plane: av.video.plane.VideoPlane, dtype: np.dtype) -> np.ndarray:
    """A view of the decoder's own memory, which later frames are predicted from: never write to it."""
    padded_rows = np.frombuffer(plane, dtype).reshape(plane.height, -1)  # type: ignore[call-overload]
    return padded_rows[:, : plane.width]
