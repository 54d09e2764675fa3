"""The loop under seeded random orders of results, deaths and delays. The scripted learner checks every round."""

import threading
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scripted_host import ScriptedHost
from support import assert_one_curve, last_line, lines_of, newest
from vmpo.errors import EnvError, SaveError
from vmpo.runtime.actor_host import Failure
from vmpo.storage.checkpoints import Checkpoint

seeds = st.integers(0, 2**31)
both_modes = pytest.mark.parametrize("mode", ["sync", "async"])
shapes = st.fixed_dictionaries(
    {
        "env.num_envs": st.integers(4, 20),
        "cluster.samplers": st.integers(1, 4),
        "learner.replicas": st.integers(1, 3),
        "sync.mode": st.sampled_from(["sync", "async"]),
        "sync.max_lag": st.integers(0, 3),
        "sync.pull_every": st.integers(1, 4),
        "run.checkpoint_seconds": st.sampled_from([0, 3, 1e9]),
        "eval.every_steps": st.sampled_from([0, 64, 200]),
    }
)


def with_faults(seed):
    """Up to four for each role, since a fifth may rightly end the run."""
    host = ScriptedHost(seed)

    def strike(kind):
        # An actor that freezes before its first piece of work looks just like a slow one.
        at_work = [actor for actor in host.living(kind) if {"sample", "train", "evaluate"} & set(actor.answered)]
        if at_work and host.random.random() < 0.3:
            host.random.choice(at_work).frozen = True
        elif host.living(kind):
            with_node = kind == "sampler" and host.random.random() < 0.5
            host.crash(host.random.choice(host.living(kind)), host.random.choice([0, 0, 1, 15]), with_node)

    for kind in ("sampler", "learner", "evaluator"):
        for _ in range(host.random.randrange(5)):
            host.at(host.random.uniform(0, 25), partial(strike, kind))
    return host


def rounds_in(checkpoint):
    return checkpoint.learner["rounds"].tolist()


def assert_saved_as_logged(run):
    assert rounds_in(newest(run)) == [line["test/round"] for line in lines_of(run)]
    assert newest(run).counters.env_steps == last_line(run).get("env_steps", 0)


@settings(max_examples=200)
@given(shapes, seeds)
def test_whatever_dies_the_budget_is_spent_as_one_saved_curve_and_no_actor_is_left(shape, seed):
    with TemporaryDirectory() as folder:
        run = (host := with_faults(seed)).train(Path(folder), shape)
        lines = lines_of(run)
        assert [(line["round"], line["env_steps"]) for line in lines] == [(n, 64 * n) for n in range(1, 13)]
        assert all(line["sync/lag_max"] == line["test/lag"] for line in lines)
        assert_saved_as_logged(run)
        assert all(actor.dead for actor in host.actors)


@given(shapes, seeds)
def test_a_stop_at_any_moment_saves_the_last_round_and_a_resume_goes_on_from_it(shape, seed):
    with TemporaryDirectory() as folder:
        host = ScriptedHost(seed)
        moment = host.random.uniform(2, 8)
        run = host.train(Path(folder), shape | {"run.total_steps": 1e9}, stop=lambda: host.now > moment)
        assert_saved_as_logged(run)
        before = lines_of(run)
        with_faults(seed).train(run, shape | {"run.total_steps": 64 * (len(before) + 3)}, resumed=newest(run))
        assert lines_of(run)[: len(before)] == before
        assert len(lines_of(run)) == len(before) + 3
        assert_saved_as_logged(run)


@given(shapes, seeds, seeds)
def test_sync_trains_on_the_same_rounds_whoever_is_quicker(shape, one, other):
    with TemporaryDirectory() as folder:
        runs = [
            ScriptedHost(seed).train(Path(folder, name), shape | {"sync.mode": "sync", "run.total_steps": 256})
            for name, seed in {"one": one, "other": other}.items()
        ]
        assert rounds_in(newest(runs[0])) == rounds_in(newest(runs[1]))


@given(shapes, seeds)
def test_a_score_belongs_to_the_weights_that_it_names_and_the_last_are_scored(shape, seed):
    with TemporaryDirectory() as folder:
        run = ScriptedHost(seed).train(Path(folder), shape | {"eval.every_steps": 100})
        lines, best = lines_of(run), Checkpoint.read(run / "checkpoints" / "best.pt")
        scores = {line["eval/env_steps"]: line["eval/return"] for line in lines if "eval/return" in line}
        assert scores.items() <= {line["env_steps"]: line["test/round"] for line in lines}.items()
        assert 768 in scores
        assert best.merit == (True, rounds_in(best)[-1])
        assert best.merit[1] >= max(scores.values())


