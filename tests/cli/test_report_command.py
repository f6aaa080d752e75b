"""`tvmnn report`: its content, and the private data that it must omit."""

import getpass
import json
import shutil
import socket

import pytest
from click.testing import CliRunner

import tvmnn as nn
from tests.remote.support import ServerProcess, inject_fault
from tests.tuning.support import mock_knob_space
from tvmnn.cli import cli, device_report
from tvmnn.compiler.tuning_log import Record, read_lines
from tvmnn.models import comparison
from tvmnn.remote.secret import get_secret_path

JOB = """
[[workload]]
layer = "Mean"
input = { shape = [2, 3], data_type = "FLOAT32" }
"""


@pytest.fixture(autouse=True)
def shorten_timings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(device_report, "LAYER_SECONDS", 0.001)
    monkeypatch.setattr(device_report, "MODEL_SECONDS", 0.001)


def run_report(*arguments, only="transpose 4×6×8"):
    return CliRunner().invoke(cli, ["report", "--threads", "1", "--only", only, *map(str, arguments)])


def test_local_report(monkeypatch, tmp_path):
    mock_knob_space(monkeypatch, "slow", "fast")
    report_json = json.loads(run_report("--json", only="transpose 4×6×8 float32").stdout)
    assert [check["outcome"] for check in report_json["checks"]] == ["agrees"]
    assert [set(row["peers"]) for row in report_json["times"]] == [{"LiteRT", "ONNX Runtime"}]
    (record,) = read_lines(tmp_path / "tvmnn-report" / f"{nn.host_target().name}.jsonl", Record)
    assert (record.origin, record.threads) == ("measured", 1)
    page = (tmp_path / "tvmnn-report" / "report.md").read_text()
    assert all(f"## {title}\n" in page for title in ("System", "Target", "Untuned times", "Tuning"))


def test_remote_failures_omit_private_data(monkeypatch, tmp_path):
    compile_graph, failure_modes = comparison.compile_graph, ["crash", "nothing"]

    def compile_with_failure(graph, platform, *options):
        program = compile_graph(graph, platform, *options)
        return (
            inject_fault(program, failure_modes.pop(0))
            if failure_modes and platform.backend is nn.Backend.CPU_ACC
            else program
        )

    monkeypatch.setattr(comparison, "compile_graph", compile_with_failure)
    mock_knob_space(monkeypatch, "slow", "crash", "fast")
    (model := tmp_path / "confidential.toml").write_text(JOB)
    with ServerProcess() as server:
        shutil.copy(get_secret_path(), secret := tmp_path / "key")
        result = run_report(model, "--device", f"{server.device}?secret={secret}", "--json", "-o", "out")
    report_json = json.loads(result.stdout)
    assert result.exit_code == 1 and "2 check(s) failed" in result.stderr
    assert [check["outcome"] for check in report_json["checks"]] == ["failed", "differs", "agrees"]
    assert [row["name"] for row in report_json["times"]] == [report_json["checks"][2]["name"]]
    assert [row["faults"] for row in report_json["tuning"]] == [["SIGSEGV"]]
    published = "".join([result.stdout, *(path.read_text() for path in (tmp_path / "out").iterdir())])
    assert "| DeviceError SIGSEGV |" in published and '"measured"' in published
    private = ("confidential", "127.0.0.1", str(tmp_path), secret.read_text().strip())
    assert [text for text in private if text in published] == []
    assert not {getpass.getuser(), socket.gethostname()} & set(published.replace('"', " ").split())


def test_interrupt_keeps_previous_report(monkeypatch, tmp_path):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    assert run_report("--seconds", 0).exit_code == 0
    finished = (tmp_path / "tvmnn-report" / "report.md").read_text()
    monkeypatch.setattr(device_report, "compare_layer", raise_interrupt)
    assert run_report().exit_code != 0
    assert (tmp_path / "tvmnn-report" / "report.md").read_text() == finished
    assert "did not finish" in (tmp_path / "tvmnn-report" / "unfinished.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "reason"), [(["absent.tflite"], "cannot read"), (["-o", "/dev/null/out"], "cannot write")]
)
def test_invalid_arguments_fail_early(arguments, reason, tmp_path):
    assert reason in str(run_report(*arguments).exception) and not list(tmp_path.iterdir())
