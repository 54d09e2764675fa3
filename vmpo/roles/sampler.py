"""The sampler: steps its groups of envs under the weights that it was last given."""

import math
import time
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import torch

from vmpo.config import Config
from vmpo.data.info import read_info, read_terms
from vmpo.data.records import Endings, Episodes, SampleReport, Unrolls, Weights
from vmpo.data.seeds import integers
from vmpo.data.spaces import Observations, Spaces
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.group import Group, Step, make_groups
from vmpo.envs.process_state import ProcessState
from vmpo.envs.user_errors import users_code
from vmpo.networks.agent import CPU, make_agent


class Sampler:
    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        sizes: list[int],
        seed: np.random.SeedSequence,
        first_env: int = 0,
        progress: float = 0.0,
        threads: int = 1,
        device: torch.device = CPU,
    ) -> None:
        """`sizes` has the number of envs in each group, and `first_env` the number in the slots before this one.

        `threads` step a Task's physics, and the policy is worked out on `device`.
        """
        self.spaces, self.length = spaces, config.batch.unroll_length
        self.agent, self.info_keys = make_agent(spaces, config), config.env.log
        self.version, self.progress = 0, progress  # the share of the budget that is spent, which the envs are told
        self.states = [self.agent.first_state(size).detach() for size in sizes]
        self.agent, self.device = self.agent.to(device), device
        self._cohorts = [np.zeros(size, int) for size in sizes]  # of each env's episode: the version as it began

        noise_seed, *env_seeds = integers(seed, 1 + sum(sizes))
        self.generator = torch.Generator().manual_seed(noise_seed)
        self._process_state, self._opened = ProcessState(seed), OpenEnvs()
        try:
            with self._process_state.entered(), users_code():
                self.groups = make_groups(
                    config.env, spaces, sizes, env_seeds, self._opened, first_env, progress, threads
                )
        except BaseException:
            self.close()
            raise
        for group in self.groups:
            offset = torch.rand((), generator=self.generator, dtype=torch.float32).item()
            group.stagger((np.arange(group.size) + offset) / group.size)

    def pull(self, weights: Weights) -> None:
        self.agent.load_arrays(weights.arrays)
        self.version = weights.version

    def close(self, seconds: float = math.inf) -> bool:
        """Close envs for about `seconds`. Returns whether all are closed."""
        with self._process_state.entered():
            return self._opened.close(seconds)

    def sample(self, index: int) -> tuple[SampleReport, Unrolls]:
        """One unroll from each env of this group."""
        started = time.perf_counter()
        group, state = self.groups[index], self.states[index]
        unrolls = self._blank(group, state.numpy().copy())
        policies, outcomes, logged, last_observations = [], [], [], []
        row, extra_rows = 0, Counter[int]()  # by env, the rows that `last_observations` will need
        with self._process_state.entered():
            with users_code():
                group.set_progress(self.progress)
            while row + max(extra_rows.values(), default=0) < self.length:
                _write_observations(unrolls, row, group.observations, group.first)
                policy, state = self.agent.step_arrays(group.observations, group.first, state, self.device)
                policies.append(policy)
                unrolls.action[row] = policy.sample(self.generator).numpy()
                with users_code():
                    outcomes.append(step := group.step(unrolls.action[row]))
                    logged.append(
                        {column: self._logged(info) for column, info in group.last_infos(step.finished).items()}
                    )
                row += 1
                for column, observation in group.last_observations.items():
                    last_observations.append((row, column, observation))
                    extra_rows[column] += 1
        steps = Step(*map(np.array, zip(*outcomes, strict=True)))
        unrolls.reward[:row], unrolls.terminated[:row] = steps.reward, steps.terminated
        unrolls.valid[:row] = steps.valid
        whole = type(policy)(*map(torch.stack, zip(*policies, strict=True)))  # one call costs less than one a row
        unrolls.log_prob[:row] = whole.log_prob(torch.from_numpy(unrolls.action[:row])).numpy()
        # The next unroll begins with this observation too, so the state to keep is the one from before it.
        _write_observations(unrolls, slice(row, None), group.observations, group.first)
        self.states[index] = state
        report = self._report(index, steps, unrolls.first[:row], logged, started)
        for last in reversed(last_observations):
            _insert_last_observation(unrolls, *last)
        return report, unrolls

    def _logged(self, info: Any) -> Episodes:
        return Episodes(info=read_info(info, self.info_keys), reward_terms=read_terms(info))

    def _report(
        self, index: int, steps: Step, first: np.ndarray, logged: list[dict[int, Episodes]], started: float
    ) -> SampleReport:
        """The report on one group's `steps`, in which episodes began where `first` [T, B] is set."""
        group = self.groups[index]
        cohorts = np.where(np.logical_or.accumulate(first), self.version, self._cohorts[index])
        self._cohorts[index] = cohorts[-1]
        running, tasks = np.where(group.running, cohorts[-1], np.inf), set(group.task.tolist())
        return SampleReport(
            endings={task: _endings(steps, group.task == task) for task in tasks},
            episodes=_episodes(steps, group.task, cohorts, logged),
            oldest_running={(task, index): running[group.task == task].min().item() for task in tasks},
            seconds=time.perf_counter() - started,
        )

    def _blank(self, group: Group, state: np.ndarray) -> Unrolls:
        size, steps, action = group.size, (self.length, group.size), self.spaces.action
        return Unrolls(
            *self.spaces.layout.empty(self.length + 1, size),
            first=np.zeros((self.length + 1, size), bool),
            action=np.zeros((*steps, action.width), np.float32 if action.low else np.int64),
            log_prob=np.zeros(steps, np.float32),
            reward=np.zeros(steps, np.float32),
            terminated=np.zeros(steps, bool),
            valid=np.zeros(steps, bool),
            task=group.task[None],
            state=state,
            version=self.version,
        )


