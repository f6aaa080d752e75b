"""The tolerances for comparing two results of a layer, and random test inputs."""

from collections.abc import Iterable

import numpy as np

from tvmnn.ir.ops.base import BaseOp, PrimitiveOp
from tvmnn.tensors import DataType, TensorInfo

#: Relative to the tensor's maximum magnitude. A narrow float may differ by one ULP, as it is rounded last.
TOLERANCE = {DataType.FLOAT32: 1e-5, DataType.FLOAT16: 1e-3, DataType.BFLOAT16: 8e-3, DataType.FLOAT64: 1e-12}
#: The same, for a layer that may sum in float16.
FLOAT16_SUM_TOLERANCE = 2e-2


def describe_mismatch(
    op: BaseOp, actual: np.ndarray, expected: np.ndarray, slot: int = 0, allows_float16: bool = False
) -> str | None:
    """Describes how `actual` differs from `expected`, or returns None if it is within the tolerance."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"got {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    info, wide_actual, wide_expected = op.outputs[slot], actual.astype(np.float64), expected.astype(np.float64)
    if op.is_exact or not (info.is_quantized() or info.data_type.is_float):
        tolerance = 0.0
    elif info.is_quantized():
        tolerance = 1.0
    else:
        max_magnitude = np.abs(wide_expected[np.isfinite(wide_expected)]).max(initial=0)
        allows_float16 |= isinstance(op, PrimitiveOp) and bool(op.allows_float16)
        tolerance = (FLOAT16_SUM_TOLERANCE if allows_float16 else TOLERANCE[info.data_type]) * max_magnitude
    mismatches = ~np.isclose(wide_actual, wide_expected, rtol=0, atol=tolerance, equal_nan=True)
    if not tolerance and expected.dtype.kind in "iu":  # As floats, large integers would lose their low bits.
        mismatches = actual != expected
    if not mismatches.any():
        return None
    first_index = tuple(map(int, np.argwhere(mismatches)[0]))
    example = f"at {first_index}, got {actual[first_index]}, expected {expected[first_index]}"
    return f"{mismatches.sum()} of {mismatches.size} values differ; {example}"


def make_random_values(info: TensorInfo, generator: np.random.Generator) -> np.ndarray:
    """Integers span their full range. Floats have a nonzero mean, which avoids cancellation in sums."""
    if info.data_type.is_float:
        return (generator.standard_normal(info.shape, np.float32) + np.float32(0.5)).astype(info.dtype)
    if info.data_type is DataType.BOOLEAN:
        return np.asarray(generator.random(info.shape) < 0.5)
    limits = np.iinfo(info.dtype)
    return generator.integers(limits.min, limits.max, info.shape, info.dtype, endpoint=True)


def generate_sample_inputs(infos: Iterable[TensorInfo]) -> list[np.ndarray]:
    """Unquantized integer inputs are usually indices or masks, for which 1 is always valid."""
    generator = np.random.default_rng(0)
    return [
        make_random_values(x, generator) if x.is_quantized() or x.data_type.is_float else np.ones(x.shape, x.dtype)
        for x in infos
    ]


def make_random_constants(op: BaseOp, generator: np.random.Generator) -> dict[int, np.ndarray]:
    """Random values for the constant inputs, by slot. int32 biases are scaled down so that sums do not overflow."""
    constants = {slot: make_random_values(info, generator) for slot, info in enumerate(op.inputs) if info.constant}
    return {slot: values >> 20 if values.dtype == np.int32 else values for slot, values in constants.items()}
