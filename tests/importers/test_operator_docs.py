"""docs/operators.md lists every supported operator."""

import re

from tests.support import ROOT
from tvmnn.importers.onnx import converters as onnx
from tvmnn.importers.tflite.scope import SUPPORTED_OPERATORS


def test_all_operators_documented():
    listed = set(re.findall(r"\w+", (ROOT / "docs/operators.md").read_text()))
    names = {re.split("[ .]", name)[-1] for name in (*onnx.CONVERTERS, *onnx.DEFINED_BY_ONNX, *SUPPORTED_OPERATORS)}
    assert names - listed == set()
