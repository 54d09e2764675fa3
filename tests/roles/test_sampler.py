import numpy as np
import pytest
import torch

from support import as_batch, sampler_for, small_config, whole_episodes
from vmpo.data.records import SampleReport, Unrolls
from vmpo.data.seeds import Stream, integers, stream
from vmpo.envs.probe import probe
from vmpo.learning.batches import assemble
from vmpo.roles.sampler import Sampler


def counter(settings=None, **kwargs):
    return sampler_for(small_config("toy_envs:Counter", settings, **kwargs))


@pytest.mark.parametrize("end", ["length", "max_episode_steps"])
def test_rows_line_up_across_an_episodes_end(end):
    sampler = counter(**{end: 3})
    report, unrolls = sampler.sample(0)
    assert unrolls.vector[:, 0, 0].tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 2]
    assert unrolls.vector[:, 0, 1].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0]
    assert unrolls.first[:, 0].tolist() == [1, 0, 0, 0, 1, 0, 0, 0, 1]
    assert unrolls.reward[:, 0].tolist() == [1, 2, 3, 0, 101, 102, 103, 0]
    assert unrolls.valid[:, 0].tolist() == [1, 1, 1, 0, 1, 1, 1, 0]
    assert unrolls.terminated[:, 0].tolist() == [0, 0, end == "length", 0] * 2
    assert whole_episodes(report) == (16, 8 * (6 + 306), 48)
    np.testing.assert_array_equal(sampler.sample(0)[1].vector[0], unrolls.vector[-1])


def test_the_env_sees_legal_actions_and_the_unroll_keeps_the_raw_sample():
    sampler = counter({"policy.init_std": 3.0})
    raw = sampler.sample(0)[1].action[:, 0]
    env = sampler.groups[0].batches[0].envs[0]
    assert np.abs(raw).max() > 1
    assert all(env.action_space.contains(action) for action in env.actions)
    np.testing.assert_allclose(env.actions, 0.1 + 0.2 * raw.clip(-1, 1), atol=1e-6)


def test_an_env_that_keeps_or_edits_arrays_does_not_touch_the_unroll():
    meddled = sampler_for(small_config("toy_envs:Meddler", length=3)).sample(0)[1]
    np.testing.assert_equal(tuple(meddled), tuple(counter(length=3).sample(0)[1]))


def test_resets_are_spread_and_shortened_episodes_are_not_scored():
    settings = {"env.num_envs": 1024, "batch.unroll_length": 40}
    sampler = sampler_for(small_config("toy_envs:Constant", settings, max_episode_steps=1000), stagger=True)
    for _ in range(3):
        report, unrolls = sampler.sample(0)
        assert 38 <= (~unrolls.valid).sum() <= 43
        assert 38 <= report.endings[0].shortened <= 43
        assert not report.endings[0].finished
        assert not unrolls.terminated.any()


def test_only_the_first_episode_is_shortened():
    config = small_config("toy_envs:Constant", {"batch.unroll_length": 60}, max_episode_steps=16)
    count, _, steps = whole_episodes(report := sampler_for(config, stagger=True).sample(0)[0])
    assert report.endings[0].shortened >= 7
    assert steps == 16 * count > 0


def test_streams_differ_across_envs_samplers_restarts_seeds_and_evaluation():
    config = small_config("toy_envs:Counter")
    places = [(0, 1, 0, 0), (0, 1, 1, 0), (0, 1, 0, 1), (0, 2, 0, 0), (1, 1, 0, 0)]  # seed, start, slot, life
    drawn, noise = [], []
    for seed, *place in places:
        sampler = Sampler(config, probe(config.env), [3, 5], stream(seed, Stream.SAMPLER, *place))
        for group in (0, 1):
            unrolls = sampler.sample(group)[1]
            drawn += unrolls.vector[0, :, 2].tolist()
            noise += unrolls.log_prob[0].tolist()
    drawn += [np.float32(np.random.default_rng(seed).random()) for seed in integers(stream(0, Stream.EVALUATION), 8)]
    assert len(set(drawn)) == 48
    assert len(set(noise)) == 40


@pytest.mark.parametrize(
    ("fault", "at", "valid"),
    [
        ("observation", 3, [1, 1, 0, 0, 1, 1, 1, 1]),
        ("reward", 3, [1, 1, 0, 0, 1, 1, 1, 1]),
        ("observation", 0, [0, 0, 1, 1, 1, 1, 1, 1]),
    ],
)
def test_a_non_finite_sample_ends_its_episode_and_is_masked_and_counted(fault, at, valid):
    report, unrolls = counter(fault=fault, at=at, every=2).sample(0)
    assert unrolls.valid[:, 0].tolist() == valid
    assert (report.endings[0].faults, report.endings[0].finished) == (8, 0)
    assert unrolls.vector[-1, 0, 0] == 1
    assert all(np.isfinite(array).all() for array in (unrolls.vector, unrolls.reward, unrolls.log_prob))


def test_envs_that_keep_their_own_time_limit_are_spread_once_it_shows():
    sampler = sampler_for(small_config("toy_envs:Timed", {"batch.unroll_length": 70}), stagger=True)
    report, unrolls = sampler.sample(0)
    assert unrolls.first[17].all()
    assert unrolls.first[19:].sum(1).max() == 1
    count, _, steps = whole_episodes(report)
    assert report.endings[0].shortened >= 7
    assert steps == 16 * count > 0


@pytest.mark.parametrize("sign", ["box", "pixels"])
def test_the_parts_of_a_group_join_into_one_result(sign):
    tasks = [{"name": "plain"}, {"name": "rich", "kwargs": {"offset": 5.0}}]
    config = small_config("toy_envs:Quiz", {"env.tasks": tasks, "policy.core": "gru"}, sign=sign, questions=3)
    samplers = [Sampler(config, probe(config.env), [size], np.random.SeedSequence(size)) for size in (3, 2)]
    for sampler in samplers:
        sampler.sample(0)
    reports, parts = zip(*(sampler.sample(0) for sampler in samplers), strict=True)
    report, unrolls = SampleReport.joining(reports), Unrolls.joining(parts)
    joined, expected = as_batch(unrolls), assemble([(part, slice(None)) for part in parts], torch.device("cpu"))
    torch.testing.assert_close(joined, expected, rtol=0, atol=0)
    assert len(unrolls.images) == (sign == "pixels")
    assert unrolls.state[3:].any()
    assert report.endings[0].finished == sum(each.endings[0].finished for each in reports) > 0
    assert whole_episodes(report, 1)[1] == sum(whole_episodes(each, 1)[1] for each in reports) > 0


def test_a_groups_oldest_episode_is_the_oldest_in_any_of_its_parts():
    reports = [SampleReport(seconds, oldest_running={(0, 1): cohort}) for seconds, cohort in ((1, 7), (3, 2), (2, 5))]
    assert SampleReport.joining(reports) == SampleReport(3, oldest_running={(0, 1): 2})
