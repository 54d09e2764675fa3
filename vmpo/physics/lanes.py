"""A number with one value in each lane of a vector register. Arithmetic on it records LLVM instructions.

Plain floats mix in freely, and their zeros and ones fold away. So a general formula, such as a product of
NumPy arrays that hold both kinds, compiles to only the work that this model needs. As in NumPy, float32 with
float64 gives float64.
"""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from llvmlite import ir

Array = np.ndarray  # of floats and `Lanes`
_LIBERTIES = ("contract", "nsz")  # fused multiply-adds, and no care for the sign of zero


@dataclass(frozen=True)
class Mask:
    """A boolean for each lane."""

    builder: ir.IRBuilder
    value: ir.Value
    kind: ir.VectorType  # of the numbers that it chooses between

    def __bool__(self) -> NoReturn:
        raise TypeError("a mask has no value until the kernel runs. Use `where`, or `Program.when`")


class Lanes:
    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def __add__(self, other: Any) -> Any:
        return self if _is(other, 0) else self._record("fadd", self, other)

    def __sub__(self, other: Any) -> Any:
        if other is self:
            return 0.0
        return self if _is(other, 0) else self._record("fsub", self, other)

    def __rsub__(self, other: Any) -> Any:
        return -self if _is(other, 0) else self._record("fsub", other, self)

    def __mul__(self, other: Any) -> Any:
        if _is(other, 0):
            return 0.0
        if _is(other, 1) or _is(other, -1):
            return self if other == 1 else -self
        return self._record("fmul", self, other)

    def __truediv__(self, other: Any) -> Any:
        return self._record("fdiv", self, other) if isinstance(other, Lanes) else self * (1 / other)

    def __rtruediv__(self, other: Any) -> Any:
        return 0.0 if _is(other, 0) else self._record("fdiv", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fneg(self.value, flags=_LIBERTIES))

    def __abs__(self) -> "Lanes":
        return self.intrinsic("fabs")

    def __lt__(self, other: Any) -> Mask:
        return self._compare("<", other)

    def __le__(self, other: Any) -> Mask:
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> Mask:
        return self._compare(">", other)

    @property
    def is_double(self) -> bool:
        return self.value.type.element == ir.DoubleType()

    def intrinsic(self, name: str) -> "Lanes":
        """One of LLVM's own functions of one number."""
        kind, module = self.value.type, self.builder.module
        name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        function = module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind]), name)
        return Lanes(self.builder, self.builder.call(function, [self.value]))

    def _compare(self, relation: str, other: Any) -> Mask:
        kind = self.value.type
        return Mask(self.builder, self.builder.fcmp_ordered(relation, self.value, operand(other, kind)), kind)

    def _record(self, instruction: str, left: Any, right: Any) -> Any:
        if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
            return NotImplemented  # NumPy then takes it element by element
        wider = next((each for each in (left, right) if isinstance(each, Lanes) and each.is_double), self)
        operands = (operand(each, wider.value.type) for each in (left, right))
        return Lanes(self.builder, getattr(self.builder, instruction)(*operands, flags=_LIBERTIES))


Number = Any  # a float or `Lanes`


def operand(number: Number, kind: ir.VectorType) -> ir.Value:
    """The number as an LLVM value of this kind."""
    if not isinstance(number, Lanes):
        return ir.Constant(kind, kind.element(float(number)))
    if number.value.type == kind:
        return number.value
    return (number.builder.fptrunc if number.is_double else number.builder.fpext)(number.value, kind)


def are_constant(numbers: Any) -> bool:
    return not any(isinstance(each, Lanes) for each in np.ravel(numbers))


def are_zero(numbers: Any) -> bool:
    """Whether they are known to be 0 at compile time."""
    return all(_is(each, 0) for each in np.array(numbers, object).flat)


def where(mask: Mask | bool, chosen: Number, otherwise: Number) -> Number:
    if not isinstance(mask, Mask):
        return chosen if mask else otherwise
    if _is(chosen, otherwise):
        return chosen
    choices = operand(chosen, mask.kind), operand(otherwise, mask.kind)
    return Lanes(mask.builder, mask.builder.select(mask.value, *choices))


def at_least(number: Number, low: Number) -> Number:
    """A NaN stays NaN."""
    return where(number < low, low, number)


def at_most(number: Number, high: Number) -> Number:
    return where(number > high, high, number)


def clip(number: Number, low: Number, high: Number) -> Number:
    return at_most(at_least(number, low), high)


def indicator(mask: Mask | bool) -> Number:
    """1 where the mask holds, and 0 elsewhere. A product of these is their "and"."""
    return where(mask, 1.0, 0.0)


def sqrt(number: Number) -> Number:
    return number.intrinsic("sqrt") if isinstance(number, Lanes) else math.sqrt(number)


def sinc_and_cos(square: Lanes) -> tuple[Lanes, Lanes]:
    """sin(x) / x and cos(x) from x^2, to the last digit where |x| is at most pi / 2."""
    sinc: Number = 0.0
    cos: Number = 0.0
    for power in reversed(range(11 if square.is_double else 7)):
        sinc = sinc * square + (-1) ** power / math.factorial(2 * power + 1)
        cos = cos * square + (-1) ** power / math.factorial(2 * power)
    return sinc, cos


def _is(number: Number, constant: Number) -> bool:
    return isinstance(number, int | float) and number == constant
