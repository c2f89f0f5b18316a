"""The vector type: SIMD registers that record, as LLVM instructions, what Python does to them.

Formulas are written once, with operators and NumPy's functions. On arrays they compute; on
`Value`s they emit code.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

INDEX = ir.IntType(64)
_LANE = ir.IntType(32)


def element_type(dtype: Any) -> ir.Type:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(8 * dtype.itemsize)


def _arithmetic(
    on_floats: str, on_integers: str, reverse: bool = False
) -> Callable[[Value, Any], Value]:
    def operate(self: Value, other: Any) -> Value:
        operands = [self.raw, self.like(other).raw][:: -1 if reverse else 1]
        if self.is_float:  # "contract" lets a product fuse with the sum that takes it
            return self.new(getattr(self.builder, on_floats)(*operands, flags=["contract"]))
        return self.new(getattr(self.builder, on_integers)(*operands))

    return operate


def _comparison(symbol: str) -> Callable[[Value, Any], Value]:
    def compare(self: Value, other: Any) -> Value:
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.new(emit(symbol, self.raw, self.like(other).raw))

    return compare


class Value:
    """A vector or a scalar in the function being built. A comparison gives a mask."""

    def __init__(self, builder: ir.IRBuilder, raw: ir.Value) -> None:
        self.builder = builder
        self.raw = raw
        self.lanes: int = getattr(raw.type, "count", 0)
        self.element = raw.type.element if self.lanes else raw.type
        self.is_float = not isinstance(self.element, ir.IntType)

    def new(self, raw: ir.Value) -> Value:
        return Value(self.builder, raw)

    def like(self, other: Any) -> Value:
        """`other` itself, or a constant of this value's type if it is a Python number."""
        if isinstance(other, Value):
            return other
        number = float(other) if self.is_float else int(other)
        return self.new(ir.Constant(self.raw.type, [number] * self.lanes if self.lanes else number))

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", reverse=True)
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __mod__ = _arithmetic("frem", "srem")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __lshift__ = _arithmetic("", "shl")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __abs__(self) -> Value:
        return self.call("fabs")

    def __pow__(self, exponent: float) -> Value:
        """To a power that is a positive multiple of a power of two, such as 3 or 1.25."""
        if exponent == 1:
            return self
        if exponent < 1:
            return self.call("sqrt") ** (2 * exponent)
        if exponent % 2 == 0:
            return (self * self) ** (exponent / 2)
        return self * self ** (exponent - 1)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Value:
        return _UFUNCS[ufunc](*map(self.like, operands))

    def call(self, intrinsic: str) -> Value:
        """Apply one of LLVM's lane-by-lane functions, such as `sqrt`."""
        kind = self.raw.type
        name = f"llvm.{intrinsic}.v{self.lanes}{self.element.intrinsic_name}"
        return self.new(call_intrinsic(self.builder, name, kind, self.raw))

    def choose(self, chosen: Value, otherwise: Any) -> Value:
        """Of a mask: `chosen` in the lanes that are set."""
        return self.new(self.builder.select(self.raw, chosen.raw, chosen.like(otherwise).raw))

    def splat(self, lanes: int) -> Value:
        empty = ir.Constant(ir.VectorType(self.raw.type, lanes), ir.Undefined)
        first = self.new(self.builder.insert_element(empty, self.raw, _LANE(0)))
        return first.pick([0] * lanes)

    def pick(self, lanes: list[int]) -> Value:
        order = ir.Constant(ir.VectorType(_LANE, len(lanes)), lanes)
        return self.new(self.builder.shuffle_vector(self.raw, self.raw, order))

    def view(self, dtype: Any) -> Value:
        """The same bits as lanes of another type."""
        bits = self.element.width if not self.is_float else int(self.element.intrinsic_name[1:])
        lanes = self.lanes * bits // (8 * np.dtype(dtype).itemsize)
        return self.new(self.builder.bitcast(self.raw, ir.VectorType(element_type(dtype), lanes)))

    def astype(self, dtype: Any) -> Value:
        """A float as another float, or an integer as a float or a wider integer."""
        element = element_type(dtype)
        if element == self.element:
            return self
        if self.is_float:
            convert = "fpext" if isinstance(element, ir.DoubleType) else "fptrunc"
        else:
            convert = "sext" if isinstance(element, ir.IntType) else "sitofp"
        kind = ir.VectorType(element, self.lanes) if self.lanes else element
        return self.new(getattr(self.builder, convert)(self.raw, kind))

    def bits(self) -> Value:
        """Of a mask: an integer with a bit for each lane."""
        packed = self.builder.bitcast(self.raw, ir.IntType(self.lanes or 1))
        return self.new(self.builder.zext(packed, INDEX))


def call_intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: Any) -> ir.Value:
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, [operand.type for operand in operands]), name
    )
    return builder.call(function, operands)


_UFUNCS: dict[np.ufunc, Callable[..., Value]] = {
    np.sqrt: lambda x: x.call("sqrt"),
    np.absolute: abs,
    # Each is one instruction, which gives its second operand where the first is NaN.
    np.minimum: lambda a, b: (a < b).choose(a, b),
    np.maximum: lambda a, b: (a > b).choose(a, b),
}


@cache
def _exp2_neg_polynomial(degree: int) -> list[float]:
    """2⁻ˣ on [-1/2, 1/2], highest power first. It is exactly 1 at zero."""
    nodes = np.cos(np.pi * (np.arange(degree) + 0.5) / degree) / 2 + 1e-9
    slopes = np.expm1(-np.log(2) * nodes) / nodes
    return [*np.linalg.solve(np.vander(nodes), slopes).tolist(), 1.0]


def exp2_neg(x: Any, rough: bool = False) -> Any:
    """2⁻ˣ to a few rounding units, for x above -127; zero where that is not a normal number.

    If `rough`, the relative error is up to 7e-6 in float32 and 1.2e-10 in float64.
    """
    if not isinstance(x, Value):
        return np.exp2(-x)
    single = isinstance(x.element, ir.FloatType)
    floats, integers = (np.float32, np.int32) if single else (np.float64, np.int64)
    mantissa, bias, degree = (23, 127, 5) if single else (52, 1023, 11)
    if rough:
        degree = 4 if single else 7
    x = np.minimum(x, bias)  # an exponent field of zero, so that the result is 0
    # The sum has no bits left for a fraction: its lowest ones are the result's exponent field.
    rounder = 1.5 * 2.0**mantissa + bias
    shifted = rounder - x
    fraction = x + (shifted - rounder)
    highest, *coefficients = _exp2_neg_polynomial(degree)
    result = x.like(highest)
    for coefficient in coefficients:
        result = fraction * result + coefficient
    return (shifted.view(integers) << mantissa).view(floats) * result
