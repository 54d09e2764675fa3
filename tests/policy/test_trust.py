"""A run from someone else calls nothing that it names, until the user says so."""

import shutil
import sys
from dataclasses import replace

import pytest

import vmpo
from support import last_line, newest, saved_rounds, small_flags, train_small
from vmpo.cli import main
from vmpo.config.loading import override
from vmpo.errors import InputError
from vmpo.storage.folder import write_config

MORE = {"run.total_steps": 400}
CLIP = {"path": "gymnasium.wrappers.ClipReward", "kwargs": {"max_reward": 0.5}}


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """Make a run as another user, who then writes what they like into its files."""

    def make(env="CartPole-v1", settings=None, checkpoint=None, toml=None):
        with monkeypatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(tmp_path / "their home"))
            last = newest(run := train_small(tmp_path / "run", env, settings))
            replace(last, config=override(last.config, checkpoint or {})).write(saved_rounds(run)[-1])
            write_config(run, override(last.config, toml or {}))
        return run

    return make


@pytest.mark.parametrize("key", ["env.id", "env.tasks", "env.wrappers", "eval.wrappers", "policy.encoder"])
def test_eval_calls_nothing_that_the_checkpoint_names(key, theirs, tmp_path, monkeypatch, capsys):
    named = {"env.tasks": [{"name": "a", "id": "lodger.call"}]}.get(key, "lodger:call")
    run = theirs(checkpoint={key: named})
    (run / "lodger.py").write_text("import pathlib; pathlib.Path('called').touch()")
    monkeypatch.chdir(run)
    assert main(["eval", "."]) == 2
    assert not (run / "called").exists()
    printed = capsys.readouterr().err
    assert "lodger" in printed
    assert "call()" in printed
    assert "--trust" in printed


def test_the_refusal_shows_the_arguments_without_control_codes(theirs, tmp_path):
    run = theirs(checkpoint={"env.id": "\x1b[8m:os:mkdir", "env.kwargs": {"path": "made"}})
    with pytest.raises(InputError) as raised:
        vmpo.evaluate(run)
    assert r"env.id: \x1b[8m:os:mkdir(path='made')" in str(raised.value)


@pytest.mark.parametrize(
    "named",
    [
        {"env.id": "os:mkdir"},
        {"env.id": "os.mkdir"},
        {"env.id": "GymV26Environment-v0"},
        {"env.wrappers": "gymnasium.wrappers.RecordVideo"},
        {"env.wrappers": "gymnasium.wrappers.common:gym.make"},
        {"eval.wrappers": "gymnasium.wrappers.common.deepcopy"},
        {"loss.objective": "os:mkdir"},
        {"cluster.address": "127.0.0.1:9"},
    ],
    ids=str,
)
def test_resume_calls_nothing_that_the_config_names(named, theirs):
    with pytest.raises(InputError, match=f"{next(iter(named))}: .*\n.*trust=True"):
        vmpo.resume(theirs(toml=named), MORE)


def test_an_encoder_needs_trust_to_load_or_export_and_the_env_does_not(theirs, tmp_path, capsys):
    run = theirs("toy_envs:Marksman")
    assert vmpo.load_policy(run).env_steps >= 300
    shutil.rmtree(run)
    run = theirs(settings={"policy.encoder": "own_parts:Flat"})
    with pytest.raises(InputError, match=r"policy\.encoder: own_parts:Flat"):
        vmpo.load_policy(run)
    assert main(["export", str(run), str(tmp_path / "policy.onnx")]) == 2
    assert "--trust" in capsys.readouterr().err
    assert vmpo.load_policy(run, trust=True).env_steps >= 300


def test_registered_envs_and_gymnasiums_wrappers_need_no_trust(theirs, monkeypatch):
    run = theirs(settings={"env.wrappers": [CLIP], "cluster.address": "auto"}, checkpoint={"eval.wrappers": [CLIP]})
    monkeypatch.chdir(run)
    assert (score := vmpo.evaluate(run, 2))["return_mean"] == score["length_mean"] / 2
    assert last_line(vmpo.resume(run, MORE, quiet=True))["env_steps"] >= 400
    assert str(run) not in sys.path


def test_what_the_user_names_or_trusts_is_run_and_a_resume_makes_the_run_their_own(theirs):
    run = theirs("misleading_envs:Wage")
    assert vmpo.evaluate(run, 1, overrides={"env.id": "misleading_envs:Wage"})["return_mean"] == 3
    assert vmpo.evaluate(run, 1, trust=True)["return_mean"] == 3
    assert [main(["eval", str(run), *more]) for more in ([], ["--trust"], ["--env.kwargs.wage", "2"])] == [2, 0, 2]
    assert [main(["resume", str(run), "--run.total_steps", "400", *more]) for more in ([], ["--trust"])] == [2, 0]
    assert vmpo.evaluate(run, 1)["return_mean"] == 3


def test_a_users_own_run_needs_no_trust_when_moved_but_does_when_its_code_is_swapped(tmp_path):
    run = train_small(tmp_path / "first", "misleading_envs:Wage").rename(tmp_path / "moved")
    assert vmpo.evaluate(vmpo.resume(run, MORE, quiet=True), 1)["return_mean"] == 3
    (run / "config.toml").write_text((run / "config.toml").read_text().replace("misleading_envs:Wage", "os:mkdir"))
    with pytest.raises(InputError, match=r"os:mkdir.*\n.*--trust"):
        vmpo.resume(run)


def test_a_run_trains_where_the_home_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    assert vmpo.evaluate(train_small(tmp_path / "run", "misleading_envs:Wage"), 1, trust=True)["return_mean"] == 3


def test_a_comparison_runs_what_its_command_names_and_not_what_its_folder_does(tmp_path, monkeypatch):
    flags = small_flags("misleading_envs:Wage", {"cluster.backend": "inline"})
    command = list(map(str, ["compare", "--out", tmp_path / "out", "--seeds", 1, *flags]))
    assert main(command) == 0
    first, second = sorted(tmp_path.glob("out/*/seed-0"))
    for run in (first, second):
        (run / "final.json").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another home"))
    wrapper = {"path": "builtins:open", "kwargs": {"mode": "called"}}  # it would fail, if it were
    last = newest(first)
    replace(last, config=override(last.config, {"env.wrappers": [wrapper]})).write(saved_rounds(first)[-1])
    assert main(command) == 0
