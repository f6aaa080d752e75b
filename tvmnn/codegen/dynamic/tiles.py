"""Generates the loops of a `Tiling`, which stage operands where necessary and call a static kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tvmnn.codegen.call_loop import emit_kernel_call
from tvmnn.codegen.dynamic.builder import DynamicBuilder, divide_up
from tvmnn.codegen.eager.builder import as_pointer, get_address, make_index
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.loop_nests import TileOperand, Tiling
from tvmnn.runtime.program import ALIGNMENT
from tvmnn.support.integers import round_up

#: No register tile is wider, so the staged pixels after these past the last valid one need no defined value.
_MAX_OVERRUN_PIXELS = 16


@dataclass(frozen=True)
class TileCall:
    """The static kernel. Its arguments are `operands`, where None is passed unchanged, and then its own two."""

    name: str
    operands: tuple[TileOperand | None, ...]
    result_slot: int
    scratch_size: int
    checks_overflow: bool
    #: If not 0, a limit follows the result, in units of this many per pixel. See `tvmnn.codegen.dynamic.limits`.
    pixel_elements: int


def build_tile_loops(tiling: Tiling, call: TileCall, target: CpuTarget, threads: int) -> tuple[DynamicBuilder, int]:
    """Returns the kernel, and the size of its scratch memory. That follows the operands, and then any overflow flag."""
    builder = DynamicBuilder(
        target, threads if tiling.is_parallel else 1, len(call.operands) + 1 + call.checks_overflow
    )
    operands = {slot: operand for slot, operand in enumerate(call.operands) if operand}
    staged_sizes = [round_up(math.prod(_get_staged_shape(tiling, x)), ALIGNMENT) for x in operands.values()]
    *offsets, task_size = np.cumsum([round_up(call.scratch_size, ALIGNMENT), *staged_sizes]).tolist()
    with builder.emit_tasks(math.prod(tiling.counts) * tiling.pixel_work) as task:
        scratch = builder.bind_value(builder.get_argument(len(call.operands)) + task * task_size)
        images, height, width = map(builder.get_size, tiling.counts)
        trip_counts = [images, divide_up(height, tiling.strip_height), divide_up(width, tiling.width)]
        with builder.emit_task_loops(trip_counts) as (image, strip, tile):
            top, left = builder.bind_value(strip * tiling.strip_height), builder.bind_value(tile * tiling.width)
            counts = tirx.min(height - top, tiling.strip_height), tirx.min(width - left, tiling.width)
            bounds = _Strip(image, top, left, *map(builder.bind_value, counts))
            regions = {
                slot: _Region(builder, tiling, operand, bounds, builder.get_argument(slot), scratch + offset)
                for (slot, operand), offset in zip(operands.items(), offsets, strict=True)
            }
            for slot, region in regions.items():
                if slot != call.result_slot:
                    # Undefined pixels could set the overflow flag.
                    region.stage_input(tiling.width if call.checks_overflow else _MAX_OVERRUN_PIXELS)
            _emit_calls(builder, tiling, call, bounds, regions, scratch)
            if call.result_slot in regions:
                regions[call.result_slot].flush_output()
    return builder, task_size * builder.threads


@dataclass(frozen=True)
class _Strip:
    """The valid pixels of the result that one iteration computes."""

    image: tirx.Expr
    top: tirx.Expr
    left: tirx.Expr
    row_count: tirx.Expr
    column_count: tirx.Expr


def _may_stage(tiling: Tiling, operand: TileOperand) -> bool:
    windows = operand.rows, operand.columns
    is_one_pixel = tiling.height == tiling.width == 1 and all(x.extent == 1 and x.pad == 0 for x in windows)
    return any(window.step for window in windows) and not (
        is_one_pixel and operand.columns.step <= 1 >= operand.rows.step
    )


def _get_staged_shape(tiling: Tiling, operand: TileOperand) -> Sequence[int]:
    """The row count, and the bytes in a row."""
    row_count = operand.rows.count_indices(tiling.strip_height) * _may_stage(tiling, operand)
    return row_count, operand.columns.count_indices(tiling.width) * operand.pixel_bytes


class _Region:
    """The part of an operand that a strip accesses. The kernel finds it at `address`, with rows `row_stride` apart."""

    def __init__(
        self,
        builder: DynamicBuilder,
        tiling: Tiling,
        operand: TileOperand,
        strip: _Strip,
        base: tirx.Expr,
        scratch: tirx.Expr,
    ) -> None:
        self._builder, self._tiling, self._strip, self._scratch, self.operand = builder, tiling, strip, scratch, operand
        rows, columns, bind = operand.rows, operand.columns, builder.bind_value
        self._height, self._width = builder.get_size(rows.size), builder.get_size(columns.size)
        self._top = bind(strip.top * rows.step - builder.get_size(rows.pad))
        self._left = bind(strip.left * columns.step - builder.get_size(columns.pad))
        self._stride = bind(self._width * operand.pixel_bytes)
        first_row = strip.image * self._height * int(operand.has_images) + self._top
        self._origin = bind(base + first_row * self._stride + self._left * operand.pixel_bytes)
        self._row_count = bind(rows.count_indices(divide_up(strip.row_count, tiling.height) * tiling.height))
        self._staged_stride = _get_staged_shape(tiling, operand)[1]
        self._is_staged = tirx.const(_may_stage(tiling, operand), "bool")
        if _may_stage(tiling, operand) and rows.count_indices(tiling.height) == 1:
            bottom, right = self._top + self._row_count, self._left + columns.count_indices(tiling.width)
            self._is_staged = tirx.any(self._top < 0, self._left < 0, bottom > self._height, right > self._width)
        self.address = bind(tirx.Select(self._is_staged, scratch, self._origin))
        self.row_stride = bind(tirx.Select(self._is_staged, make_index(self._staged_stride), self._stride))

    def stage_input(self, overrun: int) -> None:
        builder, pixel_bytes = self._builder, self.operand.pixel_bytes
        if not _may_stage(self._tiling, self.operand):
            return
        with builder.emit_if(self._is_staged), builder.emit_loop(0, self._row_count) as row:
            result_count = tirx.min(self._strip.column_count + overrun, self._tiling.width)
            count = builder.bind_value(self.operand.columns.count_indices(result_count))
            is_valid = tirx.all(self._top + row >= 0, self._top + row < self._height)
            first = builder.bind_value(tirx.Select(is_valid, tirx.min(tirx.max(-self._left, 0), count), count))
            stop = builder.bind_value(tirx.max(tirx.min(self._width - self._left, count), first))
            staged, stored = self._scratch + row * self._staged_stride, self._origin + row * self._stride
            self._copy_pixels(staged + first * pixel_bytes, stored + first * pixel_bytes, stop - first)
            self._fill_pixels(staged, first)
            self._fill_pixels(staged + stop * pixel_bytes, count - stop)

    def flush_output(self) -> None:
        if _may_stage(self._tiling, self.operand):
            with self._builder.emit_if(self._is_staged), self._builder.emit_loop(0, self._strip.row_count) as row:
                staged, stored = self._scratch + row * self._staged_stride, self._origin + row * self._stride
                self._copy_pixels(stored, staged, self._strip.column_count)

    def _copy_pixels(self, destination: tirx.Expr, source: tirx.Expr, count: tirx.Expr) -> None:
        arguments = as_pointer(destination), as_pointer(source), count * self.operand.pixel_bytes
        self._builder.add_statements(tirx.Evaluate(tirx.call_extern("int64", "memcpy", *arguments)))

    def _fill_pixels(self, address: tirx.Expr, count: tirx.Expr) -> None:
        fill = self.operand.fill
        element = tirx.const(int.from_bytes(fill, "little", signed=True), f"int{8 * len(fill)}")
        buffer = self._builder.declare_array(str(element.ty.dtype), address)
        with self._builder.emit_loop(0, count * (self.operand.pixel_bytes // len(fill))) as index:
            self._builder.add_statements(tirx.BufferStore(buffer, element, [index]))


def _emit_calls(
    builder: DynamicBuilder,
    tiling: Tiling,
    call: TileCall,
    strip: _Strip,
    regions: dict[int, _Region],
    scratch: tirx.Expr,
) -> None:
    limit = builder.allocate_stack("int32", 1)
    pixel_count = strip.column_count if tiling.height == 1 else strip.row_count * tiling.width
    builder.add_statements(tirx.BufferStore(limit, (pixel_count * call.pixel_elements).astype("int32"), [0]))
    with builder.emit_loop(0, strip.row_count, tiling.height) as row:
        addresses = list(map(builder.get_argument, range(len(call.operands))))
        for slot, region in regions.items():
            addresses[slot] = region.address + row * region.operand.rows.step * region.row_stride
        if call.pixel_elements:
            addresses.insert(call.result_slot + 1, get_address(limit))
        addresses += [scratch] * bool(call.scratch_size)
        addresses += [builder.get_argument(len(call.operands) + 1)] if call.checks_overflow else []
        builder.add_statements(emit_kernel_call(call.name, list(map(as_pointer, addresses)), set()))
