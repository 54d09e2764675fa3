"""A `vmpo.Task` of the user's own, through all that a run does with it."""

import gymnasium
import numpy as np
import onnxruntime
import pytest

import vmpo
from own_tasks import Reach
from support import latest, lines_of, newest, same_tensors, sampler_for, small_config, train_small
from toy_envs import Recall
from vmpo.cli import main
from vmpo.errors import EnvError, InputError

pytest.importorskip("mujoco.batch")
REACH = "own_tasks:Reach"


def test_it_learns_in_lanes_and_is_scored_resumed_and_exported(tmp_path):
    settings = {"env.physics": "lanes", "env.num_envs": 64, "batch.batch_size": 32, "batch.epochs": 2}
    settings |= {"policy.observes": ["to_go", "qvel"], "loss.gamma": 0.9}
    run = train_small(tmp_path / "run", REACH, settings | {"run.total_steps": 60_000})
    before = next(line["episode/return"] for line in lines_of(run) if "episode/return" in line)
    vmpo.resume(run, {"run.total_steps": 62_000}, quiet=True)
    after, line = vmpo.evaluate(run, 30), latest(run)
    assert before < 15 < 17.5 < after["return_mean"]  # a tuned PD controller has 18.6
    assert after["info"] == {"steps": 20, "progress": 1, "at_reset": 1}
    assert (line["reward/alive"], line["info/steps"], line["physics/fallbacks"]) == (20, 20, 0)
    assert line["reward/near"] + line["reward/calm"] + 20 == pytest.approx(line["episode/return"])

    assert main(["export", str(run), str(tmp_path / "policy.onnx")]) == 0
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        None, {"observations": np.float32([[0.2, 0.1]])}
    )
    assert actions[0] == pytest.approx(vmpo.load_policy(run).act({"to_go": [0.2], "qvel": [0.1]})[0], abs=1e-5)


def test_a_seed_fixes_the_weights(tmp_path):
    runs = [train_small(tmp_path / str(index), REACH, {"run.seed": seed}) for index, seed in enumerate((0, 0, 1))]
    first, again, other = (newest(run).learner for run in runs)
    assert same_tensors(first, again)
    assert not same_tensors(first, other)


def test_lanes_and_mujoco_play_the_same_episodes():
    pair = (
        vmpo.make_lanes_env(Reach, 7, "float64", max_episode_steps=4),
        vmpo.make_vector_env(REACH, 7, max_episode_steps=4),
    )
    assert [envs.batch.in_lanes for envs in pair if envs.reset(seed=1)] == [True, False]
    assert pair[0].single_action_space == gymnasium.spaces.Box(-1, 1, (1,))
    assert list(pair[0].single_observation_space) == ["to_go", "qvel", "mass"]
    for step, actions in enumerate(np.random.default_rng(0).uniform(-1, 1, (12, 7, 1)), 1):
        ours, theirs = (envs.step(actions) for envs in pair)
        for name in ours[0]:
            np.testing.assert_allclose(ours[0][name], theirs[0][name], atol=1e-12)
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-12)
        assert ours[3].all() == ("steps" in ours[4]) == (step % 5 == 4)
        assert (ours[1] == 0).all() == (ours[0]["qvel"] == 0).all() == (step % 5 == 0)


def test_actions_are_laid_over_the_ctrlrange_and_observations_are_the_callers_own():
    (envs := vmpo.make_vector_env(Reach, 3)).reset(seed=0)
    kept = envs.step(np.array([[-1.0], [0], [1]]))[0]["qvel"]
    assert envs.batch.sim.ctrl.ravel().tolist() == [-10, 10, 30]
    assert (envs.step(np.ones((3, 1)))[0]["qvel"] != kept).all()


def test_a_reset_keeps_the_constants_in_step_with_the_masses():
    (envs := vmpo.make_lanes_env(Reach, 3, max_episode_steps=1)).reset(seed=0)
    for _ in range(4):
        envs.step(np.zeros((3, 1)))
        sim = envs.batch.sim
        assert sim.joint("x").invweight0 == pytest.approx(1 / sim.body("cart").mass)


