import errno
import shutil

import pytest
import torch

import vmpo
from support import (
    EVERY_ROUND,
    assert_one_curve,
    last_line,
    lines_of,
    saved_rounds,
    train_small,
)
from vmpo.errors import InputError, RunError
from vmpo.training.launch import resume


def test_a_checkpoint_named_by_its_path_is_the_one_loaded(tmp_path):
    run = train_small(tmp_path / "run", settings=EVERY_ROUND)
    early = shutil.copy(saved_rounds(run)[0], tmp_path / saved_rounds(run)[-1].name)
    assert vmpo.load_policy(run, str(early)).env_steps < vmpo.load_policy(run, early.name).env_steps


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
