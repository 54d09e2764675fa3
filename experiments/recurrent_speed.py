"""Time a recurrent update with one reset per 100 steps, against one with none and against a loop over time."""

from functools import partial

import torch
from torch import Tensor

import results
from learner_speed import ANT, made_up_round, time_updates, train_round
from vmpo.networks.core import Core
from vmpo.roles.learner import Learner
from vmpo.settings import load_config


def step_by_step(core: Core, inputs: Tensor, first: Tensor, state: Tensor) -> Tensor:
    outputs = []
    for row, starts in zip(inputs, first, strict=True):
        output, state = core.step(row[None], state * ~starts[:, None])
        outputs.append(output)
    return torch.cat(outputs)


def measure(kind: str, size: int, length: int) -> dict[str, object]:
    shape = {"batch.unroll_length": length, "batch.batch_size": size, "batch.t_target": 2, "learner.device": "cpu"}
    config = load_config(None, shape | {"policy.core": kind})
    learners = [Learner(config, ANT) for _ in range(3)]
    for core in learners[2].update.modules():
        if isinstance(core, Core):
            core.forward = partial(step_by_step, core)
    rounds = [made_up_round(config, learners[0].update.agent.state_width, chance) for chance in (0.01, 0.0, 0.01)]
    cases = [partial(train_round, *case) for case in zip(learners, rounds, strict=True)]
    resets, none, loop = time_updates(cases, config, 9)
    times = {"ms with resets": resets, "ms with none": none, "ms step by step": loop}
    ratios = {"against none": resets / none, "against step by step": resets / loop}
    return {"core": kind, "batch": f"{size} x {length}"} | {
        name: round(value, 2) for name, value in (times | ratios).items()
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    shapes = [(16, 32), (64, 40)]  # the defaults', and `ant`'s
    results.save("recurrent", [measure(kind, *shape) for shape in shapes for kind in ("lstm", "gru")])
