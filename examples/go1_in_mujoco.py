"""Run an exported Go1 policy in plain MuJoCo, without vmpo: python go1_in_mujoco.py go1.xml go1.onnx"""

import sys

import mujoco
import numpy as np
import onnxruntime

model, policy = mujoco.MjModel.from_xml_path(sys.argv[1]), onnxruntime.InferenceSession(sys.argv[2])
data, standing = mujoco.MjData(model), model.key("standing").qpos
data.qpos[:] = standing
mujoco.mj_forward(model, data)

command, action, velocities = [0.8, 0.0, 0.3], np.zeros(12), []  # m/s forwards, m/s to the left, rad/s
for _ in range(500):
    # The part "sensors" of the Task's observation, in its order.
    imu = [data.sensor(name).data for name in ("velocity", "gyro", "up")]
    joints = data.qpos[7:] - standing[7:], data.qvel[6:]
    phase = 2 * np.pi * 2.5 * data.time
    sensed = np.concatenate([*imu, *joints, action, command, [np.sin(phase), np.cos(phase)]])

    action = policy.run(None, {"observations": sensed[None].astype(np.float32)})[0][0]
    data.ctrl[:] = standing[7:] + 0.75 * action
    mujoco.mj_step(model, data, nstep=4)
    velocities.append([*data.sensor("velocity").data[:2], data.sensor("gyro").data[2]])

for name, mean in zip(("forwards", "left", "turning"), np.mean(velocities, 0), strict=True):
    print(f"{name}: {mean:.2f}")
