"""The size of a round's step, which falls as the budget is spent and as the data gets staler."""

import math

from vmpo.config import Config
from vmpo.learning.update import Update


def schedule(update: Update, config: Config, progress: float, lag: float = 0.0) -> None:
    """Set the learning rate and the trust regions' limits, for a share of the budget and the round's mean lag."""
    update.optimiser.rate.fill_(rate_at(config, progress))
    shrink = _falling(progress, config.loss.final_eps_fraction)
    if config.loss.lag_correction:  # the policy takes that many steps before any data shows what the first one did
        shrink /= math.sqrt(max(lag, 1))
    for index, region in enumerate(update.regions):
        update.multipliers.eps_alpha[index] = getattr(config.loss, f"eps_{region}") * (1 if region == "std" else shrink)


def rate_at(config: Config, progress: float) -> float:
    return config.learner.lr * _falling(progress, config.learner.final_lr_fraction)


def _falling(progress: float, final_fraction: float) -> float:
    return 1 - progress * (1 - final_fraction)
