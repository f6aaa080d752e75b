import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from tvmnn.emulation import EmulatedBoard
from tvmnn.support.settings import get_board_directory


def pytest_configure(config):
    """Keeps the tests out of the user's cache and tuning records."""
    directory = tempfile.mkdtemp(prefix="tvmnn-tests-")
    config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))
    os.environ["TVMNN_BOARD_DIR"] = str(get_board_directory())  # Too large to download for each run.
    os.environ.update(TVMNN_CACHE_DIR=f"{directory}/cache", TVMNN_DATA_DIR=f"{directory}/data")
    # A background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("TVMNN_TUNING", "TVMNN_DEBUG", "TVMNN_COMPILE", "TVMNN_CACHE_LIMIT"):
        os.environ.pop(name, None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = (
            "failed",
            f"CI runs every test, and this one was skipped: {report.longrepr}",
        )
    return report


@pytest.fixture
def fresh_directories(tmp_path, monkeypatch):
    """An empty cache, and no tuning records of the user's."""
    monkeypatch.setenv("TVMNN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TVMNN_DATA_DIR", str(tmp_path / "data"))
    return tmp_path


@pytest.fixture(scope="session")
def emulated_board():
    """A board factory: `emulated_board("cortex-a53", cores=2).python` is an interpreter, and `.tvmnn` the command."""
    if not shutil.which("qemu-aarch64"):
        pytest.skip("the emulated board needs qemu-user")
    return EmulatedBoard


@pytest.fixture(scope="session")
def test_data():
    """The directory that contains models/ and samples/."""
    if not os.environ.get("TVMNN_TEST_DATA"):
        pytest.skip("TVMNN_TEST_DATA does not name a directory of models and samples")
    return Path(os.environ["TVMNN_TEST_DATA"])


@pytest.fixture(scope="session")
def llvm():
    if not (shutil.which("llvm-mc-19") and shutil.which("cc")):
        pytest.skip("tracing loops needs llvm-19 and a C compiler")
