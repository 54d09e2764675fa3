"""Which geoms of a model can ever touch."""

import copy

import mujoco
import numpy as np

_FAR = 1e4


def geom_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The pairs that MuJoCo tests: those that are listed, and those whose bits match, unless filtered or excluded."""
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


def ground_contacts(model: mujoco.MjModel) -> list[mujoco.MjContact]:
    """One contact for each geom that can meet the ground, with their settings as MuJoCo itself mixes them."""
    model = copy.copy(model)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)  # the midphase would miss the ground's move
    data, is_plane = mujoco.MjData(model), model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    mujoco.mj_kinematics(model, data)
    data.geom_xpos[is_plane, 2] += _FAR  # now the whole body lies under it
    mujoco.mj_collision(model, data)
    of_geoms = [each for each in data.contact if each.geom.min() >= 0]
    return list({each.geom2: copy.copy(each) for each in of_geoms if is_plane[each.geom1]}.values())
