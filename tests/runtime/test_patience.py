import pytest

from vmpo.errors import RunError
from vmpo.runtime.patience import Patience


def test_the_deadline_follows_the_time_that_calls_take():
    patience = Patience(least_seconds=30, first_seconds=600)
    assert not patience.overdue("a", 599) and patience.overdue("a", 601)
    patience.took(0.5)
    assert not patience.overdue("a", 29) and patience.overdue("a", 31)
    patience.took(100)
    assert not patience.overdue("a", 999) and patience.overdue("a", 1001)


def test_hangs_that_recur_double_the_deadline_despite_progress_between():
    patience = Patience(30, 600)
    patience.took(0.5)
    patience.hung("a")
    assert patience.overdue("a", 31)
    patience.progressed("a")
    patience.hung("a")
    assert not patience.overdue("a", 59) and patience.overdue("a", 61) and patience.overdue("b", 31)


def test_only_five_failures_in_a_row_end_the_run():
    patience = Patience(30, 600)
    for _ in range(2):
        patience.progressed("a")
        for _ in range(4):
            patience.failed("a", "it died")
    with pytest.raises(RunError, match=r"a failed 5 times.*out of memory"):
        patience.failed("a", "out of memory")
