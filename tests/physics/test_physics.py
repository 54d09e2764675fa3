"""The kernel against `mj_step`, one step at a time from MuJoCo's own states."""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vmpo
from vmpo.errors import InputError
from vmpo.physics import batch, constraints, solver
from vmpo.physics.check import converged
from vmpo.physics.compiler import Cpu
from vmpo.physics.kernel import Uses
from vmpo.physics.support import objections

TASKS = ["Ant", "HalfCheetah", "Hopper", "Walker2d"]
COUNT = 11  # not a whole number of blocks
READ = ("qpos", "qvel", "xpos", "cfrc_ext")


@pytest.fixture
def own_kernels(monkeypatch):
    """For a test that changes how kernels are made."""
    monkeypatch.setattr(batch, "KERNELS", {})


def stock(task):
    env = gymnasium.make(f"{task}-v5").unwrapped
    return env.model, env.frame_skip


def edited(task, *changes):
    text = Path(gymnasium.make(f"{task}-v5").unwrapped.fullpath).read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    return mujoco.MjModel.from_xml_string(text)


def lanes_for(model, precision="float64"):
    sim = vmpo.Batch(model, COUNT, precision=precision, physics="lanes")
    for name in READ:
        sim.bind(name)
    return sim


def gaps_to_mujoco(model, frames, precision="float64", steps=60, start=0.0):
    """For each step: the gap in the state, the relative gap in the forces, if it fell back, and if it had a contact."""
    lanes, random = lanes_for(model, precision), np.random.default_rng(0)
    datas, found = [mujoco.MjData(model) for _ in range(COUNT)], []
    for data, noise in zip(datas, np.linspace(0.01, 0.4, COUNT), strict=True):
        data.qpos += random.uniform(-noise, noise, model.nq)
        data.qpos[0] += start
    for ctrl in random.normal(0, 0.8, (steps, COUNT, model.nu)):
        lanes.qpos[:], lanes.qvel[:] = [each.qpos for each in datas], [each.qvel for each in datas]
        lanes.ctrl[:] = ctrl
        lanes.step(nstep=frames)
        for row, data in enumerate(datas):
            data.ctrl, touched = ctrl[row], False
            for _ in range(frames):
                mujoco.mj_step(model, data)
                touched |= data.ncon > 0
            mujoco.mj_rnePostConstraint(model, data)
            *state, force = (abs(lanes.bind(name)[row] - getattr(data, name)).max() for name in READ)
            found.append((max(state), force / max(abs(data.cfrc_ext).max(), 1), lanes.fell_back[row], touched))
    return np.array(found).T


def assert_agrees(found, tolerance, most_fallbacks=0.01):
    state, force, fell_back, touching = found
    assert np.quantile(state[fell_back == 0], 0.99) < tolerance
    assert np.quantile(force[fell_back == 0], 0.99) < tolerance
    assert state[fell_back == 1].max(initial=0) < 1e-5  # MuJoCo itself, from another warm start
    assert fell_back.mean() <= most_fallbacks
    assert touching.mean() > 0.2


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_a_step_equals_mujocos(task, precision, tolerance):
    found = gaps_to_mujoco(*stock(task), precision, steps=150)
    assert_agrees(found, tolerance)


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32 - 1))
def test_so_it_does_with_other_masses_frictions_gears_and_time_steps(task, seed):
    (model, frames), random = stock(task), np.random.default_rng(seed)
    heavier = random.uniform(0.4, 2.5, model.nbody)
    model.body_mass *= heavier
    model.body_inertia *= heavier[:, None]
    model.geom_friction[:, 0] *= random.uniform(0.3, 2, model.ngeom)
    model.actuator_gear[:, 0] *= random.uniform(0.3, 1.5, model.nu)
    model.opt.timestep *= random.uniform(0.5, 1.5)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    assert_agrees(gaps_to_mujoco(model, frames), 1e-9)


HIP = '<joint axis="0 0 1" name="hip_1" pos="0.0 0.0 0.0" range="-30 30" type="hinge"/>'
SUPPORTED = {
    "a free joint under Euler": ("Ant", 'integrator="RK4"', 'integrator="Euler"'),
    "slanted gravity and a raised ground": (
        *("Ant", "<option ", '<option gravity="1 -2 -8" '),
        *('name="floor" pos="0 0 0"', 'name="floor" pos="3 0 0.2"'),
    ),
    "several joints, a spring and a slide in a turned limb": (
        *("Ant", HIP, HIP + '<joint axis="1 2 3" pos=".1 0 .05" ref="10" stiffness="30" springref="5" range="-9 40"/>'),
        *(HIP, HIP + '<joint type="slide" axis="1 0 1" range="-.05 .05" margin=".01"/>'),
        *('name="aux_1" pos', 'name="aux_1" euler="10 20 30" pos'),
    ),
    "other softness, and unlimited controls": (
        *("Walker2d", '<geom conaffinity="0"', '<geom solimp=".95 .6 .02 .3 2" solref=".001 1.6" conaffinity="0"'),
        *('name="floor"', 'name="floor" priority="-1" margin=".02"'),
        *('ctrllimited="true"', 'ctrllimited="false"'),
    ),
    "a box that touches nothing, a site, and a tether": (
        *("HalfCheetah", '<body name="bthigh"', '<geom type="box" size=".1 .2 .3" contype="0"/><site/><body name="b"'),
        *('name="rootx" pos="0 0 0" stiffness="0"', 'name="rootx" pos="0 0 0" stiffness="50"'),
    ),
}


