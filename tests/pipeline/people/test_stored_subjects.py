from avshards.core.storage import Location
from avshards.pipeline.people.stored_subjects import with_subjects
from support.archives import written
from support.caches import numbered_frames, write_cache


def test_a_damaged_sample_is_counted_and_the_others_get_their_subjects(tmp_path):
    videos = [
        {"path": f"{number}.mp4", "tracks": [numbered_frames(5, 32)] * 2, "face_sides": [200, side]}
        for number, side in enumerate([50, 180, 50])
    ]
    manifest = write_cache(tmp_path, videos, per_shard=2)
    (tmp_path / "shards" / manifest["shard"][2].as_py()).write_bytes(b"")
    before = written(tmp_path)

    told, (note,) = with_subjects(Location.of(tmp_path), manifest)
    assert told["num_subjects"].to_pylist() == [1, 2, None]
    assert "Damage hides the subjects of 1 earlier sample," in note
    assert written(tmp_path) == before
