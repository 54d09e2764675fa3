"""Finished episodes wait here until all that began with them have ended.

The first episodes to end are the short ones, so a mean of those would be biased. A cohort is the episodes that began
under one version of the weights, and nothing but that decides which belong to it.
"""

import math
from collections import defaultdict

from vmpo.data.records import Episodes, SampleReport


class Cohorts:
    def __init__(self, task: int | None, fewest_at_first: int) -> None:
        """Of one task, or of all. The first few are given out together, as they have no others to be averaged with."""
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
        """A sampler is lost, with its long episodes. So its short ones go too."""
        self._oldest_running.pop(slot, None)
        for key in [key for key in self._waiting if key[0] == slot]:
            del self._waiting[key]

    def take_complete(self) -> tuple[Episodes, float]:
        """The episodes of the cohorts that are older than any running one, and the oldest of those cohorts."""
        running = min((each for own in self._oldest_running.values() for each in own.values()), default=math.inf)
        complete, taken = [key for key in self._waiting if key[1] < running], Episodes()
        if sum(self._waiting[key].count for key in complete) < self._fewest:
            return taken, math.inf
        self._fewest = 1
        for key in complete:
            taken.add(self._waiting.pop(key))
        return taken, min(cohort for _, cohort in complete)
