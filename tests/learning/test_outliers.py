from itertools import count

import numpy as np
import pytest

import vmpo
from awkward_envs import Glitch
from support import learner_for, newest, sampler_for, small_config, train_on, train_small
from vmpo.errors import RunError
from vmpo.policy.scoring import evaluate

LONGER = {"run.total_steps": 6000, "env.num_envs": 32, "batch.batch_size": 16, "batch.epochs": 4, "loss.eps_mean": 0.05}


def score(run):
    return evaluate(vmpo.load_policy(run), 50).summary()["return_mean"]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return score(train_small(tmp_path_factory.mktemp("clean"), "toy_envs:Marksman", LONGER))


@pytest.mark.parametrize("at", [5, 500], ids=["in the first round", "later"])
@pytest.mark.parametrize(
    ("part", "size", "message"),
    [("observation", 1e6, "observation[0] was 1e+06"), ("reward", -1e9, "reward was -1e+09")],
)
def test_one_outlier_is_logged_once_and_the_task_is_learnt(
    part, size, message, at, clean, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(Glitch, "steps", count())
    run = train_small(tmp_path, "awkward_envs:Glitch", LONGER, part=part, at=at, size=size)
    assert score(run) > clean - 0.03 > -0.25  # doing nothing scores -0.4
    assert caplog.text.count(message) == 1
    assert newest(run).learner["agent.vector.statistics.variance"][0] == pytest.approx(0.8**2 / 3, rel=0.2)


@pytest.fixture
def warmed():
    config = small_config("Pendulum-v1", {"batch.unroll_length": 32})
    learner, sampler = learner_for(config), sampler_for(config)
    for _ in range(3):
        assert not train_on(learner, sampler.sample(0)[1]).outliers
    return learner, sampler.sample(0)[1]


def test_a_change_of_scale_in_all_the_steps_is_followed_at_once(warmed):
    learner, unrolls = warmed
    report = train_on(learner, unrolls._replace(vector=1e6 * unrolls.vector, reward=1e6 * unrolls.reward))
    assert not report.outliers
    assert report.metrics["popart/scale"] > 1e6
    assert learner.update.agent.vector.statistics.variance.min() > 1e10


def test_a_rare_large_value_that_keeps_coming_is_let_through_in_the_end(warmed):
    learner, unrolls = warmed
    unrolls.reward[-1, 0], unrolls.vector[3, 0, 0] = 1e7, 1e4
    reported = [sorted(train_on(learner, unrolls).outliers) for _ in range(40)]
    assert reported[:5] == [["observation", "reward"]] + [["observation"]] * 4
    assert not any(reported[-5:])
    assert learner.update.agent.value_head.scale > 1e5


def test_a_rare_disaster_in_short_episodes_is_weighed_in_full_from_the_first():
    config = small_config("toy_envs:Constant", {"batch.unroll_length": 100}, length=1)
    learner, unrolls = learner_for(config), sampler_for(config).sample(0)[1]
    unrolls.reward[0, 0] = -1e5
    assert max(train_on(learner, unrolls).metrics["popart/mean"] for _ in range(8)) < -100


@pytest.mark.parametrize("resumed", [False, True])
def test_the_values_recover_from_one_outlier_reward_within_four_rounds(resumed, warmed):
    learner, unrolls = warmed
    usual, spiked = train_on(learner, unrolls).metrics, unrolls._replace(reward=unrolls.reward.copy())
    spiked.reward[5, 0] = 1e9
    assert train_on(learner, spiked).metrics["popart/scale"] > 1e6
    if resumed:
        learner = learner_for(learner.config, learner.state(), learner.version)
    after = [train_on(learner, unrolls).metrics for _ in range(4)][-1]
    assert (after["popart/scale"], after["loss/value"]) == pytest.approx(
        (usual["popart/scale"], usual["loss/value"]), rel=0.5
    )


@pytest.mark.slow
def test_a_rare_jackpot_is_learnt(tmp_path):
    settings = {"env.id": "misleading_envs:Lottery", "cluster.backend": "inline", "run.total_steps": 200_000}
    policy = vmpo.load_policy(vmpo.train(vmpo.load_config(None, settings | {"run.dir": tmp_path}), quiet=True))
    assert policy.act(np.zeros(1))[0] == 1


def test_a_sparse_tasks_first_prize_is_not_an_outlier():
    config = small_config("toy_envs:Constant")
    learner, unrolls = learner_for(config), sampler_for(config).sample(0)[1]
    train_on(learner, unrolls := unrolls._replace(reward=np.zeros_like(unrolls.reward)))
    unrolls.reward[4, 2] = 1000
    assert not train_on(learner, unrolls).outliers


def test_rewards_too_large_to_train_on_are_named(tmp_path):
    with pytest.raises(RunError, match=r"a reward of size [\d.]+e\+3\d") as raised:
        train_small(tmp_path, "toy_envs:Marksman", stake=1e35)
    assert "learner.lr" not in str(raised.value)
