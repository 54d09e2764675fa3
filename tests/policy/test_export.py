"""What an ONNX file holds, and that it acts as the policy does on awkward spaces."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import vmpo
from support import train_small
from vmpo.cli import main
from vmpo.policy.export import export


class Nanoseconds(Box):
    def __init__(self):
        super().__init__(1_700_000_000_000_000_001, 1_700_000_000_000_000_009, (2,), np.int64)

    def sample(self):
        return self.low + self.np_random.integers(9, size=2)  # a Box's own samples pass through floats


UNEVEN = MultiDiscrete([2] * 10 + [60, 3], start=[1] * 12)
CASES = {  # the observations, and the actions
    "date": (Box(1.7e9, 1.7e9 + 3, (2,), np.float64), UNEVEN),
    "nanoseconds": (Nanoseconds(), Box(-(2**31), 2**31 - 1, (3,), np.int32)),
    "parts": (
        Dict(
            codes=Box(0, 9, (5, 5, 2), np.uint8),
            depth=Box(-30, 30, (5, 5, 2)),
            id=Discrete(3, start=10**9),
            time=Nanoseconds(),
        ),
        Tuple([Box(10**9, 10**9 + 50, (2,), np.int32), UNEVEN, Box(-1, 1, (1,))]),
    ),
}
SOURCE = """
import torch

class Branching(torch.nn.Linear):
    def __init__(self, space):
        super().__init__(4, 4)

    def forward(self, seen):
        return super().forward(seen if seen.sum() > 1e9 else -seen)

class Looping(Branching):
    def forward(self, seen):
        return torch.stack([row / row.norm() for row in seen])
"""


class Random(gymnasium.Env):
    def __init__(self, case):
        self.observation_space, self.action_space = CASES[case]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


gymnasium.register("RandomSpaces-v0", Random, max_episode_steps=5)


def exported(policy, path):
    for weights in policy.agent.policy_head.parameters():  # so that the actions depend on all that is seen
        weights.normal_(0, 1, generator=torch.Generator().manual_seed(0))
    export(policy, path)
    session = onnxruntime.InferenceSession(path)
    return session, json.loads(session.get_modelmeta().custom_metadata_map.get("vmpo.inputs", "{}"))


def laid_out(observations, layout):
    """By the file's metadata alone."""
    inputs = {}
    for name, each in layout.items():
        inputs[name] = np.zeros((len(observations), *each["shape"]), each["dtype"])
        for part in each.get("parts", []):
            for row, seen in zip(inputs[name].reshape(len(observations), -1), observations, strict=True):
                row[slice(*part["columns"])] = np.ravel(seen[part["path"][0]] if part["path"] else seen)
    return inputs


@pytest.mark.parametrize("case", CASES)
def test_an_export_agrees_with_act_on_large_numbers_images_and_uneven_choices(case, tmp_path):
    settings = {"policy.images": {"depth": "last"}} if case == "parts" else {}
    policy = vmpo.load_policy(train_small(tmp_path / "run", "RandomSpaces-v0", settings, case=case))
    session, layout = exported(policy, tmp_path / "policy.onnx")
    observations = [Random(case).reset(seed=seed)[0] for seed in range(9)]
    expected = np.array([np.hstack(policy.act(seen)[0]) for seen in observations])
    assert len(np.unique(expected, axis=0)) > 3
    np.testing.assert_allclose(session.run(None, laid_out(observations, layout))[0], expected, rtol=0, atol=1e-4)


def test_an_export_holds_the_policy_alone_and_nothing_of_this_machine(tmp_path):
    settings = {"policy.core": "lstm", "policy.core_size": 8}
    policy = vmpo.load_policy(train_small(tmp_path / "run", "toy_envs:Quiz", settings, sign="nested"))
    session, layout = exported(policy, path := tmp_path / "policy.onnx")
    assert [each.shape[1:] for each in session.get_inputs()] == [[4], [16]]
    assert [(part["path"], part["columns"]) for part in layout["observations"]["parts"]] == [
        (["z"], [0, 2]),
        (["a", 0], [2, 3]),
        (["a", 1, "b"], [3, 4]),
    ]
    for unwanted in ("value_tower", "value_head", ".py", Path(vmpo.__file__).parent, Path(torch.__file__).parent):
        assert str(unwanted).encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("encoder", "message"), [("Branching", "if seen.sum() > 1e9"), ("Looping", "size of the batch")]
)
def test_an_encoder_that_cannot_be_traced_is_refused_in_a_few_lines(encoder, message, tmp_path, monkeypatch, capfd):
    (tmp_path / "untraceable.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    run = train_small(tmp_path / "run", settings={"policy.encoder": f"untraceable:{encoder}"})
    capfd.readouterr()
    assert main(["export", str(run), str(tmp_path / "policy.onnx")]) == 2
    said = "".join(capfd.readouterr())
    assert f"untraceable:{encoder}" in said
    assert message in said
    assert len(said.splitlines()) <= 2
    assert not (tmp_path / "policy.onnx").exists()
