"""`vmpo.Batch` in place of `mujoco.batch.Batch`."""

import subprocess
import sys

import mujoco
import numpy as np
import pytest

import vmpo
from vmpo.errors import InputError
from vmpo.physics import batch

Theirs = pytest.importorskip("mujoco.batch").Batch
XML = """
<mujoco>
  <option timestep="0.004" {option}/>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="trunk" pos="0 0 0.12">
      <freejoint/><geom type="box" size="0.1 0.1 0.1"/><site name="imu"/>
      <body name="leg" pos="0.2 0 0">
        <joint name="hip" axis="0 1 0" armature="0.01" frictionloss="0.2"/><geom size="0.08" pos="0.1 0 0" {geom}/>
      </body>
    </body>
  </worldbody>
  <actuator><position joint="hip" kp="20" kv="0.5" ctrlrange="-1 1"/></actuator>
  <sensor>
    <gyro name="gyro" site="imu"/><accelerometer name="shake" site="imu"/><rangefinder name="range" site="imu"/>
    <contact name="unsorted" data="found force"/>
  </sensor>
  <keyframe><key qpos="0 0 0.1 1 0 0 0 0.3"/></keyframe>
</mujoco>"""


def model_with(option="", geom=""):
    return mujoco.MjModel.from_xml_string(XML.format(option=option, geom=geom))


@pytest.fixture(autouse=True)
def own_kernels(monkeypatch):
    monkeypatch.setattr(batch, "KERNELS", {})


def script(sim):
    """What a user of `mujoco.batch` might write. It yields what they would see."""
    random, xpos, gyro = np.random.default_rng(0), sim.bind("xpos"), sim.sensor("gyro").data
    shake, site = sim.sensor("shake").data, sim.site("imu").xmat
    sim.expand("body_mass")[:] *= random.uniform(0.5, 2, (sim.nsim, 3))
    sim.geom("floor").friction = random.uniform(1, 2, (sim.nsim, 3))
    sim.set_const()
    sim.reset(keyframe=0)
    for step in range(12):
        sim.ctrl = random.uniform(-1, 1, (sim.nsim, 1))
        sim.body("trunk").xfrc_applied[:, 0] = step
        sim.step(ids=(None, [1, 4, 5], random.random(sim.nsim) < 0.5)[step % 3], nstep=1 + step % 4, stage=step % 4)
        yield from (xpos, gyro, shake, site, sim.joint("hip").qpos, sim.qvel, sim.time)
        if step == 7:
            sim.reset([0, 2])
            sim.qvel[2] = 0.1
            sim.expand("body_mass")[2] *= 3
            sim.set_const([2])
            sim.forward([2])
            yield from (xpos, gyro, shake, sim.qpos, sim.body("leg").mass)
    yield from (
        sim.get_data(2).qpos,
        sim.get_model(2).body_invweight0,
        sim.rollout(3)["qpos"],
        sim.jac(2, [0, 0, 0])[0],
    )


@pytest.mark.parametrize(("physics", "integrator"), [("lanes", "Euler"), ("auto", "RK4"), ("mujoco", "Euler")])
def test_one_import_changes(physics, integrator):
    model = model_with(f'integrator="{integrator}" tolerance="1e-14"')
    ours = vmpo.Batch(model, 19, precision="float64", physics=physics)
    for left, right in zip(script(ours), script(Theirs(model, 19, 1)), strict=True):
        np.testing.assert_allclose(left, right, rtol=0, atol=1e-8)
    assert ours.in_lanes == (physics != "mujoco")
    assert not ours.fell_back.any()
    assert len(batch.KERNELS) == ours.in_lanes


def test_threads_change_no_bit():
    sims = [vmpo.Batch(model_with(), 300, threads, physics="lanes") for threads in (1, 3, 0)]
    for sim in sims:
        sim.ctrl[:, 0] = np.linspace(-1, 1, 300)
        sim.step(nstep=50)
    assert len(np.unique(sims[0].qpos[:, 7])) == 300
    np.testing.assert_array_equal(sims[0].state, sims[1].state)
    np.testing.assert_array_equal(sims[0].state, sims[2].state)


def test_forward_leaves_every_bit_of_the_state():
    sim = vmpo.Batch(model_with(), 3, physics="lanes")
    xpos = sim.xpos
    sim.step()
    sim.qpos[:, :3] = [1e6 + 0.1, 0.2, 0.3]
    before = sim.state.copy()
    sim.forward()
    np.testing.assert_array_equal(sim.state, before)
    np.testing.assert_allclose(xpos[:, 1], sim.qpos[:, :3], rtol=0, atol=1e-7)


