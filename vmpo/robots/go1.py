"""A Unitree Go1 that trots at a commanded velocity. To start on a robot of your own, copy this file and go1.xml."""

from pathlib import Path

import mujoco
import numpy as np

import vmpo

FEET = ("FL", "FR", "RL", "RR")
FOOT_PHASES = np.pi * np.array([0, 1, 1, 0])  # diagonal feet swing together
FOOT_RADIUS, STEP_HEIGHT, TRUNK_HEIGHT, STRIDES_A_SECOND = 0.02, 0.07, 0.28, 2.5
TOP_COMMAND = np.array([1.0, 0.5, 1.0])  # m/s forwards, m/s to the left, and rad/s
COMMAND_STEPS, PUSH_EVERY, PUSH_STEPS = 250, 200, 10
ACTION_RADIANS = 0.75
# The most noise on the velocity, the gyro, the vertical, the joints' angles and the joints' speeds.
NOISE = np.repeat([0.1, 0.2, 0.05, 0.03, 1.5], [3, 3, 3, 12, 12]).astype(np.float32)


class Walk(vmpo.Task):
    frame_skip, max_episode_steps = 4, 500  # 50 steps a second, for ten seconds

    def __init__(self, noise: float = 1.0, payload: float = 2.0, push: float = 40.0) -> None:
        """`noise` scales that of the sensors. The others are the largest payload in kg, and the largest push in N."""
        self.noise, self.top_payload, self.top_push = noise * NOISE, payload, push

    def model(self) -> mujoco.MjModel:
        return mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("go1.xml")))

    def setup(self, sim: vmpo.Batch) -> None:
        self.standing = sim.model.key("standing").qpos
        self.trunk, self.ground = sim.model.body("trunk").id, sim.model.geom("ground").id
        self.steps, self.push_offset = np.zeros((2, sim.nsim), int)
        self.command, self.push = np.zeros((sim.nsim, 3)), np.zeros((sim.nsim, 2))
        self.friction, self.payload, self.speed_errors, self.turn_errors = np.zeros((4, sim.nsim))
        self.last_action, self.jerk = np.zeros((sim.nsim, 12)), np.zeros(sim.nsim)

    def reset(self, sim: vmpo.Batch, ids: np.ndarray, rng: np.random.Generator) -> None:
        count = len(ids)
        sim.qpos[ids] = self.standing
        sim.qpos[ids, 7:] += rng.uniform(-0.1, 0.1, (count, 12))
        self.friction[ids], self.payload[ids] = rng.uniform((0.4, 0), (1.2, self.top_payload), (count, 2)).T
        sim.expand("geom_friction")[ids, self.ground, 0] = self.friction[ids]
        sim.expand("body_mass")[ids, self.trunk] = sim.model.body_mass[self.trunk] + self.payload[ids]
        self.push_offset[ids] = rng.integers(PUSH_STEPS, PUSH_EVERY, count)
        for remembered in (self.steps, self.push, self.last_action, self.speed_errors, self.turn_errors):
            remembered[ids] = 0

    def act(self, sim: vmpo.Batch, actions: np.ndarray) -> None:
        sim.ctrl[:] = self.standing[7:] + ACTION_RADIANS * actions
        self.jerk, self.last_action[:] = squares(actions - self.last_action), actions
        self.steps += 1
        since_push = (self.steps + self.push_offset) % PUSH_EVERY
        starts = np.flatnonzero(since_push == 0)
        force, angle = self.rng.uniform(0, (self.top_push, 2 * np.pi), (len(starts), 2)).T
        self.push[starts] = np.column_stack([force * np.cos(angle), force * np.sin(angle)])
        self.push[since_push == PUSH_STEPS] = 0
        sim.xfrc_applied[:, self.trunk, :2] = self.push

    def reward(self, sim: vmpo.Batch, actions: np.ndarray) -> dict[str, np.ndarray | float]:
        velocity, spin, up = (sim.sensor(name).data for name in ("velocity", "gyro", "up"))
        speed_error = np.sqrt(squares(velocity[:, :2] - self.command[:, :2]))
        turn_error = abs(spin[:, 2] - self.command[:, 2])
        self.speed_errors += speed_error
        self.turn_errors += turn_error
        lift = STEP_HEIGHT * np.sin(self.phase(sim)[:, None] + FOOT_PHASES).clip(0)
        sliding = np.column_stack([squares(sim.sensor(f"{foot}_velocity").data[:, :2]) for foot in FEET])
        return {
            "speed": 1.5 * np.exp(-speed_error / 0.4),
            "turn": 0.8 * np.exp(-turn_error / 0.5),
            "gait": np.exp(-squares(self.foot_heights(sim) - lift) / 0.004),
            "slip": -0.3 * np.einsum("ij,ij->i", sliding, self.contacts(sim)),
            "tilt": -15 * squares(up[:, :2]),
            "height": -50 * (sim.qpos[:, 2] - TRUNK_HEIGHT) ** 2,
            "bounce": -(velocity[:, 2] ** 2) - 0.03 * squares(spin[:, :2]),
            "pose": -0.2 * squares(sim.qpos[:, 7:] - self.standing[7:]),
            "jerk": -0.04 * self.jerk,
            "torque": -2e-4 * squares(sim.actuator_force),
            "alive": 0.5,
            "fall": -30.0 * self.terminated(sim),
        }

    def terminated(self, sim: vmpo.Batch) -> np.ndarray:
        return (sim.sensor("up").data[:, 2] < 0.5) | (sim.qpos[:, 2] < 0.15)

    def observe(self, sim: vmpo.Batch) -> dict[str, np.ndarray]:
        # A curriculum. Most falls follow a change of command, so until late in training there are five times as many.
        is_due = self.steps % round(COMMAND_STEPS / (5 - 4 * self.progress**8)) == 0
        self.command[is_due] = self.rng.uniform(-TOP_COMMAND, TOP_COMMAND, (is_due.sum(), 3))
        imu, phase = [sim.sensor(name).data for name in ("velocity", "gyro", "up")], self.phase(sim)
        joints = sim.qpos[:, 7:] - self.standing[7:], sim.qvel[:, 6:]
        sensed = columns(*imu, *joints, self.last_action, self.command, np.sin(phase), np.cos(phase))
        sensed[:, : len(NOISE)] += self.noise * (2 * self.rng.random((sim.nsim, len(NOISE)), np.float32) - 1)
        hidden = sim.qpos[:, 2], self.foot_heights(sim), self.contacts(sim), self.friction, self.payload, self.push
        return {"sensors": sensed, "privileged": columns(*imu, *hidden)}

    def info(self, sim: vmpo.Batch) -> dict[str, np.ndarray]:
        steps = self.steps.clip(1)
        errors = {"speed_error": self.speed_errors / steps, "turn_error": self.turn_errors / steps}
        return errors | {"fell": self.terminated(sim)}

    def phase(self, sim: vmpo.Batch) -> np.ndarray:
        return (2 * np.pi * STRIDES_A_SECOND * sim.time).astype(np.float32)

    def foot_heights(self, sim: vmpo.Batch) -> np.ndarray:
        return np.column_stack([sim.sensor(f"{foot}_position").data[:, 2] for foot in FEET]) - FOOT_RADIUS

    def contacts(self, sim: vmpo.Batch) -> np.ndarray:
        return np.column_stack([sim.sensor(f"{foot}_contact").data for foot in FEET])


def squares(values: np.ndarray) -> np.ndarray:
    """Each row's sum of squares."""
    return np.einsum("ij,ij->i", values, values)


def columns(*parts: np.ndarray) -> np.ndarray:
    """Arrays [N] and [N, K] side by side."""
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float32)
