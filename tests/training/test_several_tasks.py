"""`env.tasks`, from the config to a trained policy."""

import json

import numpy as np
import pytest

import vmpo
from support import last_line, latest, sampler_for, small_config, small_flags, train_small, whole_episodes
from vmpo.cli import main
from vmpo.envs.probe import probe
from vmpo.errors import InputError, RunError
from vmpo.policy.scoring import evaluate
from vmpo.roles.sampler import Sampler
from vmpo.training.launch import resume

SMALL, LARGE = {"name": "small"}, {"name": "large", "kwargs": {"side": -1, "stake": 1000}}
SHORT_AND_LONG = [{"name": "short", "kwargs": {"length": 2}}, {"name": "lóng, [b]", "kwargs": {"length": 5}}]


def test_a_task_with_small_rewards_is_learnt_beside_one_with_large(tmp_path):
    keys = {"env.id": "toy_envs:Marksman", "env.tasks": [SMALL, LARGE], "cluster.backend": "inline"}
    run = vmpo.train(vmpo.load_config(None, keys | {"run.total_steps": 40_000, "run.dir": tmp_path}), quiet=True)
    policy, line = vmpo.load_policy(run), last_line(run)
    scores = evaluate(policy, 200).summary()["tasks"]
    assert scores["small"]["return_mean"] > -0.15
    assert scores["large"]["return_mean"] > -150
    assert 500 < line["popart/scale/large"] / line["popart/scale/small"] < 2000
    for name, side in (("small", 1), ("large", -1)):
        assert policy.value(np.array([0.2, side]), task=name) == pytest.approx(line[f"episode/return/{name}"], rel=0.4)


def test_a_task_adds_to_what_env_says_for_all():
    own = {"name": "b", "id": "Other-v0", "kwargs": {"x": 3}, "wrappers": "own.W"}
    settings = {"env.wrappers": "shared.W", "env.tasks": [{"name": "a"}, own]}
    tasks = small_config("Base-v0", settings, x=1, y=2).env.each_task()
    assert [(task.id, task.kwargs, [each.path for each in task.wrappers]) for task in tasks] == [
        ("Base-v0", {"x": 1, "y": 2}, ["shared.W"]),
        ("Other-v0", {"x": 3, "y": 2}, ["own.W", "shared.W"]),
    ]


@pytest.mark.parametrize("sizes", [[1, 1, 2], [7], [4, 5]])
def test_envs_take_the_tasks_in_turn_across_groups_and_samplers(sizes):
    tasks = [{"name": str(side), "kwargs": {"side": side, "stake": 100**side}} for side in range(3)]
    config = small_config("toy_envs:Marksman", {"env.tasks": tasks})
    sampler = Sampler(config, probe(config.env), sizes, np.random.SeedSequence(0), first_env=5)
    played = []
    for group in range(len(sizes)):
        report, unrolls = sampler.sample(group)
        assert unrolls.vector[0, :, 1].tolist() == unrolls.task[0].tolist()
        played += unrolls.task[0].tolist()
        assert report.endings.keys() == set(unrolls.task[0])
        for task in report.endings:
            own = unrolls.task[0] == task
            assert whole_episodes(report, task)[:2] == pytest.approx((4 * own.sum(), unrolls.reward[:, own].sum()))
    assert played == [(5 + env) % 3 for env in range(sum(sizes))]


def test_a_sound_task_does_not_hide_one_whose_episodes_fault(tmp_path):
    tasks = [
        {"name": "sound", "kwargs": {"length": 1}},
        {"name": "broken", "kwargs": {"fault": "reward", "at": 6, "every": 1}},
    ]
    with pytest.raises(RunError, match=r"most episodes fault: .* in broken"):
        train_small(tmp_path, "toy_envs:Counter", {"env.tasks": tasks})


