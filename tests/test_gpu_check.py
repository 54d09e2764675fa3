"""What `make gpu-check` does, rehearsed on the CPU. Each check must pass a right learner, and fail a wrong one."""

from unittest.mock import Mock

import pytest
import torch

import vmpo
from benchmarks.learner import gpu_check
from benchmarks.learner.gpu_check_loading import SlowGather
from support import NARROW, as_batch
from vmpo.algorithm.interface import Steps
from vmpo.config.loading import override
from vmpo.roles.learner import Learner

SMALL = vmpo.load_config("ant", NARROW | {"learner.device": "cpu", "batch.batch_size": 4, "batch.t_target": 4})
LOSSES = """
import atexit, threading, torch, vmpo

class Held(vmpo.Objective):
    def __init__(self, *given):
        super().__init__(*given)
        torch.distributed.destroy_process_group = lambda *_: 1 / 0  # where a CUDA graph would make it hang
        atexit.register(threading.Event().wait)

class Lopsided(vmpo.Objective):
    def __init__(self, *given):
        super().__init__(*given)
        if torch.distributed.get_rank():
            raise ValueError("the second replica fails")
"""


def outcome_of(name):
    row = gpu_check.run(name, gpu_check.checks(SMALL, timed=False)[name])
    return row["outcome"], row.get("cause")


@pytest.fixture
def losses(tmp_path, monkeypatch):
    (tmp_path / "losses.py").write_text(LOSSES)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize(("replays", "skips", "outcome"), [(1, 0, "ok"), (0, 0, "FAILED"), (1, 1, "FAILED")])
def test_a_compiled_update_fails_unless_it_is_replayed_as_a_cuda_graph(replays, skips, outcome, monkeypatch):
    def compile_for(_, update):
        torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] += skips

        def step(*batch):
            for _ in range(replays):
                torch.cuda.CUDAGraph.replay(Mock())
            return update(*batch)

        return step

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda _: None)
    monkeypatch.setattr("vmpo.roles.learner.compile_for", compile_for)
    monkeypatch.setattr(gpu_check, "needs_graphs", lambda config: config.learner.compile)
    assert outcome_of("compiled")[0] == outcome


def test_the_convolutions_are_trained_and_compared(monkeypatch):
    forward, layers = torch.nn.Conv2d.forward, set()
    monkeypatch.setattr(torch.nn.Conv2d, "forward", lambda self, x: layers.add(self.kernel_size) or forward(self, x))
    check = gpu_check.checks(SMALL, timed=False)["convolutions"]
    assert check()["outcome"] == "ok"
    assert layers == {(8, 8), (4, 4), (3, 3)}
    monkeypatch.setattr(torch.nn.Conv2d, "forward", lambda self, x: forward(self, x.flip(-1)))
    assert check()["outcome"] == "FAILED"


def test_the_objective_needs_its_tensors_to_move(monkeypatch):
    assert outcome_of("an objective's tensors") == ("ok", None)
    learner = Learner(override(SMALL, gpu_check.HOLDING), gpu_check.ANT)
    steps = Steps(*(each.to("meta") for each in as_batch(gpu_check.made_up_round(SMALL)).steps))
    monkeypatch.setattr(vmpo.Objective, "__call__", lambda *_: Mock(terms={}))
    with pytest.raises(RuntimeError, match="device"):
        learner.update.objective(steps, Mock(mean=steps.action))
    assert learner.update.to("meta").objective(steps, Mock(mean=steps.action)).terms["imitation"].is_meta


def test_loading_beside_training_changes_nothing():
    assert gpu_check.check_loading(SMALL) == {"outcome": "ok", "gap": 0}


def test_loading_fails_if_a_round_is_freed_early(monkeypatch):
    train = Learner.train

    def hasty(learner, progress):
        loaded, versions = learner._rounds[0]
        learner._rounds[0] = loaded._replace(steps=learner.replicas.gather(loaded.steps)), versions
        del loaded
        with monkeypatch.context() as patch:
            patch.setattr(type(learner.replicas), "gather", lambda _, record: record)
            return train(learner, progress)

    monkeypatch.setattr(Learner, "train", hasty)
    assert outcome_of("load beside train, eager") == (
        "FAILED",
        "12 updates began after their round's tensors were freed",
    )


def test_loading_fails_if_the_learner_trains_on_another_rounds_steps(monkeypatch):
    gather = SlowGather.gather
    other = as_batch(gpu_check.made_up_round(SMALL, seed=99)).steps
    monkeypatch.setattr(
        SlowGather, "gather", lambda self, record: gather(self, other if type(record) is Steps else record)
    )
    assert outcome_of("load beside train, eager") == ("FAILED", None)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["two replicas, compiled", "load beside train, compiled", "compiled convolutions"])
def test_a_compiled_learner_passes(name):
    assert outcome_of(name) == ("ok", None)


@pytest.mark.slow
def test_the_replicas_end_without_destroying_their_group(losses):
    assert gpu_check.check_replicas(override(SMALL, {"loss.objective": "losses:Held"}))["outcome"] == "ok"


@pytest.mark.slow
def test_one_replicas_failure_ends_both_and_is_the_cause(losses):
    with pytest.raises(ValueError, match="the second replica fails"):
        gpu_check.check_replicas(override(SMALL, {"loss.objective": "losses:Lopsided"}))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Ray gives the learner a GPU", "Ray gives the learner none"])
@pytest.mark.parametrize("hides", [True, False])
def test_a_role_may_see_only_a_gpu_that_it_was_given(name, hides, monkeypatch):
    if not hides:
        monkeypatch.setattr("vmpo.runtime.on_ray.placement.Placement.sees_gpus", lambda *_: True)
    outcome, cause = outcome_of(name)
    if hides:
        assert (outcome, cause) == ("ok", None)
    else:
        assert outcome == "FAILED"
        assert ", and not {" in cause
