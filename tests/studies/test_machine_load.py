import csv
import os
import subprocess
import sys

import pytest

from support import small_flags, until
from vmpo.cli import main
from vmpo.studies import machine_load
from vmpo.studies.machine_load import LoadMeter, Reading, other_load
from vmpo.studies.resource_shares import Share
from vmpo.studies.timing_conditions import Conditions, add_conditions, conditions_of


def test_the_load_is_what_the_runs_own_processes_leave_unexplained():
    readings = [Reading(0, 100, {1: 50}), Reading(1, 102, {1: 51, 2: 0.5}), Reading(2, 103.5, {1: 52, 2: 1})]
    assert other_load(readings, cores=2) == 0.5 / 4
    child_has_ended = Reading(3, 104.5, {1: 54})
    assert other_load([*readings, child_has_ended], cores=2) == 0.5 / 6


def test_a_runs_descendants_are_its_own_and_no_other_process_is(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        meters = [LoadMeter(tmp_path, pid, Share(Conditions(), 0)) for pid in (os.getpid(), child.pid)]
        ours, theirs = (meter._read().own for meter in meters)
        child.communicate(b"\n")
    for meter in meters:
        meter.close()
    assert {os.getpid(), child.pid} <= ours.keys()
    assert theirs.keys() == {child.pid}


def test_only_the_load_during_training_is_recorded(tmp_path, monkeypatch):
    busy_by_time = {0: 0, 10: 10, 12: 10.5, 14: 11, 20: 17}  # the core is full at start-up and at shutdown
    readings = [Reading(time, busy, {}) for time, busy in busy_by_time.items()]
    monkeypatch.setattr(machine_load, "_PERIOD", 0)
    monkeypatch.setattr(LoadMeter, "_read", lambda _: readings.pop(0) if readings else Reading(99, 99, {}))
    add_conditions(tmp_path, Conditions())
    meter = LoadMeter(tmp_path, os.getpid(), Share(Conditions(), 0, cores=(0,)))
    until(lambda: not readings)
    (tmp_path / "metrics.jsonl").write_text('{"round": 1, "episode/count": 0, "seconds": 6, "unix_time": 15}\n')
    meter.close()
    assert conditions_of(tmp_path) == [Conditions(other_load=0.25)]


@pytest.mark.parametrize(("load", "is_busy"), [(0.02, False), (0.5, True)])
def test_no_claim_is_made_on_time_if_the_machine_was_busy(load, is_busy, tmp_path, monkeypatch):
    monkeypatch.setattr(LoadMeter, "close", lambda self: (self._closed.set(), machine_load.add_load(self._run, load)))
    flags = small_flags("misleading_envs:Coin", {"cluster.backend": "inline", "run.total_steps": 1})
    assert (
        main(list(map(str, ["compare", "--out", tmp_path, *flags, "--vary", "env.kwargs.skip=0,1", "--seeds", 2]))) == 0
    )
    assert ("the machine was busy, and other processes took up to" in (tmp_path / "report.md").read_text()) == is_busy
    assert ("steps per second" in (tmp_path / "differences.csv").read_text()) != is_busy
    rows = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert {float(row["other_load"]) for row in rows} == {load}
