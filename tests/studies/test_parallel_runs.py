import csv
import json
import os
import shutil
import signal
from contextlib import nullcontext

import psutil
import pytest

from support import HELPERS, last_line, lines_of, newest, running, same_tensors, small_config, small_flags, until
from vmpo.cli import main
from vmpo.errors import InputError
from vmpo.studies import resource_shares
from vmpo.studies.timing_conditions import Conditions, add_conditions, conditions_of, why_not_comparable

two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two runs at once need two cores")


def arguments(out, *more, env="CartPole-v1"):
    flags = small_flags(env, {"cluster.backend": "inline", "eval.max_steps": 20})
    return list(map(str, ["compare", "--out", out, "--seeds", 1, *flags, *more]))


def column(out, name):
    return [row[name] for row in csv.DictReader((out / "results.csv").read_text().splitlines())]


def runs_in(out):
    return sorted(out.glob("*/seed-*"))


@two_cores
@pytest.mark.slow
def test_runs_at_once_equal_those_in_turn_and_a_failed_or_killed_one_fails_alone(tmp_path, start):
    shutil.copy(HELPERS / "toy_envs.py", tmp_path / "mine.py")
    out, serial, vary = tmp_path / "out", tmp_path / "serial", ["--vary", "env.kwargs.fault=killed,none,raise"]
    process = start(*arguments("out", *vary, "--parallel", 2, env="mine:Counter"))
    first, second = process.until(lambda: len(found := psutil.Process(process.popen.pid).children()) == 2 and found)
    assert not set(first.cpu_affinity()) & set(second.cpu_affinity())
    first.kill()
    assert process.wait() == 1
    assert column(out, "status") == ["failed", "finished", "failed"]
    report = (out / "report.md").read_text()
    assert "seed 0: its process ended by signal 9" in report
    assert "gearbox jammed" in report
    assert "[2 of 3] finished at 320 steps" in process.stdout
    assert all("2 at once, with" in text and "not comparable" not in text for text in (report, process.stdout))

    assert main(arguments(serial, *vary, env="toy_envs:Counter")) == 1
    assert column(serial, "final_return")[1] == column(out, "final_return")[1]
    assert same_tensors(*(newest(next(each.glob("1-*/seed-0"))).learner for each in (out, serial)))


@two_cores
@pytest.mark.slow
def test_a_signal_saves_every_run_and_starts_no_more_and_a_killed_parent_leaves_nothing(tmp_path, start):
    out, endless = tmp_path / "out", ["--run.total_steps", 1e9, "--run.checkpoint_seconds", 1e9]
    command = arguments(out, *endless, "--seeds", 2, "--parallel", 2)
    process = start(*command)
    process.until(lambda: sum(bool(lines_of(run)) for run in runs_in(out)) == 2)
    os.killpg(process.popen.pid, signal.SIGINT)  # as a terminal does
    assert process.wait() == 130
    assert "The same command goes on" in process.stderr
    assert "failed" not in process.stdout
    saved = {run: newest(run).counters.round for run in runs_in(out)}
    assert len(saved) == 2
    assert all(last_line(run)["round"] == rounds for run, rounds in saved.items())

    process = start(*command)
    process.until(lambda: all(last_line(run)["round"] > rounds for run, rounds in saved.items()))
    assert all(f"from round {rounds}" in process.stdout for rounds in saved.values())
    children = process.descendants()
    assert len(children) == 2
    process.popen.kill()
    until(lambda: not running(children))


def test_the_report_tells_of_another_parallel_and_opens_runs_with_no_record(tmp_path, capsys):
    command = arguments(tmp_path, "--run.max_seconds", 1e-6, "--vary", "loss.gamma=0.9,0.99")
    assert main(command) == 0
    assert "comparable" not in capsys.readouterr().out
    assert "Runs: one at a time, with" in (tmp_path / "report.md").read_text()
    old, other = (run / "circumstances.json" for run in runs_in(tmp_path))
    old.unlink()
    assert main(command) == 0
    assert "comparable" not in capsys.readouterr().out
    other.write_text(json.dumps([{"parallel": 4, "cores": 2}]))
    assert main(command) == 0
    assert column(tmp_path, "parallel") == ["1", "4"]
    for text in (capsys.readouterr().out, (tmp_path / "report.md").read_text()):
        assert "Times are not comparable: the runs were made with different --parallel (1 and 4)" in text
        assert "the budget is in seconds" in text


