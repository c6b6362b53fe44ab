"""Arithmetic that writes LLVM code as it goes, so that vector functions read like mathematics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from multiact.kernels.cpu.vectors import INT, LANES, emit_call


@lru_cache(maxsize=1024)  # since spelling out each lane takes longer than all else
def _constant(vector: Any, hexadecimal: str) -> Any:
    """As text, 0 and −0 are different keys."""
    return vector([float.fromhex(hexadecimal)] * LANES)


@dataclass(frozen=True)
class Lanes:
    """A vector of floating-point numbers. Comparing two gives a mask for `where`."""

    builder: Any
    code: Any

    @property
    def is_float32(self) -> bool:
        return isinstance(self.code.type.element, ir.FloatType)

    def like(self, other: "Lanes | float") -> "Lanes":
        """`other` as a vector of this type."""
        if isinstance(other, Lanes):
            return other
        return Lanes(self.builder, _constant(self.code.type, float(other).hex()))

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return Lanes(self.builder, self.builder.fadd(self.code, self.like(other).code))

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return Lanes(self.builder, self.builder.fsub(self.code, self.like(other).code))

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return Lanes(self.builder, self.builder.fmul(self.code, self.like(other).code))

    def __truediv__(self, other: "Lanes | float") -> "Lanes":
        return Lanes(self.builder, self.builder.fdiv(self.code, self.like(other).code))

    def __neg__(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fneg(self.code))

    def __abs__(self) -> "Lanes":
        return self.call("fabs")

    def __lt__(self, other: "Lanes | float") -> Any:
        return self.compared("<", other)

    def __gt__(self, other: "Lanes | float") -> Any:
        return self.compared(">", other)

    def compared(self, symbol: str, other: "Lanes | float") -> Any:
        """False wherever either side is NaN."""
        return self.builder.fcmp_ordered(symbol, self.code, self.like(other).code)

    def where(self, mask: Any, then: "Lanes | float") -> "Lanes":
        """These numbers, but `then` where the mask holds."""
        return Lanes(self.builder, self.builder.select(mask, self.like(then).code, self.code))

    def clamped(self, low: float, high: float) -> "Lanes":
        """NaN stays NaN."""
        lowered = self.where(self > high, high)
        return lowered.where(lowered < low, low)

    def call(self, name: str, *others: "Lanes | float") -> "Lanes":
        """One of LLVM's own functions."""
        operands = (self.like(other).code for other in others)
        return Lanes(self.builder, emit_call(self.builder, name, self.code, *operands))

    def times_plus(self, factor: "Lanes | float", term: "Lanes | float") -> "Lanes":
        return self.call("fmuladd", factor, term)

    def polynomial(self, coefficients: Sequence[float]) -> "Lanes":
        """The constant term comes first."""
        result = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result.times_plus(self, coefficient)
        return result

    def widened(self) -> "Lanes":
        doubles = ir.VectorType(ir.DoubleType(), LANES)
        return Lanes(self.builder, self.builder.fpext(self.code, doubles))

    def narrowed(self) -> "Lanes":
        floats = ir.VectorType(ir.FloatType(), LANES)
        return Lanes(self.builder, self.builder.fptrunc(self.code, floats))

    def with_bits(self, instruction: str, number: int) -> "Lanes":
        """The result of an integer instruction on each lane's bits."""
        integers = ir.VectorType(ir.IntType(32 if self.is_float32 else 64), LANES)
        bits = self.builder.bitcast(self.code, integers)
        changed = getattr(self.builder, instruction)(bits, integers([number] * LANES))
        return Lanes(self.builder, self.builder.bitcast(changed, self.code.type))

    def through_c_library(self, name: str, *others: "Lanes") -> "Lanes":
        """A float64 function, lane by lane: slow, and right for every input."""
        builder, double = self.builder, ir.DoubleType()
        signature = ir.FunctionType(double, [double] * (1 + len(others)))
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        result = self.code
        for lane in map(INT, range(LANES)):
            operands = [builder.extract_element(each.code, lane) for each in (self, *others)]
            result = builder.insert_element(result, builder.call(function, operands), lane)
        return Lanes(builder, result)
