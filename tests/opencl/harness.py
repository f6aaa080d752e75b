"""Runs many operations as one OpenCL program, since each of a driver's builds has a fixed cost."""

from dataclasses import dataclass, replace

import tvmnn as nn
from tests.graphs import build_unchained, lower_layers
from tests.schedules.harness import draw_knobs
from tests.support import assert_outputs_match
from tvmnn.ir.graph import Graph
from tvmnn.layers.accuracy import make_random_values
from tvmnn.layers.base import LayerOp
from tvmnn.remote.open_device import open_device

RECORDS = ["mali-g610", "mali-g52", "mali-t860", "opencl"]


@dataclass
class Case:
    operation: LayerOp
    knobs: dict
    inputs: list
    expected: object = None


def open_gpu(record):
    return nn.ClCompileContext(target=record).device


def make_random_case(operation, device, rng, tuned_fraction=0.6):
    knobs = draw_knobs(operation, device.platform, rng) if rng.random() < tuned_fraction else {}
    return Case(operation, knobs, [make_random_values(info, rng) for info in operation.inputs])


def compile_cases(cases, platform):
    """Inputs that are marked as constant become the program's constants."""
    inputs, outputs, nodes, knobs, arrays = [], [], [], [], []
    for case in cases:
        constants = {slot: case.inputs[slot] for slot, info in enumerate(case.operation.inputs) if info.constant}
        graph = lower_layers(Graph.of(case.operation, constants))
        inputs, outputs, nodes = inputs + graph.inputs, outputs + graph.outputs, nodes + graph.nodes
        knobs += [case.knobs if node.operation.is_kernel else {} for node in graph.nodes]
        arrays += [array for slot, array in enumerate(case.inputs) if slot not in constants]
    return build_unchained(Graph(inputs, outputs, nodes), platform, dict(zip(nodes, knobs, strict=True))), arrays


def run_program(device, program, arrays):
    inputs, outputs = ([device.allocate(info) for info in infos] for infos in (program.inputs, program.outputs))
    for buffer, array in zip(inputs, arrays, strict=True):
        buffer.write(array)
    device.load(program).bind([*inputs, *outputs])()
    return [buffer.read() for buffer in outputs]


def assert_results(cases, results):
    reference = open_device("CpuRef")
    for case, result in zip(cases, results, strict=True):
        if case.expected is None:
            (case.expected,) = run_program(reference, *compile_cases([replace(case, knobs={})], reference.platform))
        print(case.operation, case.knobs)
        assert_outputs_match(case.operation, result, case.expected)


def check_cases(cases, device):
    assert_results(cases, run_program(device, *compile_cases(cases, device.platform)))
