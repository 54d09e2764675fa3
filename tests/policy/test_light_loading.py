"""What loading a policy needs."""

import vmpo
from support import train_small

ABSENT = ["tensorboard", "google", "ray", "mujoco", "gymnasium", "matplotlib", "rich", "fsspec", "imageio", "llvmlite"]


def test_a_policy_loads_and_acts_with_torch_and_little_else(tmp_path, start):
    policy = vmpo.load_policy(train_small(tmp_path / "run", "Pendulum-v1", {"policy.core": "gru"}))
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT})); import vmpo; policy = vmpo.load_policy('run'); "
        "print(float(policy.act([1, 0, 3])[0][0]), policy.value([1, 0, 3]))"
    )
    process = start(program=["-c", code])
    assert process.wait() == 0, process.stderr
    assert list(map(float, process.stdout.split())) == [policy.act([1, 0, 3])[0][0], policy.value([1, 0, 3])]