@both_modes
def test_a_lost_learner_goes_back_to_the_newest_checkpoint(mode, tmp_path):
    host, saved = ScriptedHost(), []
    host.at(12, lambda: (saved.append(newest(tmp_path)), saved.append(last_line(tmp_path)["round"])))
    host.at(12, lambda: host.crash(host.living("learner")[0]))
    host.train(tmp_path, {"sync.mode": mode, "run.checkpoint_seconds": 6, "run.total_steps": 64 * 40})
    kept = [line["test/round"] for line in lines_of(tmp_path) if not line["learner/restarts"]]
    assert kept == rounds_in(saved[0])
    assert 0 < len(kept) < saved[1]
    assert_one_curve(tmp_path)


@both_modes
def test_results_that_die_with_their_node_are_dropped_and_made_again(mode, tmp_path):
    host = ScriptedHost()

    def lose_a_node_before_the_third_fetch(actor, method):
        if method == "load" and actor.answered.count("load") == 2:
            host.crash(host.living("sampler")[0], with_node=True)

    host.failure = lose_a_node_before_the_third_fetch
    host.train(tmp_path, {"sync.mode": mode, "sync.max_lag": 0, "cluster.samplers": 2})
    counts = [last_line(tmp_path)[key] for key in ("sync/dropped", "samplers/restarts", "learner/restarts", "round")]
    assert counts == [4, 1, 0, 12]


@both_modes
def test_a_round_that_one_replica_cannot_fetch_is_taken_back_from_the_other(mode, tmp_path):
    host = ScriptedHost()
    host.seconds = lambda actor, method: 0.1

    def lose_a_node_before_the_third_fetch(actor, method):
        if method == "load" and actor is host.actors[0] and actor.answered.count("load") == 2:
            host.crash(host.actors[3], with_node=True)

    host.failure = lose_a_node_before_the_third_fetch
    host.train(tmp_path, {"sync.mode": mode, "sync.max_lag": 0, "cluster.samplers": 2, "learner.replicas": 2})
    assert sorted(actor.answered.count("unload") for actor in host.actors[:2]) == [0, 1]
    assert [last_line(tmp_path)[key] for key in ("sync/dropped", "learner/restarts", "round")] == [4, 0, 12]


@pytest.mark.parametrize("fate", ["dies", "freezes"])
def test_one_lost_replica_restarts_them_all_once(fate, tmp_path):
    host = ScriptedHost()
    host.at(12, lambda: host.crash(host.actors[1]) if fate == "dies" else setattr(host.actors[1], "frozen", True))
    host.train(tmp_path, {"learner.replicas": 3, "run.total_steps": 64 * 40})
    learners = [actor for actor in host.actors if actor.kind == "learner"]
    assert len(learners) == 6
    assert all("train" in actor.answered for actor in learners)
    assert last_line(tmp_path)["learner/restarts"] == 1
    assert_saved_as_logged(tmp_path)


def test_the_next_round_is_fetched_while_this_one_trains(tmp_path):
    host = ScriptedHost()
    host.seconds = lambda actor, method: {"train": 10, "load": 8}.get(method, 0.01)
    host.train(tmp_path, {"sync.mode": "async"})
    assert last_line(tmp_path)["seconds"] < 12 * 10 + 8 + 5


ON_RAY = {"cluster.backend": "ray", "run.checkpoint_seconds": 0}  # where checkpoints are written in the background


def test_rounds_go_on_while_the_disk_stands_still(tmp_path, monkeypatch):
    write, moves, written_at = Checkpoint.write, threading.Event(), []

    def stuck(checkpoint, path):
        assert not checkpoint.counters.round or moves.wait(30)
        written_at.append(last_line(tmp_path).get("round", 0))
        write(checkpoint, path)

    def never_stop():
        if len(lines_of(tmp_path)) >= 11:
            moves.set()

    monkeypatch.setattr(Checkpoint, "write", stuck)
    ScriptedHost().train(tmp_path, ON_RAY | {"eval.every_steps": 64}, stop=never_stop)
    assert min(written_at[1:]) >= 11
    assert not list(tmp_path.glob("checkpoints/former*"))
    best = Checkpoint.read(tmp_path / "checkpoints" / "best.pt")
    assert best.merit[1] >= max(line.get("eval/return", 0) for line in lines_of(tmp_path))
    assert_saved_as_logged(tmp_path)


