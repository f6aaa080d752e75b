"""NEON builds of the kernels, compiled here and run on emulated cores."""

import functools
import itertools
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tvmnn as nn
from benchmarks.counting.cases import CPUS, create_layer_case
from benchmarks.counting.loops import find_loops
from benchmarks.counting.tracer import trace_jobs
from tests.graphs import build_with_knobs, get_platform, make_random_inputs, run_graph
from tests.schedules.cases import LAYERS, draw_operation
from tests.schedules.contractions import KERNELS
from tests.schedules.harness import draw_knobs
from tests.support import assert_outputs_match, load_armnn_cases, make_operation, run_workload
from tvmnn.benchmark import cases
from tvmnn.compiler import compile_graph
from tvmnn.compiler.driver import lower_graph
from tvmnn.hardware.target import Platform
from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.contraction import Convolution, Epilogue
from tvmnn.ir.values import Value, emit_op, make_constant
from tvmnn.layers.accuracy import make_random_values

TYPICAL_CASES = cases.build_layer_cases(
    [
        cases.make_resize_row((1, 32, 32, 64), 50, 50, cases.BILINEAR),
        cases.make_resize_row((1, 150, 128, 3), 96, 96, cases.BILINEAR),
        cases.make_resize_row((1, 60, 80, 3), 120, 160, cases.NEAREST),
        cases.make_transpose_row((1, 112, 112, 3), 0, 3, 1, 2),
        cases.make_transpose_row((1, 56, 56, 64), 0, 3, 1, 2),
        cases.make_space_to_batch_row((1, 224, 224, 3), 2),
        cases.make_pool_row((1, 56, 56, 64), cases.MAX, 3, 2, True),
        cases.make_pool_row((1, 32, 56, 56), cases.AVERAGE, 2, 2, False, cases.NCHW),
        cases.make_mean_row((1, 14, 14, 640), 1, 2),
        cases.make_mean_row((1, 128, 768), 2),
    ]
)


def build_for_target(operation, target, threads=1, rng=None):
    platform = Platform(nn.Backend.CPU_ACC, nn.find_target(target), threads)
    graph = operation if isinstance(operation, Graph) else Graph.of(operation)
    return build_with_knobs(graph, platform, draw_knobs(graph, platform, rng) if rng else {})


