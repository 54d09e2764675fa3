"""When training begins, and when the wait for roles ends a run."""

import math

import pytest

from scripted_host import ScriptedHost
from support import last_line, lines_of
from vmpo.errors import RunError


def host_placing_samplers_after(*seconds):
    host, waits = ScriptedHost(), iter(seconds)
    host.wait_for_place = lambda kind: next(waits, math.inf) if kind == "sampler" else 0
    return host


def test_training_waits_for_all_the_samplers_that_have_room(tmp_path, caplog):
    host_placing_samplers_after(0, 0, 50).train(tmp_path)
    assert lines_of(tmp_path)[0]["samplers/alive"] == 3
    assert lines_of(tmp_path)[0]["seconds"] < 10
    assert caplog.text.count("2 of at least 3 samplers are up, and the learner is. The script has no room") == 2


def test_a_run_starts_with_those_that_have_room_and_grows(tmp_path):
    host_placing_samplers_after(0, 8, 8).train(tmp_path, samplers_at_start=1)
    assert (lines_of(tmp_path)[0]["samplers/alive"], last_line(tmp_path)["samplers/alive"]) == (1, 3)


def test_after_the_deadline_the_minimum_will_do(tmp_path):
    (host := host_placing_samplers_after(0, 0)).train(tmp_path, {"cluster.min_samplers": 2})
    assert last_line(tmp_path)["samplers/alive"] == 2
    assert host.now > 600


def test_fewer_than_the_minimum_are_given_up_on(tmp_path):
    with pytest.raises(RunError, match=r"gave up after cluster\.start_seconds \(600 s\): 1 of at least 3"):
        host_placing_samplers_after(0).train(tmp_path, {"cluster.min_samplers": 2})


def test_so_is_a_run_whose_last_sampler_finds_no_new_place(tmp_path):
    host = host_placing_samplers_after(0)
    host.at(6, lambda: host.crash(host.living("sampler")[0]))
    with pytest.raises(RunError, match="0 of at least 1"):
        host.train(tmp_path, {"cluster.samplers": 1})
    assert lines_of(tmp_path)
    assert 606 < host.now < 612


def test_the_time_spent_on_a_hung_learner_does_not_count_against_its_successors_start(tmp_path):
    def seconds(actor, method):
        actor.frozen |= actor is host.actors[0] and method == "state" and "train" in actor.answered
        return 0.1

    (host := ScriptedHost()).seconds = seconds
    host.train(tmp_path, {"cluster.hang_seconds": 200, "run.checkpoint_seconds": 1e9})
    assert last_line(tmp_path)["learner/restarts"] == 1
