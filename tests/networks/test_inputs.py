import torch
from hypothesis import given
from hypothesis import strategies as st

from vmpo.networks.inputs import RunningStatistics

seeds = st.integers(0, 2**31)
close = torch.testing.assert_close


@given(seeds)
def test_running_statistics_equal_those_of_all_real_rows(seed):
    torch.manual_seed(seed)
    values, valid = 1e4 + torch.randn(40, 3), torch.rand(40) < 0.7
    statistics = RunningStatistics(3, 1e-12)
    for part in torch.arange(40).split([1, 9, 30]):
        statistics.update(values[part], valid[part])
    real = values[valid].double()
    assert statistics.count == len(real)
    close((statistics.mean, statistics.variance), (real.mean(0), real.var(0, correction=0)))
