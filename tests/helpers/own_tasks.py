"""Tasks as users write them."""

from typing import ClassVar

import mujoco
import numpy as np

import vmpo

XML = """
<mujoco>
  <option timestep="0.01" {option}/>
  <worldbody>
    <light pos="0 0 3"/><geom type="plane" size="0 0 1"/>
    <body name="cart" pos="0 0 0.3">
      <joint name="x" type="slide" axis="1 0 0" damping="10"/><geom size="0.1" rgba="1 0 0 1"/><site name="s"/>
    </body>
  </worldbody>
  <actuator><motor name="push" joint="x" {limits}/></actuator>
  <sensor><velocimeter name="speed" site="s"/><rangefinder name="range" site="s"/></sensor>
</mujoco>"""


class Reach(vmpo.Task):
    """A cart of random mass drives to a goal."""

    frame_skip, max_episode_steps = 5, 20

    def __init__(self, option="", limits='ctrlrange="-10 30"'):
        self.xml = XML.format(option=option, limits=limits)

    def model(self):
        return mujoco.MjModel.from_xml_string(self.xml)

    def setup(self, sim):
        self.goal, self.steps, self.progress_at_reset = np.zeros((3, sim.nsim))

    def reset(self, sim, ids, rng):
        self.goal[ids], self.steps[ids] = rng.uniform(-0.5, 0.5, len(ids)), 0
        self.progress_at_reset[ids] = self.progress
        sim.expand("body_mass")[ids, 1] = rng.uniform(2, 4, len(ids))

    def observe(self, sim):
        return {"to_go": self.goal[:, None] - sim.qpos, "qvel": sim.qvel, "mass": sim.body("cart").mass}

    def reward(self, sim, actions):
        self.steps += 1
        return {
            "near": -abs(self.goal - sim.qpos[:, 0]),
            "calm": -0.01 * sim.sensor("speed").data[:, 0] ** 2,
            "alive": 1,
        }

    def info(self, sim):
        return {"steps": self.steps, "progress": self.progress, "at_reset": self.progress_at_reset}


class Faulty(Reach):
    """One method goes wrong in one way, from its call number `after` on."""

    WAYS: ClassVar = {
        "column": lambda values: values[:, None],
        "nan": lambda values: values * np.nan,
        "sum": np.sum,
        "none": lambda _: None,
        "transposed": lambda values: np.tile(values, (3, 1)),
    }

    def __init__(self, method, way, after=0):
        super().__init__()
        self.method, self.way, self.left = method, way, after

    def values(self, method, sim):
        self.left -= method == self.method
        return (self.WAYS[self.way] if method == self.method and self.left < 0 else np.asarray)(np.zeros(sim.nsim))

    def reset(self, sim, ids, rng):
        sim.qvel[ids, 0] = self.values("reset", sim)[ids]

    def act(self, sim, actions):
        sim.ctrl[:, 0] = self.values("act", sim)

    def observe(self, sim):
        return {"a": sim.qpos, "b": self.values("observe", sim)}

    def reward(self, sim, actions):
        return {"a": 1, "b": self.values("reward", sim)}

    def terminated(self, sim):
        return self.values("terminated", sim)

    def info(self, sim):
        return {"b": self.values("info", sim)}


class Ranging(Reach):
    def info(self, sim):
        return {"range": sim.sensor("range").data[:, 0]}