def run_on_board(board, directory, jobs):
    """Returns each program's output for its inputs, or the board's error message."""
    for index, (program, *input_arrays) in enumerate(jobs):
        (directory / f"{index}.program").write_bytes(program.to_bytes())
        np.savez(directory / f"{index}.in.npz", *input_arrays)
    script = Path(__file__).with_name("run_programs.py")
    process = subprocess.run([board.python, script, directory], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stdout[-20:] + process.stderr
    paths = [directory / f"{index}.txt" for index in range(len(jobs))]
    return [path.read_text() if path.exists() else np.load(path.with_suffix(".out.npy")) for path in paths]


@functools.cache
def collect_reference_cases():
    """Some of Arm NN's recorded cases, and CpuRef's results for typical and for random layers."""
    rng = np.random.default_rng(0)
    operations = [case.operation for case in TYPICAL_CASES] + [draw_operation(layer, rng) for layer in LAYERS * 10]
    input_arrays = [make_random_values(operation.inputs[0], rng) for operation in operations]
    reference = nn.RefWorkloadFactory()
    computed = [(*pair, run_workload(reference, *pair)) for pair in zip(operations, input_arrays, strict=True)]
    return computed + load_armnn_cases()[::11]


def test_layers_match_reference(emulated_board, tmp_path_factory):
    rng, layers = np.random.default_rng(1), collect_reference_cases()
    for cpu in CPUS:
        jobs = [
            (
                build_for_target(
                    operation, cpu, 1 + index // 2 % 2, rng if index >= len(TYPICAL_CASES) and index % 2 else None
                ),
                input_array,
            )
            for index, (operation, input_array, _) in enumerate(layers)
        ]
        results = run_on_board(emulated_board(cpu), tmp_path_factory.mktemp(cpu), jobs)
        for (operation, _, expected), actual in zip(layers, results, strict=True):
            assert_outputs_match(operation, actual, expected)


@pytest.mark.parametrize(
    ("cpu", "target"), [(CPUS[0], CPUS[0]), (CPUS[1], CPUS[1]), (CPUS[1], "cortex-a72"), ("max", "neoverse-v1")]
)
def test_contractions_match_reference(emulated_board, tmp_path, cpu, target, rounds=5, seed=0):
    rng = np.random.default_rng([seed, *target.encode()])
    graphs = [kernel(rng) for kernel in KERNELS * rounds]
    inputs = [make_random_inputs(graph) for graph in graphs]
    programs = [
        build_for_target(graph, target, 1 + index % 2, rng if index % 5 < 2 else None)
        for index, graph in enumerate(graphs)
    ]
    jobs = [(program, *arrays) for program, arrays in zip(programs, inputs, strict=True)]
    for graph, arrays, actual in zip(graphs, inputs, run_on_board(emulated_board(cpu), tmp_path, jobs), strict=True):
        assert_outputs_match(graph.nodes[0].operation, actual, run_graph(graph, arrays)[0])


@pytest.mark.parametrize(
    ("target", "type_name", "instruction"),
    [
        ("cortex-a53", "QASYMM_S8", "smlal"),
        ("cortex-a72", "QASYMM_S8", "sadalp"),
        ("cortex-a76", "QASYMM_S8", "sdot"),
        ("cortex-a76", "QASYMM_U8", "udot"),
        ("neoverse-v1", "QASYMM_S8", "smmla"),
        ("neoverse-v1", "QASYMM_U8", "ummla"),
        ("x86-avx2", "QASYMM_U8", "vpmaddwd"),
    ],
)
def test_integer_matmul_uses_target_instruction(monkeypatch, capsys, target, type_name, instruction):
    info = nn.TensorInfo((32, 64), nn.DataType[type_name], 0.1, 3 * (type_name == "QASYMM_U8"))
    input_value, weights = Value(info), make_constant(make_random_values(info, np.random.default_rng(0)), info)
    monkeypatch.setenv("TVMNN_DEBUG", "4")
    product = builder.matmul([input_value, weights], True, info)
    compile_graph(Graph.trace([input_value], [product]), Platform(nn.Backend.CPU_ACC, nn.find_target(target)))
    assert f"\t{instruction}\t" in capsys.readouterr().err


def test_weights_load_in_register_groups(emulated_board, tmp_path, monkeypatch, capsys):
    """Groups of four and of three, two groups a step, a partial panel, skipped steps, and several segments."""
    rng, graphs, jobs = np.random.default_rng(0), [], []
    platform = Platform(nn.Backend.CPU_ACC, nn.find_target("cortex-a76"), 2)
    monkeypatch.setenv("TVMNN_DEBUG", "4")
    for channels, depth, window, vectors in [(32, 256, 1, 4), (28, 64, 1, 3), (32, 100, 1, 8), (16, 22, 3, 4)]:
        image = Value(nn.TensorInfo((1, 4, 5, depth), nn.DataType.QASYMM_S8, 1.0, 7))
        info = nn.TensorInfo((channels, window, window, depth), nn.DataType.QASYMM_S8, 1.0, 0)
        operands = [image, make_constant(make_random_values(info, rng), info)]
        graph = Graph.trace([image], [builder.convolve(operands, (1, 1), (1, 1), ((0, 0), (0, 0)), builder.FLOAT)])
        knobs = {"spread": 1, "vectors": vectors, "pixels": 2 if vectors == 8 else 5, "threaded": True}
        graphs.append(graph)
        jobs.append((build_with_knobs(graph, platform, knobs), *make_random_inputs(graph)))
        assert re.search(r"\tld1\t\{[^}]*\}, \[x\d+\], #(48|64)", capsys.readouterr().err)
    outputs = run_on_board(emulated_board("cortex-a76"), tmp_path, jobs)
    for graph, (_, image), actual in zip(graphs, jobs, outputs, strict=True):
        np.testing.assert_array_equal(actual, run_graph(graph, [image])[0])


def test_ummla_accumulates_exactly(emulated_board, tmp_path):
    rng, graphs = np.random.default_rng(0), []
    for width, depth, window, padding in [(8, 32, 1, 0), (7, 24, 1, 0), (9, 5, 3, 1), (7, 16, 3, 0)]:
        image = Value(nn.TensorInfo((1, 5, width, depth), nn.DataType.QASYMM_U8, 1.0, 7))
        info = nn.TensorInfo((22, window, window, depth), nn.DataType.QASYMM_U8, 1.0, 150)
        operands, pads = [image, make_constant(make_random_values(info, rng), info)], ((padding, padding),) * 2
        graphs.append(Graph.trace([image], [builder.convolve(operands, (1, 1), (1, 1), pads, builder.FLOAT)]))
    jobs = [(build_for_target(graph, "neoverse-v1"), *make_random_inputs(graph)) for graph in graphs]
    for graph, (_, image), actual in zip(
        graphs, jobs, run_on_board(emulated_board("max"), tmp_path, jobs), strict=True
    ):
        np.testing.assert_array_equal(actual, run_graph(graph, [image])[0])


def test_partial_and_empty_tiles(emulated_board, tmp_path):
    rng = np.random.default_rng(0)
    rows, weights = (nn.TensorInfo((count, 1), nn.DataType.QASYMM_S8, 0.1, 0) for count in (69, 166))
    x, image = Value(rows), Value(nn.TensorInfo((1, 4, 1, 6), nn.DataType.FLOAT32))
    odd = builder.matmul([x, make_constant(make_random_values(weights, rng), weights)], True, builder.FLOAT)
    filters = make_constant(np.ones((6, 5, 3, 1), np.float32))
    padding = builder.convolve([image, filters], (2, 2), (2, 2), ((4, 4), (3, 4)), builder.FLOAT)
    graphs = [lower_graph(Graph.trace([x], [odd]), get_platform()), Graph.trace([image], [padding])]
    platform = Platform(nn.Backend.CPU_ACC, nn.find_target("neoverse-v1"), 2)
    jobs = [(build_with_knobs(g, platform, {"threaded": True}), *make_random_inputs(g)) for g in graphs]
    for graph, (_, input_array), actual in zip(
        graphs, jobs, run_on_board(emulated_board("max"), tmp_path, jobs), strict=True
    ):
        np.testing.assert_allclose(actual, run_graph(graph, [input_array])[0], rtol=1e-5)


def test_paired_int16_products_do_not_overflow(emulated_board, tmp_path):
    input_info = nn.TensorInfo((1, 6, 6, 32), nn.DataType.QASYMM_S8, 1.0, 0)
    input_array, graphs = np.full(input_info.shape, -128, np.int8), []
    for shape, fill_value in itertools.product([(32, 3, 3, 32), (32, 3, 3, 1)], [-127, -128]):
        weights = np.full(shape, fill_value, np.int8)
        weights[:, 0, 0, 0] = -128
        x, output_info = Value(input_info), nn.TensorInfo((), nn.DataType.QASYMM_S8, 200.0 * weights[0].size, 0)
        options = Convolution(False, Epilogue(output_info), (1, 1), (1, 1), ((0, 0), (0, 0)))
        operands = [x, make_constant(weights, input_info.with_shape(shape))]
        graphs.append(Graph.trace([x], [emit_op(options, operands, output_info.with_shape((1, 4, 4, 32)))]))
    results = run_on_board(
        emulated_board(CPUS[1]), tmp_path, [(build_for_target(graph, "cortex-a72"), input_array) for graph in graphs]
    )
    assert [np.unique(result).tolist() for result in results] == [[81], [82], [81], [82]]


@pytest.mark.parametrize("cpu", CPUS)
def test_hot_loops_are_vectorized_and_fit_cache(emulated_board, llvm, cpu):
    traces = trace_jobs("tvmnn", cpu, [create_layer_case(case).create_job("tvmnn", cpu) for case in TYPICAL_CASES])
    hottest = {case.name: find_loops(case_trace)[0] for case, case_trace in zip(TYPICAL_CASES, traces, strict=True)}
    assert not {name: loop.vector_fraction for name, loop in hottest.items() if loop.vector_fraction < 1 / 3}
    limit = nn.find_target(cpu).instruction_cache // 4
    assert not {name: loop.size for name, loop in hottest.items() if loop.size > limit}


@pytest.mark.parametrize(
    ("cpu", "target", "reason"),
    [
        ("cortex-a53", "raspberry-pi-5", "lacks fullfp16, dotprod"),
        ("cortex-a76", "neoverse-v1", "lacks i8mm"),
        ("cortex-a76", "x86-avx2", "x86_64"),
    ],
)
def test_incompatible_cpu_error_names_cause(emulated_board, tmp_path, cpu, target, reason):
    input_array = np.ones((8, 64), np.float16)
    operation = make_operation(nn.MeanDescriptor([0]), nn.TensorInfo(input_array.shape, nn.DataType.FLOAT16))
    jobs = [(build_for_target(operation, name), input_array) for name in (target, "aarch64")]
    error_message, result = run_on_board(emulated_board(cpu), tmp_path, jobs)
    assert reason in error_message
    assert (result == 1).all()
