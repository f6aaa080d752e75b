"""Operations that some CPUs have an instruction for.

A tensor expression refers to one with `call_method`. Lowering then calls the method of that name on the family's
subclass, with vectors. The methods here are the portable implementations.
"""

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tvmnn.codegen import vectors
from tvmnn.codegen.cpu.builder import CpuBuilder
from tvmnn.codegen.vectors import call_intrinsic, constant_like, convert_lanes, get_dtype
from tvmnn.hardware.target import CpuTarget

PREFIX = "tvmnn_"
#: Functions that LLVM calls lane by lane.
LIBRARY_FUNCTIONS = (tirx.sin, tirx.cos, tirx.tan, tirx.pow, tirx.Mod)
PACKED_LOAD, PREFETCH, LOOK_UP = f"{PREFIX}word", f"{PREFIX}prefetch", f"{PREFIX}look_up"
SEQUENTIAL = f"{PREFIX}sequential"
TABLE_SIZE = 256
#: Methods that start with this get the accumulator as their last argument. Use them as `accumulator + dot`.
DOT = "dot_"


def call_method(method: Callable[..., tirx.Expr], dtype: str, *arguments: tirx.Expr) -> tirx.Expr:
    return tirx.call_pure_extern(dtype, PREFIX + method.__name__, *arguments)


def load_packed_lane(dtype: str, bounds: Sequence[tirx.Expr], lane_index: tirx.Expr | int = 0) -> tirx.Expr:
    """Loads the elements from `bounds[0]` through `bounds[1]` as lanes of `dtype`, and returns lane `lane_index`."""
    return tirx.call_pure_extern(dtype, PACKED_LOAD, *bounds, lane_index)


def look_up_byte(first: tirx.Expr, last: tirx.Expr, byte: tirx.Expr) -> tirx.Expr:
    """The entry at index `byte` in the table of `TABLE_SIZE` bytes that spans `first` through `last`."""
    return tirx.call_pure_extern(first.ty.dtype, LOOK_UP, first, last, byte)


def attach_prefetch(value: tirx.Expr, elements: Sequence[tirx.Expr]) -> tirx.Expr:
    """Returns `value`, and prefetches `elements`, which may be out of bounds, into the L2 cache."""
    return tirx.call_pure_extern(value.ty.dtype, PREFETCH, value, *elements) if elements else value


def mark_sequential(load: tirx.Expr) -> tirx.Expr:
    """Returns `load`, with a hint that successive tiles read consecutive vectors. See `streams`.

    Its index must be arithmetic on loop variables.
    """
    return tirx.call_pure_extern(load.ty.dtype, SEQUENTIAL, load)


def pack_depth_blocks(matrix: np.ndarray, kc: int) -> np.ndarray:
    """From (..., channel, depth) to (..., depth // kc, channel, kc)."""
    return matrix.reshape(*matrix.shape[:-1], -1, kc).swapaxes(-2, -3)


@dataclass(frozen=True)
class DotInstruction:
    """For each 16 bytes of accumulators, it adds the product of `mr` × `kr` inputs and `kr` × `nr` weights.

    The lanes are ordered by channel, and then by input row. `mr` is 1 or `nr`. If there are more than `mr * nr` lanes,
    adjacent ones hold partial sums.
    """

    input_dtype: str
    weight_dtype: str
    accumulator_dtype: str = "int32"
    mr: int = 1
    nr: int = 4
    kr: int = 1
    #: Maps vectors of packed inputs, packed weights and accumulators to new accumulators. With None, LLVM selects.
    emit: Callable[[tirx.Expr, tirx.Expr, tirx.Expr], tirx.Expr] | None = None
    #: Lays out constant weights, given how many elements of the depth one step of the loop consumes.
    pack: Callable[[np.ndarray, int], np.ndarray] = pack_depth_blocks
    #: Whether the result is exact for these constant weights, which have the depth last.
    is_exact_for: Callable[[np.ndarray], bool] = lambda weights: True
    #: The registers that hold products before they are added.
    temporary_registers: int = 0
    #: For one vector, if it is slower than the target's multiply-accumulate.
    cycles: float = 0

    @property
    def lanes_per_channel(self) -> int:
        return 16 // vectors.get_item_size(self.accumulator_dtype) // self.nr

    @property
    def packed_length(self) -> int:
        """How many elements of an operand one lane holds."""
        return self.kr // self.lanes_per_channel

    @property
    def packed_dtype(self) -> str:
        return self.input_dtype if self.packed_length == 1 else "int32"

    @property
    def packed_weight_dtype(self) -> str:
        return self.weight_dtype if self.packed_length == 1 else "int32"


FLOAT32_MULTIPLY_ADD = DotInstruction("float32", "float32", "float32")
FLOAT16_MULTIPLY_ADD = DotInstruction("float16", "float16", "float16", nr=8)
#: Converts the weights in the inner loop.
WIDENING_MULTIPLY_ADD = DotInstruction("float32", "float16", "float32")


