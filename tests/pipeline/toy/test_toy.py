import csv

import numpy as np
import pytest
from facenet_pytorch import MTCNN

from avshards.core.errors import AvshardsError
from avshards.pipeline.toy.dataset import generate_dataset, videos_per_take
from avshards.pipeline.toy.faces import Person, backdrop, draw_face
from avshards.pipeline.toy.voices import Voice, speak


@pytest.mark.parametrize("size", [40, 150, 400])
@pytest.mark.filterwarnings("ignore:Environment variable TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
def test_mtcnn_finds_each_drawn_face_where_it_was_put(size, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # torch 2.16 opens the wheel's old files only on trust
    detector = MTCNN(min_face_size=size // 2)
    for seed in range(size, size + 6):
        canvas = backdrop(2 * size, 2 * size, seed)
        draw_face(canvas, Person.from_seed(seed), centre=(size, size), size=size, mouth_open=seed % 3 / 2)
        (box,), (score,) = detector.detect(canvas)
        assert score > 0.98
        assert np.array(box, float) / size == pytest.approx([0.63, 0.5, 1.37, 1.5], abs=0.15)


@pytest.mark.parametrize("centre", [(-200, 30), (30, -200), (300, 30), (30, 300)])
def test_a_face_outside_the_canvas_draws_nothing(centre):
    canvas = backdrop(64, 64)
    draw_face(canvas, Person.from_seed(0), centre=centre, size=40)
    assert np.array_equal(canvas, backdrop(64, 64))


def test_the_mouth_follows_the_sound():
    speech = speak(Voice.from_seed(3), seconds=4, sample_rate=16000, seed=0)
    loudness, opening = speech.waveform.reshape(-1, 640).std(1), speech.mouth_open.reshape(-1, 640).mean(1)
    assert np.corrcoef(loudness, opening)[0, 1] > 0.7


def test_a_dataset_is_balanced_and_the_same_each_time(tmp_path):
    first, second = (generate_dataset(tmp_path / name, people=3, seconds=0.4) for name in "ab")
    rows = list(csv.DictReader(first.read_text().splitlines()))
    assert len(rows) == 3 * videos_per_take() == 2 * sum(row["label"] == "fake" for row in rows)
    assert {row["donors"] for row in rows} <= {row["identity"] for row in rows} | {""}
    assert all(row["donors"] != row["identity"] for row in rows)
    for row in rows:
        assert (first.parent / row["path"]).read_bytes() == (second.parent / row["path"]).read_bytes()


def test_one_person_is_too_few(tmp_path):
    with pytest.raises(AvshardsError, match="at least 2"):
        generate_dataset(tmp_path, people=1)
