"""Which geoms of a model can ever touch."""

import copy
from itertools import combinations

import mujoco
import numpy as np

_FAR = 1e4


def ground_contacts(model: mujoco.MjModel) -> list[mujoco.MjContact]:
    """One contact for each geom that can meet the ground, with their settings as MuJoCo itself mixes them."""
    model = copy.copy(model)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)  # the midphase would miss the ground's move
    data, is_plane = mujoco.MjData(model), model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    mujoco.mj_kinematics(model, data)
    data.geom_xpos[is_plane, 2] += _FAR  # now the whole body lies under it
    mujoco.mj_collision(model, data)
    return list({each.geom2: copy.copy(each) for each in data.contact if is_plane[each.geom1]}.values())


def limb_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The pairs of moving geoms that MuJoCo tests: those whose bits match, unless on one link or on neighbours."""
    link = model.body_weldid[model.geom_bodyid]
    parent = model.body_weldid[model.body_parentid[link]]
    matches = model.geom_contype[:, None] & model.geom_conaffinity
    return [
        (first, second)
        for first, second in combinations(np.flatnonzero(link).tolist(), 2)
        if (matches[first, second] or matches[second, first])
        and link[first] not in (link[second], parent[second])
        and link[second] != parent[first]
    ]
