import pytest

from vmpo.runtime.hang_deadline import HangDeadline


@pytest.mark.parametrize(
    ("durations", "earlier_hangs", "seconds"),
    [([], 0, 600), ([0.5], 0, 30), ([0.5, 100], 0, 1000), ([0.5], 1, 30), ([0.5], 2, 60), ([0.5], 3, 120)],
)
def test_the_deadline_follows_the_slowest_call_and_doubles_when_hangs_recur(durations, earlier_hangs, seconds):
    deadline = HangDeadline(least_seconds=30, first_seconds=600)
    deadline.durations += durations
    assert not deadline.has_passed(seconds - 1, earlier_hangs)
    assert deadline.has_passed(seconds + 1, earlier_hangs)
