"""Functions over vectors: their arguments, memory, variables and loops."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from llvmlite import ir

from dkernel.backend.cpu.vector import INDEX, Value, call_intrinsic, element_type

#: The arguments of a module's functions, in the order of their slots in the frame: for each
#: name, "integer", "number" or the dtype of an array.
Slots = dict[str, Any]


class Memory:
    """A flat array. Nothing checks its bounds: whoever binds it answers for its size."""

    def __init__(self, code: Code, address: Value, dtype: Any) -> None:
        self.code = code
        self.element = element_type(dtype)
        self.start = code.builder.inttoptr(address.raw, self.element.as_pointer())

    def _pointer(self, at: Value | int, kind: ir.Type) -> ir.Value:
        builder = self.code.builder
        return builder.bitcast(
            builder.gep(self.start, [self.code.index(at).raw]), kind.as_pointer()
        )

    def _read(self, at: Value | int, kind: ir.Type) -> Value:
        return Value(self.code.builder, self.code.builder.load(self._pointer(at, kind), align=1))

    def item(self, at: Value | int) -> Value:
        return self._read(at, self.element)

    def load(self, at: Value | int) -> Value:
        """A vector of consecutive items."""
        return self._read(at, ir.VectorType(self.element, self.code.lanes))

    def broadcast(self, at: Value | int) -> Value:
        """One item in every lane."""
        return self.item(at).splat(self.code.lanes)

    def store(self, at: Value | int, value: Value) -> None:
        self.code.builder.store(value.raw, self._pointer(at, value.raw.type), align=1)

    def store_first(self, at: Value, value: Value, count: Value) -> None:
        """Store only the first `count` lanes."""
        builder = self.code.builder
        lanes = self.code.lanes
        positions = value.new(ir.Constant(ir.VectorType(INDEX, lanes), list(range(lanes))))
        call_intrinsic(
            builder,
            f"llvm.masked.store.v{lanes}{self.element.intrinsic_name}.p0",
            ir.VoidType(),
            value.raw,
            self._pointer(at, value.raw.type),
            ir.IntType(32)(1),
            (positions < count.splat(lanes)).raw,
        )


class Variable:
    """A value that changes across a loop or a branch. It ends up in a register."""

    def __init__(self, initial: Value) -> None:
        self._builder = builder = initial.builder
        with builder.goto_entry_block():
            self._cell = builder.alloca(initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._cell))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.raw, self._cell)


class Code:
    """A function `(frame, a, b, c) -> integer` in the making.

    Everything else that it needs is asked for by name, and arrives through the frame.
    """

    def __init__(self, module: ir.Module, name: str, slots: Slots, dtype: Any, lanes: int) -> None:
        signature = ir.FunctionType(INDEX, [INDEX.as_pointer(), INDEX, INDEX, INDEX])
        function = ir.Function(module, signature, name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        body = function.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        self.dtype = np.dtype(dtype)
        self.lanes = lanes
        self._slots = slots
        self._frame, *parameters = function.args
        self.parameters = [Value(self.builder, parameter) for parameter in parameters]

    def _argument(self, name: str, kind: Any) -> Value:
        assert str(self._slots.setdefault(name, kind)) == str(kind), name
        slot = INDEX(list(self._slots).index(name))
        return Value(self.builder, self.builder.load(self.builder.gep(self._frame, [slot])))

    def integer(self, name: str) -> Value:
        with self.builder.goto_entry_block():
            return self._argument(name, "integer")

    def number(self, name: str) -> Value:
        """A float argument, in every lane."""
        with self.builder.goto_entry_block():
            bits = self._argument(name, "number")
            scalar = bits.new(self.builder.bitcast(bits.raw, ir.DoubleType()))
            return scalar.astype(self.dtype).splat(self.lanes)

    def array(self, name: str, dtype: Any = None) -> Memory:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        with self.builder.goto_entry_block():
            return Memory(self, self._argument(name, dtype), dtype)

    def index(self, value: Value | int) -> Value:
        return self.parameters[0].like(value)

    def zeros(self, dtype: Any = None) -> Value:
        kind = ir.VectorType(element_type(dtype or self.dtype), self.lanes)
        return Value(self.builder, ir.Constant(kind, None))

    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """The body of a `for` over this becomes a loop, and so runs just once in Python."""
        counter = Variable(self.index(start))
        with self.when(counter.value < stop):
            body = self.builder.append_basic_block()
            self.builder.branch(body)
            self.builder.position_at_end(body)
            yield counter.value
            counter.value += step
            after = self.builder.append_basic_block()
            self.builder.cbranch((counter.value < stop).raw, body, after)
            self.builder.position_at_end(after)

    def when(self, condition: Value, likely: bool | None = None) -> AbstractContextManager:
        return self.builder.if_then(condition.raw, likely)

    def finish(self, result: Value | int = 0) -> None:
        self.builder.ret(self.index(result).raw)
