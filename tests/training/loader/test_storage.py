"""Reading from disks and S3, sound or not."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from avshards.core import storage
from avshards.core.errors import AvshardsError
from avshards.manifests.store import read_manifest
from avshards.training import clip_loader
from support.caches import write_cache
from support.object_server import serving


def write(place):
    frames = np.random.default_rng(0).integers(0, 256, (100, 48, 48, 3), np.uint8)
    videos = [{"split": split, "tracks": [frames]} for split in ["train"] * 4 + ["test"] * 2]
    write_cache(place, videos, crop_size=48, image_format="jpeg", per_shard=2)
    return place


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "RETRY_DELAYS_S", (0, 0, 0))
    return write(tmp_path / "cache")


def batch_of(cache, **options):
    (batch,) = clip_loader(cache, split="train", **options)
    return batch


def assert_same(one, other):
    assert one["key"] == other["key"]
    assert all(torch.equal(one[name], other[name]) for name in one if name != "key")


def test_s3_gives_the_batches_of_a_local_cache(cache, s3):
    assert_same(batch_of(write(f"{s3}/cache")), batch_of(cache))


@pytest.mark.parametrize("options", [{}, {"sample_rate": 8000}], ids=["stored", "resampled"])
def test_a_clip_costs_three_requests_and_a_shard_is_opened_once(cache, options):
    with serving(cache.parent) as server:
        loader = clip_loader("s3://cache", split="train", **options)
        server.requests.clear()
        for _ in range(2):
            list(loader)
    assert sorted(method for method, *_ in server.requests) == ["GET"] * (2 * 4 * 3) + ["HEAD"] * 2
    assert not any("000004.tar" in path for _, path, _ in server.requests), "the test split's shard"
    read = sum(size for method, _, size in server.requests if method == "GET")
    assert read / 8 < 0.4 * read_manifest(cache)["sample_bytes"][0].as_py()


@pytest.mark.parametrize("fault", ["dropped", "short"])
def test_a_response_cut_short_is_retried(cache, fault):
    with serving(cache.parent) as server:
        server.faults = [None, fault, None, None, None, fault, None, None, None, None, fault]
        assert_same(batch_of("s3://cache"), batch_of(cache))
        assert not server.faults


def test_storage_that_keeps_refusing_is_an_error_that_names_the_sample(cache):
    key = read_manifest(cache)["key"][0].as_py()
    with serving(cache.parent) as server, pytest.raises(AvshardsError, match=f"Cannot read sample {key} from s3://"):
        server.faults = ["refused"] * 99
        batch_of("s3://cache", keys=[key])


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("index.safetensors", "the index fails its checksum"),
        ("mel.npy", "the mel fails its checksum"),
        ("face0.000005.jpg", "frame 5 fails its checksum"),
        ("truncated", "is cut short"),
        ("deleted", "is missing"),
    ],
)
def test_a_damaged_sample_is_an_error_that_names_it(cache, damage, cause, remote):
    row, shard = read_manifest(cache).to_pylist()[1], cache / "shards/000000.tar"
    content = bytearray(shard.read_bytes())
    if damage == "truncated":
        shard.write_bytes(content[: row["sample_offset"] + 9000])
    elif damage == "deleted":
        shard.unlink()
    else:
        content[content.index(f"{row['key']}.{damage}".encode()) + 900] ^= 1
        shard.write_bytes(content)
    with serving(cache.parent), pytest.raises(AvshardsError, match=f"Sample {row['key']} is damaged: .*{cause}"):
        batch_of("s3://cache" if remote else cache, keys=[row["key"]], jitter=False)


def test_two_jobs_share_a_cache_and_write_nothing(cache):
    def listing():
        return {path: path.stat().st_mtime_ns for path in [cache, *cache.rglob("*")]}

    for path in listing():
        path.chmod(0o555)
    before = listing()
    with ThreadPoolExecutor(2) as jobs:
        assert_same(*jobs.map(batch_of, [cache] * 2))
    assert listing() == before


def test_loading_imports_neither_ray_nor_pyav_and_an_unfinished_pass_lets_python_exit(cache):
    program = f"""
import sys
from avshards.training import clip_loader
batches = iter(clip_loader({str(cache)!r}, split="train", batch_size=1))
next(batches)
print(sorted(sys.modules.keys() & {{"ray", "av", "torch"}}))
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "['torch']\n", "")
