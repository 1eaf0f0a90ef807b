"""Which of a video's tracks are its subjects: the people whom it is about, any of whom may be the one that was faked.

In each frame a face is in the foreground unless another face there is far larger, or wears it on the chest. A subject
is in the foreground for a good while, or in shots without the main face. Size counts only between faces that share a
frame, so somebody who has a wide shot to themselves is a subject beside somebody who has a close-up.

Only the stored boxes are used, so the rule applies to the samples of any release.
"""

import numpy as np

from ...manifests.rows import ManifestRow
from ...manifests.schema import TrackRole
from .boxes import centres, longer_sides

# A face under this share of another's size is more than twice as far from the camera. People who talk together are not.
_MAX_BACKGROUND_SIZE = 0.45

# A print on a shirt is under this share of its wearer's face. The faces in a video call's stacked tiles are not.
_MAX_PRINT_SIZE = 0.7
# The chest reaches this far to either side of the face's centre, and from and to this far below it, in box sides.
_CHEST_HALF_WIDTH = 0.8
_CHEST_TOP = 0.8
_CHEST_BOTTOM = 3.0

# A subject is in the foreground for this long, which is enough for a sentence. Anybody briefer only passes by.
_SUBJECT_S = 2.0
# In a short video, this share of the main face's time is enough.
_SUBJECT_SHARE = 0.2


def subject_columns(face_boxes: np.ndarray, duration_s: float) -> ManifestRow:
    """Give each track its role.

    Args:
        face_boxes: [tracks, frames, 4], with the main face first, and NaN where a face is absent.
        duration_s: The video's length.

    Returns:
        The manifest's `num_subjects`, `track_roles` and `track_foreground_s`. The main face is always a subject.
    """
    sides = longer_sides(face_boxes)
    is_present = ~np.isnan(sides)
    is_far = sides < _MAX_BACKGROUND_SIZE * np.fmax.reduce(sides, axis=0)
    is_worn = np.any([_is_on_chest(face_boxes, of=wearer) for wearer in face_boxes], axis=0)
    is_in_foreground = is_present & ~is_far & ~is_worn

    foreground_s = is_in_foreground.mean(axis=1) * duration_s
    min_foreground_s = min(_SUBJECT_S, _SUBJECT_SHARE * is_present[0].mean() * duration_s)
    leads_without_main = (is_in_foreground & ~is_present[0]).sum(axis=1) > is_present.sum(axis=1) / 2
    roles = [TrackRole.SUBJECT]
    for track in range(1, len(face_boxes)):
        if foreground_s[track] >= min_foreground_s or leads_without_main[track]:
            roles.append(TrackRole.SUBJECT)
        elif is_worn[track].sum() > is_present[track].sum() / 2:
            roles.append(TrackRole.PRINT)
        else:
            roles.append(TrackRole.BYSTANDER)
    return {
        "num_subjects": roles.count(TrackRole.SUBJECT),
        "track_roles": [role.value for role in roles],
        "track_foreground_s": foreground_s.tolist(),
    }


def _is_on_chest(face_boxes: np.ndarray, *, of: np.ndarray) -> np.ndarray:
    """Where faces [tracks, frames, 4] lie like a print on the chest of one face [frames, 4]: bool [tracks, frames]."""
    wearer_sides = longer_sides(of)
    across, down = np.moveaxis(centres(face_boxes) - centres(of), -1, 0)
    is_in_line = np.abs(across) < _CHEST_HALF_WIDTH * wearer_sides
    is_below = (down > _CHEST_TOP * wearer_sides) & (down < _CHEST_BOTTOM * wearer_sides)
    is_smaller = longer_sides(face_boxes) < _MAX_PRINT_SIZE * wearer_sides
    return is_in_line & is_below & is_smaller
