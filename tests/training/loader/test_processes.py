"""The loader in other processes than the one that made it."""

import multiprocessing
import pickle

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

from avshards.core.errors import AvshardsError
from avshards.training import clip_loader
from support.caches import write_cache
from support.object_server import serving

VIDEOS = 24
PATIENCE_S = 30


@pytest.fixture
def loader(tmp_path):
    write_cache(tmp_path, [{"num_frames": 16}] * VIDEOS, crop_size=128)
    return clip_loader(tmp_path, batch_size=4, workers=2, step=1, frame_size=48, sample_rate=8000)


class Wrapped(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


def keys_of(batches):
    return [key for batch in batches for key in batch["key"]]


def succeeds_in_fork(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(PATIENCE_S)
    child.kill()
    return child.exitcode == 0


def assert_children_make_their_own_passes(loader):
    expected = keys_of(loader)

    def check():
        assert keys_of(loader) == expected

    for _ in range(5):
        batches = iter(loader)
        first = next(batches)
        assert succeeds_in_fork(check)
        assert keys_of([first, *batches]) == expected


def test_a_child_forked_while_threads_work_makes_a_pass_of_its_own(loader):
    assert_children_make_their_own_passes(loader)


def test_a_child_forked_during_requests_to_s3_makes_a_pass_of_its_own(tmp_path):
    write_cache(tmp_path / "bucket/cache", [{"num_frames": 16}] * 12, per_shard=2)
    with serving(tmp_path):
        loader = clip_loader("s3://bucket/cache", batch_size=1, workers=2, frames=4, step=1)
        assert_children_make_their_own_passes(loader)


def test_a_child_is_refused_its_parents_pass_and_can_resume_it(loader):
    expected = keys_of(loader)
    batches = iter(loader)
    next(batches)

    def check():
        with pytest.raises(AvshardsError, match="began before the process forked"):
            next(batches)
        loader.load_state_dict(loader.state_dict())
        assert keys_of(loader) == expected[4:]

    assert succeeds_in_fork(check)


def test_a_pickled_loader_gives_the_same_batches(loader):
    first = next(iter(loader))
    assert torch.equal(next(iter(pickle.loads(pickle.dumps(loader))))["video"], first["video"])


def test_a_dataloader_is_right_without_workers_and_refused_with_them(loader):
    assert keys_of(DataLoader(Wrapped(loader), batch_size=None)) == keys_of(loader)
    for wrong in (DataLoader(Wrapped(loader), batch_size=None, num_workers=2), DataLoader(loader)):
        with pytest.raises(AvshardsError, match="cannot run in a DataLoader"):
            list(wrong)
