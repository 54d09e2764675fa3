import torch
from hypothesis import given
from hypothesis import strategies as st

from vmpo.algorithm.returns import lambda_returns

seeds = st.integers(0, 2**31)
close = torch.testing.assert_close


@given(seeds, st.integers(1, 70), st.floats(0, 1), st.floats(0, 1))
def test_returns_equal_a_loop_over_time(seed, length, gamma, td_lambda):
    torch.manual_seed(seed)
    reward, value = torch.randn(2, length, 3, dtype=torch.float64)
    terminated, truncated = torch.rand(2, length, 3) < 0.1
    expected, following = torch.zeros_like(reward), value[-1]
    for t in reversed(range(length)):
        following = torch.where(truncated[t], value[t], (1 - td_lambda) * value[t] + td_lambda * following)
        following = expected[t] = reward[t] + gamma * following * ~terminated[t]
    close(lambda_returns(reward, value, terminated, truncated, gamma, td_lambda), expected)


def test_terminated_and_truncated_at_once_does_not_bootstrap():
    both = torch.tensor([True, False])
    assert lambda_returns(torch.tensor([1.0, 500.0]), torch.tensor([70.0, 0.0]), both, both, 0.9, 1.0)[0] == 1
