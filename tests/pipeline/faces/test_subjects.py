import numpy as np
import pytest

from avshards.pipeline.faces.subjects import subject_columns

FRAMES = 500
DURATION_S = 20


def track(x, y, side, frames=slice(None)):
    boxes = np.full((FRAMES, 4), np.nan, np.float32)
    boxes[frames] = [x - side / 2, y - side / 2, x + side / 2, y + side / 2]
    return boxes


@pytest.mark.parametrize(
    ("second", "role"),
    [
        pytest.param(track(900, 200, 120), "subject", id="side by side"),
        pytest.param(track(300, 600, 190), "subject", id="in the tile below"),
        pytest.param(track(900, 200, 40, slice(400, None)), "subject", id="alone in a wide shot"),
        pytest.param(track(900, 200, 200, slice(0, 55)), "subject", id="for one sentence"),
        pytest.param(track(300, 200, 200, slice(400, 430)), "subject", id="in one brief reverse shot"),
        pytest.param(track(900, 200, 200, slice(0, 30)), "bystander", id="passing by"),
        pytest.param(track(900, 200, 60, slice(0, 400)), "bystander", id="far behind"),
        pytest.param(track(320, 550, 120, slice(0, 400)), "print", id="on the shirt"),
    ],
)
def test_a_second_face_gets_its_role(second, role):
    columns = subject_columns(np.stack([track(300, 200, 200, slice(0, 400)), second]), DURATION_S)
    assert columns["track_roles"] == ["subject", role]
    assert columns["num_subjects"] == (2 if role == "subject" else 1)


def test_in_a_short_video_a_second_is_enough_for_a_subject():
    boxes = np.stack([track(300, 200, 200, slice(0, 375)), track(300, 200, 200, slice(375, None))])
    columns = subject_columns(boxes, 4)
    assert (columns["num_subjects"], columns["track_foreground_s"]) == (2, [3, 1])
