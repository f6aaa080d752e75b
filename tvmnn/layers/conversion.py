"""Type conversions: Cast, Quantize, Dequantize, FakeQuantization, ConvertFp16ToFp32 and ConvertFp32ToFp16."""

from dataclasses import dataclass
from typing import ClassVar

from tvmnn.ir import builder
from tvmnn.ir.scalar_expr import ScalarExpr, encode_value, get_storage_dtype
from tvmnn.ir.shapes import check_argument
from tvmnn.ir.values import Value
from tvmnn.layers.base import ALL_TYPES, REAL_TYPES, BaseDescriptor, Infos, Layer, Values, check_same_type
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.tensors import DataType, Shape, TensorInfo

_QUANTIZED = frozenset(data_type for data_type in DataType if data_type.is_quantized)


class _Conversion(Layer[BaseDescriptor]):
    output_types: ClassVar[frozenset[DataType]]

    def infer_output_shapes(self, parameters: BaseDescriptor, inputs: Infos) -> list[Shape]:
        return [inputs[0].shape]

    def infer_output_infos(self, parameters: BaseDescriptor, inputs: Infos) -> list[TensorInfo]:
        raise InvalidArgumentError(f"the output of {self.name} needs a tensor info")

    def check_types(self, parameters: BaseDescriptor, inputs: Infos, outputs: Infos) -> None:
        check_same_type([TensorInfo((), inputs[0].data_type)], self.data_types)
        check_same_type(outputs, self.output_types)

    def lower_layer(self, parameters: BaseDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        return [builder.convert_value(inputs[0], outputs[0])]


class Quantize(_Conversion):
    output_types = _QUANTIZED


class Dequantize(_Conversion):
    output_types = REAL_TYPES - _QUANTIZED

    def infer_output_infos(self, parameters: BaseDescriptor, inputs: Infos) -> list[TensorInfo]:
        return [TensorInfo(inputs[0].shape, DataType.FLOAT32)]


class _FloatConversion(_Conversion):
    def infer_output_infos(self, parameters: BaseDescriptor, inputs: Infos) -> list[TensorInfo]:
        return [TensorInfo(inputs[0].shape, data_type) for data_type in self.output_types]


class ConvertFp16ToFp32(_FloatConversion):
    data_types, output_types = frozenset([DataType.FLOAT16]), frozenset([DataType.FLOAT32])


class ConvertFp32ToFp16(_FloatConversion):
    data_types, output_types = frozenset([DataType.FLOAT32]), frozenset([DataType.FLOAT16])


@dataclass(slots=True)
class FakeQuantizationDescriptor(BaseDescriptor):
    """The output holds, as floats, the values from 0 to 255 of a quantization that spans `min` to `max`."""

    min: float = -6.0
    max: float = 6.0


class FakeQuantization(Layer[FakeQuantizationDescriptor]):
    data_types = REAL_TYPES - _QUANTIZED

    def infer_output_shapes(self, parameters: FakeQuantizationDescriptor, inputs: Infos) -> list[Shape]:
        low, high = parameters.min, parameters.max
        is_valid = low <= 0 <= high and 1e-30 < high - low < 1e30
        check_argument(is_valid, f"{low} to {high} is not a finite range that holds 0")
        return [inputs[0].shape]

    def lower_layer(self, parameters: FakeQuantizationDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        span = parameters.max - parameters.min
        info = TensorInfo((), DataType.QASYMM_U8, span / 255, int(-parameters.min * 255 / span))
        return [builder.map_elementwise(lambda x: encode_value(x, info).cast("float32"), inputs[0], like=outputs[0])]


class Cast(_Conversion):
    """Converts stored values as C does, ignoring quantization. Floats are truncated toward zero."""

    data_types = output_types = ALL_TYPES

    def lower_layer(self, parameters: BaseDescriptor, inputs: Values, outputs: Infos) -> list[Value]:
        source, result = inputs[0].info, outputs[0]
        value = ScalarExpr.operand(0, get_storage_dtype(source))
        if source.data_type.is_float or result.data_type.is_float:
            value = value.cast("float32")
        if source.data_type.is_float and result.is_quantized():
            value = value.cast("int32")
        value = value.cast(result.data_type.storage).cast(get_storage_dtype(result))
        return [builder.map_stored(value, inputs, result)]
