import math
from importlib import import_module

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from support import as_batch, learner_for, sampler_for, small_config
from vmpo.config import PolicyConfig
from vmpo.config.schema import CORES
from vmpo.networks.cores import Core

every_core = pytest.mark.parametrize("kind", CORES[1:])


def core_of(kind, layers):
    """With 3 inputs and 4 outputs."""
    config = PolicyConfig(core_size=4, core_layers=layers)
    return import_module(f"vmpo.networks.cores.{kind}").make_core(3, config)


@every_core
@given(st.integers(0, 2**31), st.integers(1, 24), st.integers(1, 3), st.sampled_from([0.0, 0.1, 0.3, 0.5, 1.0]))
def test_one_pass_equals_step_by_step_in_outputs_and_gradients(kind, seed, length, layers, reset_chance):
    torch.manual_seed(seed)
    core, first = core_of(kind, layers).double(), torch.rand(length, 5) < reset_chance
    inputs = torch.randn(length, 5, 3, dtype=torch.float64, requires_grad=True)
    state, direction = torch.randn_like(core.first_state(5)), torch.randn(length, 5, core.width).double()
    outputs = core.unroll(inputs, first, state), Core.unroll(core, inputs, first, state)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, [inputs, *core.parameters()], direction) for each in outputs)
    )


@every_core
def test_no_gradient_crosses_a_reset(kind):
    core, first = core_of(kind, 2), (torch.arange(6) == 3)[:, None]
    inputs, state = torch.randn(6, 1, 3, requires_grad=True), torch.randn_like(core.first_state(1), requires_grad=True)
    core.unroll(inputs, first, state)[3:].sum().backward()
    assert inputs.grad[3:].all()
    assert not inputs.grad[:3].any()
    assert not state.grad.any()


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_the_rnn_is_called_once_when_each_env_resets_once(kind):
    core, calls = core_of(kind, 1), []
    core.rnn.register_forward_hook(lambda *_: calls.append(1))
    core.unroll(torch.randn(40, 40, 3), torch.eye(40, dtype=torch.bool), core.first_state(40))
    assert calls == [1]


@given(st.integers(0, 2**31), st.integers(1, 64), st.integers(1, 32), st.floats(0, 1))
@example(0, 64, 32, 1.0)
def test_the_rnn_sees_at_most_twice_the_rows_in_a_few_calls(seed, length, count, reset_chance):
    torch.manual_seed(seed)
    core, first, rows = core_of("gru", 1), torch.rand(length, count) < reset_chance, []
    first[:, 0] = False  # one long episode among short ones is the worst case
    core.rnn.register_forward_hook(lambda _, inputs, __: rows.append(inputs[0][..., 0].numel()))
    core.unroll(torch.randn(length, count, 3), first, core.first_state(count))
    assert sum(rows) <= 2 * first.numel()
    assert len(rows) <= 1 + math.log2(first.numel())


@every_core
def test_the_extra_row_has_the_value_of_the_next_unrolls_first(kind):
    settings = {"policy.core": kind, "policy.core_layers": 2, "popart.warm_start": False}
    config = small_config("Pendulum-v1", settings, max_episode_steps=11)
    sampler, agent = sampler_for(config, stagger=True), learner_for(config).update.agent
    batches = [as_batch(sampler.sample(0)[1]) for _ in range(3)]
    values = [agent.value_head.normalised_value(agent(batch.inputs)[1], batch.steps.task) for batch in batches]
    for index in (1, 2):
        real = batches[index].steps.valid[0] & batches[index - 1].steps.valid[-1]  # after a reset the row is unused
        assert real.sum() > 4
        torch.testing.assert_close(values[index - 1][-1, real], values[index][0, real])
