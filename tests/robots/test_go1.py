"""The Go1, and the manual's way from an XML to an exported policy."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest

import vmpo
from benchmarks.returns.go1 import gait
from support import TESTS, latest, train_small
from vmpo.cli import main
from vmpo.policy.trust import ENV_KEYS, require_trust
from vmpo.robots.go1 import NOISE, TOP_COMMAND, Walk

pytest.importorskip("mujoco.batch")
XML = Path(vmpo.__file__).with_name("robots") / "go1.xml"
WITHOUT_VMPO = "import runpy, sys; sys.modules['vmpo'] = None; del sys.argv[0]; runpy.run_path(sys.argv[0])"


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (TESTS.parent / "docs" / page).read_text())


def test_standing_still_shows_the_commands_noise_pushes_and_parameters():
    envs, count = vmpo.make_lanes_env(Walk, 256, physics="lanes"), 256
    observations, sim, commands, pushes, noise = envs.reset(seed=0)[0], envs.batch.sim, [], [], []
    for _ in range(500):
        commands.append(observations["sensors"][:, 45:48])
        noise.append(observations["sensors"][:, :9] - observations["privileged"][:, :9])
        observations, _, terminated, truncated, info = envs.step(np.zeros((count, 12)))
        pushes.append(np.linalg.norm(sim.body("trunk").xfrc_applied, axis=1))
        assert not terminated.any()
    assert truncated.all()
    assert abs(np.array(commands)).max((0, 1)) == pytest.approx(TOP_COMMAND, abs=0.02)
    assert np.flatnonzero(np.diff(commands, axis=0).any((1, 2))).tolist() == [249]
    assert abs(np.array(noise)).max((0, 1)) == pytest.approx(NOISE[:9], rel=0.01)
    assert (np.max(pushes), np.count_nonzero(pushes) / count) == pytest.approx((40, 25), rel=0.1)
    assert np.ptp(sim.geom("ground").friction[:, 0]) == pytest.approx(0.8, rel=0.05)
    assert np.ptp(sim.body("trunk").mass) == pytest.approx(2, rel=0.05)
    assert info["speed_error"] == pytest.approx(np.linalg.norm(np.array(commands)[..., :2], axis=2).mean(0), abs=0.05)
    assert info["turn_error"] == pytest.approx(abs(np.array(commands)[..., 2]).mean(0), abs=0.05)


def test_a_fall_ends_the_episode_and_is_reported():
    (envs := vmpo.make_vector_env(Walk, 2)).reset(seed=0)
    envs.batch.sim.qpos[1, 3:7] = 0, 1, 0, 0
    _, reward, terminated, _, info = envs.step(np.zeros((2, 12)))
    assert terminated.tolist() == info["fell"].tolist() == [False, True]
    assert reward[1] < -20 < 0 < reward[0]


def test_its_runs_need_no_trust():
    require_trust("run", vmpo.load_config("go1"), ENV_KEYS)
    with pytest.raises(ValueError, match="--trust"):
        require_trust("run", vmpo.load_config("go1", {"env.id": "vmpo.robots.go1:Path"}), ENV_KEYS)


def test_the_manuals_robot_trains_in_lanes_and_exports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copy(XML, "robot.xml")
    check, task = blocks("own-robot.md", "python")
    Path("crouch.py").write_text(task)
    for snippet, shown in ((check, "It can run in lanes"), (blocks("physics.md", "python")[0], "True 0.0")):
        Path("snippet.py").write_text(snippet)
        runpy.run_path("snippet.py")
        assert capsys.readouterr().out.startswith(shown)
    train, score, export = (shlex.split(line)[1:] for line in "".join(blocks("own-robot.md", "sh")[1:3]).splitlines())
    assert main([*train, "--cluster.backend", "inline", "--run.total_steps", "3e5"]) == main(score) == main(export) == 0
    assert float(re.findall(r"height_error ([\d.]+)", capsys.readouterr().out)[-1]) < 0.02  # standing still has 0.04
    assert latest("run")["reward/height"] > 0
    assert Path("policy.onnx").exists()


@pytest.mark.skipif(not (find_library("OSMesa") or find_library("EGL")), reason="needs a renderer")
def test_a_task_with_no_camera_is_filmed_as_it_moves(start, tmp_path):
    train_small(tmp_path / "run", "own_tasks:Reach", {"run.total_steps": 1})
    assert start("eval", "run", "--video", "cart.gif", env={"DISPLAY": ""}).wait() == 0
    frames = np.array([frame[..., :3] for frame in imageio.mimread(tmp_path / "cart.gif")], int)
    red = (frames[..., 0] > frames[..., 1] + 50).mean((1, 2))
    assert 0.01 < red.min() <= red.max() < 0.3


@pytest.mark.slow
def test_it_learns_to_trot_and_its_export_walks_without_vmpo(tmp_path):
    # Beside another test, threads that wait for each other make both ten times as slow.
    settings = {"cluster.backend": "inline", "learner.threads": 1, "run.dir": tmp_path / "run", "run.seed": 7}
    run = vmpo.train(vmpo.load_config("go1", settings), quiet=True)
    score, steps = vmpo.evaluate(run, 32)["info"], gait(run)
    assert score["speed_error"] < 0.15
    assert score["turn_error"] < 0.2
    assert score["fell"] < 0.07  # two of so few
    assert steps["lift, cm"] > 4
    assert steps["in the air"] > 0.35

    assert main(["export", str(run), str(tmp_path / "go1.onnx")]) == 0
    example = TESTS.parent / "examples" / "go1_in_mujoco.py"
    printed = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_VMPO, example, XML, tmp_path / "go1.onnx"], text=True
    )
    assert list(map(float, re.findall(r": (\S+)", printed))) == pytest.approx([0.8, 0, 0.3], abs=0.12)
