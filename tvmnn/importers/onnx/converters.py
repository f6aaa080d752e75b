"""The converter of each ONNX operator. Operators with subgraphs are in `control_flow`."""

from functools import partial

from tvmnn.importers.onnx import (
    arithmetic,
    contractions,
    convolutions,
    fused,
    indexing,
    integer_contractions,
    normalization,
    pooling,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    signals,
    structure,
)
from tvmnn.importers.onnx.float16 import convert_in_float32
from tvmnn.importers.onnx.length_rules import convert_bounded
from tvmnn.importers.onnx.reader import OnnxOperator
from tvmnn.importers.onnx.symbolic import convert_symbolic
from tvmnn.importers.operator import Converter
from tvmnn.ir.values import Value

_TENSOR_MODULES = (arithmetic, contractions, indexing, reductions, signals, structure)
_NEURAL_MODULES = (convolutions, integer_contractions, normalization, pooling, quantized, recurrent, resize, sampling)
_MODULES = (*_TENSOR_MODULES, *_NEURAL_MODULES, fused, random, selection)
CONVERTERS = {name: converter for module in _MODULES for name, converter in module.CONVERTERS.items()}

#: Operators that the `onnx` package defines as functions of other operators.
DEFINED_BY_ONNX = (
    *("Celu", "GeGLU", "Mish", "Selu", "Softsign", "SwiGLU", "Swish", "ThresholdedRelu"),
    *("GroupNormalization", "MeanVarianceNormalization", "RMSNormalization"),
    *("Attention", "CausalConvWithState", "RotaryEmbedding"),
    *("BlackmanWindow", "HammingWindow", "HannWindow"),
    *("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
    *("GroupedMatMul", "LinearAttention", "LogCumSumExp", "Pack", "Unpack"),
    *("AffineGrid", "CenterCropPad", "DynamicQuantizeLinear"),
)


def wrap_converter(op_type: str, unrounded: dict[Value, Value]) -> Converter[OnnxOperator]:
    """Returns the converter of `op_type`, extended to symbolic sizes, float16 and run-time lengths."""
    if op_type in selection.CONVERTERS:
        return CONVERTERS[op_type]
    converter = partial(convert_symbolic, CONVERTERS[op_type])
    return partial(convert_bounded, partial(convert_in_float32, converter, unrounded))
