import re
import struct

import gymnasium
import llvmlite.binding as llvm
import numpy as np
import pytest

from vmpo.physics.compiler import FALLBACK, Cpu, Program
from vmpo.physics.kernel import Kernel, Uses
from vmpo.physics.lanes import Lanes, clip, sqrt, where
from vmpo.physics.spatial import axis_rotation

WIDTH = 4


def run(formula, inputs, outputs, dtype=np.float64):
    """Compile `formula(program, *numbers)`, and run it on `inputs` [numbers, count]."""
    program = Program(np.dtype(dtype), WIDTH)
    program.output("out", outputs).write(formula(program, *program.input("in", range(len(inputs)))))
    count = inputs.shape[1]
    arrays = {"in": inputs.T.astype(float, order="C"), "out": np.zeros((count, outputs)), FALLBACK: np.zeros(count)}
    program.compile(Cpu.host()).on(arrays)(np.arange(count))
    return arrays["out"].T


def test_only_the_rows_asked_for_are_written_and_none_that_falls_back():
    program = Program(np.dtype(np.float32), WIDTH)
    program.output("out", 2).write([program.input("in", 1, exact=True) + 1, program.input("in", 1) + 1])
    program.fallback.write([where(program.input("in", 0) > 0, 1.0, 0.0)])
    given = np.column_stack([np.arange(9) == 3, np.arange(9) + 1e-12])
    arrays = {"in": given, "out": np.zeros((9, 2)), FALLBACK: np.full(9, -1.0)}
    program.compile(Cpu.host()).on(arrays)(np.array([0, 2, 3, 5, 6, 7]))
    assert arrays[FALLBACK].tolist() == [0, -1, 0, 1, -1, 0, 0, 0, -1]
    assert arrays["out"][:, 1].tolist() == [1, 0, 3, 0, 0, 6, 7, 8, 0]
    assert arrays["out"][2, 0] == given[2, 1] + 1 != 3


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-14), (np.float32, 1e-5)])
def test_arithmetic_equals_numpys(dtype, tolerance):
    x, y = inputs = np.random.default_rng(0).uniform(-2, 2, (2, 12))

    def formula(_, x, y):
        return [x * y + 0.1, 3 - x / y, 0 - y, 2 / x, -1 * x / 4, sqrt(abs(x)), where(x < y, x, 7), clip(y, -1, 0.5)]

    expected = [x * y + 0.1, 3 - x / y, -y, 2 / x, -x / 4, abs(x) ** 0.5, np.where(x < y, x, 7), y.clip(-1, 0.5)]
    np.testing.assert_allclose(run(formula, inputs, 8, dtype), expected, rtol=tolerance, atol=tolerance)


def test_zeros_and_ones_record_nothing():
    program = Program(np.dtype(np.float32), WIDTH)
    vector = program.input("in", range(3))
    before = len(program.builder.block.instructions)
    turned = np.array([[0.0, 1, 0], [0, 0, 0], [1, 0, 0]]) @ vector
    assert turned.tolist() == [vector[1], 0.0, vector[0]]
    assert isinstance(vector[0], Lanes)
    assert len(program.builder.block.instructions) == before


def test_a_python_branch_on_lanes_is_refused():
    number = Program(np.dtype(np.float32), WIDTH).input("in", 0)
    with pytest.raises(TypeError, match="where"):
        max(number, 0.0)


def test_a_branch_is_taken_by_a_whole_block_if_any_lane_asks():
    def formula(program, x):
        return program.only_if(program.anywhere(x > 5), lambda: np.array([x * 2, 1.0]), np.array([x, 0.0]))

    doubled, taken = run(formula, np.array([[1.0, 2, 3, 4, 1, 2, 6, 4]]), 2)
    assert doubled.tolist() == [1, 2, 3, 4, 2, 4, 12, 8]
    assert taken.tolist() == [0] * 4 + [1] * 4


def test_a_loop_ends_with_its_last_lane_or_at_its_limit():
    def halvings(program, x):
        left = program.variable([x])
        with program.repeat(5) as loop:
            left.write(left.read() / 2)
            loop.only_while = program.anywhere(left.read()[0] > 1)
        return [loop.index + 1]

    assert run(halvings, np.array([[0.0, 0, 0, 0, 1, 8, 2, 3, 1, 1, 1, 1e9]]), 1)[0, ::WIDTH].tolist() == [1, 3, 5]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 2e-14), (np.float32, 1e-5)])
def test_rotations_are_right_over_many_turns(dtype, tolerance):
    angles = np.linspace(-20, 20, 400).astype(dtype)[None]
    found = run(lambda _, angle: axis_rotation(np.array([0.0, 0, 1]), angle)[:2, 0], angles, 2, dtype)
    np.testing.assert_allclose(found, [np.cos(angles[0]), np.sin(angles[0])], rtol=0, atol=tolerance)


# Each with how its object files begin. LLVM lists no features on a Mac, where the processor's name implies them.
ARM64 = {
    "Apple": (Cpu("apple-m1", "", "arm64-apple-darwin23.0.0"), struct.pack("<II", 0xFEEDFACF, 0x0100000C)),
    "Linux": (Cpu("neoverse-v1", "+neon,+sve", "aarch64-unknown-linux-gnu"), b"\x7fELF"),
}


@pytest.mark.parametrize("system", ARM64)
@pytest.mark.parametrize(("task", "precision", "lanes"), [("Ant-v5", "float32", "4s"), ("Hopper-v5", "float64", "2d")])
def test_the_kernel_compiles_to_vector_code_for_arm64(system, task, precision, lanes, monkeypatch):
    cpu, file_start = ARM64[system]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(Program, "compile", Program.finish)  # this machine could not run it
    env = gymnasium.make(task).unwrapped
    module, machine = Kernel(env.model, Uses(frozenset({"xquat", "cfrc_ext"})), precision, cpu).compiled

    assembly = machine.emit_assembly(module.clone())
    assert re.search(rf"fmla(\.{lanes}|\s+v\d+\.{lanes})", assembly)
    # An operation with no instruction would become a call to a library, by name or through the symbol's address.
    symbols = re.findall(r"\bbl\s+(\w+)|:abs_g0_nc:(\w+)|\b_(\w+)@GOTPAGE", assembly)
    assert set(map("".join, symbols)) == {"body"}
    assert machine.emit_object(module).startswith(file_start)


def test_a_host_whose_features_llvm_cannot_list_still_runs_the_code(monkeypatch):
    monkeypatch.setattr(llvm, "get_host_cpu_features", llvm.FeatureMap)  # as on a Mac
    assert run(lambda _, x: [sqrt(x)], np.array([[1.0, 4, 9, 16]]), 1).tolist() == [[1, 2, 3, 4]]
