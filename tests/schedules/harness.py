"""Runs an operation with specified knobs, between guard pages, and compares it with CpuRef."""

import ctypes
import mmap

import msgspec
import numpy as np

import tvmnn as nn
from tests.graphs import build_with_knobs, lower_layers
from tests.schedules.cases import pick_one
from tests.support import assert_outputs_match
from tvmnn.hardware.target import Backend, Platform
from tvmnn.ir.graph import Graph
from tvmnn.layers.accuracy import make_random_values
from tvmnn.remote.open_device import open_device
from tvmnn.schedules.select import select_schedule
from tvmnn.support.integers import round_up


def list_runnable_targets():
    """The host target, and the targets with a subset of its features."""
    host = nn.host_target()
    records = [record for record in nn.list_targets() if getattr(record, "family", None) == host.family]
    narrower = [record for record in records if set(record.features) < set(host.features)]
    return [host, *(msgspec.structs.replace(record, triple=host.triple) for record in narrower)]


def copy_with_guard_pages(array, at_end):
    """The copy is adjacent to an inaccessible page, so that an out-of-bounds load or store crashes."""
    size = round_up(array.nbytes, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, size + mmap.PAGESIZE):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (size - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_graph(graph, platform, knobs, inputs):
    device = open_device(platform.backend)
    executable, results = device.load(build_with_knobs(graph, platform, knobs)), []
    for at_end in (False, True):
        outputs = [np.full(value.shape, 77, value.info.dtype) for value in graph.outputs]
        arrays = [copy_with_guard_pages(array, at_end) for array in (*inputs, *outputs)]
        executable.bind([device.wrap(array) for array in arrays])()
        results.append(arrays[len(inputs)].copy())
    assert results[0].tobytes() == results[1].tobytes()
    return results[0]


def draw_knobs(operation, platform, rng):
    """The search space can depend on the constants of a graph."""
    nodes = [node for node in lower_layers(operation).nodes if node.operation.is_kernel]
    kernels = [node.operation.bind_constants(node.constants) for node in nodes]
    space = select_schedule(*kernels, platform).get_search_space() if kernels else {}
    return {name: pick_one(rng, values) for name, values in space.items()}


def check_against_reference(graph, platform, knobs, rng, inputs=None):
    inputs = inputs or [make_random_values(value.info, rng) for value in graph.inputs]
    expected = run_graph(graph, Platform(Backend.CPU_REF, nn.host_target()), {}, inputs)
    actual = run_graph(graph, platform, knobs, inputs)
    assert_outputs_match(graph.nodes[0].operation, actual, expected)
    return actual, expected


def check_random_config(graph, rng):
    """Any target that runs here, one thread or two, and the default knobs or random ones."""
    graph = graph if isinstance(graph, Graph) else Graph.of(graph)
    targets = list_runnable_targets()
    platform = Platform(Backend.CPU_ACC, pick_one(rng, [targets[0], *targets]), pick_one(rng, [1, 2]))
    knobs = draw_knobs(graph, platform, rng) if rng.random() < 0.6 else {}
    print(repr(graph.nodes[0].operation), platform.target.name, platform.threads, knobs)
    check_against_reference(graph, platform, knobs, rng)
