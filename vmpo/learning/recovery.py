"""How the value function recovers from an outlier among the rewards.

Training weighs every reward in full, since an outlier may be a real jackpot or disaster. But it swamps PopArt's scale
for thousands of updates, and leaves errors of that scale in the values. So the value function is copied beforehand,
and the copy is put back unless such rewards keep coming.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from vmpo.algorithm.interface import Steps
from vmpo.learning.outliers import bulk
from vmpo.networks.agent import Agent

PREFIX = "recovery."  # of its tensors in the learner's state
_OUTLIER = 100  # times the task's usual rewards and returns
_ALIKE = 0.1  # a later reward of at least this share of the outlier's size counts as a recurrence
_ROUNDS_TO_ACCEPT = 4
# Rounds without it, before the first copy is put back, the second, and so on. Meanwhile the large scale keeps the
# policy from giving up on a jackpot for its small, usual cost.
_WAITS = (4, 16, 64)


class Recovery:
    def __init__(self, agent: Agent, tasks: Sequence[str], saved: Mapping[str, Tensor]) -> None:
        """`saved` is what `state` gave, or empty."""
        self._agent, self._popart, self._tasks = agent, agent.value_head, tasks
        self._copy = {name: saved[PREFIX + name] for name in self._value_function() if PREFIX + name in saved}
        none = torch.zeros(self._popart.out_features, dtype=torch.float64)
        # For each task: the largest reward accepted as normal, and the size above which one is an outlier.
        sizes = saved.get(f"{PREFIX}sizes", torch.stack([none, none]))
        self._accepted, self._threshold = sizes[0], sizes[1]
        counts: list[int] = saved.get(f"{PREFIX}counts", torch.zeros(3, dtype=torch.long)).tolist()
        self._outlier_rounds, self._quiet_rounds, self._recoveries = counts

    def state(self) -> dict[str, Tensor]:
        counts = torch.tensor([self._outlier_rounds, self._quiet_rounds, self._recoveries])
        own = self._copy | {"sizes": torch.stack([self._accepted, self._threshold]), "counts": counts}
        return {PREFIX + name: tensor for name, tensor in own.items()}

    def before_round(self, steps: Steps) -> tuple[bool, dict[str, str]]:
        """Whether the value function was put back for this round, and the warnings to give, by kind."""
        size = steps.reward.abs()  # 0 where a step is not real
        largest = torch.zeros_like(self._popart.mean).scatter_reduce(0, steps.task[0], size.amax(0).double(), "amax")
        largest, restored = largest.cpu(), False
        if self._copy and (largest > self._threshold).any():
            self._outlier_rounds, self._quiet_rounds = self._outlier_rounds + 1, 0
            if self._outlier_rounds == _ROUNDS_TO_ACCEPT:  # it is part of the task
                self._copy, self._accepted = {}, self._accepted.maximum(largest)
            return False, {}
        if self._copy:
            self._quiet_rounds += 1
            if self._quiet_rounds < _WAITS[min(self._recoveries, len(_WAITS) - 1)]:
                return False, {}
            self._agent.load_state_dict(self._copy, strict=False)
            self._copy, self._recoveries, restored = {}, self._recoveries + 1, True

        usual = self._usual(steps)
        limit = _OUTLIER * torch.where(usual > 0, usual, 1)  # a sparse task has no usual size before its first prize
        if not (is_outlier := largest > limit).any():
            self._accepted = self._accepted.maximum(largest)
            return restored, {}
        self._copy = {name: tensor.to("cpu", copy=True) for name, tensor in self._value_function().items()}
        self._threshold, self._outlier_rounds, self._quiet_rounds = limit.maximum(_ALIKE * largest), 1, 0
        task = int(is_outlier.byte().argmax())
        return restored, self._warnings(steps, task, usual[task].item())

    def _value_function(self) -> dict[str, Tensor]:
        """Its head with PopArt's statistics, and its tower unless the policy shares that."""
        return {name: each for name, each in self._agent.state_dict().items() if name.startswith("value_")}

    def _usual(self, steps: Steps) -> Tensor:
        """The size of each task's rewards and returns so far, [K]."""
        popart = self._popart
        usual = self._accepted.maximum(((popart.mean.abs() + popart.scale) * (popart.updates > 0)).cpu())
        for task in (usual == 0).nonzero().flatten().tolist():  # it has no past, so most of this round stands in
            if len(sizes := steps.reward[steps.valid & (steps.task == task)].abs()):
                usual[task] = bulk(sizes).max().item()
        return usual

    def _warnings(self, steps: Steps, task: int, usual: float) -> dict[str, str]:
        """There is no warning for a sparse task's first prize, or when most steps have changed their scale."""
        rewards = steps.reward[steps.valid & (steps.task == task)]
        if not usual or bulk(rewards.abs()).max() > _OUTLIER * usual:
            return {}
        place = f" in the task {self._tasks[task]!r}" if self._tasks else ""
        return {
            "reward": f"a reward{place} was {rewards[rewards.abs().argmax()]:.3g}, where rewards and returns reach "
            f"about {usual:.3g}. Training weighs it in full, and the value function forgets it unless it keeps coming"
        }
