"""What legged robots need, against MuJoCo: on seeded random trees, and each part by itself."""

import mujoco
import numpy as np
import pytest

import vmpo
from robots import assert_agrees, gaps, random_robot, randomise
from vmpo.physics.fields import FIELDS
from vmpo.physics.model import PARAMETERS
from vmpo.physics.sensors import SENSORS, tag

pytest.importorskip("mujoco.batch")
SEEDS = range(12)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_robot_has_mujocos_steps_fields_and_sensors(seed):
    model = random_robot(seed)

    def prepare(sim):
        for name in {"sensordata", *FIELDS} - ({"qacc"} if model.opt.integrator == 1 else set()):
            sim.bind(name)
        if seed % 2:
            randomise(sim, seed)

    assert_agrees(gaps(model, prepare))


def test_those_robots_have_every_kind_of_sensor_and_each_shows_something():
    shown = set()
    for model in map(random_robot, SEEDS):
        data = mujoco.MjData(model)
        data.qvel[:], data.ctrl[:] = 1, 1
        for _ in range(180):
            mujoco.mj_step(model, data)
            sensors = [model.sensor(index) for index in range(model.nsensor) if data.sensor(index).data.any()]
            shown |= {(tag(each), model.sensor_intprm[each.id, 1]) for each in sensors}
    assert shown == {(name, 0) for name in SENSORS} | {("contact", reduction) for reduction in (1, 2, 3)}


@pytest.mark.parametrize("name", sorted({*PARAMETERS} - {"body_invweight0", "dof_invweight0", "tendon_invweight0"}))
def test_any_one_field_may_differ_between_simulations(name):
    model = mujoco.MjModel.from_xml_string("""
    <mujoco>
      <option integrator="implicitfast"/>
      <worldbody>
        <geom name="floor" type="plane" size="0 0 1" friction="0.5"/>
        <body pos="0 0 0.099">
          <freejoint/><geom name="box" type="box" size="0.1 0.05 0.1" pos="0.01 0 0" friction="0.5"/>
          <body pos="0.2 0 -0.05">
            <joint name="j" axis="0 1 0" damping="0.1" armature="0.01" frictionloss="0.1" stiffness="1"/>
            <geom type="capsule" size="0.05" fromto="0 0 0 0.2 0.1 0" friction="0.5"/>
          </body>
        </body>
      </worldbody>
      <contact><pair geom1="floor" geom2="box" friction="0.5 0.6 0 0 0"/></contact>
      <actuator><position joint="j" kp="5" dampratio="0.5" forcerange="-3 3"/></actuator>
    </mujoco>""")
    assert_agrees(gaps(model, lambda sim: randomise(sim, 0, [name]), steps=30))

    randomise(sim := vmpo.Batch(model, 2, precision="float64", physics="lanes"), 0, [name])
    sim.ctrl[:, 0], sim.qvel[:, :2] = 1 if name == "actuator_forcerange" else 0.2, 1
    sim.step(nstep=50)
    assert abs(sim.qvel[0] - sim.qvel[1]).max() > 1e-6


def lone(geom, ground="", more=""):
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco><worldbody>
      <geom name="floor" type="plane" size="0 0 1" {ground}/>
      <body pos="0 0 0.1"><freejoint/><geom name="it" size="0.12 0.1 0.1" {geom}/></body>
    </worldbody>{more}</mujoco>""")


@pytest.mark.parametrize("shape", ["box", "cylinder"])
def test_a_flat_face_rests_level_on_the_ground(shape):
    sim, data = (
        vmpo.Batch(model := lone(f'type="{shape}"'), 1, precision="float64", physics="lanes"),
        mujoco.MjData(model),
    )
    sim.qpos[0, 2] = data.qpos[2] = 0.099
    sim.step()
    mujoco.mj_step(model, data)
    assert data.ncon >= 3
    assert not sim.fell_back.any()
    np.testing.assert_allclose(sim.qvel[0], data.qvel, atol=1e-10)


def test_friction_too_low_for_float32_leaves_only_those_simulations_to_mujoco():
    def prepare(sim):
        sim.expand("geom_friction")[:, :, 0] = np.geomspace(1, 1e-4, sim.nsim)[:, None]

    found = gaps(lone('type="box"'), prepare, "float32", count=17)
    shares = found["fell back"].reshape(-1, 17).mean(0)
    assert shares[:3].max() < 0.02 < 0.05 < shares[7:].min()  # some bounce, and so seldom touch
    assert_agrees(found, 1e-3, most_fallbacks=0.7)


def test_an_arm_on_a_fixed_base_with_no_ground():
    model = mujoco.MjModel.from_xml_string("""
    <mujoco><worldbody>
      <body pos="1 2 3" euler="10 20 30"><geom size="0.1" contype="0" conaffinity="0"/>
        <body pos="0 0 0.2"><joint name="a" range="-20 20"/><geom size="0.1" pos="0.2 0 0"/>
          <body pos="0.4 0 0"><joint name="b" axis="0 1 0"/><geom size="0.1" pos="0.2 0 0"/><site/></body>
        </body>
      </body>
    </worldbody><actuator><position joint="a" kp="50"/><velocity joint="b" kv="2"/></actuator></mujoco>""")
    assert_agrees(gaps(model, lambda sim: [sim.bind(name) for name in FIELDS]))


def test_a_slick_part_goes_to_mujoco_only_while_it_touches():
    slick = '/><geom size="0.1" pos="0.05 0 0.3" mass="0.2" friction="0" priority="1"'
    model = lone('type="box"' + slick)
    ours, exact = (vmpo.Batch(model, 2, physics=physics) for physics in ("lanes", "mujoco"))
    for sim in (ours, exact):
        sim.qpos[:, 2:5], sim.qvel[:, 0] = [[0.099, 1, 0], [0.399, 0, 1]], 1
        sim.step(nstep=4)
    assert ours.fell_back.tolist() == [False, True]
    np.testing.assert_allclose(ours.qvel, exact.qvel, atol=1e-3)


@pytest.mark.parametrize("height", [0.5, 0.019])
def test_a_seesaw_whose_centre_cannot_move(height):
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco><worldbody><geom type="plane" size="0 0 1"/>
      <body pos="0 0 {height}"><joint axis="0 1 0"/><geom type="box" size="0.3 0.05 0.02"/></body>
    </worldbody></mujoco>""")
    assert_agrees(gaps(model, steps=5), most_fallbacks=height < 0.02)


def test_a_wheel_that_has_turned_a_thousand_times_loses_no_motion_and_keeps_its_spring():
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><joint stiffness="1e-6"/><geom size="0.1"/></body></worldbody></mujoco>'
    )
    ours, exact = (vmpo.Batch(model, 3, physics=physics) for physics in ("lanes", "mujoco"))
    for sim in (ours, exact):
        sim.qpos[:, 0], sim.qvel[:] = [300, 6283.2, -6289.5], 0.1
        sim.bind("xquat")
        sim.step(nstep=500)
    np.testing.assert_allclose(ours.qpos, exact.qpos, rtol=0, atol=3e-4)
    np.testing.assert_allclose(ours.xquat, exact.xquat, rtol=0, atol=3e-4)
