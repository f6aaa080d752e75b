"""Small ONNX models with dynamic axes, and inputs for them."""

from dataclasses import dataclass, field

import numpy as np

from tests.importers.onnx_files import write_onnx

SIZES = [1, 1, 2, 3, 5, 7, 13, 16, 17, 31, 53, 67]


@dataclass
class Case:
    """`draw_shapes` maps three random sizes to the shape of each input. The first size, the batch, may be 0."""

    text: str
    draw_shapes: object
    constants: dict = field(default_factory=dict)
    tolerance: float = 2e-5

    def write_model(self, directory):
        return write_onnx(directory / "model.onnx", self.text, **self.constants)

    def draw_inputs(self, model, rng, batch):
        shapes = self.draw_shapes(batch, *rng.choice(SIZES, 2).tolist())
        return [
            rng.standard_normal(shape, np.float32) if info.data_type.is_float else rng.integers(0, 9, shape, info.dtype)
            for shape, info in zip(shapes, model.inputs.values(), strict=True)
        ]


def make_weights(*shape):
    return np.random.default_rng(0).integers(-127, 128, shape, np.int8)


CASES = {
    "encoder": Case(
        """(int64[B,S] ids, float[B,S] mask) => (float[B,S,16] y, float[B,16] first) {
        shape = Shape(ids) length = Gather(shape, one) positions = Range(zero, length, one)
        e = Gather(words, ids) p = Gather(table, positions) x = Add(e, p) n = LayerNormalization(x, gamma, beta)
        q = MatMul(n, w) heads = Concat<axis=0>(shape, head_shape) r = Reshape(q, heads)
        t = Transpose<perm=[0,2,1,3]>(r) k = Transpose<perm=[0,2,3,1]>(r) s = MatMul(t, k)
        m = Unsqueeze(mask, mask_axes) masked = Add(s, m) a = Softmax(masked) c = MatMul(a, t)
        u = Transpose<perm=[0,2,1,3]>(c) v = Reshape(u, merged) o = MatMul(v, w) y = Add(o, x)
        first = Gather<axis=1>(y, zero) }""",
        lambda batch, length, _: [(batch, length)] * 2,
        {
            "zero": 0,
            "one": 1,
            "head_shape": [2, 8],
            "mask_axes": [1, 2],
            "merged": [0, 0, 16],
            "words": (9, 16),
            "table": (80, 16),
            "gamma": (16,),
            "beta": (16,),
            "w": (16, 16),
        },
    ),
    "cache": Case(
        """(float[2,P,4] past, float[2,S,4] x) => (float[2,T,4] present, float[2,S,T] y, float[S,T] mask,
        int64[3] shape, float[2,U,4] padded, float[2,4] sums, float[2,T,4] prefixes) {
        present = Concat<axis=1>(past, x) k = Transpose<perm=[0,2,1]>(present) s = MatMul(x, k)
        shape = Shape(s) total = Gather(shape, two) count = Cast<to=1>(total) y = Div(s, count)
        sizes = Slice(shape, one, end) ones = ConstantOfShape<value=float[1]{1}>(sizes) mask = Trilu(ones)
        strided = Slice(present, one, end, one, step) padded = Pad(strided, pads)
        sums = ReduceSum<keepdims=0>(past, one) prefixes = CumSum(present, axis) }""",
        lambda batch, past, length: [(2, past * batch, 4), (2, length, 4)],
        {"axis": 1, "two": 2, "one": [1], "end": [2**63 - 1], "step": [2], "pads": [0, 2, 0, 0, 1, 0]},
    ),
    "image": Case(
        """(float[N,3,H,W] x) => (float[N,2,A,B] y, float[N,8,C,D] pooled) {
        a = Conv<strides=[2,2], auto_pad="SAME_UPPER">(x, stem, bias) b = Relu(a)
        c = Conv<group=8, pads=[1,2,1,2]>(b, depthwise) g = GlobalAveragePool(c) d = Conv(c, pointwise) e = Mul(d, g)
        f = Conv<pads=[1,1,1,1]>(e, dense) h = Add(f, b)
        pooled = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(h)
        up = Resize<mode="nearest">(pooled, , scales) y = ConvTranspose<strides=[2,2]>(up, transposed) }""",
        lambda batch, height, width: [(batch, 3, height, 3 * width)],
        {
            "stem": (8, 3, 3, 3),
            "bias": (8,),
            "depthwise": (8, 1, 3, 5),
            "pointwise": (8, 8, 1, 1),
            "dense": (8, 8, 3, 3),
            "scales": np.float32([1, 1, 2, 3]),
            "transposed": (8, 2, 2, 2),
        },
    ),
    "sampling": Case(
        """(float[N,2,H,W] x, float[N,2,A,B] like) => (blended, nearest, last, means) {
        sizes = Shape(like) blended = Resize<mode="linear">(x, , , sizes)
        nearest = Resize<mode="nearest", coordinate_transformation_mode="asymmetric">(x, , scales)
        means = AveragePool<kernel_shape=[3,3], strides=[1,2], pads=[1,1,1,1], ceil_mode=1>(x)
        last = ArgMax<axis=3, select_last_index=1>(x) }""",
        lambda batch, first, second: [(batch, 2, first, second), (batch, 2, second + 1, first)],
        {"scales": np.float32([1, 1, 1.5, 2.25])},
    ),
    "quantized": Case(
        """(uint8[N,4,6,W] x) => (uint8[N,8,6,W] y, int64[N,6,W] labels) {
        y = QLinearConv<pads=[1,1,1,1]>(x, scale, offset, w, scale, zero, result_scale, offset)
        f = Cast<to=1>(x) t = Transpose<perm=[0,2,3,1]>(f) labels = ArgMax<axis=3, keepdims=0>(t) }""",
        lambda batch, width, _: [(batch, 4, 6, width)],
        {
            "scale": np.float32(0.1),
            "result_scale": np.float32(0.3),
            "offset": np.uint8(4),
            "zero": np.int8(0),
            "w": make_weights(8, 4, 3, 3),
        },
    ),
}
