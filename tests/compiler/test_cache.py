"""The disk cache: hits, misses, eviction and error recovery."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import psutil
import pytest

import tvmnn as nn
from tests.support import ROOT, make_operation, make_workload, run_python
from tests.workloads.samples import SOURCE, assert_means, create_mean_workload
from tvmnn.compiler import cache, compile_graph
from tvmnn.compiler.tuning_log import get_user_log_directory, read_lines
from tvmnn.hardware.target import Platform
from tvmnn.ir.graph import Graph
from tvmnn.support.serialization import compute_digest
from tvmnn.tuning.task_state import Trial

pytestmark = pytest.mark.usefixtures("fresh_directories")

RUN_SCRIPT = """
import sys
from tests.workloads.samples import assert_means, create_mean_workload
workload, _, y = create_mean_workload()
workload.execute()
assert_means(y.numpy())
print(sorted({"tvm", "ml_dtypes", "rich", "pyopencl", "onnx", "tflite"} & set(sys.modules)))
"""


def run_mean():
    workload, _, y = create_mean_workload()
    workload.execute()
    assert_means(y.numpy())


def list_entries(directory):
    return sorted((directory / "cache" / "programs").iterdir())


def test_warm_cache_needs_no_compiler(fresh_directories):
    run_mean()
    assert run_python(RUN_SCRIPT, env=os.environ | {"PATH": str(fresh_directories), "TVMNN_COMPILE": "off"}) == "[]\n"


def test_concurrent_fill_without_toolchain(fresh_directories):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: run_python(RUN_SCRIPT, env=os.environ | {"PATH": str(fresh_directories)}), range(3)))
    (entry,) = list_entries(fresh_directories)
    assert cache.load_program(entry.stem)


def test_hit_requires_identical_layer(monkeypatch):
    quantized = nn.TensorInfo(SOURCE.shape, nn.DataType.QASYMM_U8)
    operation = make_operation(nn.MeanDescriptor([1]), quantized)
    make_workload(nn.NeonWorkloadFactory(), operation)
    monkeypatch.setenv("TVMNN_COMPILE", "off")
    make_workload(nn.NeonWorkloadFactory(), make_operation(nn.MeanDescriptor((1,)), quantized))
    for factory, other in [
        (nn.RefWorkloadFactory, operation),
        (nn.NeonWorkloadFactory, make_operation(nn.MeanDescriptor([1]), quantized, scale=1.001)),
        (nn.NeonWorkloadFactory, make_operation(nn.MeanDescriptor([1]), quantized, offset=1)),
        (nn.NeonWorkloadFactory, make_operation(nn.MeanDescriptor([2]), quantized)),
    ]:
        with pytest.raises(nn.CompileError, match="TVMNN_COMPILE is off"):
            make_workload(factory(), other)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:500] + bytes([content[500] ^ 1]) + content[501:],
        lambda content: content[:8] + b"\xff" + content[9:],
    ],
    ids=["empty", "truncated", "one bit", "later format"],
)
def test_corrupt_entry_is_recompiled(fresh_directories, corrupt):
    run_mean()
    (entry,) = list_entries(fresh_directories)
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert cache.load_program(entry.stem) is None
    run_mean()
    assert cache.load_program(entry.stem)


def test_entry_with_wrong_key_is_ignored(fresh_directories):
    run_mean()
    (entry,) = list_entries(fresh_directories)
    make_workload(nn.NeonWorkloadFactory(), make_operation(nn.MeanDescriptor([0]), SOURCE))
    (other,) = set(list_entries(fresh_directories)) - {entry}
    other.replace(entry)
    run_mean()


def test_unwritable_cache(fresh_directories, monkeypatch):
    (fresh_directories / "file").touch()  # Permissions would not stop root.
    monkeypatch.setenv("TVMNN_CACHE_DIR", str(fresh_directories / "file" / "cache"))
    run_mean()


def test_inaccessible_user_and_temp_directories(fresh_directories):
    """As root, it drops the capabilities that bypass file permissions."""
    (user_directory := fresh_directories / "home").mkdir(mode=0)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("TVMNN_", "XDG_"))}
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    script = f"import tempfile; tempfile.tempdir = {str(user_directory)!r}\n{RUN_SCRIPT}"
    subprocess.run(
        [*unprivileged, sys.executable, "-c", script],
        cwd=ROOT,
        env=variables | {"HOME": str(user_directory)},
        check=True,
    )
    user_directory.chmod(0o700)


def test_read_only_cache_hits(monkeypatch):
    def raise_permission_error(*arguments):
        raise PermissionError

    run_mean()
    monkeypatch.setattr(os, "utime", raise_permission_error)
    monkeypatch.setenv("TVMNN_COMPILE", "off")
    run_mean()


def test_permissions_and_lru_eviction(fresh_directories, monkeypatch):
    run_mean()
    (oldest,) = list_entries(fresh_directories)
    assert oldest.parent.stat().st_mode & 0o077 == 0
    program = cache.load_program(oldest.stem)
    os.utime(oldest, (0, 0))
    (oldest.parent / "notes.txt").write_bytes(bytes(100_000))
    (oldest.parent / ".killed.partial").write_bytes(bytes(100_000))
    os.utime(oldest.parent / ".killed.partial", (0, 0))
    monkeypatch.setenv("TVMNN_CACHE_LIMIT", str(int(1.9 * oldest.stat().st_blocks * 512)))
    cache.store_program("0" * 64, program)
    assert [path.name for path in list_entries(fresh_directories)] == [f"{'0' * 64}.program", "notes.txt"]


def test_eviction_of_small_entries_is_amortized(fresh_directories, monkeypatch):
    evict_entries, evictions = cache._evict_entries, []
    monkeypatch.setattr(cache, "_evict_entries", lambda directory: evictions.append(evict_entries(directory)))
    monkeypatch.setenv("TVMNN_CACHE_LIMIT", "4M")
    for index in range(1300):
        cache.write_entry(compute_digest(index), b"small")
    assert 800 < len(list_entries(fresh_directories)) <= 1024 and len(evictions) < 250


def test_invalid_limit_is_reported(fresh_directories, monkeypatch):
    monkeypatch.setenv("TVMNN_CACHE_LIMIT", "large")
    with pytest.raises(nn.InvalidArgumentError, match=r"TVMNN_CACHE_LIMIT .* not 'large'"):
        run_mean()


def test_workload_holds_no_file_descriptor():
    run_mean()
    before, workloads = psutil.Process().num_fds(), [create_mean_workload() for _ in range(20)]
    assert psutil.Process().num_fds() < before + len(workloads) / 2


def test_different_cpu_or_version_misses(fresh_directories, monkeypatch):
    graph, host = Graph.of(make_operation(nn.MeanDescriptor([1]), SOURCE)), nn.host_target()
    compile_graph(graph, platform := Platform(nn.Backend.CPU_ACC, host))
    monkeypatch.setenv("TVMNN_COMPILE", "off")
    compile_graph(graph, platform)
    with pytest.raises(nn.CompileError):
        compile_graph(graph, Platform(nn.Backend.CPU_ACC, msgspec.structs.replace(host, features=host.features[:-1])))
    for file in ("tvm/_version.py", "tvmnn/support/settings.py"):
        with monkeypatch.context() as patch, pytest.raises(nn.CompileError):
            read = Path.read_bytes
            patch.setattr(Path, "read_bytes", lambda path, f=file, read=read: read(path) + b"+" * path.match(f))
            patch.setattr(cache, "_hash_source_code", cache._hash_source_code.__wrapped__)
            compile_graph(graph, platform)


WRITER_SCRIPT = """
import itertools, os, sys
from tvmnn.compiler import cache
from tvmnn.compiler.tuning_log import append_line, get_user_log_directory
from tvmnn.runtime.program import Program
from tvmnn.tuning.task_state import Trial

program = cache.load_program(key := sys.argv[1])
for _ in range(7):
    if not os.fork():
        break
for index in itertools.count():
    cache.store_program(key, program)
    assert cache.load_program(key) == program
    append_line(get_user_log_directory() / "shared.jsonl", Trial(knobs={"writer": os.getpid(), "index": index}))
    os.write(1, b"%d %d\\n" % (os.getpid(), index))
"""


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_killed_writers_lose_no_data(fresh_directories):
    run_mean()
    (entry,) = list_entries(fresh_directories)
    program, command = cache.load_program(entry.stem), [sys.executable, "-c", WRITER_SCRIPT, entry.stem]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as process:
        try:
            written = {tuple(map(int, process.stdout.readline().split())) for _ in range(400)}
        finally:
            os.killpg(process.pid, signal.SIGKILL)
        assert process.stderr.read() == b""
    assert written <= {
        tuple(trial.knobs.values()) for trial in read_lines(get_user_log_directory() / "shared.jsonl", Trial)
    }
    assert cache.load_program(entry.stem) == program
