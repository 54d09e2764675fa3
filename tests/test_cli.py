"""Config files, flags and bad input, none of which may start Ray."""

import json

import gymnasium
import pytest
import torch

import vmpo
from support import small_flags, train_small
from vmpo.cli import main
from vmpo.config.loading import PRESETS


@pytest.fixture(autouse=True)
def empty_folder_and_no_ray(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))


def refusal(capsys, *arguments):
    assert main(list(map(str, arguments))) == 2
    message = capsys.readouterr().err
    assert message.count("vmpo: error:") == 1
    assert "Traceback" not in message
    return message


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("train --loss.gama 0.9", "loss.gamma"),
        ("train --seed 1", "run.seed"),
        ("train --policy.gamma 0.9", "loss.gamma"),
        ("train --loss.gamma nan", "loss.gamma"),
        ("train --learner.lr inf", "learner.lr"),
        ("train --loss.gamma 1.5", "loss.gamma"),
        ("train --loss.gamma", "needs a value"),
        ("train --env.num-envs 2.5", "env.num_envs"),
        ("train --env.num-envs true", "env.num_envs"),
        ("train --run.seed -1", "run.seed"),
        ("train --policy.std tanh", "softplus"),
        ("train --policy.hidden 64,0", "policy.hidden"),
        ("train --env.num_envs 1e9", "1000000"),
        ("train --batch.batch_size 1e5 --batch.t_target 1e5", "limit"),
        ("train --env.id Humanoid-v5 --batch.batch_size 150 --batch.t_target 1000", "GiB"),
        ("train --env.num_envs 2 --cluster.samplers 3", "cluster.samplers (3) exceeds env.num_envs (2)"),
        ("train --env.num_envs 9999 --cluster.samplers 9999", "limit"),
        ("train --multipliers.init_eta 1000", "init_eta"),
        ("train --env.id Ant-v3", "mujoco_py" if gymnasium.__version__.startswith("1.1.") else "Ant-v5"),
        ("train --env.id Ant-v9", "Ant-v5"),
        ("train --env.id Pendulum-v0", "Pendulum-v1"),
        ("train --env.id Cartpole-v1", "CartPole-v1"),
        ("train --env.id [bold]", "[bold]"),
        ("train --env.id nowhere:Task-v0", "no module 'nowhere'"),
        ("train --env.id my_env.py:Task-v0", "Write my_env"),
        ("train --env.id toy_envs:Missing-v0", "Missing-v0"),
        ("train --env.id os:getcwd", "not a gymnasium.Env"),
        ("train --env.kwargs.wings 2", "wings"),
        ("train --env.kwargs.healthy_reward nan", "NaN"),
        ('train --env.kwargs {"a":null}', "TOML"),
        ("train --env.wrappers gymnasium.wrappers.Nope", "Nope"),
        ("train --env.id toy_envs:Wordy --env.kwargs.side observation", "Text"),
        ("train --env.id toy_envs:Wordy --env.kwargs.side action", "Dict"),
        ("train --run.mirror nosuch://bucket", "nosuch"),
        ("train --cluster.address ray://head:10001", "host:port"),
        ("train --run.dir s3://bucket/ant", "run.mirror"),
        ("compare --out s3://bucket/ant", "run.mirror"),
        ("plot . --out gs://bucket/ant.png", "local path"),
        ("train --env.kwargs.main_body None", "None"),
        ("train ant-locale", "ant-local?"),
        ("train .", "cannot read"),
        ("eval missing", "missing"),
        ("eval . --episodes 0", "--episodes"),
        ("eval . --run.seed 1", "does not take"),
        ("eval .", "no checkpoint"),
        ("resume missing", "missing"),
        ("export missing policy.onnx", "missing"),
        ("fly", "fly"),
    ],
)
def test_bad_input_exits_2_names_the_cause_and_leaves_nothing(command, named, capsys, tmp_path):
    assert named in refusal(capsys, *command.split())
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_refused(capsys):
    assert "no GPU" in refusal(capsys, "train", "--learner.device", "cuda")


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"[loss\ngamma = 1", "line 1"),
        (b"[loss]\ngama = 1", "loss.gamma"),
        (b"[los]\ngamma = 1", "loss.gamma"),
        (b"gamma = 1", "loss.gamma"),
        (b"[loss]\ngamma = nan", "loss.gamma"),
        ("[loss]".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused(content, named, capsys, tmp_path):
    (tmp_path / "mine.toml").write_bytes(content)
    assert named in refusal(capsys, "train", "mine.toml")


@pytest.mark.parametrize("target", [".", "notes.txt", "notes.txt/run"])
def test_a_folder_that_holds_files_stays_untouched(target, capsys, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "run.dir" in refusal(capsys, "train", "--run.dir", target)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.txt", "mine")]


def test_a_file_saved_on_windows_works(tmp_path):
    text = '# größer\r\n[run]\r\ntotal-steps = 1e6\r\ndir = "läufe"\r\n[env.kwargs]\r\nframe_skip = 2\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    config = vmpo.load_config("mine.toml", {"env.kwargs.healthy_reward": 2})
    assert (config.run.total_steps, config.run.dir) == (1_000_000, "läufe")
    assert config.env.kwargs == {"frame_skip": 2, "healthy_reward": 2}


def test_compiling_without_a_compiler_is_refused(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    flags = small_flags(settings={"cluster.backend": "inline", "learner.compile": "true"})
    assert "compiler" in refusal(capsys, "train", *flags)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains(preset):
    settings = {"env.num_envs": 2, "run.total_steps": 60, "cluster.backend": "inline", "run.dir": "run"}
    flags = small_flags(vmpo.load_config(preset).env.id, settings)
    assert main(["train", preset, *map(str, flags)]) == 0
    assert vmpo.load_policy("run").env_steps >= 60


def test_eval_prints_one_json_object(capsys, tmp_path):
    train_small(tmp_path / "run", "toy_envs:Constant", length=7)
    assert main(["eval", "run", "--episodes", "3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [result[key] for key in ("episodes", "return_mean", "return_std", "length_mean")] == [3, 7, 0, 7]


def test_progress_is_plain_lines_without_a_terminal_and_names_stay_text(capsys):
    flags = small_flags(settings={"cluster.backend": "inline", "run.dir": "[red]my run"})
    assert main(["train", *map(str, flags)]) == 0
    shown = capsys.readouterr().out
    assert all(word in shown for word in ("steps/s", "return", "lag", "left", "vmpo eval '[red]my run'"))
    assert "\x1b" not in shown
