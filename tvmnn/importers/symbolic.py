"""Compile-time arithmetic on tensors of symbolic sizes, which the parsers share."""

from collections.abc import Iterable, Sequence

import numpy as np

from tvmnn.compiler.driver import evaluate_constant
from tvmnn.importers.operator import Converter, OperatorT
from tvmnn.ir.array_builder import make_literal
from tvmnn.ir.shapes import RANK_LIMIT
from tvmnn.ir.size_builder import get_size_elements, make_size_tensor, unify_axes
from tvmnn.ir.values import Value
from tvmnn.support.sizes import is_symbolic

#: A larger tensor is data, and not a shape or a list of pads.
_MAX_FOLDED_ELEMENTS = 2 * RANK_LIMIT


def read_elements(value: Value) -> np.ndarray | None:
    """An array of objects, or None if the tensor is large or depends on the inputs' values."""
    if (elements := get_size_elements(value)) is not None:
        return elements
    is_small = not is_symbolic(value.shape) and value.info.get_num_elements() <= _MAX_FOLDED_ELEMENTS
    array = evaluate_constant(value) if is_small else None
    return None if array is None else array.astype(object)


def select_elements(
    converter: Converter[OperatorT], op: OperatorT, arrays: Sequence[np.ndarray], data_count: int
) -> list[Value] | None:
    """Evaluates an operator that only selects from its first `data_count` inputs. `arrays` holds all the inputs."""
    if any(is_symbolic(tuple(array.flat)) for array in arrays[data_count:]):
        return None
    # The ordinary converter selects from the elements' indices.
    pool, info = list[int](), op[0].info
    for slot, array in enumerate(arrays[:data_count]):
        op.inputs[slot] = make_literal((np.arange(array.size, dtype=info.dtype) + len(pool)).reshape(array.shape))
        pool.extend(array.flat)
    selected = converter(op)
    indices = map(evaluate_constant, [selected] if isinstance(selected, Value) else selected)
    return [make_size_tensor(np.array(pool, object)[index], info.data_type) for index in indices]


def unify_shapes(values: Sequence[Value], axes: Iterable[int], may_broadcast: bool) -> list[Value]:
    """Applies `unify_axes` along each of the negative `axes`."""
    for axis in axes:
        values = unify_axes(values, [axis] * len(values), may_broadcast)
    return list(values)
