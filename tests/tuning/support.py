"""A workload with mock knobs, whose outcomes do not depend on timing noise."""

import os
from dataclasses import replace

import tvmnn as nn
from tests.graphs import get_kernel
from tests.remote.support import FAULTS, inject_fault
from tests.support import make_operation
from tvmnn.compiler.tuning_log import Record, find_record, read_lines
from tvmnn.support import settings
from tvmnn.support.serialization import to_builtins
from tvmnn.tuning import builder
from tvmnn.tuning.task_state import Trial

# Its schedule is tens of times faster than its definition.
POOL = make_operation(
    nn.Pooling2dDescriptor(pool_width=3, pool_height=3, stride_x=1, stride_y=1, data_layout=nn.DataLayout.NHWC),
    nn.TensorInfo((1, 16, 16, 64), nn.DataType.QASYMM_S8, 0.1),
)


def get_tuning_platform():
    return nn.NeonWorkloadFactory(threads=1).device.platform


def find_knobs(operation, platform):
    return record.knobs if (record := find_record(operation, platform)) else {}


def make_record(operation, knobs, **fields):
    times = {"seconds": 1.0, "default_seconds": 2.0, "trials": 1, "threads": 1}
    return Record(
        workload=to_builtins(get_kernel(operation)),
        knobs=knobs,
        target=to_builtins(get_tuning_platform().target),
        **times,
        **fields,
    )


def mock_knob_space(monkeypatch, default, *alternatives):
    """Gives every workload one knob, with these values. The tuner runs both functions in its workers."""
    monkeypatch.setattr(builder, "get_knob_space", lambda *_: ({"kind": [default, *alternatives]}, {"kind": default}))
    monkeypatch.setattr(
        builder, "build_candidate", lambda graph, platform, knobs: _build_mock_program(graph, platform, knobs, default)
    )


def _build_mock_program(graph, platform, knobs, default):
    from tvmnn.compiler import compile_graph

    os.environ["TVMNN_TUNING"] = "off"  # In the worker only: the real schedule does not have the mock knob.
    behavior = knobs.get("kind", default)
    if behavior == "compiler crash":
        os._exit(3)
    if behavior == "refused":
        raise nn.CompileError("not like this")
    program = compile_graph(graph, replace(platform, backend=nn.Backend.CPU_REF) if "slow" in behavior else platform)
    return inject_fault(program, behavior) if behavior in FAULTS else program


def read_journaled_trials():
    return [
        trial
        for path in sorted(settings.get_data_directory().glob("trials/*.jsonl"))
        for trial in read_lines(path, Trial)
    ]