@pytest.mark.parametrize(
    ("method", "way", "after", "named"),
    [
        ("reward", "column", 0, r"returned the shape \(5, 1\) under 'b', and should return \(5,\)"),
        ("reward", "sum", 0, r"returned the shape \(\) under 'b'"),
        ("reward", "none", 0, "returned None under 'b'"),
        ("reward", "nan", 9, "gave nan in 'b'"),
        ("observe", "transposed", 0, r"returned the shape \(3, 5\) under 'b'"),
        ("observe", "nan", 9, "gave nan in 'b'"),
        ("terminated", "column", 0, "returned the shape"),
        ("terminated", "nan", 9, "returned nan, and should give booleans"),
        ("info", "column", 0, "returned the shape"),
        ("info", "nan", 0, "gave nan in b"),
        ("act", "nan", 9, "gave nan in sim.ctrl"),
        ("reset", "nan", 2, "gave nan in the simulation's state"),
    ],
)
def test_a_wrong_shape_or_a_nan_is_blamed_on_its_method(method, way, after, named, tmp_path):
    with pytest.raises(EnvError if way == "nan" else InputError, match=f"Faulty.{method} {named}"):
        train_small(tmp_path, "own_tasks:Faulty", {"env.physics": "mujoco"}, method=method, way=way, after=after)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"env.kwargs.limits": ""}, "the actuator push has no ctrlrange"),
        ({"env.kwargs.colour": "red"}, "colour"),
        ({"env.kwargs.max_episode_steps": 2.5}, "max_episode_steps is 2.5"),
        ({"env.vector": True}, "Leave env.vector off"),
        ({"env.id": "vmpo:Task"}, "abstract.*model.*observe.*reward"),
        ({"env.id": "own_tasks:Ranging", "env.physics": "lanes"}, "<rangefinder>"),
    ],
)
def test_other_mistakes_are_named_before_the_run_begins(settings, named, tmp_path):
    with pytest.raises(InputError, match=named):
        train_small(tmp_path / "run", REACH, settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"env.kwargs.option": 'viscosity="1"'}, '<option viscosity="1">'),
        ({"env.wrappers": ["gymnasium.wrappers.FlattenObservation"]}, "env.wrappers"),
    ],
)
def test_what_lanes_cannot_step_trains_on_mujoco_with_the_same_metrics(settings, named, tmp_path, caplog):
    line = latest(train_small(tmp_path, REACH, settings | {"run.total_steps": 800, "cluster.samplers": 2}))
    assert len(caplog.messages) == 1
    assert named in caplog.text
    assert (line["reward/alive"], line["info/steps"]) == (20, 20)


@pytest.mark.parametrize("wrappers", [[], ["gymnasium.wrappers.ClipAction"]])
def test_a_diverged_simulation_is_a_fault_and_not_the_tasks(wrappers):
    sampler = sampler_for(small_config(REACH, {"env.wrappers": wrappers, "env.num_envs": 2}))
    (envs,) = sampler.groups[0].batches
    (envs.envs[0].unwrapped.envs if wrappers else envs).sim.qvel[0] = 1e12
    assert sampler.sample(0)[0].endings[0].faults == 1


def test_setup_has_the_seeded_rng_and_reset_sees_where_things_are():
    class Placed(Reach):
        def setup(self, sim):
            super().setup(sim)
            self.drawn = self.rng.random()

        def reset(self, sim, ids, rng):
            self.goal[ids] = sim.site("s").xpos[ids, 2]

    pair = [vmpo.make_lanes_env(Placed, 2, max_episode_steps=1) for _ in range(2)]
    for envs in pair:
        envs.reset(seed=3)
        for _ in range(4):
            envs.step(np.ones((2, 1)))
            assert envs.batch.task.goal == pytest.approx(0.3)
    assert pair[0].batch.task.drawn == pair[1].batch.task.drawn


@pytest.mark.parametrize(("method", "field"), [("act", "xfrc_applied"), ("reset", "geom_friction")])
def test_so_is_a_nan_in_a_push_or_a_parameter(method, field):
    def spoil(self, sim, *_):
        (sim.bind if method == "act" else sim.expand)(field)[:] = np.nan

    with pytest.raises(EnvError, match=f"Spoilt.{method} gave nan in .*{field}"):
        vmpo.make_lanes_env(type("Spoilt", (Reach,), {method: spoil}), 2)


@pytest.mark.parametrize("method", ["reset", "act"])
def test_a_write_to_the_model_is_refused_since_no_simulation_would_see_it(method):
    def write(self, sim, *_):
        sim.model.body_mass[1] *= 2

    with pytest.raises(EnvError, match=r"Writing writes to its MjModel.*sim\.expand"):
        vmpo.make_lanes_env(type("Writing", (Reach,), {method: write}), 2)


class Told(gymnasium.Wrapper):
    def set_progress(self, progress):
        self.progress = progress

    def reset(self, **kwargs):
        self.at_reset = self.progress
        return super().reset(**kwargs)

    def step(self, action):
        return *super().step(action)[:4], {"progress": self.progress, "at_reset": self.at_reset}


def told_env():
    return gymnasium.wrappers.RecordEpisodeStatistics(Told(Recall(3)))


def told_vector(num_envs):
    return gymnasium.vector.SyncVectorEnv([told_env] * num_envs)


@pytest.mark.parametrize("env", [REACH, "toy_envs:told_env", "toy_envs:told_vector"])
def test_progress_is_the_share_of_the_budget_also_after_a_resume_and_1_in_evaluation(env, tmp_path, monkeypatch):
    for factory in (told_env, told_vector):
        monkeypatch.setattr(f"toy_envs.{factory.__name__}", factory, raising=False)
    settings = {"env.log": ["progress", "at_reset"], "env.vector": "vector" in env, "run.total_steps": 1000}
    run = train_small(tmp_path, env, settings, **({"max_episode_steps": 3} if env == REACH else {}))
    first = len(lines_of(run))
    vmpo.resume(run, {"run.total_steps": 2000}, quiet=True)
    logged = [(index, line) for index, line in enumerate(lines_of(run)) if "info/progress" in line]
    assert len(logged) > 20
    for index, line in logged:
        spent = line["env_steps"] / (1000 if index < first else 2000)
        assert spent - 0.25 < line["info/at_reset"] <= line["info/progress"] < spent
    assert vmpo.evaluate(run, 2)["info"].items() >= {"progress": 1, "at_reset": 1}.items()
