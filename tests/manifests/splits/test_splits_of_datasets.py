"""Splits and protocols of the datasets' real metadata."""

import re
from collections import Counter

import pytest

from avshards.manifests import SplitSettings, compute_split, list_protocols, scan_source
from avshards.manifests.schema import SPLITS, with_columns
from support.rows import shared_between_splits, splits_of


@pytest.fixture(scope="module")
def fakeavceleb(shared):
    return scan_source(shared / "metadata/fakeavceleb").manifest


def test_strict_keeps_half_of_fakeavceleb_and_every_real(fakeavceleb):
    manifest = compute_split(fakeavceleb).manifest
    assert not shared_between_splits(manifest)
    kept = [row for row in manifest.to_pylist() if row["split"] in SPLITS]
    assert len(kept) >= 21544 / 2
    assert not any(row["donor_unnamed"] for row in kept)
    reals = Counter((row["race"], row["gender"], row["split"]) for row in kept if row["label"] == "real")
    assert Counter((split, count) for (_, _, split), count in reals.items()) == {
        ("train", 30): 10,
        ("val", 5): 10,
        ("test", 15): 10,
    }
    methods = Counter((row["method"], row["audio_fake"], row["split"]) for row in kept)
    assert len(methods) == 8 * 3
    assert min(methods.values()) >= 20


def test_the_papers_rule_leaks_on_fakeavceleb(fakeavceleb):
    result = compute_split(fakeavceleb, SplitSettings(policy="paper"))
    counts = Counter(result.manifest["split"].to_pylist())
    assert [counts[split] / 21544 for split in SPLITS] == pytest.approx([0.6, 0.1, 0.3], abs=0.01)
    assert 61 <= int(re.search(r"Leak: (\d+)% of test fakes", " ".join(result.notes))[1]) <= 65


def test_the_papers_protocols_of_fakeavceleb(fakeavceleb):
    protocols = list_protocols(fakeavceleb)
    kinds = Counter(protocol.kind for protocol in protocols)
    assert (kinds["method"], kinds["family"], kinds["established"]) == (4, 2, 5)
    by_name = {protocol.name: protocol for protocol in protocols}
    assert by_name["method:wav2lip"].held_out == ("wav2lip (fake audio)", "wav2lip (real audio)")
    assert by_name["method:fsgan"].held_out == ("fsgan (real audio)", "fsgan-wav2lip (fake audio)")
    assert by_name["family:lip-sync"].trained_on == ("faceswap (real audio)", "fsgan (real audio)", "rtvc (fake audio)")
    assert by_name["established:rtvc"].trained_on == (
        "faceswap-wav2lip (fake audio)",
        "fsgan-wav2lip (fake audio)",
        "wav2lip (fake audio)",
        "wav2lip (real audio)",
    )


@pytest.mark.parametrize("version", ["v1_1", "v2"])
def test_strict_loses_nothing_of_deepspeak(shared, version):
    manifest = compute_split(scan_source(shared / "metadata/deepspeak" / version).manifest).manifest
    assert set(manifest["split"].to_pylist()) == set(SPLITS)
    assert not shared_between_splits(manifest)
    if version == "v1_1":
        kinds = Counter(protocol.kind for protocol in list_protocols(manifest))
        assert (kinds["method"], kinds["family"]) == (5, 2)


@pytest.mark.parametrize("policy", ["strict", "official"])
def test_no_dfdc_fake_is_parted_from_its_original(shared, policy):
    manifest = scan_source(shared / "metadata/dfdc").manifest
    rows = manifest.select(["label", "official_split"]).to_pylist()
    groups = [
        f"face:{n % 30}" if row == {"label": "real", "official_split": "train"} else None for n, row in enumerate(rows)
    ]
    manifest = compute_split(with_columns(manifest, face_group=groups), SplitSettings(policy=policy)).manifest
    labels = splits_of(manifest)
    counts = Counter(labels.values())
    assert (counts["val"], counts["test"], counts["train"]) == (4000, 5000, len(manifest) - 9000)
    linked = [row for row in manifest.select(["original", "split"]).to_pylist() if row["original"] in labels]
    assert len(linked) > 1000
    assert all(labels[row["original"]] == row["split"] for row in linked)

    part = manifest.filter([path.startswith("dfdc_train_part_3/") for path in labels])
    divided = compute_split(part, SplitSettings(policy=policy, shares="60/10/30")).manifest
    assert {"train", "val"} <= set(divided["split"].to_pylist()) <= set(SPLITS)
    assert not shared_between_splits(divided)
