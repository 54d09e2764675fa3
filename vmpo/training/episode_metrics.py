"""The metrics of training episodes, and the warnings and errors for episodes that go wrong.

The first episodes to end are the short ones, so a mean of those would be biased. Episodes are therefore logged by
cohort: those that began under one version of the weights wait until all of them have ended.
"""

import logging
import math
from collections import defaultdict
from pathlib import Path

from vmpo.config import Config
from vmpo.data.info import info_means, info_shares, is_success, with_successes
from vmpo.data.records import Counters, Endings, Episodes, SampleReport
from vmpo.errors import BY_A_FAULT, RunError
from vmpo.storage.metrics import Line, rounds_backwards

_FIRST_EPISODES = 32  # the first logged return averages at least this many episodes
_FEWEST_EPISODES_TO_JUDGE = 8
_MANY_FALLBACKS = 0.1  # of all steps
_WAITING_EPISODES = 4  # for each env. A longer backlog means that one long episode is holding up the others
log = logging.getLogger(__name__)


class Cohorts:
    def __init__(self, task: int | None, fewest_at_first: int) -> None:
        """Track the episodes of one task, or of all tasks if `task` is None."""
        self.task, self._fewest = task, fewest_at_first
        self._waiting: defaultdict[tuple[int, int], Episodes] = defaultdict(Episodes)  # by slot and cohort
        self._oldest_running: defaultdict[int, dict[tuple[int, int], float]] = defaultdict(dict)  # by slot

    def add(self, slot: int, report: SampleReport) -> None:
        for (task, cohort), episodes in report.episodes.items():
            if self.task in (None, task):
                self._waiting[slot, cohort].add(episodes)
        own = {key: cohort for key, cohort in report.oldest_running.items() if self.task in (None, key[0])}
        self._oldest_running[slot].update(own)

    def forget(self, slot: int) -> None:
        """Drop a lost sampler's waiting episodes. Its long ones are lost, so the short ones would bias the mean."""
        self._oldest_running.pop(slot, None)
        for key in [key for key in self._waiting if key[0] == slot]:
            del self._waiting[key]

    def take_complete(self) -> tuple[Episodes, float]:
        """The episodes of the cohorts that are older than any running episode, and the oldest of those cohorts."""
        running = min((each for own in self._oldest_running.values() for each in own.values()), default=math.inf)
        complete, taken = [key for key in self._waiting if key[1] < running], Episodes()
        if sum(self._waiting[key].count for key in complete) < self._fewest:
            return taken, math.inf
        self._fewest = 1
        for key in complete:
            taken.add(self._waiting.pop(key))
        return taken, min(cohort for _, cohort in complete)


