"""Which geoms of a model can ever touch."""

import copy

import mujoco
import numpy as np

SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}")) for name in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX")
)
_FAR = 1e4


def is_disabled(model: mujoco.MjModel, flag: str) -> bool:
    """For the flags of a kind of constraint, which the flag `constraint` overrules."""
    bits = mujoco.mjtDisableBit
    return bool(model.opt.disableflags & (int(getattr(bits, f"mjDSBL_{flag.upper()}")) | int(bits.mjDSBL_CONSTRAINT)))


def geom_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The pairs that MuJoCo tests: those that are listed, and those whose bits match, unless filtered or excluded."""
    if is_disabled(model, "contact"):
        return []
    geoms = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    first, second = (geoms[each] for each in np.triu_indices(len(geoms), 1))
    matches = model.geom_contype[first] & model.geom_conaffinity[second]
    matches |= model.geom_contype[second] & model.geom_conaffinity[first]
    bodies = np.sort(model.geom_bodyid[[first, second]], 0)
    links = model.body_weldid[bodies]
    neighbours = (links == model.body_weldid[model.body_parentid[links[::-1]]]).any(0) & links.all(0)
    excluded = np.isin((bodies[0] << 16) + bodies[1], model.exclude_signature)
    tested = (matches != 0) & (links[0] != links[1]) & ~neighbours & ~excluded
    return sorted({*zip(first[tested].tolist(), second[tested].tolist(), strict=True), *listed_pairs(model)})


def listed_pairs(model: mujoco.MjModel) -> dict[tuple[int, int], int]:
    """The index of each `<pair>`, by its two geoms in rising order."""
    geoms = np.sort([model.pair_geom1, model.pair_geom2], 0).T.tolist()
    return {(first, second): index for index, (first, second) in enumerate(geoms)}


def limb_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The pairs in which both geoms move."""
    moves = model.body_weldid[model.geom_bodyid] != 0
    return [(first, second) for first, second in geom_pairs(model) if moves[first] and moves[second]]


def watched_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The pairs of limbs that are not both spheres or capsules."""
    return [pair for pair in limb_pairs(model) if not {*model.geom_type[[*pair]].tolist()} <= {SPHERE, CAPSULE}]


def ground_contacts(model: mujoco.MjModel) -> list[mujoco.MjContact]:
    """One contact for each geom that can meet the ground, with their settings as MuJoCo itself mixes them."""
    (model, data), is_plane = _to_move_geoms(model), model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    data.geom_xpos[is_plane, 2] += _FAR  # now the whole body lies under it
    mujoco.mj_collision(model, data)
    of_geoms = [each for each in data.contact if each.geom.min() >= 0]
    return list({each.geom2: copy.copy(each) for each in of_geoms if is_plane[each.geom1]}.values())


def limb_contacts(model: mujoco.MjModel) -> list[mujoco.MjContact]:
    """Likewise for each pair of limbs that is not watched."""
    (model, data), found = _to_move_geoms(model), list[mujoco.MjContact]()
    for first, second in sorted({*limb_pairs(model)} - {*watched_pairs(model)}):
        data.geom_xpos[:] = np.outer(range(model.ngeom), [_FAR / model.ngeom, 0, 0])
        data.geom_xpos[:, 2] = np.where(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE, -_FAR, 0)
        data.geom_xpos[second] = data.geom_xpos[first]
        mujoco.mj_collision(model, data)
        found += [copy.copy(each) for each in data.contact if sorted(each.geom) == [first, second]][:1]
    return found


def _to_move_geoms(model: mujoco.MjModel) -> tuple[mujoco.MjModel, mujoco.MjData]:
    model = copy.copy(model)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)  # it goes by the bodies, so would miss a move
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    return model, data
