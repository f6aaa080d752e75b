"""Proves that a graph whose only dynamic axis is the batch computes each image independently of the others."""

from collections.abc import Sequence

from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.ops.contraction import Contraction, Convolution, MatMul
from tvmnn.ir.ops.indexing import ArgExtreme, Concatenation, Gather, Scan, TopK
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.ops.pool import Pool
from tvmnn.ir.ops.resize import Resize
from tvmnn.ir.ops.softmax import Softmax
from tvmnn.ir.ops.strided_copy import IndexMap, StridedCopy, View
from tvmnn.support.sizes import Constraints, divide_terms, is_symbolic
from tvmnn.tensors import Shape


def is_per_image(graph: Graph, constraints: Constraints) -> bool:
    """Whether to run the static program for a batch of 1 once for each image.

    That keeps the chains and the tuned kernels of a convolutional model, which gains little from a batch.
    """
    batches = {value.shape[:1] for value in (*graph.inputs, *graph.outputs)}
    if len(batches) != 1 or not is_symbolic(*batches):
        return False
    ((batch,),) = batches
    return (
        any(isinstance(node.operation, Convolution) for node in graph.nodes)
        and all(guard.value == batch - 1 for guard in constraints.guards.values())
        and all(_has_image_chunks(value.shape, batch) for value in graph.values if value.array is None)
        and all(_preserves_chunks(node.operation) for node in graph.nodes)
    )


def _find_outer_axis(shape: Sequence[int]) -> int:
    return next((axis for axis, size in enumerate(shape) if size != 1), 0)


def _has_image_chunks(shape: Shape, batch: int) -> bool:
    """Whether the tensor consists of `batch` contiguous chunks of one static size."""
    axis = _find_outer_axis(shape)
    factor, remainder = divide_terms(shape[axis] if shape else 1, batch)
    return remainder == 0 and not is_symbolic(factor, shape[axis + 1 :])


def _preserves_chunks(op: PrimitiveOp) -> bool:
    """Whether each chunk of the result is the same function of the corresponding chunks of the variable inputs."""
    source, axis = op.inputs[0], _find_outer_axis(op.result.shape)
    match op:
        case View():
            return op.start == 0 and source.get_num_elements() == op.result.get_num_elements()
        case MatMul() if axis == 0:
            return all(info.constant or is_symbolic(info.shape[0]) for info in op.inputs)
        case Contraction():
            has_constant_parameters = all(info.constant for info in op.inputs[1 : 2 + op.has_bias])
            return has_constant_parameters and not source.constant and (isinstance(op, MatMul) or axis == 0)
        case Softmax():
            return not is_symbolic(op.size)
        case ArgExtreme() | Concatenation() | Gather() | Pool() | Resize() | Scan() | TopK():
            has_static_indices = not isinstance(op, Gather) or op.indices.constant
            return is_symbolic(op.outer) and has_static_indices and not is_symbolic(getattr(op, "dimensions", ()))
        case StridedCopy():
            outer, source_axis = _find_outer_axis([x.extent for x in op.index_maps]), _find_outer_axis(source.shape)
            others = [*op.index_maps[:outer], *op.index_maps[outer + 1 :]]
            is_identity = op.index_maps[outer] == IndexMap(source.shape[source_axis], source_axis)
            is_static = not is_symbolic(others, op.origin) and all(x.source_axis != source_axis for x in others)
            return is_identity and is_static and not source.constant and op.origin[source_axis] == 0
        case MapReduce():
            return _preserves_map_chunks(op)
    return False


def _preserves_map_chunks(op: MapReduce) -> bool:
    axis = _find_outer_axis(op.shape)
    row_shape = (*op.shape[:axis], 1, *op.shape[axis + 1 :])
    if axis in op.reduce_axes or is_symbolic(row_shape, [(x.start, x.strides[axis:]) for x in op.accesses]):
        return False
    for info, access in zip(op.inputs, op.accesses, strict=True):
        stride, (first, last) = access.strides[axis], access.get_span(row_shape)
        is_chunked = stride * op.shape[axis] == info.get_num_elements() and first >= 0 and last < stride
        if not (stride == 0 if info.constant else is_chunked):
            return False
    return True
