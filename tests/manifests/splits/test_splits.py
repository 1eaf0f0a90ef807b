import random
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avshards.manifests import AvshardsError, SplitSettings, compute_split, find_leaks, read_manifest, split_fingerprint
from avshards.manifests.schema import SPLITS, manifest_from_rows, with_columns
from avshards.manifests.splits.assign import extend_split
from support.rows import pairs, random_rows, shared_between_splits, splits_of, video, write_scanned


def split(rows, **settings):
    return compute_split(manifest_from_rows(rows), SplitSettings(**settings))


def extended(manifest, rows):
    return extend_split(pa.concat_tables([manifest, manifest_from_rows(rows)]))


def people_by_split(manifest):
    return Counter(split for split, _ in {(row["split"], row["identity"]) for row in manifest.to_pylist()})


@given(random_rows(), st.integers(0, 1000))
def test_strict_shares_nobody_whatever_the_order_of_the_rows(rows, seed):
    manifest = split(rows, seed=seed).manifest
    assert not shared_between_splits(manifest)
    assert not find_leaks(manifest)
    for row in manifest.to_pylist():
        assert (row["split"] == "unused") == bool(row["unused_reason"])
        assert row["split"] or not row["identity"]
    shuffled = split(random.Random(seed).sample(rows, len(rows)), seed=seed).manifest
    assert splits_of(shuffled) == splits_of(manifest)
    assert split_fingerprint(shuffled) == split_fingerprint(manifest)


@given(random_rows(), st.integers(0, 1000))
def test_adding_videos_moves_nobody_and_shares_nobody(rows, seed):
    generator = random.Random(seed)
    rows, cut = generator.sample(rows, len(rows)), generator.randint(1, len(rows))
    before = split(rows[:cut]).manifest
    after = extended(before, rows[cut:]).manifest
    assert not shared_between_splits(after)
    now = splits_of(after)
    assert all(now[path] in (was, "unused") for path, was in splits_of(before).items() if was)
    assert splits_of(extend_split(after).manifest) == now


def test_a_video_that_would_join_two_splits_is_the_one_left_out():
    before = split(pairs(20)).manifest
    trained, tested = (next(r["identity"] for r in before.to_pylist() if r["split"] == s) for s in ("train", "test"))
    after = extended(before, [video("new.mp4", tested, trained, method="fsgan"), *pairs(20, start=20)]).manifest
    assert splits_of(before).items() <= splits_of(after).items()
    assert [path for path, label in splits_of(after).items() if label == "unused"] == ["new.mp4"]
    assert people_by_split(after) == {"train": 24, "val": 4, "test": 12, "unused": 1}


def test_each_demographic_group_is_divided_by_the_shares():
    manifest = split(pairs(20, gender="f") + pairs(60, start=20, gender="m")).manifest
    reals = Counter((row["gender"], row["split"]) for row in manifest.to_pylist() if row["label"] == "real")
    assert [[reals[gender, name] for name in SPLITS] for gender in "fm"] == [[12, 2, 6], [36, 6, 18]]


def test_shares_and_seed_are_followed():
    assert people_by_split(split(pairs(40), shares="50/0/50").manifest) == {"train": 20, "test": 20}
    assert len({split_fingerprint(split(pairs(40), seed=seed).manifest) for seed in range(3)}) == 3


@pytest.mark.parametrize("shares", ["60/40", "60/10/20", "a/b/c", "-10/60/50", "nan/nan/nan", ""])
def test_bad_shares_are_refused(shares):
    with pytest.raises(AvshardsError, match="three numbers that add up to 100"):
        SplitSettings(shares=shares)


def test_a_rare_method_reaches_every_split():
    rare = [video(f"rare/{number}.mp4", f"p{number}", method="fsgan") for number in (0, 10, 20)]
    labels = splits_of(split(pairs(60) + rare).manifest)
    assert {labels[row["path"]] for row in rare} == set(SPLITS)


def test_an_unnamed_donor_is_left_out_of_strict_alone():
    rows = [*pairs(20), video("swap.mp4", "p0", method="faceswap", donor_unnamed=True)]
    strict = split(rows)
    assert splits_of(strict.manifest)["swap.mp4"] == "unused"
    assert "Unused: 1 video (its donor is not named)." in strict.notes
    assert splits_of(split(rows, policy="paper").manifest)["swap.mp4"] in SPLITS


def test_paper_keeps_every_video_and_states_its_leak():
    rows = [video(f"{a}-{b}.mp4", f"p{a}", f"p{b}", method="fsgan") for a in range(10) for b in range(10) if a != b]
    result = split(rows, policy="paper")
    assert people_by_split(result.manifest) == {"train": 6, "val": 1, "test": 3}
    assert "Leak: 67% of test fakes (18 of 27) involve a training identity." in result.notes


