"""What each perturbation does to pictures, times, sound and tracks."""

import cv2
import numpy as np
import pytest

from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.media.picture import Picture
from avshards.pipeline.perturb.augmenters import displacement
from avshards.pipeline.perturb.perturbation import Perturbation
from avshards.pipeline.perturb.plan import Change, PerturbationPlan, plan_for
from avshards.pipeline.settings import AUGMENTERS, DISTRACTORS
from support.scenes import process, psnr_db, scene, talking

FRAME = scene(0, (1, 150, 100, 80))


def carried_out(plan, frames):
    pictures = (Picture.from_rgb(frame, number / 30) for number, frame in enumerate(frames))
    return list(Perturbation(plan).apply(pictures, 1 / 30)[0])


def augment(name, frames=(FRAME,), **parameters):
    return np.stack(
        [picture.to_rgb() for picture in carried_out(PerturbationPlan(Change(name, parameters), None, 0), frames)]
    )


def distract(name, movement, count=6, **parameters):
    """How each frame differs from the clean one."""
    plan = PerturbationPlan(None, Change(name, parameters | {"movement": movement}), 1)
    return np.stack([cv2.absdiff(picture.to_rgb(), FRAME).max(-1) for picture in carried_out(plan, [FRAME] * count)])


def ycbcr(frame):
    return cv2.cvtColor(frame, cv2.COLOR_RGB2YCrCb).astype(float)


@pytest.mark.parametrize("name", sorted({*AUGMENTERS, *DISTRACTORS} - {"no_audio", "framerate_change"}))
@pytest.mark.parametrize("shape", [(121, 97), (3, 2)])
def test_each_is_seeded_keeps_every_time_and_leaves_its_input_alone(name, shape):
    frames = np.random.default_rng(0).integers(0, 256, (5, *shape, 3), np.uint8)
    before = frames.copy()
    once, again = (carried_out(plan_for("key", name, 0), frames) for _ in range(2))
    assert [picture.stamp_s for picture in once] == [number / 30 for number in range(5)]
    np.testing.assert_array_equal([p.to_rgb() for p in once], [p.to_rgb() for p in again])
    np.testing.assert_array_equal(frames, before)
    assert shape == (3, 2) or not np.array_equal(once[-1].to_rgb(), frames[-1])


def test_brightness_contrast_and_greyscale():
    frame = np.random.default_rng(0).integers(100, 160, (20, 20, 3), np.uint8)
    clean = ycbcr(frame)
    np.testing.assert_allclose(ycbcr(augment("brightness", [frame], level=-0.15)[0]), clean - [38, 0, 0], atol=1)
    stretched = (clean - 128) * [2.1, 1, 1] + 128
    np.testing.assert_allclose(ycbcr(augment("contrast", [frame], level=2.1)[0]), stretched, atol=2)
    np.testing.assert_allclose(ycbcr(augment("greyscale", [frame])[0]), clean * [1, 0, 0] + [0, 128, 128], atol=1)


def test_noise_has_its_level_and_differs_from_frame_to_frame():
    first, second = (ycbcr(frame) - 128 for frame in augment("noise", [np.full_like(FRAME, 128)] * 2, level=40))
    np.testing.assert_allclose(first.std(axis=(0, 1)), 40 / np.sqrt(12), rtol=0.03)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02


def test_higher_levels_lose_more():
    frames = np.stack(talking(30))
    assert 45 > psnr_db(augment("blur", sigma=1), FRAME) > psnr_db(augment("blur", sigma=2), FRAME) + 2
    better, worse = (psnr_db(augment("quality_level_change", frames, quality=level), frames) for level in (35, 40))
    assert 40 > better > worse + 1 > 25


@pytest.mark.parametrize(
    ("name", "parameters", "place"),
    [
        ("hflip", {}, (60, 120)),
        ("resolution_change", {"resolution": "quarter"}, (65, 30)),
        ("rotate", {"degrees": 15}, (256.6, 145.9)),
    ],
)
def test_geometry(name, parameters, place):
    frame = np.zeros_like(FRAME)
    frame[116:124, 256:264] = 255
    rows, columns = np.nonzero(augment(name, [frame], **parameters)[0, ..., 0] > 127)
    assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx(place, abs=0.5)
    assert (displacement(Change(name, parameters), 320, 240) @ (260, 120, 1))[:2] == pytest.approx(place, abs=0.5)


