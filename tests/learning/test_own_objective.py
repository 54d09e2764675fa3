import numpy as np
import pytest
import torch

import vmpo
from own_parts import CALLS, Holding
from support import as_batch, learner_for, lines_of, sampler_for, small_config, train_on, train_small
from vmpo.errors import InputError
from vmpo.learning.target import freeze

NO_SKIPS = {"popart.warm_start": False}


def test_a_term_of_ones_own_is_learnt_and_logged_and_the_policy_loads_without_it(tmp_path, monkeypatch):
    settings = {
        "loss.objective": "own_parts:Leftward",
        "loss.eps_categorical": 1,
        "learner.lr": 0.03,
        "run.total_steps": 1000,
    }
    lines = lines_of(run := train_small(tmp_path, settings=settings | NO_SKIPS))
    assert lines[0]["loss/left"] == pytest.approx(10 * np.log(2), rel=0.1)
    assert lines[-1]["loss/left"] < 1
    terms = [value for key, value in lines[-1].items() if key.startswith("loss/") and key != "loss/total"]
    assert lines[-1]["loss/total"] == pytest.approx(sum(terms), abs=1e-5)
    monkeypatch.delattr("own_parts.Leftward")
    assert vmpo.load_policy(run).act(np.zeros(4))[0] == 0


def test_a_network_that_the_loss_leaves_out_stands_still():
    config = small_config(settings={"loss.objective": "own_parts.NoCritic"} | NO_SKIPS)
    learner = learner_for(config)
    before = learner.state()
    train_on(learner, sampler_for(config).sample(0)[1])
    moved = {name.split(".")[1] for name, now in learner.state().items() if not torch.equal(now, before[name])}
    assert "policy_tower" in moved
    assert "value_tower" not in moved


def test_what_an_objective_holds_moves_with_the_learner_and_is_not_saved():
    config = small_config(settings={"loss.objective": "own_parts:Holding"})
    update, batch = learner_for(config).update.to("meta"), as_batch(sampler_for(config).sample(0)[1], "meta")
    assert update(batch, freeze(update.agent, batch, config, part_size=3))["loss/held"].is_meta
    assert update.objective.teachers[0].weight.is_meta
    assert update.objective.calls is CALLS
    assert not Holding.OF_THE_CLASS.is_meta  # what others share is left alone
    assert update.state_dict().keys() == learner_for(small_config()).update.state_dict().keys()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("toy_envs:Constant", "subclass of vmpo.Objective"),
        ("own_parts:Missing", "has no 'Missing'"),
        ("own_parts:Learning", "'probe', which would be neither trained"),
        ("own_parts:Unreduced", r"'spread' has shape \(1, 32\)"),
        ("own_parts:Forgetful", "gave a NoneType"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_folder_free(path, message, tmp_path):
    with pytest.raises(InputError, match=f"loss.objective.*{message}"):
        train_small(tmp_path / "run", settings={"loss.objective": path})
    assert not (tmp_path / "run").exists()


def test_the_entropy_bonus_widens_a_policy(tmp_path):
    usual, wide = (
        lines_of(train_small(tmp_path / str(weight), "Pendulum-v1", {"loss.entropy": weight})) for weight in (0, 3)
    )
    assert "loss/entropy" not in usual[0]
    assert wide[0]["loss/entropy"] == pytest.approx(-3 * wide[0]["policy/entropy"], rel=0.01)
    assert all(np.diff([line["policy/std"] for line in wide]) > 0)
    assert wide[-1]["policy/std"] > usual[-1]["policy/std"]
