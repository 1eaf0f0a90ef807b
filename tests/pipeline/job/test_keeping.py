"""A sample is deleted only once a checked copy or replacement is stored. Doubt refuses, or sets aside."""

import errno
import os
import shutil

import pytest

from avshards.core.errors import AvshardsError
from avshards.core.storage import Location
from avshards.manifests import read_manifest, scan
from avshards.manifests.schema import with_columns
from avshards.manifests.store import write_manifest
from avshards.pipeline import PreprocessSettings, preprocess, verify
from avshards.pipeline.cluster.connection import ray_session
from avshards.pipeline.job import build as building
from avshards.training import ClipSettings, clip_loader
from support.archives import written
from support.builds import Build, names

NAMES = names(7)


@pytest.fixture(scope="module", autouse=True)
def session(s3_endpoint):
    """Started after the S3 server, whose address the workers inherit."""
    with ray_session(workers=2):
        yield


class ListedBuild(Build):
    def write_list(self, *, people="person", fakes=()):
        rows = [f"{name}.mp4,{'fake' if name in fakes else 'real'},{people}-{name}\n" for name in NAMES]
        (self.source / "list.csv").write_text("path,label,identity\n" + "".join(rows))

    def run(self, before=None, **job):
        return super().run(before, source=self.source / "list.csv", **job)

    def remove_videos(self):
        for video in self.source.glob("*.mp4"):
            video.unlink()

    def shard_of(self, name):
        return self.cache / "shards" / self.column("shard")[name]

    def set_aside(self):
        return sorted(self.cache.glob("set-aside/*/*.tar"))

    def assert_whole(self, expected=NAMES):
        found = verify(self.cache)
        assert (found.damage, found.outdated, found.pending) == ([], [], 0)
        assert self.stored() == sorted(expected)


@pytest.fixture
def fresh(tmp_path):
    build = ListedBuild(tmp_path)
    build.add(*NAMES)
    build.write_list()
    return build


@pytest.fixture
def built(fresh):
    fresh.run()
    return fresh


def flip(shard, place):
    content = bytearray(shard.read_bytes())
    content[place] ^= 1
    shard.write_bytes(content)


@pytest.mark.parametrize("videos_gone", [True, False])
def test_shards_that_are_away_for_one_run_stop_it_and_nothing_changes(built, tmp_path, cli, videos_gone):
    if videos_gone:
        built.remove_videos()
    splits = built.column("split")
    away = (built.cache / "shards").rename(tmp_path / "away")
    before = written(built.cache)
    assert cli("verify", built.cache)[0] == 1
    with pytest.raises(AvshardsError, match=r"Nothing was changed: shards are missing.*--replace"):
        built.run()
    assert written(built.cache) == before

    away.rename(built.cache / "shards")
    assert built.run().processed == 0
    built.assert_whole()
    assert built.column("split") == splits


def test_shards_that_return_after_the_order_to_go_on_are_taken_back(built, tmp_path):
    built.remove_videos()
    away = (built.cache / "shards").rename(tmp_path / "away")
    assert built.run(replace=True).count("missing") == len(NAMES)
    away.rename(built.cache / "shards")
    built.run()
    built.assert_whole()


@pytest.mark.parametrize("records_left", [0, 1])
def test_a_half_copied_cache_keeps_every_shard(built, records_left):
    built.remove_videos()
    (built.cache / "manifest.parquet").unlink()
    for record in sorted((built.cache / "records").iterdir())[records_left:]:
        record.unlink()
    assert "from shards that have no record" in " ".join(built.run().notes)
    built.assert_whole()


def test_a_cache_whose_shards_have_yet_to_arrive_takes_no_other_settings(built):
    (built.cache / "manifest.parquet").unlink()
    shutil.rmtree(built.cache / "shards")
    with pytest.raises(AvshardsError, match="was built with other settings"):
        built.run(settings=PreprocessSettings(cropped=True))


def test_an_old_manifest_without_records_loses_nothing(fresh):
    fresh.run(limit=2)
    old = read_manifest(fresh.cache)
    fresh.write_list(fakes=NAMES)
    fresh.run()
    fresh.remove_videos()
    write_manifest(fresh.cache, old)
    shutil.rmtree(fresh.cache / "records")
    fresh.run()
    fresh.assert_whole()
    assert sum(value is not None for value in fresh.column("content_hash").values()) == 2