def test_each_task_keeps_its_own_time_limit_and_physics():
    tasks = [{"name": "lanes", "kwargs": {"max_episode_steps": 2}}]
    clip = {"path": "gymnasium.wrappers.ClipReward", "kwargs": {"max_reward": -50}}
    tasks += [{"name": "plain", "kwargs": {"max_episode_steps": 3}, "wrappers": clip}]
    unrolls = sampler_for(small_config("Hopper-v5", {"env.tasks": tasks})).sample(0)[1]
    assert unrolls.valid[:4].T.tolist() == [[1, 1, 0, 1], [1, 1, 1, 0]] * 4
    assert (unrolls.reward[0] == -50).tolist() == [False, True] * 4


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"env.tasks": SHORT_AND_LONG, "eval.every_steps": 100, "eval.episodes": 3}
    return train_small(tmp_path_factory.mktemp("run"), "toy_envs:Constant", settings)


def test_metrics_and_eval_are_by_task(run, capsys):
    line, long = latest(run), SHORT_AND_LONG[1]["name"]
    for kind in ("episode", "eval"):
        assert (line[f"{kind}/return/short"], line[f"{kind}/return/{long}"]) == (2, 5)
    assert main(["eval", str(run), "--episodes", "4", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["episodes"], result["return_mean"], line["eval/return"]) == (8, 3.5, 3.5)
    assert {name: (own["episodes"], own["return_mean"]) for name, own in result["tasks"].items()} == {
        "short": (4, 2),
        long: (4, 5),
    }
    assert main(["eval", str(run), "--task", long]) == 0
    assert f"{long}: return 5.00" in (shown := capsys.readouterr().out)
    assert "short" not in shown


@pytest.mark.parametrize(("task", "words"), [(None, "name a task"), ("tall", "no task 'tall'. env.tasks has 'short'")])
def test_a_value_needs_a_known_task(run, task, words):
    with pytest.raises(InputError, match=words):
        vmpo.load_policy(run).value(np.ones(1), task=task)


def test_a_resume_may_change_a_tasks_arguments_but_not_the_tasks(tmp_path):
    run = train_small(tmp_path, "toy_envs:Constant", {"env.tasks": SHORT_AND_LONG})
    for tasks in (SHORT_AND_LONG[::-1], SHORT_AND_LONG[:1], []):
        with pytest.raises(InputError, match=r"env\.tasks cannot change"):
            resume(run, {"env.tasks": tasks, "run.total_steps": 600})
    longer = [{"name": "short", "kwargs": {"length": 3}}, SHORT_AND_LONG[1]]
    assert last_line(resume(run, {"env.tasks": longer, "run.total_steps": 600}))["episode/return/short"] == 3


@pytest.mark.parametrize(
    ("tasks", "words"),
    [
        ('[{name="a"},{name="a"}]', "two tasks named 'a'"),
        ('[{id="CartPole-v1"}]', "env.tasks.0.name"),
        ("CartPole-v1,Acrobot-v1", "a table with a name"),
        ('[{name="a",kwarg={}}]', "env.tasks.0.kwarg"),
        ('[{name="a",kwargs={x=nan}}]', "NaN"),
        ('[{name="a"},{name="b",id="Acrobot-v1"}]', "'a' and 'b' have different observation spaces"),
        ('[{name="a"},{name="b",kwargs={wings=2}}]', "in the task 'b', cannot make"),
        (json.dumps([{"name": name} for name in "abcdefghi"]), "each of the 9 env.tasks needs one"),
    ],
)
def test_bad_tasks_are_refused_by_name(tasks, words, tmp_path, capsys):
    assert main(list(map(str, ["train", *small_flags(), "--env.tasks", tasks, "--run.dir", tmp_path / "run"]))) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_ray_deals_out_the_tasks_as_inline_does(start, tmp_path):
    tasks = [{"name": str(side), "id": "toy_envs:Marksman", "kwargs": {"side": side}} for side in (-1, 0, 1)]
    settings = {"cluster.samplers": 2, "eval.every_steps": 300}
    flags = small_flags("unused", settings | {"env.tasks": json.dumps(tasks), "run.dir": "ray"})
    assert start("train", *flags).wait() == 0
    inline = last_line(train_small(tmp_path / "inline", "unused", settings | {"env.tasks": tasks}))
    for name in ("popart/mean/-1", "episode/return/0", "eval/return/1"):
        assert last_line(tmp_path / "ray")[name] == inline[name]
