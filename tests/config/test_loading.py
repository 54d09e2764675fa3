import pytest

import vmpo
from vmpo.config.loading import PRESETS
from vmpo.errors import InputError


def test_ant_is_the_papers_and_ant_local_departs_by_name():
    ant, local = vmpo.load_config("ant"), vmpo.load_config("ant-local")
    assert (ant.env.num_envs, ant.batch.round_unrolls * ant.batch.unroll_length) == (6400, 256_000)
    assert (ant.loss.centred, ant.loss.top_fraction, ant.loss.importance_weights) == (False, 0.5, False)
    assert (local.loss.centred, local.loss.top_fraction) == (True, 1.0)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_does_not_follow_the_defaults_that_are_tuned_for_small_tasks(preset):
    config = vmpo.load_config(preset)
    assert config.batch.model_fields_set == set(type(config.batch).model_fields)
    assert config.loss.model_fields_set >= {"gamma", "td_lambda", "eps_eta"}
    by_steps = ("ant-long", "atari-local", "humanoid", "humanoid-run")
    assert config.batch.shuffle == ("steps" if preset in by_steps else "unrolls")


def test_choices_ignore_case():
    config = vmpo.load_config(None, {"policy.std": "SOFTPLUS", "sync.mode": "Async", "run.dir": "Kept"})
    assert (config.policy.std, config.sync.mode, config.run.dir) == ("softplus", "async", "Kept")


@pytest.mark.parametrize("text", ["", "\ufeff# later\n", "[env]\n"])
def test_a_file_that_sets_nothing_is_refused(text, tmp_path):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match="is empty"):
        vmpo.load_config(path)
