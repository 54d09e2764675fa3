"""Resuming, damaged files, full disks and mirrors, inline."""

import errno
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
from unittest.mock import Mock

import fsspec
import numpy as np
import pytest
import torch
from fsspec.implementations.memory import MemoryFileSystem
from moto.server import ThreadedMotoServer

import vmpo
from support import TESTS, assert_one_curve, last_line, lines_of, newest, small_flags, train_small, until
from vmpo.errors import InputError, RunError
from vmpo.runs import resume
from vmpo.storage import folder, mirror

EVERY_ROUND = {"run.checkpoint_seconds": 0}


def saved_rounds(run):
    return sorted(run.glob("checkpoints/round-*.pt"))


def test_a_resumed_run_is_one_curve_and_its_schedules_never_rewind(tmp_path):
    before = lines_of(train_small(tmp_path))
    resume(tmp_path, {"run.total_steps": 900, "cluster.samplers": 3, "sync.mode": "async"})
    lines = lines_of(tmp_path)
    assert_one_curve(tmp_path)
    assert lines[: len(before)] == before and lines[-1]["env_steps"] >= 900 and lines[-1]["samplers/alive"] == 3
    assert all(np.diff([line["learner/lr"] for line in lines[1:]]) <= 0)
    assert newest(tmp_path).learner["agent.vector.statistics.count"] == lines[-1]["env_steps"]
    assert vmpo.load_config(tmp_path / "config.toml").run.total_steps == 900


def test_a_spent_budget_trains_no_more(tmp_path, capsys):
    before = lines_of(train_small(tmp_path))
    assert lines_of(resume(tmp_path)) == before and "has spent its budget" in capsys.readouterr().out


def test_a_run_killed_before_its_first_checkpoint_starts_again(tmp_path):
    shutil.rmtree(train_small(tmp_path) / "checkpoints")
    (tmp_path / "metrics.jsonl").write_text("")
    assert_one_curve(resume(tmp_path))
    assert newest(tmp_path).counters.env_steps >= 300


def test_a_run_whose_checkpoints_were_removed_keeps_its_curve(tmp_path):
    before = lines_of(train_small(tmp_path))
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(InputError, match="holds no checkpoints"):
        resume(tmp_path)
    assert lines_of(tmp_path) == before


def test_a_clusters_minimum_does_not_follow_a_run_to_one_machine(tmp_path):
    train_small(tmp_path, settings={"cluster.samplers": 3, "cluster.min_samplers": 3})
    assert last_line(resume(tmp_path, {"cluster.samplers": 0, "run.total_steps": 600}))["samplers/alive"] == 1


def test_a_checkpoint_named_by_its_path_is_the_one_loaded(tmp_path):
    run = train_small(tmp_path / "run", settings=EVERY_ROUND)
    early = shutil.copy(saved_rounds(run)[0], tmp_path / saved_rounds(run)[-1].name)
    assert vmpo.load_policy(run, str(early)).env_steps < vmpo.load_policy(run, early.name).env_steps


def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    with pytest.raises(InputError, match="No locks available"):
        train_small(tmp_path)


def test_a_signal_saves_and_gives_its_status_when_the_reader_of_the_output_has_gone(tmp_path):
    flags = small_flags(settings={"cluster.backend": "inline", "run.dir": tmp_path, "run.total_steps": 1e9})
    command = [sys.executable, "-m", "vmpo", "train", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
        until(lambda: lines_of(tmp_path) or process.poll() is not None)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and newest(tmp_path).counters.round == last_line(tmp_path)["round"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("policy.hidden", [8]),
        ("policy.std", "exp"),
        ("multipliers.form", "raw"),
        ("env.id", "Acrobot-v1"),
        ("env.wrappers", ["gymnasium.wrappers.TimeAwareObservation"]),
        ("run.dir", "elsewhere"),
    ],
)
def test_a_change_that_the_checkpoint_cannot_take_is_refused_by_name(key, value, tmp_path):
    train_small(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=key):
        resume(tmp_path, {key: value, "run.total_steps": 900})
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def flip_a_weight(data):
    at = data.index(b"data/3") + 100
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[: len(data) // 2], flip_a_weight])
def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(damage, tmp_path, caplog):
    *_, earlier, last = saved_rounds(train_small(tmp_path, settings=EVERY_ROUND))
    last.write_bytes(damage(last.read_bytes()))
    with (tmp_path / "metrics.jsonl").open("a") as lines:
        lines.write('{"round": 99, "env_st')
    assert vmpo.load_policy(tmp_path).env_steps == vmpo.load_policy(earlier).env_steps
    assert f"{last.name} is damaged" in caplog.text
    assert_one_curve(resume(tmp_path))
    assert vmpo.load_policy(tmp_path).env_steps >= 300


def test_a_run_with_only_damaged_checkpoints_is_not_started_over(tmp_path):
    before = lines_of(train_small(tmp_path))
    for path in saved_rounds(tmp_path):
        path.write_bytes(b"junk")
    with pytest.raises(InputError, match="damaged"):
        resume(tmp_path)
    assert lines_of(tmp_path) == before


def test_a_newer_format_is_refused(tmp_path):
    torch.save({"format": 99}, saved_rounds(train_small(tmp_path))[-1])
    with pytest.raises(InputError, match="format 99"):
        vmpo.load_policy(tmp_path)


def test_two_writers_cannot_share_a_run(tmp_path):
    with folder.locked(train_small(tmp_path)), pytest.raises(InputError, match="another process"):
        resume(tmp_path, {"run.total_steps": 900})


def test_a_full_disk_is_named_and_spoils_no_checkpoint(tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in saved_rounds(train_small(tmp_path))}

    def full_after_a_new_round(_descriptor):
        if last_line(tmp_path)["env_steps"] > 400:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"round-\d+\.pt: No space left"):
        patch.setattr("os.fsync", full_after_a_new_round)
        resume(tmp_path, {"run.total_steps": 900})
    assert before == {path: path.read_bytes() for path in saved_rounds(tmp_path)}
    assert not list(tmp_path.rglob("*.partial"))
    assert_one_curve(resume(tmp_path))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(number, tmp_path, start):
    settings = {"cluster.backend": "inline", "run.total_steps": 1e9, "run.checkpoint_seconds": 1e9, "run.dir": "run"}
    process = start("train", *small_flags(settings=settings))
    process.until(lambda: lines_of(tmp_path / "run"))
    process.popen.send_signal(number)
    assert process.wait() == 128 + number and "vmpo resume run" in process.stderr
    assert newest(tmp_path / "run").counters.round == last_line(tmp_path / "run")["round"]


