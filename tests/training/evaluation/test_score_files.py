import math

import pytest

from avshards.core.errors import AvshardsError
from avshards.manifests.schema import key_for, manifest_from_rows
from avshards.manifests.store import CacheRecord, write_manifest, write_record
from avshards.training import EvaluationSettings, evaluate, evaluate_scores

# Path, method, augmenter, distractor and score.
VIDEOS = [
    ("p/0.mp4", None, None, None, 0.1),
    ("p/é.mp4", "swap", None, None, 0.9),
    ("q/0.mp4", None, "blur", None, 0.6),
    ("q/3.mp4", "swap", "blur", None, 0.4),
    ("r/4.mp4", None, None, "text", 0.2),
    ("r/5.mp4", "sync", "blur", "text", 0.7),
]
CLEAN = "path,score\n" + "".join(f"{path},{score}\n" for path, *_, score in VIDEOS)


@pytest.fixture
def cache(tmp_path):
    """Only scanned."""
    rows = [
        {"key": key_for(path), "path": path, "status": "pending", "split": "test", "identity": path[0]}
        | {"label": "fake" if method else "real", "method": method, "augmenter": augmenter, "distractor": distractor}
        for path, method, augmenter, distractor, _ in VIDEOS
    ]
    write_record(tmp_path / "cache", CacheRecord("videos", "list"))
    write_manifest(tmp_path / "cache", manifest_from_rows(rows))
    return tmp_path / "cache"


@pytest.fixture
def judge(cache, tmp_path):
    def run(text, **settings):
        (tmp_path / "scores.csv").write_text(text, encoding="utf-8")
        return evaluate_scores(tmp_path / "scores.csv", cache, settings=EvaluationSettings(resamples=0, **settings))

    return run


def test_a_runs_own_scores_get_its_own_figures(trained_run, labelled_cache, tmp_path):
    own = evaluate(trained_run)
    own.save(tmp_path)
    assert evaluate_scores(tmp_path / "scores.parquet", labelled_cache).metrics == own.metrics


def test_each_perturbation_gets_its_log_loss_and_auc(judge, tmp_path):
    evaluation = judge(CLEAN)
    blur, none = evaluation.figures("augmenter", "blur"), evaluation.figures("perturbation", "none")
    assert (blur["videos"], blur["auc"], blur["log_loss"]) == (2, 0, pytest.approx(-math.log(0.4)))
    assert (none["auc"], none["log_loss"]) == (1, pytest.approx(-math.log(0.9)))
    assert (
        evaluation.figures("distractor", "text")["videos"] == evaluation.figures("perturbation", "both")["videos"] == 1
    )
    evaluation.save(tmp_path / "out")
    assert (tmp_path / "out" / "perturbations.png").exists()


def test_a_protocol_chooses_the_fakes(judge):
    evaluation = judge(CLEAN, protocol="method:sync")
    assert (evaluation.total, evaluation.figures()["fakes"], evaluation.figures()["auc"]) == (4, 1, 1)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy model\n\n" + CLEAN.replace("path,score", "Filename , Prediction").replace("\n", "\r\n"),
        CLEAN.replace(",0.", ";0,").replace("path,", "path;"),
        CLEAN.replace(",0.", ",").replace("\n", "0%\n").replace("score0%", "score"),
        CLEAN.replace("p/", "D:\\data\\p\\").replace("q/", "/data/q/").replace("r/", "").replace("é", "e\u0301"),
        CLEAN.replace("p/0.mp4", key_for("p/0.mp4")).replace("r/4.mp4", "r/4") + "q/3.mp4,0.40\n",
    ],
)
def test_files_as_people_save_them_give_the_same_scores(judge, text):
    assert judge(text).scores["score"].to_pylist() == pytest.approx([score for *_, score in VIDEOS])


def test_missing_and_unknown_videos_are_counted(judge, cache, cli, tmp_path):
    judge(CLEAN.replace("0.1", "NaN").replace("r/4", "s/9"))
    status, out, _ = cli("evaluate", cache, "--scores", tmp_path / "scores.csv")
    assert status == 0 and "Scored 4 of 6 videos" in out and "2 without a score" in out and "'s/9.mp4'" in out


def test_logits_are_ranked_but_not_taken_for_probabilities(judge):
    row = judge(CLEAN.replace("0.1", "-3")).figures()
    assert (row["auc"], row["accuracy"], row["log_loss"]) == (pytest.approx(8 / 9), None, None)
    assert "not probabilities" in row["reason"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("q/0", "0"), "row 4: '0.mp4' fits 2 videos"),
        (CLEAN + "p/0.mp4,0.3\n", "row 8: 'p/0.mp4' has another score above"),
        (CLEAN.replace("0.9", "fake"), "row 3: score is 'fake'"),
        (CLEAN.replace("score", "label"), "needs a header row with the columns path, score"),
        ("path,score\nother.mp4,1\n", "its first is 'other.mp4'"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_row(judge, text, message):
    with pytest.raises(AvshardsError, match=message):
        judge(text)


def test_a_fake_of_a_training_original_is_left_out_before_any_file_is_hashed(tmp_path):
    videos = [("a", "train", None), ("b", "test", "a"), ("c", "test", None)]
    rows = [{"key": path, "path": path, "split": split, "original": original} for path, split, original in videos]
    write_record(tmp_path, CacheRecord("videos", "list"))
    write_manifest(tmp_path, manifest_from_rows(rows))
    (tmp_path / "scores.csv").write_text("path,score\nb,0.9\nc,0.1\n")
    assert evaluate_scores(tmp_path / "scores.csv", tmp_path).left_out == {"seen in training": 1}
