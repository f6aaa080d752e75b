"""Kernels for a matrix product with static weights and a dynamic row count, which is often small."""

from dataclasses import replace

import numpy as np

from tvmnn.compiler.dynamic.tiles import TiledNode
from tvmnn.compiler.kernel import BuiltKernel, KernelCache, build_kernels
from tvmnn.compiler.plan import KernelSpec
from tvmnn.ir.ops.contraction import MatMul
from tvmnn.ir.values import Node, Value
from tvmnn.schedules import InheritedKnobs, Knobs
from tvmnn.schedules.cpu.contraction.dense import DenseSchedule
from tvmnn.schedules.cpu.contraction.tiles import Tile
from tvmnn.schedules.select import select_schedule
from tvmnn.support.sizes import max_size, min_size


def select_row_knobs(tiled: TiledNode, spec: KernelSpec) -> Knobs:
    """The register tile of a `MatMul` with constant weights and dynamic rows. Other nodes get no knobs.

    The last register tile computes all its rows, so the cost includes the expected number of invalid ones.
    """
    node, width = spec.node, tiled.tiling.width
    if not (isinstance(node.operation, MatMul) and tiled.has_limit and node.inputs[1].array is not None):
        return {}
    schedule = select_schedule(node.operation.bind_constants(node.constants), spec.platform)
    if not isinstance(schedule, DenseSchedule):
        return {}
    model, space = schedule.model, schedule.get_search_space()
    tiles = [default := model.select_tile()]
    for vectors in map(int, space["vectors"]):
        row_counts = [count for count in map(int, space["pixels"]) if count <= model.get_max_pixels(vectors)]
        tiles += [Tile(default.k_split, vectors, count) for count in row_counts]
    tile = min(tiles, key=lambda tile: model.estimate_cycles(tile) * (width + tile.pixels - 1))
    return {"spread": tile.k_split, "vectors": tile.vectors, "pixels": tile.pixels}


def add_single_row_kernel(
    tiled: TiledNode, built: BuiltKernel, spec: KernelSpec, knobs: Knobs, generated: KernelCache
) -> list[tuple[TiledNode, BuiltKernel]]:
    """Returns one kernel for a single row and one for any other count, provided that they can share their weights."""
    node, row_count = tiled.node, tiled.tiling.counts[2]
    values = zip([*node.inputs, *node.outputs], tiled.operands, strict=True)
    *inputs, result = (Value(x.info.with_shape((*x.shape[:-2], 1, x.shape[-1]))) if tile else x for x, tile in values)
    row_node = Node(node.operation.bind_types([x.info for x in inputs], [result.info]), inputs, node.name)
    row_knobs = InheritedKnobs(knobs, prefetch=not tiled.tiling.is_parallel)
    (row_built,) = build_kernels([KernelSpec(row_node, spec.platform, None, False)], [row_knobs], generated)
    weights, row_weights = map(_find_weights, (built, row_built))
    if weights.dtype != row_weights.dtype or not np.array_equal(weights, row_weights, equal_nan=True):
        return [(tiled, built)]
    row_built = replace(row_built, sources=[weights if x is row_weights else x for x in row_built.sources])
    is_single = max_size(min_size(row_count, 2 - row_count), 0)
    return [
        (TiledNode(row_node, replace(tiled.tiling, counts=(is_single, 1, 1), width=1), tiled.operands), row_built),
        (replace(tiled, tiling=replace(tiled.tiling, counts=(1 - is_single, 1, row_count))), built),
    ]


def _find_weights(built: BuiltKernel) -> np.ndarray:
    return max((x for x in built.sources if isinstance(x, np.ndarray)), key=lambda array: array.nbytes)
