import pickle
import shutil
import tomllib
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tomli_w

import vmpo
from support import TESTS, last_line, latest, newest, same_tensors, sampler_for, small_flags, train_small
from task_cases import CASES
from vmpo.cli import main
from vmpo.envs.backends import compiling_meanwhile
from vmpo.errors import InputError
from vmpo.physics import batch, check
from vmpo.physics.check import SOLVER_OPTIONS, converged
from vmpo.policy.scoring import evaluate
from vmpo.storage.folder import read_config
from vmpo.training.launch import resume

RELEASED = TESTS / "fixtures" / "format-1" / "hopper"


@pytest.fixture
def lanes_steps(monkeypatch):
    """The size of each batch that a kernel steps."""
    sizes, step = [], vmpo.Batch._run_kernel

    def counted(self, *arguments):
        sizes.append(self.nsim)
        return step(self, *arguments)

    monkeypatch.setattr(vmpo.Batch, "_run_kernel", counted)
    return sizes


@pytest.fixture
def viscous(tmp_path):
    text = Path(gymnasium.make("Hopper-v5").unwrapped.fullpath).read_text()
    (tmp_path / "viscous.xml").write_text(text.replace("<option ", '<option viscosity="0.1" '))
    return str(tmp_path / "viscous.xml")


def train_hopper(folder, settings=None, **kwargs):
    return train_small(folder, "Hopper-v5", {"env.num_envs": 4} | (settings or {}), **kwargs)


@pytest.mark.parametrize(("task", "kwargs"), CASES)
def test_float64_follows_gymnasium_through_short_episodes(task, kwargs):
    kwargs = kwargs | {"max_episode_steps": 15}
    ours = vmpo.make_lanes_env(f"{task}-v5", 3, "float64", "lanes", **kwargs)
    theirs = gymnasium.make_vec(f"{task}-v5", 3, "sync", **kwargs)
    for model, name in product(theirs.get_attr("model"), SOLVER_OPTIONS):  # the humanoids' own solver stops short
        setattr(model.opt, name, getattr(converged(model).opt, name))
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    np.testing.assert_array_equal(ours.reset(seed=7)[0], theirs.reset(seed=7)[0])
    for actions in np.random.default_rng(0).normal(0, 0.8, (50, *ours.action_space.shape)).astype(np.float32):
        *step, info = ours.step(actions)
        assert not info["fell_back"].any()
        for left, right in zip(step, theirs.step(actions), strict=False):
            assert left.dtype == right.dtype
            np.testing.assert_allclose(left, right, rtol=0, atol=1e-4)


def test_float32_starts_exactly_where_gymnasium_does_and_stays_near():
    ours, theirs = vmpo.make_lanes_env("Ant-v5", 19), gymnasium.make_vec("Ant-v5", 19, "sync")
    np.testing.assert_array_equal(ours.reset(seed=3)[0], theirs.reset(seed=3)[0])
    for left, right in zip(ours.step(np.ones((19, 8)))[:2], theirs.step(np.ones((19, 8))), strict=False):
        assert 0 < abs(left - right).max() < 1e-3


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"env_id": "CartPole-v1"}, "make_vector_env"),
        ({"num_envs": 0}, "at least 1"),
        ({"precision": "float16"}, "float32 or float64"),
        ({"render_mode": "rgb_array"}, "rendered"),
    ],
)
def test_misuse_is_named(arguments, named):
    with pytest.raises(InputError, match=named):
        vmpo.make_lanes_env(**{"env_id": "Hopper-v5", "num_envs": 2} | arguments)


def test_an_unsupported_model_runs_on_mujoco_after_one_line(viscous, caplog):
    pair = vmpo.make_lanes_env("Hopper-v5", 2, xml_file=viscous), vmpo.make_vector_env("Hopper-v5", 2, xml_file=viscous)
    assert len(caplog.messages) == 1
    assert "viscosity" in caplog.text
    for envs in pair:
        envs.reset(seed=0)
    np.testing.assert_array_equal(*(envs.step(np.ones((2, 3)))[0] for envs in pair))


@pytest.mark.parametrize(("physics", "in_lanes"), [("auto", True), ("lanes", True), ("mujoco", False)])
def test_the_key_chooses_the_samplers_physics_and_scores_are_always_mujocos(physics, in_lanes, lanes_steps, tmp_path):
    run = train_hopper(tmp_path, {"env.physics": physics, "eval.every_steps": 100, "eval.episodes": 2})
    evaluate(vmpo.load_policy(run), 3)
    assert "eval/return" in last_line(run)
    assert set(lanes_steps) == ({4} if in_lanes else set())


def test_auto_says_once_why_not_and_only_where_lanes_might_be_expected(viscous, lanes_steps, caplog, tmp_path):
    train_small(tmp_path / "pole")
    train_hopper(tmp_path / "viscous", {"cluster.samplers": 2}, xml_file=viscous)
    assert len(caplog.messages) == 1
    assert "viscosity" in caplog.text
    assert not lanes_steps


