import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from avshards.manifests import audit_manifest, compute_split
from avshards.manifests.audit.auc_test import AucTest, dense_ranks
from avshards.manifests.schema import manifest_from_rows, with_columns
from avshards.manifests.store import CacheRecord, write_manifest, write_record
from support.measurements import flags_anything, measured_manifest, with_shuffled_labels
from support.rows import video


@pytest.fixture(scope="module")
def clean():
    return measured_manifest(people=40)


def values(manifest, name):
    return manifest[name].to_numpy()


def flagged(manifest):
    shortcuts = audit_manifest(manifest, with_baseline=False).shortcuts
    return {(shortcut.feature, shortcut.method) for shortcut in shortcuts if shortcut.flagged and shortcut.method}


def kinds(report):
    return [finding.kind for finding in report.findings]


def store(folder, manifest):
    write_record(folder, CacheRecord("videos", "list"))
    write_manifest(folder, manifest)
    return folder


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.integers(0, 9))))
def test_the_auc_is_scikit_learns(videos):
    fake, scores, people = map(np.array, zip(*videos, (True, 2, 0), (False, 3, 1), strict=True))
    found = AucTest(fake, people).run(dense_ranks(scores))
    assert found.auc == pytest.approx(roc_auc_score(fake, scores))
    assert 0 <= found.p <= 1


def test_clean_data_passes(clean):
    report = audit_manifest(clean)
    assert (report.verdict, report.findings, report.skipped) == ("No leak or shortcut was found.", [], [])
    assert report.baseline.interval[0] < 0.5 < report.baseline.interval[1]


@pytest.mark.parametrize(
    ("feature", "method", "plant"),
    [
        ("leading_silence_s", "rtvc", lambda seconds: seconds + 0.03),
        ("sample_rate", "fsgan", lambda _: 16000),
        ("audio_excess_s", "wav2lip", lambda seconds: seconds + 960 / 48000),
        ("video_codec", "faceswap", lambda _: "mpeg4"),
        ("duration_s", "fsgan", lambda _: 8.0),  # in the middle of the reals, where their order tells nothing
    ],
)
def test_a_planted_shortcut_is_named_on_its_manipulation_only(clean, feature, method, plant):
    column = values(clean, feature)
    planted = with_columns(clean, **{feature: np.where(values(clean, "method") == method, plant(column), column)})
    assert flagged(planted) == {(feature, method)}


@pytest.mark.parametrize("feature", ["damaged_frames", "antiphase_share"])
def test_a_fault_of_the_recording_is_a_shortcut_where_one_manipulation_has_it(clean, feature):
    is_faulty = values(clean, "method") == "fsgan"
    assert flagged(with_columns(clean, **{feature: is_faulty.astype(int)})) == {(feature, "fsgan")}


def test_damage_is_a_shortcut_where_only_the_retried_videos_have_a_count(clean):
    counts = [3 if method == "fsgan" else None for method in values(clean, "method")]
    assert flagged(with_columns(clean, damaged_frames=counts)) == {("damaged_frames", "fsgan")}


