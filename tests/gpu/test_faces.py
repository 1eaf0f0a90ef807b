import numpy as np
import pytest

from avshards.pipeline import PreprocessSettings
from avshards.pipeline.shards.sample_reader import read_packed


@pytest.mark.gpu
def test_mtcnn_finds_the_boxes_that_it_finds_on_a_cpu(tmp_path):
    pytest.importorskip("av")
    from avshards.pipeline.media.encoding import write_video
    from avshards.pipeline.video import process_video
    from support.scenes import talking

    write_video(tmp_path / "talking.mp4", talking(50))
    boxes = {}
    for device in ("cpu", "cuda"):
        with (tmp_path / "talking.mp4").open("rb") as file:
            video = process_video(file, key="key", settings=PreprocessSettings(), device=device)
        boxes[device] = read_packed("key", video.sample, crop_size=224).geometry()["face_boxes"]
    # As far as two versions of OpenCV differ.
    np.testing.assert_allclose(boxes["cuda"], boxes["cpu"], atol=0.2)