@pytest.mark.parametrize(
    ("env", "wrappers", "named"),
    [
        ("CartPole-v1", [], "not CartPole-v1"),
        ("Hopper-v5", ["gymnasium.wrappers.ClipAction"], "env.wrappers"),
    ],
)
def test_lanes_on_demand_are_refused_with_the_reason(env, wrappers, named, tmp_path):
    with pytest.raises(InputError, match=f"env.physics is lanes, but .*{named}"):
        train_small(tmp_path / "run", env, {"env.physics": "lanes", "env.wrappers": wrappers})
    assert not list(tmp_path.iterdir())


def test_lanes_on_demand_are_refused_with_what_the_model_has(viscous, tmp_path):
    with pytest.raises(InputError, match=r"env\.physics is lanes, but the model has <option viscosity"):
        train_hopper(tmp_path / "run", {"env.physics": "lanes"}, xml_file=viscous)


def test_a_sampler_whose_check_fails_falls_back_or_refuses(lanes_steps, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(batch, "KERNELS", {})
    monkeypatch.setitem(check.TOLERANCES, "float32", 1e-12)
    train_hopper(tmp_path / "auto")
    assert "differ from MuJoCo's" in caplog.text
    assert not lanes_steps
    with pytest.raises(InputError, match="differ from MuJoCo's"):
        train_hopper(tmp_path / "lanes", {"env.physics": "lanes"})


def test_env_log_keeps_the_lanes(lanes_steps, tmp_path):
    line = latest(train_hopper(tmp_path, {"env.log": ["x_velocity"], "env.physics": "lanes"}, max_episode_steps=5))
    assert lanes_steps
    assert [key for key in line if key.startswith("info/")] == ["info/x_velocity"]
    assert sum(line[f"reward/{name}"] for name in ("forward", "survive", "ctrl")) == pytest.approx(
        line["episode/return"]
    )


def test_fallbacks_are_counted_and_many_are_noted_once(tmp_path, caplog):
    text = Path(gymnasium.make("Hopper-v5").unwrapped.fullpath).read_text()
    (tmp_path / "watched.xml").write_text(text.replace('type="capsule"', 'type="cylinder"'))
    folded = {"terminate_when_unhealthy": False, "reset_noise_scale": 3.0, "max_episode_steps": 5}
    folded["xml_file"] = str(tmp_path / "watched.xml")
    line = last_line(train_hopper(tmp_path / "folded", **folded))
    assert 0 < line["physics/fallbacks"] < line["env_steps"]
    assert last_line(train_hopper(tmp_path / "upright"))["physics/fallbacks"] == 0
    assert caplog.text.count("of steps to MuJoCo") == 1


def test_a_seed_fixes_the_weights_in_lanes(tmp_path):
    first, again = (newest(train_small(tmp_path / name, "Ant-v5")).learner for name in ("first", "again"))
    assert same_tensors(first, again)


def test_a_released_run_resumes_with_the_physics_it_had_unless_told(lanes_steps, tmp_path):
    run = shutil.copytree(RELEASED, tmp_path / "run")
    assert vmpo.load_policy(run).config.env.physics == "mujoco"
    resume(run, {"run.total_steps": 600})
    assert last_line(run)["env_steps"] >= 600
    assert read_config(run).env.physics == "mujoco"
    assert not lanes_steps
    resume(run, {"run.total_steps": 900, "env.physics": "auto"})
    assert lanes_steps


def test_a_released_comparison_goes_on_with_the_physics_it_had(lanes_steps, tmp_path):
    flags = small_flags("Hopper-v5", {"cluster.backend": "inline", "eval.max_steps": 5, "env.num_envs": 4})
    command = list(map(str, ["compare", "--out", tmp_path, *flags]))
    assert main([*command, "--seeds", "1", "--env.physics", "mujoco"]) == 0
    plan = tomllib.loads((tmp_path / "comparison.toml").read_text())
    for arm in plan["arms"].values():
        del arm["env"]["physics"], arm["learner"]["precision"]
    (tmp_path / "comparison.toml").write_text(tomli_w.dumps(plan))
    assert main([*command, "--seeds", "2"]) == 0
    assert len(list(tmp_path.glob("*/seed-*/final.json"))) == 4
    assert not lanes_steps
    assert main([*command, "--env.physics", "lanes"]) == 2


def test_a_kernel_that_the_driver_compiled_serves_a_sampler_in_another_process(monkeypatch):
    config = vmpo.load_config(None, {"env.id": "Hopper-v5", "env.num_envs": 4, "batch.unroll_length": 5})
    monkeypatch.setattr(batch, "KERNELS", {})
    with compiling_meanwhile(config.env):
        pass
    assert len(batch.KERNELS) == 1
    monkeypatch.setattr(batch, "Kernel", type("Uncompilable", (), {"__init__": lambda *_: pytest.fail("it compiled")}))
    here = sampler_for(config).sample(0)[1]
    monkeypatch.setattr(batch, "KERNELS", pickle.loads(pickle.dumps(batch.KERNELS)))
    there = sampler_for(config)
    assert there.groups[0].batches[0].in_lanes
    np.testing.assert_array_equal(there.sample(0)[1].vector, here.vector)
