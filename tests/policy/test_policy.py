"""Acting, scoring, video and export."""

import json
import pickle
from ctypes.util import find_library

import imageio.v2 as imageio
import numpy as np
import onnxruntime
import pytest
import torch

import vmpo
from support import newest, same_tensors, train_small
from toy_envs import SIGNS
from vmpo.errors import InputError
from vmpo.policy.export import export
from vmpo.policy.scoring import evaluate
from vmpo.policy.video import film


def test_a_fresh_process_acts_the_same_without_ray(tmp_path, start):
    policy = vmpo.load_policy(train_small(tmp_path / "run", "Pendulum-v1"))
    assert policy.agent.vector.statistics.count == policy.env_steps
    code = "import sys, vmpo; print([float(vmpo.load_policy('run').act([1, 0, 3])[0][0]), int('ray' in sys.modules)])"
    process = start(program=["-c", code])
    assert process.wait() == 0, process.stderr
    assert json.loads(process.stdout) == [policy.act(np.array([1.0, 0, 3]))[0][0], 0]


def test_a_policy_can_be_pickled_for_another_process(tmp_path):
    policy, observation = vmpo.load_policy(train_small(tmp_path / "run", "Pendulum-v1")), np.array([1.0, 0, 3])
    assert pickle.loads(pickle.dumps(policy)).act(observation)[0] == policy.act(observation)[0]


def test_evaluation_follows_its_seed_and_changes_nothing(tmp_path):
    policy = vmpo.load_policy(train_small(tmp_path, "Pendulum-v1", max_episode_steps=10))
    assert evaluate(policy, 3, seed=1) == evaluate(policy, 3, seed=1) != evaluate(policy, 3, seed=2)
    saved = {name[6:]: tensor for name, tensor in newest(tmp_path).learner.items() if name.startswith("agent.")}
    assert same_tensors(policy.agent.state_dict(), saved)


def test_evaluation_does_not_favour_short_episodes(tmp_path):
    lengths = evaluate(vmpo.load_policy(train_small(tmp_path, "toy_envs:Uneven")), 40).lengths
    assert len(lengths) == 40
    assert lengths.count(50) in range(5, 40, 5)  # eight envs, five episodes each


def test_an_env_that_never_ends_cannot_hang_evaluation(tmp_path):
    score = evaluate(vmpo.load_policy(train_small(tmp_path, "toy_envs:Constant")), 1)
    assert (score.lengths, score.cut) == ((10_000,), 1)


def test_a_wrong_observation_or_checkpoint_is_named(tmp_path):
    policy = vmpo.load_policy(train_small(tmp_path), "best")
    with pytest.raises(InputError, match="one observation of CartPole-v1"):
        policy.act(np.zeros((2, 3)))
    with pytest.raises(InputError, match=r"no checkpoint worst\. It has: best\.pt"):
        vmpo.load_policy(tmp_path, "worst")


def flattened(observation, space):
    """As the manual tells the users of an exported policy to."""
    if isinstance(observation, dict):
        return np.concatenate([flattened(observation[key], inner) for key, inner in space.items()])
    if isinstance(observation, tuple):
        return np.concatenate([flattened(*pair) for pair in zip(observation, space, strict=True)])
    return np.ravel(observation)


@pytest.mark.parametrize(
    ("sign", "reply", "settings"),
    [
        ("box", "lopsided", {"policy.input": "layernorm", "policy.state_dependent_std": True}),
        ("discrete", "discrete", {}),
        ("nested", "multi_discrete", {"policy.core": "gru", "policy.shared": True}),
        ("pixels", "multi_binary", {}),
        ("pixels", "discrete", {"policy.scale_pixels": True}),
        ("pixels_and_box", "box", {"policy.core": "lstm", "policy.core_layers": 2}),
    ],
)
def test_onnx_gives_the_actions_of_act_at_any_batch_size(sign, reply, settings, tmp_path):
    policy = vmpo.load_policy(train_small(tmp_path / "run", "toy_envs:Quiz", settings, sign=sign, reply=reply))
    policy.agent.policy_head.linear.weight.normal_(0, 0.2, generator=torch.Generator().manual_seed(0))
    export(policy, tmp_path / "policy.onnx")
    session, (space, show) = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), SIGNS[sign]
    random = np.random.default_rng(0)
    for size in (1, 7):
        states, carried = [None] * size, [np.zeros((size, each.shape[1]), "f") for each in session.get_inputs()[1:]]
        for _ in range(3):
            raw = [show(random.integers(3), random) for _ in range(size)]
            batch = np.float32([flattened(each, space) if space.shape is None else each for each in raw])
            names = [each.name for each in session.get_inputs()]
            actions, *carried = session.run(None, dict(zip(names, [batch, *carried], strict=True)))
            expected, states = zip(*map(policy.act, raw, states), strict=True)
            np.testing.assert_allclose(actions, np.array(expected), atol=1e-4, rtol=1e-6, strict=False)
            assert actions.shape == np.shape(expected)


@pytest.mark.parametrize("name", ["video.mp4", "video.gif"])
def test_a_video_holds_the_episodes_frames(name, tmp_path):
    film(vmpo.load_policy(train_small(tmp_path / "run", "toy_envs:Recall", delay=1)), tmp_path / name, 0)
    assert [frame[0, 0, 0] for frame in imageio.mimread(tmp_path / name)] == pytest.approx([40, 20, 0], abs=4)


def test_an_env_that_cannot_render_is_named(tmp_path):
    with pytest.raises(InputError, match="render_mode"):
        film(vmpo.load_policy(train_small(tmp_path, "toy_envs:Constant")), tmp_path / "video.gif", 0)


@pytest.mark.parametrize("renderer", ["osmesa", "none"])
def test_ant_is_filmed_with_no_screen_or_the_missing_package_is_named(renderer, tmp_path, start):
    if renderer == "osmesa" and not find_library("OSMesa"):
        pytest.skip("needs libosmesa6")
    train_small(tmp_path / "run", "Ant-v5", {"run.total_steps": 1}, max_episode_steps=2)
    env = {"DISPLAY": ""} | ({"MUJOCO_GL": "disable"} if renderer == "none" else {})
    process = start("eval", "run", "--video", "ant.gif", env=env)
    if renderer == "none":
        assert process.wait() == 2
        assert "libosmesa6" in process.stderr
        assert "Traceback" not in process.stderr
    else:
        assert process.wait() == 0, process.stderr
        assert imageio.mimread(tmp_path / "ant.gif")[0].std() > 10


@pytest.mark.skipif(not find_library("OSMesa"), reason="needs libosmesa6")
@pytest.mark.parametrize(("camera", "followed"), [({}, True), ({"camera_id": -1}, False)], ids=["default", "own"])
def test_a_video_follows_a_far_ant_over_a_ground_unless_the_user_chose_the_camera(camera, followed, tmp_path, start):
    settings = {"run.total_steps": 1, "env.wrappers": ["toy_envs:Bolting"]}
    train_small(tmp_path / "run", "Ant-v5", settings, max_episode_steps=4, width=64, height=64, **camera)
    process = start("eval", "run", "--video", "ant.gif", env={"DISPLAY": ""})
    assert process.wait() == 0, process.stderr
    red, green, blue = imageio.mimread(tmp_path / "ant.gif")[-1][..., :3].astype(int).T
    assert ((red > blue + 40).mean() > 0.02) == followed  # the Ant is orange
    assert (green > red + 10).mean() > 0.1  # and the ground's light tiles are green
