"""ONNX's Resize of a tensor with symbolic sizes."""

from dataclasses import replace
from fractions import Fraction

from tvmnn.importers.onnx.operands import require_float
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.operator import Converter, apply_layer
from tvmnn.ir import builder
from tvmnn.ir.array_builder import Function, compute_elementwise, make_axis_indices
from tvmnn.ir.scalar_expr import Op, ScalarExpr
from tvmnn.ir.size_builder import make_size_tensor
from tvmnn.ir.values import Value
from tvmnn.layers import LayerType, ResizeDescriptor
from tvmnn.layers.base import get_layer_producer
from tvmnn.support.sizes import SymbolicSizeError, is_symbolic, require_equal, require_nonnegative
from tvmnn.tensors import DataType, Shape

_COORDINATE_MODES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS: dict[str, Function] = {
    "round_prefer_floor": lambda coordinate: (coordinate - 0.5).apply_op(Op.CEIL),
    "round_prefer_ceil": lambda coordinate: (coordinate + 0.5).apply_op(Op.FLOOR),
    "floor": lambda coordinate: coordinate.apply_op(Op.FLOOR),
    "ceil": lambda coordinate: coordinate.apply_op(Op.CEIL),
}
#: An output size is a float32 product, which is exact below this.
_MAX_EXACT_PRODUCT = 2**24
_MAX_SCALE_NUMERATOR = 2**10


def resize_symbolic(converter: Converter[OnnxOperator], op: OnnxOperator) -> Value:
    """Samples the last two axes of an image, linearly or at the nearest pixel."""
    x, is_legacy = op[0], op.opset < 11 or op.op_type == "Upsample"
    if len(x.shape) != 4 or "axes" in op.attributes:
        raise SymbolicSizeError(f"the dynamic shape {x.shape} needs rank 4, and no attribute 'axes'")
    target = op.get_constant_list(3) if op.get_optional_input(3) else []
    if not is_symbolic(x.shape[1:], target[1:]) and (result := _resize_static_images(converter, op, target)):
        return result
    for name in ("cubic_coeff_a", "exclude_outside", "extrapolation_value"):
        op.get_attribute(name)  # They do not change the results of these modes.
    op.get_choice("keep_aspect_ratio_policy", "stretch"), op.get_choice("antialias", 0)
    mode = "asymmetric" if is_legacy else op.get_choice("coordinate_transformation_mode", *_COORDINATE_MODES)
    scales = [] if target else op.get_attribute_or_input("scales", 2 - is_legacy)
    rounding = "floor" if is_legacy else op.get_choice("nearest_mode", *_ROUNDINGS)
    rounding = rounding if op.get_choice("mode", "nearest", "linear") == "nearest" else None
    if scales and (scales[:2] != [1, 1] or (is_legacy and min(scales) < 1)):
        raise SymbolicSizeError(f"scales {scales} for the dynamic shape {x.shape}")
    shape = target or list(map(_scale_size, x.shape, scales))
    for axis in (0, 1):
        require_equal(x.shape[axis], shape[axis])
    for size in (*x.shape[2:], *shape[2:]):
        require_nonnegative(size - 1)
    is_repetition = (mode, rounding) == ("asymmetric", "floor") or ("half" in mode and "round" in (rounding or ""))
    if is_repetition and _has_integer_factors(x.shape, shape) and all(scale % 1 == 0 for scale in scales):
        return apply_layer(LayerType.RESIZE, ResizeDescriptor(shape[3], shape[2], half_pixel_centers=True), x)
    image = builder.transpose(x, builder.TO_CHANNELS_LAST)
    for axis in (3, 2):
        coordinates = _compute_coordinates(x.shape[axis], shape[axis], scales[axis] if scales else None, mode)
        image = _sample_axis(image, axis - 1, coordinates, rounding)
    return builder.transpose(image, builder.TO_CHANNELS_FIRST)


def _resize_static_images(converter: Converter[OnnxOperator], op: OnnxOperator, target: list[int]) -> Value | None:
    """With only a dynamic batch, applies the layer that one image would get, if there is one."""
    x, inputs = op[0], list(op.inputs)
    inputs[0] = Value(x.info.with_shape((1, *x.shape[1:])))
    if target:
        require_equal(target[0], x.shape[0])
        inputs[3] = make_size_tensor([1, *target[1:]])
    image = converter(replace(op, inputs=inputs))
    if isinstance(image, Value) and (layer := get_layer_producer(image, LayerType.RESIZE)):
        return apply_layer(LayerType.RESIZE, layer.operation.parameters, x)
    return None


def _scale_size(size: int, scale: float) -> int:
    if (ratio := Fraction(scale)).numerator > _MAX_SCALE_NUMERATOR:
        raise SymbolicSizeError(f"the size {size} times the scale {scale:.7g} is rounded in float32")
    require_nonnegative(_MAX_EXACT_PRODUCT - size * ratio.numerator if ratio.numerator.bit_count() > 1 else 0)
    return size * ratio.numerator // ratio.denominator


def _has_integer_factors(shape: Shape, new_shape: list[int]) -> bool:
    return all(
        new % old == 0 and not is_symbolic(new // old) for old, new in zip(shape[2:], new_shape[2:], strict=True)
    )


def _compute_coordinates(size: int, output_size: int, scale: float | None, mode: str) -> Value:
    """The input coordinate of each output index, in float64."""

    def compute_coordinate(index: ScalarExpr) -> ScalarExpr:
        index, old, new = index.cast("float64"), *(ScalarExpr.constant(n, "float64") for n in (size, output_size))
        factor = new / old if scale is None else scale
        if mode == "align_corners":
            return index * (old - 1) / (new - 1).apply_op(Op.MAXIMUM, 1)
        centered = (index + 0.5) / factor - 0.5
        if mode == "pytorch_half_pixel":
            return new.equals(1).select(0, centered)
        return index / factor if mode == "asymmetric" else centered

    return compute_elementwise(compute_coordinate, make_axis_indices((output_size,), 0), data_type=DataType.FLOAT64)


def _sample_axis(image: Value, axis: int, coordinates: Value, rounding: str | None) -> Value:
    """`Gather` clamps an index past the end."""

    def take_pixels(round_coordinate: Function) -> Value:
        indices = compute_elementwise(
            lambda x: round_coordinate(x).apply_op(Op.MAXIMUM, 0), coordinates, data_type=DataType.SIGNED32
        )
        return builder.take_clamped(image, indices, axis)

    if rounding:
        return take_pixels(lambda x: _ROUNDINGS[rounding](x.cast("float32")))
    require_float(image)
    low, high = take_pixels(_ROUNDINGS["floor"]), take_pixels(lambda x: x.apply_op(Op.FLOOR) + 1)
    fractions = compute_elementwise(lambda x: x - x.apply_op(Op.FLOOR), coordinates, data_type=DataType.FLOAT32)
    weights = builder.reshape(fractions, (*fractions.shape, *[1] * (3 - axis)))
    return compute_elementwise(lambda a, b, weight: weight * b + (1 - weight) * a, low, high, weights)
