"""How a run is fitted to its machine, from given costs."""

from functools import cache
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

import vmpo
from support import last_line, newest, same_tensors, small_config, train_small
from vmpo.config.loading import value_of
from vmpo.envs.probe import probe
from vmpo.errors import RunError
from vmpo.networks.size import network_size
from vmpo.runtime import sizing
from vmpo.runtime.costs import Costs
from vmpo.runtime.sizing import SIZE_KEYS, Machine, Size, fit, fit_inline
from vmpo.storage.folder import read_config
from vmpo.storage.history import read_history
from vmpo.training.trainer import Trainer

UNMEASURED = None  # fails if it is asked for a cost


@cache
def ant():
    return probe(vmpo.load_config("ant").env)


def costs(env_us, update_ms):
    return SimpleNamespace(
        step_seconds=lambda envs: 3e-4 + envs * env_us / 1e6,
        update_seconds=lambda threads: update_ms / 1e3 / threads**0.8,
    )


def size_of(config):
    return Size(*(value_of(config, key) for key in SIZE_KEYS))


def fitted(preset, settings, cores, given, node=None, gpu=False):
    machine = Machine((node,) * (cores // node) if node else (cores,), node or cores, gpu)
    return size_of(fit(vmpo.load_config(preset, settings), ant(), machine, given))


@pytest.mark.parametrize("cores", [1, 2, 3, 4])
def test_sync_on_a_small_machine_gives_each_role_every_core_and_times_nothing(cores):
    assert fitted("ant-local", {"sync.mode": "sync"}, cores, UNMEASURED) == (cores, 1, -(-512 // cores), cores)


def test_small_networks_keep_one_thread():
    assert fitted(None, {"cluster.samplers": 4}, 64, UNMEASURED).threads == 1


def test_keys_that_are_given_stay():
    given = {"cluster.samplers": 3, "cluster.sampler_cores": 2, "env.group_size": 7, "learner.threads": 5}
    assert fitted("ant-local", given, 2, UNMEASURED) == (3, 2, 7, 5)


def test_async_gives_the_cores_to_the_slower_role():
    slow_learner, slow_env = (fitted("ant-local", {}, 8, each) for each in (costs(4, 100), costs(1000, 10)))
    assert slow_learner.samplers == 1 < slow_learner.threads < 8
    assert slow_env.samplers >= 7
    assert slow_env.threads == 1


def test_async_groups_are_small_only_where_that_costs_nothing():
    quick, slow = (
        fitted("ant", {"sync.mode": "async", "cluster.samplers": 32}, 32, costs(us, 0), gpu=True) for us in (20, 2000)
    )
    assert (quick.group_size, slow.group_size) == (200, 50)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize(("env_us", "gpu"), [(8, True), (8, False), (1000, True)])
def test_more_cores_are_never_slower_and_no_more_are_taken_than_there_are(mode, env_us, gpu):
    config, given, seconds = vmpo.load_config("ant", {"sync.mode": mode}), costs(env_us, 80), []
    for cores in (2, 6, 16, 32, 96, 256, 1024):
        machine = Machine((min(cores, 32),) * -(-cores // 32), min(cores, 32), gpu)
        size = size_of(own := fit(config, ant(), machine, given))
        assert size.samplers * size.sampler_cores <= cores
        assert size.threads <= machine.learner_cores
        seconds.append(sizing.round_seconds(own, machine, given))
    assert all(later <= earlier for earlier, later in pairwise(seconds))
    assert seconds[-1] < seconds[0] / 5


def test_a_quick_env_leaves_a_large_cluster_idle_and_a_slow_one_fills_it_with_wide_samplers():
    quick, slow = (fitted("ant", {"sync.mode": "async"}, 1024, costs(us, 0), 32, True) for us in (8, 1000))
    assert quick.samplers * quick.sampler_cores <= 64
    assert slow.samplers * slow.sampler_cores >= 1000
    assert slow.samplers <= 128


@pytest.mark.parametrize("nodes", [(7, *[12] * 20), (12,) * 85, (3, 64, 64, 64, 30)])
def test_wide_samplers_fit_the_nodes(nodes):
    size = size_of(fit(vmpo.load_config("ant"), ant(), Machine(nodes, 1, has_gpu=True), costs(1000, 0)))
    assert size.sampler_cores > 1
    assert size.samplers <= sum(cores // size.sampler_cores for cores in nodes)
    assert size.samplers * size.sampler_cores > 0.8 * sum(nodes)


@pytest.mark.parametrize(("gpu", "threads"), [(False, 16), (True, 1)])
def test_inline_ant_has_one_group_for_all_the_cores(gpu, threads):
    assert size_of(fit_inline(vmpo.load_config("ant"), ant(), Machine((16,), 16, gpu))) == (1, 1, 6400, threads)


@pytest.mark.parametrize(
    ("env", "settings", "kwargs"),
    [("CartPole-v1", {"batch.epochs": 3}, {}), ("toy_envs:Quiz", {"policy.core": "gru"}, {"sign": "pixels"})],
)
def test_costs_follow_the_clock(env, settings, kwargs, monkeypatch):
    """On a clock by which a group's step takes 10 and 1 more for each env, and any round 6."""
    from vmpo.runtime import costs as module

    def timed(work, number):
        result = work()
        return 6e-6 if result is None else len(result[1].valid) * (10 + result[1].valid.shape[1]) * 1e-6

    monkeypatch.setattr(module, "timeit", timed)
    config = small_config(env, settings, **kwargs)
    measured = Costs(config, probe(config.env))
    assert measured.step_seconds(100) == pytest.approx(110e-6)
    assert measured.update_seconds(1) == pytest.approx(3e-6)


def test_an_env_that_raises_while_it_is_timed_is_left_to_the_run():
    config = small_config("toy_envs:Counter", {"sync.mode": "async"}, fault="raise", at=2)
    spaces = probe(config.env)
    assert fit(config, spaces, Machine((2,), 2), Costs(config, spaces)).cluster.samplers == 2


def test_the_choice_is_recorded_repeats_the_run_and_is_made_again_on_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_WORK_A_THREAD", 1)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    run = train_small(tmp_path / "run", settings={"env.group_size": 4})
    assert size_of(read_config(run)) == (1, 1, 4, 2)
    again = vmpo.train(vmpo.load_config(run / "config.toml", {"run.dir": tmp_path / "again"}), quiet=True)
    assert same_tensors(newest(run).learner, newest(again).learner)

    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    vmpo.resume(run, {"run.total_steps": 600, "cluster.samplers": 2}, quiet=True)
    assert size_of(read_config(run)) == (2, 1, 4, 1)
    assert set(read_history(run)["starts"][-1]["changed"]) == {"run.total_steps", "cluster.samplers"}
    vmpo.resume(run, {"run.total_steps": 900}, quiet=True)
    assert last_line(run)["samplers/alive"] == 2


def test_a_resume_chooses_again_after_a_start_that_only_scored_or_never_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_WORK_A_THREAD", 1)
    run, sizes = train_small(tmp_path / "run"), []
    vmpo.resume(run, {"eval.every_steps": 100}, quiet=True)
    for cores in ({0}, {0, 1}):
        monkeypatch.setattr("os.sched_getaffinity", lambda _, cores=cores: cores)
        with patch.object(Trainer, "run", side_effect=RunError("lost")), pytest.raises(RunError):
            vmpo.resume(run, {"run.total_steps": 600}, quiet=True)
        sizes.append(read_config(run).learner.threads)
    assert sizes == [1, 2]
    assert last_line(vmpo.resume(run, {"cluster.min_samplers": 2}, quiet=True))["env_steps"] >= 600  # it had chosen 1


class Convolutions(torch.nn.Sequential):
    convolution_sizes = (64, 2)  # the user's own, which vmpo must not take for its encoders' attribute

    def __init__(self, space):
        super().__init__(
            torch.nn.Unflatten(1, (1, -1)),
            torch.nn.Conv1d(1, 64, 3, padding=1),
            torch.nn.Conv1d(64, 2, 6),
            torch.nn.Flatten(),
        )


def test_an_own_encoders_convolutions_count_by_their_work():
    config = vmpo.load_config(None, {"policy.encoder": f"{__name__}:Convolutions", "policy.shared": True})
    size = network_size(config, ant())
    assert size.multiplications == size.weights + 105 * 64 * 3 + 100 * 2 * 64 * 6
    assert fit_inline(config, ant(), Machine((8,), 8)).learner.threads > 1
