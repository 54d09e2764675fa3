"""One gradient update. It has fixed shapes and never waits for the device, so it compiles to one graph."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from vmpo.algorithm import masked
from vmpo.algorithm.adam import Adam
from vmpo.algorithm.interface import Loss, Target
from vmpo.algorithm.multipliers import Multipliers
from vmpo.config import Config
from vmpo.data.spaces import Spaces
from vmpo.learning.batches import Batch
from vmpo.learning.diagnostics import of_update
from vmpo.learning.own_objective import make_objective, move_tensors, require_terms
from vmpo.learning.replicas import ALONE, GatheredValues, Replicas
from vmpo.networks.agent import make_agent


class Update(nn.Module):
    """Its state dict is all that training changes: networks, statistics, multipliers and optimisers."""

    def __init__(self, spaces: Spaces, config: Config, replicas: Replicas = ALONE) -> None:
        super().__init__()
        self.agent, self.replicas = make_agent(spaces, config), replicas
        self.regions = self.agent.policy_head.regions
        settings, count = config.multipliers, len(self.regions)
        self.multipliers = Multipliers(
            [settings.init_eta, *[settings.init_alpha] * count],
            [settings.min_eta, *[settings.min_alpha] * count],
            settings.max,
            logarithmic=settings.form == "log",
        )
        # A user's loss may read the features, so those are gathered for it. The built-in one needs only the values.
        head, self._gathers_features = self.agent.value_head, replicas.alone or bool(config.loss.objective)
        values: Any = head if self._gathers_features else GatheredValues(head, replicas)
        corrects = config.loss.lag_correction and config.sync.lag_bound > 1  # a lag of 1 costs nothing
        self.objective = make_objective(
            config.loss.model_copy(update={"lag_correction": corrects}), values, self.multipliers
        )
        self.optimiser = Adam(self._trained(), config.learner.lr, config.learner.max_grad_norm)
        self.multiplier_optimiser = Adam([self.multipliers.stored], settings.lr, beta2=settings.beta2)
        after_gathering = {self.multipliers.stored, *(head.parameters() if self._gathers_features else ())}
        self._sees_whole_batch = [each in after_gathering for each in (*self._trained(), self.multipliers.stored)]

    def forward(self, batch: Batch, target: Target) -> dict[str, Tensor]:
        """Train on one batch, and return its metrics."""
        loss = self._loss(batch, target)
        networks, multipliers = self._trained(), [self.multipliers.stored]
        own = torch.autograd.grad(loss.total(), [*networks, *multipliers], materialize_grads=True)
        gradients = self.replicas.combine(own, self._sees_whole_batch)
        norm = self.optimiser.step(networks, gradients[:-1])
        self.multiplier_optimiser.step(multipliers, gradients[-1:])
        self.multipliers.project()
        return of_update(loss, batch.steps.valid, self.regions, norm)

    @torch.no_grad()
    def skip(self, batch: Batch, target: Target) -> dict[str, Tensor]:
        """A skipped update, which gives the metrics of a batch with no real step and changes nothing."""
        nothing = batch.steps._replace(valid=torch.zeros_like(batch.steps.valid))
        loss = self._loss(batch._replace(steps=nothing), target)
        return of_update(loss, nothing.valid, self.regions, torch.zeros_like(loss.eta))

    @torch.no_grad()
    def distance(self, batch: Batch, target: Target) -> dict[str, Tensor]:
        """The KL from the target policy to the present one, and its limit, for each trust region."""
        valid, metrics = batch.steps.valid, {}
        policy, _ = self.agent(batch.inputs, len(valid), 0)
        kl = masked.mean(self.replicas.gather(policy).kl_from(target.policy), valid)
        for region, reached, limit in zip(self.regions, kl, self.multipliers.eps_alpha, strict=True):
            metrics[f"kl/{region}_at_end"], metrics[f"kl/{region}_limit"] = reached, limit
        return metrics

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `to` calls. The objective is no module, so that it stays out of checkpoints."""
        move_tensors(self.objective, fn)
        return super()._apply(fn, recurse)

    def _trained(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.agent.parameters() if parameter.requires_grad]

    def _loss(self, batch: Batch, target: Target) -> Loss:
        rows, bootstraps = len(batch.steps.valid), self.objective.settings.returns == "batch"
        policy, features = self.agent(batch.inputs, rows, rows + bootstraps)
        features = self.replicas.gather(features) if self._gathers_features else features
        loss = self.objective(batch.steps, self.replicas.gather(policy), features, target)
        require_terms(loss)
        return loss
