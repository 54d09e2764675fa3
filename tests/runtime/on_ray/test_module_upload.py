"""What joining a cluster would upload. No Ray starts: test_internals.py shows that Ray packs the same files."""

import os
import shutil
from pathlib import Path

import pytest
import ray

from support import small_config
from vmpo.errors import InputError
from vmpo.runtime.on_ray import connection, internals


@pytest.fixture
def package(tmp_path, monkeypatch):
    (package := tmp_path / "runs" / "robot").mkdir(parents=True)  # a `runs` above it means nothing
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(package.parent)
    return package


@pytest.fixture
def join(package, monkeypatch):
    """Gives the names of the files that go."""

    def init(address, runtime_env, **_):
        (module,) = map(Path, runtime_env["py_modules"])
        sent.update(str(path.relative_to(module)) for path in internals.packed_files(module))

    def join():
        with connection.connected(small_config(settings={"cluster.address": "auto", "cluster.ship": ["robot"]})):
            return sent

    sent = set()
    monkeypatch.setattr(ray, "init", init)
    return join


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_data_that_git_ignores_is_sent_and_the_usual_bulk_is_not(package, join):
    data = ["arm.xml", "meshes/hand.stl", "expert/run.json", "expert/config.toml", "runs/track.csv", "venv/maze.py"]
    write(package, *data, "env/pyvenv.cfg", "env/lib/big.so", "conda/conda-meta/history", ".git/HEAD")
    write(package, "meshes/__pycache__/a.pyc", "runs/seeds/0/run.json", "runs/seeds/0/config.toml")
    (package / ".gitignore").write_text("*.xml\nexpert/\nruns/\n")
    (package / "meshes" / ".gitignore").write_text("*")
    assert join() == {*data, "__init__.py", ".gitignore", "meshes/.gitignore"}


def test_a_package_that_is_too_large_has_its_largest_files_named_and_a_rayignore_fixes_it(package, join):
    write(package, "arm.xml", "videos/all.mp4")
    os.truncate(package / "videos" / "all.mp4", 600 * 2**20)  # sparse
    with pytest.raises(InputError, match=r"limit is 512 MiB.* are videos/all\.mp4 \(600 MiB\).*robot/\.rayignore"):
        join()
    (package / ".rayignore").write_text("videos/")
    assert join() == {"__init__.py", "arm.xml", ".rayignore"}


def test_a_folder_that_cannot_be_read_is_named(package, join, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(internals, "packed_files", lambda module: refuse(module / "locked"))
    with pytest.raises(InputError, match=r"robot/locked.*\.rayignore"):
        join()


def test_an_upload_that_fails_is_told_without_a_traceback(join, monkeypatch):
    def init(*_, **__):
        raise ray.exceptions.RuntimeEnvSetupError("robot/arm.xml cannot be read")

    monkeypatch.setattr(ray, "init", init)
    with pytest.raises(InputError, match=r"(?s)cannot send.*robot/arm\.xml"):
        join()


def test_a_file_takes_along_the_models_that_it_names_and_nothing_else(package, join):
    shutil.rmtree(package)
    write(package.parent, "notes.txt", "assets/hand.stl", "assets/unused.stl")
    (package.parent / "robot.py").write_text("MODEL = 'scene.xml'")
    (package.parent / "scene.xml").write_text('<mujoco><include file="arm.xml"/></mujoco>')
    (package.parent / "arm.xml").write_text('<mujoco><compiler meshdir="assets"/><mesh file="hand.stl"/></mujoco>')
    assert join() == {"__init__.py", "scene.xml", "arm.xml", "assets/hand.stl"}
