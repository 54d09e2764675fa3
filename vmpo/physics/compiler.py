"""The vector compiler: memory, branches and loops around `Lanes`, and from those to machine code."""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from vmpo.physics.lanes import Array, Lanes, Mask, Number, are_constant, are_zero, operand

Condition: TypeAlias = ir.Value  # a single boolean for all lanes, on which code can branch
FALLBACK = "fallback"  # an output of every program. Where it is not 0, the program's other outputs are dropped
_INDEX, _DOUBLE = ir.IntType(64), ir.DoubleType()


@dataclass(frozen=True)
class Cpu:
    """A processor, in LLVM's names."""

    name: str
    features: str = ""
    triple: str = llvm.get_process_triple()  # the architecture and the operating system

    @property
    def vector_bytes(self) -> int:
        return 64 if "+avx512f" in self.features else 32  # on Arm, LLVM splits that over two registers

    @classmethod
    def host(cls) -> "Cpu":
        return cls(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())

    def target_machine(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return llvm.Target.from_triple(self.triple).create_target_machine(self.name, self.features, opt=2)


class Variable:
    """An array in memory, so that what is written in a branch or a loop outlasts it."""

    def __init__(self, builder: ir.IRBuilder, kind: ir.VectorType, places: list[ir.Value]) -> None:
        self._builder, self._kind, self._places = builder, kind, places

    def read(self) -> Array:
        return np.array([Lanes(self._builder, self._builder.load(place, typ=self._kind)) for place in self._places])

    def write(self, numbers: Any) -> None:
        for number, place in zip(numbers, self._places, strict=True):
            self._builder.store(operand(number, self._kind), place)

    def add(self, numbers: Any) -> None:
        if not are_zero(numbers):
            self.write(self.read() + numbers)


@dataclass
class Loop:
    index: Lanes  # from 0, and the same in every lane
    only_while: Condition | None = None  # set it in the body, to end the loop early


class Program:
    """A function of named float64 arrays, [N, ...], each row of which is one simulation's.

    It takes as many rows at a time as there are lanes, and copies only the columns that it uses.
    """

    def __init__(self, dtype: np.dtype, width: int) -> None:
        self.dtype, self.kind = dtype, ir.VectorType(_DOUBLE if dtype == np.float64 else ir.FloatType(), width)
        self._exact, self._module = ir.VectorType(_DOUBLE, width), ir.Module()
        self._body = self._function("body", self._exact.as_pointer())
        self._body.attributes.add("noinline")
        self._stack = ir.IRBuilder(self._body.append_basic_block())
        self.builder = ir.IRBuilder(self._body.append_basic_block())
        # The body works on a block of vectors. These give the place in it of each array's column.
        self._inputs: dict[tuple[str, int], int] = {}
        self._outputs: dict[tuple[str, int], int] = {}
        self.fallback = self.output(FALLBACK, 1)
        self.fallback.write([0.0])

    def input(self, name: str, columns: Any, exact: bool = False) -> Any:
        """These columns of an array's flattened row, in the shape of `columns`. If `exact`, they stay float64."""
        numbers = self._columns(self._inputs, name, np.ravel(columns).tolist()).read()
        return np.reshape(numbers if exact else self.rounded(numbers), np.shape(columns))[()]

    def output(self, name: str, size: int) -> Variable:
        """A whole row of an array. It holds nothing of use until it is written."""
        return self._columns(self._outputs, name, list(range(size)))

    def rounded(self, numbers: Any) -> Array:
        """The numbers in the program's precision."""
        return np.array(
            [each if are_constant(each) else Lanes(self.builder, operand(each, self.kind)) for each in numbers], object
        )

    def allocate(self, kind: ir.Type) -> ir.Value:
        return self._stack.alloca(kind)

    def variable(self, numbers: Any) -> Variable:
        variable = Variable(self.builder, self.kind, [self.allocate(self.kind) for _ in numbers])
        variable.write(numbers)
        return variable

    def anywhere(self, mask: Mask | bool) -> Condition:
        """Whether the mask holds in some lane."""
        if not isinstance(mask, Mask):
            return ir.IntType(1)(int(mask))
        bits = ir.IntType(self.kind.count)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(mask.value, bits), bits(0))

    def when(self, condition: Condition) -> AbstractContextManager[Any]:
        return self.builder.if_then(condition)

    def only_if(self, condition: Condition, compute: Callable[[], Array], otherwise: Array | None = None) -> Array:
        """`compute()` if the condition holds. Without `otherwise`, read the result only under that condition."""
        skipped = self.builder.block
        with self.when(condition):
            computed, taken = compute(), self.builder.block

        @cache  # an entry that appears twice, as in a symmetric matrix, is merged only once
        def merged(new: Number, old: Number) -> Number:
            if new == old or (old is None and not isinstance(new, Lanes)):
                return new
            choice = self.builder.phi(self.kind)
            choice.add_incoming(operand(new, self.kind), taken)
            choice.add_incoming(self.kind(ir.Undefined) if old is None else operand(old, self.kind), skipped)
            return Lanes(self.builder, choice)

        return np.frompyfunc(merged, 2, 1)(computed, otherwise)

    @contextmanager
    def repeat(self, times: Number) -> Iterator[Loop]:
        """The body runs at least once, so what it computes can be read after it."""
        count = self.variable([0])
        body, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        yield (loop := Loop(count.read()[0]))
        count.write([loop.index + 1])
        again = self.anywhere(loop.index < times - 1)
        self.builder.cbranch(self.builder.and_(again, loop.only_while) if loop.only_while else again, body, after)
        self.builder.position_at_end(after)

    def finish(self, cpu: Cpu) -> tuple[llvm.ModuleRef, llvm.TargetMachine]:
        """End the program. Returns its LLVM module, and the target machine that compiles it for `cpu`."""
        self.builder.ret_void()
        self._stack.branch(self._body.blocks[1])
        self._loop_over_rows()

        machine = cpu.target_machine()
        # Formulas compute whole matrices of which only parts are read. No other pass pays for its time.
        module, passes = llvm.parse_assembly(str(self._module)), llvm.create_new_module_pass_manager()
        passes.add_aggressive_dce_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
        return module, machine

    def compile(self, cpu: Cpu) -> "Compiled":
        module, machine = self.finish(cpu)
        return Compiled(machine.emit_object(module), cpu, self._arrays)

    @property
    def _arrays(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in (*self._inputs, *self._outputs)))

    def _columns(self, known: dict[tuple[str, int], int], name: str, columns: list[int]) -> Variable:
        places = [known.setdefault((name, each), len(self._inputs) + len(self._outputs)) for each in columns]
        block = self._body.args[0]
        return Variable(self.builder, self._exact, [self._stack.gep(block, [_INDEX(each)]) for each in places])

    def _loop_over_rows(self) -> None:
        """The function `run`. It takes the rows' numbers, their count, and each array's address and stride."""
        run = self._function("run", _INDEX.as_pointer(), _INDEX, _INDEX.as_pointer())
        (ids, count, table), builder, width = run.args, ir.IRBuilder(run.append_basic_block()), self.kind.count
        block = builder.alloca(self._exact, len(self._inputs) + len(self._outputs))
        in_block = builder.bitcast(block, _DOUBLE.as_pointer())

        def at(pointer: ir.Value, index: ir.Value | int) -> ir.Value:
            return builder.gep(pointer, [_INDEX(index) if isinstance(index, int) else index])

        def copy(columns: dict[tuple[str, int], int], first: ir.Value, lane: ir.Value, inwards: bool) -> None:
            index, last = builder.add(first, lane), builder.sub(count, _INDEX(1))  # spare lanes repeat the last row
            sim = builder.load(at(ids, builder.select(builder.icmp_signed("<", index, last), index, last)))
            rows, own = {}, at(in_block, lane)
            for number, name in enumerate(self._arrays):
                address, stride = (builder.load(at(table, 2 * number + part)) for part in (0, 1))
                rows[name] = builder.inttoptr(builder.add(address, builder.mul(sim, stride)), _DOUBLE.as_pointer())
            for (name, column), place in columns.items():
                outside, inside = at(rows[name], column), at(own, place * width)
                builder.store(builder.load(outside if inwards else inside), inside if inwards else outside)

        with _counting(builder, count, width) as first:
            with _counting(builder, _INDEX(width), 1) as lane:
                copy(self._inputs, first, lane, inwards=True)
            builder.call(self._body, [block])
            with _counting(builder, _INDEX(width), 1) as lane:
                copy({(FALLBACK, 0): 0}, first, lane, inwards=False)
                with builder.if_then(builder.fcmp_ordered("==", builder.load(at(in_block, lane)), _DOUBLE(0))):
                    copy(self._outputs, first, lane, inwards=False)
        builder.ret_void()

    def _function(self, name: str, *arguments: ir.Type) -> ir.Function:
        return ir.Function(self._module, ir.FunctionType(ir.VoidType(), arguments), name)


