import threading

import pytest

import vmpo
from scripted_host import ScriptedHost
from support import lines_of, saved_rounds, train_small
from vmpo.storage.checkpoints import Checkpoint


def snapshots(run):
    """Each one's steps, by the number in its name."""
    paths = run.glob("checkpoints/snapshot-*.pt")
    return {int(path.stem.removeprefix("snapshot-")): Checkpoint.read(path).counters.env_steps for path in paths}


def test_the_first_round_past_each_multiple_is_kept_through_pruning_a_resume_and_the_mirror(tmp_path):
    url = f"file://{tmp_path}/mirror"
    settings = {"run.snapshot_steps": 150, "run.keep_checkpoints": 1, "run.mirror": url}
    run = train_small(tmp_path / "run", "toy_envs:Constant", settings)  # rounds of 64 steps
    vmpo.resume(run, {"run.total_steps": 600}, quiet=True)
    assert snapshots(run) == snapshots(tmp_path / "mirror") == {150: 192, 300: 320, 450: 512, 600: 640}
    assert len(saved_rounds(run)) == 1
    assert vmpo.load_policy(url, "snapshot-000000000450.pt").env_steps == 512


def test_there_are_none_by_default(tmp_path):
    assert not snapshots(train_small(tmp_path))


@pytest.mark.parametrize("seed", range(5))
def test_every_snapshot_lies_on_the_curve_though_the_learner_is_lost(seed, tmp_path):
    host = ScriptedHost(seed)
    for moment in (6, 12):
        host.at(moment, lambda: host.crash(host.living("learner")[0]))
    host.train(tmp_path, {"run.snapshot_steps": 192, "run.checkpoint_seconds": 1e9, "run.total_steps": 64 * 30})
    curve = [line["test/round"] for line in lines_of(tmp_path)]
    assert sorted(snapshots(tmp_path)) == list(range(192, 64 * 30 + 1, 192))
    for path in tmp_path.glob("checkpoints/snapshot-*.pt"):
        rounds = Checkpoint.read(path).learner["rounds"].tolist()
        assert rounds == curve[: len(rounds)]


def test_a_slow_disk_skips_no_snapshot(tmp_path, monkeypatch):
    write = Checkpoint.write
    monkeypatch.setattr(Checkpoint, "write", lambda *given: (threading.Event().wait(0.02), write(*given)))
    host = ScriptedHost()
    host.seconds = lambda actor, method: 1 if method == "train" else 0.01
    host.train(tmp_path, {"cluster.backend": "ray", "run.snapshot_steps": 64})
    assert snapshots(tmp_path) == {steps: steps for steps in range(64, 769, 64)}
