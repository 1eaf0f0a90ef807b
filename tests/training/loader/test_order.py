"""Which clips come when: on any number of ranks and workers, and after a resume."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avshards.core.errors import AvshardsError
from avshards.training import clip_loader
from avshards.training.loader.order import share_of, step_ends
from support.caches import write_cache

SHORT = {"frames": 2, "step": 2}


def videos(count, **columns):
    return [{"split": "train", "label": "real", "num_frames": 12, **columns}] * count


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    write_cache(folder, videos(23), crop_size=16, per_shard=5)
    return folder


def clips(batches):
    return [clip for batch in batches for clip in zip(batch["key"], batch["start_frame"].tolist(), strict=True)]


def on_ranks(cache, world_size, **options):
    options = {"split": "train", **SHORT, **options}
    return [clip_loader(cache, rank=rank, world_size=world_size, **options) for rank in range(world_size)]


def together(loaders):
    """Fails unless the ranks take equal steps."""
    return clips(batch for step in zip(*loaders, strict=True) for batch in step)


@pytest.mark.parametrize("batch_size", [1, 2, 4, 16])
def test_uneven_shards_on_two_ranks_with_two_workers(tmp_path, batch_size):
    sizes, keys = {"a": 5, "b": 3, "c": 1}, []
    for name, count in sizes.items():
        listed = [video | {"path": f"{name}{number}.mp4"} for number, video in enumerate(videos(count))]
        keys += write_cache(tmp_path / name, listed, crop_size=16)["key"].to_pylist()
    caches = [tmp_path / name for name in sizes]

    training = on_ranks(caches, 2, batch_size=batch_size, workers=2)
    assert {key for key, _ in together(training)} == set(keys)
    assert all(batch["key"] for loader in training for batch in loader)
    assert len(training[0]) == len(training[1]) == len(list(training[1]))
    evaluation = on_ranks(caches, 2, batch_size=batch_size, workers=2, train=False)
    assert sorted(together(evaluation)) == sorted((key, 0) for key in keys)


@pytest.mark.parametrize(("world_size", "batch_size", "workers"), [(1, 6, 0), (2, 3, 1), (3, 2, 4), (4, 5, 2)])
def test_order_is_the_same_whatever_the_ranks_and_workers(cache, world_size, batch_size, workers):
    expected = together(on_ranks(cache, 1, batch_size=23))
    assert together(on_ranks(cache, world_size, batch_size=batch_size, workers=workers)) == expected
    assert len({key for key, _ in expected}) == 23


def test_seed_and_epoch_decide_the_order(cache):
    (loader,), (again,), (other,) = on_ranks(cache, 1), on_ranks(cache, 1), on_ranks(cache, 1, seed=1)
    first, second = clips(loader), clips(loader)
    again.set_epoch(1)
    assert clips(again) == second != first != clips(other)


def test_a_pass_cut_short_is_followed_by_the_next_epoch(cache):
    (loader,) = on_ranks(cache, 1, batch_size=4)
    assert next(iter(loader))["key"] != next(iter(loader))["key"]
    assert loader.epoch == 1


@pytest.mark.parametrize("steps", [0, 2, 4])
@pytest.mark.parametrize(("world_size", "batch_size"), [(3, 2), (2, 3), (1, 4)])
def test_resume_gives_the_order_of_an_unbroken_run(cache, steps, world_size, batch_size):
    unbroken = on_ranks(cache, 3, batch_size=2, seed=7)
    expected = together(unbroken) + together(unbroken)
    before = on_ranks(cache, 3, batch_size=2, seed=7)
    done = clips(batch for _, *step in zip(range(steps), *before, strict=False) for batch in step)
    states = [json.loads(json.dumps(loader.state_dict())) for loader in before]
    assert states[0] == states[1] == states[2]

    after = on_ranks(cache, world_size, batch_size=batch_size)
    for loader in after:
        loader.load_state_dict(states[0])
        loader.set_epoch(0)
    assert done + together(after) + together(after) == expected


def test_an_iterator_that_is_never_advanced_does_not_lose_a_loaded_place(cache):
    (loader,), (resumed,) = on_ranks(cache, 1, batch_size=4), on_ranks(cache, 1, batch_size=4)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    iter(resumed)  # as code does that checks whether it was given an iterable
    assert clips(resumed) == clips(batches)


def test_an_earlier_pass_does_not_move_the_place_of_a_later_one(cache):
    (loader,), (undisturbed,) = on_ranks(cache, 1, batch_size=4), on_ranks(cache, 1, batch_size=4)
    earlier = iter(loader)
    next(earlier)
    later = iter(loader)
    list(earlier)
    undisturbed.set_epoch(1)
    assert loader.state_dict() == undisturbed.state_dict()
    assert clips(later) == clips(undisturbed)


def test_a_state_saved_between_epochs_starts_the_next(cache):
    (loader,), (resumed,) = on_ranks(cache, 1), on_ranks(cache, 1)
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert clips(resumed) == clips(loader) != []


def test_a_state_for_other_videos_or_of_another_version_is_refused(cache):
    (loader,), (fewer,) = on_ranks(cache, 1), on_ranks(cache, 1, where="path <> '3.mp4'")
    with pytest.raises(AvshardsError, match="for other videos"):
        fewer.load_state_dict(loader.state_dict())
    with pytest.raises(AvshardsError, match="has version 99"):
        loader.load_state_dict(loader.state_dict() | {"version": 99})


def test_balanced_batches_from_5_real_and_210_fake(tmp_path):
    write_cache(tmp_path, videos(5, num_frames=1) + videos(210, label="fake", num_frames=1), crop_size=16, per_shard=99)
    batches = [batch for loader in on_ranks(tmp_path, 2, batch_size=6, balance=True) for batch in loader]
    assert all(batch["label"].float().mean() == 0.5 for batch in batches)
    assert Counter(Counter(key for key, _ in clips(batches)).values()) == {1: 210, 42: 5}


def test_balance_needs_both_classes(cache):
    with pytest.raises(AvshardsError, match="all 23 videos are real"):
        on_ranks(cache, 1, balance=True)


def test_drop_last_keeps_only_full_steps(cache):
    assert [len(batch["key"]) for batch in on_ranks(cache, 2, batch_size=4, drop_last=True)[1]] == [4, 4]


@given(st.integers(0, 40), st.integers(0, 90), st.integers(1, 9), st.integers(1, 9))
def test_steps_deal_each_position_once(start, left, batch_size, world_size):
    ends = step_ends(start, start + left, batch_size=batch_size, world_size=world_size, drop_last=False)
    shares = [
        share_of(first, end, rank=rank, world_size=world_size)
        for first, end in zip([start, *ends], ends, strict=False)
        for rank in range(world_size)
    ]
    np.testing.assert_array_equal([position for share in shares for position in share], range(start, start + left))
    assert all(len(share) <= batch_size for share in shares)
    if batch_size > 1 and left >= world_size:
        assert all(shares)