def test_a_start_that_trains_nothing_leaves_no_mark_on_the_times(tmp_path):
    add_conditions(tmp_path, first := Conditions(2, 4))
    (tmp_path / "metrics.jsonl").write_text('{"round": 1, "episode/count": 0}\n')
    add_conditions(tmp_path, Conditions(4, 2))
    assert conditions_of(tmp_path) == [first]
    add_conditions(tmp_path, third := Conditions(8, 1))
    (tmp_path / "metrics.jsonl").write_text('{"round": 2, "episode/count": 0}\n')
    assert conditions_of(tmp_path) == [first, third]


def test_unequal_or_shared_cores_spoil_the_times():
    assert why_not_comparable([Conditions(2, 4), Conditions(2, 4), Conditions(2, 16, on_cluster=True)]) == []
    assert why_not_comparable([Conditions(2, 4), Conditions(2, 3)]) == ["the runs had unequal cores (3 and 4)"]
    assert why_not_comparable([Conditions(2, 4, crowding="no room")] * 2) == ["no room"]


def test_more_runs_than_cores_are_refused_before_anything_is_written(tmp_path, capsys):
    assert main(arguments(tmp_path, "--seeds", 500, "--parallel", 1000)) == 2
    assert not list(tmp_path.iterdir())
    assert "1000 runs at once need a core each" in capsys.readouterr().err


def pretend_to_join(cluster, monkeypatch):
    """`cluster` is its nodes, CPUs and GPUs."""
    monkeypatch.setattr(resource_shares, "connection", nullcontext)
    monkeypatch.setattr("vmpo.runtime.on_ray.placement.cluster_size", lambda: cluster)


def divided(parallel, settings):
    config = small_config(settings={"cluster.backend": "ray", "learner.device": "auto"} | settings)
    return resource_shares.divide_resources(config, parallel)


@pytest.mark.parametrize(
    ("visible", "settings", "gpus", "crowding"),
    [
        ("4,5,6,7", {}, ["45", "67"], ""),
        ("4", {}, ["4", "4"], "2 runs share 1 GPU"),
        ("4", {"learner.device": "cpu"}, ["", ""], ""),
        ("", {"cluster.samplers": 3}, ["", ""], "a run's 3 samplers share 2 cores"),
        ("", {"learner.threads": 3}, ["", ""], "a run's 3 learner threads share 2 cores"),
    ],
)
def test_a_machine_is_divided_equally(visible, settings, gpus, crowding, monkeypatch):
    monkeypatch.setattr(resource_shares, "pinnable_cores", lambda: [0, 1, 8, 9, 10])
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(visible.replace(",", "")))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    both = divided(2, settings)
    assert [share.cores for share in both] == [(0, 8), (1, 9)]
    assert ["".join(share.gpus) for share in both] == gpus
    assert {share.conditions for share in both} == {Conditions(2, 2, False, crowding)}


@two_cores
def test_a_containers_quota_is_what_is_divided(tmp_path, monkeypatch):
    monkeypatch.setattr("vmpo.system.cpus._QUOTA", quota := tmp_path / "cpu.max")
    quota.write_text("max 100000\n")
    assert len(divided(2, {})) == 2
    quota.write_text("150000 100000\n")
    with pytest.raises(InputError, match="can pin 1"):
        divided(2, {})


@pytest.mark.parametrize(
    ("cluster", "settings", "samplers", "crowded"),
    [
        ((3, 9, 0), {"sync.mode": "async"}, 3, False),
        ((3, 9, 2), {"cluster.samplers": 2}, 2, False),
        ((3, 9, 0), {"learner.replicas": 2}, 2, False),
        ((3, 99, 0), {}, 8, False),  # one for each env
        ((1, 8, 0), {}, 4, False),
        ((1, 8, 0), {"sync.mode": "async"}, 4, True),
    ],
)
def test_a_cluster_is_divided_less_what_the_learners_reserve(cluster, settings, samplers, crowded, monkeypatch):
    pretend_to_join(cluster, monkeypatch)
    both = divided(2, {"cluster.address": "auto"} | settings)
    assert [(share.samplers, bool(share.conditions.crowding)) for share in both] == [(samplers, crowded)] * 2


@pytest.mark.parametrize(
    ("cluster", "settings", "words"),
    [
        ((2, 3, 0), {}, "need 4 CPUs, for 1 sampler and 1 learner each, and the cluster has 3"),
        ((1, 8, 0), {"cluster.samplers": 5}, "need 10 CPUs"),
        ((2, 8, 1), {}, "need 2 GPUs"),
        ((2, 8, 3), {"learner.replicas": 2}, "need 4 GPUs"),
    ],
)
def test_runs_that_would_wait_for_each_other_are_refused(cluster, settings, words, monkeypatch):
    pretend_to_join(cluster, monkeypatch)
    with pytest.raises(InputError, match=words):
        divided(2, {"cluster.address": "auto"} | settings)