@pytest.mark.parametrize("policy", ["strict", "official"])
def test_an_official_test_set_is_kept_and_val_is_carved_by_group(policy):
    result = split(pairs(20, official_split="train") + pairs(6, start=20, official_split="test"), policy=policy)
    assert people_by_split(result.manifest) == {"train": 16, "val": 4, "test": 6}
    assert all((r["split"] == "test") == (r["official_split"] == "test") for r in result.manifest.to_pylist())
    assert not shared_between_splits(result.manifest)


def test_a_leaking_official_split_is_set_aside_unless_asked_for():
    rows = [*pairs(20, official_split="train"), video("t.mp4", "p0", official_split="test")]
    strict, official = split(rows), split(rows, policy="official")
    assert not shared_between_splits(strict.manifest)
    assert "own split leaks, so it is set aside" in strict.notes[0]
    assert splits_of(official.manifest)["t.mp4"] == "test"
    assert "Leak. People on screen in two splits: 1, such as p0." in official.notes
    with pytest.raises(AvshardsError, match="no official split"):
        split(pairs(4), policy="official")


def test_videos_of_nobody_get_no_random_split():
    result = split([video(f"{number}.mp4") for number in range(20)])
    assert result.manifest["split"].null_count == 20
    assert not result.complete
    assert "No split for 20 videos: nothing tells who is on screen" in result.notes[0]


def test_each_kind_of_leak_is_found():
    rows = [
        video("a.mp4", "ann", split="train", content_hash="1"),
        video("b.mp4", "ann", split="test"),
        video("c.mp4", "bob", split="train"),
        video("d.mp4", "cy", "bob", method="fsgan", split="test", original="a.mp4"),
        video("e.mp4", "di", split="val", content_hash="1"),
        video("f.mp4", "di", split="unused"),
    ]
    assert {leak.kind: leak.examples for leak in find_leaks(manifest_from_rows(rows))} == {
        "on_screen": ["ann"],
        "donor": ["bob"],
        "original": ["d.mp4"],
        "duplicate": ["a.mp4", "e.mp4"],
    }


def test_a_copy_found_after_the_split_is_withdrawn():
    manifest = split(pairs(20)).manifest
    labels = manifest["split"].to_pylist()
    twins = labels.index("train"), labels.index("test")
    hashes = ["same" if row in twins else None for row in range(len(manifest))]
    after = extend_split(with_columns(manifest, content_hash=hashes)).manifest
    assert not shared_between_splits(after)
    assert 0 < after["split"].to_pylist().count("unused") <= 3


def test_the_command_stores_the_split_and_names_the_one_it_replaces(cli, tmp_path):
    cache = write_scanned(tmp_path, pairs(20))
    status, out, _ = cli("split", cache)
    first = split_fingerprint(read_manifest(cache))
    assert status == 0
    assert f"Split {first} (strict)" in out
    assert ["train", "36", "12", "24", "12"] in [line.split() for line in out.splitlines()]
    assert "replaces" not in cli("split", cache)[1]
    assert f"This replaces the split {first}" in cli("split", cache, "--seed", 1)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy", "strct"], "one of strict, paper, official"),
        (["--face-similarity", "50"], "between 0 and 1"),
        (["--export", "a.csv", "--seed", "1"], "split first, then export"),
        (["--import", "a.csv", "--policy", "paper"], "takes the split as listed"),
        (["--carve-val"], "goes with --import"),
        ([], "nothing tells who is on screen"),
    ],
)
def test_a_mistake_gets_one_line_and_the_stored_split_stands(cli, tmp_path, arguments, message):
    cache = write_scanned(tmp_path, [video("a.mp4", split="test")])
    status, _, error = cli("split", cache, *arguments)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
    assert splits_of(read_manifest(cache)) == {"a.mp4": "test"}


@pytest.mark.parametrize("command", [["split"], ["protocols"], ["query", "counts"], ["export", "out"]])
def test_a_wrong_path_is_named_and_not_created(cli, tmp_path, command):
    status, _, error = cli(command[0], tmp_path / "typo", *command[1:])
    assert status == 2
    assert "typo is not a cache" in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("donors", [lambda n: [(n + 1) % 12], lambda n: set(range(12)) - {n}], ids=["ring", "clique"])
def test_a_few_people_who_all_swap_faces_give_each_split_both_labels(donors):
    rows = [video(f"{n}.mp4", f"p{n}") for n in range(12)]
    rows += [video(f"{n}_{m}.mp4", f"p{n}", f"p{m}", method="faceswap") for n in range(12) for m in donors(n)]
    manifest = compute_split(manifest_from_rows(rows)).manifest
    found = {(row["split"], row["label"]) for row in manifest.to_pylist()}
    assert found >= {(split, label) for split in ("train", "val", "test") for label in ("real", "fake")}
    assert not shared_between_splits(manifest)


def test_paper_sets_aside_an_own_split_that_shows_a_person_twice():
    rows = [video(f"{split}/{n}.mp4", f"p{n}", official_split=split) for n in range(10) for split in ("train", "test")]
    result = compute_split(manifest_from_rows(rows), SplitSettings(policy="paper"))
    assert not shared_between_splits(result.manifest)
    assert "set aside" in result.notes[0]
