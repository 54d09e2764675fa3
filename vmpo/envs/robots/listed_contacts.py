"""Spare MuJoCo its search for colliding pairs, where only the ground is ever touched."""

from pathlib import Path
from typing import Any

import gymnasium
import mujoco

from vmpo.physics.pairs import ground_contacts

_ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
_GROUND_ONLY = (_ASSETS / "ant.xml", _ASSETS / "walker2d_v5.xml")


def list_ground_contacts(env: Any) -> None:
    """Give the env a model that pairs each geom with the ground by name, and searches for nothing.

    The same contacts come out in the same order, so every bit of the physics is kept. That is tested for
    two of gymnasium's models, and any other stays as it is.
    """
    if env.model.npair or Path(env.fullpath) not in _GROUND_ONLY:
        return
    spec = mujoco.MjSpec.from_file(env.fullpath)
    geoms = spec.geoms
    for index, geom in enumerate(geoms):
        geom.name, geom.contype, geom.conaffinity = f"geom{index}", 0, 0

    for contact in ground_contacts(env.model):
        spec.add_pair(
            geomname1=geoms[contact.geom1].name,
            geomname2=geoms[contact.geom2].name,
            condim=contact.dim,
            friction=contact.friction,
            solref=contact.solref,
            solimp=contact.solimp,
            margin=contact.includemargin,
        )
    # One body is always one island. A MuJoCo without the flag does not look for them.
    spec.option.disableflags |= int(getattr(mujoco.mjtDisableBit, "mjDSBL_ISLAND", 0))
    env.model = spec.compile()
    env.data = mujoco.MjData(env.model)