@pytest.mark.parametrize("case", SUPPORTED)
def test_so_it_does_for_all_that_is_listed_as_supported(case):
    assert_agrees(gaps_to_mujoco(edited(*SUPPORTED[case]), 4, steps=100), 1e-9)


@pytest.mark.parametrize("task", ["Ant", "HalfCheetah"])
def test_float32_loses_nothing_far_from_the_start(task):
    assert_agrees(gaps_to_mujoco(*stock(task), "float32", start=1e5), 1e-3)


@pytest.mark.skipif("+avx2" not in Cpu.host().features, reason="needs AVX2")
def test_so_it_does_when_compiled_for_avx2(monkeypatch):
    monkeypatch.setattr(Cpu, "host", lambda: Cpu("haswell"))
    assert_agrees(gaps_to_mujoco(*stock("Ant"), "float32"), 1e-3)


@pytest.mark.parametrize(("task", "least_touching"), [("Hopper", 0.02), ("Humanoid", 0.2)])
def test_so_it_does_with_limbs_crossed(task, least_touching):
    (model, _), random, touching = stock(task), np.random.default_rng(0), []
    lanes, data, limited = lanes_for(model), mujoco.MjData(exact := converged(model)), model.jnt_limited.astype(bool)
    for _ in range(30):
        lanes.reset()
        lanes.qpos[:, 2 if task == "Humanoid" else 1] = 3
        lanes.qpos[:, model.jnt_qposadr[limited]] = random.uniform(*model.jnt_range[limited].T, (COUNT, limited.sum()))
        before = lanes.qpos.copy()
        lanes.step()
        assert lanes.fell_back.sum() <= 2 * (task == "Hopper")  # in a plane, two limbs' very axes can cross
        for row in np.flatnonzero(~lanes.fell_back):
            data.qpos, data.qvel = before[row], 0
            mujoco.mj_step(exact, data)
            touching.append(data.ncon > 0)
            np.testing.assert_allclose(lanes.qvel[row], data.qvel, rtol=0, atol=1e-7)
    assert np.mean(touching) > least_touching


def test_a_solve_that_does_not_settle_goes_to_mujoco(monkeypatch, own_kernels):
    monkeypatch.setattr(solver, "MOST_PASSES", 2)
    found = gaps_to_mujoco(*stock("Walker2d"))
    assert_agrees(found, 1e-9, most_fallbacks=0.9)
    assert found[2].mean() > 0.05


@pytest.mark.parametrize(
    ("dof", "speed", "control", "diverges"),
    [(0, 1e12, 0, True), (7, np.nan, 0, True), (4, 150, 0, False), (0, 0, np.nan, False)],
)
def test_an_unstable_state_goes_to_mujoco_and_spoils_no_neighbour(dof, speed, control, diverges):
    model, frames = stock("Ant")
    mujoco.set_mju_user_warning(lambda _: None)
    results = []
    for unstable in (False, True):
        lanes = lanes_for(model, "float32")
        lanes.qpos[:, 2] = 0.2
        if unstable:
            lanes.qvel[3, dof], lanes.ctrl[3] = speed, control
        lanes.step(nstep=frames)
        results.append(np.delete(lanes.qvel, 3, 0))
    assert np.flatnonzero(lanes.fell_back).tolist() == [3]
    assert lanes.warning[:, int(mujoco.mjtWarning.mjWARN_BADQVEL), 1].sum() == diverges
    assert np.isfinite(lanes.qvel).all()
    assert np.array_equal(*results)


def test_the_check_reaches_the_ground_however_high_a_model_starts(monkeypatch, own_kernels):
    """Without friction a contact is too stiff for float32."""
    monkeypatch.setattr(constraints, "LEAST_FRICTION", 0)
    model = edited("HalfCheetah", 'friction=".4 .1 .1"', 'friction="0 .1 .1"', 'pos="0 0 .7"', 'pos="0 0 5"')
    with pytest.raises(InputError, match="float32 test steps differ"):
        lanes_for(model, "float32").step()


