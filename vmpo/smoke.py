"""`vmpo smoke`: the self-test of an installation, on one node."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np

from vmpo.config.loading import load_config
from vmpo.envs.probe import probe
from vmpo.errors import RunError
from vmpo.policy.scoring import evaluate
from vmpo.policy.trained import load_policy
from vmpo.runtime.backends import connection, open_runtime
from vmpo.runtime.events import LearnerReady
from vmpo.storage.metrics import read_rounds
from vmpo.training.launch import train

_ANT = {"env.num_envs": 32, "batch.batch_size": 8, "batch.t_target": 4, "run.total_steps": 8000}
_ECHO = {
    "env.id": "vmpo.smoke:Echo",
    "run.total_steps": 30_000,
    "loss.eps_eta": 0.1,
    "loss.eps_mean": 0.2,
    "loss.eps_std": 1e-2,
}


class Echo(gymnasium.Env):
    """A task of one step: repeat the number that is shown. The best return is 0, and ignoring it earns -0.4."""

    def __init__(self) -> None:
        self.observation_space = self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        return self.shown, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.shown, -abs(float(action[0] - self.shown[0])), True, False, {}


def smoke() -> bool:
    """Print one line a check, and say whether all passed."""
    with TemporaryDirectory(prefix="vmpo-smoke-") as folder, ExitStack() as stack:
        runs = Path(folder)

        def start_ray() -> str:
            stack.enter_context(connection(load_config()))
            return "on loopback"

        if not _check("Ray starts", start_ray):
            return False
        checks = {
            "the learner starts": _learners_device,
            "Ant trains in sync": lambda: _ant(runs / "sync", "sync"),
            "Ant trains in async": lambda: _ant(runs / "async", "async"),
            "two replicas train together": lambda: _replicas(runs / "replicas"),
            "a small task is learnt": lambda: _learn(runs / "echo"),
            "its checkpoint acts": lambda: _act(runs / "echo"),
        }
        passed = [_check(name, check) for name, check in checks.items()]
    return all(passed)


def _check(name: str, check: Callable[[], str]) -> bool:
    started = time.monotonic()
    try:
        passed, detail = True, check()
    except Exception as error:  # whatever it is, it is this check's result
        passed, detail = False, " ".join(str(error).split()) or repr(error)
    print(f"{'ok  ' if passed else 'FAIL'}  {name}: {detail} ({time.monotonic() - started:.1f} s)", flush=True)
    return passed


def _require(holds: bool, detail: str) -> str:
    if not holds:
        raise RunError(detail)
    return detail


def _train(preset: str | None, run: Path, overrides: dict[str, Any]) -> list[dict[str, Any]]:
    train(load_config(preset, overrides | {"run.dir": run, "cluster.samplers": 2}), quiet=True)
    return read_rounds(run)


def _learners_device() -> str:
    """The device that a real learner chooses, given the resources that Ray assigns to it."""
    config = load_config(None, _ECHO)
    with open_runtime(config, probe(config.env)) as runtime:
        runtime.start_learner(None, 0)
        while not (happened := runtime.wait()):
            pass
    if not isinstance(ready := happened[0], LearnerReady):
        raise RunError("it was lost")
    return f"on {ready.devices[0]}"


def _replicas(run: Path) -> str:
    last = _train(None, run, _ECHO | {"learner.replicas": 2, "learner.device": "cpu", "run.total_steps": 2000})[-1]
    return _require(
        not last["learner/restarts"], f"{last['round']} rounds on the CPU, {last['learner/restarts']} restarts"
    )


def _ant(run: Path, mode: str) -> str:
    lines = _train("ant-local", run, _ANT | {"sync.mode": mode, "sync.max_lag": 1})
    lag, last = max(line["sync/lag_max"] for line in lines), lines[-1]
    sound = last["samplers/alive"] == 2 and not last["samplers/restarts"] and lag == (mode == "async")
    return _require(sound, f"{last['env_steps']:,} steps on {last['samplers/alive']} samplers, lag up to {lag}")


def _learn(run: Path) -> str:
    _train(None, run, _ECHO)
    score = evaluate(load_policy(run), 100).summary()["return_mean"]
    return _require(score > -0.1, f"return {score:.3f}, where the best is 0 and guessing earns -0.4")


def _act(run: Path) -> str:
    policy = load_policy(run)
    error = max(abs(policy.act(np.array([shown]))[0][0] - shown) for shown in (-0.5, 0.0, 0.5))
    return _require(error < 0.15, f"within {error:.3f} of the known answer")
