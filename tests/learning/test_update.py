import pytest
import torch

from support import NARROW, as_batch, both_presets, learner_for, pendulum, sampler_for, small_config, train_on
from vmpo.algorithm.objective import Objective
from vmpo.envs.probe import probe
from vmpo.errors import InputError
from vmpo.learning import device
from vmpo.learning.compilation import compiled
from vmpo.learning.diagnostics import of_round
from vmpo.learning.schedules import schedule
from vmpo.learning.target import freeze
from vmpo.learning.update import Update


def test_the_update_follows_the_objective_and_logs_its_terms():
    class Curious(Objective):
        def __call__(self, steps, policy, features, target):
            loss = super().__call__(steps, policy, features, target)
            return loss._replace(terms={"entropy": -policy.entropy().mean()} | {"rest": 0 * loss.total()})

    config, unrolls = pendulum()
    learner = learner_for(config)
    learner.update.objective.__class__ = Curious
    first, second = (train_on(learner, unrolls).metrics for _ in range(2))
    assert second["loss/total"] == second["loss/entropy"] < first["loss/entropy"]
    assert "loss/policy" not in second
    assert second["policy/std"] > first["policy/std"]
    assert second["kl/mean"] == 0


def test_schedules_fall_linearly():
    config, unrolls = pendulum()
    learner = learner_for(config)
    assert train_on(learner, unrolls, 0.5).metrics["learner/lr"] == pytest.approx(0.55 * config.learner.lr)
    assert learner.update.multipliers.eps_alpha.tolist() == pytest.approx(
        [0.55 * config.loss.eps_mean, config.loss.eps_std]
    )


@pytest.mark.parametrize(("env", "region"), [("Pendulum-v1", "mean"), ("toy_envs:Quiz", "categorical")])
def test_the_kl_at_the_rounds_end_is_that_of_the_new_weights_beside_its_scheduled_limit(env, region):
    config = small_config(env, {"batch.batch_size": 8, "batch.t_target": 1, "policy.input": "layernorm"})
    learner, unrolls = learner_for(config), sampler_for(config).sample(0)[1]
    batch, agent = as_batch(unrolls), learner.update.agent
    before, metrics = freeze(agent, batch, config, 8).policy, train_on(learner, unrolls, 0.5).metrics
    moved = freeze(agent, batch, config, 8).policy.kl_from(before)[0][batch.steps.valid].mean().item()
    assert metrics[f"kl/{region}_at_end"] == pytest.approx(moved, rel=1e-2)
    assert moved > 1e-6 > metrics[f"kl/{region}"]
    assert metrics[f"kl/{region}_limit"] == pytest.approx(0.55 * getattr(config.loss, f"eps_{region}"))


MIXED_AND_STALE = {"loss.vtrace": True, "env.tasks": [{"name": "a"}, {"name": "b", "kwargs": {"g": 1.0}}]}

OWN = {"policy.encoder": "own_parts:Flat", "loss.objective": "own_parts:Leftward", "loss.entropy": 0.01}
MASKED = {"env.id": "toy_envs:Doors", "env.action_mask": "open"}


@pytest.mark.parametrize(
    ("preset", "settings"),
    [(None, {}), ("ant", MIXED_AND_STALE), ("ant", {"learner.precision": "bfloat16"}), (None, OWN | MASKED)],
)
def test_the_update_traces_as_one_graph_and_equals_eager(preset, settings, monkeypatch):
    monkeypatch.setattr(device, "has_bfloat16", lambda _: True)
    config, unrolls = pendulum(preset, settings)
    eager, traced, graphs = learner_for(config), learner_for(config), []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    traced.step = compiled(traced.update, backend=backend)
    for progress in (0.0, 0.5):
        assert train_on(traced, unrolls, progress).metrics == pytest.approx(
            train_on(eager, unrolls, progress).metrics, rel=1e-3, abs=1e-5
        )
    assert len(graphs) == 1
    torch.testing.assert_close(traced.state(), eager.state(), rtol=1e-3, atol=1e-5)


def test_a_loss_that_cannot_be_traced_is_refused_with_its_line():
    config, unrolls = pendulum(settings={"loss.objective": "own_parts:Choosy"})
    learner = learner_for(config)
    learner.step = compiled(learner.update, backend="eager")
    with pytest.raises(InputError, match=r"(?s)learner\.compile.*if steps\.reward\.sum"):
        train_on(learner, unrolls)


@both_presets
@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_the_update_runs_on_the_meta_device(preset, env):
    """Meta tensors have no values, so this fails if anything reads one back or assumes the CPU."""
    config = small_config(env, NARROW, preset)
    update = Update(probe(config.env), config).to("meta")
    batch = as_batch(sampler_for(config).sample(0)[1], "meta")
    schedule(update, config, 0.5)
    target, valid = freeze(update.agent, batch, config, part_size=3), batch.steps.valid
    metrics = update(batch, target) | of_round(target, valid, update.agent.value_head, update.optimiser.rate, [])
    metrics |= update.distance(batch, target)
    if update.agent.vector is not None:  # the paper's networks keep no statistics
        update.agent.vector.observe(batch.inputs.vector[:-1], valid)
    assert {value.device.type for value in metrics.values()} == {"meta"}
