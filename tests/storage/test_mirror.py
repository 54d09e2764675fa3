import shutil
import socket
import threading

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from moto.server import ThreadedMotoServer

import vmpo
from support import EVERY_ROUND, assert_one_curve, last_line, lines_of, saved_rounds, train_small
from vmpo.errors import InputError
from vmpo.storage import mirror
from vmpo.training.launch import resume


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
