"""`split --import` and `evaluate --scores` take the same headers, and the same name for the same video."""

import pytest

from avshards.core.errors import AvshardsError
from avshards.manifests.schema import key_for
from avshards.pipeline import import_split
from avshards.training import EvaluationSettings, evaluate_scores
from support.rows import splits_of, video, write_scanned

PATHS = [
    *("real/Ann.mp4", "Old (raw)/b 1.mp4", "real/é.mp4", "real/same.mp4", "fake/same.mp4"),
    *("web/xYz.mp4", "web/XyZ.mp4", "talk.wav", "clips/talk.mp4", "link/../c.mp4", "c.mp4", "s3://bucket/d.mp4"),
]


def imported(cache, file):
    splits = splits_of(import_split(cache, file).manifest)
    return [path for path, split in splits.items() if split == "train"]


def scored(cache, file):
    settings = EvaluationSettings(split="all", resamples=0)
    return evaluate_scores(file, cache, settings=settings).scores["path"].to_pylist()


@pytest.fixture(params=[imported, scored])
def videos_named(request, tmp_path):
    cache = write_scanned(tmp_path / "cache", [video(path, f"p{number}") for number, path in enumerate(PATHS)])

    def read(name, header="path"):
        file = tmp_path / "list.csv"
        file.write_text(f"{header},split,score\n{name},train,0.5\n", encoding="utf-8")
        return request.param(cache, file)

    return read


@pytest.mark.parametrize(
    "header", ["path", "video_path", "Video Path", "file_path", "filepath", "filename", "file_name", "file", "video"]
)
def test_both_take_the_same_headers(videos_named, header):
    assert videos_named("real/Ann.mp4", header) == ["real/Ann.mp4"]


def test_both_take_a_key(videos_named):
    assert videos_named(key_for("fake/same.mp4"), "key") == ["fake/same.mp4"]


@pytest.mark.parametrize("videos_named", [imported], indirect=True)
def test_a_split_list_may_have_keys_of_its_own(videos_named):
    assert videos_named("c,Ann.mp4", "key,filename") == ["real/Ann.mp4"]


@pytest.mark.parametrize("videos_named", [scored], indirect=True)
def test_scores_go_by_key_where_a_files_name_is_ambiguous(videos_named):
    assert videos_named(f"{key_for('fake/same.mp4')},same.mp4", "key,filename") == ["fake/same.mp4"]


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("REAL/ann.MP4", "real/Ann.mp4"),
        ("ann", "real/Ann.mp4"),
        ("D:\\data\\real\\ANN.mp4", "real/Ann.mp4"),
        ("/frames/Old_raw/b_1", "Old (raw)/b 1.mp4"),
        ("./real/e\u0301.mp4", "real/é.mp4"),
        ("xYz.mp4", "web/xYz.mp4"),
        ("XyZ", "web/XyZ.mp4"),
        ("talk.mp4", "clips/talk.mp4"),
        ("link/../c.mp4", "link/../c.mp4"),
        ("s3://bucket/d.mp4", "s3://bucket/d.mp4"),
    ],
)
def test_both_find_the_same_video(videos_named, name, path):
    assert videos_named(name) == [path]


@pytest.mark.parametrize("name", ["same.mp4", "xyz.mp4", "talk"])
def test_both_refuse_a_name_that_fits_two_videos(videos_named, name):
    with pytest.raises(AvshardsError, match=rf"row 2: '{name}' (fits|could be any of) 2 videos"):
        videos_named(name)


def test_both_refuse_a_name_from_another_folder(videos_named):
    with pytest.raises(AvshardsError, match=r"'other/Ann\.mp4'"):
        videos_named("other/Ann.mp4")
