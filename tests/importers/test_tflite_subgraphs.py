"""TFLite's control flow, resource variables signatures and complex tensors, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tvmnn as nn
from tests.peers import run_litert
from tvmnn.benchmark.tflite_writer import TfLiteWriter, pack_model

VECTOR, BOOLEAN = nn.TensorInfo([1], nn.DataType.FLOAT32), nn.TensorInfo([1], nn.DataType.BOOLEAN)


class SubgraphWriter(TfLiteWriter):
    def add_input(self, info=VECTOR):
        self.graph.inputs.append(self.add_tensor(info))
        return self.graph.inputs[-1]

    def add_constant(self, value):
        return self.add_tensor(VECTOR, np.float32([value]))

    def apply_operator(self, name, *inputs, options=None, output=VECTOR):
        return self.add_operator(name, inputs, [output], options).outputs[0]

    def add_handle(self, name):
        handle = self.apply_operator("VAR_HANDLE", options=schema.VarHandleOptionsT("", name))
        self.graph.tensors[handle].type = schema.TensorType.RESOURCE
        return handle

    def read_variable(self, name):
        return self.apply_operator("READ_VARIABLE", self.add_handle(name))

    def assign_variable(self, name, value):
        self.add_operator("ASSIGN_VARIABLE", [self.add_handle(name), value], [])

    def add_signature(self, key, input_names):
        inputs = [schema.TensorMapT(*pair) for pair in zip(input_names, self.graph.inputs, strict=True)]
        outputs = [schema.TensorMapT("result", self.graph.outputs[0])]
        signature = schema.SignatureDefT(inputs, outputs, key, len(self.model.subgraphs) - 1)
        self.model.signatureDefs = [*(self.model.signatureDefs or []), signature]

    def write_model(self, directory):
        (directory / "m.tflite").write_bytes(pack_model(self.model))
        return directory / "m.tflite"


def assert_runs_match_litert(model, path, values):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for x in np.float32(values)[:, None]:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        expected = [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
        np.testing.assert_allclose(model.run(x), expected, 1e-6, strict=True)


def test_control_flow_with_variables(tmp_path):
    """A loop multiplies x by the variable `factor` until it reaches 100. A branch in it adds to the variable `sum`."""
    writer = SubgraphWriter()
    x = writer.add_input()
    writer.add_operator("CALL_ONCE", [], [], schema.CallOnceOptionsT(1))
    loop = writer.add_operator("WHILE", [x, writer.read_variable("factor")], [VECTOR] * 2, schema.WhileOptionsT(2, 3))
    writer.graph.outputs = [loop.outputs[0], writer.read_variable("sum")]

    writer.add_subgraph()
    writer.assign_variable("sum", writer.add_constant(7))
    writer.assign_variable("factor", writer.add_constant(3))

    writer.add_subgraph()
    x, _ = writer.add_input(), writer.add_input()
    writer.apply_operator("LESS", x, writer.add_constant(100), output=BOOLEAN)

    writer.add_subgraph()
    x, factor = writer.add_input(), writer.add_input()
    is_large = writer.apply_operator("GREATER", x, writer.add_constant(10), output=BOOLEAN)
    selected = writer.apply_operator("IF", is_large, x, options=schema.IfOptionsT(4, 5))
    writer.graph.outputs = [writer.apply_operator("MUL", selected, factor, options=schema.MulOptionsT()), factor]

    writer.add_subgraph()
    x = writer.add_input()
    writer.assign_variable("sum", writer.apply_operator("ADD", x, writer.read_variable("sum")))
    writer.apply_operator("ABS", x)

    writer.add_subgraph()
    writer.apply_operator("SQUARE", writer.add_input())

    model = nn.load(path := writer.write_model(tmp_path))
    assert len(model.specialize().inputs) == 3  # x, whether it is initialized, and `sum`.
    assert_runs_match_litert(model, path, [1.5, 200, 11, 0.5])
    model.reset_state()
    assert_runs_match_litert(model, path, [12, 2])


def test_signatures(tmp_path):
    writer = SubgraphWriter()
    writer.apply_operator("NEG", writer.add_input())
    writer.add_signature("negate", ["value"])
    writer.add_subgraph()
    writer.apply_operator("SUB", writer.add_input(), writer.add_input())
    writer.add_signature("serving_default", ["left", "right"])
    path, one, five = writer.write_model(tmp_path), np.float32([1]), np.float32([5])

    model = nn.load(path, shapes={"left": [1]})
    assert model.signature_keys == ["negate", "serving_default"]
    assert model.run(right=one, left=five) == model.run({"t0": five, "right": one}) == [4]
    with pytest.raises(nn.InvalidArgumentError, match="'t0' was given twice"):
        model.run(t0=one, left=five)
    with pytest.raises(nn.InvalidArgumentError, match=r"no input 'value', only 't0' \('left'\)"):
        model.run(value=one)
    with pytest.raises(nn.InvalidArgumentError, match="no signature 'encode', only 'negate', 'serving_default'"):
        nn.load(path, signature_key="encode")

    nn.compile_model(path, tmp_path / "m.tvmnn", signature_key="negate")
    assert nn.load(path, signature_key="negate").run(value=five) == nn.load(tmp_path / "m.tvmnn").run(five) == [-5]
    assert nn.load(tmp_path / "m.tvmnn", "CpuRef").run(value=five) == [-5]
    assert nn.load(tmp_path / "m.tvmnn", signature_key="serving_default").run(five, one) == [4]


def test_one_error_lists_everything_unsupported(tmp_path):
    writer = SubgraphWriter()
    x, condition = writer.add_input(), writer.add_input(BOOLEAN)
    x = writer.apply_operator("HASHTABLE_SIZE", x)
    x = writer.apply_operator("ADD", x, x, options=schema.AddOptionsT(schema.ActivationFunctionType.SIGN_BIT))
    x = writer.apply_operator("MUL", x, writer.read_variable("missing"))
    writer.apply_operator("IF", condition, x, options=schema.IfOptionsT(1, 1))
    writer.add_subgraph()
    writer.apply_operator("Mine", writer.add_input())
    with pytest.raises(nn.UnimplementedError, match=r"HASHTABLE_SIZE; custom Mine; ADD .*SIGN_BIT.*no initial value"):
        nn.load(writer.write_model(tmp_path))


def test_recursive_subgraph_rejected(tmp_path):
    writer = SubgraphWriter()
    condition = writer.add_input(BOOLEAN)
    writer.apply_operator("IF", condition, condition, options=schema.IfOptionsT(0, 0), output=BOOLEAN)
    with pytest.raises(nn.UnimplementedError, match="levels of subgraph"):
        nn.load(writer.write_model(tmp_path))


def test_complex_operators(tmp_path):
    writer, complex_indices = SubgraphWriter(), []

    def apply_complex(name, *inputs, options=None):
        complex_indices.append(writer.apply_operator(name, *inputs, options=options))
        return complex_indices[-1]

    def add_sizes(*sizes):
        return writer.add_tensor(nn.TensorInfo([len(sizes)], nn.DataType.SIGNED32), np.int32(sizes))

    x = writer.add_input(VECTOR.with_shape([2, 5, 6]))
    spectrum = apply_complex("RESHAPE", apply_complex("RFFT2D", x, add_sizes(4, 8)), add_sizes(8, 5))
    square = apply_complex("MUL", spectrum, spectrum, options=schema.MulOptionsT())
    row_spectrum = apply_complex("RFFT2D", writer.apply_operator("RESHAPE", x, add_sizes(3, 1, 20)), add_sizes(1, 16))
    operands = {"REAL": square, "IMAG": spectrum, "COMPLEX_ABS": row_spectrum, "CAST": apply_complex("CAST", x)}
    writer.graph.outputs = [writer.apply_operator(name, operand) for name, operand in operands.items()]
    for index in complex_indices:
        writer.graph.tensors[index].type = schema.TensorType.COMPLEX64
    path, array = writer.write_model(tmp_path), np.random.default_rng(0).random((2, 5, 6), np.float32)
    for actual, expected in zip(nn.load(path).run(array), run_litert(path, [array], reference=True), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max(), strict=True)

    writer.apply_operator("NEG", spectrum)
    with pytest.raises(nn.UnimplementedError, match=r"NEG \(tensors of type COMPLEX64"):
        nn.load(writer.write_model(tmp_path))