def test_real_samples_that_were_taken_from_their_bytes_load_as_before(demo_folder, tmp_path):
    cache = shutil.copytree(demo_folder / "cache", tmp_path / "cache")
    before = read_manifest(cache)
    (cache / "manifest.parquet").unlink()
    shutil.rmtree(cache / "records")
    (tmp_path / "videos").mkdir()
    assert preprocess(shutil.copy(demo_folder / "videos/videos.csv", tmp_path / "videos"), cache).processed == 0

    after = read_manifest(cache)
    for name in ("key", "sample_crc", "index_crc", "num_frames", "duration_s", "frame_rate", "leading_silence_s"):
        assert after[name].to_pylist() == pytest.approx(before[name].to_pylist()), name
    loader = clip_loader(cache, workers=0, settings=ClipSettings(frames=2))
    assert sum(len(batch["key"]) for batch in loader) == len(before)


@pytest.mark.parametrize("unwritten", [b"", b"\0"], ids=["growing", "preallocated"])
def test_verify_during_a_copy_costs_nothing(built, cli, unwritten):
    built.remove_videos()
    before = read_manifest(built.cache)
    shard = built.shard_of("v00")
    whole = shard.read_bytes()
    shard.write_bytes(whole[:5000] + unwritten * (len(whole) - 5000))
    assert cli("verify", built.cache)[0] == 1
    with pytest.raises(AvshardsError, match="let a copy finish"):
        built.run()

    shard.write_bytes(whole)
    built.run()
    built.assert_whole()
    assert read_manifest(built.cache)["split"] == before["split"]


def test_damaged_labels_are_mended_without_the_video(built, cli):
    built.remove_videos()
    flip(built.shard_of("v00"), built.column("sample_offset")["v00"] - 500)
    assert cli("verify", built.cache)[0] == 1
    built.run()
    built.assert_whole()


@pytest.mark.parametrize("content", ["somebody else", None], ids=["second dataset", "placeholders"])
def test_another_source_with_the_same_names_is_refused(built, content):
    for video in built.source.glob("*.mp4"):
        video.write_text(f"{video.stem}\n{content}" if content else "")
    built.write_list(people="other")
    before = written(built.cache)
    with pytest.raises(AvshardsError, match=r"of the 7 samples in .*, 7 would be replaced.*'v00.mp4'.*--replace"):
        built.run()
    assert written(built.cache) == before

    scan(built.source / "list.csv", built.cache)
    assert built.column("identity")["v00"] == "person-v00"
    built.assert_whole()


@pytest.mark.parametrize("has_records", [True, False])
def test_a_small_dataset_that_shares_one_name_with_the_cache_is_refused(built, tmp_path, has_records):
    if not has_records:
        (built.cache / "manifest.parquet").unlink()
        shutil.rmtree(built.cache / "records")
    built.source = tmp_path / "second"
    built.source.mkdir()
    built.add("v00", "w00", content="somebody else")
    (built.source / "list.csv").write_text("path,label,identity\nv00.mp4,real,ann\nw00.mp4,real,bob\n")
    with pytest.raises(AvshardsError, match=r"of the 7 samples in .*, 1 would be replaced.*'v00.mp4'"):
        built.run()
    assert built.stored() == NAMES


def test_a_cache_of_two_videos_needs_no_order(tmp_path):
    build = Build(tmp_path)
    build.add("a", "b")
    build.run()
    build.add("a", "b", content="again")
    build.run()
    assert build.stored() == ["a\nagain", "b\nagain"]
    shutil.rmtree(build.cache / "shards")
    assert build.run().processed == 2
    assert not (build.cache / "set-aside").exists()


def test_new_files_of_the_same_people_keep_their_split(built):
    write_manifest(built.cache, with_columns(read_manifest(built.cache), split=["test"] * len(NAMES)))
    built.add(*NAMES, content="encoded again")
    built.run(replace=True)
    assert built.column("split") == dict.fromkeys(NAMES, "test")


def test_a_stop_between_replacing_and_discarding_sets_nothing_aside(built):
    def interrupt(writer, suspect):
        raise KeyboardInterrupt

    metadata = read_manifest(built.cache).schema.metadata
    built.add("v03", content="corrected")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(building, "tidy_shards", interrupt)
        built.run()
    scan(built.source / "list.csv", built.cache)
    assert built.run().processed == 0
    built.assert_whole(set(NAMES) - {"v03"} | {"v03\ncorrected"})
    assert built.set_aside() == []
    assert read_manifest(built.cache).schema.metadata == metadata


