"""Runs a Python function on traced arrays, and records its graph and its side effects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tvmnn.array_api.array import Array
from tvmnn.array_api.captures import IMMUTABLE_TYPES, Captures, are_identical, has_shared_memory
from tvmnn.array_api.data_types import DType
from tvmnn.array_api.devices import Device
from tvmnn.array_api.engine import graphs
from tvmnn.array_api.engine.views import View, get_view
from tvmnn.array_api.errors import TracingError
from tvmnn.array_api.storage import TRANSPOSED, TraceLog, active_trace, as_tensor, make_tensor_info
from tvmnn.array_api.trees import Flattener, Structure, get_items, unflatten_tree
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.control_flow import Assert
from tvmnn.ir.ops.indexing import Concatenation
from tvmnn.ir.ops.map_reduce import MapReduce
from tvmnn.ir.ops.strided_copy import StridedCopy
from tvmnn.ir.ops.strided_copy import View as ViewOp
from tvmnn.ir.values import Node, Value, collect_nodes, emit_op
from tvmnn.tensors import Shape

_SHARED_CONTAINER = "the jitted function modifies a {} that is both an argument and captured"
_TRANSPOSED_RESHAPE = (
    "the jitted function reshapes an array that it computed from a transposed one, and assigns to the array or to its "
    "reshape; whether they share memory eagerly depends on the memory order: reshape with copy=True"
)


@dataclass(frozen=True)
class Alias:
    """An array that is a view of another array. `base_index` counts the arguments, and then the outputs."""

    base_index: int
    view: View | None  # None means the base array itself.
    dtype: DType
    is_writeable: bool

    @classmethod
    def from_array(cls, base_index: int, x: Array, is_base: bool = False) -> "Alias":
        view = replace(view := get_view(x), value=Value(view.value.info))  # Does not retain the graph.
        return cls(base_index, None if is_base else view, x.dtype, x._data.flags.writeable)

    def rebuild_view(self, base: Array) -> Array | None:
        """Returns a view of `base`, or None if the strides of `base` allow no view, as after a reshape."""
        if self.view is None:
            return base
        data, start = as_tensor(base._data), self.view.access.start
        data = data.reshape(-1) if data.flags.c_contiguous else data
        origin = np.array(np.unravel_index(start, data.shape))
        steps = np.array([np.unravel_index(start + stride, data.shape) for stride in self.view.access.strides], int)
        steps = steps.reshape(-1, data.ndim) - origin
        spans = steps * (np.array(self.view.shape, int)[:, None] - 1)
        if (origin + spans.clip(max=0).sum(0) < 0).any() or (origin + spans.clip(min=0).sum(0) >= data.shape).any():
            return None
        first = data[tuple(slice(index, None) for index in origin)]
        view = as_strided(first, self.view.shape, steps @ data.strides, writeable=self.is_writeable)
        return Array(view.view(self.dtype)[..., 0] if self.dtype.kind == "c" else view, base._storage)


@dataclass(frozen=True)
class Trace:
    """The graph's outputs are the arrays in `result` and `updates`, then `escaped`, the new content of the `assigned`
    arguments, any bases of `aliases`, and last the statuses of the bounds checks that no other output depends on.
    """

    graph: Graph
    output_types: list[tuple[Shape, DType]]
    captures: Captures
    result: Structure
    updates: list[tuple[int, tuple[Any, ...], Structure]]  # An argument container's index, its keys, and its values.
    escaped: dict[int, Array]  # By output index: the traced arrays that the function stored in captured objects.
    assigned: dict[int, int]  # The output index for each argument index.
    aliases: dict[int, Alias]  # By output index.
    reshapes: list[Alias]  # The reshapes of `assigned` arguments that the graph requires to be views.
    contiguous_arguments: set[int]  # The indices of the arguments that the graph requires to be C-contiguous.
    has_status_outputs: bool

    @property
    def has_effects(self) -> bool:
        has_checks = self.contiguous_arguments or self.has_status_outputs
        return bool(self.updates or self.escaped or self.assigned or self.aliases or has_checks)

    def check_arguments(self, arguments: Flattener) -> None:
        """The graph works on copies, so what it assigns must be reachable through one name only."""
        for index in self.assigned:
            source = arguments.sources[index]
            if any(has_shared_memory(source, x) for other, x in enumerate(arguments.sources) if other != index):
                raise TracingError(_describe_overlap(index, source, "another argument"))
            if self.captures.is_captured(source):
                raise TracingError(_describe_overlap(index, source, "an array that the function captures"))
        for alias in self.reshapes:
            if not (x := arguments.arrays[alias.base_index])._data.flags.c_contiguous and alias.rebuild_view(x) is None:
                raise TracingError(_describe_reshape(alias.base_index, x))
        for index in self.contiguous_arguments:
            if not (x := arguments.arrays[index])._data.flags.c_contiguous:
                raise TracingError(_describe_reshape(index, x))
        for index, _, _ in self.updates:
            if self.captures.is_captured(container := arguments.objects[index]):
                raise TracingError(_SHARED_CONTAINER.format(type(container).__name__))


def _describe_reshape(index: int, x: Array) -> str:
    return (
        f"array argument {index}, of shape {x.shape}, is not C-contiguous, and the jitted function assigns to the "
        "operand or the result of a reshape that depends on it: pass a contiguous array, or reshape with copy=True"
    )


def _describe_overlap(index: int, x: Any, other: str) -> str:
    advice = "pass a copy, or pass the array once and take the views inside the function"
    return f"array argument {index}, of shape {x.shape}, overlaps {other}, and one of them is assigned to: {advice}"


def _find_modified(containers: Sequence[Any], snapshots: Sequence[tuple[Sequence[Any], ...]]) -> list[int]:
    pairs = enumerate(zip(containers, snapshots, strict=True))
    return [index for index, (container, items) in pairs if not all(map(are_identical, items, get_items(container)))]


def trace_function(
    function: Callable[..., Any], structure: Structure, examples: Flattener, identities: Sequence[int], device: Device
) -> Trace:
    """`structure` and `examples` describe the pair of positional and keyword arguments.

    `identities` has, for each array argument, the index of the first one that is the same object.
    """
    values = [Value(make_tensor_info(x.shape, x.dtype)) for x in examples.arrays]
    arguments = [graphs.wrap_value(v, x.shape, x.dtype, device) for v, x in zip(values, examples.arrays, strict=True)]
    for index, x in enumerate(arguments):
        assert x._storage
        x._storage.is_argument, x._storage.order_sources = True, frozenset([index])
    args, kwargs = unflatten_tree(structure, map(arguments.__getitem__, identities), copies := list[Any]())
    captures = Captures(function, examples.leaves)
    initial_items, caller_items = list(map(get_items, copies)), list(map(get_items, examples.objects))
    token, log_token = graphs.tracing_device.set(device), active_trace.set(log := TraceLog())
    try:
        returned = function(*args, **kwargs)
        results = Flattener(copies, captures.is_captured)
        results.objects += arguments  # In `updates` they refer to the caller's arrays, which may be ndarrays.
        result = results.flatten_tree(returned)
        results.indices |= {id(x): index for index, x in enumerate(arguments, len(copies))}
        updates = []
        for index in _find_modified(copies, initial_items):
            keys, items = get_items(copies[index])
            updates.append((index, keys, results.flatten_tree(tuple(items))))
        mutable = (x for x in results.leaves if not isinstance(x, (*IMMUTABLE_TYPES, type, slice)))
        created = [x for x in mutable if not captures.is_captured(x)]
        outputs, escaped = list(results.arrays), list[Array]()
        if created or not captures.is_current():  # Only the Python code can repeat these effects.
            _check_side_effects(captures, examples, _find_modified(examples.objects, caller_items))
            reachable = Captures(function, examples.leaves).traced_arrays + Captures(id, created, True).traced_arrays
            escaped = list({id(x): x for x in reachable if id(x) not in captures.objects}.values())
            captures.invalidate_guards()
        outputs += escaped
        escaped_indices = dict(enumerate(escaped, len(results.arrays)))
        assigned = [index for index, x in enumerate(arguments) if get_view(x).value is not values[index]]
        assigned_indices = {index: output for output, index in enumerate(assigned, len(outputs))}
        aliases, bases = _find_aliases(arguments, outputs, len(assigned))
        outputs += [*(arguments[index] for index in assigned), *bases]
        outputs = [graphs.TRACER.copy_array(x, keeps_order=False) for x in outputs]
    finally:
        graphs.tracing_device.reset(token)
        active_trace.reset(log_token)
    if TRANSPOSED in log.required_orders:
        raise TracingError(_TRANSPOSED_RESHAPE)
    output_values = [get_view(x).to_dense() for x in outputs]
    statuses = _build_unused_checks(log.values, output_values)
    graph = Graph.trace(values, output_values + statuses)
    if leaked := [x.info for x in graph.values if x.array is None and not x.producer and x not in values]:
        raise TracingError(f"the function uses data kept from another trace ({leaked[0]}): pass it as an argument")
    reshapes = [alias for index in assigned for alias in _find_reshapes(index, arguments[index])]
    output_types = [(x.shape, x.dtype) for x in outputs] + [(x.shape, x.info.dtype) for x in statuses]
    effects = updates, escaped_indices, assigned_indices, aliases
    return Trace(graph, output_types, captures, result, *effects, reshapes, log.required_orders, bool(statuses))


def _build_unused_checks(values: Sequence[Value], outputs: Sequence[Value]) -> list[Value]:
    """Returns an output for each bounds check behind `values` that would otherwise be removed as dead code."""
    nodes = collect_nodes([*values, *outputs])
    # The passes fold an empty value, and may drop the inputs of a concatenation that a slice does not read.
    removable = {value for node in nodes for value in node.outputs if not value.info.get_num_elements()}
    removable |= {value for node in nodes for value in node.inputs if _is_sliced_concatenation(value, node)}
    used = set(collect_nodes(outputs, inputs=removable))
    unused = (node for node in nodes if isinstance(node.operation, Assert) and node not in used)
    return [emit_op(node.operation, [node.inputs[1]] * 2, node.inputs[1].info) for node in unused]


def _is_sliced_concatenation(value: Value, user: Node[Any]) -> bool:
    if not value.get_producer(Concatenation):
        return False
    op = user.operation
    is_selection = isinstance(op, ViewOp | StridedCopy) or (isinstance(op, MapReduce) and not op.reduce_axes)
    return is_selection and op.outputs[0].get_num_elements() < value.info.get_num_elements()


def _find_reshapes(index: int, argument: Array) -> list[Alias]:
    assert argument._storage
    return [Alias.from_array(index, Array(view, argument._storage)) for view in argument._storage.assigned_reshapes]


def _check_side_effects(captures: Captures, arguments: Flattener, modified_containers: Sequence[int]) -> None:
    if modified_containers:
        raise TracingError(_SHARED_CONTAINER.format(type(arguments.objects[modified_containers[0]]).__name__))
    for modified in captures.get_modified_arrays():
        for index, source in enumerate(arguments.sources):
            if has_shared_memory(source, modified):
                raise TracingError(_describe_overlap(index, source, "an array that the function captures"))


def _find_aliases(
    arguments: list[Array], outputs: list[Array], assigned_count: int
) -> tuple[dict[int, Alias], list[Array]]:
    """Also returns the storages that must be added as outputs, because the overlapping outputs do not cover them."""
    aliases, bases = dict[int, Alias](), list[Array]()
    candidates = dict(enumerate([*arguments, *outputs]))
    for index, x in enumerate(outputs):
        own_index, storage = len(arguments) + index, x._storage
        siblings = {other: y for other, y in candidates.items() if storage and y._storage is storage}
        if not storage or not any(other != own_index and has_shared_memory(x, y) for other, y in siblings.items()):
            continue
        size = storage.layout.nbytes
        covering = (other for other, y in siblings.items() if y._data.nbytes == size and y._data.flags.c_contiguous)
        if (base_index := next(covering, None)) is None:
            base_index = len(arguments) + len(outputs) + assigned_count + len(bases)
            bases.append(candidates.setdefault(base_index, Array(storage.layout, storage)))
        if base_index != own_index:
            aliases[index] = Alias.from_array(base_index, x, is_base=x is candidates[base_index])
    return aliases, bases
