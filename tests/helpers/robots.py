"""Seeded random robots with all that lanes support, and their gaps to MuJoCo."""

import mujoco
import numpy as np

import vmpo
from vmpo.physics.check import converged
from vmpo.physics.on_mujoco import MujocoBatch

SHAPES = ("sphere", "capsule", "cylinder", "box")
FRAME_SENSORS = ("pos", "quat", "xaxis", "yaxis", "zaxis", "linvel", "angvel", "linacc", "angacc")


def _text(values):
    return " ".join(f"{each:.6g}" for each in np.ravel(values))


def random_robot(seed, integrator=None):
    """A tree of three to six bodies, whose geoms touch the ground, and for half of the seeds each other."""
    random = np.random.default_rng(seed)
    pick, maybe = (
        (lambda *options: options[random.integers(len(options))]),
        (lambda text: text * (random.random() < 0.5)),
    )

    def some(low, high, size=None):
        return _text(random.uniform(low, high, size))

    def placed(reach):
        return f'pos="{some(-reach, reach, 3)}"' + maybe(f' quat="{some(-1, 1, 4)}"')

    def joint(name, kind):
        joints.append(name)
        reach = 0.1 if kind == "slide" else 1.0
        return (
            f'<joint name="{name}" type="{kind}" axis="{some(-1, 1, 3)}" pos="{some(-0.05, 0.05, 3)}"'
            f' armature="{some(0.02, 0.1)}" range="{-reach} {reach}" limited="{pick("true", "false")}"'
            + maybe(f' damping="{some(0, 2)}"')
            + maybe(f' frictionloss="{some(0, 1)}"')
            + maybe(f' stiffness="{some(0, 9)}" springref="{some(-0.1, 0.1)}" ref="{some(-0.05, 0.05)}"')
            + maybe(' actuatorfrcrange="-3 4"')
            + "/>"
        )

    def body(index):
        if index == 0 and floats:
            inside = '<joint type="free"' + maybe(' damping="0.3" armature="0.01" frictionloss="0.05"') + "/>"
        elif index == 0:
            inside = '<joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>' + joint("j0", "hinge")
        else:
            inside = "".join(joint(f"j{index}{n}", pick("hinge", "hinge", "slide")) for n in range(pick(1, 1, 2, 0)))
        geom = f'<geom name="g{index}" type="{pick(*shapes)}" size="{some(0.05, 0.15, 3)}" {placed(0.1)}'
        geom += f' condim="{pick(1, 3, 3)}" friction="{some(0.3, 1.2)}" priority="{pick(0, 1, 2)}"'
        geom += maybe(' margin="0.01" solref="0.03 0.8" solimp="0.8 0.9 0.01"') + "/>"
        site = f'<site name="s{index}" type="{pick(*SHAPES, "ellipsoid")}" size="{some(0.1, 0.25, 3)}" {placed(0.05)}/>'
        children = "".join(body(child) for child in range(count) if parents[child] == index)
        place = placed(0.2) if index else 'pos="0 0 0.3"'
        return f'<body name="b{index}" {place}>{inside}{geom}{site}{children}</body>'

    def actuator(name):
        limits = maybe(' ctrlrange="-0.7 0.6"') + maybe(' forcerange="-2 3"') + maybe(f' gear="{some(-2, 2)}"')
        kind = pick(
            "motor",
            f'position kp="{some(5, 20)}"',
            f'position kp="{some(5, 20)}" kv="{some(0, 1)}"',
            f'position kp="{some(5, 20)}" dampratio="0.3"',
            f'velocity kv="{some(0, 1)}"',
            f'general gaintype="affine" gainprm="2 1 -0.2" biastype="affine" biasprm="{some(-1, 0, 3)}"',
        )
        return f'<{kind} joint="{name}"{limits}/>'

    def tendon(index):
        parts = "".join(f'<joint joint="{name}" coef="{some(-1, 1)}"/>' for name in random.permutation(joints)[:3])
        settings = maybe(' range="-0.05 0.1" margin="0.01"') + maybe(' stiffness="3" springlength="-0.02 0.03"')
        settings += maybe(' damping="0.2"') * (integrator != "implicitfast")
        return f'<fixed name="t{index}"{settings}>{parts}</fixed>'

    def frame(role="obj"):
        kind, index = pick("site", "geom", "body", "xbody"), random.integers(count)
        if random.random() < 0.1:
            return f' {role}type="site" {role}name="mark"'
        return f' {role}type="{kind}" {role}name="{kind.lstrip("x")[0]}{index}"'

    def contacts():
        robot = pick('geom#="g0"', 'body#="b1"', 'subtree#="b0"', 'subtree#="b1"')
        ground = pick('geom#="floor"', 'body#="world"', "")
        sides = pick((robot, ground), (ground, robot), ('site="s0"', robot), ('site="s1"', ""))
        named = " ".join(side.replace("#", str(number)) for number, side in enumerate(sides, 1))
        data = 'data="found force torque dist pos normal tangent'
        return pick(
            f"<contact {named}/>",
            f'<contact {named} reduce="netforce" {data}"/>',
            f'<contact {named} reduce="mindist" {data} linvel angvel"/>',
            f'<contact {named} reduce="maxforce" num="3" data="found force"/>',
        )

    count, floats, joints = random.integers(3, 7), random.random() < 0.7, []
    shapes = SHAPES[:2] if (is_tangled := seed % 4 > 1) else SHAPES
    parents = [None, *(random.integers(index) for index in range(1, count))]
    tree = body(0)
    driven = [name for name in joints for _ in range(pick(1, 1, 2))]
    sensors = [f"<frame{kind}{frame()}{maybe(frame('ref')) * ('acc' not in kind)}/>" for kind in FRAME_SENSORS]
    for kind in ("accelerometer", "gyro", "velocimeter", "magnetometer", "force", "torque", "touch", "touch"):
        sensors.append(f'<{kind} site="s{random.integers(count)}" cutoff="{pick(0, 0, 5)}"/>')
    sensors += [f'<subtree{kind} body="b{random.integers(count)}"/>' for kind in ("com", "linvel", "angmom")]
    if joints:
        sensors += [f'<joint{kind} joint="{pick(*joints)}"/>' for kind in ("pos", "vel", "actuatorfrc")]
        sensors += [f'<actuator{kind} actuator="a"/>' for kind in ("pos", "vel", "frc")]
        sensors += [f'<tendon{kind} tendon="t0"/>' for kind in ("pos", "vel")]
    sensors += ["<clock/>", '<touch site="mark"/>', contacts(), contacts(), contacts()]
    actuators = "".join(map(actuator, driven)).replace(" joint=", ' name="a" joint=', 1)
    integrator = integrator or pick("Euler", "RK4", *["implicitfast"] * bool(joints))
    pair = maybe(f'<pair geom1="g1" geom2="floor" friction="{some(0.3, 1, 2)} 0 0 0" solref="0.015 1"/>')
    flag = maybe('<flag eulerdamp="disable"/>')
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <compiler angle="radian"/>
      <option timestep="0.004" integrator="{integrator}" impratio="{pick(1, 3)}">{flag}</option>
      <default><geom contype="1" conaffinity="{int(is_tangled)}"/></default>
      <worldbody>
        <geom name="floor" type="plane" size="0 0 1" pos="0 0 {some(-0.1, 0.1)}"
          conaffinity="1" condim="1" priority="1"/>
        <body name="post" pos="0.1 0.2 0"><site name="mark" size="0.4" quat="1 2 3 4"/></body>
        {tree}
      </worldbody>
      <contact>{pair}</contact>
      <tendon>{"".join(map(tendon, range(2 * bool(joints))))}</tendon>
      <actuator>{actuators}</actuator>
      <sensor>{"".join(sensors)}</sensor>
    </mujoco>""")


def randomise(sim, seed, names=None):
    """Give each simulation its own values of these fields, or of all that lanes take."""
    random = np.random.default_rng(seed)
    scaled = ["body_mass", "body_inertia", "geom_friction", "pair_friction", "dof_frictionloss", "dof_damping"]
    scaled += ["dof_armature", "jnt_stiffness", "actuator_gainprm", "actuator_biasprm", "actuator_gear"]
    for name in [*scaled, "actuator_forcerange", "opt.gravity", "body_ipos", "body_iquat", "qpos0", "qpos_spring"]:
        if names is None or name in names:
            values = sim.expand(name)
            if name in ("body_ipos", "qpos_spring", "qpos0"):
                part = values[:, 1:] if name == "body_ipos" else values[:, 7:]
                part += random.uniform(-0.02, 0.02, part.shape)
            elif name == "body_iquat":
                values[:, 1:] += random.normal(0, 0.1, values[:, 1:].shape)
                values /= np.linalg.norm(values, axis=-1, keepdims=True)
            else:
                values *= random.uniform(0.7, 1.3, values.shape)
    sim.set_const()


def gaps(model, prepare=lambda sim: None, precision="float64", count=11, steps=60, nstep=3, pushes=True):
    """For each step from MuJoCo's own states: the relative gap in each thing that is read, and if it fell back."""
    ours, exact = vmpo.Batch(model, count, precision=precision, physics="lanes"), MujocoBatch(converged(model), count)
    random, found = np.random.default_rng(0), {"fell back": []}
    for sim in (ours, exact):
        prepare(sim)
    exact.qvel[:] = random.normal(0, 1, exact.qvel.shape)
    for _ in range(steps):
        exact.ctrl[:] = random.normal(0, 0.8, exact.ctrl.shape)
        for name in ("qfrc_applied", "xfrc_applied") * pushes:
            exact.bind(name)[:] = random.normal(0, 1, exact.bind(name).shape)
        ours.state[:] = exact.state
        for sim in (ours, exact):
            sim.step(nstep=nstep)
        found["fell back"].append(ours.fell_back)
        pairs = {name: (ours.bind(name), exact.bind(name)) for name in ("qpos", "qvel", "time", *ours.uses.fields)}
        pairs |= {f"sensor {index}": (ours.sensor(index).data, exact.sensor(index).data) for index in ours.uses.sensors}
        for name, (left, right) in pairs.items():
            error, size = (abs(each).reshape(count, -1).max(1, initial=0) for each in (left - right, right))
            found.setdefault(name, []).append(error / np.maximum(size, 1))
    return {name: np.ravel(values) for name, values in found.items()}


def assert_agrees(found, tolerance=1e-8, most_fallbacks=0.03):
    assert found.pop("fell back").mean() <= most_fallbacks
    misses = {name: gap for name, each in found.items() if not (gap := np.quantile(each, 0.99)) < tolerance}
    assert not misses, misses