def test_a_write_that_fails_in_the_background_ends_the_run_and_saves_if_it_can(tmp_path, monkeypatch):
    write = Checkpoint.write

    def full_once(checkpoint, path):
        if path.name == "round-000000003.pt":
            monkeypatch.setattr(Checkpoint, "write", write)
            raise SaveError("the disk is full")
        write(checkpoint, path)

    monkeypatch.setattr(Checkpoint, "write", full_once)
    monkeypatch.setattr("vmpo.training.checkpointer._LONGEST_BACKLOG", 1000)  # the script's rounds take no time
    with pytest.raises(SaveError, match="the disk is full"):
        ScriptedHost().train(tmp_path, ON_RAY | {"run.total_steps": 1e9})
    assert newest(tmp_path).counters.round >= 3
    assert_saved_as_logged(tmp_path)


@pytest.mark.parametrize("fault", ["full", "moved"])
def test_a_write_that_fails_in_mid_round_is_rescued(fault, tmp_path, monkeypatch):
    host, run, write, in_round = ScriptedHost(), tmp_path / "run", Checkpoint.write, threading.Event()
    host.seconds, answers = lambda actor, method: 50 if method == "train" else 0.1, host.answers

    def failing(checkpoint, path):
        if path.is_relative_to(run) and checkpoint.counters.round:
            assert in_round.wait(30)
            if fault == "full":
                raise SaveError("the disk is full")
        write(checkpoint, path)
        if fault == "moved" and checkpoint.counters.round and run.exists():
            run.rename(tmp_path / "elsewhere")  # with best.pt still to be written

    def letting_the_write_go(seconds):
        if 70 < host.now < 90:  # the second round is training
            in_round.set()
            time.sleep(0.1)
        return answers(seconds)

    monkeypatch.setattr(Checkpoint, "write", failing)
    host.answers = letting_the_write_go
    with pytest.raises(SaveError, match="The newest weights are in") as raised:
        host.train(run, ON_RAY | {"sync.mode": "async"})
    rescued = Path(str(raised.value).rpartition("vmpo resume ")[2])
    assert host.now < 100
    assert len(rounds_in(newest(rescued))) == 1
    assert run.exists() == (fault == "full")


@given(shapes, seeds)
def test_whatever_dies_a_run_that_saves_in_the_background_is_one_saved_curve(shape, seed):
    with TemporaryDirectory() as folder:
        run = with_faults(seed).train(Path(folder), shape | {"cluster.backend": "ray"})
        assert [line["round"] for line in lines_of(run)] == list(range(1, 13))
        assert_saved_as_logged(run)


def test_the_driver_does_not_wait_for_a_copy_of_the_state(tmp_path):
    host, fetch, fetched = ScriptedHost(), ScriptedHost.fetch, []
    host.fetch = lambda handle, seconds: (fetched.append(handle.actor.kind), fetch(host, handle, seconds))[1]
    host.train(tmp_path, {"run.checkpoint_seconds": 0, "eval.every_steps": 64})
    assert host.actors[0].answered.count("state") == 13
    assert fetched.count("learner") == 2


def test_a_slow_evaluation_never_holds_up_training(tmp_path):
    host = ScriptedHost()
    host.seconds = lambda actor, method: 300 if method == "evaluate" else 0.1
    host.train(tmp_path, {"eval.every_steps": 64})
    assert last_line(tmp_path)["seconds"] < 30
    assert last_line(tmp_path)["eval/env_steps"] == 768
    assert host.actors[-1].answered == ["evaluate"] * 3  # the first, the last, and the best by training return


def test_an_error_in_the_env_saves_what_was_trained(tmp_path):
    host = ScriptedHost()
    jam = Failure("a traceback", EnvError("the gearbox jammed"))
    host.failure = lambda actor, method: jam if method == "sample" and host.now > 8 else None
    with pytest.raises(EnvError, match="gearbox"):
        host.train(tmp_path, {"run.checkpoint_seconds": 1e9})
    assert lines_of(tmp_path)
    assert_saved_as_logged(tmp_path)


def test_an_error_in_mid_round_saves_no_weights_that_are_ahead_of_the_counters(tmp_path):
    host = ScriptedHost()
    host.seconds = lambda actor, method: 5 if method == "train" else 0.1
    jam = Failure("a traceback", EnvError("the gearbox jammed"))
    host.failure = lambda actor, method: jam if method == "sample" and host.now > 8 else None
    with pytest.raises(EnvError, match="gearbox"):
        host.train(tmp_path, {"run.checkpoint_seconds": 1e9, "sync.mode": "async"})
    assert len(rounds_in(newest(tmp_path))) == newest(tmp_path).counters.round <= last_line(tmp_path)["round"]
