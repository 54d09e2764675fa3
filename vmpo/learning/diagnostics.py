"""The learner's metrics, which docs/metrics.md explains. They stay on the device until the round ends."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vmpo.algorithm import masked
from vmpo.algorithm.distributions import Gaussian, Mixed
from vmpo.algorithm.interface import Loss, Target
from vmpo.algorithm.popart import PopArt


@torch.no_grad()
def of_update(loss: Loss, valid: Tensor, regions: tuple[str, ...], gradient_norm: Tensor) -> dict[str, Tensor]:
    """The metrics that are averaged over a round's updates."""
    unexplained = masked.variance(loss.advantages, valid) / masked.variance(loss.value_targets, valid).clamp(min=1e-8)
    metrics = {f"loss/{name}": term for name, term in loss.terms.items()} | {
        "loss/total": loss.total(),
        "value/explained_variance": 1 - unexplained,
        "weights/effective_sample_size": valid.any() / loss.psi.square().sum().clamp(min=1e-12),
        "multiplier/eta": loss.eta,
    }
    for index, region in enumerate(regions):
        metrics[f"kl/{region}"], metrics[f"multiplier/alpha_{region}"] = loss.kl[index], loss.alpha[index]
    metrics["learner/grad_norm"] = gradient_norm
    return {name: value.detach().float() for name, value in metrics.items()}


def of_round(target: Target, valid: Tensor, popart: PopArt, rate: Tensor, tasks: Sequence[str]) -> dict[str, Tensor]:
    """The metrics that are taken once a round."""
    metrics = {
        "policy/entropy": masked.mean(target.policy.entropy(), valid),
        "sync/log_prob_gap": target.log_ratio.abs().max(),
        "popart/mean": popart.mean.mean(),
        "popart/scale": popart.scale.mean(),
        "learner/lr": rate,
    }
    for index, name in enumerate(tasks):
        metrics[f"popart/mean/{name}"], metrics[f"popart/scale/{name}"] = popart.mean[index], popart.scale[index]
    if isinstance(target.policy, Gaussian | Mixed):
        metrics["policy/std"] = masked.mean(target.policy.std.mean(-1), valid)
    return metrics
