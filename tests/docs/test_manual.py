"""The manual's examples. A page's Python blocks run in order, except those preceded by `<!-- not run -->`."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.support import ROOT
from tvmnn.cli import cli

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```python\n(.*?)^```", re.M | re.S)
COMMANDS = [
    shlex.split(line, comments=True)
    for page in PAGES.values()
    for block in re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.M | re.S)
    for line in re.findall(r"^tvmnn (.*)", block, re.M)
]


def extract_code(page):
    """Every line keeps its number, so that a traceback points into the page."""
    text, code = page.read_text(), ""
    for block in BLOCK.finditer(text):
        if not block[1]:
            code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n")) + block[2]
    return code


@pytest.fixture
def example_directory(tmp_path, test_data, monkeypatch):
    """A directory with the files that the examples reference. Examples share the cache, but no tuning records."""
    monkeypatch.setenv("TVMNN_DATA_DIR", str(tmp_path / "data"))
    for path in (*test_data.glob("models/*"), *test_data.glob("samples/*"), ROOT / "examples"):
        if path.suffix != ".tsv":
            (tmp_path / path.name).symlink_to(path.absolute())
    return tmp_path


def run_python_in(directory, *arguments):
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    process = subprocess.run(
        [sys.executable, *arguments], cwd=directory, env=variables, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if extract_code(page)])
def test_examples_run(name, example_directory, request):
    if "EmulatedBoard" in (code := extract_code(PAGES[name])):
        request.getfixturevalue("emulated_board")
    (example_directory / name).write_text(code)
    run_python_in(example_directory, name)


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_commands_parse_and_quick_ones_run(arguments, example_directory):
    parameters = cli.get_command(None, arguments[0]).make_context(arguments[0], arguments[1:]).params
    model = parameters.get("model") or parameters.get("model_path") or "."
    if (
        arguments[0] in ("run", "compile", "inspect", "targets")
        and not parameters.get("device")
        and (example_directory / model).exists()
    ):
        assert run_python_in(example_directory, "-m", "tvmnn", *arguments)


@pytest.mark.parametrize("name", PAGES)
def test_links_resolve(name):
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)", BLOCK.sub("", PAGES[name].read_text()))
    assert [link for link in links if not (PAGES[name].parent / link).exists()] == []
