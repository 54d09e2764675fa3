"""Arrays in which a loop's index picks the row, so that the code for many like things is compiled once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from vmpo.physics.compiler import Program, Variable
from vmpo.physics.lanes import Array, Lanes, Number, are_constant, at_most, indicator, where

_INDEX = ir.IntType(32)


class Rows:
    """A `Variable` for each index. An index must be the same in every lane, as a loop's is."""

    def __init__(self, program: Program, size: int, first_values: Any = None, width: int = 0) -> None:
        """Every row starts as `first_values`. Without those it has `width` numbers, and must be written first."""
        self._program, self._width = program, width or len(first_values)
        self._memory = program.allocate(ir.ArrayType(ir.ArrayType(program.kind, self._width), size))
        if first_values is not None:
            with program.repeat(size) as row:
                self[row.index].write(first_values)

    def __getitem__(self, index: Number) -> Variable:
        return Variable(self._program.builder, self._program.kind, _places(self._program, self._memory, index))


class Lookup:
    """Rows that are only read. A column of constants takes no vectors, and one of equal constants folds away."""

    def __init__(self, program: Program, rows: Any) -> None:
        self._program, self._rows = program, np.array(rows, object)
        self._in_lanes = np.array([not are_constant(column) for column in self._rows.T])
        self._listed = ~self._in_lanes & (self._rows != self._rows[0]).any(0)
        kind, module = program.kind.element, program.builder.module
        listed = ir.ArrayType(ir.ArrayType(kind, int(self._listed.sum())), len(rows))
        self._constants = ir.GlobalVariable(module, listed, module.get_unique_name("lookup"))
        self._constants.initializer = listed(self._rows[:, self._listed].astype(float).tolist())
        self._constants.global_constant, self._constants.linkage = True, "private"
        if self._in_lanes.any():
            self._vectors = Rows(program, len(rows), width=int(self._in_lanes.sum()))
            for index, row in enumerate(self._rows):
                self._vectors[index].write(row[self._in_lanes])

    def __getitem__(self, index: Number) -> Array:
        row, builder, kind = self._rows[0].copy(), self._program.builder, self._program.kind
        for column, place in zip(
            np.flatnonzero(self._listed), _places(self._program, self._constants, index), strict=True
        ):
            in_first = builder.insert_element(kind(ir.Undefined), builder.load(place), _INDEX(0))
            everywhere = builder.shuffle_vector(in_first, in_first, ir.VectorType(_INDEX, kind.count)(None))
            row[column] = Lanes(builder, everywhere)
        if self._in_lanes.any():
            row[self._in_lanes] = self._vectors[index].read()
        return row


class Slots:
    """A list for each lane, of up to `size` rows. Lanes that hold different things then work on them together."""

    def __init__(self, program: Program, size: int, width: int) -> None:
        self._program, self.size, self._count = program, size, program.variable([0.0])
        self.rows = Rows(program, size, np.zeros(width))

    @property
    def count(self) -> Lanes:
        """It is above `size` where rows were lost."""
        return self._count.read()[0]

    def clear(self) -> None:
        self._count.write([0.0])

    def append(self, is_present: Number, values: Array) -> None:
        """In the lanes where `is_present` is 1."""
        count = self.count
        with self._program.repeat(at_most(count + 1, self.size) * is_present) as slot:
            is_next, row = indicator(abs(slot.index - count) < 0.5) * is_present > 0, self.rows[slot.index]
            row.write([where(is_next, new, old) for new, old in zip(values, row.read(), strict=True)])
        self._count.write([count + is_present])

    def holds(self, index: Number) -> Number:
        """1 in the lanes that have such a row. In the others it has stale numbers."""
        return indicator(self.count > index)

    @contextmanager
    def each(self) -> Iterator[Lanes]:
        """A loop over the indices that some lane holds."""
        count = at_most(self.count, self.size)
        with self._program.when(self._program.anywhere(count > 0)), self._program.repeat(count) as slot:
            yield slot.index


def _places(program: Program, memory: ir.Value, index: Number) -> list[ir.Value]:
    builder = program.builder
    if isinstance(index, Lanes):
        row = builder.fptosi(builder.extract_element(index.value, _INDEX(0)), _INDEX)
    else:
        row = _INDEX(int(index))
    width = memory.type.pointee.element.count
    return [builder.gep(memory, [_INDEX(0), row, _INDEX(column)]) for column in range(width)]
