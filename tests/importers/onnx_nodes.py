"""ONNX's single-node tests with built-in NumPy dtypes. Every input but the first becomes a constant."""

import functools
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import tvmnn as nn
from tvmnn.importers.onnx import random
from tvmnn.importers.onnx.parsed_model import MIN_OPSET
from tvmnn.models.loading import read_graph

# The first input of these operators determines an output shape, so it must be a constant too.
ALL_CONSTANT = ("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "Loop")


@functools.cache
def load_cases_by_operator():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        cases = [case for case in load_model_tests(kind="node") if len(case.model.graph.node) == 1]
    grouped = {}
    for case in cases:
        if all(map(has_builtin_dtype, [*case.data_sets[0][0], *case.data_sets[0][1]])):
            grouped.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return grouped


def has_builtin_dtype(value):
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1


def is_random(case):
    """Such a case records one draw of NumPy's generator, so only its shape and type can be compared."""
    return case.model.graph.node[0].op_type in random.CONVERTERS


def build_case_model(case, input_count=1):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port, array in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[input_count:]:
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), port.name))
    model.opset_import[0].version = max(model.opset_import[0].version, MIN_OPSET)
    return model


def is_rejected(case, path):
    """Imports the case without compiling it."""
    onnx.save(build_case_model(case, int(case.model.graph.node[0].op_type not in ALL_CONSTANT)), path)
    try:
        read_graph(path)
    except (nn.UnimplementedError, nn.ParseError):
        return True
    return False


def run_case(case, path, input_count=1, backend="CpuAcc"):
    """Returns the error message if the case is rejected, or None if it passes. A wrong result fails an assertion."""
    inputs, expected = case.data_sets[0]
    onnx.save(build_case_model(case, input_count), path)
    try:
        actual = nn.load(path, backend, threads=1).run(*map(np.asarray, inputs[:input_count]))
    except (nn.UnimplementedError, nn.ParseError) as error:
        return str(error).replace(str(path), "it")
    for actual_output, expected_output in zip(actual, map(np.asarray, expected), strict=True):
        assert (actual_output.shape, actual_output.dtype) == (expected_output.shape, expected_output.dtype), case.name
        if is_random(case):
            continue
        if actual_output.dtype.kind == "f":
            rtol, atol = (4e-3, 1e-3) if actual_output.dtype == np.float16 else (1e-3, 1e-5)
            np.testing.assert_allclose(actual_output, expected_output, rtol=rtol, atol=atol, err_msg=case.name)
        else:
            np.testing.assert_array_equal(actual_output, expected_output, err_msg=case.name)
    return None
