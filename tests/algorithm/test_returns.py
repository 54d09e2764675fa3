import torch
from hypothesis import given
from hypothesis import strategies as st

import vmpo
from vmpo.algorithm.interface import Steps
from vmpo.algorithm.returns import lambda_returns, values_and_returns, vtrace_targets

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


@given(seeds, st.integers(1, 20), st.floats(0, 1))
def test_vtrace_equals_its_definition_as_a_sum(seed, length, td_lambda):
    """Equation 1 of Espeholt et al. (2018), with the lambda of their remark 2."""
    torch.manual_seed(seed)
    (reward, log_ratio), values = torch.randn(2, length, 1).double(), torch.randn(length + 1, 1).double()
    terminated, valid = torch.rand(length, 1) < 0.1, torch.rand(length, 1) < 0.9
    rho, discount = log_ratio.exp().clamp(max=1), 0.9 * (~terminated).double()
    delta, expected = reward + discount * values[1:] - values[:-1], values[:-1].clone()
    for start in range(length):
        trace = 1.0
        for t in range(start, length):
            trace = trace * valid[t]
            expected[start] += trace * rho[t] * delta[t]
            trace = trace * discount[t] * td_lambda * rho[t]
    settings = vmpo.load_config(None, {"loss.vtrace": True, "loss.gamma": 0.9, "loss.td_lambda": td_lambda}).loss
    found = values_and_returns(Steps(None, None, reward, terminated, valid, None), values, log_ratio, settings)
    close(vtrace_targets(*found, log_ratio)[valid], expected[valid])


def test_terminated_and_truncated_at_once_does_not_bootstrap():
    both = torch.tensor([True, False])
    assert lambda_returns(torch.tensor([1.0, 500.0]), torch.tensor([70.0, 0.0]), both, both, 0.9, 1.0)[0] == 1
