"""One gradient update. It has fixed shapes and never waits for the device, so it compiles to one graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vmpo.algorithm import loss
from vmpo.algorithm.adam import Adam
from vmpo.algorithm.masked import masked_mean, masked_variance
from vmpo.algorithm.multipliers import Multipliers
from vmpo.algorithm.returns import constant_value, lambda_returns
from vmpo.config import Config
from vmpo.networks.agent import make_agent
from vmpo.roles.batches import Batch
from vmpo.spaces import Spaces


class Frozen(NamedTuple):
    """What the networks said of B unrolls when the round began. This is all there is of the target policy."""

    policy: Any  # a distribution over [T, B]
    log_ratio: Tensor  # [T, B], target over behaviour
    values: Tensor  # [T, B], in the reward's units. These two have no rows if nothing will read them
    returns: Tensor  # [T, B]

    def take(self, columns: Tensor) -> "Frozen":
        policy = type(self.policy)(*(field.index_select(1, columns) for field in self.policy))
        return Frozen(policy, *(field.index_select(1, columns) for field in self[1:]))


class Update(nn.Module):
    """Its state dict is all that training changes: networks, statistics, multipliers and optimisers."""

    eps: Tensor

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__()
        self.config = config
        self.agent = make_agent(spaces, config)
        self.regions = self.agent.policy_head.regions
        settings, count = config.multipliers, len(self.regions)
        self.multipliers = Multipliers(
            [settings.init_eta, *[settings.init_alpha] * count],
            [settings.min_eta, *[settings.min_alpha] * count],
            settings.max,
            logarithmic=settings.form == "log",
        )
        self.optimiser = Adam(list(self.agent.parameters()), config.learner.lr, config.learner.max_grad_norm)
        self.multiplier_optimiser = Adam([self.multipliers.stored], settings.lr, beta2=settings.beta2)
        self.register_buffer("eps", torch.zeros(count), persistent=False)
        self.schedule(0.0)

    def schedule(self, progress: float) -> None:
        """Set the learning rate and the KL limits for a share of the budget. They are tensors, so a graph sees it."""
        learner, settings = self.config.learner, self.config.loss
        self.optimiser.rate.fill_(learner.lr * (1 - progress * (1 - learner.final_lr_fraction)))
        self.multiplier_optimiser.rate.fill_(self.config.multipliers.lr)
        shrink = 1 - progress * (1 - settings.final_eps_fraction)
        for index, region in enumerate(self.regions):
            self.eps[index] = getattr(settings, f"eps_{region}") * (1 if region == "std" else shrink)

    def level_values(self, data: Batch) -> None:
        """Start the values where they belong. On the way there from 0 they would pick up false patterns."""
        level = constant_value(data.reward, data.terminated, data.valid, self.config.loss.gamma)
        self.agent.value_head.mean.copy_(level)

    def rest_without_signal(self, data: Batch, frozen: Frozen) -> None:
        """Learn nothing from a round whose every return was foreseen, as before a sparse task's first success.

        Adam and the temperature would magnify its rounding errors until the policy stopped exploring.
        """
        surprised = (data.valid & ~torch.isclose(frozen.returns, frozen.values, rtol=1e-9, atol=0)).any()
        self.optimiser.rate.mul_(surprised)
        self.multiplier_optimiser.rate.mul_(surprised)

    @torch.no_grad()
    def freeze(self, batch: Batch) -> Frozen:
        steps, needs_values = len(batch.valid), self.config.loss.returns == "round" or self.config.popart.warm_start
        for_policy, for_value = self.agent(batch.inputs, steps, (steps + 1) * needs_values)
        policy = self.agent.policy_head(for_policy)
        log_ratio = torch.where(batch.valid, policy.log_prob(batch.action) - batch.log_prob, 0)
        values, returns = self._values_and_returns(batch, for_value) if needs_values else (log_ratio[:0],) * 2
        return Frozen(policy, log_ratio, values, returns)

    def forward(self, batch: Batch, frozen: Frozen) -> dict[str, Tensor]:
        """Train on one batch, and return its metrics."""
        total, metrics = self.loss(batch, frozen)
        networks, multipliers = list(self.agent.parameters()), [self.multipliers.stored]
        gradients = torch.autograd.grad(total, networks + multipliers)
        metrics["learner/grad_norm"] = self.optimiser.step(networks, gradients[:-1])
        self.multiplier_optimiser.step(multipliers, gradients[-1:])
        self.multipliers.project()
        return {name: value.detach().float() for name, value in metrics.items()}

    def loss(self, batch: Batch, frozen: Frozen) -> tuple[Tensor, dict[str, Tensor]]:
        """Move PopArt's statistics, then compute the total loss and the metrics."""
        settings, popart, valid = self.config.loss, self.agent.value_head, batch.valid.flatten()
        steps, bootstraps = len(batch.valid), settings.returns == "batch"
        for_policy, for_value = self.agent(batch.inputs, steps, steps + bootstraps)
        values, returns = self._values_and_returns(batch, for_value) if bootstraps else (frozen.values, frozen.returns)
        popart.update(returns, batch.valid)
        targets = popart.normalise(returns).flatten()
        advantages = ((returns - values) / popart.scale).to(targets.dtype).flatten()

        eta, alpha = self.multipliers()
        log_importance = frozen.log_ratio.flatten().clamp(max=0) * settings.importance_weights
        top = loss.top_mask(advantages, valid, settings.top_fraction)
        weights, temperature_loss = loss.e_step(advantages, top, log_importance, eta, settings.eps_eta)

        policy = self.agent.policy_head(for_policy)
        kl = loss.mean_kls(policy.kl_from(frozen.policy).flatten(1), valid)
        log_probs, signed = policy.log_prob(batch.action).flatten(), weights
        if settings.centred:
            signed = loss.centred(weights, valid, log_importance)
            if settings.fade_negative:
                signed = loss.fade_negative(signed, log_probs - (batch.log_prob + frozen.log_ratio).flatten())
        metrics = {
            "loss/policy": loss.policy_loss(signed, log_probs, valid),
            "loss/temperature": temperature_loss,
            "loss/trust_region": loss.trust_region_loss(kl, alpha, self.eps),
            "loss/value": settings.value_weight * loss.value_loss(popart(for_value)[:steps].flatten(), targets, valid),
        }
        total = metrics["loss/total"] = torch.stack(list(metrics.values())).sum()

        with torch.no_grad():
            unexplained = masked_variance(advantages, valid) / masked_variance(targets, valid).clamp(min=1e-8)
            metrics["value/explained_variance"] = 1 - unexplained
            metrics["weights/effective_sample_size"] = valid.any() / weights.square().sum().clamp(min=1e-12)
            metrics["multiplier/eta"] = eta
            for index, region in enumerate(self.regions):
                metrics[f"kl/{region}"], metrics[f"multiplier/alpha_{region}"] = kl[index], alpha[index]
        return total, metrics

    def describe(self, batch: Batch, frozen: Frozen) -> dict[str, Tensor]:
        """The metrics that are taken once a round."""
        metrics = {
            "policy/entropy": masked_mean(frozen.policy.entropy(), batch.valid),
            "sync/log_prob_gap": frozen.log_ratio.abs().max(),
            "popart/mean": self.agent.value_head.mean[0],
            "popart/scale": self.agent.value_head.scale[0],
            "learner/lr": self.optimiser.rate,
        }
        if "std" in self.regions:
            metrics["policy/std"] = masked_mean(frozen.policy.std.mean(-1), batch.valid)
        return metrics

    @torch.no_grad()
    def _values_and_returns(self, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        values = self.agent.value_head.value(features)
        # A time limit, an early cut and a fault all leave the next row masked, and bootstrap from it.
        truncated = ~torch.cat([batch.valid[1:], torch.zeros_like(batch.valid[:1])])
        settings = self.config.loss
        returns = lambda_returns(
            batch.reward.double(), values[1:], batch.terminated, truncated, settings.gamma, settings.td_lambda
        )
        return values[:-1], returns


def compiled(update: Update, **options: Any) -> Callable[[Batch, Frozen], dict[str, Tensor]]:
    """The same update as one graph: loss, gradients and optimiser."""
    import torch._dynamo  # slow to import, and only this path needs it

    graph = torch.compile(update.forward, fullgraph=True, dynamic=False, **options)
    return torch._dynamo.config.patch(trace_autograd_ops=True)(graph)
