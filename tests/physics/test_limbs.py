"""Limbs that touch each other, and tendons, against MuJoCo."""

import mujoco
import numpy as np
import pytest

import vmpo
from robots import assert_agrees, gaps
from vmpo.physics import batch, limbs
from vmpo.physics.check import converged

pytest.importorskip("mujoco.batch")
HINGES = "".join(f'<joint axis="{axis}" armature="1"/>' for axis in ("1 0 0", "0 1 0", "0 0 1"))
UNSEEN = '<geom size="0.01" contype="0" conaffinity="0"/>'


def two_limbs(first, second, more=""):
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco><worldbody><body>
      <freejoint/><geom name="a" {first}/>
      <body>{HINGES}{UNSEEN}<body name="far" pos="0.3 0 0">{HINGES}<geom name="b" {second}/></body></body>
    </body></worldbody>{more}</mujoco>""")


def posed(model, count=1000, precision="float64"):
    """One step from random poses, in lanes and on MuJoCo, and which of the poses have a contact."""
    sims = vmpo.Batch(model, count, 1, precision, "lanes"), vmpo.Batch(converged(model), count, physics="mujoco")
    data, touching, random = mujoco.MjData(model), [], np.random.default_rng(0)
    sims[0].qpos[:, 7:], sims[0].qvel[:] = (random.uniform(-3, 3, (count, n)) for n in (model.nq - 7, model.nv))
    sims[1].state[:] = sims[0].state
    for data.qpos in sims[0].qpos:
        mujoco.mj_forward(model, data)
        touching.append(data.ncon)
    for sim in sims:
        sim.step()
    return *sims, np.array(touching)


@pytest.mark.parametrize("condim", [1, 3])
@pytest.mark.parametrize(
    "shapes", [("sphere", "sphere"), ("sphere", "capsule"), ("capsule", "sphere"), ("capsule", "capsule")]
)
def test_spheres_and_capsules_touch_in_lanes(shapes, condim):
    geoms = (f'type="{shape}" size="0.12 0.2" pos="0.1 0.02 0" condim="{condim}" margin="0.01"' for shape in shapes)
    ours, exact, touching = posed(two_limbs(*geoms))
    assert 100 < np.count_nonzero(touching) < 950
    assert not ours.fell_back.any()
    np.testing.assert_allclose(ours.qvel, exact.qvel, rtol=0, atol=1e-9)


def test_a_listed_pair_has_its_own_settings_and_needs_no_bits():
    pair = '<contact><pair geom1="b" geom2="a" friction="0.3 1.1 0 0 0" margin="0.05" solref="0.03 0.7"/></contact>'
    ours, exact, touching = posed(two_limbs(*['type="capsule" size="0.1 0.2" contype="0" conaffinity="0"'] * 2, pair))
    assert np.count_nonzero(touching) > 100
    assert not ours.fell_back.any()
    np.testing.assert_allclose(ours.qvel, exact.qvel, rtol=0, atol=1e-9)


def test_parallel_capsules_have_two_contacts_which_are_left_to_mujoco():
    model = two_limbs(*['type="capsule" size="0.16 0.2"'] * 2)
    ours, exact = (vmpo.Batch(model, 2, physics=physics) for physics in ("lanes", "mujoco"))
    for sim in (ours, exact):
        sim.qpos[1, -3] = 0.01
        sim.step()
    assert ours.fell_back.tolist() == [True, False]
    np.testing.assert_allclose(ours.qvel, exact.qvel, atol=1e-4)


def test_more_contacts_than_there_are_slots_are_left_to_mujoco(monkeypatch):
    monkeypatch.setattr(batch, "KERNELS", {})
    monkeypatch.setattr(limbs, "MOST_CONTACTS", 2)
    arms = f'<body>{HINGES}<geom size="0.2" pos="0.3 0 0"/></body>' * 4
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><body><freejoint/><geom size="0.1"/>{arms}</body></worldbody></mujoco>'
    )
    ours, exact, touching = posed(model)
    assert {2, 3} <= set(touching)
    np.testing.assert_array_equal(ours.fell_back, touching > 2)
    np.testing.assert_allclose(ours.qvel, exact.qvel, rtol=0, atol=1e-7)


MESH = '<asset><mesh name="m" vertex="0 0 0 .2 0 0 0 .1 0 0 0 .1 .2 .1 0 .2 0 .1 0 .1 .1"/></asset>'


@pytest.mark.parametrize(
    ("first", "second", "needless"),
    [
        *((first, second, 0.1) for first in ("box", "cylinder") for second in ("sphere", "capsule", "cylinder")),
        ("box", "box", 0.03),
        ("box", "ellipsoid", 0.2),
        ("box", 'mesh" mesh="m', 0.2),
    ],
)
def test_other_shapes_go_to_mujoco_whenever_they_touch_and_seldom_otherwise(first, second, needless):
    model = two_limbs(f'type="{first}" size="0.3 0.05 0.2"', f'type="{second}" size="0.04 0.12 0.06"', MESH)
    ours, _, touching = posed(model, precision="float32")
    assert 100 < np.count_nonzero(touching) < 900
    assert ours.fell_back[touching > 0].all()
    assert ours.fell_back[touching == 0].mean() < needless


def test_excluded_limbs_are_not_watched():
    arms = "".join(f'<body name="{name}"><joint/><geom type="box" size="0.1 0.1 0.1"/></body>' for name in "ab")
    text = f'<mujoco><worldbody><body><freejoint/><geom size="0.1"/>{arms}</body></worldbody>{{}}</mujoco>'
    for more, falls_back in (("", True), ('<contact><exclude body1="b" body2="a"/></contact>', False)):
        (sim := vmpo.Batch(mujoco.MjModel.from_xml_string(text.format(more)), 1, physics="lanes")).step()
        assert sim.fell_back.all() == falls_back


@pytest.mark.parametrize("flag", ["contact", "constraint", "limit", "frictionloss"])
def test_constraints_that_are_switched_off_are_off(flag):
    arm = '<joint name="{}" axis="0 1 0" range="-1 1" frictionloss="2"/><geom size="0.1" pos="0.15 0 0"/>'
    text = f"""
    <mujoco><option><flag {{}}/></option>
      <worldbody><geom type="plane" size="0 0 1"/><body pos="0 0 0.09"><freejoint/><geom size="0.1"/>
        <body>{arm.format("a")}</body><body pos="0 0.19 0">{arm.format("b")}</body>
      </body></worldbody>
      <tendon><fixed range="-0.01 0.01"><joint joint="a" coef="1"/><joint joint="b" coef="-2"/></fixed></tendon>
    </mujoco>"""
    model, plain = (mujoco.MjModel.from_xml_string(text.format(each)) for each in (f'{flag}="disable"', ""))
    assert_agrees(gaps(model))
    assert abs(posed(model, 16)[0].qvel - posed(plain, 16)[1].qvel).max() > 1e-3


@pytest.mark.parametrize("kind", ["force", "torque"])
def test_the_force_of_a_parent_on_the_world_is_left_to_mujoco(kind):
    world = '<worldbody><site name="s"/></worldbody>'
    model = two_limbs('size="0.1"', 'size="0.1"', f'{world}<sensor><{kind} name="f" site="s"/></sensor>')
    (sim := vmpo.Batch(model, 1)).sensor("f")
    assert sim.why_not_lanes() == f"the model has a sensor <{kind}> that is read, on the world body (f)"
