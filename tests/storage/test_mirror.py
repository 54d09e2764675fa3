import json
import shutil
import socket
import threading

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from moto.server import ThreadedMotoServer

import vmpo
from support import EVERY_ROUND, assert_one_curve, last_line, lines_of, saved_rounds, train_small, until
from vmpo.errors import InputError, RunError
from vmpo.storage import mirror, remote
from vmpo.storage.checkpoints import Checkpoint, set_aside_damaged
from vmpo.storage.history import with_new_start, write_history
from vmpo.training.launch import resume

MORE = {"run.total_steps": 600}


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
    remote.download(url, copy := tmp_path / "copy")
    assert_one_curve(copy)
    assert lines_of(copy) == lines_of(run)
    assert last_line(copy)["env_steps"] >= 900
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


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(mirror, "_PERIOD", 0.05)
    monkeypatch.setattr(mirror, "_LAST_COPY_SECONDS", 1.0)


def keeping(run, url):
    """The mirror of a further start."""
    write_history(run, history := with_new_start(run))
    return mirror.Mirror(url, run, history, has_worked=True)


def test_a_mirror_that_hangs_does_not_stall_training_but_fails_the_job_until_a_resume(tmp_path, monkeypatch, hasty):
    released, write, before = threading.Event(), MemoryFileSystem.pipe_file, set(threading.enumerate())
    with monkeypatch.context() as patch, pytest.raises(RunError, match=f"not up to date.*only in {tmp_path}"):
        patch.setattr(MemoryFileSystem, "pipe_file", lambda *given: released.wait() if given[2] else write(*given))
        train_small(tmp_path, settings={"run.mirror": "memory://hangs"})
    released.set()
    until(lambda: set(threading.enumerate()) <= before)
    resume(tmp_path)
    assert vmpo.load_policy("memory://hangs").env_steps == last_line(tmp_path)["env_steps"] >= 300


