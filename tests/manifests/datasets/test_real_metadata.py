"""The adapters on the datasets' own metadata files."""

from collections import Counter

import pytest

from avshards.manifests import audit_manifest, scan_source


@pytest.fixture
def scanned(shared):
    return lambda folder: scan_source(shared / "metadata" / folder)


def counts(scan, *columns):
    return Counter(zip(*(scan.manifest[name].to_pylist() for name in columns), strict=True))


def test_fakeavceleb(scanned):
    scan = scanned("fakeavceleb")
    assert len(scan.manifest) == len(counts(scan, "key")) == 21544
    assert scan.notes[0].startswith("22 files are listed twice")
    assert counts(scan, "method", "video_fake", "audio_fake") == {
        (None, False, False): 500,
        ("rtvc", False, True): 500,
        ("faceswap", True, False): 730,
        ("fsgan", True, False): 3964,
        ("wav2lip", True, False): 5015,
        ("faceswap-wav2lip", True, True): 2717,
        ("fsgan-wav2lip", True, True): 3553,
        ("wav2lip", True, True): 4587 - 22,
    }
    assert list(Counter(group[:2] for group in counts(scan, "race", "gender", "identity")).values()) == [50] * 10
    assert scan.manifest["original"].null_count == 500
    assert counts(scan, "donor_unnamed")[True,] == 1305


def test_deepspeak_v1(scanned):
    assert counts(scanned("deepspeak/v1_1"), "method", "audio_fake") == {
        ("facefusion", False): 1025,
        ("facefusion_gan", False): 1024,
        ("facefusion_live", False): 1055,
        ("retalking", False): 1051,
        ("retalking", True): 845,
        ("wav2lip", False): 1001,
        ("wav2lip", True): 795,
    }


def test_deepspeak_v2(scanned):
    scan = scanned("deepspeak/v2")
    assert counts(scan, "audio_fake") == {(False,): 4751, (True,): 2458}
    assert set(scan.manifest["families"].combine_chunks().flatten().to_pylist()) == {"face-swap", "lip-sync", "avatar"}


def test_dfdc(scanned):
    scan = scanned("dfdc")
    assert counts(scan, "official_split", "label") == {
        ("train", "real"): 219 + 1,
        ("train", "fake"): 1236 + 4,
        ("val", "real"): 2000,
        ("val", "fake"): 2000,
        ("test", "real"): 2500,
        ("test", "fake"): 2500,
    }
    assert counts(scan, "audio_fake") == {(None,): 10460}
    assert counts(scan, "augmenter")["no_audio",] == 306


def test_every_original_of_a_dfdc_part_is_one_of_its_reals(scanned):
    rows = scanned("dfdc/dfdc_train_part_3").manifest.to_pylist()
    reals = {row["path"] for row in rows if row["label"] == "real"}
    assert {row["original"] for row in rows if row["label"] == "fake"} == reals


def test_the_audit_finds_the_two_distractors_that_dfdc_puts_on_reals_only(scanned):
    (flagged,) = (shortcut for shortcut in audit_manifest(scanned("dfdc").manifest).shortcuts if shortcut.flagged)
    assert flagged.feature == "distractor"
    assert [part.split()[0] for part in flagged.how.split("; ")] == ["df_tricks", "flower_filter"]


@pytest.mark.parametrize(
    ("folder", "dataset", "real", "fake"),
    [
        ("dfdc/validation", "dfdc", 2000, 2000),
        ("celebdf", "celebdf", 178, 340),
        ("faceforensics", "faceforensics", 1000, 4000),
        ("lavdf", "lavdf", 4, 10),
    ],
)
def test_other_releases(scanned, folder, dataset, real, fake):
    assert counts(scanned(folder), "dataset", "label") == {(dataset, "real"): real, (dataset, "fake"): fake}


def test_the_audit_of_fakeavceleb_fails_the_papers_split_and_passes_strict(shared, cli, tmp_path):
    assert cli("scan", shared / "metadata/fakeavceleb", tmp_path)[0] == 0
    cli("split", tmp_path, "--policy", "paper")
    status, output, _ = cli("audit", tmp_path)
    assert status == 1
    assert "Leak: People who lend a face or voice" in output
    assert "method:wav2lip trains on faceswap-wav2lip" in output
    cli("split", tmp_path, "--policy", "strict")
    assert cli("audit", tmp_path)[0] == 0
