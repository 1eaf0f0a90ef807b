import av
import cv2
import facenet_pytorch
import numpy as np
import pytest
import torch

from avshards.pipeline.faces.networks import Network
from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.toy.faces import Person, backdrop, draw_face
from support.scenes import process, psnr_db, scene, talking


@pytest.fixture
def film(tmp_path):
    def run(frames, *, crf=18, **settings):
        write_video(tmp_path / "video.mp4", frames, crf=crf)
        return process(tmp_path / "video.mp4", **settings)

    return run


@pytest.mark.parametrize(("name", "side"), [("PNet", 37), ("RNet", 24), ("ONet", 48)])
@pytest.mark.filterwarnings("ignore:Environment variable TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
def test_the_networks_equal_facenet_pytorchs(name, side, monkeypatch):
    ours = Network(name.lower(), "cpu")
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # torch 2.16 opens the wheel's old files only on trust
    images = np.stack([scene(0, (seed, side / 2, side / 2, side * 0.9), width=side, height=side) for seed in range(3)])
    with torch.no_grad():
        *expected, classes = getattr(facenet_pytorch, name)()((torch.tensor(images).permute(0, 3, 1, 2) - 127.5) / 128)
    for output, stock in zip(ours(images), [classes[:, 1], *expected], strict=True):
        assert output == pytest.approx(stock.numpy(), abs=1e-4)


def test_a_moving_face_is_followed_with_its_landmarks(film):
    xs = np.linspace(90, 230, 50)
    stored = film(scene(number, (2, x, 100, 80)) for number, x in enumerate(xs))
    assert stored.row["num_tracks"] == 1
    assert stored.detected().all()
    assert np.abs(stored.centres()[:, 0] - xs).max() < 9
    left_eye, right_eye, nose, left_lip, right_lip = stored.geometry("landmarks").mean(axis=0)
    assert left_eye[0] < nose[0] < right_eye[0]
    assert left_eye[1] < nose[1] < min(left_lip[1], right_lip[1])


def test_crops_are_framed_as_in_fakeavceleb(film):
    stored = film(talking(10))
    box, transform = stored.geometry("face_boxes")[5], stored.geometry("crop_transforms")[5]
    side = max(box[2:] - box[:2])
    assert transform[0, 0] * 224 == pytest.approx(1.36 * side, rel=1e-3)
    assert transform @ [112, 112, 1] == pytest.approx((box[:2] + box[2:]) / 2 + (0, 0.23 * side), abs=0.01)


def test_jpeg_frames_are_within_45_db_of_the_exact_crop(film):
    assert psnr_db(film(talking(5)).frames(), film(talking(5), image_format="png").frames()) > 45


def test_black_frames_are_kept_and_marked(film):
    frames = talking(60)
    frames[20:30] = [np.zeros_like(frames[0])] * 10
    stored = film(frames)
    assert (stored.row["num_frames"], stored.row["num_tracks"]) == (60, 1)
    assert stored.reader.times_s == pytest.approx(np.arange(60) / 25)
    assert np.flatnonzero(~stored.detected()).tolist() == list(range(20, 30))
    assert stored.visible().all()


def test_a_face_that_fills_the_frame_is_found(film):
    stored = film(scene(number, (1, 80, 80, 150), width=160, height=160) for number in range(10))
    assert stored.detected().all()


@pytest.mark.parametrize("side", [10, 200])
def test_a_video_without_a_face_says_so(film, side):
    stored = film([backdrop(side, side)] * 10)
    assert (stored.row["status"], stored.row["num_frames"]) == ("no_face", 10)
    assert stored.reader is None


@pytest.mark.parametrize("seed", [1, 6])
def test_a_dark_face_is_found_and_stored_dark(film, seed):
    stored = film([(scene(number, (seed, 150, 100, 80)) * 0.12).astype(np.uint8) for number in range(20)], crf=10)
    assert stored.detected().all()
    assert stored.frames().mean() < 25


def test_two_people_whose_sizes_cross_keep_their_tracks(film):
    stored = film(scene(n, (1, 80, 100, 90 - n * 0.6), (2, 240, 100, 50 + n * 0.6)) for n in range(60))
    assert stored.row["num_tracks"] == 2
    assert np.abs(stored.centres(0)[:, 0] - 80).max() < 12
    assert np.abs(stored.centres(1)[:, 0] - 240).max() < 12


def test_two_people_who_pass_each_other_keep_their_tracks(film):
    xs = np.linspace(60, 260, 75)
    stored = film(scene(n, (1, x, 100, 64), (2, 320 - x, 105, 76)) for n, x in enumerate(xs))
    assert stored.row["num_tracks"] == 2
    for track, path in ((0, 320 - xs), (1, xs)):
        seen = stored.detected(track)
        assert seen[:10].all() and seen[-10:].all()
        assert np.abs(stored.centres(track)[seen, 0] - path[seen]).max() < 25


def test_only_the_most_prominent_faces_are_kept(film):
    people = (1, 60, 100, 45), (2, 160, 100, 75), (3, 265, 100, 60)
    stored = film((scene(number, *people) for number in range(30)), max_faces=2)
    assert stored.row["num_tracks"] == 2
    assert [stored.centres(track)[0, 0] for track in (0, 1)] == pytest.approx([160, 265], abs=10)


def test_a_portrait_on_the_wall_is_nobody_and_hands_do_not_end_the_track(film):
    def frame(number):
        canvas = scene(number, (2, 100, 110, 80))
        draw_face(canvas, Person.from_seed(5), centre=(250, 70), size=60)
        if 30 <= number < 55:
            cv2.ellipse(canvas, (100, 115), (48, 52), 0, 0, 360, Person.from_seed(2).skin.tolist(), -1)
        return canvas

    stored = film(map(frame, range(85)))
    assert stored.row["num_tracks"] == 1
    assert stored.visible().all()
    assert not stored.detected()[30:55].any()
    assert np.abs(stored.centres()[:, 0] - 100).max() < 12


# Compression changes these as much as a silent person changes, so each may be kept as a second face.
@pytest.mark.parametrize("seed", [3, 4, 5])
def test_a_larger_picture_that_drifts_past_does_not_displace_the_speaker(film, seed):
    card = scene(0, (seed, 65, 70, 85), width=130, height=150)

    def frame(number):
        canvas = scene(number, (2, 70, 100, 60), width=480)
        canvas[20 + number // 2 :, 160 + 3 * number :][:150, :130] = card
        return canvas

    stored = film(map(frame, range(50)), crf=26)
    assert stored.row["num_tracks"] <= 2
    assert np.abs(stored.centres()[:, 0] - 70).max() < 12


@pytest.mark.parametrize("seeds", [(1, 2), (7, 15), (0, 8)])
def test_a_cut_to_another_person_in_the_same_place_starts_another_track(film, seeds):
    stored = film(scene(number, (seeds[number >= 40], 150, 100, 80)) for number in range(70))
    assert stored.row["num_tracks"] == stored.row["num_subjects"] == 2
    assert np.flatnonzero(stored.visible(0)).tolist() == list(range(40))
    assert np.flatnonzero(stored.visible(1)).tolist() == list(range(40, 70))


def test_a_listener_who_stirs_only_briefly_is_kept_after_the_speaker(film):
    def frame(number):
        still, stirring = scene(number, (2, 90, 100, 70)), scene(number, (2, 90, 100, 70))
        for canvas, mouth in ((still, 0), (stirring, 0.1 * (20 <= number < 36))):
            draw_face(canvas, Person.from_seed(1), centre=(235, 100), size=76, mouth_open=mouth)
        return cv2.addWeighted(still, 0.35, stirring, 0.65, 0)

    stored = film(map(frame, range(50)))
    assert stored.row["num_tracks"] == 2
    assert [stored.centres(track)[0, 0] for track in (0, 1)] == pytest.approx([90, 235], abs=10)


def test_a_cut_in_black_and_white_joins_nobody(film):
    def frame(number):
        canvas = scene(number, (1 if number < 20 else 22, 150, 100, 80))
        return cv2.cvtColor(cv2.cvtColor(canvas, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)

    stored = film(map(frame, range(45)))
    assert stored.row["num_tracks"] == 2
    assert np.flatnonzero(stored.visible(1)).tolist() == list(range(20))


def test_a_switched_lamp_does_not_make_a_second_person(film):
    stored = film((frame * (1 if n < 15 else (0.7, 0.5, 0.3))).astype(np.uint8) for n, frame in enumerate(talking(30)))
    assert stored.row["num_tracks"] == 1
    assert stored.detected().all()


def test_a_fast_face_keeps_one_whole_track(film):
    xs = 240 + 170 * np.sin(np.arange(50) / 5)
    stored = film(scene(number, (2, x, 100, 70), width=480) for number, x in enumerate(xs))
    assert stored.row["num_tracks"] == 1
    assert stored.detected().all()
    assert np.abs(stored.centres()[:, 0] - xs).max() < 35


def test_a_person_who_returns_after_a_cutaway_keeps_one_track(film):
    stored = film(scene(number, (1 + (40 <= number < 80), 150, 100, 80)) for number in range(120))
    assert stored.row["num_tracks"] == 2
    assert np.flatnonzero(~stored.visible(0)).tolist() == list(range(40, 80))


def test_a_brief_shot_of_a_known_person_is_kept(film):
    frames = talking(90)
    frames[30:55] = [frames[0] * 0] * 25
    frames[55:70] = [backdrop(240, 320, seed=3) // 3] * 15
    frames[82:] = [frames[30]] * 8
    stored = film(frames)
    assert stored.row["num_tracks"] == 1
    assert np.flatnonzero(stored.detected()).tolist() == [*range(30), *range(70, 82)]


def test_a_bright_screen_beside_the_head_does_not_make_a_second_person(film):
    def frame(number):
        canvas = np.full((240, 320, 3), 30, np.uint8)
        canvas[:, :110] = 30 if number < 30 else 250
        draw_face(canvas, Person.from_seed(1), centre=(150, 100), size=80, mouth_open=number % 4 / 4)
        return canvas

    stored = film(map(frame, range(60)))
    assert stored.row["num_tracks"] == 1
    assert stored.detected().all()


def test_a_hand_that_sweeps_past_leaves_no_black_frame(film):
    frames = talking(50)
    for number, frame in enumerate(frames):
        cv2.ellipse(frame, (14 * number - 200, 120), (22, 90), 10, 0, 360, (200, 150, 125), -1)
    stored = film(frames)
    assert stored.row["num_tracks"] == 1
    assert stored.visible().all()


def test_shaking_does_not_hide_a_cut_to_another_person(film):
    stored = film(scene(n, (7 if n < 30 else 15, 150 + 25 * np.sin(n / 2), 100, 80)) for n in range(55))
    assert stored.row["num_subjects"] == 2
    assert np.flatnonzero(stored.visible(0)).tolist() == list(range(30))


def test_a_picture_that_drifts_across_an_empty_room_is_no_face(film):
    card = scene(0, (3, 65, 70, 85), width=130, height=150)

    def frame(number):
        canvas = scene(number, width=480)
        canvas[40:, 20 + 5 * number :][:150, :130] = card
        return canvas

    assert film(map(frame, range(50))).row["status"] == "no_face"


def test_a_small_face_behind_the_speaker_is_stored_as_a_bystander(film):
    stored = film(scene(number, (1, 110, 110, 110), (2, 260, 60, 40)) for number in range(30))
    assert (stored.row["num_tracks"], stored.row["num_subjects"]) == (2, 1)
    assert stored.row["track_roles"] == ["subject", "bystander"]
    assert stored.row["track_foreground_s"] == pytest.approx([1.2, 0])
    assert stored.detected(1).all()


def test_a_face_that_appears_late_is_tracked_from_there(film):
    stored = film(scene(number, *[(1, 150, 100, 80)] * (number >= 75)) for number in range(110))
    assert np.flatnonzero(stored.visible()).tolist() == list(range(75, 110))
    assert not stored.frames()[:75].any()
    assert np.isnan(stored.geometry("face_boxes")[:75]).all()


def test_a_heavily_textured_frame_gives_the_later_networks_bounded_work(film, monkeypatch):
    tile = scene(0, (1, 28, 28, 44), width=56, height=56)
    crowd = np.tile(tile, (20, 35, 1))[:1080, :1920]
    batches, run = [], Network.__call__
    monkeypatch.setattr(Network, "__call__", lambda *given: batches.append(len(given[1])) or run(*given))
    stored = film([crowd] * 3, crf=30)
    assert stored.row["num_tracks"] <= 4
    assert 0 < max(batches) <= 48
    assert sum(batches) < 1000


def test_aligned_crops_level_the_eyes_at_any_size(film):
    tilt = cv2.getRotationMatrix2D((150, 100), 15, 1)
    frames = [cv2.warpAffine(frame, tilt, (320, 240), borderMode=cv2.BORDER_REPLICATE) for frame in talking(10)]
    stored = film(frames, align=True, crop_size=256)
    assert stored.frames().shape == (10, 256, 256, 3)
    to_crop = cv2.invertAffineTransform(stored.geometry("crop_transforms")[5])
    eyes = stored.geometry("landmarks")[5, :2]
    left, right = eyes @ to_crop[:, :2].T + to_crop[:, 2]
    assert abs(eyes[0, 1] - eyes[1, 1]) > 0.15 * (eyes[1, 0] - eyes[0, 0])
    assert abs(left[1] - right[1]) < 0.08 * (right[0] - left[0])
    assert (left[0] + right[0]) / 2 == pytest.approx(128, abs=6)


def test_real_people_get_one_track_each(shared):
    expected = {"talking/interview.mp4": 2, "dfdc/abofeumbvv.mp4": 1, "talking/1.mp4": 1, "cropped/00086.mp4": 1}
    for name, count in expected.items():
        row = process(shared / "media" / name).row
        assert (name, row["num_tracks"]) == (name, count)
        assert row["detected_share"] > 0.95


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("flickering_box", ["subject"]),
        ("shirt_print", ["subject", "print"]),
    ],
)
def test_real_subjects_are_counted(shared, name, roles):
    assert process(shared / "media" / "hard" / f"{name}.mp4").row["track_roles"] == roles


def test_two_people_who_face_the_camera_in_turn_are_two_subjects(shared):
    """The first shot also holds a steep profile, which the detector finds with some libraries and not with others."""
    stored = process(shared / "media" / "hard" / "reverse_shot.mp4")
    assert stored.row["track_roles"][:2] == ["subject", "subject"]
    after_the_cut, before_the_cut = (np.flatnonzero(states).tolist() for states in stored.reader.states[:2])
    assert (before_the_cut, after_the_cut) == (list(range(62)), list(range(62, 206)))


def test_a_real_photograph_that_drifts_over_the_speaker_is_not_the_main_face(shared):
    stored = process(shared / "media" / "faults" / "overlay_grid.mp4")
    assert np.ptp(stored.centres()[stored.detected(), 0]) < 30


def grid_speaker(shared, name):
    with av.open(shared / "media" / "grid" / f"{name}.mpg") as container:
        return [frame.reformat(300, 240, "rgb24").to_ndarray()[:, 20:280] for frame in container.decode(video=0)]


def on_a_wide_stage(*pictures_and_lefts):
    canvas = np.full((240, 640, 3), 90, np.uint8)
    for picture, left in pictures_and_lefts:
        canvas[:, left : left + picture.shape[1]] = picture
    return canvas


def test_a_calm_speaker_who_crosses_the_frame_beside_another_is_a_subject(shared, film):
    pairs = enumerate(zip(grid_speaker(shared, "brbk7n"), grid_speaker(shared, "swiz3n"), strict=True))
    stored = film(on_a_wide_stage((walker, int(1.7 * number)), (other, 380)) for number, (walker, other) in pairs)
    assert stored.row["track_roles"] == ["subject", "subject"]


def test_a_silent_person_before_a_panning_camera_is_a_face(shared, film):
    silent = grid_speaker(shared, "lbax4n")[:12]
    stored = film(on_a_wide_stage((silent[abs(number // 2 % 22 - 11)], 3 * number)) for number in range(75))
    assert stored.row["status"] == "ok"
    assert stored.detected().all()


def test_no_track_joins_two_real_speakers_before_one_backdrop(shared, film):
    frames = []
    for name in ("sbia1a", "pwij3p", "bbaf2n", "sbia1a", "lbax4n", "swiz3n"):
        with av.open(shared / "media" / "grid" / f"{name}.mpg") as container:
            frames += [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)][:40]
    stored = film(frames, max_faces=8)
    shots = [set(np.flatnonzero(stored.visible(track)) // 40) for track in range(stored.row["num_tracks"])]
    assert sorted(map(sorted, shots)) == [[0, 3], [1], [2], [4], [5]]
