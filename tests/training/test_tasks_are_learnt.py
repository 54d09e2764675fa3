"""Tiny tasks with known answers, on the default settings."""

import gymnasium
import numpy as np
import onnxruntime
import pytest

import vmpo
from support import lines_of, train_small
from toy_envs import REPLIES, SIGNS, Recall
from vmpo.policy.export import export
from vmpo.policy.scoring import evaluate
from vmpo.policy.video import film

CARTPOLE_SOLVED = gymnasium.spec("CartPole-v1").reward_threshold


def learn(folder, env, steps, settings=None, **kwargs):
    keys = {"env.id": env, "env.kwargs": kwargs, "run.total_steps": steps, "run.dir": folder}
    config = vmpo.load_config(None, keys | {"cluster.backend": "inline"} | (settings or {}))
    return vmpo.load_policy(vmpo.train(config, quiet=True))


def mean_return(policy, episodes=50):
    return evaluate(policy, episodes).summary()["return_mean"]


@pytest.mark.parametrize("sign", [pytest.param(each, marks=[pytest.mark.slow] * ("pixels" in each)) for each in SIGNS])
def test_each_kind_of_observation_is_learnt(sign, tmp_path):
    shared = {"policy.shared": sign == "pixels"}
    assert mean_return(learn(tmp_path, "toy_envs:Quiz", 30_000, shared, sign=sign)) > 0.95


@pytest.mark.parametrize("reply", REPLIES)
def test_each_kind_of_action_is_learnt(reply, tmp_path):
    assert mean_return(learn(tmp_path, "toy_envs:Quiz", 40_000, {"run.seed": 1}, reply=reply)) > 0.95


@pytest.mark.parametrize(("scale", "offset"), [(5000, 0), (1e-4, 0), (1, 500), (-1, 0)])
def test_any_scale_of_reward_is_learnt(scale, offset, tmp_path):
    policy = learn(tmp_path, "toy_envs:Quiz", 30_000, scale=scale, offset=offset, questions=1 if offset else 10)
    share_right = (mean_return(policy) - offset) / scale
    assert share_right == pytest.approx(
        float(scale > 0), abs=0.05
    )  # the control: punished for it, it learns to be wrong


@pytest.mark.slow
def test_a_bet_that_loses_on_average_is_left_alone(tmp_path):
    def refuses(seed):
        policy = learn(tmp_path / str(seed), "toy_envs:Gamble", 100_000, {"run.seed": seed})
        return policy.act(np.ones(1))[0] == 0

    # About one seed in six is unlucky, and which depends on the CPU. At an eps_eta of 0.01 every seed takes the bet.
    assert sum(map(refuses, range(6))) >= 4


def test_the_papers_loss_learns_too(tmp_path):
    paper = {"loss.centred": False, "loss.top_fraction": 0.5, "loss.td_lambda": 1, "loss.returns": "batch"}
    assert mean_return(learn(tmp_path, "toy_envs:Quiz", 40_000, paper | {"loss.gamma": 0.5})) > 0.95


@pytest.mark.parametrize(("end", "low", "high"), [("max_episode_steps", 9.7, 10.3), ("length", 1, 4.1)])
def test_a_time_limit_is_not_death(end, low, high, tmp_path):
    settings = {"loss.gamma": 0.9, "run.total_steps": 12_000, "learner.lr": 0.01, "batch.epochs": 2}
    policy = vmpo.load_policy(train_small(tmp_path, "toy_envs:Constant", settings, **{end: 5}))
    assert low < policy.value(np.ones(1)) < high


def play(act, seed):
    env, state, ended = Recall(delay=4), None, False
    observation, _ = env.reset(seed=seed)
    while not ended:
        action, state = act(observation, state)
        observation, reward, ended, _, _ = env.step(action)
    return reward


@pytest.mark.parametrize("core", ["lstm", pytest.param("gru", marks=pytest.mark.slow)])
def test_a_memory_task_is_solved_and_scores_the_same_in_eval_act_video_and_export(core, tmp_path):
    policy = learn(tmp_path / "run", "toy_envs:Recall", 50_000, {"policy.core": core}, delay=4)
    export(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")

    def exported(observation, state):
        state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32) if state is None else state
        actions, state = session.run(None, {"observations": observation[None], "state": state})
        return actions[0], state

    assert mean_return(policy, 100) == 1
    for seed in range(12):
        assert play(policy.act, seed) == play(exported, seed) == film(policy, tmp_path / "video.gif", seed) == 1


def test_without_a_core_the_memory_task_stays_at_chance(tmp_path):
    assert mean_return(learn(tmp_path, "toy_envs:Recall", 50_000, delay=4), 400) == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_cartpole_is_solved_on_ray(mode, start, tmp_path):
    flags = ["--env.id", "CartPole-v1", "--run.total_steps", 4e5, "--sync.mode", mode, "--cluster.samplers", 2]
    assert start("train", *flags, "--eval.every_steps", 4e4, "--run.dir", "run").wait() == 0
    assert mean_return(vmpo.load_policy(tmp_path / "run")) >= CARTPOLE_SOLVED


@pytest.mark.slow
def test_cartpole_stays_solved_on_stale_data(tmp_path):
    def stays_solved(seed):
        settings = {"sync.mode": "async", "cluster.samplers": 2, "eval.every_steps": 20_000, "run.seed": seed}
        unscheduled = {"learner.final_lr_fraction": 1, "loss.final_eps_fraction": 1}  # as early in a long run
        learn(run := tmp_path / str(seed), "CartPole-v1", 120_000, settings | unscheduled)
        solved = [line["eval/return"] >= CARTPOLE_SOLVED for line in lines_of(run) if "eval/return" in line]
        return solved[-1] and solved == sorted(solved)

    # Another CPU rounds differently, and now and then a run does fall back.
    assert sum(map(stays_solved, range(5, 11))) >= 4


@pytest.mark.slow
def test_pendulum_stays_up_on_stale_data(tmp_path):
    def late_return(seed):
        settings = {"sync.mode": "async", "cluster.samplers": 2, "eval.every_steps": 25_000, "run.seed": seed}
        precise = {"eval.episodes": 32}  # where a pendulum starts moves its return by hundreds
        learn(run := tmp_path / str(seed), "Pendulum-v1", 350_000, settings | precise)
        return np.mean([line["eval/return"] for line in lines_of(run) if "eval/return" in line][-5:])

    assert np.median([late_return(seed) for seed in range(3)]) > -250
