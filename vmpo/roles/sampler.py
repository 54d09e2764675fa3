"""The sampler: steps its groups of envs under the weights that it was last given."""

import math
import time
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from vmpo.config import Config
from vmpo.data.info import Logged
from vmpo.data.records import Endings, Episodes, SampleReport, Unrolls, Weights
from vmpo.data.seeds import integers
from vmpo.data.spaces import Observations, Spaces
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.group import Group, Step, make_groups
from vmpo.envs.guard import users_code
from vmpo.envs.process_state import ProcessState
from vmpo.networks.agent import make_agent


class Sampler:
    def __init__(
        self, config: Config, spaces: Spaces, sizes: list[int], seed: np.random.SeedSequence, first_env: int = 0
    ) -> None:
        """`sizes` has the number of envs in each group, and `first_env` the number in the slots before this one."""
        self.spaces, self.length = spaces, config.batch.unroll_length
        self.agent, self.info_keys, self.gamma = make_agent(spaces, config), config.env.log, config.loss.gamma
        self.version = 0
        self.states = [self.agent.first_state(size) for size in sizes]
        self._cohorts = [np.zeros(size, int) for size in sizes]  # of each env's episode: the version as it began

        noise_seed, *env_seeds = integers(seed, 1 + sum(sizes))
        self.generator = torch.Generator().manual_seed(noise_seed)
        self._process_state, self._opened = ProcessState(seed), OpenEnvs()
        try:
            with self._process_state.entered(), users_code():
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
        with self._process_state.entered():
            return self._opened.close(seconds)

    def _sample_group(self, index: int) -> tuple[SampleReport, Unrolls]:
        started = time.perf_counter()
        group, state = self.groups[index], self.states[index]
        unrolls = self._blank(group, state.numpy().copy())
        policies, outcomes, logged = [], [], []
        with self._process_state.entered():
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
                    logged.append(group.logged(step.finished, self.info_keys))
        steps = Step(*map(np.array, zip(*outcomes, strict=True)))
        unrolls.reward[:], unrolls.terminated[:], unrolls.valid[:] = steps.reward, steps.terminated, steps.valid
        whole = type(policy)(*map(torch.stack, zip(*policies, strict=True)))  # one call costs less than one a row
        unrolls.log_prob[:] = whole.log_prob(torch.from_numpy(unrolls.action)).numpy()
        # The last row is the next unroll's first, so the state to keep is the one from before it.
        _keep_observations(group, unrolls, self.length)
        self.states[index] = state
        cohorts = np.where(np.logical_or.accumulate(unrolls.first[:-1]), self.version, self._cohorts[index])
        self._cohorts[index] = cohorts[-1]
        running, tasks = np.where(group.running, cohorts[-1], np.inf), set(group.task.tolist())
        report = SampleReport(
            endings={task: _endings(steps, group.task == task) for task in tasks},
            episodes=_episodes(steps, group.task, cohorts, logged),
            oldest_running={(task, index): running[group.task == task].min().item() for task in tasks},
            seconds=time.perf_counter() - started,
        )
        return report, unrolls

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


def _endings(steps: Step, envs: np.ndarray) -> Endings:
    """`steps` is stacked, [T, B], and `envs` marks the columns to count."""
    ways = steps.finished, steps.shortened, steps.faulted, steps.fell_back
    return Endings(*(int((way & envs).sum()) for way in ways))


def _episodes(
    steps: Step, tasks: np.ndarray, cohorts: np.ndarray, logged: list[dict[int, Logged]]
) -> dict[tuple[int, int], Episodes]:
    """By task [B] and cohort [T, B]. One that finished before its cut is left out too, since only short ones can."""
    found: defaultdict[tuple[int, int], Episodes] = defaultdict(Episodes)
    rows, columns = ends = np.nonzero(steps.finished & ~steps.staggered)
    facts = rows, columns, tasks[columns], cohorts[ends], steps.returns[ends], steps.lengths[ends]
    for row, column, task, cohort, episode_return, length in zip(*(each.tolist() for each in facts), strict=True):
        sums = found[task, cohort]
        sums.count += 1
        sums.return_sum += episode_return
        sums.length_sum += length
        sums.info += logged[row].get(column, ())
    return dict(found)
