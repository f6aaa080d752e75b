"""A NaN, an infinity or an outlier affects only the outputs of a contraction whose receptive field contains it."""

import numpy as np
import pytest

import tvmnn as nn
from tests.graphs import apply_layer, build_with_knobs, evaluate_function, make_input, make_weights
from tests.schedules.harness import copy_with_guard_pages
from tvmnn.hardware.target import Platform
from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.values import make_constant
from tvmnn.remote.open_device import open_device

OUTLIERS = [np.nan, np.inf, -np.inf, 3e38, -1e30, 1e9, 1e5]


class Convolution:
    """A compiled convolution, and its float64 oracle."""

    def __init__(self, shape, kernel, strides=(1, 1), pads=((1, 1), (1, 1)), dilations=(1, 1), **options):
        self.kernel, self.strides, self.pads, self.dilations = kernel, strides, pads, dilations
        self.is_constant, threads = options.pop("is_constant", True), options.pop("threads", 1)
        operands = [make_input(*shape), make_constant(kernel) if self.is_constant else make_input(*kernel.shape)]
        result = builder.convolve(operands, strides, dilations, pads, builder.FLOAT)
        graph, self.output_shape = Graph.trace(operands[: 2 - self.is_constant], [result]), result.shape
        knobs = options | ({"threaded": True} if threads > 1 else {})
        self.device = open_device(nn.Backend.CPU_ACC)
        program = build_with_knobs(graph, Platform(nn.Backend.CPU_ACC, nn.host_target(), threads), knobs)
        self.executable = self.device.load(program)

    def run_kernel(self, image):
        arrays = [*[image, self.kernel][: 2 - self.is_constant], np.full(self.output_shape, 77, np.float32)]
        arrays = [copy_with_guard_pages(array, at_end=True) for array in arrays]
        self.executable.bind([self.device.wrap(array) for array in arrays])()
        return arrays[-1]

    def compute_expected(self, image, kernel):
        padded = np.pad(image.astype(np.float64), [(0, 0), *self.pads, (0, 0)])
        extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel.shape[1:3], self.dilations, strict=True)]
        windows = np.lib.stride_tricks.sliding_window_view(padded, extents, (1, 2))
        windows = windows[:, :: self.strides[0], :: self.strides[1], :, :: self.dilations[0], :: self.dilations[1]]
        if kernel.shape[3] == 1:
            return np.einsum("nyxcij,cij->nyxc", windows, kernel[..., 0])
        return np.einsum("nyxdij,cijd->nyxc", windows, kernel)

    def check_output(self, image):
        """Each output's tolerance depends on its own receptive field, and on the typical output."""
        actual, expected = self.run_kernel(image), self.compute_expected(image, self.kernel)
        is_finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
        bound = self.compute_expected(np.abs(image), np.abs(self.kernel))[is_finite]
        error = np.abs(actual[is_finite] - expected[is_finite])
        assert (error <= 1e-5 * (bound + np.median(bound))).all(), error.max()

    def check_outliers(self, image):
        """Injects an outlier at each pixel, in one channel or in all channels."""
        self.check_output(image)
        for index, pixel in enumerate(np.ndindex(image.shape[:3])):
            modified, value = image.copy(), OUTLIERS[index % len(OUTLIERS)]
            is_all_channels = index % 3 == 0 and value != 3e38  # A sum of several would overflow.
            modified[pixel][slice(None) if is_all_channels else index % image.shape[3]] = value
            self.check_output(modified)