class Compiled:
    """A program as machine code. It can be pickled, and is loaded only where it is run."""

    def __init__(self, code: bytes, cpu: Cpu, arrays: list[str]) -> None:
        self._code, self._cpu, self._arrays = code, cpu, arrays

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._code, self._cpu, self._arrays)

    @cached_property
    def _run(self) -> Callable[[int, int, int], None]:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._cpu.target_machine())  # owns the code
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(self._code))
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
        return signature(self._engine.get_function_address("run"))

    def on(self, arrays: Mapping[str, np.ndarray]) -> Callable[[np.ndarray], None]:
        """A function that runs the program on the rows that it is given, and releases the GIL."""
        used = [arrays[name] for name in self._arrays]
        assert all(each.dtype == np.float64 and each[:1].flags.c_contiguous for each in used)
        table = np.array([(each.ctypes.data, each.strides[0]) for each in used], np.int64)
        return partial(self._call, self._run, table, used)

    def _call(
        self, run: Callable[..., None], table: np.ndarray, _kept_alive: list[np.ndarray], ids: np.ndarray
    ) -> None:
        if len(ids := np.ascontiguousarray(ids, np.int64)):
            run(ids.ctypes.data, len(ids), table.ctypes.data)


@contextmanager
def _counting(builder: ir.IRBuilder, stop: ir.Value, step: int) -> Iterator[ir.Value]:
    """A loop over `range(0, stop, step)`, which must not be empty."""
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(_INDEX)
    yield index
    following = builder.add(index, _INDEX(step))
    index.add_incoming(_INDEX(0), before)
    index.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    builder.position_at_end(after)
