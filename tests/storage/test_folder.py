import errno
from unittest.mock import Mock

import pytest

from support import (
    train_small,
)
from vmpo.errors import InputError
from vmpo.storage import folder
from vmpo.training.launch import resume


def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    with pytest.raises(InputError, match="No locks available"):
        train_small(tmp_path)


def test_two_writers_cannot_share_a_run(tmp_path):
    with folder.locked(train_small(tmp_path)), pytest.raises(InputError, match="another process"):
        resume(tmp_path, {"run.total_steps": 900})


def test_runs_that_start_together_get_folders_of_their_own():
    assert len({folder.fresh_path("ALE/Pong-v5") for _ in range(3)}) > 1
