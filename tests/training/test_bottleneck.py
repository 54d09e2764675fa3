import pytest

import vmpo
from vmpo.training.bottleneck import Bottleneck


@pytest.mark.parametrize(
    ("mode", "learning", "sampling", "limit"),
    [
        ("async", 0.95, 0.4, "the learner: the learner works 95% of the time, and samplers 40%"),
        ("async", 0.2, 0.9, "sampling"),
        ("async", 0.5, 0.4, "waiting"),
        ("sync", 0.5, 0.4, "the learner"),
        ("sync", 0.2, 0.3, "waiting"),
    ],
)
def test_the_limit_is_named_once_and_not_from_the_first_rounds(mode, learning, sampling, limit):
    bottleneck = Bottleneck(vmpo.load_config(None, {"sync.mode": mode}))
    compiling = {"time/learner_work": 60, "time/learner_wait": 0, "time/sampler_work": 0}
    usual = {"time/learner_work": learning, "time/learner_wait": 1 - learning, "time/sampler_work": sampling}
    (said,) = filter(None, map(bottleneck.add, [compiling, *[usual] * 40]))
    assert said.startswith(f"speed is limited by {limit}")