@pytest.mark.parametrize(
    ("movement", "moves"),
    [("still", [False, False]), ("horizontal", [False, True]), ("vertical", [True, False]), ("jumping", [True, True])],
)
def test_movement(movement, moves):
    corners = [np.argwhere(changed).min(0) for changed in distract("imgs", movement, num_imgs=1, random_imgs=False)]
    steps = np.abs(np.diff(corners, axis=0))
    assert steps.any(0).tolist() == moves
    assert (steps.max() > 20) == (movement == "jumping")


def test_text_and_images_change_when_asked():
    def changes(frames):
        return np.diff(frames, axis=0).any(axis=(1, 2)).tolist()

    assert changes(distract("text", "still", text_len=12, text_change_nth=2)) == [False, True, False, True, False]
    assert not any(changes(distract("text", "still", text_len=12, text_change_nth=0)))
    assert sum(changes(distract("faces", "still", num_faces=1, random_faces=True))) >= 3


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """A speaker whose face is smaller than a pasted one."""
    path = tmp_path_factory.mktemp("videos") / "speaker.mp4"
    frames = (scene(number, (1, 200, 220, 44), width=480, height=400) for number in range(45))
    write_video(path, frames, frame_rate=30, waveform=np.random.default_rng(0).normal(0, 0.1, 24000))
    return path


@pytest.fixture
def under(monkeypatch):
    def processed(path, plan):
        monkeypatch.setattr("avshards.pipeline.video.plan_for", lambda *_: plan)
        return process(path, perturb="dfdc", crop_size=32)

    return processed


@pytest.mark.parametrize(("fps", "kept"), [(10, range(0, 45, 3)), (60, range(45))])
def test_a_lower_frame_rate_keeps_true_times_and_all_the_sound(video, under, fps, kept):
    stored = under(video, PerturbationPlan(Change("framerate_change", {"fps": fps}), None, 0))
    np.testing.assert_allclose(stored.reader.times_s, np.array(kept) / 30, atol=1e-4)
    assert (stored.row["frame_rate"], stored.row["duration_s"]) == pytest.approx((min(fps, 30), 1.5), abs=0.01)
    assert len(stored.waveform) >= 24000


def test_no_audio_and_resolution_show_in_the_row(video):
    mute = process(video, perturb="no_audio", cropped=True, crop_size=16)
    assert (mute.row["status"], mute.row.get("sample_rate"), len(mute.waveform)) == ("ok", None, 0)
    assert process(video, perturb="resolution_change", cropped=True, crop_size=16).row["width"] in (240, 120)


@pytest.mark.parametrize(
    ("movement", "varied", "augmenter"),
    [
        ("still", False, None),
        ("still", True, None),
        ("horizontal", False, Change("hflip", {})),
        ("vertical", False, Change("rotate", {"degrees": 15})),
        ("jumping", False, None),
    ],
)
def test_a_pasted_face_does_not_displace_the_speaker(video, under, movement, varied, augmenter):
    faces = Change("faces", {"num_faces": 2, "random_faces": varied, "movement": movement})
    stored = under(video, PerturbationPlan(augmenter, faces, 3))
    speaker = (displacement(augmenter, 480, 400) @ (200, 220, 1))[:2]
    assert stored.row["num_tracks"] == 1
    assert stored.detected().mean() > 0.6
    assert np.abs(stored.centres()[stored.detected()] - speaker).max() < 15


@pytest.mark.parametrize("augmenter", [None, Change("hflip", {}), Change("resolution_change", {"resolution": "half"})])
def test_a_pasted_face_alone_is_no_face(tmp_path, under, augmenter):
    write_video(tmp_path / "wall.mp4", [scene(0, width=480, height=400)] * 12)
    faces = Change("faces", {"num_faces": 1, "random_faces": False, "movement": "horizontal"})
    assert under(tmp_path / "wall.mp4", PerturbationPlan(augmenter, faces, 3)).row["status"] == "no_face"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["abofeumbvv", "aajsqyyjni", "lynaeydofd"])
def test_a_drifting_face_does_not_displace_a_real_speaker(shared, under, name):
    path = shared / f"media/dfdc/{name}.mp4"
    clean = process(path, crop_size=32)
    for movement, seed in (("horizontal", 11), ("vertical", 13)):
        faces = Change("faces", {"num_faces": 2, "random_faces": False, "movement": movement})
        stored = under(path, PerturbationPlan(None, faces, seed))
        distances = np.linalg.norm(stored.centres() - clean.centres(), axis=1)
        assert np.nanmax(distances) < clean.row["face_size_px"]