def test_a_processing_version_is_a_shortcut_where_it_follows_the_label(clean):
    by_method = with_columns(clean, processing_version=np.where(values(clean, "method") == "fsgan", 2, 1))
    assert flagged(by_method) == {("processing_version", "fsgan")}
    assert "--retry outdated" in audit_manifest(by_method).findings[0].advice
    by_person = with_columns(clean, processing_version=np.where(np.arange(len(clean)) < len(clean) // 2, 1, 2))
    assert kinds(audit_manifest(by_person)) == ["mixed_versions"]


def test_a_method_is_judged_apart_for_each_audio_label(clean):
    cloned = (values(clean, "method") == "wav2lip") & (np.arange(len(clean)) // 5 % 2 == 0)
    silence = values(clean, "leading_silence_s") + 0.1 * cloned
    report = audit_manifest(with_columns(clean, audio_fake=cloned, leading_silence_s=silence), with_baseline=False)
    assert {found.manipulation for found in report.shortcuts if found.flagged and found.method} == {
        "wav2lip (fake audio)"
    }


def test_fakes_without_sound_are_a_shortcut(clean):
    rates = pa.array(values(clean, "sample_rate"), mask=values(clean, "method") == "fsgan")
    assert flagged(with_columns(clean, sample_rate=rates)) == {("sample_rate", "fsgan")}


def test_the_baseline_finds_what_no_feature_shows_alone():
    manifest = measured_manifest(people=60, methods=["fsgan"], originals=6)
    coin = np.random.default_rng(0).random(len(manifest)) < 0.5
    report = audit_manifest(
        with_columns(manifest, channels=1 + coin, width=1 + (coin ^ (values(manifest, "label") == "fake")))
    )
    assert kinds(report) == ["baseline"]
    assert report.baseline.auc > 0.8


def test_four_people_with_many_videos_are_too_few_to_judge():
    manifest = measured_manifest(people=4, originals=100, methods=["fsgan"])
    fake = np.isin(values(manifest, "identity"), ["person0", "person1"])
    manifest = with_columns(manifest, label=np.where(fake, "fake", "real"), method=[None] * 800, channels=1 + fake)
    report = audit_manifest(manifest, with_baseline=False)
    assert not flags_anything(report)
    assert "too few people" in report.skipped[0]
    assert report.verdict.endswith("not everything could be checked.")


def test_shuffled_labels_rarely_flag_anything():
    alarms = 0
    for seed in range(42):
        manifest = measured_manifest(people=(12, 40)[seed % 2], seed=seed)
        shuffled = with_shuffled_labels(manifest, by=("video", "original", "person")[seed % 3], seed=100 + seed)
        alarms += flags_anything(audit_manifest(shuffled, with_baseline=seed < 6))
    assert alarms <= 2


def test_failures_that_change_the_mix_are_flagged(clean):
    lost = (values(clean, "race") == "darker") & (np.random.default_rng(0).random(len(clean)) < 0.3)
    report = audit_manifest(with_columns(clean, status=np.where(lost, "no_face", "ok")), with_baseline=False)
    (loss,) = (loss for loss in report.losses if loss.flagged)
    assert (loss.by, loss.group, loss.failed) == ("race", "darker", lost.sum())
    assert kinds(report) == ["loss"]
    assert sum(row.real + row.fake for row in report.balance if row.protocol == "standard") == (~lost).sum()


@pytest.mark.parametrize(
    ("kind", "second"),
    [
        ("on_screen", {"identity": "al"}),
        ("donor", {"identities": ["bo", "al"]}),
        ("original", {"original": "a.mp4"}),
        ("duplicate", {"content_hash": "same"}),
    ],
)
def test_a_leak_comes_first_and_exits_with_1(cli, tmp_path, kind, second):
    first = {"path": "a.mp4", "label": "real", "identity": "al", "split": "train", "content_hash": "same"}
    rows = [first, {"path": "b.mp4", "label": "fake", "identity": "bo", "split": "test"} | second]
    status, output, _ = cli("audit", store(tmp_path, manifest_from_rows(rows)), "--json")
    report = json.loads(output)
    assert status == 1
    assert [leak["kind"] for leak in report["leaks"]] == [report["findings"][0]["kind"]] == [kind]


def test_people_shared_with_a_second_cache(cli, tmp_path):
    def cache(name, *people):
        rows = [{"path": f"{person}.mp4", "identity": person} for person in people]
        return store(tmp_path / name, manifest_from_rows(rows))

    ours = cache("ours", "voxceleb:id00076", "deepspeak:12")
    assert cli("audit", ours, "--against", cache("apart", "dfdc:12"))[0] == 0
    status, output, _ = cli("audit", ours, "--against", cache("shared", "voxceleb:id00076"), "--json")
    assert (status, json.loads(output)["leaks"][0]["examples"]) == (1, ["voxceleb:id00076"])
    assert "names nobody" in cli("audit", ours, "--against", cache("unnamed", None))[1]


def test_combinations_and_unnamed_donors_are_warnings_and_not_leaks():
    manifest = measured_manifest(people=10, methods=["wav2lip", "fsgan-wav2lip"])
    methods = manifest["method"].to_pylist()
    techniques, unnamed = [method and method.split("-") for method in methods], [bool(method) for method in methods]
    report = audit_manifest(with_columns(manifest, techniques=techniques, donor_unnamed=unnamed), with_baseline=False)
    assert (report.leaks, kinds(report)[:2]) == ([], ["donor_unnamed", "held_out_technique"])
    assert "method:wav2lip trains on fsgan-wav2lip (real audio)" in report.findings[1].message


def test_the_json_names_each_feature_by_its_column(cli, tmp_path, clean):
    status, output, _ = cli("audit", store(tmp_path, clean), "--json")
    report = json.loads(output, parse_constant=pytest.fail)
    assert (status, report["leaks"]) == (0, [])
    assert {"feature", "method", "auc", "flagged"} <= set(report["shortcuts"][0])
    assert {shortcut["feature"] for shortcut in report["shortcuts"]} <= set(clean.column_names)


@pytest.mark.parametrize("status", ["pending", "ok", "unreadable"])
@pytest.mark.parametrize("rows", [0, 1])
def test_what_cannot_be_checked_is_said(cli, tmp_path, rows, status):
    cache = store(tmp_path, manifest_from_rows([{"path": "a.mp4", "status": status}] * rows))
    exit_status, output, _ = cli("audit", cache, "--html", tmp_path / "page.html", "--no-faces")
    assert exit_status == 0
    assert "Neither leaks nor shortcuts could be checked" in output
    assert output.count("Skipped. ") == (tmp_path / "page.html").read_text().count("Skipped. ") == 2


def test_a_name_cannot_drive_the_terminal(cli, tmp_path):
    rows = [{"path": split, "identity": "al\x1b[2J", "split": split} for split in ("train", "test")]
    output = cli("audit", store(tmp_path, manifest_from_rows(rows)))[1]
    assert "\x1b" not in output
    assert "al\\x1b[2J" in output


def test_the_lack_of_sound_is_named_as_such(clean):
    rates = np.where(values(clean, "label") == "fake", None, 16000).tolist()
    (finding,) = audit_manifest(with_columns(clean, sample_rate=rates), with_baseline=False).findings
    assert "no sound in 100% of the fakes" in finding.message
    assert "without sound" in finding.advice


def test_a_face_swap_that_names_no_donor_is_a_warning():
    rows = [video("a.mp4", "al", method="fsgan"), video("b.mp4", "al", "bo", method="fsgan")]
    result = compute_split(manifest_from_rows([*rows, video("c.mp4", "al", method="wav2lip")]))
    findings = {finding.kind: finding for finding in audit_manifest(result.manifest).findings}
    assert findings["donor_unnamed"].examples == ["a.mp4"]
    assert "The donor is not named for 1 video, and may be in another split." in result.notes


def test_what_was_not_checked_does_not_pass(clean):
    scanned = manifest_from_rows([video("a.mp4", "al")])
    assert audit_manifest(scanned).verdict == "Neither leaks nor shortcuts could be checked yet."
    partly = with_columns(clean, split=[None, *clean["split"].to_pylist()[1:]])
    assert audit_manifest(partly, against=scanned, with_baseline=False).skipped == [
        "Files shared with the second cache: none of its videos is decoded yet.",
        "Leaks and balance of 1 video without a split.",
    ]


@pytest.mark.parametrize(("num_methods", "is_said"), [(40, False), (41, True)])
@pytest.mark.parametrize("first_method_status", ["ok", "no_face"])
def test_manipulations_are_said_to_be_skipped_only_where_some_are(num_methods, is_said, first_method_status):
    manifest = measured_manifest(people=2, originals=1, methods=[f"m{number:02}" for number in range(num_methods)])
    statuses = np.where(values(manifest, "method") == "m00", first_method_status, "ok")
    report = audit_manifest(with_columns(manifest, status=statuses), with_baseline=False)
    assert ("Shortcuts of single manipulations beyond the 40 commonest." in report.skipped) == is_said
