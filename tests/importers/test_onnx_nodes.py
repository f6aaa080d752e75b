"""A seeded sample of ONNX's own node tests. `python -m tools.check_onnx_nodes` runs them all."""

import numpy as np
import pytest

from tests.importers.onnx_nodes import ALL_CONSTANT, is_rejected, load_cases_by_operator, run_case
from tests.support import DATA
from tvmnn.importers.onnx import random
from tvmnn.importers.onnx.control_flow import CONTROL_FLOW_CONVERTERS
from tvmnn.importers.onnx.converters import CONVERTERS, DEFINED_BY_ONNX

REJECTED = set((DATA / "rejected_onnx_nodes.txt").read_text().split())
SAMPLE_COUNTS = {"Attention": 3, "AveragePool": 3, "ConvTranspose": 4, "MaxPool": 4, "Pad": 3, "Resize": 8}
# ONNX has no case for these with built-in, supported dtypes. test_onnx.py covers them.
COVERED_ELSEWHERE = {"Cast", "CastLike", "Mish", *random.CONVERTERS, *(name for name in CONVERTERS if "." in name)}


@pytest.mark.parametrize(
    "operator", sorted({*CONVERTERS, *DEFINED_BY_ONNX, *CONTROL_FLOW_CONVERTERS} - COVERED_ELSEWHERE)
)
def test_operator(operator, tmp_path):
    cases = [case for case in load_cases_by_operator()[operator] if case.name not in REJECTED]
    assert cases
    for index in np.random.default_rng(0).permutation(len(cases))[: SAMPLE_COUNTS.get(operator, 1)]:
        assert run_case(cases[index], tmp_path / "node.onnx", int(operator not in ALL_CONSTANT)) is None


@pytest.mark.parametrize("shard", range(4))
def test_only_listed_cases_rejected(shard, tmp_path):
    cases = [case for cases in load_cases_by_operator().values() for case in cases][shard::4]
    rejected = {case.name for case in cases if is_rejected(case, tmp_path / "node.onnx")}
    assert rejected == REJECTED & {case.name for case in cases}
