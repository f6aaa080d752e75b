"""Operators along dynamic axes, which one program must run for all shapes."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tvmnn as nn
from tests.dynamic.cases import make_weights
from tests.dynamic.test_shapes import assert_results_match, guard_pages  # noqa: F401 (a fixture)
from tests.importers.onnx_files import write_onnx
from tests.importers.test_tflite_subgraphs import SubgraphWriter
from tests.peers import run_onnxruntime
from tvmnn.benchmark.peers import create_litert_runner

FLOATS, INTEGERS = nn.TensorInfo([1], nn.DataType.FLOAT32), nn.TensorInfo([1], nn.DataType.SIGNED32)


class DynamicWriter(SubgraphWriter):
    def add_dynamic_input(self, *signature):
        index = self.add_input(FLOATS.with_shape(map(abs, signature)))
        self.graph.tensors[index].shapeSignature = signature
        return index

    def add_array(self, array):
        return self.add_tensor(nn.TensorInfo(array.shape, nn.DataType.of(array.dtype)), array)

    def add_integers(self, values):
        return self.add_array(np.array(values, np.int32))

    def read_size(self, x, axis):
        shape = self.apply_operator("SHAPE", x, options=schema.ShapeOptionsT(schema.TensorType.INT32), output=INTEGERS)
        limits, options = map(self.add_integers, ([axis], [axis + 1], [1])), schema.StridedSliceOptionsT()
        options.shrinkAxisMask = 1
        return self.apply_operator("STRIDED_SLICE", shape, *limits, options=options, output=INTEGERS)

    def pack_sizes(self, *sizes):
        return self.apply_operator("PACK", *sizes, options=schema.PackOptionsT(len(sizes)), output=INTEGERS)


def assert_one_program_matches(path, run_peer, shape_sets):
    model, generator = nn.load(path, threads=2), np.random.default_rng(0)
    for shapes in shape_sets:
        assert model.find_fallback_reason(dict(zip(model.inputs, shapes, strict=True))) is None
        inputs = [generator.standard_normal(shape, np.float32) for shape in shapes]
        assert_results_match(model.run(*inputs), run_peer(path, inputs), 1e-5)
    return model


def run_litert(path, inputs):
    return create_litert_runner(path, inputs, 1, reference=True).run_and_copy()


def test_cumulative_sums_and_cropping(guard_pages, tmp_path):  # noqa: F811
    text = """(float[N,L] x) => (rows, columns, suffixes, cropped) {
        rows = CumSum(x, one) columns = CumSum(x, zero) suffixes = CumSum<exclusive=1, reverse=1>(x, one)
        cropped = Pad(x, pads) }"""
    path = write_onnx(tmp_path / "m.onnx", text, zero=0, one=1, pads=[0, -1, 0, 2])
    assert_one_program_matches(path, run_onnxruntime, [[(1, 2)], [(7, 3)], [(3, 37)], [(13, 5001)]])


def test_single_row_kernel_shares_weights(guard_pages, tmp_path):  # noqa: F811
    text = """(float[B,S,200] x, float[B,S,101] skip) => (y) {
        product = MatMul(x, w) biased = Add(product, bias) y = Add(biased, skip) }"""
    path = write_onnx(tmp_path / "m.onnx", text, w=(200, 101), bias=(101,))
    sizes = [(1, 1), (1, 2), (3, 1), (1, 49), (1, 1)]
    model = assert_one_program_matches(path, run_onnxruntime, [[(*size, 200), (*size, 101)] for size in sizes])
    assert model.run(np.ones((0, 1, 200), np.float32), np.ones((0, 1, 101), np.float32))[0].shape == (0, 1, 101)
    (program,) = nn.compile_model(path, tmp_path / "m.tvmnn", threads=2)
    assert len(program.launches) == 2
    assert len(program.constants) < 1.5 * 200 * 101 * 4


def test_quantized_rows(guard_pages, tmp_path):  # noqa: F811
    text = "(uint8[N,70] x) => (y) { y = QLinearMatMul(x, scale, offset, w, scale, zero, result_scale, offset) }"
    scales = {"scale": np.float32(0.1), "result_scale": np.float32(9), "offset": np.uint8(99), "zero": np.int8(0)}
    path = write_onnx(tmp_path / "m.onnx", text, w=(weights := make_weights(70, 52)), **scales)
    model, generator = nn.load(path, threads=1), np.random.default_rng(0)
    for row_count in (1, 2, 53):
        assert model.find_fallback_reason((row_count, 70)) is None
        x = generator.integers(0, 256, (row_count, 70), np.uint8)
        # ONNX Runtime saturates the sums of uint8 by int8 products on AVX2.
        expected = np.rint((x.astype(int) - 99) @ weights * (0.1 * 0.1 / 9) + 99).clip(0, 255).astype(np.uint8)
        assert_results_match(model.run(x), [expected], 0)


def test_matrix_vector_products(guard_pages, tmp_path):  # noqa: F811
    text = (
        """(float[B,N,K] x, float[B,K,M] w, float[M] bias) => (y) { product = MatMul(x, w) y = Add(product, bias) }"""
    )
    sizes = [(1, 1, 1, 1), (2, 1, 7, 67), (1, 1, 300, 3), (2, 5, 67, 1), (1, 9, 3, 1), (3, 1, 9, 1), (2, 6, 5, 19)]
    shape_sets = [[(b, n, k), (b, k, m), (m,)] for b, n, k, m in sizes]
    assert_one_program_matches(write_onnx(tmp_path / "m.onnx", text), run_onnxruntime, shape_sets)


def test_transposed_blocks(guard_pages, tmp_path):  # noqa: F811
    text = """(float[B,N,M] x) => (swapped, reversed) {
        swapped = Transpose<perm=[0,2,1]>(x) negated = Neg(x) reversed = Transpose(negated) }"""
    shapes = [(1, 8, 8), (2, 3, 37), (2, 37, 3), (17, 9, 19), (1, 301, 203)]
    assert_one_program_matches(write_onnx(tmp_path / "m.onnx", text), run_onnxruntime, [[shape] for shape in shapes])


def test_tiles_of_several_rows(guard_pages, tmp_path):  # noqa: F811
    text = """(float[N,16,H,W] x) => (maxima, means, upsampled) {
        maxima = MaxPool<kernel_shape=[9,9], pads=[4,4,4,4]>(x)
        means = AveragePool<kernel_shape=[7,5], pads=[3,2,3,2], count_include_pad=1>(x)
        upsampled = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w) }"""
    path = write_onnx(tmp_path / "m.onnx", text, w=(16, 8, 4, 4))
    assert_one_program_matches(path, run_onnxruntime, [[(1, 16, 1, 1)], [(2, 16, 7, 29)], [(1, 16, 19, 53)]])


def test_tflite_shape_arithmetic(tmp_path):
    writer = DynamicWriter()
    x, y = writer.add_dynamic_input(-1, -1, 6), writer.add_dynamic_input(-1, -1, 6)
    batch, length = writer.read_size(x, 0), writer.read_size(y, 1)
    doubled = writer.apply_operator("MUL", length, writer.add_integers(2), output=INTEGERS)
    total = writer.apply_operator("ADD", x, y)
    heads = writer.apply_operator("RESHAPE", total, writer.pack_sizes(batch, doubled, writer.add_integers(3)))
    scores = writer.apply_operator("BATCH_MATMUL", x, y, options=schema.BatchMatMulOptionsT(adjY=True))
    joined = writer.apply_operator("CONCATENATION", x, y, options=schema.ConcatenationOptionsT(2))
    last = writer.apply_operator("SUB", length, writer.add_integers(1), output=INTEGERS)
    begin, options = writer.pack_sizes(writer.add_integers(0), last), schema.StridedSliceOptionsT(1, 1, 0, 0, 2)
    last_rows = writer.apply_operator("STRIDED_SLICE", y, begin, begin, writer.add_integers([1, 1]), options=options)
    filled = writer.apply_operator("FILL", writer.pack_sizes(batch, length), writer.add_array(np.array(2, np.float32)))
    writer.graph.outputs = [heads, scores, joined, last_rows, filled, doubled]
    shape_sets = [[shape] * 2 for shape in ((1, 1, 6), (2, 5, 6), (3, 17, 6))]
    assert_one_program_matches(writer.write_model(tmp_path), run_litert, shape_sets)


def test_tflite_batch_runs_static_kernels_per_image(tmp_path):
    """Keras reads the batch size at run time, as in `Reshape`."""
    writer = DynamicWriter()
    x = writer.apply_operator("SUB", writer.add_dynamic_input(-1, 4, 4, 3), writer.add_dynamic_input(-1, 4, 4, 3))
    weights = np.random.default_rng(0).standard_normal((8, 3, 3, 3), np.float32)
    operands, options = map(writer.add_array, (weights, np.ones(8, np.float32))), schema.Conv2DOptionsT(0, 1, 1)
    image = writer.apply_operator("CONV_2D", x, *operands, options=options)
    writer.apply_operator("RESHAPE", image, writer.pack_sizes(writer.read_size(image, 0), writer.add_integers(128)))
    path = writer.write_model(tmp_path)
    assert_one_program_matches(path, run_litert, [[(batch, 4, 4, 3)] * 2 for batch in (1, 3)])
    assert nn.compile_model(path, tmp_path / "m.tvmnn", threads=2)[0].is_per_image


def test_shape_must_be_a_sequence(tmp_path):
    with pytest.raises(nn.InvalidArgumentError, match="shape of 'x' must be a sequence, got 5"):
        nn.load(write_onnx(tmp_path / "m.onnx", "(float[N] x) => (y) { y = Relu(x) }"), shapes=5)
