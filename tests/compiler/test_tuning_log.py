"""Reading and writing tuning logs, including corrupt and edited ones."""

import resource
import signal

import msgspec
import pytest

import tvmnn as nn
from tests.graphs import get_kernel
from tests.remote.support import MEAN
from tests.support import make_operation
from tests.tuning.support import find_knobs, get_tuning_platform, make_record
from tvmnn.compiler import tuning_log
from tvmnn.compiler.tuning_log import Record, append_line, get_user_log_directory, read_lines

pytestmark = pytest.mark.usefixtures("fresh_directories")


@pytest.fixture
def log(fresh_directories):
    append_line(path := get_user_log_directory() / "records.jsonl", make_record(MEAN, {"vectors": 1}))
    return path


def test_partial_line_keeps_adjacent_records(log):
    log.write_bytes(log.read_bytes() + log.read_bytes()[:100])
    append_line(log, make_record(MEAN, {"vectors": 2}))
    with pytest.warns(match="line 2 is corrupt"):
        assert [record.knobs for record in read_lines(log, Record)] == [{"vectors": 1}, {"vectors": 2}]


@pytest.mark.parametrize("free_bytes", [0, 100])
def test_full_disk_leaves_log_unchanged(log, free_bytes):
    content, limits = log.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with pytest.raises(nn.FileError, match=r"cannot write .*records\.jsonl"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) + free_bytes, limits[1]))
            append_line(log, make_record(MEAN, {"vectors": 2}))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert log.read_bytes() == content


def test_log_with_bom_and_crlf(log):
    log.with_name("COPY.JSONL").write_bytes(b"\xef\xbb\xbf" + log.read_bytes().replace(b"\n", b"\r\n\r\n"))
    log.unlink()
    assert find_knobs(get_kernel(MEAN), get_tuning_platform()) == {"vectors": 1}


def test_key_ignores_json_number_format(log):
    unbounded = make_operation(
        nn.ActivationDescriptor(nn.ActivationFunction.BOUNDED_RELU, a=float("inf")), *MEAN.inputs
    )
    append_line(log, make_record(unbounded, {"vectors": 2}))
    log.write_text(log.read_text().replace("1.0,", "1,"))
    assert [find_knobs(get_kernel(operation), get_tuning_platform()) for operation in (MEAN, unbounded)] == [
        {"vectors": 1},
        {"vectors": 2},
    ]


def test_integer_overflow_skips_line(log):
    append_line(log, msgspec.structs.replace(make_record(MEAN, {}), threads=10**30))
    with pytest.warns(match="line 2 is corrupt"):
        assert find_knobs(get_kernel(MEAN), get_tuning_platform()) == {"vectors": 1}


def test_only_modified_log_is_reread(log, monkeypatch):
    for index in range(100):
        log.with_name(f"{index}.jsonl").write_bytes(log.read_bytes())
    find_knobs(get_kernel(MEAN), get_tuning_platform())
    append_line(log, make_record(MEAN, {"vectors": 2}))
    paths = []
    monkeypatch.setattr(
        tuning_log, "read_lines", lambda path, record_type: paths.append(path) or read_lines(path, record_type)
    )
    assert [find_knobs(get_kernel(MEAN), get_tuning_platform()) for _ in range(2)] == [{"vectors": 2}] * 2
    assert paths == [log]
