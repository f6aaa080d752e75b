"""Finds the layers at which the results of two back ends differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tvmnn.compiler.driver import compile_graph, lower_graph
from tvmnn.hardware.target import Platform
from tvmnn.ir.graph import Graph
from tvmnn.layers.accuracy import describe_mismatch
from tvmnn.models.runner import Runner
from tvmnn.passes.context import DEFAULT_OPTIONS, CompileOptions
from tvmnn.runtime.device import Device


@dataclass(frozen=True)
class LayerComparison:
    name: str
    operation: str
    largest_difference: float  # Without dequantization.
    relative_error: float  # That difference, over the largest magnitude of the reference's result.
    fault: str | None  # Describes the mismatch, or None if the results match.


def compare_layers(
    graph: Graph,
    inputs: Sequence[np.ndarray],
    test_device: Device,
    reference: Device,
    options: CompileOptions = DEFAULT_OPTIONS,
) -> Iterator[LayerComparison]:
    """Runs each layer in isolation on both devices, on the reference's results, so errors do not propagate.

    `options` apply to `test_device` only.
    """
    state = [tensor.info.zeros() for tensor in graph.inputs[len(inputs) :]]
    arrays = dict(zip(graph.inputs, [*inputs, *state], strict=True))
    for node in graph.nodes:
        layer_graph = Graph.of(node.operation, node.constants)
        operands = [arrays[tensor] for tensor in node.inputs if tensor.array is None]
        program = compile_graph(layer_graph, test_device.platform, options)
        actual = Runner(test_device, program, len(operands)).run_program(operands)
        expected = Runner(reference, compile_graph(layer_graph, reference.platform), len(operands)).run_program(
            operands
        )
        arrays.update(zip(node.outputs, expected, strict=True))
        is_narrowed = options != DEFAULT_OPTIONS and _has_narrowed_nodes(layer_graph, test_device.platform, options)
        pairs = enumerate(zip(actual, expected, strict=True))
        mismatches = (describe_mismatch(node.operation, *pair, slot, is_narrowed) for slot, pair in pairs)
        difference, error = (max(map(f, actual, expected)) for f in (compute_max_difference, compute_relative_error))
        yield LayerComparison(node.name, str(node.operation), difference, error, next(filter(None, mismatches), None))


def _has_narrowed_nodes(graph: Graph, platform: Platform, options: CompileOptions) -> bool:
    return lower_graph(graph, platform, options).compute_digest() != lower_graph(graph, platform).compute_digest()


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, over the largest finite magnitude in `expected`."""
    magnitudes = np.abs(expected.astype(np.float64))
    return compute_max_difference(actual, expected) / float(magnitudes[np.isfinite(magnitudes)].max(initial=0) or 1)


def compute_max_difference(actual: np.ndarray, expected: np.ndarray) -> float:
    mismatch_mask = actual != expected
    return float(np.nanmax(np.abs(actual[mismatch_mask].astype(np.float64) - expected[mismatch_mask]), initial=0))
