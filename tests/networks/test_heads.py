import pytest
import torch

from support import learner_for, small_config


@pytest.mark.parametrize(("kind", "grown"), [("softplus", 0.6339), ("exp", 0.7418)])
@pytest.mark.parametrize("by_state", [False, True])
def test_the_std_starts_where_asked_and_follows_its_function(kind, grown, by_state):
    settings = {"policy.std": kind, "policy.init_std": 0.45, "policy.state_dependent_std": by_state}
    head = learner_for(small_config("Pendulum-v1", settings)).update.agent.policy_head
    assert head(torch.zeros(64)).std.item() == pytest.approx(0.45)
    (head.linear.bias if by_state else head.raw_std).data += 0.5
    assert head(torch.zeros(64)).std.item() == pytest.approx(grown, abs=0.03)
