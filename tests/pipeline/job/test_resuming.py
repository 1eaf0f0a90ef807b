"""Running the job again does what is left to do, and leaves exactly the manifest's samples in the shards."""

import os
import shutil
import signal
import time

import pytest

from avshards.core.errors import AvshardsError
from avshards.manifests.store import read_manifest, write_manifest
from avshards.pipeline import PreprocessSettings, verify
from avshards.pipeline.cluster.connection import ray_session
from support.builds import Build, names

NAMES = names(7)


@pytest.fixture(scope="module", autouse=True)
def session():
    with ray_session(workers=2):
        yield


@pytest.fixture
def fresh(tmp_path):
    build = Build(tmp_path)
    build.add(*NAMES)
    return build


@pytest.fixture
def built(fresh):
    fresh.run()
    return fresh


def write_list(build, labels):
    rows = "".join(f"{name}.mp4,{label},person-{name}\n" for name, label in labels.items())
    (build.source / "list.csv").write_text(f"path,label,identity\n{rows}")
    return build.source / "list.csv"


def assert_consistent(build, expected=NAMES):
    found = verify(build.cache)
    assert (found.damage, found.outdated, found.pending) == ([], [], 0)
    assert build.stored() == sorted(expected)


def test_each_video_is_processed_once_into_shards_sized_by_bytes(built):
    assert built.calls == dict.fromkeys(NAMES, 1)
    shards = list(built.column("shard").values())
    assert max(map(shards.count, shards)) <= 3 <= len(set(shards))
    assert_consistent(built)


def test_a_renamed_video_is_stored_once_and_keeps_its_split(fresh):
    fresh.run(source=write_list(fresh, dict.fromkeys(NAMES, "real")))
    before = fresh.column("split")
    (fresh.source / "v01.mp4").rename(fresh.source / "new.mp4")
    (fresh.source / "v02.mp4").unlink()
    summary = fresh.run(source=write_list(fresh, dict.fromkeys(["new", "v00", *NAMES[3:]], "real")))
    before["new"] = before.pop("v01")
    assert fresh.column("split") == before
    assert any("1 videos were moved" in note for note in summary.notes)
    assert any(note.endswith("no longer has or lists: 'v02.mp4'.") for note in summary.notes)
    assert_consistent(fresh)


def test_a_second_run_changes_nothing(built):
    before = read_manifest(built.cache)
    summary = built.run()
    assert (summary.processed, summary.workers, built.calls) == (0, 0, {})
    assert read_manifest(built.cache).equals(before)


def test_only_new_and_changed_videos_are_processed_and_no_old_sample_stays(built):
    built.add("v03", content="recut")
    built.add("extra")
    built.run()
    assert built.calls == {"v03": 1, "extra": 1}
    assert_consistent(built, {*NAMES, "extra", "v03\nrecut"} - {"v03"})


def test_a_change_that_keeps_the_size_is_noticed_and_a_touch_is_not(built):
    (built.source / "v01.mp4").write_text("w01\n")
    os.utime(built.source / "v02.mp4", (1, 1))
    built.run()
    assert built.calls == {"w01": 1}


def test_a_copied_source_and_a_moved_cache_need_no_work(built, tmp_path):
    shutil.copytree(built.source, tmp_path / "copy", copy_function=shutil.copy)
    built.cache = built.cache.rename(tmp_path / "moved")
    assert built.run(source=tmp_path / "copy").processed == 0
    assert_consistent(built)


def test_only_restored_files_are_processed(fresh):
    listed = write_list(fresh, dict.fromkeys([*NAMES, "a", "b", "c"], "real"))
    assert fresh.run(source=listed).count("missing") == 3
    fresh.add("a", "b", "c")
    assert fresh.run(source=listed).failures == []
    assert fresh.calls == {"a": 1, "b": 1, "c": 1}


def test_a_sample_outlives_its_file(built):
    (built.source / "v00.mp4").unlink()
    assert "keeps the samples of 1 videos" in " ".join(built.run().notes)
    assert_consistent(built)


def test_corrected_labels_reach_the_shards_without_decoding(fresh):
    fresh.run(source=write_list(fresh, dict.fromkeys(NAMES, "real")))
    splits = fresh.column("split")
    fresh.run(source=write_list(fresh, dict.fromkeys(NAMES, "real") | {"v04": "fake"}))
    assert fresh.calls == {}
    assert [name for name, labels in fresh.stored_labels().items() if labels["label"] == "fake"] == ["v04"]
    assert fresh.column("split") == splits and None not in splits.values()
    assert_consistent(fresh)


