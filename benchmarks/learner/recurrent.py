"""Time a recurrent update with rare resets and with many, against one with none and against a loop over time."""

from functools import partial

import torch

from benchmarks import results
from benchmarks.learner.update import ANT, made_up_round, time_updates, train_round
from vmpo.config.loading import load_config
from vmpo.networks.cores import Core
from vmpo.networks.rnn import Rnn
from vmpo.roles.learner import Learner


def measure(kind: str, size: int, length: int) -> dict[str, object]:
    shape = {"batch.unroll_length": length, "batch.batch_size": size, "batch.t_target": 2, "learner.device": "cpu"}
    config = load_config(None, shape | {"policy.core": kind})
    chances = {"no resets": 0.0, "1 in 100": 0.01, "1 in 3": 1 / 3, "mixed": 1 / 3, "step by step": 0.01}
    learners = {name: Learner(config, ANT) for name in chances}
    for core in learners["step by step"].update.modules():
        if isinstance(core, Rnn):
            core.unroll = partial(Core.unroll, core)
    width = learners["no resets"].update.agent.state_width
    rounds = {name: made_up_round(config, width, chance) for name, chance in chances.items()}
    rounds["mixed"].first[:, :: size // 4] = False  # a few long episodes among short ones: the worst case
    times = time_updates([partial(train_round, learners[name], rounds[name]) for name in chances], config, 9)
    row = {f"ms, {name}": round(milliseconds, 1) for name, milliseconds in zip(chances, times, strict=True)}
    return {"core": kind, "batch": f"{size} x {length}"} | row


if __name__ == "__main__":
    torch.set_num_threads(1)
    shapes = [(16, 32), (64, 40)]  # as many rows as the defaults' batch, and `ant`'s
    results.save("recurrent", [measure(kind, *shape) for shape in shapes for kind in ("lstm", "gru")])
