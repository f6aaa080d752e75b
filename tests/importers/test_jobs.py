import pytest

import tvmnn as nn
from tests.support import ROOT
from tvmnn.importers.jobs import read_job

EXAMPLE = ROOT / "examples" / "camera_job.toml"
MEAN = '[[workload]]\nlayer = "Mean"\ninput = { shape = [2, 3], data_type = "FLOAT32" }\n'


def test_outputs_are_inferred():
    operations = read_job(EXAMPLE)
    assert [operation.outputs[0].shape for operation in operations] == [
        (1, 224, 224, 3),
        (1, 3, 224, 224),
        (4, 58, 58, 32),
        (1, 56, 56, 64),
        (1, 1280),
    ]
    assert operations[-1].outputs[0] == nn.TensorInfo((1, 1280), nn.DataType.QASYMM_S8, 0.02, -128)


@pytest.mark.parametrize("case", [str.lower, lambda text: text.upper().replace("TRUE", "true")])
def test_bom_crlf_and_letter_case(tmp_path, case):
    path = tmp_path / "job.toml"
    path.write_text(case(EXAMPLE.read_text()), encoding="utf-8-sig", newline="\r\n")
    assert read_job(path) == read_job(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", r"no \[\[workload\]\]"),
        ("[[workload]", "not valid TOML"),
        (MEAN.replace("workload", "workloads"), "has 'workloads'"),
        (MEAN.replace("Mean", "Maen"), "workload 1: there is no layer 'Maen'"),
        (MEAN + MEAN + "parameters = { axes = [1] }", "workload 2: MeanDescriptor has no field 'axes'"),
        (MEAN + "parameters = { axis = [2] }", "axis 2 is out of range"),
        (MEAN + "output = { shape = [3] }", "shape must be"),
        (MEAN + "threads = 2", "unknown field `threads`"),
        (MEAN.replace("FLOAT32", "FLOAT33"), "FLOAT33"),
        (MEAN.replace("[2, 3]", "[100000, 100000]"), "limit"),
        ('[[workload]]\nlayer = "Mean"\ninput = []', "input"),
    ],
)
def test_invalid_job_messages(tmp_path, text, reason):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(nn.ParseError, match=reason):
        read_job(tmp_path / "job.toml")


def test_integer_over_64_bits_rejected(tmp_path):
    pooling = f"parameters = {{ pool_width = 1, pool_height = 1, stride_x = 1, stride_y = {2**64} }}"
    (tmp_path / "job.toml").write_text(MEAN.replace("Mean", "Pooling2d").replace("[2, 3]", "[1, 1, 2, 3]") + pooling)
    with pytest.raises(nn.InvalidArgumentError, match=f"{2**64} is outside the 64-bit range"):
        nn.load(tmp_path / "job.toml")
