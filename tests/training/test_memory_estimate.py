import pytest

from support import lines_of, train_small
from vmpo.errors import InputError
from vmpo.training import memory_estimate


@pytest.fixture(autouse=True)
def four_gigabytes(monkeypatch):
    monkeypatch.setattr(memory_estimate, "memory_limit", lambda: 4 * 2**30)


@pytest.mark.parametrize(
    ("env", "settings", "key"),
    [
        ("CartPole-v1", {"env.num_envs": 1_000_000}, "env.num_envs"),
        ("awkward_envs:Heavy", {"env.num_envs": 600}, "env.num_envs"),
        ("CartPole-v1", {"policy.core": "lstm", "policy.core_size": 4096, "policy.core_layers": 32}, "core_size"),
        ("CartPole-v1", {"policy.hidden": [4096], "batch.unroll_length": 5000, "batch.batch_size": 100}, "batch_size"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_keys_to_lower(env, settings, key, tmp_path):
    with pytest.raises(InputError, match=f"Lower .*{key}"):
        train_small(tmp_path, env, settings)


def test_what_fits_is_not(tmp_path):
    assert lines_of(train_small(tmp_path, "awkward_envs:Heavy", {"env.num_envs": 32}))