@pytest.mark.parametrize("name", ["gaussian-lstm", "categorical-pixels", "hopper"])
def test_a_run_of_format_1_still_acts_and_resumes(name, tmp_path):
    run = shutil.copytree(TESTS / "data" / "format-1" / name, tmp_path / "run")
    expected, policy, state = json.loads((run / "expected.json").read_text()), vmpo.load_policy(run), None
    for step in expected:
        observation = np.array(step["observation"])
        assert policy.value(observation, state) == pytest.approx(step["value"], abs=1e-4)
        action, state = policy.act(observation, state)
        np.testing.assert_allclose(action, step["action"], atol=1e-5)
    before = lines_of(run)
    assert_one_curve(resume(run, {"run.total_steps": 600}))
    assert lines_of(run)[: len(before)] == before and last_line(run)["env_steps"] >= 600


@pytest.fixture(params=["file", "s3"])
def url(request, tmp_path, monkeypatch):
    if request.param == "file":
        yield f"file://{tmp_path}/mirror"
        return
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    bucket = tmp_path.name.replace("_", "-")
    fsspec.filesystem("s3", skip_instance_cache=True).mkdir(bucket)
    yield f"s3://{bucket}/runs/one"
    server.stop()


def test_a_mirror_outlives_its_folder(url, tmp_path):
    run = train_small(tmp_path / "first", settings=EVERY_ROUND | {"run.mirror": url})
    steps = last_line(run)["env_steps"]
    shutil.rmtree(run)
    assert vmpo.load_policy(url).env_steps == steps

    run = resume(url, {"run.total_steps": 900, "run.dir": tmp_path / "second"})
    mirror.download(url, copy := tmp_path / "copy")
    assert_one_curve(copy)
    assert lines_of(copy) == lines_of(run) and last_line(copy)["env_steps"] >= 900
    assert [path.name for path in saved_rounds(copy)] == [path.name for path in saved_rounds(run)]


def test_another_runs_mirror_is_never_overwritten(url, tmp_path):
    with pytest.raises(InputError, match="no run at"):
        vmpo.load_policy(url)
    first = train_small(tmp_path / "first", settings={"run.mirror": url})
    with pytest.raises(InputError, match="not this run's"):
        train_small(tmp_path / "other", settings={"run.mirror": url})
    resume(url, {"run.total_steps": 900, "run.dir": tmp_path / "second"})
    with pytest.raises(InputError, match="later state"):
        resume(first, {"run.total_steps": 400})
    assert vmpo.load_policy(url).env_steps >= 900


def test_an_older_copy_of_the_same_start_cannot_overwrite_the_mirror(tmp_path):
    run = train_small(tmp_path / "run", settings=EVERY_ROUND | {"run.mirror": tmp_path / "mirror"})
    saved_rounds(run)[-1].unlink()
    with pytest.raises(InputError, match="later state"):
        resume(run)


def test_a_refused_start_leaves_its_folder_and_its_mirror_free(tmp_path):
    settings = {"run.mirror": tmp_path / "mirror"}
    with pytest.raises(InputError, match="host:port"):
        train_small(tmp_path / "run", settings=settings | {"cluster.backend": "ray", "cluster.address": "head"})
    assert lines_of(train_small(tmp_path / "run", settings=settings)) == lines_of(tmp_path / "mirror")


def test_runs_that_start_together_get_folders_of_their_own():
    assert len({folder.fresh_path("ALE/Pong-v5") for _ in range(3)}) > 1


def test_a_mirror_that_hangs_does_not_stall_training(tmp_path, monkeypatch, caplog):
    released = threading.Event()
    monkeypatch.setattr(MemoryFileSystem, "pipe_file", lambda *_, **__: released.wait())
    monkeypatch.setattr(mirror, "_LAST_COPY_SECONDS", 0.1)
    assert last_line(train_small(tmp_path, settings={"run.mirror": "memory://hangs"}))["env_steps"] >= 300
    assert "not up to date" in caplog.text
    released.set()


def test_a_mirror_that_is_down_is_a_warning(tmp_path, monkeypatch, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(mirror, "_CHECK_SECONDS", 0.1)
        monkeypatch.setattr(mirror, "_LAST_COPY_SECONDS", 0.1)
        assert last_line(train_small(tmp_path, settings={"run.mirror": "s3://down/run"}))["env_steps"] >= 300
    assert "not up to date" in caplog.text