def _write_observations(unrolls: Unrolls, place: Any, observations: Observations, first: np.ndarray | bool) -> None:
    unrolls.vector[place], unrolls.first[place] = observations.vector, first
    for kept, image in zip(unrolls.images, observations.images, strict=True):
        kept[place] = image


def _insert_last_observation(unrolls: Unrolls, row: int, column: int, observation: Observations) -> None:
    """Give an env that reset in the same step the row that any other has at an episode's end. Later rows move down.

    The group stopped stepping early enough to leave room. Its other envs end their unrolls with unused rows.
    """
    transitions = unrolls.action, unrolls.log_prob, unrolls.reward, unrolls.terminated, unrolls.valid
    for array in (unrolls.vector, *unrolls.images, unrolls.first, *transitions):
        array[row + 1 :, column] = array[row:-1, column]
        array[row : row + 1, column] = 0
    _write_observations(unrolls, (row, column), observation.at(0), first=False)


def _endings(steps: Step, envs: np.ndarray) -> Endings:
    """`steps` is stacked, [T, B], and `envs` marks the columns to count."""
    ways = steps.finished, steps.shortened, steps.faulted, steps.fell_back
    return Endings(*(int((way & envs).sum()) for way in ways))


def _episodes(
    steps: Step, tasks: np.ndarray, cohorts: np.ndarray, logged: list[dict[int, Episodes]]
) -> dict[tuple[int, int], Episodes]:
    """Sums by task [B] and cohort [T, B]. An episode that was to be cut never counts: only short ones could finish."""
    found: defaultdict[tuple[int, int], Episodes] = defaultdict(Episodes)
    rows, columns = ends = np.nonzero(steps.finished & ~steps.staggered)
    facts = rows, columns, tasks[columns], cohorts[ends], steps.returns[ends], steps.lengths[ends]
    for row, column, task, cohort, episode_return, length in zip(*(each.tolist() for each in facts), strict=True):
        sums = found[task, cohort]
        sums.count += 1
        sums.return_sum += episode_return
        sums.length_sum += length
        sums.add(logged[row][column])
    return dict(found)