def test_a_kernel_that_disagrees_with_mujoco_is_not_handed_out(monkeypatch, own_kernels):
    model, _ = stock("Hopper")
    assert lanes_for(model, "float32").in_lanes
    model.opt.viscosity = 5.0
    monkeypatch.setattr(batch, "objections", lambda *_: [])  # as if the list of what is supported had let it through
    with pytest.raises(InputError, match="differ from MuJoCo's"):
        lanes_for(model, "float32").step()
    assert not vmpo.Batch(model, 1).in_lanes


END = "</mujoco>"
TORSO = 'size="0.25" type="sphere"'
TENDON = '<tendon><fixed name="t" {}><joint joint="hip_1" coef="1"/></fixed></tendon>'
SITES = '<worldbody><site name="a"/><site name="b" pos="1 0 0"/></worldbody>'


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("<option ", '<option viscosity="0.1" ', '<option viscosity="0.1">'),
        ("<option ", '<option cone="elliptic" ', '<option cone="elliptic">'),
        ("<option ", '<option noslip_iterations="2" ', '<option noslip_iterations="2">'),
        ('integrator="RK4"', 'integrator="implicit"', '<option integrator="implicit">'),
        (END, '<option><flag gravity="disable"/></option>' + END, '<flag gravity="disable">'),
        (END, '<option><flag override="enable"/></option>' + END, '<flag override="enable">'),
        (END, TENDON.format('frictionloss="1"') + END, '<tendon frictionloss="1">'),
        (END, TENDON.format('armature="1"') + END, '<tendon armature="1">'),
        (END, TENDON.format('range="0 1" solreflimit="-9 -9"') + END, "solref"),
        (END, TENDON.format('damping="1"') + '<option integrator="implicitfast"/>' + END, "damping on a tendon"),
        (END, TENDON.format("") + '<actuator><motor tendon="t"/></actuator>' + END, "an actuator on a tendon"),
        (END, SITES + '<tendon><spatial><site site="a"/><site site="b"/></spatial></tendon>' + END, "<spatial>"),
        (END, '<contact><pair geom1="aux_1_geom" geom2="left_ankle_geom" condim="6"/></contact>' + END, 'condim="6"'),
        (END, '<equality><joint joint1="hip_1" joint2="hip_2"/></equality>' + END, "<equality>"),
        (END, '<contact><pair geom1="floor" geom2="torso_geom" condim="4"/></contact>' + END, 'condim="4"'),
        (END, "<contact>" + 2 * '<pair geom1="floor" geom2="torso_geom"/>' + "</contact>" + END, "listed twice"),
        (END, '<actuator><general name="a" joint="hip_1" dyntype="filter"/></actuator>' + END, 'dyntype="filter"> (a)'),
        (END, '<actuator><general joint="hip_1" biastype="user"/></actuator>' + END, 'biastype="user"'),
        (END, '<actuator><adhesion body="torso" ctrlrange="0 1"/></actuator>' + END, "an actuator on a body"),
        (END, '<actuator><motor joint="root"/></actuator>' + END, 'an actuator on a <joint type="free">'),
        ('name="hip_1"', 'name="hip_1" solreflimit="-100 -10"', "solref"),
        ('name="hip_1"', 'name="hip_1" solimplimit=".9 .95 .001 .5 3"', "solimp"),
        ('name="hip_1"', 'name="hip_1" frictionloss="1" solreffriction="-100 -10"', "solref"),
        ('name="hip_1"', 'name="hip_1" margin="0.6"', "both its limits"),
        (HIP, HIP + '<joint type="ball" limited="false"/>', '<joint type="ball"> (in body aux_1)'),
        ('armature="0" damping="0"', 'armature="0" damping="0" stiffness="1"', 'stiffness on a <joint type="free">'),
        ('name="torso"', 'name="torso" gravcomp="1"', '<body gravcomp="1"> (torso)'),
        (TORSO, 'size=".2 .2 .2" type="ellipsoid"', '<geom type="ellipsoid"> that meets the ground'),
        (TORSO, TORSO + ' condim="6"', 'condim="6"'),
        (TORSO, TORSO + ' gap="0.005"', '<geom gap="0.005">'),
        ('name="floor"', 'name="floor" euler="5 0 0"', "tilted"),
        ("</worldbody>", '<body mocap="true"><site/></body></worldbody>', '<body mocap="true">'),
        ("</worldbody>", '<geom type="box" size="1 1 1" pos="5 0 0" conaffinity="1"/></worldbody>', "fixed <geom>"),
        ("</worldbody>", '<body pos="5 0 1"><freejoint/><geom size=".1"/></body></worldbody>', "2 separate trees"),
    ],
)
def test_what_is_not_listed_is_refused_by_name(old, new, named):
    assert named in "\n".join(objections(edited("Ant", old, new), Uses()))
