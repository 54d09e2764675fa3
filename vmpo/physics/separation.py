"""Pairs of limbs whose contacts lanes cannot compute are watched, and MuJoCo takes a step where they may touch."""

from itertools import product

import numpy as np

from vmpo.physics.collisions import Segment, between_segments
from vmpo.physics.compiler import Program
from vmpo.physics.kinematics import Kinematics, Pose
from vmpo.physics.lanes import Array, Number, sqrt, where
from vmpo.physics.model import Geom, Model
from vmpo.physics.pairs import CAPSULE, CYLINDER, SPHERE
from vmpo.physics.spatial import cross, floats, norm

_ROUND = (SPHERE, CAPSULE, CYLINDER)  # any other shape is taken for the box around it
_ROUNDING = 1.01  # limbs are taken to be this much larger than they are


def watch_limbs(program: Program, model: Model, kinematics: Kinematics) -> None:
    for first, second, margin in model.watched_pairs:
        poses = kinematics.of(first.frame), kinematics.of(second.frame)
        apart, reach = poses[1].position - poses[0].position, (first.reach + second.reach) * _ROUNDING + margin
        with program.when(program.anywhere(apart @ apart <= reach * reach)):
            program.fallback.add(_may_touch(_Shape(first, poses[0]), _Shape(second, poses[1]), margin))


class _Shape:
    def __init__(self, geom: Geom, pose: Pose) -> None:
        self.geom, self.rotation = geom, pose.rotation
        if geom.kind in _ROUND:
            self.core = Segment(pose.position, pose.rotation[:, 2], 0.0 if geom.kind == SPHERE else geom.size[1])
            self.edges = [] if geom.kind == SPHERE else [self.core.axis]
        else:
            longest = np.argmax(geom.box[1])
            self.core = Segment(pose.point(geom.box[0]), pose.rotation[:, longest], geom.box[1, longest])
            self.edges = list(pose.rotation.T)
        self.faces = [] if geom.kind == CAPSULE else self.edges

    def reach(self, line: Array, length: Number) -> Number:
        """The largest product of `line` with a point of the shape, from its centre."""
        local = abs(line @ self.rotation)
        if self.geom.kind not in _ROUND:
            return local @ floats(self.geom.box[1]) * _ROUNDING
        across = sqrt(local[:2] @ local[:2]) if self.geom.kind == CYLINDER else length
        return across * (self.geom.size[0] * _ROUNDING) + local[2] * self.core.half_length


def _may_touch(first: _Shape, second: _Shape, margin: float) -> Number:
    """Two shapes are apart if their shadows on some line are. For two boxes, these lines decide it."""
    start, end, _ = between_segments(first.core, second.core)
    lines = [end - start, *first.faces, *second.faces, *(cross(*each) for each in product(first.edges, second.edges))]
    apart, overlap = second.core.centre - first.core.centre, 1.0
    for line in lines:
        length = norm(line)
        reach = first.reach(line, length) + second.reach(line, length) + length * margin
        overlap = where(abs(apart @ line) > reach, 0.0, overlap)
    return overlap
