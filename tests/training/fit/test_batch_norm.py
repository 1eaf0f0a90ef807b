import copy

import pytest
import torch
from torch import distributed, nn

from avshards.training.fit.batch_norm import sync_batch_norm


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize("traced", [False, True])
def test_on_one_rank_it_gives_torchs_gradients_and_statistics(one_rank, traced):
    torch.manual_seed(0)
    stock = nn.Sequential(nn.Conv3d(3, 8, 3, bias=False), nn.BatchNorm3d(8), nn.ReLU())
    synced = copy.deepcopy(stock)
    sync_batch_norm(synced)
    if traced:
        synced.compile(backend="aot_eager", fullgraph=True)
    video = torch.randn(2, 3, 4, 6, 6)
    for model in (stock, synced):
        model(video).square().mean().backward()
    torch.testing.assert_close(synced.state_dict(), stock.state_dict())
    torch.testing.assert_close(*([weight.grad for weight in model.parameters()] for model in (synced, stock)))
