"""Soft-edged ovals, of which a portrait is made. Lengths are in face sizes, measured from the centre of the face."""

import numpy as np

Colour = tuple[float, ...]  # red, green and blue, from 0 to 255

# A portrait reaches from shoulder to shoulder, and from above the hair to the chest.
PORTRAIT_LEFT = -1.0
PORTRAIT_TOP = -0.8
PORTRAIT_WIDTH = 2.0
PORTRAIT_HEIGHT = 2.2

# Even a hard edge fades over about a pixel, or it would be jagged.
_MIN_EDGE_PX = 1.2


def blank_portrait(size_px: int) -> np.ndarray:
    """A transparent portrait for a face of `size_px`, as float32 RGBA [height, width, 4]."""
    return np.zeros((int(PORTRAIT_HEIGHT * size_px), int(PORTRAIT_WIDTH * size_px), 4), np.float32)


class Painter:
    """Paints in place on a portrait for a face of `size_px`. Its `pixels` are premultiplied RGBA [height, width, 4]."""

    def __init__(self, pixels: np.ndarray, size_px: int) -> None:
        self._pixels = pixels
        self._size_px = size_px

    def oval(
        self,
        centre: tuple[float, float],
        radii: tuple[float, float],
        colour: Colour | np.ndarray,
        *,
        soft: float = 0,
        opacity: float = 1,
    ) -> None:
        """Paint an upright ellipse over what is there.

        Args:
            centre: Its x and y. y grows downwards.
            radii: Half its width and half its height.
            colour: Values over 255 count as 255.
            soft: The width over which its edge fades, where the ellipse is narrowest.
            opacity: From 0 to 1.
        """
        x, y = centre
        radius_x, radius_y = radii
        short_radius = min(radii)
        soft = max(soft, _MIN_EDGE_PX / self._size_px)
        height, width, _ = self._pixels.shape
        rows, offsets_y = self._pixels_near(y - PORTRAIT_TOP, radius_y + soft * radius_y / short_radius, height)
        columns, offsets_x = self._pixels_near(x - PORTRAIT_LEFT, radius_x + soft * radius_x / short_radius, width)

        distance = np.hypot(offsets_x / radius_x, offsets_y[:, None] / radius_y)  # 1 on the outline
        depth_inside = (1 - distance) * short_radius
        ramp = np.clip(0.5 + depth_inside / soft, 0, 1)
        smoothstep = ramp * ramp * (3 - 2 * ramp)
        alpha = (smoothstep * opacity)[..., None]

        paint = np.array([*np.minimum(colour, 255), 255], np.float32)
        region = self._pixels[rows, columns]
        region[:] = region + alpha * (paint - region)

    def _pixels_near(self, middle: float, reach: float, length_px: int) -> tuple[slice, np.ndarray]:
        """Along one axis, the pixels within `reach` of `middle`, and the offset of each from it."""
        start = max(0, int((middle - reach) * self._size_px))
        stop = min(length_px, int((middle + reach) * self._size_px) + 2)
        offsets = np.arange(start, stop, dtype=np.float32) / self._size_px - middle
        return slice(start, stop), offsets
