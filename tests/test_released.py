import json
import shutil

import numpy as np
import pytest

import vmpo
from support import TESTS, assert_one_curve, last_line, lines_of
from vmpo.training.launch import resume


@pytest.mark.parametrize("name", ["gaussian-lstm", "categorical-pixels", "hopper"])
def test_a_run_of_format_1_still_acts_and_resumes(name, tmp_path):
    run = shutil.copytree(TESTS / "fixtures" / "format-1" / name, tmp_path / "run")
    expected, policy, state = json.loads((run / "expected.json").read_text()), vmpo.load_policy(run), None
    for step in expected:
        observation = np.array(step["observation"])
        assert policy.value(observation, state) == pytest.approx(step["value"], abs=1e-4)
        action, state = policy.act(observation, state)
        np.testing.assert_allclose(action, step["action"], atol=1e-5)
    before = lines_of(run)
    assert_one_curve(resume(run, {"run.total_steps": 600}))
    assert lines_of(run)[: len(before)] == before and last_line(run)["env_steps"] >= 600
