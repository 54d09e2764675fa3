"""Contacts between limbs that are spheres or capsules: from the pairs that can touch to the rows of those that do."""

import numpy as np

from vmpo.physics.collisions import NEAREST_POINTS, Segment
from vmpo.physics.compiler import Program
from vmpo.physics.constraints import Touch, is_too_stiff, pyramid, soften
from vmpo.physics.coupling import CouplingRows
from vmpo.physics.kinematics import Kinematics
from vmpo.physics.lanes import Array, Number, at_least, indicator, sqrt
from vmpo.physics.model import Geom, Model, Pair, Softness
from vmpo.physics.spatial import cross, floats, join, normalised
from vmpo.physics.tables import Lookup, Rows, Slots

MOST_CONTACTS = 12  # in one simulation at a time
_LEAST_APART = 1e-5  # where two axes come nearer than this, rounding decides the normal


def row_count(model: Model) -> int:
    return min(len(model.limb_pairs), MOST_CONTACTS) * _edge_count(model)


class LimbContacts:
    """Each lane gathers its own. Their rows must be the first, since a contact's number then gives theirs."""

    def __init__(self, program: Program, model: Model, rows: CouplingRows) -> None:
        self._program, self._model, self._rows, self._edges = program, model, rows, _edge_count(model)
        self._geoms = list(dict.fromkeys(geom for pair in model.limb_pairs for geom in (pair.first, pair.second)))
        self._axes = Rows(program, len(self._geoms), width=6)  # each geom's centre, and the direction of its length
        self._found = Slots(program, row_count(model) // self._edges, 8)  # the pair, distance, point and normal
        self._pairs = sorted(model.limb_pairs, key=_shapes)
        self._bounds = Lookup(program, [self._bound(pair) for pair in self._pairs])
        self._sizes = Lookup(program, [[*pair.first.size[:2], *pair.second.size[:2]] for pair in self._pairs])
        self._settings = Lookup(program, [self._setting(pair) for pair in self._pairs])
        self._signs = Lookup(program, [self._sign(pair) for pair in self._pairs])

    def find(self, kinematics: Kinematics, qvel: Array) -> None:
        program, shapes = self._program, list(map(_shapes, self._pairs))
        self._found.clear()
        for index, geom in enumerate(self._geoms):
            pose = kinematics.of(geom.frame)
            self._axes[index].write(join(pose.position, pose.rotation[:, 2]))
        for kind in dict.fromkeys(shapes):
            with program.repeat(shapes.count(kind)) as loop:
                *geoms, reach = self._bounds[pair := loop.index + shapes.index(kind)]
                apart = np.subtract(*(self._axes[geom].read()[:3] for geom in geoms))
                with program.when(program.anywhere(apart @ apart <= reach * reach)):
                    self._collide(kind, pair, geoms, kinematics, qvel)
        program.fallback.add(indicator(self._found.count > self._found.size))

    def touches(self, qacc: Array) -> list[Touch]:
        return [self._touch(slot, qacc) for slot in range(self._found.size)]

    def _collide(self, kind: tuple[int, int], pair: Number, geoms: list, kinematics: Kinematics, qvel: Array) -> None:
        program, (radii, half_lengths) = self._program, self._sizes[pair].reshape(2, 2).T
        axes = (self._axes[geom].read() for geom in geoms)
        segments = (Segment(axis[:3], axis[3:], half) for axis, half in zip(axes, half_lengths, strict=True))
        start, end, is_ambiguous = NEAREST_POINTS[kind](*segments)
        apart, reach = end - start, radii.sum() + Softness(*self._settings[pair][2:]).margin
        is_found = indicator(apart @ apart <= reach * reach)
        with program.when(program.anywhere(is_found > 0)):
            length = sqrt(apart @ apart)
            normal, distance = apart * (1 / at_least(length, _LEAST_APART)), length - radii.sum()
            point = start + normal * (radii[0] + distance / 2)
            program.fallback.add(is_found * (is_ambiguous + indicator(length < _LEAST_APART)))
            self._found.append(is_found, join([pair, distance], point, normal))

            friction, softness = self._settings[pair][:2], Softness(*self._settings[pair][2:])
            weight, spring, damping = soften(softness, softness.margin - distance)
            program.fallback.add(is_found * is_too_stiff(program, friction, softness))
            for edge in self._pyramid(normal, friction):
                force = join(cross(point, edge), edge)
                jacobian = np.array([kinematics.axes[dof] @ force * sign for dof, sign in enumerate(self._signs[pair])])
                self._rows.add(is_found, jacobian, spring - jacobian @ qvel * damping, weight)

    def _touch(self, slot: int, qacc: Array) -> Touch:
        is_held = self._found.holds(slot)
        (index, distance), point, normal = np.split(self._found.rows[slot].read() * is_held, [2, 5])
        pairs = {pair: indicator(abs(index - own) < 0.5) * is_held for own, pair in enumerate(self._pairs)}
        friction = np.sum([self._setting(pair)[:2] * is_it for pair, is_it in pairs.items()], 0)
        forces = [self._rows.force(slot * self._edges + edge, qacc) for edge in range(self._edges)]
        return Touch(
            pairs, is_held, distance, point, normal, _tangent(normal), forces @ self._pyramid(normal, friction)
        )

    def _pyramid(self, normal: Array, friction: Array) -> Array:
        return pyramid(normal, _tangent(normal), friction if self._edges > 1 else friction[:0])

    def _bound(self, pair: Pair) -> list[float]:
        geoms = pair.first, pair.second
        return [*map(self._geoms.index, geoms), pair.softness.margin + sum(geom.reach for geom in geoms)]

    def _setting(self, pair: Pair) -> Array:
        """Beside pairs with friction, one without has four equal rows, each with a quarter of its weight."""
        if len(pair.friction):
            return join(pair.friction, list(pair.softness))
        shared = pair.softness._replace(inverse_weight=pair.softness.inverse_weight * self._edges)
        return join([0.0, 0.0], list(shared))

    def _sign(self, pair: Pair) -> Array:
        """[nv]: 1 for the dofs that move the second geom alone, and -1 for those that move the first alone."""
        return self._moves(pair.second) - self._moves(pair.first)

    def _moves(self, geom: Geom) -> Array:
        moves, link = floats(np.zeros(self._model.source.nv)), geom.frame.link
        while link:
            moves[link.dofs], link = 1.0, link.parent
        return moves


def _shapes(pair: Pair) -> tuple[int, int]:
    return pair.first.kind, pair.second.kind


def _edge_count(model: Model) -> int:
    return 4 if any(len(pair.friction) for pair in model.limb_pairs) else 1


def _tangent(normal: Array) -> Array:
    """As MuJoCo chooses it: along y, unless the normal is near that, and then along z."""
    along_y = indicator(abs(normal[1]) < 0.5)
    towards = join([0.0, along_y, 1 - along_y])
    return normalised(towards - normal * (normal @ towards))
