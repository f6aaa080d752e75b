"""Valid seed files in each format that tvmnn reads, and mutations of them."""

import re

import msgspec
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper

import tvmnn as nn
from tests.graphs import get_platform, list_kernel_operations
from tests.importers.onnx_files import write_onnx
from tests.importers.onnx_nodes import build_case_model, load_cases_by_operator
from tests.importers.test_onnx import MODELS, write_model
from tests.importers.test_tflite_operators import CASES
from tests.importers.tflite_files import write_tflite
from tests.network.random_networks import build_random_network
from tests.schedules.cases import pick_one
from tests.support import ROOT
from tvmnn.benchmark.tflite_writer import pack_model
from tvmnn.compiler.driver import lower_graph
from tvmnn.compiler.tuning_log import Record
from tvmnn.importers.onnx.control_flow import CONTROL_FLOW_CONVERTERS
from tvmnn.importers.onnx.converters import CONVERTERS, DEFINED_BY_ONNX
from tvmnn.importers.parsed_model import GraphParsedModel
from tvmnn.models.loading import read_graph
from tvmnn.remote.open_device import open_device
from tvmnn.runtime import container
from tvmnn.schedules.select import select_schedule
from tvmnn.support.serialization import to_builtins

SUFFIXES = ("tflite", "onnx", "tvmnn", "toml", "jsonl")
#: The model, in the seed directory, that the tuning log records refer to.
TUNED_MODEL = "tuned.onnx"
EDGE_VALUES = [0, 1, -1, 2, -2, 3, 7, 127, 255, 1000, 65536, 2**24, 2**31 - 1, -(2**31)]
INT64_EDGE_VALUES = [2**32, 2**32 + 1, 2**63 - 1, -(2**63)]
EDGE_TOKENS = [*EDGE_VALUES, *INT64_EDGE_VALUES, 2**64, "9" * 5000, 0.5, 1e-45, 1e300, "nan", "inf", "true", "[]", '""']


def generate_seeds(suffix, directory):
    if suffix == "tflite":
        cases = ((case[:2], case[2], case[3] if isinstance(case[3], list) else [case[3]]) for case in CASES)
        return [
            write_tflite(directory / "seed.tflite", [operator], *operands).read_bytes() for operator, *operands in cases
        ]
    if suffix == "onnx":
        names = [
            name
            for name in (*CONVERTERS, *DEFINED_BY_ONNX, *CONTROL_FLOW_CONVERTERS)
            if name in load_cases_by_operator()
        ]
        nodes = (build_case_model(case) for name in names for case in load_cases_by_operator()[name][:4])
        chains = [write_model(directory / "seed.onnx", name).read_bytes() for name in MODELS]
        return [
            content for content in [*(node.SerializeToString() for node in nodes), *chains * 4] if len(content) < 4096
        ]
    if suffix == "toml":
        tables = (ROOT / "examples/camera_job.toml").read_bytes().split(b"[[workload]]")[1:]
        return [b"[[workload]]" + table for table in tables]
    body = "c = Conv<pads = [1,1,0,0]>(x, w) p = MaxPool<kernel_shape = [2,2]>(c) y = Relu(p)"
    path = write_onnx(directory / TUNED_MODEL, f"(float[1,2,4,4] x) => (float[] y) {{ {body} }}", w=(3, 2, 2, 2))
    if suffix == "jsonl":
        operations = list_kernel_operations(lower_graph(read_graph(path), get_platform()))
        return [msgspec.json.encode(_make_record(operation)) + b"\n" for operation in operations]
    nn.compile_model(path, directory / "seed.tvmnn", backend="CpuRef")
    networks = [GraphParsedModel.from_graph(build_random_network(seed), ["x"], ["y", "z"]) for seed in range(3)]
    files = (
        b"".join(container.list_record_chunks({"format": "graph", "interface": network.interface}, [[network.content]]))
        for network in networks
    )
    return [(directory / "seed.tvmnn").read_bytes(), *files]


def _make_record(operation):
    platform = open_device("CpuAcc", threads=1).platform
    key_fields = {"workload": to_builtins(operation), "target": to_builtins(platform.target), "threads": 1}
    knobs = select_schedule(operation, platform).complete_knobs({})
    return Record(knobs=knobs, seconds=0.5, default_seconds=1, trials=9, **key_fields)


