import math

import pytest

import vmpo
from vmpo.config.flags import split_flags


def parsed(*flags):
    return vmpo.load_config(None, split_flags(flags)[0])


def test_flags_read_as_people_type_them():
    config = parsed("--run.total-steps=2e6", "--run.dir", "007", "--loss.gamma", ".9", "--policy.shared")
    assert (config.run.total_steps, config.run.dir, config.loss.gamma) == (2_000_000, "007", 0.9)
    assert config.policy.shared
    assert not parsed("--loss.centred", "False").loss.centred
    for text in ("32,16", "[32, 16]", "(32, 16)"):
        assert parsed("--policy.hidden", text).policy.hidden == (32, 16)
    assert parsed("--policy.hidden", "32").policy.hidden == (32,)


@pytest.mark.parametrize(
    "flags",
    [
        ["--env.kwargs", '{"g": 3.5, "name": "a b", "on": false}'],
        ["--env.kwargs", '{g = 3.5, name = "a b", on = false}'],
        ["--env.kwargs.on", "False", "--env.kwargs", "g=3.5, name='a b'"],
        ["--env.kwargs.g", "3.5", "--env.kwargs.name", "a b", "--env.kwargs.on=false"],
    ],
)
def test_env_kwargs_come_in_several_spellings(flags):
    assert parsed(*flags).env.kwargs == {"g": 3.5, "name": "a b", "on": False}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("span", "0.3,1", [0.3, 1]),
        ("span", "(.3, inf)", [0.3, math.inf]),
        ("name", "a,b", "a,b"),
        ("max_episode_steps", "1e3", 1000),
        ("max_episode_steps", "2k", 2000),
        ("start", "2021-03-01", "2021-03-01"),
        ("start", "2021-03-01T09:30:00Z", "2021-03-01T09:30:00Z"),
        ("start", "09:30:00", "09:30:00"),
        ("days", "[2021-03-01, 2021-03-02]", ["2021-03-01", "2021-03-02"]),
        ("colour", "1#f00", "1#f00"),
        ("interval", "1m", "1m"),
    ],
)
def test_env_kwargs_take_lists_and_counts_as_other_keys_do(name, text, value):
    assert repr(parsed(f"--env.kwargs.{name}", text).env.kwargs[name]) == repr(value)


@pytest.mark.parametrize(("text", "count"), [("1M", 10**6), ("2.5k", 2500), ("1b", 10**9), ("1,500,000", 1_500_000)])
def test_a_count_may_be_written_as_people_write_it(text, count):
    config = parsed("--run.total_steps", text, "--eval.every_steps", text)
    assert config.run.total_steps == config.eval.every_steps == count
