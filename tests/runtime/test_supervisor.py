"""Who counts as lost, when, and what follows: on a scripted host, with the default deadlines."""

from contextlib import suppress
from itertools import count
from unittest.mock import Mock

import pytest

from scripted_host import DIED, ScriptedHost
from support import last_line, lines_of
from vmpo.errors import EnvError, InputError, RunError, Stopped
from vmpo.runtime.actor_host import Failure

both_modes = pytest.mark.parametrize("mode", ["sync", "async"])
JAM = Failure("a traceback", EnvError("the env raised an exception.\nTraceback\nthe gearbox jammed"))


@pytest.fixture
def host():
    return ScriptedHost()


def freeze(host, kind):
    host.living(kind)[0].frozen = True


def restarts(run):
    return last_line(run)["samplers/restarts"], last_line(run)["learner/restarts"]


def longest_round(run):
    seconds = [line["seconds"] for line in lines_of(run)]
    return max(later - earlier for earlier, later in zip([0, *seconds], seconds, strict=False))


@both_modes
def test_a_killed_sampler_and_a_frozen_one_are_replaced_with_fresh_seeds(mode, host, tmp_path):
    host.at(5, lambda: host.crash(host.living("sampler")[0]))
    host.at(5, lambda: freeze(host, "sampler"))
    host.at(4, lambda: setattr(host, "wait_for_place", lambda _: 5))
    host.train(tmp_path, {"sync.mode": mode, "run.total_steps": 1e9, "run.max_seconds": 60})
    assert restarts(tmp_path) == (2, 0)
    assert last_line(tmp_path)["samplers/alive"] == 3
    assert any(line["samplers/alive"] < 3 for line in lines_of(tmp_path))  # the others filled rounds meanwhile
    assert len({actor.role.name for actor in host.actors if actor.kind == "sampler"}) == 5


@pytest.mark.parametrize(("usual", "deadline"), [(0.1, 30), (20, 200)])
def test_a_slow_sampler_is_left_alone_and_one_that_hangs_is_not(usual, deadline, host, tmp_path):
    host.seconds = lambda actor, method: usual if method == "sample" else 0.01
    host.at(1 + 4 * usual, lambda: freeze(host, "sampler"))
    host.train(tmp_path, {"cluster.samplers": 2})
    assert restarts(tmp_path) == (1, 0)
    assert deadline < longest_round(tmp_path) < 1.3 * deadline + 5


@pytest.mark.parametrize(("before", "least", "most"), [("train", 120, 130), ("state", 120, 130), ("load", 240, 250)])
def test_a_learner_that_freezes_at_any_call_is_replaced(before, least, most, host, tmp_path):
    def seconds(actor, method):
        actor.frozen |= actor is host.actors[0] and method == before and "train" in actor.answered
        return 0.1

    host.seconds = seconds
    host.train(tmp_path, {"run.checkpoint_seconds": 0})
    assert restarts(tmp_path) == (0, 1)
    assert least < longest_round(tmp_path) < most


def test_a_slots_second_hang_doubles_its_deadline_despite_progress_between(host, tmp_path):
    def seconds(actor, method):
        return 45 if method == "sample" and actor.answered.count("sample") == 1 else 0.1

    host.seconds = seconds
    assert restarts(host.train(tmp_path, {"cluster.samplers": 1})) == (2, 0)  # the third may take 60 s


def test_a_first_round_may_train_for_any_time(host, tmp_path):
    host.seconds = lambda actor, method: 2000 if method == "train" and "train" not in actor.answered else 0.1
    assert restarts(host.train(tmp_path)) == (0, 0)


def test_a_suspended_driver_does_not_take_its_roles_for_hung(host, tmp_path):
    def suspend():
        host.now += 3000
        host._agenda[:] = [(moment + 3000, *rest) for moment, *rest in host._agenda]

    host.seconds = lambda actor, method: 3
    host.at(25, suspend)
    assert restarts(host.train(tmp_path)) == (0, 0)
    assert host.now > 3000


def test_a_lost_evaluator_costs_one_evaluation(host, tmp_path):
    host.failure = lambda actor, method: DIED if method == "evaluate" and len(host.actors) == 5 else None
    host.train(tmp_path, {"eval.every_steps": 300})
    assert [actor.kind for actor in host.actors[4:]] == ["evaluator"] * 2
    assert restarts(tmp_path) == (0, 0)
    assert min(line["eval/env_steps"] for line in lines_of(tmp_path) if "eval/return" in line) > 600


@pytest.mark.parametrize(("failure", "cause"), [(DIED, "ActorDiedError"), (JAM, "gearbox")])
def test_five_failures_with_no_progress_end_the_run_and_show_one_traceback(failure, cause, host, tmp_path, caplog):
    host.failure = lambda actor, method: failure if method == "sample" else None
    with pytest.raises(RunError, match=f"sampler 0 failed 5 times.*{cause}") as raised:
        host.train(tmp_path, {"cluster.samplers": 1, "env.on_error": "restart"})
    assert (caplog.text + str(raised.value)).count("Traceback") == (failure is JAM)


