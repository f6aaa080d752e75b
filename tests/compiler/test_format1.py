"""Files of format version 1 open as stored, and compile again."""

import msgspec
import numpy as np
import pytest

import tvmnn as nn
from tests.graphs import list_kernel_operations
from tests.support import DATA
from tvmnn.compiler.driver import lower_graph
from tvmnn.compiler.tuning_log import Record, find_record, read_lines
from tvmnn.hardware.target import Platform
from tvmnn.ir.graph import Graph
from tvmnn.layers.base import LayerOp
from tvmnn.schedules.select import select_schedule
from tvmnn.support.serialization import from_builtins

FILES = DATA / "format1"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["stored", "CpuRef", "recompiled"])
@pytest.mark.parametrize("name", ["jit", "network", "tflite", "user_operator"])
def test_program_gives_recorded_outputs(name, mode, tmp_path):
    path, arrays = FILES / f"{name}.tvmnn", np.load(FILES / f"{name}.npz")
    if mode == "recompiled":
        nn.compile_model(path, path := tmp_path / "new.tvmnn")
    model = nn.load(path, "CpuRef" if mode == "CpuRef" else None)
    outputs = model.run(*(arrays[f"input{slot}"] for slot in range(len(model.inputs))))
    for slot, actual in enumerate(outputs):
        expected = arrays[f"output{slot}"]
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5 if expected.dtype.kind == "f" else 1, strict=True)


@pytest.mark.filterwarnings("error")
def test_every_tuning_record_still_applies():
    log = FILES / "tuning_log.jsonl"
    stored = [msgspec.json.decode(line) for line in log.read_bytes().splitlines()]
    assert len(read_lines(log, Record)) == len(stored)
    for record in stored:
        platform = Platform(nn.Backend.CPU_ACC, from_builtins(record["target"], nn.CpuTarget), record["threads"])
        (kernel,) = list_kernel_operations(lower_graph(Graph.of(LayerOp.from_builtins(record["workload"])), platform))
        assert find_record(kernel, platform, [log]).knobs == record["knobs"]
        assert select_schedule(kernel, platform).complete_knobs(record["knobs"]).items() >= record["knobs"].items()
