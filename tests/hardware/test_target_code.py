"""Which target fields affect the generated code and the key of a tuning record."""

import msgspec
import pytest
from tvm import tirx

import tvmnn as nn
from tests.graphs import get_kernel, make_input, make_weights
from tests.tuning.support import find_knobs
from tvmnn.codegen.cpu.builder import declare_buffer, make_pointer
from tvmnn.compiler.cpu import compile_object_code
from tvmnn.compiler.tuning_log import Record, append_line, get_user_log_directory
from tvmnn.hardware.target import Platform
from tvmnn.ir import builder
from tvmnn.ir.graph import Graph
from tvmnn.schedules.select import select_schedule
from tvmnn.support.serialization import to_builtins

pytestmark = pytest.mark.usefixtures("fresh_directories")

KNOBS = {"vectors": 1}
COSTS = (
    *("multiplies_per_cycle", "loads_per_cycle", "multiply_latency"),
    *("l2_fill_bytes_per_cycle", "threading_cost", "eager_threading_cost", "sub_batch_bytes"),
)
INFO = {"shape": [1, 8, 8, 4], "data_type": "FLOAT32"}
FORMAT1_WORKLOAD = {
    "layer_type": "CONCATENATION",
    "parameters": {"axis": 0},
    "inputs": [INFO, INFO],
    "outputs": [INFO | {"shape": [2, 8, 8, 4]}],
}
INPUTS = [make_input(*INFO["shape"]) for _ in range(2)]
KERNEL = get_kernel(Graph.trace(INPUTS, [builder.concatenate(INPUTS, 0)]))


def write_record(target, version=2, knobs=KNOBS, **changes):
    fields = {name: value for name, value in to_builtins(target).items() if version > 1 or name not in COSTS}
    workload = FORMAT1_WORKLOAD if version == 1 else to_builtins(KERNEL)
    times = {"seconds": 1.0, "default_seconds": 2.0, "trials": 1}
    record = Record(format=version, workload=workload, knobs=knobs, threads=1, target=fields | changes, **times)
    append_line(get_user_log_directory() / "board.jsonl", record)


def get_knobs(target, **changes):
    return find_knobs(KERNEL, Platform(nn.Backend.CPU_ACC, msgspec.structs.replace(nn.find_target(target), **changes)))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("board", "target"),
    [
        *((name, name) for name in ("raspberry-pi-4", "raspberry-pi-5", "rk3588")),
        *(("graviton2", "neoverse-n1"), ("graviton3", "neoverse-v1"), ("graviton4", "neoverse-v2")),
    ],
)
def test_record_from_detected_board_applies_to_named_target(detect_board, board, target, version):
    write_record(detect_board(board), version)
    assert (get_knobs(target), get_knobs("cortex-a55")) == (KNOBS, {})


def test_format1_record_with_undivided_l2_applies_until_tuned_again(detect_board):
    detected = detect_board("raspberry-pi-4")
    write_record(detected, 1, l2_cache=1 << 20)
    assert (get_knobs(detected), get_knobs("raspberry-pi-4"), get_knobs("cortex-a53")) == (KNOBS, KNOBS, {})
    write_record(detected, knobs={"vectors": 2})
    assert get_knobs("raspberry-pi-4") == {"vectors": 2}


@pytest.mark.parametrize("board", ["rk3308", "cortex-a510", "graviton4"])
def test_format1_record_from_core_detected_as_generic_applies(detect_board, board):
    write_record(detected := detect_board(board), 1, name="aarch64", cpu="generic", part=None, in_order=False)
    assert get_knobs(detected) == KNOBS


def test_key_has_only_fields_that_affect_code():
    write_record(target := nn.find_target("rk3588"), features=target.features[::-1], future_field=3)
    assert get_knobs(target, name="other", cores=2, threading_cost=5) == KNOBS
    for changes in ({"l2_cache": 1 << 18}, {"l1_cache": 1 << 15}, {"features": ("neon",)}, {"cpu": "neoverse-n1"}):
        assert get_knobs(target, **changes) == {}


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        *((name, True) for name in ("cortex-a53", "aarch64", "cortex-a72", "raspberry-pi-4")),
        *((name, False) for name in ("cortex-a55", "cortex-a510", "cortex-a520", "neoverse-v2")),
    ],
)
def test_erratum_835769_workaround_separates_load_from_multiply_add(monkeypatch, capsys, target, expected):
    buffer, declaration = declare_buffer("values", "int64", 3, address := make_pointer("values", "int64"))
    store = tirx.BufferStore(buffer, buffer[0] * buffer[1] + buffer[2], [0])
    monkeypatch.setenv("TVMNN_DEBUG", "4")
    compile_object_code(
        "multiply_add", tirx.PrimFunc([address], tirx.SeqStmt([declaration, store])), nn.find_target(target)
    )
    assembly = capsys.readouterr().err
    assert "\tmadd\t" in assembly
    assert ("\tnop\n\tmadd\t" in assembly) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"threading_cost": 10**9},
        {"l2_fill_bytes_per_cycle": 0.1},
        {"multiplies_per_cycle": 100},
        {"loads_per_cycle": 0.01},
        {"multiply_latency": 1000},
    ],
    ids=str,
)
def test_costs_select_default_knobs(changes):
    image, target = make_input(1, 28, 28, 96), nn.find_target("cortex-a76")
    filters = [make_weights(96, 3, 3, 96), make_weights(64, 1, 1, 96)]
    results = [
        builder.convolve([image, x], (1, 1), (1, 1), ((x.shape[1] // 2,) * 2,) * 2, builder.FLOAT) for x in filters
    ]
    kernels = [get_kernel(Graph.trace([image], [result])) for result in results]
    default, changed = (
        [select_schedule(kernel, Platform(nn.Backend.CPU_ACC, variant, 2)).get_default_knobs() for kernel in kernels]
        for variant in (target, msgspec.structs.replace(target, **changes))
    )
    assert default != changed