class EpisodeMetrics:
    def __init__(self, config: Config, counters: Counters) -> None:
        self.config, self.counters = config, counters
        self.last_return: float | None = None  # the training return that competes for best.pt
        self._endings = Endings()  # since the last line
        self._unjudged: defaultdict[int, Endings] = defaultdict(Endings)  # by task
        fewest, names = min(config.env.num_envs, _FIRST_EPISODES), config.env.task_names
        self._cohorts = {"": Cohorts(None, fewest)}  # by the suffix of their metrics' names
        self._cohorts |= {f"/{name}": Cohorts(task, math.ceil(fewest / len(names))) for task, name in enumerate(names)}
        self._last_outlier_round, self._has_noted_fallbacks = 0, False
        self._unchecked_keys = [key for key in config.env.own_info_keys if not is_success(key)]

    def add(self, slot: int, report: SampleReport) -> None:
        for task, endings in report.endings.items():
            self._endings.add(endings)
            self._unjudged[task].add(endings)
        for cohorts in self._cohorts.values():
            cohorts.add(slot, report)
        for episodes in report.episodes.values():
            self.counters.success_keys = with_successes(self.counters.success_keys, episodes.info)

    def forget(self, slot: int) -> None:
        for cohorts in self._cohorts.values():
            cohorts.forget(slot)

    def end_round(self, has_outlier_reward: bool) -> Line:
        counters, endings, self._endings = self.counters, self._endings, Endings()
        counters.episodes += endings.finished
        counters.faults += endings.faults
        counters.fallbacks += endings.fallbacks
        line: Line = {"episode/ended": endings.finished, "env/faults": counters.faults}
        line["physics/fallbacks"] = counters.fallbacks
        if counters.fallbacks > _MANY_FALLBACKS * counters.env_steps and not self._has_noted_fallbacks:
            self._has_noted_fallbacks = True
            log.warning(
                f"note: the lanes have left {counters.fallbacks / counters.env_steps:.0%} of steps to MuJoCo, which is "
                "right but slow. The usual cause is limbs that touch each other, other than spheres and capsules"
            )

        complete = {suffix: cohorts.take_complete() for suffix, cohorts in self._cohorts.items()}
        for suffix, (own, _) in complete.items():
            line |= {name + suffix: mean for name, mean in self._means(own).items()} if own.count else {}
        episodes, oldest_cohort = complete[""]
        line["episode/count"] = episodes.count
        counters.logged_episodes += episodes.count
        if has_outlier_reward:
            self._last_outlier_round = counters.round
        if episodes.count:
            line["episode/length"] = episodes.length_sum / episodes.count
            # A single outlier reward must not make a checkpoint the best.
            self.last_return = None if oldest_cohort < self._last_outlier_round else line["episode/return"]
            while self._unchecked_keys:
                if f"info/{(key := self._unchecked_keys.pop(0))}" not in line:
                    log.warning("warning: env.log names %r, but the first episodes ended with no such number", key)
        return line

    def require_few_faults(self) -> None:
        """Stop if most of any one task's episodes fault. Rounds in which few episodes end are judged together."""
        env = self.config.env
        envs = min(env.num_envs, self.config.batch.round_unrolls) / max(len(env.tasks), 1)
        for task, endings in list(self._unjudged.items()):
            ended = endings.finished + endings.shortened + endings.faults
            if ended < max(_FEWEST_EPISODES_TO_JUDGE, envs / 2):
                continue
            del self._unjudged[task]
            if endings.faults > ended / 2:
                name = env.task_names[task] if env.tasks else env.id
                raise RunError(
                    f"most episodes fault: {endings.faults} of the last {ended} in {name} ended {BY_A_FAULT}"
                )

    def warn_of_missing_returns(self, run: Path) -> None:
        """Warn at the run's end if no episode finished, or if most are still waiting for their cohorts."""
        ended, logged, envs = self.counters.episodes, self.counters.logged_episodes, self.config.env.num_envs
        steps = self.counters.env_steps // envs
        if not ended and not any(line["episode/count"] for line in rounds_backwards(run)):  # format 1 kept no total
            log.warning(
                f"warning: no episode finished in training, which saw only the first {steps:,} steps of each env. "
                "If episodes do end, raise the budget or lower env.num_envs"
            )
        elif ended - logged > max(logged, _WAITING_EPISODES * envs):
            log.warning(
                f"note: episode/return has only {logged:,} of the {ended:,} episodes that finished, since others that "
                f"began with them did not. Each env made {steps:,} steps. Raise the budget or lower env.num_envs, "
                "or if episodes may never end, set env.kwargs.max_episode_steps"
            )

    def _means(self, episodes: Episodes) -> Line:
        means = info_means(episodes.info, episodes.count, self.counters.success_keys)
        return {
            "episode/return": episodes.return_sum / episodes.count,
            **{f"reward/{name}": mean for name, mean in info_means(episodes.reward_terms, episodes.count, ()).items()},
            **{f"info/{key}": mean for key, mean in means.items()},
            **{f"info_share/{key}": share for key, share in info_shares(episodes.info, episodes.count).items()},
        }
