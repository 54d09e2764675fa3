"""The vector compiler: memory, branches and loops around `Lanes`, and from those to machine code."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from vmpo.physics.lanes import Array, Lanes, Mask, Number, operand

Condition: TypeAlias = ir.Value  # a single boolean for all lanes, on which code can branch
_INDEX = ir.IntType(64)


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


class Variable:
    """An array in memory, so that what is written in a branch or a loop outlasts it."""

    def __init__(self, program: "Program", places: list[ir.Value]) -> None:
        self._program, self._places = program, places

    def __getitem__(self, part: slice) -> "Variable":
        return Variable(self._program, self._places[part])

    def read(self) -> Array:
        builder = self._program.builder
        return np.array([Lanes(builder, builder.load(place, typ=self._program.kind)) for place in self._places])

    def write(self, numbers: Any) -> None:
        for number, place in zip(numbers, self._places, strict=True):
            self._program.builder.store(operand(number, self._program.kind), place)

    def add(self, numbers: Any) -> None:
        self.write(self.read() + numbers)


@dataclass
class Loop:
    index: Lanes  # from 0, and the same in every lane
    only_while: Condition | None = None  # set it in the body, to end the loop early


class Program:
    """A function of one block of memory, [rows, width], which holds a number for each lane in each row."""

    def __init__(self, dtype: np.dtype, width: int) -> None:
        self.kind = ir.VectorType(ir.DoubleType() if dtype == np.float64 else ir.FloatType(), width)
        self._module = ir.Module()
        self._body = self._function("body", self.kind.as_pointer())
        self._body.attributes.add("noinline")
        self._stack = ir.IRBuilder(self._body.append_basic_block())
        self.builder = ir.IRBuilder(self._body.append_basic_block())
        self.rows = 0

    def argument(self, size: int) -> Variable:
        """Reserve the next `size` rows of the block as a variable."""
        first, self.rows = self.rows, self.rows + size
        return Variable(self, [self._stack.gep(self._body.args[0], [_INDEX(row)]) for row in range(first, self.rows)])

    def variable(self, numbers: Any) -> Variable:
        variable = Variable(self, [self._stack.alloca(self.kind) for _ in numbers])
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
    def repeat(self, times: int) -> Iterator[Loop]:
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
        self._loop_over_blocks()

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(cpu.triple).create_target_machine(cpu.name, cpu.features, opt=2)
        # Formulas compute whole matrices of which only parts are read. No other pass pays for its time.
        module, passes = llvm.parse_assembly(str(self._module)), llvm.create_new_module_pass_manager()
        passes.add_aggressive_dce_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
        return module, machine

    def compile(self, cpu: Cpu) -> Callable[[np.ndarray], None]:
        """A function that runs the program on each block of an array [blocks, rows, width], aligned to its rows."""
        engine = llvm.create_mcjit_compiler(*self.finish(cpu))
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        # The engine owns the code, so the function must keep it alive.
        return lambda blocks: signature(engine.get_function_address("run"))(blocks.ctypes.data, len(blocks))

    def _loop_over_blocks(self) -> None:
        run = self._function("run", self.kind.as_pointer(), _INDEX)
        (memory, blocks), (start, body, end) = run.args, (run.append_basic_block() for _ in range(3))
        ir.IRBuilder(start).branch(body)
        ir.IRBuilder(end).ret_void()
        builder = ir.IRBuilder(body)
        block = builder.phi(_INDEX)
        builder.call(self._body, [builder.gep(memory, [builder.mul(block, _INDEX(self.rows))])])
        following = builder.add(block, _INDEX(1))
        block.add_incoming(_INDEX(0), start)
        block.add_incoming(following, body)
        builder.cbranch(builder.icmp_signed("<", following, blocks), body, end)

    def _function(self, name: str, *arguments: ir.Type) -> ir.Function:
        return ir.Function(self._module, ir.FunctionType(ir.VoidType(), arguments), name)
