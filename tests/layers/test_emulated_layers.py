"""Runs the NEON kernels of the layers that have dedicated CPU schedules."""

import tvmnn as nn
from tests.emulation.test_neon import run_on_board
from tests.layers.layer_cases import run_case
from tests.support import assert_outputs_match
from tvmnn.compiler import compile_graph
from tvmnn.hardware.target import Platform
from tvmnn.ir.graph import Graph
from tvmnn.layers.examples import build_catalog_cases

NAMES = (
    "Activation GELU",
    "Activation TANH",
    "ElementwiseUnary SIN",
    "Softmax",
    "Reduce MIN",
    "Reduce SUM",
    "ScatterNd ADD",
    "UnidirectionalSequenceLstm",
)


def test_cortex_a53_matches_reference(emulated_board, tmp_path):
    cases, jobs = [case for case in build_catalog_cases([(10, 12)]) if case.name.startswith(NAMES)], []
    platform = Platform(nn.Backend.CPU_ACC, nn.find_target("cortex-a53"), 1)
    for case in cases:
        constants, inputs = case.generate_constants_and_inputs()
        graph = Graph.of(case.operation, constants)
        jobs.append((compile_graph(Graph.trace(graph.inputs, graph.outputs[:1]), platform), *inputs))
    for case, actual in zip(cases, run_on_board(emulated_board("cortex-a53"), tmp_path, jobs), strict=True):
        assert_outputs_match(case.operation, actual, run_case(case)[0])
