"""Depthwise convolution, with lanes along the channels."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import te, tirx
from tvm.tirx import Expr

from tvmnn.codegen.cpu.intrinsics import DotInstruction, get_intrinsics
from tvmnn.codegen.vectors import get_item_size
from tvmnn.compute.base import Expression, guard_value, is_in_bounds
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.contraction import Convolution
from tvmnn.schedules.base import KnobSpecs, Scheduled
from tvmnn.schedules.cpu.base import CACHE_LINE, CpuSchedule
from tvmnn.schedules.cpu.contraction import common
from tvmnn.schedules.cpu.contraction.filters import Filters, RowTiles, is_pair_sum_exact, pack_elements
from tvmnn.schedules.cpu.schedule_builder import fit_tile
from tvmnn.support.integers import ceil_div

#: A window row with more taps is not unrolled.
UNROLLED_TAPS = 7
#: Each row of a row tile has its own weights, and a smaller image does not amortize loading them.
MIN_ROW_TILE_PIXELS = 100
#: The columns of one vector that each iteration interleaves, which amortizes the address updates.
INTERLEAVED_COLUMNS = 8
_BYTE_MULTIPLY = DotInstruction("int8", "int8")


class DepthwiseSchedule(CpuSchedule[Convolution]):
    """Integer rows are first interleaved into words, so that one dot product covers a window column.

    The knob `band` is the number of output rows that share those words. Without a dot instruction, bytes are
    multiplied in place, and pairs of taps are added before widening.
    """

    @classmethod
    def is_applicable(cls, op: Convolution, target: CpuTarget) -> bool:
        return op.is_depthwise

    def __init__(self, op: Convolution, target: CpuTarget, threads: int) -> None:
        super().__init__(op, target, threads)
        self.intrinsics = get_intrinsics(target)
        # Each lane must be a separate channel, and `Filters` produces signed weights.
        instructions = (candidate for candidate in self.intrinsics.dot_instructions if candidate.lanes_per_channel == 1)
        usable = [candidate for candidate in instructions if candidate.weight_dtype != "uint8"]
        may_pair = self.intrinsics.pairs_byte_products and max(op.window) <= UNROLLED_TAPS
        self.pairs_taps = may_pair and is_pair_sum_exact(op)
        self.instruction = _BYTE_MULTIPLY if self.pairs_taps else common.select_instruction(op, target, usable)
        self.recoding = common.Recoding(op.source.info, self.instruction.input_dtype)
        self.item_bytes = get_item_size(self.instruction.accumulator_dtype)
        self.word_count = ceil_div(op.window[0], self.instruction.packed_length)

    def estimate_work(self) -> float:
        steps = self.word_count * self.op.window[1] + 4
        return self.op.result.get_num_elements() * steps * self.item_bytes / self.target.vector_bytes

    def define_knobs(self) -> KnobSpecs:
        op = self.op
        (height, width), max_pixels = op.result.shape[1:3], max(self.target.registers // (2 + op.strides[1]), 1)
        vectors = 2 if self._has_paired_loads() else 1
        if self.intrinsics.prefers_loads and max(op.window) <= 3 and op.strides[1] <= 2:
            # LLVM keeps the weights in registers if there is no loop over channels.
            reserved = 12 if op.channels * self.item_bytes <= vectors * self.target.vector_bytes else 4
            max_pixels = max((self.target.registers - reserved) // (2 * vectors), 1)
        integer_pixels = 5 - min(op.strides[1], 2) if self.instruction.kr > 1 and self.intrinsics.prefers_loads else 2
        even_pixels = ceil_div(width, ceil_div(width, max_pixels))
        max_height = RowTiles.get_max_height(op, self.word_count * self.instruction.packed_length)
        return {
            "pixels": (
                3 if self.pairs_taps else integer_pixels if op.is_integer else even_pixels,
                [1, 2, 3, 4, 6, 7, 8],
            ),
            "vectors": (vectors, [1] if op.is_integer else [1, 2]),
            "channels_outside": (op.is_integer or self._exceeds_l1_cache(even_pixels), [False, True]),
            "band": (max_height if height * width >= MIN_ROW_TILE_PIXELS else 1, [1, max_height]),
        }

    def _has_paired_loads(self) -> bool:
        """Whether one instruction can load two vectors of channels, for every pixel of a tile from one address."""
        op, pair_bytes = self.op, 2 * self.target.vector_bytes
        pixel_bytes = op.channels * self.item_bytes
        is_plain = op.source.info.dtype.name == self.instruction.accumulator_dtype and op.group_channels == 1
        extent = pixel_bytes * op.strides[1] * op.dilations[1] * self.target.registers // 4
        return (
            is_plain and max(op.window) <= 3 and pixel_bytes % pair_bytes == 0 and extent <= self.intrinsics.pair_range
        )

    def _exceeds_l1_cache(self, pixels: int) -> bool:
        """Whether a wide window should iterate over one cache line of channels at a time, not over all channels."""
        op, (height, taps) = self.op, self.op.window
        extent = (taps - 1) * op.dilations[1] + 1
        size = self.item_bytes * op.channels * height * (taps + pixels * op.strides[1] + extent)
        return extent > 3 and self.target.vector_bytes >= CACHE_LINE and size > 0.7 * self.target.l1_cache

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        op, instruction, expression = self.op, self.instruction, Expression()
        shape, taps = op.result.shape, op.window[1]
        lanes = self.target.vector_bytes // (1 if op.is_integer else self.item_bytes)
        pixels, channels = (1, lanes) if shape[3] >= lanes else fit_tile(shape[2:], lanes)
        # Pixels with few channels share a vector, so such a tile already spans several pixels.
        pixels *= max(knobs["pixels"] // ceil_div(pixels * channels, lanes), 1)
        channels = min(channels * knobs["vectors"], shape[3])
        row_tiles = RowTiles(op, knobs["band"], self.word_count * instruction.packed_length)
        read_word, buffer = self._make_reader(expression, row_tiles)
        filters = Filters(expression, op, instruction, row_tiles, channels)
        copies = pixels if self.intrinsics.prefers_loads and op.is_integer else 1
        init = common.make_init_loader(
            expression, filters.init, instruction.accumulator_dtype, channels, copies, op.result
        )
        adds_bias_last = common.is_bias_last(op, instruction)
        variant = expression.add_table(row_tiles.variants, "int32")
        emitter = common.EpilogueEmitter(op, expression, self.intrinsics, shape[:3], shape[3:], adds_bias_last)

        def load_factors(indices: Sequence[Expr], component: Expr, row: Expr, tap: Expr) -> list[Expr]:
            image, y, x, channel = indices
            column = x * op.strides[1] + tap * op.dilations[1]
            source = read_word(image, y // row_tiles.height, row, column, channel // op.group_channels)
            return [source, filters.words(variant(y), component, row, tap, channel)]

        def reduce_element(*indices: Expr) -> Expr:
            initial = common.make_identity("float16") if adds_bias_last else init(variant(indices[1]), *indices[2:])
            if self.pairs_taps:
                terms = (load_factors(indices, *position) for position in np.ndindex(1, self.word_count, taps))
                products = [source.astype("int16") * factor.astype("int16") for source, factor in terms]
                pairs = (products[index : index + 2] for index in range(0, len(products), 2))
                return sum((functools.reduce(operator.add, pair).astype("int32") for pair in pairs), initial)
            sizes = filters.component_count, self.word_count, taps
            component, _, tap = axes = [te.reduce_axis((0, size), "tap") for size in sizes]
            value = self.intrinsics.multiply_packed(instruction, *load_factors(indices, *axes))
            guards, zero = filters.get_guards(component, tap, indices[3]), tirx.const(0, instruction.accumulator_dtype)
            return common.sum_from(initial, guard_value(guards, value, zero), axes)

        accumulators = te.compute(shape, reduce_element, "accumulators")
        result = te.compute(shape, lambda *indices: emitter.emit_result(accumulators(*indices), indices), "result")
        builder = emitter.create_builder(result)
        images, y_loop, x_loop, c_loop = builder.tile_stage(result, [1, 1, pixels, channels])
        row_tile, row_loop = builder.split_loop(y_loop, row_tiles.height)
        is_outside = knobs["channels_outside"] and op.group_channels == 1
        builder.reorder_loops(order := [c_loop, row_loop, x_loop] if is_outside else [row_loop, x_loop, c_loop])
        unroll = taps if taps <= UNROLLED_TAPS else 1
        builder.compute_in_registers(accumulators, order[-1], lanes * self.pairs_taps, unroll)
        if op.is_integer:
            builder.disable_hoisting(order[-1])
        if buffer is not None:
            builder.compute_in_buffer(buffer, c_loop if is_outside else row_tile)
            extents = [builder.get_extent(loop) for loop in builder.get_loops(buffer)]
            columns, buffer_channels = fit_tile(extents[3:], lanes)
            if self.intrinsics.prefers_loads and instruction.kr > 1 and extents[4] == lanes:
                columns = INTERLEAVED_COLUMNS
            builder.tile_stage(buffer, [1, 1, 1, columns, buffer_channels])
        return builder.build_schedule([images, row_tile], self.get_threads(knobs))

    def _make_reader(self, expression: Expression, row_tiles: RowTiles) -> tuple[common.Loader, te.Tensor | None]:
        """The loader of a word at (image, row tile, word, padded column, channel), and its buffer."""
        op, instruction, recoding = self.op, self.instruction, self.recoding
        source, table = expression.add_operand(op.source), expression.add_table(row_tiles.rows, "int32")
        images, _, width, channels = op.source.info.shape
        needs_row_guard = not op.is_integer and not row_tiles.has_rows.all()
        has_rows = expression.add_table(row_tiles.has_rows, "uint8") if needs_row_guard else None
        length, dtype = instruction.packed_length, instruction.packed_dtype
        zero = np.full(length, recoding.zero, instruction.input_dtype).view(dtype).item()

        def read_word(image: Expr, y: Expr, row: Expr, column: Expr, channel: Expr) -> Expr:
            x, count = column - op.pads[1][0], min(length, row_tiles.input_extent)
            source_rows = [table(y, row * length + index) for index in range(count)]
            elements = [recoding.recode_value(source(image, source_row, x, channel)) for source_row in source_rows]
            value = pack_elements(elements + elements[-1:] * (length - count), dtype)
            conditions = [is_in_bounds(x, width)] * any(op.pads[1]) + ([] if has_rows is None else [has_rows(y) != 0])
            return guard_value(conditions, value, tirx.const(zero, dtype))

        if self.pairs_taps or (not op.is_integer and op.window[1] <= UNROLLED_TAPS):
            return read_word, None
        columns = (op.result.shape[2] - 1) * op.strides[1] + (op.window[1] - 1) * op.dilations[1] + 1
        buffer = te.compute((images, len(row_tiles.rows), self.word_count, columns, channels), read_word, "words")
        return buffer, buffer
