"""What each of the learner's shortcuts saves on a CPU: one update, with that shortcut swapped for the plain way."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import results
from benchmarks.learner.update import ANT, made_up_round, time_updates, train_round
from vmpo.algorithm import returns
from vmpo.algorithm.adam import Adam
from vmpo.config.loading import load_config
from vmpo.networks import dense
from vmpo.roles.learner import Learner
from vmpo.system.memory import keep_freed_memory

PROCESSES, TURNS = 7, 3
PRESETS = {"defaults": None, "ant-local": "ant-local", "ant": "ant"}


def torchs_adam(adam: Adam, parameters: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    if not hasattr(adam, "plain"):
        adam.plain = torch.optim.Adam(parameters, float(adam.rate), (0.9, adam.beta2))
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    norm = nn.utils.get_total_norm(gradients)
    if adam.max_norm:
        nn.utils.clip_grads_with_norm_(parameters, adam.max_norm, norm)
    adam.plain.step()
    return norm


def looped_returns(
    reward: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, td_lambda: float
) -> Tensor:
    found, trace, discount = [next_value[-1]], td_lambda * (~truncated).double(), gamma * (~terminated).double()
    for t in reversed(range(len(reward))):
        found.append(reward[t] + discount[t] * next_value[t].lerp(found[-1], trace[t]))
    return torch.stack(found[:0:-1])


PLAIN_WAYS = {
    "none": patch.dict({}),
    "fused dense layers": patch.object(dense.Dense, "forward", nn.Sequential.forward),
    "Adam on one vector": patch.object(Adam, "step", torchs_adam),
    "returns in log T passes": patch.object(returns, "lambda_returns", looped_returns),
}


def measure(preset: str | None) -> dict[str, float]:
    """The time without each shortcut, over that with them all. It needs a fresh process."""
    torch.set_num_threads(1)
    config = load_config(preset, {"learner.device": "cpu", "batch.t_target": 4, "batch.epochs": 1})
    work = partial(train_round, Learner(config, ANT), made_up_round(config))

    def timed(removed: str) -> float:
        with PLAIN_WAYS[removed]:
            return time_updates([work], config, 1)[0]

    timed("none")
    before = time_updates([work], config, 3)[0]
    keep_freed_memory()  # which cannot be undone, so it takes no turns
    ratios = {"keeping freed memory": before / time_updates([work], config, 3)[0]}
    times = np.array([list(map(timed, PLAIN_WAYS)) for _ in range(TURNS)])
    return ratios | dict(zip(PLAIN_WAYS, np.median(times / times[:, :1], 0), strict=True))


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        found = {name: list(pool.map(measure, [preset] * PROCESSES)) for name, preset in PRESETS.items()}
    rows = [
        {"removed": way} | {name: round(np.median([each[way] for each in found[name]]), 2) for name in PRESETS}
        for way in found["ant"][0]
        if way != "none"
    ]
    results.save("shortcuts", rows)
