import pytest

from avshards.core.errors import AvshardsError
from avshards.training import clip_loader, evaluate, train
from support.runs import CLIPS, CPU, labelled_videos, people, small, write_labelled


def test_nobody_and_no_file_crosses_splits_between_caches(labelled_cache, tmp_path):
    # In the first cache a to e train, f and g validate, and h to j test.
    videos = people("train", "fhk") + people("val", "bil") + people("test", "am")
    videos.append(people("train", "x")[1] | {"identities": ["x", "j"]})
    videos.append(people("train", "y")[0] | {"identity": None, "identities": None, "content_hash": "g0"})
    caches = [labelled_cache, write_labelled(tmp_path / "other", videos)]
    expected = {"train": ("cdek", 18), "val": ("bfgl", 4), "test": ("ahijm", 0)}
    for split, (names, count) in expected.items():
        loader = clip_loader(caches, split=split)
        assert sorted(loader.rows["identity"].to_pylist()) == sorted(names * 4)
        assert loader.left_out.get("held_out_elsewhere", 0) == count
    assert len(clip_loader(caches, where="split = 'train'", train=True).rows) == 16
    assert len(clip_loader(caches).rows) == 40 + len(videos)

    for_training_alone = write_labelled(tmp_path / "third", people("train", "z"))
    run = train([for_training_alone, *caches], tmp_path / "run", settings=small(epochs=1), clips=CLIPS, compute=CPU)
    assert (run.record.train.identities, run.record.val.videos) == ([f"list:{name}" for name in "cdekz"], 16)
    assert len(evaluate(run).scores) == 20


def test_a_copy_with_the_same_split_costs_nothing_although_donors_cross_it(tmp_path):
    videos = labelled_videos()
    videos[-1]["identities"] = ["j", "a"]
    assert len(clip_loader([write_labelled(tmp_path / name, videos) for name in "ab"], split="train").rows) == 40


def test_opposite_splits_say_why_nothing_is_left(tmp_path):
    caches = [write_labelled(tmp_path / a, people("train", a) + people("test", b)) for a, b in ("pq", "qp")]
    with pytest.raises(AvshardsError, match="8 held_out_elsewhere; give people whom the caches share the same split"):
        clip_loader(caches, split="train")


def test_a_doubtful_video_does_not_validate_under_the_key_of_another(labelled_cache, tmp_path):
    videos = labelled_videos()
    videos[21]["tracks"] *= 2
    caches = [labelled_cache, write_labelled(tmp_path / "other", videos)]
    settings = small(epochs=1, batch_size=40, where="identity <> 'g' -- a comment")
    assert train(caches, tmp_path / "run", settings=settings, clips=CLIPS, compute=CPU).record.val.videos == 7


def test_training_and_evaluation_say_when_caches_were_made_in_different_ways(tmp_path, caplog):
    def made_by(version, videos):
        return write_labelled(tmp_path / str(version), [video | {"processing_version": version} for video in videos])

    caches = [made_by(1, labelled_videos()), made_by(2, people("train", "x") + people("test", "y"))]
    train(caches[0], tmp_path / "alike", settings=small(epochs=1), clips=CLIPS, compute=CPU)
    assert "different ways" not in caplog.text
    run = train(caches, tmp_path / "mixed", settings=small(epochs=1), clips=CLIPS, compute=CPU)
    assert "different ways (28 by version 1, 4 by version 2)" in caplog.text
    assert any("12 by version 1, 4 by version 2" in note for note in evaluate(run).notes)
