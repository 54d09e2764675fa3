"""The maths against values and gradients from DeepMind's rlax and distrax."""

import json

import pytest
import torch

from given_policy import loss_of
from support import TESTS
from vmpo.algorithm.distributions import Gaussian
from vmpo.algorithm.popart import PopArt
from vmpo.algorithm.returns import lambda_returns

ORACLE = json.loads((TESTS / "fixtures" / "vmpo_math.json").read_text())


def cases(kind):
    return pytest.mark.parametrize("case", ORACLE[kind], ids=lambda case: case["name"])


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def assert_matches(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if isinstance(value, dict):
            assert_matches(actual[name], value)
        else:
            torch.testing.assert_close(
                actual[name].detach(),
                double(value),
                rtol=1e-5,
                atol=1e-5,
                msg=lambda text, name=name: f"{name}: {text}",
            )


@cases("loss")
@pytest.mark.parametrize("returns", ["batch", "round"])
def test_oracle_loss_and_gradients(case, returns):
    given = case["given"]
    leaves = {name: double(given[name]).requires_grad_() for name in case["expected"]["gradients"]}
    settings = {"loss.eps_eta": given["eps_eta"], "loss.top_fraction": given["top_fraction"]}
    settings |= {"loss.importance_weights": min(given["importance_weights"]) < 1, "loss.returns": returns}
    loss = loss_of(
        settings,
        double(given["advantages"]),
        leaves["eta"],
        leaves["log_probs"],
        kls=torch.stack([leaves["kl_mean"], leaves["kl_std"]]),
        alpha=torch.stack([leaves["alpha_mean"], leaves["alpha_std"]]),
        eps_alpha=double([given["eps_mean"], given["eps_std"]]),
        log_ratio=double(given["importance_weights"]).log(),
    )
    loss.total().backward()

    actual = {
        "weights": loss.psi[0],
        "temperature_loss": loss.terms["temperature"],
        "policy_loss": loss.terms["policy"],
    }
    actual["total_loss"] = loss.total() - loss.terms["value"]  # rlax leaves that to its caller
    assert_matches(actual | {"gradients": {name: leaf.grad for name, leaf in leaves.items()}}, case["expected"])


@cases("gaussian")
def test_oracle_gaussian(case):
    given = {name: double(value) for name, value in case["given"].items()}
    old, new = Gaussian(given["old_mean"], given["old_std"]), Gaussian(given["new_mean"], given["new_std"])
    kl_mean, kl_std = new.kl_from(old)
    actual = {"kl_mean": kl_mean, "kl_std": kl_std, "new_log_prob": new.log_prob(given["action"])}
    assert_matches(actual | {"new_entropy": new.entropy()}, case["expected"])


@cases("popart")
def test_oracle_popart(case):
    given = case["given"]
    head = PopArt(len(given["weight"]), given["step_size"], given["scale_min"], given["scale_max"]).double()
    state = {"weight": [given["weight"]], "bias": [given["bias"]], "updates": 0}
    state |= {"mean": given["mean"], "second_moment": given["second_moment"]}
    state["scale"] = (given["second_moment"] - given["mean"] ** 2) ** 0.5
    head.load_state_dict({name: torch.atleast_1d(double(value)) for name, value in state.items()})
    for targets, expected in zip(given["target_batches"], case["expected"], strict=True):
        valid = torch.ones(1, len(targets), dtype=torch.bool)
        head.update(double([targets]), valid, torch.zeros_like(valid, dtype=torch.long))
        actual = {"mean": head.mean[0], "scale": head.scale[0], "weight": head.weight[0], "bias": head.bias[0]}
        assert_matches(actual, expected)


@cases("returns")
def test_oracle_returns(case):
    given = case["given"]
    flags = torch.tensor(given["terminated"]), torch.tensor(given["truncated"])
    returns = lambda_returns(
        double(given["reward"]), double(given["next_value"]), *flags, given["gamma"], given["lambda"]
    )
    assert_matches({"returns": returns}, case["expected"])
