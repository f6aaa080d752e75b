"""Files that depend on LiteRT-specific conventions or on a newer schema."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tvmnn as nn
from tests.importers.tflite_files import VariableTensor, make_options, write_tflite
from tests.peers import run_litert
from tvmnn.benchmark.tflite_writer import TfLiteWriter, pack_model


def make_info(*shape, data_type=nn.DataType.FLOAT32, **quantization):
    return nn.TensorInfo(shape, data_type, **quantization)


def save_and_load(writer, directory):
    (directory / "m.tflite").write_bytes(pack_model(writer.model))
    return nn.load(directory / "m.tflite")


def test_hybrid_uint8_weights_are_signed(tmp_path):
    values = np.int8([[1, -1, 2, -2], [-100, 100, 50, -50]]).view(np.uint8)
    weights = nn.Tensor(make_info(2, 4, data_type=nn.DataType.QASYMM_U8, scale=0.5), values)
    operators, x = [("FULLY_CONNECTED", make_options("FullyConnected"))], np.float32([[1, 1, 0, 1]])
    path = write_tflite(tmp_path / "m.tflite", operators, [make_info(1, 4), weights, None], [make_info(1, 2)])
    np.testing.assert_allclose(nn.load(path).run(x), run_litert(path, [x], reference=True), atol=0.02)


@pytest.mark.parametrize("name", ["FLOOR_MOD", "FLOOR_DIV"])
def test_float_floor_division_is_exact(name, tmp_path):
    path = write_tflite(tmp_path / "m.tflite", [(name, None)], [make_info(4), make_info(4)], [make_info(4)])
    arrays = np.float32([1e7, 1, -7.5, 41]), np.float32([7, 0.1, 2, 41])
    np.testing.assert_array_equal(nn.load(path).run(*arrays), run_litert(path, arrays, reference=True))


@pytest.mark.parametrize(("name", "slot"), [("FILL", 0), ("SCATTER_ND", 2)])
def test_run_time_shape_is_rejected(name, slot, tmp_path):
    shape = make_info(1, data_type=nn.DataType.SIGNED32)
    inputs = [shape, make_info()] if name == "FILL" else [[[1]], make_info(1), shape]
    path = write_tflite(tmp_path / "m.tflite", [(name, None)], inputs, [make_info(3)])
    with pytest.raises(nn.UnimplementedError, match=f"input {slot} depends on the model's inputs"):
        nn.load(path)


def test_int64_pad_value_is_exact(tmp_path):
    info = make_info(1, data_type=nn.DataType.SIGNED64)
    path = write_tflite(tmp_path / "m.tflite", [("PADV2", None)], [info, [[1, 0]], np.int64([2**63 - 1])], [info])
    assert nn.load(path).run(np.int64([1]))[0].tolist() == [2**63 - 1, 1]


@pytest.mark.parametrize("name", ["GATHER", "GATHER_ND"])
def test_negative_index_raises(name, tmp_path):
    inputs = [np.float32([5, 6, 7]), make_info(1, 1, data_type=nn.DataType.SIGNED32)]
    model = nn.load(write_tflite(tmp_path / "m.tflite", [(name, None)], inputs, [make_info(1)]))
    assert model.run(np.int32([[2]]))[0].item() == 7
    with pytest.raises(nn.InvalidArgumentError, match="index -1 "):
        model.run(np.int32([[-1]]))


@pytest.mark.parametrize("feature", ["blockwise", "FullyConnectedOptions"])
def test_newer_schema_is_rejected(feature, tmp_path):
    writer, table = TfLiteWriter(), make_options("FullyConnected")
    writer.graph.inputs = [writer.add_tensor(make_info(1, 64))]
    weights = writer.add_tensor(make_info(2, 64, data_type=nn.DataType.QASYMM_S8), np.full((2, 64), 3, np.int8))
    if feature == "blockwise":
        scales = writer.add_tensor(make_info(2, 2, data_type=nn.DataType.FLOAT16), np.full((2, 2), 0.125, np.float16))
        writer.graph.tensors[weights].quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(scales, -1, 32),
        )
    else:
        table.quantSpec = [1]
    writer.add_operator("FULLY_CONNECTED", [0, weights, -1], [make_info(1, 2)], table)
    with pytest.raises(nn.UnimplementedError, match=feature):
        save_and_load(writer, tmp_path)


def test_state_persists_across_input_shapes(tmp_path):
    rng = np.random.default_rng(0)
    weights, biases = (list(rng.standard_normal(shape, np.float32)) for shape in ((8, 3, 3), (4, 3)))
    state = [VariableTensor(make_info(1, 3), np.zeros((1, 3), np.float32)) for _ in range(2)]
    inputs = [make_info(1, 1, 3), *weights, None, None, None, *biases, None, None, *state]
    operators = [
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", make_options("UnidirectionalSequenceLSTM", fusedActivationFunction=4))
    ]
    model = nn.load(write_tflite(tmp_path / "m.tflite", operators, inputs, [make_info(1, 1, 3)], [1, -1, 3]))
    x = rng.standard_normal((1, 5, 3), np.float32)
    chunks = [model.run(chunk)[0] for chunk in (x[:, :2], x[:, 2:4], x[:, 4:])]
    model.reset_state()
    np.testing.assert_allclose(np.concatenate(chunks, 1), model.run(x)[0], atol=1e-6)


@pytest.mark.parametrize("name", ["MAXIMUM", "MINIMUM"])
def test_elementwise_extremum_of_nan_matches_litert(name, tmp_path):
    path = write_tflite(tmp_path / "m.tflite", [(name, None)], [make_info(3), make_info(3)], [make_info(3)])
    arrays = np.float32([np.nan, 1, 2]), np.float32([1, np.nan, 3])
    np.testing.assert_array_equal(nn.load(path).run(*arrays), run_litert(path, arrays, reference=True))


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
@pytest.mark.parametrize(("name", "expected"), [("REDUCE_MAX", 2), ("REDUCE_MIN", 1)])
def test_reduction_gives_nan_only_if_all_values_are_nan(name, expected, backend, tmp_path):
    operators, x = [(name, make_options("Reducer"))], np.float32([[np.nan] * 33, [np.nan, 1, 2] * 11])
    path = write_tflite(tmp_path / "m.tflite", operators, [make_info(2, 33), [1]], [make_info(2)])
    np.testing.assert_array_equal(nn.load(path, backend).run(x)[0], [np.nan, expected])


def test_state_output_holds_the_updated_value(tmp_path):
    weights, biases = list(np.ones((8, 3, 3), np.float32)), list(np.ones((4, 3), np.float32))
    state = [VariableTensor(make_info(1, 3), np.zeros((1, 3), np.float32)) for _ in range(2)]
    inputs = [make_info(1, 1, 3), *weights, None, None, None, *biases, None, None, *state]
    options = make_options("UnidirectionalSequenceLSTM", fusedActivationFunction=4)
    path = write_tflite(tmp_path / "m.tflite", [("UNIDIRECTIONAL_SEQUENCE_LSTM", options)], inputs, [inputs[0]])
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    (graph,) = model.subgraphs
    graph.outputs = [*graph.outputs, graph.operators[0].inputs[18]]
    path.write_bytes(pack_model(model))
    sequence, hidden_state = nn.load(path).run(np.ones((1, 1, 3), np.float32))
    np.testing.assert_array_equal(hidden_state, sequence[0])


@pytest.mark.parametrize("scales", [[3e-9], np.geomspace(1e-6, 1e4, 200)], ids=["per tensor", "per channel"])
def test_large_hybrid_weights_are_exact(scales, tmp_path):
    rng, scales = np.random.default_rng(0), np.float32(scales)
    values, x = rng.integers(-128, 128, (200, 250), np.int8), rng.standard_normal((1, 250), np.float32)
    quantization = {"scales": scales, "quantization_dim": 0} if len(scales) > 1 else {"scale": scales.item()}
    weights = nn.Tensor(make_info(200, 250, data_type=nn.DataType.QSYMM_S8, **quantization), values)
    operators, bias = [("FULLY_CONNECTED", make_options("FullyConnected"))], np.full(200, 100, np.float32) * scales
    model = nn.load(write_tflite(tmp_path / "m.tflite", operators, [make_info(1, 250), weights, bias], [make_info()]))
    np.testing.assert_allclose(model.run(x)[0] / scales, x.astype(float) @ values.T + 100, atol=0.01)
    assert len(model.specialize().constants) < 3 * values.size or not model.device.platform.target.converts_float16