def test_on_the_order_to_replace_new_people_take_no_old_split(built):
    write_manifest(built.cache, with_columns(read_manifest(built.cache), split=["test"] * len(NAMES)))
    built.add(*NAMES, content="other")
    built.write_list(people="other")
    built.run(replace=True)
    built.assert_whole([f"{name}\nother" for name in NAMES])
    assert built.column("identity")["v00"] == built.stored_labels()["v00"]["identity"] == "other-v00"
    assert "train" in built.column("split").values()
    assert built.set_aside() == []


def test_a_changed_video_that_fails_keeps_its_sample_and_label_until_the_order_sets_it_aside(built):
    built.add("v03", content="faceless")
    built.write_list(fakes=["v03"])
    summary = built.run(lambda *_: "no_face")
    assert summary.not_renewed == 1 and "Kept the old samples of 1 video" in " ".join(summary.notes)
    assert built.column("label")["v03"] == "real"
    built.assert_whole()

    summary = built.run(lambda *_: "no_face", replace=True)
    built.assert_whole(set(NAMES) - {"v03"})
    assert "delete the folder to free the space" in summary.notes[-1]

    built.remove_videos()
    (shard,) = built.set_aside()
    shard.rename(built.cache / "shards" / shard.name)
    built.run()
    built.assert_whole()
    assert built.set_aside() == []


def test_a_sound_copy_is_not_deleted_in_favour_of_a_damaged_one(built):
    shard = built.shard_of("v00")
    double = shutil.copy(shard, shard.with_name("000099" + shard.name[6:]))
    flip(shard, built.column("sample_offset")["v00"] + 60_000)
    built.run()
    assert [file.name for file in built.set_aside()] == [double.name]


def test_on_s3_a_copied_shard_is_deleted_and_one_that_tells_nothing_is_set_aside(built, s3, s3_endpoint):
    import ray

    endpoint_of_a_worker = ray.get(ray.remote(lambda: os.environ.get("AWS_ENDPOINT_URL")).remote())
    assert endpoint_of_a_worker == s3_endpoint
    bucket = Location.of(s3) / "cache"
    for file in written(built.cache):
        (bucket / str(file.relative_to(built.cache))).write_bytes(file.read_bytes())
    built.cache = bucket
    built.remove_videos()
    built.write_list(fakes=["v00"])
    (bucket / "shards/000099-0123456789abcdef.tar").write_bytes(b"the start of a shard")
    assert "Set aside in s3://" in built.run().notes[-1]
    built.assert_whole()
    (entry,) = [entry for entry in (bucket / "set-aside").list(recursive=True) if entry.is_file]
    assert Location(f"s3://{entry.path}").read_bytes() == b"the start of a shard"


def test_a_video_that_was_away_at_its_turn_is_processed_once_it_is_back(fresh, tmp_path):
    source = fresh.source

    def hide_the_others(name, attempt):
        for video in source.glob("*.mp4"):
            video.rename(tmp_path / video.name)

    assert fresh.run(hide_the_others, workers=1).count("missing") == len(NAMES) - 1
    for video in tmp_path.glob("*.mp4"):
        video.rename(source / video.name)
    fresh.run()
    fresh.assert_whole()


def test_one_file_that_may_not_be_read_costs_that_file_alone(fresh, monkeypatch):
    """Root may read every file, so the refusal is staged, for the driver alone."""
    fresh.run(limit=5)
    name = next(iter(fresh.calls))
    os.utime(fresh.source / f"{name}.mp4", (1, 1))
    open_file = Location.open

    def open_unless_forbidden(location):
        if location.name == f"{name}.mp4":
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_file(location)

    monkeypatch.setattr(Location, "open", open_unless_forbidden)
    fresh.run()
    assert name in fresh.calls and len(fresh.calls) == 3
    fresh.assert_whole()


def test_a_killed_runs_partial_files_are_cleared_and_a_copying_tools_are_not(built):
    ours = [".cache.json", ".face_embeddings.parquet", ".manifest.parquet", "records/.a.json", "shards/.a.tar"]
    for name in [*ours, "shards/a.tar"]:
        (built.cache / f"{name}.0a1b2c3d.partial").write_text("half")
    built.run()
    assert [file.name for file in built.cache.rglob("*.partial")] == ["a.tar.0a1b2c3d.partial"]
