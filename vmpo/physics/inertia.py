"""The inertia of a link, from those of its bodies."""

import numpy as np

from vmpo.physics.lanes import Array, are_constant, are_zero
from vmpo.physics.model import Mass
from vmpo.physics.spatial import floats, rigid_inertia, symmetric


class Inertia:
    """In the link's frame."""

    def __init__(self, parts: list[Mass]) -> None:
        parts = [part for part in parts if not are_zero(part.mass)]
        self.mass = sum(part.mass for part in parts)
        # Counted from the first part, a single body's centre stays a constant whatever its mass.
        first = parts[0].frame.position
        self.centre = first + sum((part.frame.position - first) * part.mass for part in parts) * (1 / self.mass)
        self._about_centre = floats(np.zeros((3, 3)))
        for part in parts:  # the parallel axis theorem
            offset, axes = part.frame.position - self.centre, part.frame.rotation
            shifted = (np.eye(3) * (offset @ offset) - np.outer(offset, offset)) * part.mass
            self._about_centre = symmetric(self._about_centre + axes * part.moments @ axes.T + shifted)

    def spatial(self, rotation: Array, position: Array) -> Array:
        """[6, 6] in the world's axes, for the link in this pose."""
        return rigid_inertia(self.mass, position + rotation @ self.centre, self._turned(rotation))

    def _turned(self, rotation: Array) -> Array:
        if not are_constant(self._about_centre):
            return rotation @ self._about_centre @ rotation.T
        # Only the principal axes whose moments differ from the middle one need turning. A capsule has one such.
        moments, axes = np.linalg.eigh(self._about_centre.astype(float))
        turned = floats(moments[1] * np.eye(3))
        for excess, local in zip(moments - moments[1], axes.T, strict=True):
            if abs(excess) > 1e-14 * moments[2]:
                axis = rotation @ floats(np.where(abs(local) < 1e-15, 0, local) * np.sqrt(abs(excess)))
                turned = turned + np.outer(axis, axis) * float(np.sign(excess))
        return turned
