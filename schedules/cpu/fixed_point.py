"""Fixed-point requantization of int32 values to 8 bits, for contractions and for pairs of byte tensors."""

import numpy as np
from tvm import tirx

from tvmnn.codegen.cpu.intrinsics import Intrinsics, call_method


def encode_q31(factors: np.ndarray | float) -> np.ndarray:
    """The Q31 multipliers of `factors`, which must be less than 1."""
    return np.asarray(np.minimum(np.rint(factors * 2.0**31), 2**31 - 1))


def scale_to_int16(value: tirx.Expr, multiplier: tirx.Expr, may_overflow: bool) -> tirx.Expr:
    """The rounded product of an int32 and a Q31 `multiplier`. It saturates if `may_overflow`."""
    scaled = call_method(Intrinsics.multiply_q31, "int32", value, multiplier)
    return call_method(Intrinsics.narrow_saturating, "int16", scaled) if may_overflow else scaled.astype("int16")


def narrow_with_offset(scaled: tirx.Expr, offset: int, dtype: str, may_overflow: bool) -> tirx.Expr:
    """The int16 `scaled` plus `offset`, saturated to `dtype`. `may_overflow` is whether that sum can exceed int16."""
    if may_overflow and offset == np.iinfo(dtype).min:  # As after a ReLU. Adding it to bytes takes half the operations.
        stored = call_method(Intrinsics.narrow_saturating, "uint8", scaled).astype(dtype)
        return stored + tirx.const(offset, dtype) if offset else stored
    addend = tirx.const(offset, "int16")
    shifted = call_method(Intrinsics.add_saturating, "int16", scaled, addend) if may_overflow else scaled + addend
    return call_method(Intrinsics.narrow_saturating, dtype, shifted)
