"""`Cache.webdataset`."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from zlib_ng.zlib_ng import crc32

from avshards.core.errors import AvshardsError
from avshards.core.storage import Location
from avshards.manifests.schema import with_columns
from avshards.manifests.store import write_manifest
from avshards.pipeline import open_cache
from avshards.pipeline.shards.sample_reader import DamagedSampleError
from avshards.pipeline.shards.sample_writer import tar_framing
from avshards.pipeline.shards.shard import write_shard
from support.caches import write_cache

KINDS = [{"label": "real"}, {"label": "fake", "method": "swap"}, {"label": "fake", "method": "lips"}]
# Eleven videos divide over neither two ranks nor three, and each shard of eight mixes the splits.
SPLITS = ["train", "test"] * 6 + ["train"] * 5
VIDEOS = [KINDS[number % 3] | {"split": split, "num_frames": 7} for number, split in enumerate(SPLITS)]


@pytest.fixture
def cache(tmp_path):
    # webdataset would expand the braces and the variable, and split at the colons.
    folder = tmp_path / "a {1..2} ${x}::b"
    write_cache(folder, VIDEOS)
    return open_cache(folder)


def keys_of(samples):
    return [sample["__key__"] for sample in samples]


def keys_in(cache, split):
    return sorted(row["key"] for row in cache.manifest.to_pylist() if row["split"] == split)


@pytest.mark.parametrize("storage", ["tmp_path", "s3"])
def test_stock_decoding_gives_the_stored_sample(storage, request):
    place = request.getfixturevalue(storage)
    write_cache(place, VIDEOS)
    cache = open_cache(place)
    samples = list(cache.webdataset(split="test").decode("rgb8"))
    assert sorted(keys_of(samples)) == keys_in(cache, "test")
    for sample in samples:
        stored = cache.read(sample["__key__"])
        frames = np.stack([sample[name] for name in sorted(sample) if name.startswith("face0.")])
        np.testing.assert_array_equal(frames, stored.frames)
        np.testing.assert_array_equal(sample["mel.npy"], stored.mel)
        assert Location.of(sample["__url__"]).exists()


def test_split_and_labels_are_the_manifests_of_today(cache):
    count = len(VIDEOS)
    statuses = ["no_face", *["ok"] * (count - 1)]
    changed = with_columns(cache.manifest, split=["val"] * count, identity=["ann"] * count, status=statuses)
    write_manifest(cache.location, changed)
    labels = [json.loads(sample["json"]) for sample in open_cache(cache.location).webdataset(split="val")]
    assert [(one["split"], one["identity"]) for one in labels] == [("val", "ann")] * (count - 1)


def test_a_protocol_and_a_condition_narrow_the_split(cache):
    def methods(**choice):
        return {json.loads(sample["json"])["method"] for sample in cache.webdataset(**choice)}

    assert methods(split="train", protocol="method:swap") == {None, "lips"}
    assert methods(split="test", protocol="method:swap") == {None, "swap"}
    assert methods(where="label = 'fake'") == {"swap", "lips"}


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"split": "val"}, "no row of the manifest matches .* see `avshards split`"),
        ({"split": "dev"}, "There is no split 'dev'"),
        ({"protocol": "method:morph"}, "There is no protocol"),
        ({"rank": 2, "world_size": 2}, "0 <= rank < world_size"),
        ({"rank": 1}, "give neither, or both"),
    ],
)
def test_a_bad_choice_is_refused_at_once(cache, choice, message):
    with pytest.raises(AvshardsError, match=message):
        cache.webdataset(**choice)


@pytest.mark.parametrize("world_size", [3, 13])
def test_ranks_are_equal_in_training_and_exact_in_evaluation(cache, world_size):
    def shares(**mode):
        return [
            keys_of(cache.webdataset(split="train", rank=rank, world_size=world_size, **mode))
            for rank in range(world_size)
        ]

    training = shares()
    assert {len(share) for share in training} == {-(-11 // world_size)}
    assert sorted({key for share in training for key in share}) == keys_in(cache, "train")
    assert sorted(key for share in shares(train=False) for key in share) == keys_in(cache, "train")


def test_torchruns_ranks_and_their_workers_share_out_the_videos(cache, monkeypatch):
    pipeline = cache.webdataset(split="train").to_tuple("__key__").batched(2)  # made before the ranks are known
    monkeypatch.setenv("WORLD_SIZE", "2")
    steps = []
    seen = Counter()
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        batches = list(DataLoader(pipeline, batch_size=None, num_workers=2))
        steps.append([len(keys) for (keys,) in batches])
        seen.update(key for (keys,) in batches for key in keys)
    assert steps[0] == steps[1]
    assert sorted(seen) == keys_in(cache, "train")
    assert seen.total() == 12


def test_every_rank_and_worker_trains_on_both_classes_though_shards_alternate_them(tmp_path):
    write_cache(tmp_path, [KINDS[number % 2] | {"split": "train", "num_frames": 1} for number in range(48)])
    for rank in range(2):
        torch.manual_seed(rank)
        whole_shares = open_cache(tmp_path).webdataset(split="train", rank=rank, world_size=2).listed(12)
        for samples in DataLoader(whole_shares, batch_size=None, num_workers=2):
            assert {json.loads(sample["json"])["label"] for sample in samples} == {"real", "fake"}


def test_a_copy_in_a_spawned_worker_keeps_its_rank(cache, monkeypatch):
    with monkeypatch.context() as in_group:
        in_group.setenv("RANK", "1")
        in_group.setenv("WORLD_SIZE", "2")
        sent = pickle.dumps(cache.webdataset(split="test"))
    assert keys_of(pickle.loads(sent)) == keys_of(cache.webdataset(split="test"))[1::2]


@pytest.mark.parametrize("workers", [0, 1])
def test_each_training_pass_has_a_new_order_that_torchs_seed_decides(cache, workers):
    loader = DataLoader(cache.webdataset(split="train"), batch_size=None, num_workers=workers)
    torch.manual_seed(0)
    first = keys_of(loader)
    second = keys_of(loader)
    torch.manual_seed(0)
    assert keys_of(loader) == first != second
    assert sorted(first) == sorted(second) == keys_in(cache, "train")


@pytest.mark.parametrize("damage", ["is cut short", "fails its checksum", "is missing"])
def test_damage_is_named_and_never_passed_over(cache, damage):
    row = cache.manifest.to_pylist()[3]
    shard = cache.location / "shards" / row["shard"]
    content = bytearray(shard.read_bytes())
    if damage == "is cut short":  # between two members, where a tar reader sees no fault
        shard.write_bytes(content[: row["sample_offset"]])
    elif damage == "fails its checksum":
        content[row["sample_offset"] + row["sample_bytes"] - 600] ^= 1
        shard.write_bytes(content)
    else:
        shard.delete()
    with pytest.raises(DamagedSampleError, match=damage):
        list(cache.webdataset())


def test_decoding_never_meets_a_pickle(tmp_path):
    manifest = write_cache(tmp_path, VIDEOS[:1])
    (row,) = manifest.to_pylist()
    content = pickle.dumps("unpickled")
    header, padding = tar_framing(f"{row['key']}.pyd", len(content))
    body = header + content + padding
    written = write_shard(Location.of(tmp_path) / "shards" / row["shard"], [(row, body)])
    place = {"sample_offset": written.sample_offsets, "sample_bytes": [len(body)], "sample_crc": [crc32(body)]}
    write_manifest(Location.of(tmp_path), with_columns(manifest, **place))
    (sample,) = open_cache(tmp_path).webdataset().decode()
    assert sample["json"]["label"] == "real"
    assert "pyd" not in sample
