"""Where a crop lies, given a face's box and landmarks.

Points are complex numbers here, x + iy, because one multiplication then both turns and scales. A face's pose is its
centre and its unit: a vector as long as the side of its box, which points to the right of the upright face.
"""

import numpy as np

from ..settings import PreprocessSettings
from .boxes import centres, longer_sides
from .tracklet import Path

# The two eyes and the nose of a frontal face, from the centre of its box and in box sides.
_FRONTAL_TRIANGLE = np.array([-0.175 - 0.11j, 0.175 - 0.11j, 0.085j])


def crop_transforms(path: Path, settings: PreprocessSettings) -> np.ndarray:
    """Place a crop on the face in each frame of `path`.

    Args:
        path: The face in N frames.
        settings: These give the crop's size, scale and drop, and whether it is aligned.

    Returns:
        Affine transforms [N, 2, 3], from a point of the crop to the picture.
    """
    if settings.align:
        centre, unit = _aligned_pose(path.landmarks)
    else:
        centre, unit = _upright_pose(path.boxes)

    # From the face's centre to the crop's top left corner, in box sides.
    to_corner = 1j * settings.crop_drop - (1 + 1j) * settings.crop_scale / 2
    corner = centre + unit * to_corner
    pixel_right = unit * settings.crop_scale / settings.crop_size
    pixel_down = 1j * pixel_right
    columns = np.stack([pixel_right, pixel_down, corner], axis=-1)
    return np.stack([columns.real, columns.imag], axis=1)


def _upright_pose(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and unit of each box as it stands."""
    return _as_complex(centres(boxes)), longer_sides(boxes).astype(complex)


def _aligned_pose(landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and unit that lay the frontal triangle on each face's eyes and nose, by least squares.

    The fit only turns, scales and shifts. One with shear would distort a profile beyond recognition.
    """
    triangles = _as_complex(landmarks[:, :3])
    template = _FRONTAL_TRIANGLE - _FRONTAL_TRIANGLE.mean()
    unit = triangles @ template.conj() / np.vdot(template, template)
    centre = triangles.mean(axis=1) - unit * _FRONTAL_TRIANGLE.mean()
    return centre, unit


def _as_complex(points: np.ndarray) -> np.ndarray:
    return points @ np.array([1, 1j])
