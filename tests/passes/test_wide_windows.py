import numpy as np
import pytest

from tests.graphs import F32, S8, get_platform, list_kernel_operations, make_input, make_random_inputs, run_graph
from tvmnn.compiler.driver import lower_graph
from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.ir.ops.base import NanPolicy, ReduceOp
from tvmnn.ir.ops.pool import Pool, WindowDimension


@pytest.mark.parametrize(
    ("data_type", "nan_policy", "dimensions"),
    [
        (F32, NanPolicy.IGNORE, [(3, 3, 1, 1, 0, 0), (301, 301, 257, 1, 128, 128)]),
        (F32, NanPolicy.IGNORE_UNLESS_ALL, [(400, 161, 100, 2, 20, 0), (5, 2, 3, 2, 0, 0)]),
        (S8, NanPolicy.IGNORE, [(70, 70, 41, 1, 20, 20), (90, 90, 49, 1, 48, 0)]),
    ],
)
def test_split_maximum_equals_reference(data_type, nan_policy, dimensions):
    dimensions = [WindowDimension(*fields) for fields in dimensions]
    quantization = {} if data_type is F32 else {"scale": 0.1, "offset": 9}
    x = make_input(2, *(dimension.size for dimension in dimensions), 3, data_type=data_type, **quantization)
    graph = Graph.trace([x], [builder.pool(x, 1, dimensions, ReduceOp.MAXIMUM, nan_policy=nan_policy)])
    (array,) = make_random_inputs(graph)
    array[0, :150, :150], array[1, ::7, ::3] = (np.nan, np.nan) if data_type is F32 else (-128, -128)
    kernels = list_kernel_operations(lower_graph(graph, get_platform()))
    assert all(dimension.window < 9 for op in kernels if isinstance(op, Pool) for dimension in op.dimensions)
    np.testing.assert_array_equal(run_graph(graph, [array], "CpuAcc")[0], run_graph(graph, [array])[0], strict=True)
