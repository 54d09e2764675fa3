"""The differences between arms, with their intervals, and which arm wins on each measure."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from vmpo.studies.measures import Measure
from vmpo.studies.statistics import welch_margin

_ERROR_RATE = 0.05


class Difference(NamedTuple):
    """`arm` minus `against`, or divided by it. Where seeds tie there may be no interval."""

    measure: str
    arm: str
    against: str
    kind: str  # difference or ratio
    value: float
    low: float | None
    high: float | None
    better: str  # one of the two arms, or empty if the seeds cannot tell


class Finding(NamedTuple):
    measure: Measure
    ranking: list[str]  # the arms, best first
    differences: list[Difference]  # of each arm from the first arm, and from the best

    @property
    def winner(self) -> str:
        """The arm that is better than every other, if there is one."""
        best = self.ranking[0]
        return best if sum(each.better == best for each in self.differences) == len(self.ranking) - 1 else ""

    @property
    def lead(self) -> Difference:
        """Between the best two arms."""
        return next(each for each in self.differences if {each.arm, each.against} == set(self.ranking[:2]))


def judge(measures: Sequence[Measure]) -> list[Finding]:
    """A finding for each measure that has two seeds in every arm.

    Bonferroni's correction is made twice. The intervals of one measure hold together at 95%, over all pairs of arms.
    To call an arm better takes more, since each measure is a further chance to be wrong.
    """
    usable = [each for each in measures if min(len(seeds.values) for seeds in each.arms.values()) > 1]
    return [_finding(each, len(usable)) for each in usable if len(each.arms) > 1]


def _finding(measure: Measure, measures: int) -> Finding:
    arms, error_rate = measure.arms, _ERROR_RATE / math.comb(len(measure.arms), 2)
    ranking = sorted(arms, key=lambda name: arms[name].mean, reverse=not measure.lower_is_better)
    kind, scale = ("ratio", np.exp) if measure.is_ratio else ("difference", np.positive)

    def difference(against: str, arm: str) -> Difference:
        left, right = arms[arm], arms[against]
        gap, margin = left.mean - right.mean, welch_margin(left, right, 1 - error_rate)
        low, high = float(scale(gap - margin)), float(scale(gap + margin))
        is_clear = abs(gap) > welch_margin(left, right, 1 - error_rate / measures)
        better = min(arm, against, key=ranking.index) if is_clear and not math.isclose(left.mean, right.mean) else ""
        found = Difference(measure.name, arm, against, kind, float(scale(gap)), low, high, better)
        return found if math.isfinite(high) else found._replace(low=None, high=None)

    references = {next(iter(arms)), ranking[0]}
    return Finding(measure, ranking, [difference(*pair) for pair in combinations(arms, 2) if references & set(pair)])


def in_words(findings: Sequence[Finding]) -> str:
    if not findings:
        return "The seeds cannot tell the arms apart, because that takes two finished seeds in each arm."
    claims: dict[str, list[str]] = {}
    for each in findings:
        claims.setdefault(each.winner, []).append(each.measure.claim if each.winner else each.measure.name)
    undecided = claims.pop("", [])
    said = [f"{arm} {listed(own)}." for arm, own in claims.items()]
    if undecided:
        said.append(f"The seeds cannot tell which arm is best in {listed(undecided, 'or')}.")
    return " ".join(said)


def listed(words: Sequence[str], last: str = "and") -> str:
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if words[1:] else words[0]