def make_image(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def make_kernel(*shape):
    return make_weights(*shape).array.clip(-0.5, 0.5)


@pytest.mark.parametrize(
    ("shape", "channels", "window", "strides", "padding", "side", "threads"),
    [
        ((1, 11, 13, 16), 24, (3, 3), (1, 1), 1, 4, 1),
        ((2, 10, 9, 12), 37, (3, 3), (1, 1), 0, 3, 2),
        ((1, 4, 4, 8), 128, (3, 3), (1, 1), 1, 4, 2),
        ((1, 9, 8, 4), 8, (3, 3), (1, 1), 2, 2, 2),
        ((1, 9, 10, 8), 16, (5, 5), (1, 1), 2, 2, 1),
        ((1, 17, 15, 8), 16, (3, 3), (2, 2), 1, 4, 2),
        ((1, 13, 12, 8), 16, (5, 4), (2, 1), 1, 3, 1),
        ((1, 5, 14, 8), 16, (1, 3), (1, 1), 1, 4, 1),
    ],
)
def test_winograd_input_outliers(shape, channels, window, strides, padding, side, threads):
    kernel, pads = make_kernel(channels, *window, shape[3]), ((padding, padding),) * 2
    convolution = Convolution(shape, kernel, strides, pads, winograd=side, threads=threads)
    convolution.check_outliers(make_image(shape))
    convolution.check_outliers(make_image(shape) * np.float32(1e-12))
    convolution.check_output(make_image(shape) * np.float32(1e25))
    impulse = np.zeros(shape, np.float32)
    impulse[0, 2, 2, 1] = 1
    np.testing.assert_array_equal(
        convolution.run_kernel(impulse) != 0, convolution.compute_expected(impulse, kernel) != 0
    )


@pytest.mark.parametrize(
    ("shape", "channels", "strides", "side", "threads"),
    [((1, 7, 7, 160), 64, (1, 1), 4, 2), ((2, 9, 11, 16), 37, (2, 2), 3, 1), ((1, 6, 5, 48), 20, (1, 1), 2, 2)],
)
def test_winograd_with_weights_transformed_at_run_time(shape, channels, strides, side, threads):
    kernel = make_kernel(channels, 3, 3, shape[3])
    convolution = Convolution(shape, kernel, strides, winograd=side, transforms_weights=True, threads=threads)
    convolution.check_outliers(make_image(shape))


def test_winograd_keeps_ordinary_activations():
    shape, kernel = (1, 24, 24, 16), make_kernel(16, 3, 3, 16)
    convolution, image = Convolution(shape, kernel, winograd=4), make_image(shape)
    for activations in (image, image.clip(0), (image - 1.5).clip(0), image**3, image + 100, image / 1e9, image * 1e9):
        # A power of two changes no rounding, but this one overflows every tile's energy and selects the direct path.
        scale = np.float32(2.0 ** (80 - np.frexp(np.abs(activations).max())[1]))
        is_direct = convolution.run_kernel(activations) == convolution.run_kernel(activations * scale) / scale
        assert not is_direct.reshape(6, 4, 6, 4, 16).all((1, 3, 4)).any()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e7])
def test_winograd_weight_outliers(value):
    image, kernel = make_image((1, 10, 10, 8)), make_kernel(16, 3, 3, 8)
    image[0, :, ::2, 3], kernel[5, 1, 1, 3] = 0, value
    Convolution(image.shape, kernel, winograd=4).check_output(image)


@pytest.mark.parametrize(
    ("shape", "kernel_shape", "options"),
    [
        ((1, 6, 7, 3), (5, 3, 3, 3), {}),
        ((1, 6, 7, 3), (2, 3, 3, 3), {"strides": (2, 2), "is_constant": False}),
        ((1, 5, 5, 7), (3, 1, 1, 7), {"pads": ((0, 0), (0, 0))}),
        ((1, 6, 7, 11), (11, 3, 3, 1), {}),
        ((1, 3, 7, 11), (11, 5, 5, 1), {"pads": ((2, 2), (2, 2)), "is_constant": False}),
        ((1, 3, 6, 8), (8, 2, 3, 1), {"pads": ((6, 4), (1, 1)), "dilations": (4, 1)}),
    ],
)
def test_direct_and_depthwise_input_outliers(shape, kernel_shape, options):
    Convolution(shape, make_kernel(*kernel_shape), **options).check_outliers(make_image(shape))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("window", "strides"), [((3, 3), (2, 2)), ((5, 4), (3, 2)), ((1, 2), (2, 3))])
def test_transposed_convolution_contains_nan(window, strides, has_bias):
    generator = np.random.default_rng(0)
    image, kernel, bias = (generator.standard_normal(shape, "f4") for shape in [(2, 4, 5, 3), (6, *window, 3), 6])
    image[1, 2, 2, 0] = np.nan
    expected = np.zeros((2, 3 * strides[0] + window[0], 4 * strides[1] + window[1], 6)) + bias * has_bias
    for y, x in np.ndindex(window):
        expected[:, y :: strides[0], x :: strides[1]][:, :4, :5] += np.einsum("nyxd,cd->nyxc", image, kernel[:, y, x])
    parameters = nn.TransposeConvolution2dDescriptor(
        stride_y=strides[0], stride_x=strides[1], bias_enabled=has_bias, data_layout=nn.DataLayout.NHWC
    )
    constants = [make_constant(array) for array in [kernel, bias][: 1 + has_bias]]

    def convolve(x):
        return apply_layer(nn.LayerType.TRANSPOSE_CONVOLUTION2D, parameters, x, *constants)

    np.testing.assert_allclose(evaluate_function(convolve, image, backend="CpuAcc"), expected, atol=1e-5)
