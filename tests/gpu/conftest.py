"""Tests that need a GPU. Those that can also run on the CPU do so among the slow tests, so that they cannot rot."""

import pytest
import torch

from avshards.training.ranks import Rank
from support.steps import take_steps


@pytest.fixture(
    scope="session",
    params=[pytest.param("cuda:0", marks=pytest.mark.gpu), pytest.param("cpu", marks=pytest.mark.slow)],
)
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def steps_on_one_cpu():
    return take_steps(Rank(0, 1, torch.device("cpu"), 0))