def mutate_file(suffix, content, generator):
    """Prefers mutations that pass the format's initial validation."""
    if suffix == "onnx" and generator.random() < 0.7:
        return _mutate_onnx_message(content, generator)
    if suffix == "tflite" and generator.random() < 0.5:
        return _mutate_tflite_field(content, generator)
    if suffix == "tvmnn" and generator.random() < 0.9:
        return container.add_header(_mutate_bytes(container.verify_header(content, "the seed"), generator))
    if suffix in ("toml", "jsonl") and generator.random() < 0.6:
        return _mutate_token(content, generator)
    return _mutate_bytes(content, generator)


def _mutate_token(content, generator):
    matches = list(re.finditer(rb"(?<![\w.])-?[0-9][0-9.]*", content))
    start, end = pick_one(generator, matches).span()
    return content[:start] + str(pick_one(generator, EDGE_TOKENS)).encode() + content[end:]


def _mutate_bytes(content, generator):
    content = bytearray(content)
    for mutation_type in generator.integers(12, size=generator.integers(1, 4)):
        offset, source_offset = generator.integers(len(content) + 1, size=2)
        if mutation_type == 0:
            del content[offset:]
        elif mutation_type == 1:
            content[offset : offset + 8] = content[source_offset : source_offset + 8]
        elif mutation_type < 7:
            content[offset : offset + 1] = generator.bytes(1)
        else:
            content[offset & -4 : (offset & -4) + 4] = np.int32(generator.choice(EDGE_VALUES)).tobytes()
    return bytes(content)


def _mutate_tflite_field(content, generator):
    """Changes an option, or a tensor's shape, type, quantization or first word."""
    model, edge_value = schema.ModelT.InitFromPackedBuf(content, 0), pick_one(generator, EDGE_VALUES)
    (operator,), tensor = model.subgraphs[0].operators, pick_one(generator, model.subgraphs[0].tensors)
    options, buffer = operator.builtinOptions, model.buffers[tensor.buffer]
    fields = [(tensor, "shape")] * 2 + [(tensor, "type"), (tensor.quantization, "scale"), (buffer, "data")]
    table, name = pick_one(generator, [*fields, *((options, name) for name in vars(options or operator))])
    if name == "type":
        tensor.type = int(generator.integers(10))
    elif isinstance(old := getattr(table, name, None), np.ndarray) and old.nbytes >= 4:
        words = old.copy() if name == "scale" else np.frombuffer(bytearray(old), np.int32, old.nbytes // 4)
        words[generator.integers(len(words))] = edge_value if name != "scale" else 10.0 ** generator.integers(-38, 38)
        setattr(table, name, words.view(old.dtype))
    elif isinstance(old, int | float):
        setattr(table, name, edge_value)
    try:
        return pack_model(model)
    except TypeError:  # The value is out of range for the field.
        return _mutate_bytes(content, generator)


def _mutate_onnx_message(content, generator):
    model, edge_value = onnx.load_model_from_string(content), int(generator.choice([*EDGE_VALUES, *INT64_EDGE_VALUES]))
    graph = model.graph
    sizes = [dim for port in graph.input[:1] for dim in port.type.tensor_type.shape.dim]
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    messages = [*attributes * 2, *graph.initializer, *sizes, model.opset_import[0], graph]
    message = pick_one(generator, messages)
    if isinstance(message, onnx.TensorProto):
        array = numpy_helper.to_array(message).copy()
        array.flat[generator.integers(array.size + 1) - 1 :] = np.array(edge_value).astype(array.dtype)
        message.CopyFrom(numpy_helper.from_array(array.ravel() if generator.random() < 0.2 else array, message.name))
    elif isinstance(message, onnx.AttributeProto) and message.ints:
        message.ints[generator.integers(len(message.ints))] = edge_value
    elif isinstance(message, onnx.AttributeProto):
        message.i, message.f = edge_value, edge_value
    elif isinstance(message, onnx.OperatorSetIdProto):
        message.version = generator.integers(5, 30)
    elif isinstance(message, onnx.GraphProto):
        _mutate_connections(graph, generator)
    else:
        message.dim_value = edge_value
    return model.SerializeToString()


def _mutate_connections(graph, generator):
    """Changes an input's type, removes an initializer, or connects a node to another tensor."""
    node, mutation_type = pick_one(generator, graph.node), generator.integers(3)
    if mutation_type == 0 and graph.input:
        graph.input[0].type.tensor_type.elem_type = generator.integers(1, 14)
    elif mutation_type == 1 and graph.initializer:
        del graph.initializer[generator.integers(len(graph.initializer))]
    elif node.input:
        names = ["", *(name for other_node in graph.node for name in other_node.input)]
        node.input[generator.integers(len(node.input))] = pick_one(generator, names)
