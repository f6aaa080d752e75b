"""The passes that lower a graph of layers to a graph in which each node is at most one kernel."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tvmnn.hardware.target import Backend
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import BaseOp
from tvmnn.ir.ops.contraction import Convolution
from tvmnn.ir.ops.control_flow import ControlFlow
from tvmnn.ir.ops.indexing import AxisOp
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.ops.pool import Pool
from tvmnn.ir.ops.resize import Resize
from tvmnn.ir.ops.strided_copy import StridedCopy
from tvmnn.layers.base import LayerOp
from tvmnn.passes import (
    batches,
    contractions,
    folding,
    fusion,
    layout,
    lowering,
    means,
    precision,
    quantization,
    resizes,
    splits,
    windows,
)
from tvmnn.passes.context import PassContext, Rule
from tvmnn.passes.control_flow import lower_control_flow, optimize_subgraphs
from tvmnn.passes.dynamic_axes import expand_axis_op
from tvmnn.support.sizes import try_without_guards

_OPTIMIZING = frozenset([Backend.CPU_ACC, Backend.GPU_ACC])


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[PassContext], bool]  # Returns whether it changed the graph.
    repeats: bool = False  # Whether it runs to a fixed point.
    backends: frozenset[Backend] = _OPTIMIZING

    def __call__(self, context: PassContext) -> None:
        context.started.append(self)
        while self.run(context) and self.repeats:
            pass


def make_rewrite_pass(
    op_type: type[BaseOp], rule: Rule[Any], is_lowering: bool = False
) -> Callable[[PassContext], bool]:
    """Applies `rule` to each node whose operator has this type. Only a lowering may add guards on symbolic sizes."""
    rule = rule if is_lowering else functools.partial(try_without_guards, rule)
    return lambda context: context.graph.rewrite_nodes(
        lambda node: rule(node, context) if isinstance(node.operation, op_type) else None
    )


PASSES = (
    Pass("eliminate_common_subexpressions", folding.eliminate_common_subexpressions),
    Pass("canonicalize_layers", make_rewrite_pass(LayerOp, lowering.canonicalize_layer)),
    Pass(
        "narrow_hybrid_weights",
        make_rewrite_pass(LayerOp, contractions.narrow_hybrid_weights),
        backends=frozenset([Backend.CPU_ACC]),
    ),
    Pass("lower", make_rewrite_pass(LayerOp, lowering.lower_layer, is_lowering=True), True, frozenset(Backend)),
    Pass("lower_control_flow", make_rewrite_pass(ControlFlow, lower_control_flow), backends=frozenset(Backend)),
    Pass("fold_constants", make_rewrite_pass(BaseOp, folding.fold_constants), backends=frozenset(Backend)),
    Pass("divide_exactly", make_rewrite_pass(BaseOp, means.divide_exactly)),
    Pass("recognize_variances", make_rewrite_pass(MapReduce, fusion.recognize_variance)),
    Pass("hoist_slices", make_rewrite_pass(StridedCopy, splits.hoist_slice)),
    Pass("distribute_over_concatenations", make_rewrite_pass(MapReduce, splits.distribute_over_concatenation)),
    Pass("choose_layouts", make_rewrite_pass(BaseOp, layout.sink_rearrangements)),
    Pass("share_transposes", folding.eliminate_common_subexpressions),
    Pass("expand_dynamic_axes", make_rewrite_pass(AxisOp, expand_axis_op, True), backends=frozenset(Backend)),
    Pass("keep_quantized", make_rewrite_pass(BaseOp, quantization.keep_quantized)),
    Pass("drop_resizes", make_rewrite_pass(Resize, resizes.drop_resize)),
    Pass("upsample_planes", make_rewrite_pass(BaseOp, resizes.upsample_planes)),
    Pass("fold_pads", make_rewrite_pass(Convolution, contractions.fold_pads)),
    Pass("split_wide_maxima", make_rewrite_pass(Pool, windows.split_wide_maximum)),
    Pass("make_views", make_rewrite_pass(BaseOp, lowering.make_view), backends=frozenset(Backend)),
    Pass("fold_into_contractions", make_rewrite_pass(MapReduce, contractions.fold_into_contraction)),
    Pass("fuse_map_reduce", make_rewrite_pass(MapReduce, fusion.fuse_map_reduce), repeats=True),
    Pass("convolve_before_upsampling", make_rewrite_pass(Convolution, resizes.convolve_before_upsampling)),
    Pass("fuse_after_upsampling", make_rewrite_pass(MapReduce, fusion.fuse_map_reduce), repeats=True),
    Pass("drop_copies", make_rewrite_pass(BaseOp, lowering.make_view)),
    Pass("fuse_epilogues", make_rewrite_pass(MapReduce, fusion.fuse_epilogue), repeats=True),
    Pass("split_convolutions", make_rewrite_pass(StridedCopy, splits.hoist_slice)),
    Pass("reduce_precision", precision.reduce_precision, backends=frozenset([Backend.CPU_ACC])),
    Pass("split_batches", batches.split_batches, backends=frozenset([Backend.CPU_ACC])),
    Pass("optimize_subgraphs", make_rewrite_pass(ControlFlow, optimize_subgraphs), backends=frozenset(Backend)),
)


def run_passes(context: PassContext) -> Iterator[tuple[str, Graph]]:
    """Rewrites the context's graph, and yields the name of each pass with the graph after it."""
    for graph_pass in PASSES:
        if context.platform.backend in graph_pass.backends and graph_pass.name not in context.options.disabled_passes:
            graph_pass(context)
            yield graph_pass.name, context.graph
