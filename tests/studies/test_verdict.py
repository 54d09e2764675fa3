"""The statistics of a comparison, on curves whose truth is known."""

import numpy as np
import pytest

from vmpo.studies.curves import Curve
from vmpo.studies.measures import Measure, Measures, Outcome
from vmpo.studies.statistics import Seeds, margin, t_quantile
from vmpo.studies.verdict import in_words, judge


def verdict(**arms):
    return in_words(judge([Measure("final return", "ends with the highest return", arms)]))


def outcome(*returns, speed=10):
    """Evaluations that are 100 steps apart."""
    steps = 100.0 * np.arange(len(returns))
    return Outcome(Curve(steps, steps / speed, np.array(returns, float)), np.zeros(len(returns)))


def by_name(arms, threshold=None, axis="env_steps"):
    return {each.name: each for each in Measures(arms, threshold, axis).all()}


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 12.706), (2, 4.303), (9, 2.262), (120, 1.980)])
def test_intervals_follow_students_table(degrees, tabled):
    assert t_quantile(degrees, 0.95) == pytest.approx(tabled, abs=2e-3)
    assert margin(Seeds([1, 2, 3])) == pytest.approx(4.303 / 3**0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("other", "start"),
    [
        ([10, 11, 12], "b ends with the highest"),
        ([2, 3, 4], "The seeds cannot tell which arm is best"),
        ([99], "The seeds cannot tell the arms apart"),
    ],
)
def test_the_verdict_says_when_the_seeds_cannot_tell(other, start):
    assert verdict(a=Seeds([1, 2, 3]), b=Seeds(other)).startswith(start)


@pytest.mark.parametrize(("chance", "start"), [(0, "b ends with the highest"), (1, "The seeds cannot")])
def test_seeds_that_tie_are_no_surer_than_their_episodes(chance, start):
    assert verdict(a=Seeds([0, 0, 0], chance), b=Seeds([1, 1, 1], chance)).startswith(start)


def test_two_seeds_that_tie_in_each_arm_name_no_winner():
    assert verdict(a=Seeds([0, 0]), b=Seeds([1, 1])).startswith("The seeds cannot")


def test_a_winner_must_beat_every_other_arm():
    assert verdict(a=Seeds([1, 2, 3]), b=Seeds([20, 21, 22]), c=Seeds([21, 22, 23])).startswith("The seeds cannot")
    assert verdict(a=Seeds([1, 2, 3]), b=Seeds([20, 21, 22]), c=Seeds([41, 42, 43])).startswith("c ends")


@pytest.mark.parametrize(("arms", "tabled"), [("ab", 2.776), ("abcde", 5.598)])  # t(4) at 5% and at 5% over ten pairs
def test_a_difference_has_welchs_interval_corrected_for_the_pairs_of_arms(arms, tabled):
    seeds = {name: Seeds([10 * place, 10 * place + 1, 10 * place + 2]) for place, name in enumerate(arms)}
    first = judge([Measure("", "", seeds)] * 5)[0].differences[0]
    assert (first.arm, first.against, first.value) == ("b", "a", 10)
    assert [10 - first.low, first.high - 10] == pytest.approx([tabled * (2 / 3) ** 0.5] * 2, abs=2e-3)


def test_an_arm_that_is_only_faster_wins_on_time_alone():
    arms = {
        name: [outcome(*range(seed, 100 + seed, 5), speed=speed * (1 + seed / 100)) for seed in range(3)]
        for name, speed in (("slow", 10), ("fast", 20))
    }
    findings = judge(Measures(arms, None, "env_steps").all())
    assert in_words(findings) == (
        "fast reaches the threshold in the fewest seconds and makes the most steps per second. The seeds cannot tell "
        "which arm is best in final return, area under the curve or steps to the threshold."
    )
    assert 1.9 < findings[-1].lead.low < findings[-1].lead.value == pytest.approx(2)


def test_the_area_is_over_the_span_that_all_runs_share():
    arms = {"short": [outcome(0, 10, 10)], "long": [outcome(0, 10, 30, 999, speed=20)]}
    for axis, means in (("env_steps", [7.5, 12.5]), ("seconds", [20 / 3, 179.83333])):
        areas = by_name(arms, axis=axis)["area under the curve"].arms
        assert [seeds.mean for seeds in areas.values()] == pytest.approx(means)


def test_runs_that_never_reach_the_threshold_count_against_their_arm():
    arms = {"lucky": [outcome(0, 10, 0, 0), outcome(0, 0, 0, 0)], "steady": [outcome(0, 0, 10, 10, speed=2)] * 2}
    measures = by_name(arms, threshold=5)
    assert [seeds.values for seeds in measures["steps to the threshold"].arms.values()] == [[50, 300], [150, 150]]
    # Nothing is known of the second lucky run after 30 seconds, so it cannot be said to beat the steady ones' 75.
    assert [seeds.values for seeds in measures["seconds to the threshold"].arms.values()] == [[5, 30], [30, 30]]
    assert "steps to the threshold" not in by_name(arms, threshold=11)


@pytest.mark.parametrize(("arms", "seeds", "stuck"), [(2, 8, 0), (2, 3, 0.3), (3, 5, 0)])
def test_the_whole_verdict_names_a_winner_among_equal_arms_in_at_most_one_comparison_in_twenty(arms, seeds, stuck):
    rng, shares, noise, comparisons = np.random.default_rng(0), np.linspace(0, 1, 11), 0.05, 300

    def run():
        """Seeds differ in how soon and how well they learn, and in their speed. Some may never learn."""
        height, rate = rng.normal(1, 0.1) * (rng.random() >= stuck), rng.lognormal(1.5, 0.3)
        returns = height * (1 - np.exp(-rate * shares)) + rng.normal(0, noise, len(shares))
        return Outcome(Curve(1000 * shares, rng.lognormal(3, 0.2) * shares, returns), np.full(len(shares), noise**2))

    def has_a_winner():
        findings = judge(
            Measures({str(arm): [run() for _ in range(seeds)] for arm in range(arms)}, None, "env_steps").all()
        )
        return any(each.better for finding in findings for each in finding.differences)

    assert sum(has_a_winner() for _ in range(comparisons)) <= comparisons / 20
