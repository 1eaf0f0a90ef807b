import pytest
from hypothesis import given

from avshards.manifests import AvshardsError, compute_split, list_protocols, select
from avshards.manifests.schema import SPLITS, manifest_from_rows, with_columns
from support.rows import FAMILIES, pairs, random_rows, video, write_scanned


@given(random_rows())
def test_no_protocol_trains_on_what_it_holds_out(rows):
    manifest = with_columns(manifest_from_rows(rows), split=[SPLITS[n % 3] for n in range(len(rows))])
    for protocol in list_protocols(manifest):
        if not protocol.held_out:
            continue
        chosen = select(manifest, protocol=protocol.name).to_pylist()
        assert sum(row["label"] == "real" for row in chosen) == sum(row["label"] == "real" for row in rows)
        trained = [row for row in chosen if row["method"] and row["split"] != "test"]
        tested = [row for row in chosen if row["method"] and row["split"] == "test"]
        assert not {(r["method"], r["audio_fake"]) for r in trained} & {(r["method"], r["audio_fake"]) for r in tested}
        kind, _, name = protocol.name.partition(":")
        if kind == "family":
            assert all(FAMILIES[technique] != name for row in trained for technique in row["techniques"])
            assert all(name in row["families"] for row in tested)
        else:
            assert all(row["techniques"][0] != name for row in trained)
            assert all(row["techniques"][0] == name for row in tested)


def test_a_fake_of_unknown_method_is_in_no_hold_out():
    unknown = [video(f"{split}.mp4", label="fake", split=split) for split in SPLITS]
    manifest = manifest_from_rows([*unknown, video("known.mp4", method="fsgan", split="test")])
    assert select(manifest, protocol="method:fsgan")["path"].to_pylist() == ["known.mp4"]
    assert len(select(manifest, protocol="standard")) == 4


def test_select_combines_split_protocol_and_condition():
    manifest = compute_split(manifest_from_rows(pairs(20))).manifest
    chosen = select(manifest, split="test", protocol="family:lip-sync", where="label = 'fake'")
    assert chosen["method"].to_pylist() == ["wav2lip"] * 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "wav2lip"}, "choose from standard, method:faceswap, method:wav2lip, family:"),
        ({"split": "dev"}, "choose from train, val, test"),
        ({"where": "metod = 1"}, '"metod" not found'),
    ],
)
def test_a_wrong_name_is_refused(options, message):
    with pytest.raises(AvshardsError, match=message):
        select(manifest_from_rows(pairs(2)), **options)


def test_the_command_counts_the_videos_that_have_not_failed(cli, tmp_path):
    cache = write_scanned(tmp_path, [*pairs(20), video("dark.mp4", "p0", status="no_face")])
    assert "No video has a split yet" in cli("protocols", cache)[1]
    cli("split", cache)
    lines = {line.split()[0]: line.split()[1:] for line in cli("protocols", cache)[1].splitlines()}
    assert lines["standard"] == ["36", "6", "18", "12", "-"]
    assert lines["method:wav2lip"] == ["24", "4", "12", "6", "wav2lip", "(real", "audio)"]