def test_what_is_first_read_after_a_step_is_right_at_once_and_changes_nothing_else():
    sim, model = vmpo.Batch(model_with(), 2, precision="float64"), model_with()
    sim.qvel[:] = 1
    gyro = sim.sensor("gyro").data
    sim.step(nstep=9)
    before, data = (sim.state.copy(), gyro.copy()), sim.get_data(1)
    mujoco.mj_forward(model, data)
    np.testing.assert_allclose(sim.site_xpos[1], data.site_xpos)
    np.testing.assert_allclose(sim.sensor("shake").data[1], data.sensor("shake").data)
    np.testing.assert_array_equal(np.hstack([sim.state, gyro]), np.hstack(before))


@pytest.mark.parametrize(
    ("ask", "named"),
    [
        (lambda sim: sim.sensor("range").data, r"a sensor <rangefinder> that is read \(range\)"),
        (lambda sim: sim.sensor("unsorted").data, '<contact reduce="none">'),
        (lambda sim: sim.sensordata, "(?s)rangefinder.*contact"),
        (lambda sim: sim.cdof, r"lanes do not compute \(cdof\)"),
        (lambda sim: sim.expand("geom_size"), r"lanes keep constant \(geom_size\)"),
        (lambda sim: sim.set_models(model_with()), "set_models"),
    ],
)
def test_lanes_last_until_something_unsupported_is_asked_for(ask, named, caplog):
    auto, lanes, exact = (vmpo.Batch(model_with(), 2, physics=physics) for physics in ("auto", "lanes", "mujoco"))
    for sim in (auto, lanes):
        sim.step()
        assert sim.in_lanes
        ask(sim)
    exact.state[:] = auto.state
    for sim in (auto, exact, auto, exact):
        sim.step()
    np.testing.assert_array_equal(auto.state, exact.state)
    assert len(caplog.messages) == 1
    with pytest.raises(InputError, match=named):
        lanes.step()


def test_a_solver_that_stops_short_stays_on_mujoco_unless_lanes_are_asked_for(caplog):
    short = model_with('iterations="1" ls_iterations="2"')
    sims = vmpo.Batch(short, 1), Theirs(short, 1, 1), vmpo.Batch(short, 1, physics="lanes"), Theirs(model_with(), 1, 1)
    for sim in sims:
        sim.reset(keyframe=0)
        sim.qvel[:] = 1
        sim.step(nstep=20)
    auto, written, lanes, exact = (sim.qvel for sim in sims)
    assert '<option iterations="1" ls_iterations="2">' in caplog.text
    np.testing.assert_array_equal(auto, written)
    assert abs(lanes - exact).max() < 1e-4 < 1e-2 < abs(written - exact).max()
    assert sims[2].get_model(0).opt.iterations == 100  # for the steps that fall back
    assert short.opt.iterations == 1


def test_a_solver_option_that_changes_no_step_keeps_the_lanes():
    assert vmpo.Batch(model_with('iterations="50"'), 1).in_lanes


def test_a_refusal_names_all_its_reasons():
    sim = vmpo.Batch(model_with('cone="elliptic" iterations="1"', 'condim="6" gap="0.01"'), 1)
    sim.sensor("range")
    _, *reasons = sim.why_not_lanes().split("\n  ")
    assert [reason.partition(",")[0] for reason in reasons] == [
        '<option cone="elliptic">',
        '<geom gap="0.01"> (in body leg)',
        'a contact with condim="6" (in body leg)',
        "a sensor <rangefinder> that is read (range)",
        '<option iterations="1">',
    ]


@pytest.mark.parametrize("stage", range(4))
def test_forces_that_mj_step_leaves_out_are_each_simulations_own_on_mujoco(stage):
    sim = vmpo.Batch(model_with(), 2, physics="mujoco")
    sim.expand("body_mass")[1] *= 2
    sim.set_const()
    forces, speeds, xpos = sim.cfrc_ext, sim.subtree_linvel, sim.xpos
    sim.qpos[0, 2] = 50
    sim.step(nstep=250, stage=stage)
    assert (xpos[0, 1, 2] == sim.qpos[0, 2]) == (stage > 0)
    assert forces[:, :, 5].sum(1) == pytest.approx([0, 2 * 9.81 * sim.model.body_mass.sum()], abs=1)
    assert speeds[:, 1, 2] == pytest.approx([-9.81, 0], abs=0.1)


