"""The benchmark's traces of emulated runs, and the costs that it derives from them."""

import msgspec
import numpy as np
import pytest

import tvmnn as nn
from benchmarks.arm_cost import Result, compute_mean_ratio, compute_relative_error
from benchmarks.counting.boards import Timing
from benchmarks.counting.cases import create_model_case, make_random_sample
from benchmarks.counting.cost import Cost, CostModel, count_instruction_types
from benchmarks.counting.loops import find_loops
from benchmarks.counting.markers import insert_markers
from benchmarks.counting.tracer import Job, Segment, Trace, trace_jobs
from tests.graphs import build_with_knobs
from tests.support import make_operation
from tvmnn.benchmark.peers import create_onnx_runtime_runner
from tvmnn.hardware.target import Platform
from tvmnn.ir.graph import Graph

FADD, SUBS = 0x4E20D421, 0xF1000400


def encode_instructions(*instructions):
    return b"".join(instruction.to_bytes(4, "little") for instruction in instructions).hex()


def test_nested_loops_are_counted_separately(llvm):
    # ldr q0, [sp]; fadd v1.4s, v1.4s, v0.4s; subs x0, x0, #1; b.ne back three. Then subs x1, x1, #1; b.ne back six.
    inner, before, after = (
        encode_instructions(0x3DC003E0, FADD, SUBS, 0x54FFFFA1),
        encode_instructions(0xD2800140),
        encode_instructions(0xF1000421, 0x54FFFF41),
    )
    trace = Trace([(100, before + inner), (104, inner), (120, after)], [Segment(0, 0, {0: 5, 1: 45, 2: 5})])
    first, second = find_loops(trace)
    assert trace.count == 215
    assert (first.size, first.count, first.vector_fraction, first.spills) == (16, 200, 0.5, 1)
    assert (second.size, second.count, second.vector_fraction) == (28, 15, 0)
    assert first.estimate_iteration_cycles("neoverse-n1") == pytest.approx(2, abs=0.2)  # Each fadd waits for the last.


def test_loads_and_stores_are_counted():
    loads = (0x3DC003E0, 0x4CDF2000, 0xA9407BFD, 0xB9800020, 0x58000040)  # ldr, ld1, ldp, ldrsw, ldr from a literal
    stores = (0x3D8003E0, 0x4C9F2000, 0xA9007BFD)  # str, st1, stp
    assert count_instruction_types(encode_instructions(*loads, *stores, FADD, SUBS)) == (10, 5, 3)


def test_estimate_adds_slowest_core_of_each_phase_and_dram_time(llvm, monkeypatch, tmp_path):
    monkeypatch.setenv("TVMNN_BOARD_DIR", str(tmp_path))
    # Eight multiplications on two pipelines take four cycles. In the loop, each fadd waits two cycles for the last.
    multiplications = encode_instructions(*(0x4E3FCFC0 + register for register in range(8)))
    blocks = [(0, multiplications), (64, encode_instructions(FADD, SUBS, 0x54FFFFC1))]
    segments = [Segment(0, 0, {0: 100}, 0, 0, 640), Segment(0, 0, {0: 300}, 0, 0, 360), Segment(0, 1, {1: 500})]
    model = CostModel(Trace(blocks, segments), Timing("neoverse-n1", 4, clock_hertz=100, dram_bytes_per_cycle=2))
    cost = model.compute_cost(segments)
    assert (cost.instructions, cost.dram_bytes, cost.dram_seconds) == (4700, 1000, 5)
    assert model.compute_cost(segments[:2]).estimated_seconds == pytest.approx(12 + 5)
    assert cost.compute_seconds == pytest.approx(12 + 10, rel=0.05)


def test_traffic_and_work_are_attributed_to_launches_and_cores(emulated_board, llvm):
    size = 256 << 10  # Of the input, and of the output. The program transposes it twice.
    operation = make_operation(nn.TransposeDescriptor([1, 0]), nn.TensorInfo((256, 256), nn.DataType.FLOAT32))
    platform = Platform(nn.Backend.CPU_ACC, nn.find_target("raspberry-pi-5"), 2)
    program = build_with_knobs(Graph.of(operation), platform, {"threaded": True})
    content = insert_markers(msgspec.structs.replace(program, launches=program.launches * 2)).to_bytes()
    sample = make_random_sample(program.inputs)
    small_caches, large_l2_caches = (1 << 14, 4, 1 << 15, 8, 1 << 16, 16), (1 << 14, 4, 1 << 20, 8, 1 << 16, 16)
    jobs = [Job(content, [sample], caches=caches) for caches in (small_caches, large_l2_caches)]
    small_trace, large_trace = trace_jobs("tvmnn", "cortex-a76", jobs)
    np.testing.assert_array_equal(small_trace.read_outputs()[0][0], sample[0].T)
    for launch_index in (1, 2):
        segments = [segment for segment in small_trace.segments if segment.launch == launch_index]
        model = CostModel(small_trace, None)
        # The input is read, and the output is read for ownership and then written back.
        assert model.compute_cost(segments).dram_bytes == pytest.approx(3 * size, rel=0.25)
        first, second = sorted(segments, key=lambda segment: -segment.l2_bytes)[:2]
        assert first.phase == second.phase
        assert model.compute_cost([first]).stores == pytest.approx(model.compute_cost(segments).stores / 2, rel=0.05)
        large_segments = [segment for segment in large_trace.segments if segment.launch == launch_index]
        assert sum(segment.dram_bytes for segment in large_segments) < size / 100


def test_ratio_uses_lowest_available_peer():
    counts = {"a": {"tvmnn": 10, "ncnn": 40, "armnn": 80}, "b": {"tvmnn": 30, "armnn": 30}, "c": {"tvmnn": 7}}
    results = [
        Result(case, engine, "float32", Cost(count, 0, 0, 0, 0, 0))
        for case, row in counts.items()
        for engine, count in row.items()
    ]
    assert compute_mean_ratio(results, "instructions") == pytest.approx(0.5)
    assert compute_mean_ratio(results, "estimated_seconds") is None


def test_error_is_relative_to_each_output():
    expected = [np.array([100.0, -200.0]), np.array([0.5, 1.0])]
    assert compute_relative_error([np.array([102.0, -200.0]), np.array([0.75, 1.0])], expected) == 0.25
    assert np.isnan(compute_relative_error([expected[0], np.array([np.nan, 1.0])], expected))


@pytest.mark.parametrize("name", ["tiny_resnet8_f32", "blazeface_short_fp16"])
def test_converted_tflite_model_matches_litert(test_data, name):
    pytest.importorskip("ai_edge_litert")
    pytest.importorskip("onnxruntime")
    case = create_model_case(test_data / "models" / f"{name}.tflite")
    job = case.create_job("onnxruntime", "raspberry-pi-5")
    actual = create_onnx_runtime_runner(job.model, job.samples[0], 1).run_and_copy()
    assert compute_relative_error(actual, case.compute_expected_outputs()[0]) < 1e-4
