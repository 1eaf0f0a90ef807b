import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from avshards.core.storage import Location
from avshards.manifests.schema import key_for, manifest_from_rows
from avshards.manifests.store import CacheRecord, write_manifest, write_record
from avshards.pipeline import verify
from avshards.pipeline.shards.records import commit_shard, shard_name


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    bodies = {f"{number}.mp4": bytes([number]) * 1024 for number in range(3)}
    rows = [
        {"key": key_for(path), "path": path, "status": "ok", "sample_bytes": len(body), "sample_crc": zlib.crc32(body)}
        for path, body in bodies.items()
    ]
    name = shard_name(0, rows)
    write_manifest(folder, manifest_from_rows(commit_shard(Location.of(folder), name, rows, [*bodies.values()])))
    write_record(folder, CacheRecord("videos", "folder"))
    assert verify(folder).damage == []
    return folder / "shards" / name, (folder / "shards" / name).read_bytes()


@given(place=st.integers(0, 7 * 1024 - 1), cut=st.booleans())
def test_a_flip_or_a_cut_anywhere_in_a_shard_names_the_videos_that_it_touches(shard, place, cut):
    """Each sample takes 2 KiB with its labels, and the tar's end counts as the last sample's."""
    file, whole = shard
    file.write_bytes(whole[:place] if cut else whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    first = min(place // 2048, 2)
    touched = range(first, 3 if cut else first + 1)
    assert [damage.path for damage in verify(file.parents[1]).damage] == [f"{number}.mp4" for number in touched]
