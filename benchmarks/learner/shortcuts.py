"""What each of the learner's shortcuts saves on a CPU: one update, with that shortcut swapped for the plain way."""

import multiprocessing
from collections.abc import Callable, Sequence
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
from vmpo.runtime import memory

TURNS = 25
PRESETS = {"defaults": None, "ant-local": "ant-local", "ant": "ant"}
_held: dict[str, Callable[[], list[float]]] = {}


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
    "dense layers in place": patch.object(dense.Dense, "forward", nn.Sequential.forward),
    "tanh through sigmoid": patch.dict(
        dense._ACTIVATIONS, tanh=dense._ACTIVATIONS["tanh"]._replace(forward_=Tensor.tanh_)
    ),
    "keeping freed memory": patch.object(memory, "keep_freed_memory"),
    "Adam on one vector": patch.object(Adam, "step", torchs_adam),
    "returns in log T passes": patch.object(returns, "lambda_returns", looped_returns),
}


def prepare(preset: str | None, removed: str) -> None:
    PLAIN_WAYS[removed].start()
    torch.set_num_threads(1)
    memory.keep_freed_memory()
    config = load_config(preset, {"learner.device": "cpu"} | ({"batch.t_target": 4} if preset == "ant" else {}))
    _held["turn"] = partial(
        time_updates, [partial(train_round, Learner(config, ANT), made_up_round(config))], config, 1
    )
    turn()


def turn() -> float:
    return _held["turn"]()[0]


def measure(preset: str | None) -> np.ndarray:
    """Each way's time over that with none removed: the median of the turns. Each lives in a process of its own."""
    pools = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in PLAIN_WAYS]
    for pool, removed in zip(pools, PLAIN_WAYS, strict=True):
        pool.submit(prepare, preset, removed).result()
    times = np.array([[pool.submit(turn).result() for pool in pools] for _ in range(TURNS)])
    for pool in pools:
        pool.shutdown()
    return np.median(times / times[:, :1], 0)


if __name__ == "__main__":
    ratios = {name: measure(preset) for name, preset in PRESETS.items()}
    rows = [
        {"removed": way} | {name: round(ratios[name][row], 2) for name in PRESETS} for row, way in enumerate(PLAIN_WAYS)
    ]
    results.save("shortcuts", rows[1:])
