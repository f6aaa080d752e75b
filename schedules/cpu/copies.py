"""Data movement: strided copies, gathering and concatenation."""

import math
from typing import Any

from tvm import te, tirx

from tvmnn.codegen.cpu.intrinsics import get_intrinsics
from tvmnn.codegen.cpu.shuffles import ZIP_BYTES
from tvmnn.codegen.cpu.tile import STRUCTURE_SIZE
from tvmnn.compute.base import Expression, build_linear_index, express_primitive, guard_value, is_in_bounds
from tvmnn.hardware.target import CpuTarget
from tvmnn.ir.ops.strided_copy import StridedCopy
from tvmnn.schedules.base import KnobSpecs, Scheduled
from tvmnn.schedules.cpu.arithmetic import FastRequantizer
from tvmnn.schedules.cpu.base import CACHE_LINE, CpuSchedule
from tvmnn.schedules.cpu.schedule_builder import ScheduleBuilder, fit_tile

LONG_ROW = 7
#: Rows this many bytes apart, or a multiple, compete for the same few sets of the L1 cache.
ALIASING_STRIDE = 2048


class StridedCopySchedule(CpuSchedule[StridedCopy]):
    """Copies in tiles that are contiguous in both the source and the result."""

    def __init__(self, op: StridedCopy, target: CpuTarget, threads: int) -> None:
        super().__init__(op, target, threads)
        self.flat, self.item_bytes = op.to_flat_copy(), min(op.source.dtype.itemsize, op.result.dtype.itemsize)
        shape, strides = self.flat.shape, self.flat.strides
        #: The axes by increasing source stride. Broadcast axes come last.
        self.source_order = sorted(range(len(shape)), key=lambda axis: abs(strides[axis]) or math.inf)
        #: The bytes that are contiguous in both tensors.
        self.chunk_bytes = self.item_bytes * (shape[-1] if strides[-1] == 1 else 1)

    def estimate_work(self) -> float:
        steps = 2 if self.chunk_bytes >= self.target.vector_bytes else 3
        return steps * self.op.result.get_num_bytes() / self.target.vector_bytes

    def define_knobs(self) -> KnobSpecs:
        vector = self.target.vector_bytes
        if self.chunk_bytes >= vector:
            return {"vectors": (4, [1, 2, 4, 8]), "follow": ("source", ["source", "result"])}
        # Bytes need four interleaving stages, so their square tile already fills the registers. However, lines that
        # compete for a cache set are evicted unless they are written in full.
        stride = self.flat.shape[-1] * self.item_bytes
        vectors = CACHE_LINE // vector if self.item_bytes > 1 or stride % (ALIASING_STRIDE // 4) == 0 else 1
        # With enough registers, short rows are best written two cache lines at a time, from full source lines.
        is_wide_tile = vector * self.target.registers >= 2048 and self.chunk_bytes == 4 and 2 < stride / CACHE_LINE <= 8
        block_bytes = CACHE_LINE if stride % ALIASING_STRIDE == 0 else 128 if is_wide_tile else 256
        return {
            "vector_bytes": (vector, [width for width in (16, 32, 64) if width <= vector]),
            "vectors": (2 if is_wide_tile else min(vectors, 4 if self.item_bytes > 2 else 2), [1, 2, 4]),
            "read_bytes": (CACHE_LINE if is_wide_tile else ZIP_BYTES, [8, 16, 32, 64]),
            "block_bytes": (block_bytes, [64, 128, 256, 512, 1024, 4096]),
            "follow": ("source", ["source", "result"]),
        }

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        expression = self._build_expression()
        shape, lanes = self.flat.shape, knobs.get("vector_bytes", self.target.vector_bytes) // self.item_bytes
        if self._is_interleaving():
            builder, tile = ScheduleBuilder(expression), [*[1] * (len(shape) - 2), lanes, STRUCTURE_SIZE]
            loops = builder.tile_stage(expression.outputs[0], tile, lanes * STRUCTURE_SIZE)
            return builder.build_schedule(loops, self.get_threads(knobs))
        tile, row = fit_tile(shape, lanes, knobs["vectors"]), 0
        if "read_bytes" in knobs:
            read_tile = self._get_read_tile(knobs["read_bytes"] // self.item_bytes)
            # Result rows are built by interleaving if no vector crosses a row. Short rows share vectors.
            read_axes = (axis for axis in self.source_order if read_tile[axis] > 1 and axis != len(shape) - 1)
            row_axis = next(read_axes, len(shape))
            if math.prod(shape[row_axis + 1 :]) >= LONG_ROW * self.chunk_bytes // self.item_bytes:
                tile[: row_axis + 1], row = [1] * (row_axis + 1), math.prod(shape[row_axis + 1 :])
            tile = list(map(max, tile, read_tile))
        builder = ScheduleBuilder(expression)
        loops = builder.tile_stage(expression.outputs[0], tile, lanes, row)
        axes = self.source_order[::-1] if knobs["follow"] == "source" else list(range(len(shape)))
        order = [loops[axis] for axis in axes]
        read_axis = next((axis for axis in self.source_order if tile[axis] < shape[axis]), None)
        write_axis = next((axis for axis in reversed(range(len(shape))) if tile[axis] < shape[axis]), None)
        if "block_bytes" in knobs and read_axis is not None and write_axis is not None and read_axis != write_axis:
            # Limit the result rows in progress, so that their cache lines are completed before eviction.
            stride = tile[read_axis] * max(abs(self.flat.strides[read_axis]), 1) * self.item_bytes
            blocks, within_block = builder.split_loop(loops[read_axis], max(knobs["block_bytes"] // stride, 1))
            others = [loops[axis] for axis in axes if axis not in (read_axis, write_axis)]
            order = [*others, blocks, loops[write_axis], within_block]
        builder.reorder_loops(order)
        return builder.build_schedule(order, self.get_threads(knobs))

    def _is_interleaving(self) -> bool:
        """Whether it interleaves three planes, as a channels-first image needs, and one instruction does that."""
        flat, has_instruction = self.flat, get_intrinsics(self.target).has_structure_loads
        return has_instruction and flat.shape[-1] == STRUCTURE_SIZE and flat.strides[-2:-1] == (1,) and not flat.bounds

    def _get_read_tile(self, elements: int) -> list[int]:
        """A tile with about `elements` contiguous source elements."""
        tile, length = [1] * len(self.flat.shape), 1
        for axis in self.source_order:
            if abs(self.flat.strides[axis]) != length or length >= elements:
                break
            tile[axis] = min(self.flat.shape[axis], elements // length)
            length *= tile[axis]
        return tile

    def _build_expression(self) -> Expression:
        op, flat, expression = self.op, self.flat, Expression()
        requantizer = FastRequantizer(op.source, op.result)
        source = expression.add_input([op.source.get_num_elements()], requantizer.dtype)

        def compute_element(*indices: tirx.Expr) -> tirx.Expr:
            in_bounds = [is_in_bounds(build_linear_index(indices, b.steps, b.start), b.size) for b in flat.bounds]
            value = requantizer.requantize_value(source(build_linear_index(indices, flat.strides, flat.start)))
            return guard_value(in_bounds, value, requantizer.make_constant(op.fill))

        return expression.set_outputs(te.compute(flat.shape, compute_element, "result"))


class CopySchedule(CpuSchedule[Any]):
    """Vectorizes the last axis of the primitive's reference expression."""

    def estimate_work(self) -> float:
        return float(2 * self.op.result.get_num_bytes() / self.target.vector_bytes)

    def define_knobs(self) -> KnobSpecs:
        return {"vectors": (2, [1, 2, 4])}

    def apply_knobs(self, knobs: dict[str, Any]) -> Scheduled:
        builder = ScheduleBuilder(expression := express_primitive(self.op))
        *outer, row = (int(size) for size in expression.outputs[0].shape)
        lanes = self.target.vector_bytes // self.op.result.dtype.itemsize
        loops = builder.tile_stage(expression.outputs[0], self.select_tile(outer, row, lanes, knobs["vectors"]))
        return builder.build_schedule(loops, self.get_threads(knobs))

    def select_tile(self, outer: list[int], row: int, lanes: int, vectors: int) -> list[int]:
        return [1] * len(outer) + fit_tile([row], lanes, vectors)


class ConcatenationSchedule(CopySchedule):
    def select_tile(self, outer: list[int], row: int, lanes: int, vectors: int) -> list[int]:
        # Within one tile, any number of inputs need no branch.
        return [1, row] if 2 * lanes < row <= 64 * lanes else fit_tile([*outer, row], lanes, vectors)
