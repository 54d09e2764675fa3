"""Replicas in processes of their own, against one learner on the same batches."""

import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from tempfile import TemporaryDirectory

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import replica_cases
from replica_cases import BATCH, CASES, trained
from support import learner_for, same_tensors, small_config, train_small
from vmpo.data.partition import divide
from vmpo.errors import InputError
from vmpo.learning.replicas import Replicas
from vmpo.learning.shuffling import Draw, shuffled

EAGER = tuple(case for case in CASES if case != "compiled")
CPU = torch.device("cpu")


@cache
def of_replicas(count, cases):
    with TemporaryDirectory() as folder, ExitStack() as stack:
        processes = []
        for rank in range(count):
            command = [sys.executable, replica_cases.__file__, folder, str(count), str(rank), *cases]
            processes.append(stack.enter_context(subprocess.Popen(command)))
            stack.callback(processes[-1].kill)
        assert [process.wait(600) for process in processes] == [0] * count
        return [torch.load(f"{folder}/{rank}.pt") for rank in range(count)]


def of_one_learner(case, count, monkeypatch):
    def same_batches(config, version, _, device):
        draws = shuffled(config, version, Replicas(tuple(divide(BATCH, count))), device)
        return [Draw(draw.whole, draw.whole) for draw in draws]

    monkeypatch.setattr("vmpo.roles.learner.shuffled", same_batches)
    return trained(case)


def assert_as_one(results, state, reports):
    for own_state, own_reports in results:
        assert same_tensors(own_state, results[0][0])
        torch.testing.assert_close(own_state, state, rtol=1e-12, atol=1e-9)  # PopArt's second moment nears 1e6
        for (steps, metrics, outliers), expected in zip(own_reports, reports, strict=True):
            assert (steps, metrics) == (expected[0], pytest.approx(expected[1], rel=1e-5, abs=1e-7))  # in float32
            assert outliers >= expected[2] or own_reports is not results[0][1]


@pytest.mark.parametrize("case", EAGER)
@pytest.mark.parametrize("count", [2, 3])
def test_ten_updates_on_replicas_equal_one_learners(count, case, monkeypatch):
    state, reports = of_one_learner(case, count, monkeypatch)
    assert_as_one([each[case] for each in of_replicas(count, EAGER)], state, reports)
    assert state["optimiser.steps"] == (5 if case == "skipped" else 10)
    assert reports[0][2] == ({"reward", "observation"} if case == "outliers" else set())
    first, name = learner_for(replica_cases.config_of(case)).state(), "agent.policy_tower.encoder.layers.0.weight"
    assert (state[name] - first[name]).abs().max() > 1e-4


@pytest.mark.slow
def test_so_do_compiled_ones(monkeypatch):
    assert_as_one(
        [each["compiled"] for each in of_replicas(2, ("compiled",))], *of_one_learner("default", 2, monkeypatch)
    )


@given(st.integers(1, 4), st.integers(4, 9), st.integers(1, 3), st.sampled_from(["steps", "unrolls"]))
def test_each_epoch_deals_every_column_once_and_each_replica_its_own(count, size, t_target, shuffle):
    settings = {"batch.batch_size": size, "batch.t_target": t_target, "batch.epochs": 2, "batch.shuffle": shuffle}
    config, rows = small_config(settings=settings), 8 if shuffle == "steps" else 1
    places = [Replicas(tuple(divide(size, count)), rank) for rank in range(count)]
    names = torch.arange(rows * size * t_target).view(rows, -1)
    batches = list(zip(*(shuffled(config, 3, place, CPU) for place in places), strict=True))
    for draws in batches:
        gathered = torch.cat([place.own(names).flatten()[draw.own] for place, draw in zip(places, draws, strict=True)])
        assert all(torch.equal(gathered, draw.whole) for draw in draws)
    epochs = torch.cat([draws[0].whole for draws in batches]).view(2, -1)
    assert torch.equal(epochs.sort().values, names.flatten().expand(2, -1))


@pytest.mark.parametrize(("replicas", "message"), [(2, "cluster.backend inline"), (5, r"batch\.batch_size \(4\)")])
def test_replicas_that_cannot_be_are_refused(replicas, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_small(tmp_path, settings={"learner.replicas": replicas})