def test_failures_are_retried_by_cause_and_only_when_asked(fresh):
    fresh.run(lambda name, _: {"v00": "no_face", "v01": "unreadable", "v02": "timeout"}.get(name))
    assert fresh.run().processed == 0
    fresh.run(retry=("timeout",))
    assert fresh.calls == {"v02": 1}
    fresh.run(retry=("all",))
    assert fresh.calls == {"v00": 1, "v01": 1}
    assert set(fresh.column("error").values()) == {None}


def test_other_settings_are_refused_by_name(built):
    with pytest.raises(AvshardsError, match="other settings: crop_size is 224, not 112; image_format is 'jpeg', not"):
        built.run(settings=PreprocessSettings(crop_size=112, image_format="png"))
    assert_consistent(built)


def test_a_run_in_which_all_fail_stops_early_and_other_settings_try_again(fresh):
    fresh.add(*names(40))
    with pytest.raises(AvshardsError, match=r"first 5 videos all failed \(5 no_face\).*as scripted.*--cropped"):
        fresh.run(lambda *_: "no_face", give_up_after=5)
    assert list(fresh.column("status").values()).count("pending") == 35
    fresh.run(settings=PreprocessSettings(cropped=True))
    assert_consistent(fresh, names(40))


def test_a_limit_takes_a_fair_sample_and_projects_the_whole(fresh):
    fresh.add(*names(40))
    listed = write_list(fresh, {name: "real" if name < "v10" else "fake" for name in names(40)})
    summary = fresh.run(source=listed, limit=8)
    assert sorted(labels["label"] for labels in fresh.stored_labels().values()) == ["fake"] * 6 + ["real"] * 2
    assert summary.unfinished == 0 and summary.projection.core_hours == pytest.approx(40 / 3600)
    assert fresh.run(source=listed, limit=8).processed == 0
    whole = fresh.run(source=listed)
    assert whole.processed == 32 and whole.stored_bytes == pytest.approx(summary.projection.stored_bytes)


def test_shards_written_after_the_last_save_of_the_manifest_are_adopted(fresh):
    fresh.run(limit=2)
    earlier = read_manifest(fresh.cache)
    fresh.run()
    write_manifest(fresh.cache, earlier)
    assert fresh.run().processed == 0
    assert_consistent(fresh)


def test_finished_videos_are_stored_where_the_callers_own_handler_takes_a_signal(fresh):
    driver, log = os.getpid(), fresh.log

    def signal_during_the_third(name, attempt):
        if len(log.read_text().split()) == 3:
            os.kill(driver, signal.SIGTERM)
            time.sleep(600)

    received = []
    usual_handler = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        summary = fresh.run(signal_during_the_third, workers=1)
    finally:
        signal.signal(signal.SIGTERM, usual_handler)
    assert received == [signal.SIGTERM]
    assert (summary.processed, summary.unfinished) == (2, 5)
    assert fresh.stored() == sorted(log.read_text().split()[:2])


def test_a_deleted_manifest_is_rebuilt_from_the_records(built):
    (built.cache / "manifest.parquet").unlink()
    assert built.run().processed == 0
    assert_consistent(built)


def test_unrecorded_doubled_and_half_written_shards_are_removed(built):
    shard = built.cache / "shards" / built.column("shard")["v00"]
    shutil.copy(shard, shard.with_name("000099" + shard.name[6:]))
    shutil.copy(shard, shard.with_name(f".{shard.name}.0a1b2c3d.partial"))
    assert built.run().processed == 0
    assert {file.name for file in shard.parent.iterdir()} == set(built.column("shard").values())
    assert not (built.cache / "set-aside").exists()


@pytest.mark.parametrize("harm", ["flipped", "missing", "cut"])
def test_verify_names_the_damaged_videos_and_only_they_are_rebuilt(built, cli, harm):
    shards, offsets = built.column("shard"), built.column("sample_offset")
    fullest = max(shards.values(), key=list(shards.values()).count)
    held = sorted((name for name in NAMES if shards[name] == fullest), key=offsets.get)
    shard, middle = built.cache / "shards" / fullest, offsets[held[-1]] + 60_000
    content = bytearray(shard.read_bytes())
    content[middle] ^= 1
    shard.write_bytes(content[:middle] if harm == "cut" else content)
    if harm == "missing":
        shard.unlink()
    damaged = held if harm == "missing" else held[-1:]

    status, output, _ = cli("verify", built.cache)
    assert status == 1 and [name for name in NAMES if f"{name}.mp4" in output] == sorted(damaged)
    built.run()
    assert built.calls == dict.fromkeys(damaged, 1)
    assert_consistent(built)
    assert cli("verify", built.cache)[0] == 0


def test_a_missing_shard_is_rebuilt_without_verify(built):
    shards = built.column("shard")
    (built.cache / "shards" / shards["v00"]).unlink()
    assert "shards have gone" in " ".join(built.run().notes)
    assert built.calls.keys() == {name for name in NAMES if shards[name] == shards["v00"]}
    assert_consistent(built)
