"""Readers that are open while `preprocess` corrects a label, and so rewrites the shards."""

import pytest
import torch

from avshards.core.errors import AvshardsError
from avshards.core.storage import Location
from avshards.manifests.schema import with_columns
from avshards.manifests.store import cache_lock, read_manifest
from avshards.pipeline import open_cache
from avshards.pipeline.job.compaction import tidy_shards
from avshards.pipeline.job.manifest_writer import ManifestWriter
from avshards.training import clip_loader
from support.caches import write_cache

VIDEOS = 4


@pytest.fixture(params=["local", "s3"])
def cache(request, tmp_path):
    location = Location.of(tmp_path if request.param == "local" else request.getfixturevalue("s3")) / "cache"
    build(location, {"label": "real"})
    return location


def build(cache, video):
    manifest = write_cache(cache, [video] * VIDEOS, per_shard=2, named_as_built=True)
    with cache_lock(cache) as lease:
        tidy_shards(ManifestWriter(cache, manifest, lease))


def relabel(cache, method):
    """As `preprocess` does. A longer label also moves each sample within its shard."""
    before = read_manifest(cache)
    with cache_lock(cache) as lease:
        tidy_shards(ManifestWriter(cache, with_columns(before, method=[method] * VIDEOS), lease))
    assert not any((cache / "shards" / name).exists() for name in before["shard"].to_pylist())


def test_every_reader_follows_its_samples(cache):
    loader = clip_loader(cache)
    opened = open_cache(cache)
    stream = opened.webdataset()
    key = opened.manifest["key"][3].as_py()
    (batch,) = loader
    frames = opened.read(key).frames
    images = [sample["face0.000007.png"] for sample in stream]

    for method in ("long" * 200, "short"):
        with opened.reader(key) as (_, reader):
            relabel(cache, method)
            assert (reader.frames([7]) == frames[7]).all()
        (again,) = loader
        assert torch.equal(again["video"], batch["video"])
        assert torch.equal(again["mel"], batch["mel"])
        assert (opened.read(key).frames == frames).all()
        assert [sample["face0.000007.png"] for sample in stream] == images


def test_a_sample_that_was_made_anew_is_not_taken_for_the_old_one(cache):
    opened = open_cache(cache)
    build(cache, {"label": "real", "num_frames": 9})
    with pytest.raises(AvshardsError, match=r"was made anew after .* was opened"):
        opened.read(opened.manifest["key"][0].as_py())
