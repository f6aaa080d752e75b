"""Converts models for the peers: a float convolutional .tflite model to ONNX, and ONNX to ncnn's format."""

import importlib.util
import io
import re
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper, numpy_helper

from tvmnn.emulation.software import ensure_cached_directory
from tvmnn.support.errors import UnimplementedError

_OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {schema.TensorType.FLOAT32: "f4", schema.TensorType.FLOAT16: "f2", schema.TensorType.INT32: "i4"}
CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class TfliteConverter:
    """Every tensor of rank 4 becomes NCHW, as ncnn and ONNX Runtime expect. The outputs keep their layout."""

    def __init__(self, content: bytes) -> None:
        model = schema.ModelT.InitFromPackedBuf(content, 0)
        self.graph, self.nodes, self.constants = model.subgraphs[0], [], []
        self.operator_names = [
            _OPERATOR_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in model.operatorCodes
        ]
        self.shapes = [tuple(map(int, tensor.shape)) for tensor in self.graph.tensors]
        self.values: dict[int, Any] = {index: f"input{index}" for index in self.graph.inputs}
        for index, tensor in enumerate(self.graph.tensors):
            if tensor.type not in _DTYPES:
                raise UnimplementedError("only a float .tflite model can be converted to ONNX")
            if (data := model.buffers[tensor.buffer].data) is not None and len(data):
                self.values[index] = np.frombuffer(data, _DTYPES[tensor.type]).reshape(self.shapes[index])

    def build_model(self) -> bytes:
        for operator in self.graph.operators:
            result = self._convert_operator(self.operator_names[operator.opcodeIndex], operator)
            activation = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
            if activation == schema.ActivationFunctionType.RELU:
                result = self._add_node("Relu", result)
            elif activation == schema.ActivationFunctionType.RELU6:
                result = self._add_node("Clip", result, np.float32(0), np.float32(6))
            elif activation:
                raise UnimplementedError(f"the fused activation {activation} cannot be converted to ONNX")
            self.values[operator.outputs[0]] = result
        inputs = [(self.values[index], _permute_to_channels_first(self.shapes[index])) for index in self.graph.inputs]
        outputs = [(self._get_channels_last(index), self.shapes[index]) for index in self.graph.outputs]
        interface = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in tensors]
            for tensors in (inputs, outputs)
        ]
        graph = helper.make_graph(self.nodes, "model", *interface, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()

    def _convert_operator(self, name: str, operator: Any) -> Any:
        x, *operands = (self.values[index] for index in operator.inputs if index >= 0)
        options, shape = operator.builtinOptions, self.shapes[operator.inputs[0]]
        axes = _permute_to_channels_first(tuple(range(len(shape))))
        match name:
            case "DEQUANTIZE":
                return x.astype(np.float32)
            case "CONV_2D" | "DEPTHWISE_CONV_2D" if options.dilationHFactor == options.dilationWFactor == 1:
                weights = operands[0].transpose(CHANNELS_FIRST if name == "CONV_2D" else (3, 0, 1, 2))
                window = self._get_window_attributes(operator, weights.shape[2:])
                return self._add_node("Conv", x, weights, *operands[1:], group=shape[3] // weights.shape[1], **window)
            case "AVERAGE_POOL_2D" if (options.filterHeight, options.filterWidth) == shape[1:3]:
                return self._add_node("GlobalAveragePool", x)
            case "MAX_POOL_2D":
                window = self._get_window_attributes(operator, (options.filterHeight, options.filterWidth))
                return self._add_node("MaxPool", x, **window)
            case "FULLY_CONNECTED":
                return self._add_node("Gemm", x, *operands, transB=1)
            case "ADD" | "RELU" | "SOFTMAX" if all(isinstance(operand, str) for operand in operands):
                attributes = {"axis": axes.index(len(shape) - 1)} if name == "SOFTMAX" else {}
                return self._add_node(name.title(), x, *operands, **attributes)
            case "PAD":
                return self._add_node("Pad", x, operands[0][list(axes)].T.ravel().astype(np.int64))
            case "CONCATENATION":
                return self._add_node("Concat", x, *operands, axis=axes.index(options.axis % len(shape)))
            case "RESHAPE" | "SQUEEZE" if len(output_shape := self.shapes[operator.outputs[0]]) != 4:
                source = x if shape[1:3] == (1, 1) else self._get_channels_last(operator.inputs[0])
                return self._add_node("Reshape", source, np.array(output_shape, np.int64))
        raise UnimplementedError(f"this {name} operator cannot be converted to ONNX")

    def _get_window_attributes(self, operator: Any, sizes: tuple[int, ...]) -> dict[str, Any]:
        strides = operator.builtinOptions.strideH, operator.builtinOptions.strideW
        extents, output_extents = (np.array(self.shapes[item[0]][1:3]) for item in (operator.inputs, operator.outputs))
        totals = np.maximum((output_extents - 1) * strides + sizes - extents, 0)
        return {"kernel_shape": sizes, "strides": strides, "pads": np.hstack([totals // 2, -(-totals // 2)]).tolist()}

    def _get_channels_last(self, index: int) -> str:
        name = self.values[index]
        return self._add_node("Transpose", name, perm=CHANNELS_LAST) if len(self.shapes[index]) == 4 else name

    def _add_node(self, op_type: str, *operands: Any, **attributes: Any) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(np.asarray(operand), f"constant{len(self.constants)}"))
            names.append(operand if isinstance(operand, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(op_type, names, [f"tensor{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]


def _permute_to_channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(shape[axis] for axis in CHANNELS_FIRST) if len(shape) == 4 else shape


def pack_ncnn_model(graph: str, weights: bytes) -> bytes:
    """Returns a reproducible ZIP archive of ncnn's two files."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.param"), graph)
        archive.writestr(zipfile.ZipInfo("model.bin"), weights)
    return content.getvalue()


def convert_to_ncnn(onnx_model: bytes) -> bytes:
    """Runs the executable in the pnnx wheel. Importing that package would need PyTorch."""
    if not (package := importlib.util.find_spec("pnnx")):
        raise UnimplementedError("ncnn's converter is missing: pip install --no-deps pnnx")

    def run_converter(directory: Path) -> None:
        with tempfile.TemporaryDirectory() as name:
            Path(name, "model.onnx").write_bytes(onnx_model)
            command = [Path(package.origin).with_name("pnnx"), "model.onnx", "fp16=0"]
            if (process := subprocess.run(command, cwd=name, capture_output=True, text=True)).returncode:
                raise UnimplementedError(f"pnnx ended with status {process.returncode}: {process.stderr[-200:]}")
            for file_name in ("model.pnnx.param", "model.ncnn.param", "model.ncnn.bin"):
                (directory / file_name).write_bytes(Path(name, file_name).read_bytes())

    directory = ensure_cached_directory("ncnn-model", onnx_model, run_converter)
    graph = _convert_channel_pads(*((directory / f"model.{name}.param").read_text() for name in ("ncnn", "pnnx")))
    return pack_ncnn_model(graph, (directory / "model.ncnn.bin").read_bytes())


def _convert_channel_pads(ncnn_graph: str, pnnx_graph: str) -> str:
    """pnnx leaves the padding of channels as an unknown layer, without its parameters."""
    for name, before, after in re.findall(r"^Pad +(\S+) .* pads=\(0,(\d+),0,0,0,(\d+),0,0\)", pnnx_graph, re.M):
        ncnn_graph = re.sub(rf"^Pad( +{name} .*)", rf"Padding\1 7={before} 8={after}", ncnn_graph, flags=re.M)
    return ncnn_graph