def test_failures_with_progress_between_never_end_the_run(host, tmp_path):
    host.failure = lambda actor, method: JAM if method == "sample" and "sample" in actor.answered else None
    assert restarts(host.train(tmp_path, {"cluster.samplers": 1, "env.on_error": "restart"})) == (11, 0)


def test_training_the_same_rounds_again_is_no_progress(host, tmp_path):
    host.failure = lambda actor, method: DIED if method == "train" and actor.answered.count("train") == 2 else None
    with pytest.raises(RunError, match="the learner failed 5 times"):
        host.train(tmp_path, {"run.checkpoint_seconds": 1e9})


def test_what_a_successor_would_meet_again_ends_the_run_at_once(host, tmp_path):
    raised = InputError("no GPU")
    host.failure = lambda actor, method: Failure("", raised) if (actor.kind, method) == ("sampler", "start") else None
    with pytest.raises(InputError, match="cannot start on its node: no GPU"):
        host.train(tmp_path, {"env.on_error": "restart"})
    assert len(host.actors) == 4
    assert all(actor.dead for actor in host.actors)


def test_the_samplers_close_their_envs_at_the_end(host, tmp_path):
    host.seconds = lambda actor, method: 0.1
    host.train(tmp_path)
    assert [actor.role.closed for actor in host.actors if actor.kind == "sampler"] == [True] * 3


def spawning_on(host, node, which):
    """`which` is given each new sampler's number, in the order of their making."""
    spawn, numbers = host.spawn, count()

    def placed(role):
        actor = spawn(role)
        if role == "sampler" and which(next(numbers)):
            actor.node = node
        return actor

    host.spawn = placed


@both_modes
@pytest.mark.parametrize("fails_at", ["start", "sample"])
def test_a_slot_on_a_bad_node_is_retired_and_the_node_avoided(mode, fails_at, host, tmp_path, caplog):
    spawning_on(host, "a bad node", lambda number: number >= 2)
    host.failure = lambda actor, method: DIED if (actor.node, method) == ("a bad node", fails_at) else None
    host.train(tmp_path, {"sync.mode": mode, "cluster.min_samplers": 2, "run.total_steps": 64 * 40})
    assert (last_line(tmp_path)["round"], last_line(tmp_path)["samplers/alive"]) == (40, 2)
    assert host.now < 300
    assert host.avoided == ["a bad node"]
    assert "going on with 2 samplers" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cluster.min_samplers": 3}, r"fewer than cluster\.min_samplers \(3\)"),
        ({"env.num_envs": 3, "env.tasks": [{"name": name} for name in "abc"]}, "has no env left"),
    ],
)
def test_a_slot_that_the_run_cannot_do_without_is_not_retired(settings, message, host, tmp_path):
    spawning_on(host, "a bad node", lambda number: number >= 2)
    host.failure = lambda actor, method: DIED if (actor.node, method) == ("a bad node", "start") else None
    with pytest.raises(RunError, match=message):
        host.train(tmp_path, settings)


@pytest.mark.parametrize("node", ["an old node", "a bare node"])
def test_a_late_node_that_cannot_run_the_env_does_not_end_the_run(node, host, tmp_path):
    spawning_on(host, node, lambda number: number >= 3)
    missing = Failure("", InputError("there is no module 'mine'"))
    host.failure = lambda actor, method: missing if (actor.node, method) == ("a bare node", "start") else None
    host.at(8, lambda: host.crash(host.living("sampler")[0]))
    assert last_line(host.train(tmp_path, {"run.total_steps": 64 * 40}))["samplers/alive"] == 2
    assert host.avoided == [node]


def test_an_evaluator_that_always_dies_stops_no_training_and_fails_the_job_at_its_end(host, tmp_path, caplog):
    host.failure = lambda actor, method: DIED if method == "evaluate" else None
    with pytest.raises(RunError, match="trained and saved"):
        host.train(tmp_path, {"eval.every_steps": 64, "run.total_steps": 64 * 40})
    assert last_line(tmp_path)["round"] == 40
    assert "goes on without them" in caplog.text


def test_slow_envs_are_all_closed_and_a_frozen_sampler_is_not_waited_for(host, tmp_path):
    def seconds(actor, method):
        if method == "close":
            actor.frozen = actor is host.actors[1]
            actor.role.close = lambda: actor.answered.count("close") == 9
        return 20 if method == "close" else 0.1

    host.seconds = seconds
    host.train(tmp_path)
    assert [actor.answered.count("close") for actor in host.actors[1:]] == [0, 10, 10]


def test_closing_waits_for_a_slow_unroll_unless_a_second_signal_came(tmp_path):
    def closed(stop):
        host = ScriptedHost()
        host.seconds = lambda actor, method: 50 if method == "sample" else 0.1
        with suppress(Stopped):
            host.train(tmp_path, {"run.total_steps": 1e9}, stop=lambda: host.now > 110 and stop())
        assert all(actor.dead for actor in host.actors)
        return ["close" in actor.answered for actor in host.actors[1:]]

    assert closed(lambda: True) == [True] * 3
    assert closed(Mock(side_effect=Stopped(2, "at once"))) == [False] * 3