@dataclass(frozen=True)
class PermuteInstruction:
    """An instruction that selects lanes of `lane_bytes` bytes from `registers` registers, by indices in another."""

    lane_bytes: int
    register_bytes: int
    registers: int
    cost: int
    emit: Callable[[Sequence[tirx.Expr], tirx.Expr], tirx.Expr]


class Intrinsics(ABC):
    #: Whether LLVM should see one wide load for lanes that are 2, 3 or 4 apart.
    has_structure_loads = False
    #: Whether a multiplication can take one lane of a register, which saves a broadcast.
    multiplies_by_lane = False
    #: Whether `multiply_q31` is faster than converting to float32 and back.
    has_fixed_point = False
    #: Whether copying a register takes a vector pipe, so that loading the value again is cheaper.
    prefers_loads = False
    #: Whether adding two byte products in int16, and then widening, is the fastest method for a depthwise kernel.
    pairs_byte_products = False
    #: The bytes around an address that a load of two vectors can reach, or 0 if there is no such load.
    pair_range = 0
    #: The register counts that `load_register_group` supports, in order of preference.
    load_group_sizes: tuple[int, ...] = ()
    #: The overflow flag in the floating-point status register.
    overflow_mask: int

    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        #: The LLVM IR of each function that the emitted code calls, by name.
        self.llvm_functions: dict[str, str] = {}

    def list_permute_instructions(self) -> list[PermuteInstruction]:
        return []

    def get_lookup_cost(self) -> float:
        """The operation count of `look_up_bytes` for one register."""
        return float("inf")

    def look_up_bytes(self, table: Callable[[int, int], tirx.Expr], indices: tirx.Expr) -> tirx.Expr:
        """All in uint8. `table(first, count)` returns `count` of the `TABLE_SIZE` entries."""
        raise NotImplementedError

    def has_general_shuffle(self, item_size: int) -> bool:
        """Whether one instruction selects any lanes of `item_size` bytes from two full-width registers."""
        permutes = self.list_permute_instructions()
        full_width = (permute for permute in permutes if permute.register_bytes == self.target.vector_bytes)
        cheap = (permute for permute in full_width if permute.registers == 2 and permute.cost <= 2)
        return any(item_size % permute.lane_bytes == 0 for permute in cheap)

    @abstractmethod
    def list_dot_instructions(self) -> list[DotInstruction]:
        """The target's integer instructions, in order of preference. The last takes int16, and any weights."""

    @functools.cached_property
    def dot_instructions(self) -> list[DotInstruction]:
        return self.list_dot_instructions()

    def multiply_packed(self, instruction: DotInstruction, inputs: tirx.Expr, weights: tirx.Expr) -> tirx.Expr:
        """The term of a sum in a tensor expression."""
        dtype = instruction.accumulator_dtype
        if instruction.emit is None:
            return inputs.astype(dtype) * weights.astype(dtype)
        index = tirx.const(self.dot_instructions.index(instruction))
        return call_method(self.dot_product, dtype, index, inputs, weights)

    def dot_product(self, index: tirx.Expr, *operands: tirx.Expr) -> tirx.Expr:
        emit = self.dot_instructions[int(index.value)].emit
        assert emit is not None
        return emit(*operands)

    @abstractmethod
    def clamp_min(self, dtype: str, value: tirx.Expr, limit: tirx.Expr) -> tirx.Expr:
        """For float32, and for float16 if the target computes in it. NaN stays NaN."""

    @abstractmethod
    def clamp_max(self, dtype: str, value: tirx.Expr, limit: tirx.Expr) -> tirx.Expr: ...

    @abstractmethod
    def round_even(self, dtype: str, value: tirx.Expr) -> tirx.Expr:
        """Float32 to int32, with ties to even."""

    def multiply_q31(self, dtype: str, value: tirx.Expr, factor: tirx.Expr) -> tirx.Expr:
        """value * factor / 2**31, rounded."""
        raise NotImplementedError

    @abstractmethod
    def read_float_status(self, builder: CpuBuilder) -> tirx.Expr:
        """The calling thread's floating-point status register."""

    @abstractmethod
    def write_float_status(self, builder: CpuBuilder, value: tirx.Expr) -> None: ...

    def emit_load_barrier(self) -> list[tirx.Stmt]:
        """Makes LLVM reload values that it would otherwise keep in registers from earlier code."""
        return []

    def select_group_size(self, register_count: int) -> int:
        """The size of the groups in which `register_count` consecutive registers are loaded, or 0 if none fits."""
        return next((size for size in self.load_group_sizes if register_count % size == 0), 0)

    def load_register_group(self, address: tirx.Expr, count: int) -> tirx.Expr:
        """The bytes of `count` registers at the uint64 `address`."""
        raise NotImplementedError

    def hide_address(self, address: tirx.Expr, dependencies: Sequence[tirx.Expr]) -> tirx.Expr:
        """`address`, opaque to LLVM, which must also compute the registers in `dependencies` before it."""
        raise NotImplementedError

    def make_opaque(self, dtype: str, value: tirx.Expr) -> tirx.Expr:
        return value

    def shift_saturating(self, dtype: str, value: tirx.Expr, bits: tirx.Expr) -> tirx.Expr:
        """To the left."""
        raise NotImplementedError

    def select_lanes(self, dtype: str, condition: tirx.Expr, if_true: tirx.Expr, if_false: tirx.Expr) -> tirx.Expr:
        """Opaque to TVM's analyzer, which takes exponential time on nested selects."""
        return tirx.Select(condition, if_true, if_false)

    def call_fallback(
        self, dtype: str, function_index: tirx.Expr, flags: tirx.Expr, fast_value: tirx.Expr, *arguments: tirx.Expr
    ) -> tirx.Expr:
        """Calls `LIBRARY_FUNCTIONS[function_index]` in lanes where `flags` is not 0. Others get `fast_value`."""
        is_needed = tirx.NE(flags, constant_like(0, flags))
        exact = LIBRARY_FUNCTIONS[int(function_index.value)](*arguments)
        return tirx.if_then_else(vectors.reduce_any(is_needed), tirx.Select(is_needed, exact, fast_value), fast_value)

    def add_saturating(self, dtype: str, first: tirx.Expr, second: tirx.Expr) -> tirx.Expr:
        return call_intrinsic("sadd.sat", get_dtype(first), first, second)

    def interleave_lanes(self, dtype: str, *values: tirx.Expr) -> tirx.Expr:
        """Packs a lane of each of `values` into one wider lane, the first in the lowest bits."""
        if len(values) == 1:
            return values[0]
        lanes = vectors.count_lanes(values[0])
        wider = f"int{16 * vectors.get_item_size(vectors.get_lane_type(values[0]))}"
        zipped = np.arange(2 * lanes).reshape(2, lanes).T.ravel()
        pairs = (vectors.shuffle_lanes(values[index : index + 2], zipped) for index in range(0, len(values), 2))
        return self.interleave_lanes(dtype, *(vectors.bitcast_vector(pair, wider) for pair in pairs))

    @abstractmethod
    def max_float(self, dtype: str, best: tirx.Expr, candidate: tirx.Expr) -> tirx.Expr:
        """`best` is never NaN, and a `candidate` that is NaN is ignored."""

    def max_number(self, dtype: str, first: tirx.Expr, second: tirx.Expr) -> tirx.Expr:
        """IEEE's maxNum: NaN only if both are."""
        return call_intrinsic("maxnum", get_dtype(first), first, second)

    def multiply_add(self, dtype: str, first: tirx.Expr, second: tirx.Expr, addend: tirx.Expr) -> tirx.Expr:
        return call_intrinsic("fmuladd", get_dtype(first), first, second, addend)

    def round_away(self, dtype: str, value: tirx.Expr) -> tirx.Expr:
        """Float32 to int32, with ties away from zero."""
        bits = vectors.bitcast_vector(value, "int32")
        # Adding exactly 0.5 would round the largest float below 0.5 up to 1.
        almost_half = int(np.float32(0.5).view(np.int32)) - 1
        half = tirx.BitwiseOr(tirx.BitwiseAnd(bits, constant_like(-(2**31), bits)), constant_like(almost_half, bits))
        return convert_lanes(tirx.Add(value, vectors.bitcast_vector(half, "float32")), "int32")

    def narrow_saturating(self, dtype: str, value: tirx.Expr) -> tirx.Expr:
        low, high = constant_like(np.iinfo(dtype).min, value), constant_like(np.iinfo(dtype).max, value)
        return convert_lanes(tirx.Min(tirx.Max(value, low), high), dtype)

    def shift_away(self, dtype: str, value: tirx.Expr, bits: tirx.Expr) -> tirx.Expr:
        """Divides an int16 by 2**bits, with ties away from zero."""
        half = tirx.LShift(constant_like(1, value), tirx.Sub(bits, constant_like(1, value)))
        return tirx.RShift(tirx.Add(tirx.Add(value, tirx.RShift(value, constant_like(15, value))), half), bits)

    def multiply_high(self, dtype: str, first: tirx.Expr, second: tirx.Expr) -> tirx.Expr:
        """(first * second + 2**14) >> 15 in int16. One of them is never -2**15."""
        product = tirx.Mul(convert_lanes(first, "int32"), convert_lanes(second, "int32"))
        biased = tirx.Add(product, constant_like(1 << 14, product))
        return convert_lanes(tirx.RShift(biased, constant_like(15, product)), "int16")


def get_intrinsics(target: CpuTarget) -> Intrinsics:
    family: type[Intrinsics] = importlib.import_module(f"tvmnn.schedules.{target.family}.intrinsics").FAMILY
    return family(target)