def test_a_mirror_that_cannot_be_written_is_refused_at_the_start(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(mirror, "_CHECK_SECONDS", 0.5)
        for url in ("s3://down/run", tmp_path / "file" / "mirror"):
            with pytest.raises(InputError, match="cannot be written"):
                train_small(tmp_path / "run", settings={"run.mirror": url})
    assert not (tmp_path / "run").exists()


def test_a_resume_trains_while_its_mirror_is_down(tmp_path, hasty):
    run = train_small(tmp_path / "run", settings={"run.mirror": tmp_path / "disk" / "mirror"})
    shutil.rmtree(tmp_path / "disk")
    (tmp_path / "disk").touch()
    with pytest.raises(RunError, match="not up to date"):
        resume(run, {"run.total_steps": 900})
    assert vmpo.load_policy(run).env_steps >= 900


def test_a_copy_of_the_folder_needs_another_mirror_and_a_renamed_one_does_not(tmp_path):
    run = train_small(tmp_path / "run", settings={"run.mirror": (first := tmp_path / "mirror")})
    copy, before = shutil.copytree(run, tmp_path / "copy"), lines_of(run)
    with pytest.raises(InputError, match=r"a copy of.*--run\.mirror"):
        resume(copy, {"run.total_steps": 900})
    resume(copy, {"run.total_steps": 900, "run.mirror": tmp_path / "other"})
    assert lines_of(first) == before
    assert lines_of(tmp_path / "other") == lines_of(copy)
    assert lines_of(resume(run.rename(tmp_path / "renamed"), {"run.total_steps": 600})) == lines_of(first) != before


def test_so_does_a_copy_of_the_mirror_or_of_a_folder_from_the_first_release(tmp_path):
    run = train_small(tmp_path / "run", settings={"run.mirror": (first := tmp_path / "mirror")})
    with pytest.raises(InputError, match="a copy of"):
        resume(f"file://{shutil.copytree(first, tmp_path / 'backup')}", MORE | {"run.dir": tmp_path / "second"})
    history = json.loads((run / "run.json").read_text())
    del history["starts"][0]["folder"], history["starts"][0]["inode"]
    write_history(run, history), write_history(first, history)
    with pytest.raises(InputError, match="a copy of"):
        resume(shutil.copytree(run, tmp_path / "copy"), MORE)
    assert lines_of(resume(run, MORE)) == lines_of(first)


def test_a_fetched_folder_may_take_the_mirror_over_later(tmp_path):
    train_small(tmp_path / "run", settings={"run.mirror": tmp_path / "mirror"})
    fetched = resume(f"file://{tmp_path}/mirror", {"run.dir": tmp_path / "fetched"})
    assert lines_of(resume(fetched, MORE)) == lines_of(tmp_path / "mirror")


def test_checkpoints_that_are_there_are_neither_sent_again_nor_lost_with_the_local_ones(url, tmp_path, monkeypatch):
    run, sent = train_small(tmp_path / "run", settings={"run.mirror": url}), []
    put = remote.Remote.put
    monkeypatch.setattr(remote.Remote, "put", lambda *given: (sent.append(given[1]), put(*given)))
    resume(run)
    assert sent
    assert not [path for path in sent if path.endswith(".pt")]
    with pytest.raises(RunError, match="no checkpoint"), keeping(run, url):
        shutil.rmtree(run / "checkpoints")
    assert vmpo.load_policy(url).env_steps >= 300


def test_a_half_deleted_folder_takes_nothing_from_its_mirror(url, tmp_path):
    run = train_small(tmp_path / "run", settings=EVERY_ROUND | {"run.mirror": url})
    before = remote.Remote(url).sizes().keys()
    mirrored = keeping(run, url)
    for path in [*saved_rounds(run)[1:], run / "checkpoints" / "best.pt", run / "config.toml"]:
        path.unlink()
    with mirrored:
        pass
    assert remote.Remote(url).sizes().keys() == before
    assert vmpo.load_policy(url).env_steps == last_line(run)["env_steps"]


def test_a_checkpoint_that_a_resume_went_back_from_leaves_the_mirror(tmp_path):
    run = train_small(tmp_path / "run", settings=EVERY_ROUND | {"run.mirror": tmp_path / "mirror"})
    *_, earlier, newest = saved_rounds(run)
    mirrored = keeping(run, tmp_path.as_uri() + "/mirror")
    set_aside_damaged(run, Checkpoint.read(earlier).counters.round)
    with mirrored:
        pass
    assert saved_rounds(tmp_path / "mirror")[-1].name == earlier.name != newest.name


def test_a_writer_stops_once_its_mirror_has_been_taken_over(tmp_path):
    url = f"file://{tmp_path}/mirror"
    slow = keeping(train_small(tmp_path / "run", settings={"run.mirror": url}), url)
    second = resume(url, {"run.total_steps": 900, "run.dir": tmp_path / "second"})
    with pytest.raises(RunError, match="later state"), slow:
        pass
    assert lines_of(tmp_path / "mirror") == lines_of(second)


def test_a_mirror_that_is_wiped_is_made_whole_again(url, tmp_path, hasty):
    run, there = train_small(tmp_path / "run"), remote.Remote(url)
    names = {path.relative_to(run).as_posix() for path in run.rglob("*.*")} - {".lock"}
    with keeping(run, url):
        until(lambda: there.sizes().keys() == names)
        for name in names:
            there.files.rm_file(there.path(name))
        until(lambda: there.sizes().keys() == names)
    assert_one_curve(resume(url, {"run.total_steps": 600, "run.dir": tmp_path / "second"}))


def put_in(url, files):
    there = remote.Remote(url)
    for name, data in files.items():
        there.put(name, data)


def held_at(url):
    there = remote.Remote(url)
    return {name: there.files.cat_file(there.path(name)) for name in there.sizes()}


USERS = {
    name: name.encode()
    for name in (
        "checkpoints/paper-figure.pt",
        "checkpoints/round-paper.pt",
        "checkpoints/former-best-of-mine.pt",
        "my-scores.jsonl",
        "notes.from-bob.jsonl",
        "metrics.jsonl.from-bob",
        "notes.txt.from-000000000000001",
        "events.out.tfevents.9999999999.laptop.77.0",
    )
}


def test_a_mirror_deletes_only_what_it_wrote_whichever_folder_goes_on(url, tmp_path):
    run = train_small(tmp_path / "run", settings=EVERY_ROUND | {"run.mirror": url})
    oldest = saved_rounds(run)[0]
    users = USERS | {f"checkpoints/{name}": oldest.read_bytes() for name in (oldest.name, "round-999999999.pt")}
    users |= {"checkpoints/former-best-000000001-abcd.pt": b"kept", "events.out.tfevents.1000000000.0123abcd": b""}
    resume(run, MORE)
    put_in(url, users)
    resume(run, {"run.total_steps": 700})
    second = resume(url, {"run.total_steps": 1000, "run.dir": tmp_path / "second"})
    held = held_at(url)
    assert users.items() <= held.items()
    assert {name for name in held.keys() - users if "round-" in name} == {
        f"checkpoints/{path.name}" for path in second.glob("checkpoints/round-0*.pt")
    }
    assert vmpo.load_policy(url).env_steps == last_line(second)["env_steps"]


def test_what_a_user_adds_while_the_mirror_is_kept_stays_even_once_the_folder_has_lost_it(tmp_path, hasty):
    run, url = train_small(tmp_path / "run", settings=EVERY_ROUND), str(tmp_path / "mirror")
    oldest, copied = saved_rounds(run)[0], ["my-scores.jsonl", "checkpoints/round-paper.pt"]
    put_back = {(name := f"checkpoints/{oldest.name}"): oldest.read_bytes(), "notes.jsonl": b"of the mirror"}
    there = remote.Remote(url)
    with keeping(run, url):
        until(lambda: name in there.sizes())
        put_in(str(run), {each: b"mine" for each in copied})
        oldest.unlink()
        until(lambda: name not in there.sizes() and name not in (tmp_path / "mirror/run.json").read_text())
        until(lambda: there.sizes().keys() >= set(copied))
        put_in(url, put_back)
        (run / "notes.jsonl").write_text("of the folder")
        (run / "checkpoints" / "latest.pt").symlink_to(oldest)
        for each in copied:
            (run / each).unlink()
    assert (put_back | dict.fromkeys(copied, b"mine")).items() <= held_at(url).items()


def test_a_resume_leaves_a_users_files_in_the_run_folder(tmp_path):
    run = train_small(tmp_path / "run", settings={"run.mirror": tmp_path / "mirror"})
    put_in(str(run), USERS)
    resume(run, MORE)
    assert USERS.items() <= held_at(str(run)).items()
    assert lines_of(run) == lines_of(tmp_path / "mirror")


@pytest.mark.parametrize("listed", [True, False], ids=["while it was away", "by an earlier release"])
def test_checkpoints_that_the_mirror_was_given_earlier_leave_it_once_they_are_pruned(listed, tmp_path):
    run = train_small(tmp_path / "run", settings=EVERY_ROUND | {"run.mirror": (url := tmp_path / "mirror")})
    if listed:
        resume(run, MORE | {"run.mirror": ""})
    else:
        shutil.copy(run / "run.json", url)
    resume(run, {"run.total_steps": 900, "run.mirror": url})
    assert [path.name for path in saved_rounds(url)] == [path.name for path in saved_rounds(run)]


@pytest.mark.parametrize("url", ["s3"], indirect=True)
def test_an_empty_folder_made_in_the_console_of_s3_is_taken(url, tmp_path):
    bucket, _, key = url.removeprefix("s3://").partition("/")
    for folder in ("runs/", f"{key}/", f"{key}/checkpoints/", f"{key}/plots.jsonl/"):
        remote.Remote(url).files.call_s3("put_object", Bucket=bucket, Key=folder, Body=b"")
    train_small(tmp_path / "run", settings={"run.mirror": url})
    second = resume(url, MORE | {"run.dir": tmp_path / "second"})
    assert vmpo.load_policy(url).env_steps == vmpo.read_metrics(url)[-1]["env_steps"] == last_line(second)["env_steps"]


@pytest.mark.parametrize("theirs", [{}, {"ended": "otherwise"}])
def test_the_mirror_need_not_know_how_a_start_ended(theirs, tmp_path):
    run = train_small(tmp_path / "run", settings={"run.mirror": (url := tmp_path / "mirror")})
    for folder, ending in ((run, {"ended": "finished"}), (url, theirs)):
        history = json.loads((folder / "run.json").read_text())
        history["starts"][0].pop("ended", None)
        history["starts"][0] |= ending
        write_history(folder, history)
    assert lines_of(resume(run, MORE)) == lines_of(url)


def test_a_long_curve_is_not_sent_again_and_comes_back_whole(url, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "_FULL_PART", 5000)
    monkeypatch.setattr(mirror, "_COMPARED", 4096)
    monkeypatch.setattr(mirror, "_LARGEST_PART", 6000)
    run = train_small(tmp_path / "run", settings=EVERY_ROUND | {"run.mirror": url, "run.total_steps": 3000})
    there = remote.Remote(url)  # a mark in its first line shows whether that is sent again
    there.files.pipe_file(
        path := there.path("metrics.jsonl"), there.files.cat_file(path).replace(b"unix_time", b"UNIX_TIME", 1)
    )
    saved_rounds(run)[-1].write_bytes(b"damaged")  # so the last round is trained again
    resume(run, {"run.total_steps": 3500})
    remote.download(url, copy := tmp_path / "copy")
    assert (copy / "metrics.jsonl").read_bytes() == (run / "metrics.jsonl").read_bytes().replace(
        b"unix_time", b"UNIX_TIME", 1
    )
    assert {path.name: path.read_bytes() for path in copy.glob("events*")} == {
        path.name: path.read_bytes() for path in run.glob("events*")
    }
    there.files.get(there.root + "/", str(plain := tmp_path / "plain"), recursive=True)
    assert lines_of(plain) == lines_of(copy)
