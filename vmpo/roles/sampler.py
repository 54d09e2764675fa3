"""The sampler: steps its groups of envs under the weights that it was last given."""

import time

import numpy as np
import torch

from vmpo.config import Config
from vmpo.data.records import Episodes, SampleReport, Unrolls, Weights
from vmpo.data.seeds import integers
from vmpo.data.spaces import Spaces
from vmpo.envs.group import Group, Step, make_groups
from vmpo.envs.guard import users_code
from vmpo.networks.agent import make_agent


class Sampler:
    def __init__(
        self, config: Config, spaces: Spaces, sizes: list[int], seed: np.random.SeedSequence, first_env: int = 0
    ) -> None:
        """`sizes` has the number of envs in each group, and `first_env` the number in the slots before this one."""
        self.spaces, self.length, self.tasks = spaces, config.batch.unroll_length, len(config.env.tasks)
        self.agent = make_agent(spaces, config)
        self.version = 0
        self.states = [torch.zeros(size, self.agent.state_width) for size in sizes]

        noise_seed, *env_seeds = integers(seed, 1 + sum(sizes))
        self.generator = torch.Generator().manual_seed(noise_seed)
        with users_code():
            self.groups = make_groups(config.env, spaces, sizes, env_seeds, first_env)
        for group in self.groups:
            offset = torch.rand((), generator=self.generator).item()
            group.stagger((np.arange(group.size) + offset) / group.size)

    def pull(self, weights: Weights) -> None:
        self.agent.load_arrays(weights.arrays)
        self.version = weights.version

    @torch.inference_mode()
    def sample(self, index: int) -> tuple[SampleReport, Unrolls]:
        """One unroll from each env of a group."""
        started = time.perf_counter()
        group, state, episodes = self.groups[index], self.states[index], Episodes()
        unrolls = self._blank(group, state.numpy().copy())
        policies = []
        for row in range(self.length):
            _keep_observations(group, unrolls, row)
            policy, state = self.agent.see(group.observations, group.first, state)
            policies.append(policy)
            unrolls.action[row] = policy.sample(self.generator).numpy()
            with users_code():
                step = group.step(unrolls.action[row])
            unrolls.reward[row], unrolls.terminated[row], unrolls.valid[row] = step[:3]
            _count(episodes, group, step, self.tasks)
        whole = type(policy)(*map(torch.stack, zip(*policies, strict=True)))  # one call costs less than one a row
        unrolls.log_prob[:] = whole.log_prob(torch.from_numpy(unrolls.action)).numpy()
        # The last row is the next unroll's first, so the state to keep is the one from before it.
        _keep_observations(group, unrolls, self.length)
        self.states[index] = state
        return SampleReport(episodes, time.perf_counter() - started), unrolls

    def close(self) -> None:
        with users_code():
            for group in self.groups:
                group.close()

    def _blank(self, group: Group, state: np.ndarray) -> Unrolls:
        size, steps, action = group.size, (self.length, group.size), self.spaces.action
        return Unrolls(
            *self.spaces.empty(self.length + 1, size),
            first=np.empty((self.length + 1, size), bool),
            action=np.empty((*steps, action.width), np.int64 if action.sizes else np.float32),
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


def _count(episodes: Episodes, group: Group, step: Step, tasks: int) -> None:
    if step.finished.any():
        episodes.finished += int(step.finished.sum())
        episodes.return_sum += float(group.returns[step.finished].sum())
        episodes.length_sum += int(group.lengths[step.finished].sum())
        if tasks:
            sums = [np.bincount(group.task, each, tasks) for each in (step.finished, group.returns * step.finished)]
            episodes.by_task += np.stack(sums, 1)
    episodes.shortened += int(np.count_nonzero(step.shortened))
    episodes.faults += int(np.count_nonzero(step.faulted))
    episodes.fallbacks += int(np.count_nonzero(step.fell_back))