@pytest.mark.parametrize("physics", ["lanes", "mujoco"])
@pytest.mark.parametrize("stage", [1, 2])
def test_an_early_stage_of_forward_leaves_each_simulation_its_own_later_values(physics, stage):
    sim = vmpo.Batch(model_with(), 3, physics=physics)
    later, xpos = (sim.sensor("shake").data, sim.actuator_force), sim.xpos
    sim.ctrl[:, 0] = [-1, 0.3, 1]
    sim.step(nstep=3)
    before = [each.copy() for each in later]
    sim.qpos[:, 0], sim.ctrl[:], sim.qvel[0, 3] = [1, 2, 3], 0, 1e4  # lanes leave such a spin to MuJoCo
    sim.forward(stage=stage)
    assert xpos[:, 1, 0].tolist() == [1, 2, 3]
    for now, then in zip(later, before, strict=True):
        assert len(np.unique(then, axis=0)) == 3
        np.testing.assert_array_equal(now, then)


@pytest.mark.parametrize("physics", ["lanes", "mujoco"])
@pytest.mark.parametrize("name", ["body_mass", "body_ipos", "dof_armature"])
def test_a_set_const_that_was_left_out_is_made_up_for(physics, name):
    ours, theirs = vmpo.Batch(model_with(), 2, 1, "float64", physics), Theirs(model_with(), 2, 1)
    for sim in (ours, theirs):
        sim.bind("subtree_com")
        sim.step()
        sim.expand(name)[1, 1:] += 0.05
    theirs.set_const()
    for sim in (ours, theirs):
        sim.step(nstep=50)
    np.testing.assert_allclose(ours.qvel, theirs.qvel, atol=1e-6)
    np.testing.assert_allclose(ours.subtree_com, theirs.subtree_com, atol=1e-6)


@pytest.mark.parametrize(("index", "value"), [(0, np.nan), (2, 1e11), (7, 1e11)])
def test_a_position_that_is_huge_or_no_number_is_mujocos_to_report(index, value, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # for MuJoCo's log
    sim = vmpo.Batch(model_with(), 2, physics="lanes")
    sim.qpos[1, index] = value
    sim.step()
    assert sim.warning[:, int(mujoco.mjtWarning.mjWARN_BADQPOS), 1].tolist() == [0, 1]


def test_a_model_that_sleeps_does_so_on_mujoco():
    model = model_with('iterations="50"')
    model.opt.enableflags |= int(mujoco.mjtEnableBit.mjENBL_SLEEP)
    model.tree_sleep_policy[:] = int(mujoco.mjtSleepPolicy.mjSLEEP_ALLOWED)
    ours, theirs = vmpo.Batch(model, 1), Theirs(model, 1, 1, True)
    assert '<flag sleep="enable">' in ours.why_not_lanes()
    forces, asleep = ours.cfrc_ext, [sim.tree_asleep for sim in (ours, theirs)]
    for step in range(30):
        ours.step(nstep=50), theirs.step(nstep=50)
        assert step or forces.any()
    assert asleep[0] == asleep[1] == 0


@pytest.mark.parametrize("ids", [[3], [-1], [1, 0], [1, 1], [0.5], [[0]], [True, False]])
def test_bad_ids_are_refused(ids):
    with pytest.raises(ValueError, match="ids"):
        vmpo.Batch(model_with(), 3).step(ids)


@pytest.mark.parametrize("wrong", [{"precision": "half"}, {"physics": "fast"}, {"model": "robot.xml"}])
def test_bad_arguments_are_named(wrong):
    with pytest.raises(InputError, match=f"{next(iter(wrong))} must be"):
        vmpo.Batch(**{"model": model_with(), "nsim": 1} | wrong)


WITHOUT = """
import sys
sys.modules["mujoco.batch"] = None
import gymnasium, numpy as np, vmpo
for make, tolerance in ((vmpo.make_vector_env, 1e-9), (vmpo.make_lanes_env, 1e-2)):
    pair = make("Hopper-v5", 3, max_episode_steps=9), gymnasium.make_vec("Hopper-v5", 3, "sync", max_episode_steps=9)
    for envs in pair:
        envs.reset(seed=0)
    for _ in range(20):
        np.testing.assert_allclose(*(envs.step(np.full((3, 3), 0.1))[0] for envs in pair), atol=tolerance)
    print(pair[0].batch.in_lanes)
pair[0].batch.sim.expand("body_mass")
"""


def test_gymnasiums_tasks_need_no_mujoco_batch_and_the_rest_says_that_it_does():
    result = subprocess.run([sys.executable, "-c", WITHOUT], capture_output=True, text=True)
    assert result.stdout.split() == ["False", "True"], result.stderr
    assert "need MuJoCo 3.17" in result.stderr
