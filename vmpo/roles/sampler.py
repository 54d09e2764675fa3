"""The sampler: steps its groups of envs under the weights that it was last given."""

import math
import time

import numpy as np
import torch
from torch import Tensor

from vmpo.config import Config
from vmpo.data.records import Episodes, Logged, SampleReport, Unrolls, Weights
from vmpo.data.seeds import integers
from vmpo.data.spaces import Observations, Spaces
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.group import Group, Step, make_groups
from vmpo.envs.guard import users_code
from vmpo.envs.surroundings import Surroundings
from vmpo.networks.agent import make_agent


class Sampler:
    def __init__(
        self, config: Config, spaces: Spaces, sizes: list[int], seed: np.random.SeedSequence, first_env: int = 0
    ) -> None:
        """`sizes` has the number of envs in each group, and `first_env` the number in the slots before this one."""
        self.spaces, self.length, self.tasks = spaces, config.batch.unroll_length, config.env.task_names
        self.agent, self.info_keys, self.gamma = make_agent(spaces, config), config.env.log, config.loss.gamma
        self.version = 0
        self.states = [self.agent.first_state(size) for size in sizes]

        noise_seed, *env_seeds = integers(seed, 1 + sum(sizes))
        self.generator = torch.Generator().manual_seed(noise_seed)
        self._surroundings, self._opened = Surroundings(seed), OpenEnvs()
        try:
            with self._surroundings.entered(), users_code():
                self.groups = make_groups(config.env, spaces, sizes, env_seeds, self._opened, first_env)
        except BaseException:
            self.close()
            raise
        for group in self.groups:
            offset = torch.rand((), generator=self.generator, dtype=torch.float32).item()
            group.stagger((np.arange(group.size) + offset) / group.size)

    def pull(self, weights: Weights) -> None:
        self.agent.load_arrays(weights.arrays)
        self.version = weights.version

    def sample(self, *groups: int) -> tuple[SampleReport, Unrolls]:
        """One unroll from each env of these groups."""
        if len(groups) == 1:
            return self._sample_group(*groups)
        reports, unrolls = zip(*map(self._sample_group, groups), strict=True)
        return SampleReport.joining(reports), Unrolls.joining(unrolls)

    def close(self, seconds: float = math.inf) -> bool:
        """Close envs for about so long. Returns whether all are closed."""
        with self._surroundings.entered():
            return self._opened.close(seconds)

    def _sample_group(self, index: int) -> tuple[SampleReport, Unrolls]:
        started = time.perf_counter()
        group, state = self.groups[index], self.states[index]
        unrolls = self._blank(group, state.numpy().copy())
        policies, outcomes, logged = [], [], []
        with self._surroundings.entered():
            for row in range(self.length):
                _keep_observations(group, unrolls, row)
                earlier = state
                policy, state = self.agent.see(group.observations, group.first, state)
                policies.append(policy)
                unrolls.action[row] = policy.sample(self.generator).numpy()
                with users_code():
                    outcomes.append(step := group.step(unrolls.action[row]))
                    if (replaced := group.first & step.finished & ~step.terminated).any():  # a same-step reset
                        seen = Observations(unrolls.vector, unrolls.images).at(row)
                        states = torch.where(torch.from_numpy(unrolls.first[row, :, None]), 0, earlier), state
                        step.reward[replaced] += self.gamma * self._value_gained(group, replaced, seen, states)
                    logged += group.logged(step.finished, self.info_keys)
        steps = Step(*map(np.array, zip(*outcomes, strict=True)))
        unrolls.reward[:], unrolls.terminated[:], unrolls.valid[:] = steps.reward, steps.terminated, steps.valid
        whole = type(policy)(*map(torch.stack, zip(*policies, strict=True)))  # one call costs less than one a row
        unrolls.log_prob[:] = whole.log_prob(torch.from_numpy(unrolls.action)).numpy()
        # The last row is the next unroll's first, so the state to keep is the one from before it.
        _keep_observations(group, unrolls, self.length)
        self.states[index] = state
        by_task = {
            name: _count(steps, [each for each in logged if each[0] == task], group.task == task)
            for task, name in enumerate(self.tasks)
            if task in group.task
        }
        return SampleReport(_count(steps, logged), time.perf_counter() - started, by_task), unrolls

    def _value_gained(
        self, group: Group, rows: np.ndarray, seen: Observations, states: tuple[Tensor, Tensor]
    ) -> np.ndarray:
        """From `seen` to the episode's last observation, in the envs that `rows` marks. `states` are from before each.

        The learner adds its own value of `seen`. So a level that the sampler has not learnt of yet cancels out.
        """
        before, after = (
            self.agent.value(observations, state[rows], group.task[rows])
            for observations, state in zip((seen.at(rows), group.last_observations(rows)), states, strict=True)
        )
        return (after - before).nan_to_num().numpy()

    def _blank(self, group: Group, state: np.ndarray) -> Unrolls:
        size, steps, action = group.size, (self.length, group.size), self.spaces.action
        return Unrolls(
            *self.spaces.empty(self.length + 1, size),
            first=np.empty((self.length + 1, size), bool),
            action=np.empty((*steps, action.width), np.float32 if action.low else np.int64),
            log_prob=np.empty(steps, np.float32),
            reward=np.empty(steps, np.float32),
            terminated=np.empty(steps, bool),
            valid=np.empty(steps, bool),
            task=group.task[None],
            state=state,
            version=self.version,
        )


def _keep_observations(group: Group, unrolls: Unrolls, row: int) -> None:
    unrolls.vector[row], unrolls.first[row] = group.observations.vector, group.first
    for kept, image in zip(unrolls.images, group.observations.images, strict=True):
        kept[row] = image


def _count(steps: Step, logged: list[tuple[int, Logged]], envs: np.ndarray | bool = True) -> Episodes:
    """`steps` is stacked, [T, B], and `envs` marks the columns to count."""
    finished = steps.finished & envs
    return Episodes(
        finished=int(finished.sum()),
        return_sum=float(steps.returns[finished].sum()),
        length_sum=int(steps.lengths[finished].sum()),
        shortened=int((steps.shortened & envs).sum()),
        faults=int((steps.faulted & envs).sum()),
        fallbacks=int((steps.fell_back & envs).sum()),
        info=[pair for _, pairs in logged for pair in pairs],
    )
