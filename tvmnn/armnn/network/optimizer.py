"""Assigns a back end to each layer, and compiles each sequence of consecutive layers with the same one."""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from tvmnn.armnn.network.network import NetworkBase, TracedNetwork
from tvmnn.compiler import driver
from tvmnn.hardware.target import Backend
from tvmnn.ir.graph import Graph
from tvmnn.ir.printing import format_dot, format_graph
from tvmnn.ir.values import Value
from tvmnn.layers import LayerType
from tvmnn.layers.base import get_layer_producer
from tvmnn.passes.context import CompileOptions
from tvmnn.remote.open_device import open_device
from tvmnn.runtime.device import Device
from tvmnn.runtime.program import Program
from tvmnn.support.errors import BackendUnavailableError, DataTypeError, InvalidArgumentError, UnimplementedError


@dataclass
class OptimizerOptions:
    """`debug` prints the graph after each pass. `reduce_fp32_to_fp16` is `load`'s precision="float16"."""

    reduce_fp32_to_fp16: bool = False
    reduce_fp32_to_bf16: bool = False
    debug: bool = False


@dataclass(frozen=True)
class DeviceSpec:
    """The machine that networks are optimised for."""

    device: str | None = None
    threads: int | None = None

    def open(self, backend: Backend) -> Device:
        return open_device(backend, self.device, self.threads)

    def get_supported_backends(self) -> list[str]:
        return [backend.value for backend in _open_devices(self, list(Backend), [])]


@dataclass(frozen=True)
class Segment:
    """`graph` shares its values with the network's graph."""

    graph: Graph
    program: Program


@dataclass(frozen=True)
class OptimizedNetwork:
    traced: TracedNetwork
    segments: list[Segment]

    def backends(self) -> list[tuple[str, str]]:
        """Each layer's name and back end."""
        return [(node.name, x.program.platform.backend.value) for x in self.segments for node in x.graph.nodes]

    def serialize_to_dot(self) -> str:
        return format_dot(self.traced.graph)


def optimize(
    network: NetworkBase,
    backends: Sequence[str | Backend] = (Backend.CPU_ACC,),
    device_spec: DeviceSpec | None = None,
    options: OptimizerOptions | None = None,
) -> tuple[OptimizedNetwork, list[str]]:
    """`backends` is in order of preference. The returned messages give the reason for each fallback."""
    if not isinstance(network, NetworkBase):
        raise DataTypeError(f"expected a Network, not {type(network).__name__}")
    options, messages, traced = options or OptimizerOptions(), list[str](), network.traced()
    if options.reduce_fp32_to_bf16:
        raise UnimplementedError(f"reduce_fp32_to_bf16 is not supported; got {options}")
    compile_options = CompileOptions(precision="float16" if options.reduce_fp32_to_fp16 else "float32")
    preferences = list(map(Backend.parse, [backends] if isinstance(backends, str | Backend) else backends))
    if not preferences:
        raise InvalidArgumentError(f"backends must name at least one back end, got {backends!r}")
    if not (devices := _open_devices(device_spec or DeviceSpec(), preferences, messages)):
        raise BackendUnavailableError("; ".join(messages))
    candidates = [[devices[key] for key in sorted(devices, key=lambda key: key is not hint)] for hint in traced.hints]
    try:
        segments = _compile_segments(traced.graph, [order[0] for order in candidates], compile_options)
    except UnimplementedError:
        segments = _compile_segments(traced.graph, _select_devices(traced.graph, candidates, messages), compile_options)
    for segment in segments if options.debug else ():
        for name, graph in driver.iterate_passes(segment.graph, segment.program.platform, compile_options):
            print(f"After {name}:\n{format_graph(graph)}", file=sys.stderr)
    return OptimizedNetwork(traced, segments), messages


def find_debug_values(graph: Graph) -> dict[Value, str]:
    """The tensors that Debug layers print, with those layers' names."""
    return {node.outputs[0]: node.name for node in graph.nodes if get_layer_producer(node.outputs[0], LayerType.DEBUG)}


def _open_devices(spec: DeviceSpec, backends: Sequence[Backend], messages: list[str]) -> dict[Backend, Device]:
    devices = {}
    for backend in backends:
        try:
            devices[backend] = spec.open(backend)
        except BackendUnavailableError as error:
            messages.append(f"{backend.value} is not available: {error}")
    return devices


def _compile_segments(graph: Graph, devices: Sequence[Device], options: CompileOptions) -> list[Segment]:
    groups = [list(group) for _, group in itertools.groupby(devices)]
    outputs = [*graph.outputs, *find_debug_values(graph)]
    subgraphs = Graph(graph.inputs, outputs, graph.nodes).partition_nodes(map(len, groups))
    return [
        Segment(x, driver.compile_graph(x, group[0].platform, options))
        for x, group in zip(subgraphs, groups, strict=True)
    ]


def _select_devices(graph: Graph, candidates: Sequence[Sequence[Device]], messages: list[str]) -> list[Device]:
    """Support can depend on the device, so it is tested by compiling each layer alone."""
    selected, errors = [], list[str]()
    for node, devices in zip(graph.nodes, candidates, strict=True):
        reasons = []
        for device in devices:
            try:
                driver.compile_graph(Graph.of(node.operation, node.constants), device.platform)
            except UnimplementedError as error:
                reasons.append(f"{device.platform.backend.value} cannot run the layer {node.name!r} ({error})")
            else:
                selected.append(device)
                messages += [f"{reason}, so it runs on {device.platform.backend.value}" for reason in reasons]
                break
        else:
            errors += reasons
    if errors:
        raise UnimplementedError("; ".join(errors))
    return selected
