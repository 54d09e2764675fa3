import json
import signal
import sys

import pytest

import vmpo
from support import lines_of, small_flags, train_small
from vmpo.errors import EnvError


def starts(run):
    return json.loads((run / "run.json").read_text())["starts"]


def test_each_start_has_its_command_its_changes_and_its_end(tmp_path, monkeypatch):
    run, settings = tmp_path / "run", {"run.mirror": tmp_path / "mirror"}
    monkeypatch.setattr(sys, "argv", ["sweep.py", "two words"])
    train_small(run, "toy_envs:Counter", settings, fault="")
    vmpo.resume(run, {"run.total_steps": 9000, "learner.lr": 0.5e-3}, quiet=True, on_round=lambda _: True)
    (run / "config.toml").write_text((run / "config.toml").read_text().replace("gamma = 0.995", "gamma = 0.5"))
    with pytest.raises(EnvError):
        vmpo.resume(run, {"env.kwargs.fault": "raise"}, quiet=True)

    assert {start["command"] for start in starts(run)} == {"sweep.py 'two words'"}
    assert [start["changed"] for start in starts(run)] == [
        {},
        {"learner.lr": {"from": 2e-3, "to": 0.5e-3}, "run.total_steps": {"from": 300, "to": 9000}},
        {"loss.gamma": {"from": 0.995, "to": 0.5}, "env.kwargs": {"from": {"fault": ""}, "to": {"fault": "raise"}}},
    ]
    assert [(start["ended"]["how"], start["ended"].get("cause")) for start in starts(run)] == [
        ("finished", None),
        ("stopped", "on_round"),
        ("failed", "ZeroDivisionError: the gearbox jammed"),
    ]
    assert starts(tmp_path / "mirror") == starts(run)


def test_a_signal_and_a_kill_are_told_apart(tmp_path, start):
    run = tmp_path / "run"
    flags = small_flags(settings={"cluster.backend": "inline", "run.total_steps": 1e9, "run.dir": "run"})
    process = start("train", *flags)
    process.until(lambda: lines_of(run))
    process.end()
    vmpo.resume(run, quiet=True, on_round=lambda _: True)
    with pytest.raises(KeyboardInterrupt):
        vmpo.resume(run, quiet=True, on_round=lambda _: signal.raise_signal(signal.SIGTERM))
    first, _, last = starts(run)
    assert first["command"].startswith("vmpo train --env.num_envs 8")
    assert first["ended"] == {"how": "killed"}
    assert (last["ended"]["how"], last["ended"]["cause"]) == ("stopped", "SIGTERM")
